package standby

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/keelq/keelq/internal/base/chans"
	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/base/human"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/cluster/snapshot"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/site"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/wal"
)

// feed sends a standby the entries that it lacks, or a snapshot, until the link ends.
func (n *Node) feed(in *incarnation, l *link) {
	var first note
	if l.in.ReadJSON(&first) != nil { // it has found that it cannot follow, or has a better source
		return
	}
	f := n.admit(in, l, first)
	l.used.Store(true)
	defer in.dismiss(f, l)
	var notes sync.WaitGroup
	defer notes.Wait()
	defer l.close()
	notes.Go(func() { n.readNotes(in, f, l) })

	var err error
	switch at := in.sites.Applied(); {
	case l.other.MaxLevel < record.MaxLevel:
		err = fmt.Errorf("it writes format level %d, and this keelq reads up to %d; upgrade standbys before their source", record.MaxLevel, l.other.MaxLevel)
	case first.Copy:
		err = n.sendSnapshot(in, f, l)
	case first.Index > at.Index:
		return // only a relay can be behind
	default:
		if unreadable := n.sendEntries(in, f, l, at, first.Index); unreadable != nil && l.ctx.Err() == nil {
			n.errors.Report(errlog.Entry{ID: "KLQ0623I", Text: fmt.Sprintf("Standby %s needs a copy of the queues: %v.", f.name, unreadable)})
			err = n.sendSnapshot(in, f, l)
		}
	}
	if err != nil {
		_ = l.send([]byte{kindRefusal}, []byte(err.Error())) // the standby notices
	}
	chans.Wait(l.ctx.Done(), patience) // a close with its notes unread could take the last chunk with it
}

// send writes the parts as one chunk, and ends the link if that fails.
func (l *link) send(parts ...[]byte) error {
	l.sending <- struct{}{}
	defer func() { <-l.sending }()
	err := l.out.WriteChunk(parts...)
	if err != nil {
		l.close()
	}
	return err
}

func (n *Node) readNotes(in *incarnation, f *follower, l *link) {
	defer l.close()
	for {
		var next note
		if l.in.ReadJSON(&next) != nil {
			return
		}
		if in.noted(f, next) {
			n.keepLog(in) // at once, or a circular log would make an extent where it could reuse one
		}
		if next.Heir != 0 {
			in.users.Go(func() { n.handOver(in, f, l, next.Heir) })
		}
	}
}

// sendEntries returns nil when the link has ended, or else why the log cannot be read.
func (n *Node) sendEntries(in *incarnation, f *follower, l *link, at engine.Applied, after uint64) error {
	r, from, err := newReader(in.sites.Log(), at, after)
	if err != nil {
		return err
	}
	defer r.tailer.Close()
	in.needs(f, after, from)
	for l.ctx.Err() == nil {
		h, supplied := n.headFor(in, l)
		if !supplied {
			l.close()
			break
		}
		atEnd, err := r.fill(h.index)
		if err != nil {
			return err
		}
		entries, last := r.batch()
		if last != 0 {
			in.needs(f, r.next+uint64(r.final)-1, last)
		}
		if l.send(h.append(nil), entries) != nil {
			break
		}
		f.sentBytes.Add(uint64(len(entries)))
		if r.done(); atEnd {
			if last != 0 && !in.handingOver.Load() {
				chans.Wait(l.ctx.Done(), pace)
			}
			in.sites.AwaitEntry(l.ctx, h.index, heartbeat)
		}
	}
	return nil
}

// headFor reports false for a relay that has lost its own source.
func (n *Node) headFor(in *incarnation, l *link) (h head, supplied bool) {
	now := time.Now() // before the index, which then has all that was confirmed by now
	inTouch, at := in.manager.InTouch(), in.sites.Applied()
	h = head{index: at.Index, asOf: at.Time, now: now}
	if l.own.supplies(l.other) == direct {
		if inTouch && in.holdsTenure {
			h.asOf = now
		}
		return h, true
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	h.asOf, h.now = n.completeAsOf(at), now.Add(n.clockAhead)
	return h, n.supply() == direct
}

// sendSnapshot returns the error of one that could not be begun. Any later failure ends the link.
func (n *Node) sendSnapshot(in *incarnation, f *follower, l *link) error {
	log := in.sites.Log()
	l.inSnapshot.Store(true)
	defer l.inSnapshot.Store(false)
	// The checkpoint may take long, and nothing can be said in the middle of the snapshot.
	taking, taken := context.WithCancel(l.ctx)
	var beating sync.WaitGroup
	beating.Go(func() {
		for !chans.Wait(taking.Done(), heartbeat) && l.send(nil) == nil {
		}
	})
	in.copying(f, wal.ExtentStart(log.Status().Oldest))
	out, err := snapshot.Take(l.ctx, in.manager, log)
	taken()
	if beating.Wait(); err != nil {
		return err
	}
	defer out.Release()
	if len(out.Damaged) > 0 {
		return fmt.Errorf("its queue %s is damaged, and it cannot be copied until that is recovered, cleared or deleted", out.Damaged[0])
	}
	if l.send([]byte{kindSnapshot}) != nil {
		return nil
	}
	l.sending <- struct{}{}
	defer func() { <-l.sending }()
	if err = out.SendManifest(l.out); err == nil {
		in.copying(f, out.Manifest.Resume.Pos)
		err = out.SendFiles(l.out)
	}
	if err != nil && l.ctx.Err() == nil {
		n.errors.Rarely("send snapshot", errlog.Entry{ID: "KLQ0622W", Text: fmt.Sprintf("A copy of the queues could not be sent to standby %s: %v", f.name, err), Action: "None: it asks again."})
		l.close()
	}
	return nil
}

// handOver is the source's part of a planned switch. Until its last entry is logged nothing
// is decided, and the next incarnation serves again.
func (n *Node) handOver(in *incarnation, f *follower, l *link, heir site.ID) {
	refuse := func(text string) {
		defer time.AfterFunc(heartbeat, l.close).Stop() // nobody is served meanwhile, and the standby may not be reading
		_ = l.send([]byte{kindRefusal}, []byte(text))   // the standby notices
	}
	if !in.sites.Applied().History.Serves() {
		return // it has done so already, and the standby follows on to that entry
	} else if !in.isSource() || in.handingOver.Swap(true) {
		refuse("it is stopping, or handing over to another standby")
		return
	}
	why := reason.QMgrNotAvailable.Errorf("queue manager %s is handing over to its standby %s; connect to that site", in.manager.Name(), f.name)
	defer in.reopen(why, func() {})
	nonPersistent := in.sites.Drain(why)
	isHeir := func(other *follower) bool { return other == f }
	if !in.awaitStandbys(switchTime, isHeir) {
		n.errors.Report(errlog.Entry{ID: "KLQ0622W", Text: fmt.Sprintf("The switch to standby %s was called off, since it did not confirm the last entries. This site serves again.", f.name)})
		refuse("it has called the switch off and serves again, since this standby did not confirm the last entries in time")
		return
	}
	if err := in.sites.HandOver(heir, f.name); err != nil {
		if !errors.Is(err, reason.OutcomeUnknown) { // or else the next start knows
			refuse(err.Error())
		}
		return
	}
	n.errors.Report(errlog.Entry{
		ID: "KLQ0624I", Text: fmt.Sprintf("Queue manager %s has handed over to standby %s, and follows it from now on.", in.manager.Name(), f.name),
		Explanation: fmt.Sprintf("That site has all persistent work. Open transactions were rolled back, and %s ended here.", human.Plural(nonPersistent, "non-persistent message")),
	})
	in.awaitStandbys(farewellTime, isHeir) // or else it comes back for that entry
}
