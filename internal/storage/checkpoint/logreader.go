package checkpoint

import (
	"fmt"
	"sync/atomic"

	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/state"
	"github.com/keelq/keelq/internal/storage/wal"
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
	if err := decode(&e.Entry, &rec); err != nil {
		return nil, err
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
	return messageOf(e, slot)
}

func decode(e *record.Entry, rec *wal.Record) error {
	if err := e.Decode(record.Type(rec.Type), rec.Version, rec.Payload); err != nil {
		return fmt.Errorf("log extent %s, offset %d: %w", wal.ExtentName(rec.Pos.Extent()), rec.Pos.Offset(), err)
	}
	return nil
}

func messageOf(e *record.Entry, slot *state.Slot) (message.Message, error) {
	if int(slot.Op) >= len(e.Ops) || e.Ops[slot.Op].Message.Meta != slot.Meta {
		return message.Message{}, fmt.Errorf("log extent %s, offset %d, holds another message than was put there: %w",
			wal.ExtentName(slot.Pos.Extent()), slot.Pos.Offset(), wal.ErrDamaged)
	}
	return e.Ops[slot.Op].Message, nil
}

// tailReader is a LogReader for one checkpoint, which reads each tail in order and
// is done with a message before it asks for the next.
type tailReader struct {
	log    *wal.Log
	reader *wal.Reader
	pos    wal.Pos // of entry
	entry  record.Entry
}

func (r *tailReader) message(slot *state.Slot) (message.Message, error) {
	if slot.Resident() {
		return slot.Message, nil
	}
	if r.reader == nil {
		r.reader = r.log.NewReader()
	}
	if slot.Pos != r.pos {
		r.pos = 0
		rec, err := r.reader.ReadAt(slot.Pos)
		if err == nil {
			err = decode(&r.entry, &rec)
		}
		if err != nil {
			return message.Message{}, err
		}
		r.pos = slot.Pos
	}
	return messageOf(&r.entry, slot)
}
