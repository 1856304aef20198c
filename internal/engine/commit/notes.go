package commit

import (
	"maps"
	"slices"

	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/state"
)

// annotator adds to each entry, as it is logged, what the readers of history need: the keys
// that its puts will get, who asked for it, and the names of its queues.
type annotator struct {
	pipeline *Pipeline
	queues   map[object.ID]*notedQueue
	lastWho  uint64
	// introduced has the clients that the log has named since it entered extent.
	introduced map[uint64]struct{}
	extent     uint64
}

type notedQueue struct {
	name record.Name
	// next is ahead of the state by the puts that are being written.
	next    state.Sequences
	namedIn uint64 // the extent, plus 1
	deleted bool   // by an entry that is being written
}

func newAnnotator(p *Pipeline) annotator {
	return annotator{pipeline: p, queues: map[object.ID]*notedQueue{}, introduced: map[uint64]struct{}{}}
}

// CanNote reports whether the log can now take an entry of that size, although nothing depends on it.
func (p *Pipeline) CanNote(size int) bool {
	return p.keepsHistory() && p.parts.Monitor.Stopped() == nil && p.parts.Budget.Log.HasSpare(size)
}

// keepsHistory is false while a member of the group may be unable to read it.
func (p *Pipeline) keepsHistory() bool {
	return record.LevelOf(p.parts.State.Members) >= record.HistoryLevel
}

// noteDropped follows any entry. It logs the oldest of the state's dropped puts, unless that is
// under way or must wait for room.
func (p *Pipeline) noteDropped() {
	puts := p.parts.State.Dropped
	if len(puts) == 0 || p.notingDropped || p.refuses() {
		return
	}
	puts = puts[:min(len(puts), p.parts.Budget.Log.OpsPerEntry())]
	if e := (&Entry{Entry: record.Entry{Type: record.Commit, Notes: &record.Notes{Dropped: puts}}}); p.CanNote(e.Bound()) {
		p.notingDropped, e.Settled = true, func(error) { p.notingDropped = false }
		p.Append(e)
	}
}

// queue returns nil for an object that is gone, or holds no messages.
func (a *annotator) queue(id object.ID) *notedQueue {
	q := a.queues[id]
	if q != nil && q.deleted {
		return nil
	} else if q != nil {
		return q
	}
	o := a.pipeline.parts.State.Object(id)
	if o == nil || o.Queue == nil {
		return nil
	}
	q = &notedQueue{name: record.Name{Queue: id, Kind: o.Def.Kind, Text: o.Def.Name}, next: o.Queue.Sequences()}
	a.queues[id] = q
	return q
}

// annotate follows all else that may add to the entry. Keys fit within the entry's bound, and those of
// pieces within its reservation. Names wait for a later entry if the log has no room for them.
func (a *annotator) annotate(e *Entry) {
	if extent := a.pipeline.resume.Pos.Extent(); extent != a.extent {
		a.extent, a.introduced = extent, map[uint64]struct{}{}
	}
	if e.Type == record.Commit && e.Tx != 0 {
		a.numberPieces(e)
	}
	var names []record.Name
	mention := func(id object.ID) *notedQueue {
		q := a.queue(id)
		if q != nil && q.namedIn != a.extent+1 {
			q.namedIn, names = a.extent+1, append(names, q.name)
		}
		return q
	}
	for i := range e.Ops {
		if op := &e.Ops[i]; !op.Lane.IsVolatile() {
			if q := mention(op.Queue); q != nil && op.Kind == record.Put && e.Type == record.Commit {
				op.Seq = q.next.Take(op.Lane)
			}
		}
	}
	if e.Type == record.Clear || e.Type == record.Delete {
		if q := mention(e.Object); q != nil {
			q.deleted = e.Type == record.Delete
		}
	} else if e.Notes != nil {
		for _, r := range e.Notes.Resends {
			mention(r.Queue)
		}
	}
	if !a.pipeline.keepsHistory() {
		e.DropHistory()
	} else if a.introduce(e, names) {
		return
	}
	for _, name := range names {
		a.queues[name.Queue].namedIn = 0
	}
}

// numberPieces counts the puts of a transaction's pieces, which come before the commit's own.
func (a *annotator) numberPieces(e *Entry) {
	last := map[record.Place]record.Numbered{} // by lane
	count := func(op *record.Op, _ state.Source) bool {
		if q := a.queue(op.Queue); q != nil && op.Kind == record.Put && !op.Lane.IsVolatile() {
			lane := op.Place().InLane()
			n := record.Numbered{Place: lane, Puts: last[lane].Puts + 1}
			n.Seq = q.next.Take(op.Lane)
			last[lane] = n
		}
		return true
	}
	a.pipeline.parts.State.CommitOf(&record.Entry{Type: record.Commit, Tx: e.Tx}, 0).Ops(count)
	for _, piece := range a.pipeline.writing[a.pipeline.appliedOfWriting:] {
		for i := 0; piece.Type == record.Piece && piece.Tx == e.Tx && i < len(piece.Ops); i++ {
			count(&piece.Ops[i], state.Source{})
		}
	}
	for _, lane := range slices.SortedFunc(maps.Keys(last), record.Place.Compare) {
		n := e.Note()
		n.Numbered = append(n.Numbered, last[lane])
	}
}

// introduce says who the entry is by, and reports whether there was room for the names.
func (a *annotator) introduce(e *Entry, names []record.Name) bool {
	more := record.Notes{Names: names}
	if who := e.Who; who != nil {
		if who.ID == 0 {
			// No id is above the index of its first entry, so none is given again after a restart or a takeover.
			a.lastWho = max(a.lastWho, a.pipeline.parts.State.Index) + 1
			who.ID = a.lastWho
		}
		if _, known := a.introduced[who.ID]; !known {
			more.Who = who
		}
		e.By = who.ID
	}
	if more.Who == nil && names == nil {
		return true
	} else if !a.pipeline.parts.Budget.Log.CanGrow(e.Bound() + more.Bound()) {
		return false
	}
	n := e.Note()
	if n.Who, n.Names = more.Who, names; n.Who != nil {
		a.introduced[e.By] = struct{}{}
	}
	return true
}
