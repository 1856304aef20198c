package state

import (
	"slices"

	"github.com/keelq/keelq/internal/base/invariant"
	"github.com/keelq/keelq/internal/base/wire"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/model/roster"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/wal"
)

// Cut is an exact copy of the state between two entries. It shares nothing that
// changes, so it can be written out while work goes on.
type Cut struct {
	Index, Term uint64
	LastID      object.ID
	LastTx      uint64
	Members     *roster.Membership
	Clock       int64
	Objects     []ObjectCut
	Open        []TxCut
}

// Runs yields every run of the cut, and the definition of its queue.
func (c *Cut) Runs(yield func(*Run, *object.Def) bool) {
	for i := range c.Objects {
		oc := &c.Objects[i]
		for j := range oc.Lanes {
			for k := range oc.Lanes[j].Runs {
				if !yield(&oc.Lanes[j].Runs[k], oc.Def) {
					return
				}
			}
		}
	}
}

// ObjectCut is an object at a cut.
type ObjectCut struct {
	Def      *object.Def
	Lanes    []LaneCut
	Backouts map[record.Key]uint32 // and seen marks; see record.SeenKey
	IDs      FrozenIDs
}

// LaneCut is a lane at a cut.
type LaneCut struct {
	ID   record.Lane
	Next uint64
	Live Frozen
	Runs []Run
	// Tail has the live messages above the runs. A checkpoint turns it into runs.
	Tail []Survivor
	// StaysInMemory marks a volatile lane whose tail was left out.
	StaysInMemory bool
}

// Survivor is a message in a tail at a cut.
type Survivor struct {
	Seq uint64
	Slot
}

// TxCut says where the pieces of an open transaction lie.
type TxCut struct {
	ID     uint64
	Pieces []wal.Pos
}

// AppendTxCuts appends a count, then each id and the count and positions of its pieces.
func AppendTxCuts(b []byte, open []TxCut) []byte {
	b = wire.AppendUvarints(b, uint64(len(open)))
	for _, tx := range open {
		b = wire.AppendUvarints(b, tx.ID, uint64(len(tx.Pieces)))
		for _, pos := range tx.Pieces {
			b = wire.AppendUvarints(b, uint64(pos))
		}
	}
	return b
}

// ReadTxCuts reads what AppendTxCuts wrote.
func ReadTxCuts(r *wire.Reader) (open []TxCut) {
	for range r.Count(3) {
		tx := TxCut{ID: r.Uvarint()}
		for range r.Count(1) {
			tx.Pieces = append(tx.Pieces, wal.Pos(r.Uvarint()))
		}
		if len(tx.Pieces) == 0 {
			r.Fail()
			return nil
		}
		open = append(open, tx)
	}
	return open
}

// Freeze takes a cut. It includes the tails of volatile lanes only for objects
// that spill. The caller must follow it with Install or Abandon.
func (s *State) Freeze(spills func(*object.Def) bool) *Cut {
	if invariant.Enabled {
		s.check()
	}
	cut := &Cut{Index: s.Index, Term: s.Term, LastID: s.LastID, LastTx: s.LastTx, Members: s.Members, Clock: s.Clock, Objects: make([]ObjectCut, 0, len(s.objects))}
	for _, o := range s.objects {
		oc := ObjectCut{Def: o.Def}
		if o.Queue != nil {
			oc.Backouts, oc.IDs = o.Queue.freezeBackouts(), o.Queue.window.freeze()
			for l := range o.Queue.Lanes() {
				oc.Lanes = append(oc.Lanes, l.freeze(l.ID.IsVolatile() && !spills(o.Def)))
			}
		}
		cut.Objects = append(cut.Objects, oc)
	}
	for id, tx := range s.open {
		cut.Open = append(cut.Open, TxCut{id, slices.Clip(tx.pieces)})
	}
	s.Vacated = 0
	return cut
}

func (l *Lane) freeze(staysInMemory bool) LaneCut {
	lc := LaneCut{ID: l.ID, Next: l.next, Live: l.live.freeze(), StaysInMemory: staysInMemory}
	for _, run := range l.runs {
		lc.Runs = append(lc.Runs, *run)
	}
	first, slots := l.Tail()
	if staysInMemory {
		l.frozenAt = first
		return lc
	}
	l.frozenAt = l.next
	seq, ok := l.NextLive(first)
	if ok {
		lc.Tail = make([]Survivor, 0, len(slots))
	}
	for ; ok; seq, ok = l.NextLive(seq + 1) {
		lc.Tail = append(lc.Tail, Survivor{seq, slots[seq-first]})
	}
	return lc
}

// LeaveVolatileInMemory takes the tails of volatile lanes out of the cut again.
func (c *Cut) LeaveVolatileInMemory() {
	for i := range c.Objects {
		for j := range c.Objects[i].Lanes {
			if lc := &c.Objects[i].Lanes[j]; lc.ID.IsVolatile() {
				lc.Tail, lc.StaysInMemory = nil, true
			}
		}
	}
}

// Install takes over the runs that a checkpoint has written for one object of
// the cut, and frees the tails that they replace.
func (s *State) Install(oc *ObjectCut) {
	o := s.objects[oc.Def.ID]
	if o == nil {
		return
	}
	for i := range oc.Lanes {
		lc := &oc.Lanes[i]
		l := o.Queue.lanes[lc.ID]
		if l.frozenAt == 0 {
			continue // cleared since the cut
		}
		l.adopt(lc.Runs)
		if first, _ := l.Tail(); first <= l.frozenAt && !lc.StaysInMemory {
			s.dropSlots(l, int(l.frozenAt-first))
		}
		for _, run := range l.runs {
			o.Queue.Deadline = Earlier(o.Queue.Deadline, run.Deadline)
		}
		l.frozenAt, l.removed = 0, nil
	}
	if invariant.Enabled && o.Queue != nil {
		o.Queue.check(oc.Def.ID, new(Usage), new(Usage))
	}
}

// adopt replaces the lane's runs by those of a cut, less what has left since.
func (l *Lane) adopt(runs []Run) {
	adopted := make([]*Run, len(runs))
	for i, run := range runs {
		// A run that was not rewritten keeps its identity, which readers compare,
		// and what has been learnt of its deadlines.
		if old := l.RunFrom(run.Ref.First); old != nil && old.Ref == run.Ref {
			old.Live, old.LiveBytes = run.Live, run.LiveBytes
			adopted[i] = old
		} else {
			adopted[i] = new(run)
		}
	}
	l.runs = adopted
	for _, r := range l.removed {
		if i := l.runIndex(r.seq); i < len(l.runs) { // or else its tail has stayed in memory
			l.leaveRun(i, r.size)
		}
	}
}

// Abandon ends a cut whose checkpoint could not be written.
func (s *State) Abandon() {
	for _, o := range s.objects {
		if o.Queue != nil {
			for l := range o.Queue.Lanes() {
				l.frozenAt, l.removed = 0, nil
			}
		}
	}
	s.Vacated++
}

// Restore rebuilds the state of a cut that has no tails. The caller then calls Reopen.
func Restore(cut *Cut) *State {
	s := New()
	s.Clock = cut.Clock
	for _, oc := range cut.Objects {
		q := s.define(oc.Def).Queue
		if q == nil {
			continue
		}
		s.thawIDs(q.window, oc.IDs)
		for _, lc := range oc.Lanes {
			l := &Lane{ID: lc.ID, next: lc.Next, live: lc.Live.thaw()}
			for _, run := range lc.Runs {
				l.runs = append(l.runs, new(run))
				s.count(q, l, int64(run.Live), run.LiveBytes)
				q.Deadline = Earlier(q.Deadline, run.Deadline)
				q.countFree(l.ID, int64(run.Live))
			}
			q.lanes[l.ID] = l
		}
		for key, count := range oc.Backouts {
			q.setBackouts(key, count)
		}
	}
	s.Index, s.Term, s.LastID, s.LastTx, s.Members = cut.Index, cut.Term, cut.LastID, cut.LastTx, cut.Members
	if invariant.Enabled {
		s.check()
	}
	return s
}
