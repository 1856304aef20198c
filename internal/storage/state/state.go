// Package state holds the objects, queues and open transactions that the log's
// entries add up to. It reads no clock, disk or random source, and Apply cannot
// fail, so live work and restart arrive at the same state.
//
// A State is not safe for concurrent use.
package state

import (
	"cmp"
	"iter"
	"maps"
	"slices"

	"github.com/keelq/keelq/internal/model/address"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/model/roster"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/wal"
)

// State is the queue manager's state after the entry numbered Index.
type State struct {
	Index, Term uint64
	// The highest ids that any entry has used.
	LastID object.ID
	LastTx uint64
	// Members is nil unless the queue manager is replicated.
	Members *roster.Membership

	// Stored counts the persistent messages of all queues.
	Stored Total
	// What the tails hold.
	Persistent, Volatile Usage
	// Put counts the persistent messages that have joined a tail in this run. It never falls.
	Put struct{ Messages, Bytes int64 }
	// ResidentBudget bounds Persistent.Resident; past it, contents stay in the log.
	ResidentBudget int64
	// Vacated counts removals since the last cut that left dead bytes in a queue file.
	Vacated int
	// IDs counts the logged ids in all duplicate windows, and Clock is their latest time.
	IDs, Clock int64

	commits uint64 // applied, logged or not
	windows map[object.ID]*Window
	objects map[object.ID]*Object
	names   map[name]*Object
	alike   map[string][]string // the names of queues of every kind, by address.Fold
	open    map[uint64]*openTx
}

// Total is a number of messages and the size of their content.
type Total struct{ Messages, Bytes int64 }

func (t *Total) add(messages, bytes int64) {
	t.Messages += messages
	t.Bytes += bytes
}

// Usage measures the messages that are not in queue files yet.
type Usage struct {
	Messages int
	Slots    int // dead ones between the live included
	Bytes    int64
	Resident int64 // the part of Bytes that is in memory
}

func (u *Usage) count(slot *Slot, n int) {
	u.Messages += n
	u.Bytes += int64(n) * int64(slot.Size)
	u.Resident += int64(n) * int64(len(slot.Content))
}

func (s *State) usage(l *Lane) *Usage {
	if l.ID.IsVolatile() {
		return &s.Volatile
	}
	return &s.Persistent
}

// Object is a definition and, for the kinds that hold messages, its queue.
type Object struct {
	Def   *object.Def
	Queue *Queue
}

type name struct {
	space object.Kind
	text  string
}

func nameOf(d *object.Def) name { return name{d.Kind.Namespace(), d.Name} }

// openTx is a transaction with pieces in the log and no outcome yet.
type openTx struct {
	pieces []wal.Pos
	ops    []heldOp
}

// heldOp is an op whose content, if persistent, has been left in the log.
type heldOp struct {
	record.Op
	pos          wal.Pos
	number, size uint32
}

// New returns an empty state.
func New() *State {
	return &State{
		Term: 1, objects: map[object.ID]*Object{}, names: map[name]*Object{}, alike: map[string][]string{},
		open: map[uint64]*openTx{}, windows: map[object.ID]*Window{},
	}
}

// Object returns nil if there is none with that id.
func (s *State) Object(id object.ID) *Object { return s.objects[id] }

// Lookup finds an object by name among all kinds that share kind's names.
func (s *State) Lookup(kind object.Kind, text string) *Object {
	return s.names[name{kind.Namespace(), text}]
}

// QueuesLike returns the names of the queues, aliases and models that differ from
// text at most in case and in blanks around them.
func (s *State) QueuesLike(text string) []string { return s.alike[address.Fold(text)] }

func (s *State) addName(o *Object, n name) {
	if s.names[n] = o; n.space == object.QLocal.Namespace() {
		folded := address.Fold(n.text)
		s.alike[folded] = append(s.alike[folded], n.text)
	}
}

func (s *State) removeName(n name) {
	if delete(s.names, n); n.space != object.QLocal.Namespace() {
		return
	}
	folded := address.Fold(n.text)
	if s.alike[folded] = slices.DeleteFunc(s.alike[folded], func(text string) bool { return text == n.text }); len(s.alike[folded]) == 0 {
		delete(s.alike, folded)
	}
}

// Objects yields every object, in no order.
func (s *State) Objects() iter.Seq[*Object] { return maps.Values(s.objects) }

// OpenTransactions yields each open transaction's id and first log position.
func (s *State) OpenTransactions() iter.Seq2[uint64, wal.Pos] {
	return func(yield func(uint64, wal.Pos) bool) {
		for id, tx := range s.open {
			if !yield(id, tx.pieces[0]) {
				return
			}
		}
	}
}

// Apply makes an entry take effect; pos is where it lies in the log, if it does.
// It keeps e.Def and the contents of messages, but not e or e.Ops. The caller
// advances Index.
func (s *State) Apply(e *record.Entry, pos wal.Pos) {
	switch e.Type {
	case record.Commit:
		if s.commits++; e.OnlyClock() {
			s.forgetOldIDs(e.Clock)
		}
		if tx := s.open[e.Tx]; tx != nil {
			for i := range tx.ops {
				held := &tx.ops[i]
				s.applyOp(&held.Op, held.pos, held.number, held.size, e.Clock)
			}
			delete(s.open, e.Tx)
		}
		for number, op := range numbered(e.Ops) {
			s.applyOp(op, pos, number, uint32(len(op.Message.Content)), e.Clock)
		}
	case record.Piece:
		s.hold(e, pos)
	case record.Regroup:
		s.Members = e.Members
	case record.Rollback, record.Takeover:
		if e.Tx == 0 {
			clear(s.open)
		}
		delete(s.open, e.Tx)
	case record.Define:
		s.define(e.Def)
	case record.Delete, record.Clear:
		o := s.objects[e.Object]
		if o != nil && o.Queue != nil {
			s.clear(o.Queue)
		}
		if o != nil && e.Type == record.Delete {
			if o.Queue != nil {
				s.closeWindow(o.Queue, e.Object)
			}
			delete(s.objects, e.Object)
			s.removeName(nameOf(o.Def))
		}
	}
}

// numbered yields ops with their number in the logged entry, which leaves out
// the volatile ones.
func numbered(ops []record.Op) iter.Seq2[uint32, *record.Op] {
	return func(yield func(uint32, *record.Op) bool) {
		var number uint32
		for i := range ops {
			if !yield(number, &ops[i]) {
				return
			}
			if !ops[i].Lane.IsVolatile() {
				number++
			}
		}
	}
}

func (s *State) applyOp(op *record.Op, pos wal.Pos, number, size uint32, clock int64) {
	o := s.objects[op.Queue]
	if o == nil || o.Queue == nil {
		return
	}
	switch op.Kind {
	case record.Put:
		s.put(o.Queue, op, pos, number, size)
		if w := o.Queue.window; w != nil && s.repeats(w, op, clock) {
			s.remove(o.Queue, record.Key{Lane: op.Lane, Seq: o.Queue.lanes[op.Lane].next - 1}, size)
		}
	case record.Remove:
		s.remove(o.Queue, op.Key, op.Size)
	case record.Backout:
		o.Queue.setBackouts(op.Key, op.Count)
	}
}

func (s *State) hold(e *record.Entry, pos wal.Pos) {
	tx := s.open[e.Tx]
	if tx == nil {
		tx = &openTx{}
		s.open[e.Tx] = tx
		s.LastTx = max(s.LastTx, e.Tx)
	}
	tx.pieces = append(tx.pieces, pos)
	for number, op := range numbered(e.Ops) {
		held := heldOp{*op, pos, number, uint32(len(op.Message.Content))}
		if !op.Lane.IsVolatile() {
			held.Message.Content = nil
		}
		tx.ops = append(tx.ops, held)
	}
}

// Relocate points open transactions at copies of their pieces.
func (s *State) Relocate(copies map[wal.Pos]wal.Pos) {
	for _, tx := range s.open {
		tx.pieces = slices.Clone(tx.pieces) // cuts share the old one
		for i, pos := range tx.pieces {
			tx.pieces[i] = cmp.Or(copies[pos], pos)
		}
		for i := range tx.ops {
			tx.ops[i].pos = cmp.Or(copies[tx.ops[i].pos], tx.ops[i].pos)
		}
	}
}

func (s *State) define(d *object.Def) *Object {
	o := s.objects[d.ID]
	if o == nil {
		o = &Object{}
		if d.Kind == object.QLocal || d.Kind == object.Sub {
			o.Queue = &Queue{}
		}
		s.objects[d.ID] = o
		s.addName(o, nameOf(d))
	}
	o.Def = d
	if o.Queue != nil {
		s.setWindow(o.Queue, d)
	}
	if d.ID&record.Temporary == 0 {
		s.LastID = max(s.LastID, d.ID)
	}
	return o
}
