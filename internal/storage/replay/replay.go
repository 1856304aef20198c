// Package replay reads entries back from the log: in order from a cut, or one at a
// time by position. What they mean is the business of package state.
package replay

import (
	"fmt"

	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/wal"
)

// Decode says where the record lies if it is not an entry that this release can read.
func Decode(log *wal.Log, rec *wal.Record, into *record.Entry) error {
	if err := into.Decode(record.Type(rec.Type), rec.Version, rec.Payload); err != nil {
		return fmt.Errorf("%s, offset %d: %w", log.Path(rec.Pos.Extent()), rec.Pos.Offset(), err)
	}
	return nil
}

// After returns a function for log.Replay that passes to fn each entry after the one
// numbered index. If one is missing, the error matches a *wal.DamageError. An entry
// is valid only during fn.
func After(log *wal.Log, index uint64, fn func(*wal.Record, *record.Entry) error) func(wal.Record) error {
	var rec wal.Record // here, so that it is not allocated for each record
	var entry record.Entry
	last := index
	return func(next wal.Record) error {
		if rec = next; rec.Index <= index {
			return nil // an unnumbered record, or one from before the cut
		}
		if rec.Index != last+1 {
			return outOfOrder{Damage(log, &rec, fmt.Sprintf("entry %d follows entry %d", rec.Index, last))}
		}
		last++
		if err := Decode(log, &rec, &entry); err != nil {
			return err
		}
		return fn(&rec, &entry)
	}
}

// Damage is for a sound record that should not be where it is.
func Damage(log *wal.Log, rec *wal.Record, problem string) *wal.DamageError {
	return &wal.DamageError{Path: log.Path(rec.Pos.Extent()), Offset: rec.Pos.Offset(), Problem: problem}
}

// outOfOrder has its own remedy, since no extent is at fault.
type outOfOrder struct{ at *wal.DamageError }

func (e outOfOrder) Unwrap() error { return e.at }

func (e outOfOrder) Error() string {
	return fmt.Sprintf("%s, offset %d: %s: %v; restore the log and the data folder from the same backup", e.at.Path, e.at.Offset, e.at.Problem, wal.ErrDamaged)
}

// Reader reads entries by position, for one goroutine that mostly goes in log order.
// It must be asked only for entries that were durable when it was first used.
type Reader struct {
	log     *wal.Log
	records *wal.Reader
	pos     wal.Pos // of entry; 0 if there is none
	record  wal.Record
	entry   record.Entry
	puts    *Puts
}

// NewReader returns a Reader of the log.
func NewReader(log *wal.Log) *Reader {
	return &Reader{log: log, records: log.NewReader(), puts: NewPuts(log)}
}

// Entry is a state.ReadEntry. Asking for the same entry again reads nothing.
func (r *Reader) Entry(pos wal.Pos) (*record.Entry, error) {
	if pos == r.pos && pos != 0 {
		return &r.entry, nil
	}
	r.pos = 0
	var err error
	if r.record, err = r.records.ReadAt(pos); err == nil {
		err = Decode(r.log, &r.record, &r.entry)
	}
	if err != nil {
		return nil, err
	}
	r.pos = pos
	return &r.entry, nil
}

// Put is Puts.Put, except that the content is valid only until the next call.
func (r *Reader) Put(pos wal.Pos, op uint32) (message.Message, error) {
	if pos != r.pos || pos == 0 {
		if at := r.puts.find(pos, op); at != nil {
			return r.puts.read(at)
		}
		if _, err := r.Entry(pos); err != nil {
			return message.Message{}, err
		}
		r.puts.decoded(&r.record, &r.entry)
	}
	return putOf(&r.entry, pos, op)
}
