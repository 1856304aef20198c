package state

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/record"
)

// UndoTime is for how long the log is held for a purge.
const UndoTime = time.Hour

// Each manifest has all purges. So the oldest are forgotten beyond maxPurgeBytes, and if they are
// older than UndoTime, beyond maxOldPurgeBytes. The newest is kept whatever its size. A large one
// takes no more than its queue did, and counts against maxPurgeBytes only as maxPurgeShare.
const (
	maxPurgesOfName  = 8
	maxOldPurgeBytes = 1 << 20
	maxPurgeBytes    = 8 << 20
	maxPurgeShare    = maxPurgeBytes / 16
)

// Purges are those that a state remembers.
type Purges struct {
	// Bytes is about what they take in a manifest.
	Bytes int64

	shares int64
	all    []*Purge            // oldest first
	byName map[string][]uint64 // their indexes, likewise
}

// All returns them, oldest first. The slice is valid until the next entry is applied.
func (ps *Purges) All() []*Purge { return ps.all }

// At returns the one that the entry of that index made, or nil.
func (ps *Purges) At(index uint64) *Purge {
	if i, ok := ps.search(index); ok {
		return ps.all[i]
	}
	return nil
}

// Of returns those of the queues that have had that name, oldest first.
func (ps *Purges) Of(name string) (purges []*Purge) {
	for _, index := range ps.byName[name] {
		purges = append(purges, ps.At(index))
	}
	return purges
}

func (ps *Purges) search(index uint64) (int, bool) {
	return slices.BinarySearchFunc(ps.all, index, func(p *Purge, index uint64) int { return cmp.Compare(p.Index, index) })
}

func (ps *Purges) add(p *Purge) {
	if ps.byName == nil {
		ps.byName = map[string][]uint64{}
	}
	ps.all, ps.byName[p.Name] = append(ps.all, p), append(ps.byName[p.Name], p.Index)
	ps.count(p, 1)
}

func (ps *Purges) count(p *Purge, n int64) {
	size := p.size()
	ps.Bytes, ps.shares = ps.Bytes+n*size, ps.shares+n*min(size, maxPurgeShare)
}

func (ps *Purges) replace(p *Purge) {
	i, _ := ps.search(p.Index)
	ps.count(ps.all[i], -1)
	ps.count(p, 1)
	ps.all[i] = p
}

func (ps *Purges) forget(p *Purge) {
	i, _ := ps.search(p.Index)
	ps.all = slices.Delete(ps.all, i, i+1)
	ps.count(p, -1)
	if ps.byName[p.Name] = slices.DeleteFunc(ps.byName[p.Name], func(index uint64) bool { return index == p.Index }); len(ps.byName[p.Name]) == 0 {
		delete(ps.byName, p.Name)
	}
}

// note comes before a Clear or a Delete, which has that index, takes the queue's messages.
// One that takes none is no purge, and so hides none.
func (ps *Purges) note(e *record.Entry, index uint64, o *Object) {
	if o.Def.Kind != object.QLocal {
		return
	}
	if q := o.Queue; e.Purge != nil && (q.Stored.Messages > 0 || e.Purge.NonPersistent > 0) {
		ps.add(newPurge(e, index, o))
	} else if q.Stored.Messages > 0 { // an undo must not take an earlier one for this
		for _, p := range ps.Of(o.Def.Name) {
			ps.forget(p)
		}
	}
	if all := ps.Of(o.Def.Name); len(all) > maxPurgesOfName {
		ps.forget(all[max(slices.IndexFunc(all[:maxPurgesOfName], (*Purge).Undone), 0)])
	}
	for _, p := range ps.Of(o.Def.Name) {
		if e.Type == record.Delete && p.Queue == o.Def.ID {
			deleted := *p
			deleted.Deleted = o.Def
			ps.replace(&deleted)
		}
	}
	for len(ps.all) > 1 && (ps.shares > maxPurgeBytes || ps.Bytes > maxOldPurgeBytes && ps.all[0].Time < e.Time-UndoTime.Milliseconds()) {
		ps.forget(ps.all[0])
	}
}

// newPurge takes over the queue's backout counts.
func newPurge(e *record.Entry, index uint64, o *Object) *Purge {
	p := &Purge{
		Index: index, Time: e.Time, Queue: o.Def.ID, Name: o.Def.Name, ByDelete: e.Type == record.Delete,
		Removed: o.Queue.Stored, NonPersistent: int64(e.Purge.NonPersistent), backouts: o.Queue.backouts,
	}
	maps.DeleteFunc(p.backouts, func(key record.Key, _ uint32) bool { return key.Lane.IsVolatile() })
	for l := range o.Queue.Lanes() {
		if _, has := l.NextLive(0); has && !l.ID.IsVolatile() {
			p.lanes = append(p.lanes, purgedLane{l.ID, l.next, l.seen, l.Members()})
		}
	}
	return p
}

// undo follows the puts of a commit that brings messages back.
func (ps *Purges) undo(u *record.Undo) {
	if p := ps.At(u.Purge); p != nil {
		ps.replace(p.advanced(u.Next))
	}
}
