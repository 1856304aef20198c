package standby

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/model/site"
	"github.com/keelq/keelq/internal/storage/wal"
)

// followers are the standbys that an incarnation has fed, and the log that it keeps for them.
type followers struct {
	mu     sync.Mutex
	byName map[string]*follower
}

// follower is a standby as its source knows it. followers.mu guards all but its name.
type follower struct {
	name, address string
	link          *link     // nil while it is away
	met, heard    time.Time // first and last
	note
	// from lies before all the entries that it lacks; it is 0 if that is not known. Once it has one of
	// the entries in ahead, that one's place does.
	from  wal.Pos
	ahead []place
	// abandoned is set while it needs more log than is kept.
	abandoned bool
	sentBytes atomic.Uint64 // of entries
}

type place struct {
	index uint64
	pos   wal.Pos
}

// forgetAfter is how long a standby that has gone stays in the status.
const forgetAfter = 24 * time.Hour

// unknown is what is kept while no standby is connected, for one that comes back after a restart or a takeover.
var unknown = wal.Holder{Kind: wal.Standby, Name: "not yet connected"}

func (f *follower) holder() wal.Holder {
	return wal.Holder{Kind: wal.Standby, Name: f.name}
}

func (n *Node) admit(in *incarnation, l *link, first note) *follower {
	in.mu.Lock()
	defer in.mu.Unlock()
	name := l.other.Name
	if twin := in.byName[name]; twin != nil && twin.link != nil && twin.link.host != l.host {
		name += "@" + l.host // two hosts have one name
	}
	f := cmp.Or(in.byName[name], &follower{name: name, met: time.Now()})
	if f.link != nil {
		f.link.close()
	}
	in.byName[f.name], f.link, f.address, f.note, f.heard, f.ahead = f, l, l.address, first, time.Now(), nil
	n.errors.Rarely("admit "+f.name, errlog.Entry{ID: "KLQ0620I", Text: fmt.Sprintf("Standby %s, at %s, follows from entry %d.", f.name, f.address, first.Index)})
	return f
}

func (fs *followers) dismiss(f *follower, l *link) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if f.link == l {
		f.link = nil
	}
}

// noted reports whether the standby has left an extent behind.
func (fs *followers) noted(f *follower, next note) (moved bool) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	f.note, f.heard = next, time.Now()
	for len(f.ahead) > 0 && f.ahead[0].index <= f.Index {
		f.from, f.ahead, moved = f.ahead[0].pos, f.ahead[1:], true
	}
	return moved
}

// needs says that all entries after index lie at pos or beyond.
func (fs *followers) needs(f *follower, index uint64, pos wal.Pos) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if n := len(f.ahead); index <= f.Index {
		f.from = pos
	} else if n == 0 && f.from.Extent() != pos.Extent() || n > 0 && f.ahead[n-1].pos.Extent() != pos.Extent() {
		f.ahead = append(f.ahead, place{index, pos})
	}
}

// copying holds the log from there at once, since the snapshot's checkpoint would free it.
func (in *incarnation) copying(f *follower, from wal.Pos) {
	in.mu.Lock()
	defer in.mu.Unlock()
	f.from, f.ahead = from, nil
	in.sites.Log().Hold(f.holder(), from)
}

func (f *follower) inSnapshot() bool { return f.link != nil && f.link.inSnapshot.Load() }

// keepLog holds what each standby lacks, as far as the source can spare it. One that needs
// more is sent whatever is still there, and otherwise a snapshot.
func (n *Node) keepLog(in *incarnation) {
	log := in.sites.Log()
	end, inUse := log.End().Pos, log.InUse()
	spares := func(from wal.Pos) bool {
		kept := int64(end.Extent()-min(from.Extent(), end.Extent()))*log.ExtentBytes() + end.Offset() - inUse
		return kept < log.ExtentBytes()/2 || kept <= in.sites.SpareLog(kept)
	}
	hold := func(h wal.Holder, from wal.Pos) (held bool) {
		if held = from != 0 && spares(from); held {
			log.Hold(h, from)
		} else {
			log.Release(h)
		}
		return held
	}
	full, connected := in.sites.SpareLog(0) == 0, false
	in.mu.Lock()
	defer in.mu.Unlock()
	for _, f := range in.byName {
		if connected = connected || f.link != nil; f.link == nil && time.Since(f.heard) > forgetAfter {
			delete(in.byName, f.name)
			f.from = 0
		}
		if full && f.inSnapshot() {
			f.link.close() // its queue files could not be removed
		}
		abandoned := !hold(f.holder(), f.from) && f.from != 0
		if abandoned && !f.abandoned {
			n.errors.Rarely("abandon "+f.name, errlog.Entry{
				ID: "KLQ0621W", Text: fmt.Sprintf("The log is no longer kept for standby %s, which is too far behind.", f.name),
				Explanation: "Work here goes on as ever. If the entries that it lacks are gone by the time it asks, it gets a copy of the queues.",
				Action:      "Start that standby, or check its disk and the network to it.",
			})
		}
		f.abandoned = abandoned
	}
	var recent wal.Pos
	if !connected && in.holdsTenure {
		recent = wal.ExtentStart(max(log.Status().Oldest+1, end.Extent()) - 1)
	}
	hold(unknown, recent)
}

// awaitStandbys reports whether those chosen have confirmed every entry, within that time and over their present links.
func (in *incarnation) awaitStandbys(most time.Duration, chosen func(*follower) bool) (confirmed bool) {
	ctx, cancel := context.WithTimeout(in.ctx, most)
	defer cancel()
	await(ctx, func() (over bool) {
		last := in.sites.Applied().Index
		in.mu.Lock()
		defer in.mu.Unlock()
		confirmed, over = true, true
		for _, f := range in.byName {
			if chosen(f) && f.Index < last {
				confirmed, over = false, over && f.link == nil
			}
		}
		return over
	})
	return confirmed
}

// links describes them by name.
func (fs *followers) links(last uint64) []site.Link {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	links := []site.Link{}
	for _, name := range slices.Sorted(maps.Keys(fs.byName)) {
		f := fs.byName[name]
		l := site.Link{Name: name, Address: f.address, Connected: f.link != nil, LastHeard: f.heard, Copying: f.inSnapshot(), LagEntries: last - min(f.Index, last), AsOf: f.AsOf}
		l.Index, l.SentBytes = f.Index, f.sentBytes.Load()
		if f.AsOf.IsZero() { // it has no copy, which is not to lag by nothing
			l.LagSeconds = time.Since(f.met).Seconds()
		} else if l.LagEntries > 0 {
			l.LagSeconds = max(0, time.Since(f.AsOf).Seconds())
		}
		links = append(links, l)
	}
	return links
}
