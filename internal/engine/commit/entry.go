package commit

import (
	"time"

	"github.com/keelq/keelq/internal/engine/space"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/wal"
)

// Entry is a log entry on its way, and what to do when its fate is known.
type Entry struct {
	record.Entry
	// Client is nil for the queue manager's own work.
	Client *Order
	// Who is the client that asked for it, if any.
	Who *record.Who
	// HasPuts keeps the client's later commits from overtaking it.
	HasPuts bool
	// Reserved is room in the log that was kept for it.
	Reserved space.Reservation
	// Began is when it was asked for. An entry that has a Time and no Began is not counted as a commit.
	Began time.Time

	// Any of these three may be nil. They are told in this order.
	Effects Effects
	Settled func(error) // under the lock
	Done    func(error) // without

	// unnumbered is the payload of a record that is no entry, and pos where it came to lie.
	unnumbered [][]byte
	pos        wal.Pos
	copied     *wal.Record // as its source logged it, on a standby
	size, cost int64       // cost is not 0 once it is in the log
}

// Effects is what an entry means besides the change that it makes to the state.
type Effects interface {
	// Logging is the last chance to add ops to a client's entry.
	Logging()
	// Settle follows the entry's taking effect, or its failing to.
	Settle(err error)
}

// Order keeps one client's entries in the order of their submission.
type Order struct {
	pending int // in the pipeline
}

// follows reports whether e's puts must come after those of an earlier entry.
func (e *Entry) follows(earlier *Entry) bool { return earlier.Client == e.Client && earlier.HasPuts }

// isFirst reports whether it has no earlier entries of its client to wait for.
func (e *Entry) isFirst() bool { return e.Client == nil || e.Client.pending == 0 }

func (e *Entry) wideOps() int {
	if !e.HasPuts || len(e.Ops) < space.ManyCopies {
		return 0
	}
	return len(e.Ops)
}

func (e *Entry) count(n int) {
	if e.Client != nil {
		e.Client.pending += n
	}
}

// stamp dates an entry that is about to be logged.
func (e *Entry) stamp() {
	now := time.Now()
	if e.Time = now.UnixMilli(); e.Began.IsZero() {
		e.Began = now
	}
}
