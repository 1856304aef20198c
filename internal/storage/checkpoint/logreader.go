package checkpoint

import (
	"sync/atomic"

	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/replay"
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
	if err := replay.Decode(r.Log, &rec, &e.Entry); err != nil {
		return nil, err
	}
	if len(e.Ops) > 1 && len(rec.Payload) <= maxRemembered {
		r.last.Store(e)
	}
	return &e.Entry, nil
}
