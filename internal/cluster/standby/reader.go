package standby

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sort"
	"time"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/storage/wal"
)

// reader reads committed entries from a running log, each once and in order.
//
// A member's log also has entries that never were committed. Another of the same index
// replaces such a one, so an entry is kept back until a frame after it calls it committed.
type reader struct {
	tailer *wal.Tailer
	next   uint64 // the index that is to be sent next

	// buffer has the entries from next on, as they are sent. The first final of them are committed.
	buffer  []byte
	entries []buffered
	final   int
	took    bool // the last frame completed an entry
}

type buffered struct {
	end int // in buffer
	pos wal.Pos
}

var errNotInLog = errors.New("the log no longer has the entries that it needs")

// newReader returns one that begins after that entry, and where in the log that is.
func newReader(log *wal.Log, applied engine.Applied, after uint64) (*reader, wal.Pos, error) {
	from := applied.Resume
	if after < applied.Index {
		status := log.Status()
		// An extent that cannot be read counts as too old.
		later := sort.Search(int(status.Current-status.Oldest)+1, func(i int) bool { return beginsAfter(log, status.Oldest+uint64(i), after+1) })
		if later == 0 {
			return nil, 0, errNotInLog
		}
		from = wal.ExtentStart(status.Oldest + uint64(later) - 1)
	}
	r := &reader{next: after + 1}
	r.tailer = log.Tail(from, r.take)
	return r, from, nil
}

// beginsAfter reports whether the first entry from that extent on is above index, or there is none.
func beginsAfter(log *wal.Log, extent, index uint64) bool {
	var first uint64
	t := log.Tail(wal.ExtentStart(extent), func(rec wal.Record) error { first = cmp.Or(first, rec.Index); return nil })
	defer t.Close()
	for first == 0 {
		if _, read, err := t.Next(); !read {
			return err == nil
		}
	}
	return first > index
}

func (r *reader) take(rec wal.Record) error {
	if rec.Index == 0 {
		return nil
	}
	r.took = true
	switch at := int64(rec.Index - r.next); {
	case at > int64(len(r.entries)):
		return errNotInLog
	case at < int64(r.final) && r.final > 0:
		return fmt.Errorf("%v: entry %d replaces one that was committed", rec.Pos, rec.Index)
	case at < 0:
		r.keep(0)
	default:
		r.keep(int(at))
		r.buffer = appendEntry(r.buffer, &rec)
		r.entries = append(r.entries, buffered{len(r.buffer), rec.Pos})
	}
	return nil
}

func (r *reader) bytesOf(entries int) int {
	if entries == 0 {
		return 0
	}
	return r.entries[entries-1].end
}

func (r *reader) keep(entries int) {
	r.buffer, r.entries = r.buffer[:r.bytesOf(entries)], r.entries[:entries]
}

func (r *reader) commit(index uint64) {
	if index >= r.next {
		r.final = max(r.final, int(min(index-r.next+1, uint64(len(r.entries)))))
	}
}

// fill reads on until it has a batch, or has read for a heartbeat. The entries up to
// applied were committed before the call. It reports whether it has come to the end.
func (r *reader) fill(applied uint64) (atEnd bool, err error) {
	for began := time.Now(); r.bytesOf(r.final) < batchBytes && time.Since(began) < heartbeat; {
		r.took = false
		committed, read, err := r.tailer.Next()
		if err != nil {
			return false, err
		} else if !read {
			if r.commit(applied); r.next+uint64(r.final) <= applied {
				return false, errNotInLog
			}
			return true, nil
		}
		// One that has left a group has yet to replace the entries that it never applied.
		if committed != wal.AllCommitted || r.took {
			r.commit(min(committed, applied))
		}
		if len(r.entries) > r.final && r.next+uint64(r.final) > applied && len(r.buffer) >= batchBytes && committed > applied {
			return false, nil // the rest is for a later call
		}
	}
	return false, nil
}

// batch returns the committed entries, which stay valid until done, and where the last lies.
func (r *reader) batch() (entries []byte, last wal.Pos) {
	if r.final == 0 {
		return nil, 0
	}
	return r.buffer[:r.bytesOf(r.final)], r.entries[r.final-1].pos
}

// done follows the sending of a batch.
func (r *reader) done() {
	sent := r.bytesOf(r.final)
	if r.buffer = r.buffer[:copy(r.buffer, r.buffer[sent:])]; cap(r.buffer) > 8*batchBytes && len(r.buffer) <= batchBytes {
		r.buffer = slices.Clone(r.buffer)
	}
	r.entries = slices.Delete(r.entries, 0, r.final)
	for i := range r.entries {
		r.entries[i].end -= sent
	}
	r.next, r.final = r.next+uint64(r.final), 0
}
