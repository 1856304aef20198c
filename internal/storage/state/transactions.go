package state

import (
	"cmp"
	"iter"
	"slices"

	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/wal"
)

// transactions are those that have pieces in the log and no outcome yet, by id.
//
// This file alone knows which entries begin, commit and discard a transaction, and
// in what order its ops take effect. A State and a Follower both go through it.
type transactions map[uint64]*openTx

type openTx struct {
	pieces []wal.Pos  // never empty
	ops    []LoggedOp // without the contents that are in the log
	// unreadable says why the ops of some pieces are missing.
	unreadable []error
	// inDoubt means that its outcome may have been among entries that are lost.
	inDoubt bool
	// gapped means that some of its pieces may have been.
	gapped bool
}

func (tx *openTx) isUnbroken() bool { return !tx.gapped && len(tx.unreadable) == 0 }

// Source says where in the log an op lies.
type Source struct {
	Pos    wal.Pos
	Number uint32 // among the entry's logged ops, which leave out the volatile ones
	Size   uint32 // of a put's content
}

// Compare follows the order of the log.
func (s Source) Compare(other Source) int {
	return cmp.Or(cmp.Compare(s.Pos, other.Pos), cmp.Compare(s.Number, other.Number))
}

// LoggedOp is an op and its place in the log.
type LoggedOp struct {
	record.Op
	At Source
}

// ReadEntry returns the entry at pos. The entry is valid until the next call.
type ReadEntry func(pos wal.Pos) (*record.Entry, error)

// Commit is the work that an entry makes take effect. The zero value has none.
type Commit struct {
	earlier *openTx // nil if the entry has all of it
	own     []record.Op
	pos     wal.Pos
}

// commitOf returns what e would commit, and changes nothing.
func (ts transactions) commitOf(e *record.Entry, pos wal.Pos) Commit {
	if e.Type != record.Commit {
		return Commit{}
	}
	return Commit{ts[e.Tx], e.Ops, pos}
}

// advance takes the open transactions past e. It passes those that end without a
// commit to discarded, unless that is nil.
func (ts transactions) advance(e *record.Entry, pos wal.Pos, discarded func(*openTx)) {
	switch e.Type {
	case record.Piece:
		ts.addPiece(e.Tx, pos).hold(e.Ops, pos)
	case record.Commit:
		delete(ts, e.Tx)
	case record.Rollback, record.Takeover:
		if e.Tx != 0 {
			ts.discard(e.Tx, discarded)
			return
		}
		for id, tx := range ts {
			if !tx.inDoubt { // or else it may have been committed long before
				ts.discard(id, discarded)
			}
		}
	}
}

// Ops yields the ops in the order in which they take effect, and so in which puts
// get their sequences: first those of the pieces, and then the entry's own.
func (c Commit) Ops(yield func(*record.Op, Source) bool) {
	if c.earlier != nil {
		for i := range c.earlier.ops {
			if held := &c.earlier.ops[i]; !yield(&held.Op, held.At) {
				return
			}
		}
	}
	var number uint32
	for i := range c.own {
		op := &c.own[i]
		if !yield(op, Source{c.pos, number, uint32(len(op.Message.Content))}) {
			return
		}
		if !op.Lane.IsVolatile() {
			number++
		}
	}
}

// Unreadable has an error for each piece that Reopen could not read, and whose ops
// are therefore missing.
func (c Commit) Unreadable() []error {
	if c.earlier == nil {
		return nil
	}
	return c.earlier.unreadable
}

func (ts transactions) addPiece(id uint64, pos wal.Pos) *openTx {
	tx := ts[id]
	if tx == nil {
		tx = &openTx{}
		ts[id] = tx
	}
	tx.pieces, tx.inDoubt = append(tx.pieces, pos), false
	return tx
}

func (tx *openTx) hold(ops []record.Op, pos wal.Pos) {
	if len(tx.ops)+len(ops) > cap(tx.ops) {
		tx.ops = slices.Grow(tx.ops, max(len(tx.ops), len(ops))) // it doubles, as a tail does
	}
	for op, at := range (Commit{own: ops, pos: pos}).Ops {
		held := LoggedOp{*op, at}
		if !op.Lane.IsVolatile() {
			held.Message.Content = nil
		}
		tx.ops = append(tx.ops, held)
	}
}

func (ts transactions) discard(id uint64, discarded func(*openTx)) {
	if tx := ts[id]; tx != nil && discarded != nil {
		discarded(tx)
	}
	delete(ts, id)
}

// reopen goes on past a piece that it cannot read, and returns the first such error.
func (ts transactions) reopen(open []TxCut, read ReadEntry) (first error) {
	for _, cut := range open {
		for _, pos := range cut.Pieces {
			piece, err := read(pos)
			if err == nil {
				ts.advance(piece, pos, nil)
				continue
			}
			tx := ts.addPiece(cut.ID, pos)
			tx.unreadable, first = append(tx.unreadable, err), cmp.Or(first, err)
		}
	}
	return first
}

// Reopen follows Restore, and reads the pieces of the transactions that were open at
// the cut. A caller that goes on after an error must not apply a commit that has
// Unreadable pieces.
func (s *State) Reopen(open []TxCut, read ReadEntry) error { return s.open.reopen(open, read) }

// CommitOf returns what applying the entry would commit.
func (s *State) CommitOf(e *record.Entry, pos wal.Pos) Commit { return s.open.commitOf(e, pos) }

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

// FirstPiece is that position for one transaction, if it is open.
func (s *State) FirstPiece(id uint64) (_ wal.Pos, open bool) {
	if tx := s.open[id]; tx != nil {
		return tx.pieces[0], true
	}
	return 0, false
}

// Relocate points open transactions at copies of their pieces.
func (s *State) Relocate(copies map[wal.Pos]wal.Pos) {
	for _, tx := range s.open {
		tx.pieces = slices.Clone(tx.pieces) // cuts share the old one
		for i, pos := range tx.pieces {
			tx.pieces[i] = cmp.Or(copies[pos], pos)
		}
		for i := range tx.ops {
			at := &tx.ops[i].At
			at.Pos = cmp.Or(copies[at.Pos], at.Pos)
		}
	}
}
