package txn

import (
	"github.com/keelq/keelq/internal/base/invariant"
	"github.com/keelq/keelq/internal/engine/catalog"
	"github.com/keelq/keelq/internal/engine/space"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/state"
)

// Queue is what is on its way to a queue.
type Queue struct {
	*catalog.Queue
	// Putters counts the producers that have it open.
	Putters int

	claimed     state.Total
	uncommitted int     // the claims that are in transactions
	window      *window // made on first need
}

// Claimed counts the admitted puts, and those of them that are in transactions.
func (q *Queue) Claimed() (all int64, uncommitted int) { return q.claimed.Messages, q.uncommitted }

// HasRoom counts uncommitted puts, so a commit can never overfill the queue.
func (q *Queue) HasRoom(messages, size int) error {
	return q.HasRoomFor(state.Total{Messages: int64(messages), Bytes: int64(messages * size)})
}

// HasRoomFor is HasRoom for messages of different sizes.
func (q *Queue) HasRoomFor(more state.Total) error {
	return q.Fits(state.Total{Messages: q.claimed.Messages + more.Messages, Bytes: q.claimed.Bytes + more.Bytes})
}

// Claim is a put's share of its queue's limits and of memory and disk, from when it is
// admitted until it is applied or abandoned.
type Claim struct {
	Queue *Queue
	space.Put
	IDHash, CorrelationHash, GroupHash uint32
	BodySize                           uint32
	// Duplicates, if not nil, counts the put if it proves to be one.
	Duplicates *int
	// IsCopy is the op's.
	IsCopy bool

	extra      bool // a further persistent copy of a publication in a transaction
	once       *record.Fingerprint
	receiptKey uint64 // if once is set
}

// Claim takes a put outside a transaction, which has been admitted. Release must follow.
func (t *Table) Claim(q *Queue, op *record.Op, duplicates *int) Claim {
	return t.claim(Claim{Queue: q, Duplicates: duplicates}, op)
}

func (t *Table) claim(c Claim, op *record.Op) Claim {
	meta := &op.Message.Meta
	c.Size, c.Lane, c.Remembered, c.once = uint32(len(op.Message.Content)), op.Lane, op.Once != nil, op.Once
	c.IDHash, c.CorrelationHash, c.GroupHash, c.BodySize = meta.IDHash, meta.CorrelationHash, meta.GroupHash, meta.BodySize
	if c.IsCopy = op.IsCopy; c.Remembered {
		c.receiptKey = receiptKey(&op.Message)
	}
	t.count(&c, 1)
	return c
}

func (t *Table) Release(c *Claim) { t.count(c, -1) }

func (t *Table) count(c *Claim, n int64) {
	q := c.Queue
	q.claimed.Messages += n
	q.claimed.Bytes += n * int64(c.Size)
	if c.InTransaction {
		q.uncommitted += int(n)
	}
	if c.extra {
		t.extraCopies += n
	}
	if c.Remembered {
		q.windowWork().count(c.once, n)
	}
	t.budget.Count(c.Put, n)
	if invariant.Enabled {
		invariant.Check(0 <= q.uncommitted && int64(q.uncommitted) <= q.claimed.Messages && q.claimed.Bytes >= 0, "%v has claims of %+v, and %d of them in transactions", q, q.claimed, q.uncommitted)
	}
}

// Stored follows the applying of the put, and reports false if a duplicate window dropped it.
func (c *Claim) Stored() bool {
	if w := c.Queue.Window(); w != nil && w.TakeDropped(c.IDHash) {
		return false
	}
	if c.Remembered {
		c.Queue.windowWork().receipts.forget(c.receiptKey)
	}
	return true
}

// HasIDOf reports whether op may be a resend of this put.
func (c *Claim) HasIDOf(op *record.Op) bool {
	return c.Remembered && op.Once != nil && c.once.ID() == op.Once.ID() && c.Queue.Def.ID == op.Queue
}
