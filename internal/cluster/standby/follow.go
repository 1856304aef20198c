package standby

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/keelq/keelq/internal/base/chans"
	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/base/human"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/cluster/snapshot"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/model/site"
	"github.com/keelq/keelq/internal/storage/checkpoint"
	"github.com/keelq/keelq/internal/storage/wal"
)

// following is what a standby knows of its source. It outlasts incarnations, and Node.mu guards it.
type following struct {
	upstream *upstream // nil while it is not fed
	// The source that it last heard from, and what that said.
	sourceName, sourceAddress string
	heard                     time.Time
	head                      head
	// asOf is the latest time of a head that it has reached.
	asOf time.Time
	// clockAhead is by how much the source's clock is ahead, less the network's least delay.
	clockAhead time.Duration

	// rival is the last site that was heard to serve, or to be about to.
	rival     string
	rivalAt   time.Time
	unreached map[string]error // by address, how the last call went
	// trouble is why the last link ended, if that needs an operator. misfit says that it lies in the two histories.
	trouble   error
	misfit    bool
	failures  int // in a row
	restUntil time.Time
	// mayDiscard lets the next snapshot replace entries that its source lacks.
	mayDiscard bool
	snapshots  uint64
}

// upstream is the link by which a standby is fed.
type upstream struct {
	*link
	supply  supply
	copying bool
	// begun is set once the source has said how far it has come, and asked once it has been asked to hand over.
	begun, asked bool
}

func (f *following) supply() supply {
	if f.upstream == nil {
		return nothing
	}
	return f.upstream.supply
}

// completeAsOf is the time before which a standby that has come so far has all that its source confirmed.
func (f *following) completeAsOf(at engine.Applied) time.Time {
	if at.History.Empty() {
		return time.Time{}
	}
	if f.upstream != nil && f.upstream.begun && at.Index >= f.head.index && f.head.asOf.After(f.asOf) {
		f.asOf = f.head.asOf
	}
	return slices.MaxFunc([]time.Time{f.asOf, at.Time}, time.Time.Compare)
}

// follow applies what the other end sends, until the link ends.
func (n *Node) follow(in *incarnation, l *link) {
	u := &upstream{link: l, supply: l.other.supplies(l.own)}
	if !n.connect(u) {
		return
	}
	select {
	case in.appending <- struct{}{}:
		defer func() { <-in.appending }()
	case <-l.ctx.Done():
		n.disconnect(u, nil)
		return
	}
	at := in.sites.Settle()
	needsCopy, fits, trouble := n.judge(in, u, at)
	if fits && n.tell(u, at, note{Copy: needsCopy}) == nil {
		var confirming sync.WaitGroup
		confirming.Go(func() { n.confirm(in, u, at.Index) })
		trouble = n.receive(in, u)
		l.close()
		confirming.Wait()
	}
	if n.disconnect(u, trouble); in.sites.Settle().History.Serves() {
		in.exit(ending{})
	}
}

// connect makes u the upstream, unless there is one as good.
func (n *Node) connect(u *upstream) (taken bool) {
	n.update(func() {
		if taken = u.supply > n.supply(); !taken {
			return
		} else if n.upstream != nil {
			n.upstream.close()
		}
		n.upstream = u
	})
	return taken
}

// maxDoublings is that of the rest after a failure. Each copy costs the source a checkpoint.
const maxDoublings = 5

func (n *Node) disconnect(u *upstream, trouble error) {
	if trouble != nil {
		trouble = fmt.Errorf("it cannot follow %s, at %s: %w", u.other.Name, u.address, trouble)
		n.errors.Rarely("trouble", errlog.Entry{
			ID: "KLQ0628E", Text: fmt.Sprintf("The standby of queue manager %s falls behind, since %v.", n.cfg.QMgr.Name, trouble),
			Explanation: "It keeps what it has, and tries again.",
		})
	}
	n.update(func() {
		if n.upstream == u {
			n.upstream = nil
		}
		if trouble == nil {
			return
		}
		// Another address may have the right source.
		if n.trouble, n.misfit = trouble, errors.As(trouble, new(misfit)); !n.misfit {
			n.restUntil, n.failures = time.Now().Add(retell<<min(n.failures, maxDoublings)), n.failures+1
		}
	})
}

// misfit is the refusal of a source whose history is not this standby's.
type misfit string

func (m misfit) Error() string {
	return string(m) + "; correct --follow, or promote this standby, or save its messages with `keelq standby export` and give them up with `keelq standby rejoin --discard`"
}

// judge decides whether a standby may follow the other end, and whether that takes a snapshot.
func (n *Node) judge(in *incarnation, u *upstream, at engine.Applied) (needsCopy, fits bool, why error) {
	n.mu.Lock()
	mayDiscard := n.mayDiscard
	n.mu.Unlock()
	if at.History.Serves() || at.History.Superseded != nil && !mayDiscard {
		return false, false, nil
	}
	switch relation := at.RelationTo(u.other.Position); {
	case relation == site.Blank:
		return true, true, nil
	case u.other.OverruledBy(at.Position):
		return false, false, nil // it has just learnt so
	case relation == site.Prefix && at.History.Superseded == nil:
		return needsRepair(in.manager), true, nil
	case mayDiscard && !at.MarksHoldFor(u.other.Position):
		if u.supply != direct {
			return false, false, nil // a relay may only be behind
		}
		n.update(func() { n.mayDiscard = false })
		in.sites.Amend(func(now site.Position) *site.History {
			h := *now.History
			h.Superseded = &site.Supersession{By: h.Superseded.By}
			return &h
		})
		return false, false, errors.New("that lacks work which the promoted standby had, so any message may be only here; run `keelq standby export` again, which now saves them all")
	case mayDiscard:
		return true, true, nil
	case u.supply != direct || at.Index != u.own.Index:
		return false, false, nil // the greetings may be out of date
	case relation == site.Foreign:
		return false, false, misfit("that is another queue manager of the same name, or was restored from a backup")
	}
	return false, false, misfit("that lacks entries which this standby has, so it runs on an older copy of its files")
}

// needsRepair reports whether a standby has a damaged queue that its own log cannot rebuild.
func needsRepair(manager *engine.Manager) bool {
	status := manager.Status()
	return slices.ContainsFunc(status.DamagedQueues, func(name string) bool {
		def := manager.Object(object.QLocal, name)
		return def == nil || !manager.Recovery().Recoverable(def)
	})
}

// tell sends a note, of which it fills in how far the standby has come.
func (n *Node) tell(u *upstream, at engine.Applied, next note) error {
	n.mu.Lock()
	next.Index, next.AsOf = at.Index, n.completeAsOf(at)
	n.mu.Unlock()
	b, err := json.Marshal(next)
	if err != nil {
		return err
	}
	return u.send(b)
}

// confirm tells the source of all that becomes durable. It ends the link once this site holds
// the tenure, or needs a snapshot.
func (n *Node) confirm(in *incarnation, u *upstream, told uint64) {
	defer u.close()
	for looked := time.Now(); ; chans.Wait(u.ctx.Done(), pace) {
		in.sites.AwaitEntry(u.ctx, told, heartbeat)
		at := in.sites.Applied()
		if told = at.Index; u.ctx.Err() != nil || n.tell(u, at, note{}) != nil || at.History.Serves() {
			return
		}
		n.mu.Lock()
		streaming := u.begun && !u.copying
		n.mu.Unlock()
		if streaming && time.Since(looked) > retell {
			if looked = time.Now(); needsRepair(in.manager) {
				return
			}
		}
	}
}

// receive returns what has ended the link, unless that was only the network.
func (n *Node) receive(in *incarnation, u *upstream) error {
	var records []wal.Record
	for {
		chunk, err := u.in.ReadChunk(maxChunkBytes)
		u.used.CompareAndSwap(false, err == nil)
		switch {
		case err != nil:
			return nil
		case len(chunk) == 0:
			continue // the source is preparing a snapshot
		case chunk[0] == kindRefusal:
			return errors.New(errlog.Printable(string(chunk[1:])))
		case chunk[0] == kindSnapshot:
			return n.receiveSnapshot(in, u)
		}
		var h head
		clear(records)
		h, records, err = readBatch(chunk[1:], records[:0])
		if err != nil || chunk[0] != kindEntries {
			return errMalformed
		}
		n.hear(in.sites.Applied(), u, h)
		if err := in.sites.Follow(u.ctx, records); err != nil {
			if u.ctx.Err() != nil || chans.Closed(in.manager.Done()) {
				return nil
			}
			return err
		}
		if len(records) > 0 || in.sites.Applied().Index >= h.index {
			n.mu.Lock()
			n.trouble, n.misfit, n.failures = nil, false, 0
			n.mu.Unlock()
		}
	}
}

func (n *Node) hear(at engine.Applied, u *upstream, h head) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.completeAsOf(at) // before the last head is forgotten
	now := time.Now()
	if ahead := h.now.Sub(now); !u.begun || ahead > n.clockAhead {
		n.clockAhead = ahead
	}
	if !u.begun {
		n.errors.Rarely("follow "+u.other.Name, errlog.Entry{ID: "KLQ0620I", Text: fmt.Sprintf("This standby follows %s, at %s, from entry %d.", u.other.Name, u.address, at.Index)})
	}
	n.rival, n.rivalAt = u.other.Name, now
	n.sourceName, n.sourceAddress, n.heard, n.head, u.begun = u.other.Name, u.address, now, h, true
}

// received is a snapshot that is durable beside the standby's own files.
type received struct {
	manifest *checkpoint.Manifest
	from     string
	bytes    int64
	// discards says that it replaces entries which its source lacks.
	discards bool
}

func (n *Node) receiveSnapshot(in *incarnation, u *upstream) error {
	n.update(func() {
		u.copying, u.in.Timeout = true, patience
		n.sourceName, n.sourceAddress, n.heard, n.head.index = u.other.Name, u.address, time.Now(), u.other.Index
	})
	manifest, err := snapshot.ReadManifest(u.in)
	if err != nil {
		return err
	}
	cut, own := manifest.Cut, in.sites.Settle()
	if cut.Sites.Empty() {
		return errors.New("its copy of the queues has no history")
	}
	discards := own.History.Superseded != nil || own.RelationTo(site.Position{History: cut.Sites, Index: cut.Index, Term: cut.Term}) != site.Prefix
	// The copy is this site's, and no member's.
	cut.Sites, cut.Members = cut.Sites.WithSelf(own.History.Self), nil
	cut.Sites.Superseded, manifest.HardState, manifest.History, manifest.Lineage = nil, nil, 0, nil
	bytes, err := n.folders().Receive(u.in, manifest)
	if err != nil {
		_ = n.folders().Discard() // the next attempt does so too
		return fmt.Errorf("the copy of the queues failed: %w", err)
	}
	in.exit(ending{copy: &received{manifest, u.other.Name, bytes, discards}})
	u.close()
	<-in.ctx.Done() // so that nothing more is appended to files that are to be replaced
	return nil
}

func (n *Node) install(r *received, replaced *engine.Manager) (err error) {
	if r.discards { // a group's archive may have those entries, and must not go on with others
		err = n.cfg.QMgr.ForgetGroupArchive()
	}
	if err == nil {
		err = n.folders().Decide(r.manifest, replaced)
	}
	if err != nil {
		return reason.ResourceProblem.Errorf("queue manager %s could not put its copy of the queues in place: %w; check the disk, and start it again", n.cfg.QMgr.Name, err)
	}
	n.errors.Report(errlog.Entry{ID: "KLQ0623I", Text: fmt.Sprintf("This standby has copied the queues from %s as of entry %d: %s.", r.from, r.manifest.Cut.Index, human.Bytes(r.bytes))})
	n.update(func() {
		n.snapshots++
		n.mayDiscard, n.trouble, n.misfit, n.failures, n.asOf = false, nil, false, 0, time.Time{}
	})
	return nil
}
