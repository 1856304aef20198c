package checkpoint

import (
	"fmt"
	"sync/atomic"

	"github.com/keelq/keelq/internal/message"
	"github.com/keelq/keelq/internal/record"
	"github.com/keelq/keelq/internal/state"
	"github.com/keelq/keelq/internal/wal"
)

// LogReader fetches from the log the contents that tails have left there. It is
// safe for concurrent use.
type LogReader struct {
	Log *wal.Log
	// last spares reading an entry again for each of its messages.
	last atomic.Pointer[loggedEntry]
}

// maxRemembered bounds the size of the entry that a LogReader keeps.
const maxRemembered = 2 << 20

type loggedEntry struct {
	pos wal.Pos
	record.Entry
}

// Entry reads the entry at pos, which the caller must not change.
func (r *LogReader) Entry(pos wal.Pos) (*record.Entry, error) {
	if last := r.last.Load(); last != nil && last.pos == pos {
		return &last.Entry, nil
	}
	rec, err := r.Log.ReadAt(pos)
	if err != nil {
		return nil, err
	}
	e := &loggedEntry{pos: pos}
	if err := e.Decode(record.Type(rec.Type), rec.Version, rec.Payload); err != nil {
		return nil, fmt.Errorf("log extent %s, offset %d: %w", wal.ExtentName(pos.Extent()), pos.Offset(), err)
	}
	if len(e.Ops) > 1 && len(rec.Payload) <= maxRemembered {
		r.last.Store(e)
	}
	return &e.Entry, nil
}

// Message returns the slot's message with its content.
func (r *LogReader) Message(slot *state.Slot) (message.Message, error) {
	if slot.Resident() {
		return slot.Message, nil
	}
	e, err := r.Entry(slot.Pos)
	if err != nil {
		return message.Message{}, err
	}
	if int(slot.Op) >= len(e.Ops) || e.Ops[slot.Op].Message.Meta != slot.Meta {
		return message.Message{}, fmt.Errorf("log extent %s, offset %d, holds another message than was put there: %w",
			wal.ExtentName(slot.Pos.Extent()), slot.Pos.Offset(), wal.ErrDamaged)
	}
	return e.Ops[slot.Op].Message, nil
}
