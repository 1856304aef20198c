// Package txn owns work that has been admitted and has not taken effect: the claims of
// puts, the open transactions, and what duplicate windows know beyond the state.
// A transaction belongs to no connection; it has an Owner only to be named and aborted.
//
// The package is given the time, does no I/O and never releases the lock. It returns the
// entries that are to be logged.
package txn

import (
	"time"

	"github.com/keelq/keelq/internal/engine/catalog"
	"github.com/keelq/keelq/internal/engine/meter"
	"github.com/keelq/keelq/internal/engine/space"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/state"
	"github.com/keelq/keelq/internal/storage/wal"
)

// Table has the open transactions, and each queue's admitted puts.
type Table struct {
	state   *state.State     // read only
	catalog *catalog.Catalog // likewise
	budget  *space.Budget
	meter   *meter.Meter

	queues map[object.ID]*Queue
	logged map[uint64]*Tx // open, with pieces in the log
	lastID uint64
	// buffered is what transactions hold in memory because they have not logged it, and
	// extraCopies their persistent copies of publications, the first of each aside.
	buffered, extraCopies int64

	// For WindowClock: the most time since the start that it has been given, and what it adds.
	elapsed   time.Duration
	clockLead int64
}

func NewTable(s *state.State, c *catalog.Catalog, b *space.Budget, m *meter.Meter) *Table {
	return &Table{state: s, catalog: c, budget: b, meter: m, queues: map[object.ID]*Queue{}, logged: map[uint64]*Tx{}}
}

// Defined follows a queue's definition.
func (t *Table) Defined(q *catalog.Queue) {
	if t.queues[q.Def.ID] == nil {
		t.queues[q.Def.ID] = &Queue{Queue: q}
	}
}

func (t *Table) Deleted(id object.ID) { delete(t.queues, id) }

// Queue returns nil unless the object holds messages.
func (t *Table) Queue(id object.ID) *Queue { return t.queues[id] }

// Logged returns the transaction that has that id in the log, or nil if it is ending or is
// another member's.
func (t *Table) Logged(id uint64) *Tx { return t.logged[id] }

// Buffered is the bytes of puts that are in memory alone.
func (t *Table) Buffered() int64 { return t.buffered }

// AnyLogged reports whether any open transaction has a piece in the log.
func (t *Table) AnyLogged() bool { return len(t.logged) > 0 }

// Oldest returns the id of the transaction with the earliest piece in the log, or 0.
func (t *Table) Oldest() (id uint64, from wal.Pos) {
	for txID, pos := range t.state.OpenTransactions() {
		if id == 0 || pos < from {
			id, from = txID, pos
		}
	}
	return id, from
}
