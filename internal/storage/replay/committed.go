package replay

import (
	"errors"
	"io"

	"github.com/keelq/keelq/internal/storage/wal"
)

func findCutbacks(log *wal.Log, from wal.Pos) (found Cutbacks, err error) {
	var last uint64
	err = log.Scan(from, func(rec wal.Record) error {
		if rec.Index != 0 {
			if rec.Index <= last {
				found.Add(&rec)
			}
			last = rec.Index
		}
		return nil
	})
	return found, err
}

// Span is the entries above After, up to one that is known to be committed.
type Span struct {
	After   uint64
	Through uint64
	Term    uint64 // of entry Through
}

// Committed scans the log from a position on. It passes fn each unnumbered record, and each
// entry of the span once, in order, and never one that was replaced. The log may lack some.
func Committed(log *wal.Log, from wal.Pos, span Span, fn func(wal.Record) error) error {
	var cutbacks Cutbacks
	var lookedAhead bool
	return log.Scan(from, func(rec wal.Record) (err error) {
		if rec.Index == 0 {
			return fn(rec)
		} else if rec.Index <= span.After || rec.Index > span.Through {
			return nil
		}
		// All that its leader logged before a committed entry is committed too.
		if rec.Term != span.Term && !lookedAhead {
			if cutbacks, err = findCutbacks(log, rec.Pos); err != nil {
				return err
			}
			lookedAhead = true
		}
		if cutbacks.Supersede(&rec) {
			return nil
		}
		span.After = rec.Index
		return fn(rec)
	})
}

// Seek returns an extent from first to last, as late as it can, from which a scan meets entry
// index and all after it. It returns first if the log begins later.
func Seek(log *wal.Log, first, last, index uint64) (extent uint64, err error) {
	for first < last {
		middle, begins := last-(last-first)/2, uint64(0)
		err := log.Scan(wal.ExtentStart(middle), func(rec wal.Record) error {
			if begins = rec.Index; begins != 0 {
				return io.EOF
			}
			return nil
		})
		// What cannot be read is met again if it is needed.
		if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, wal.ErrDamaged) {
			return 0, err
		}
		if begins != 0 && begins <= index {
			first = middle
		} else {
			last = middle - 1
		}
	}
	return first, nil
}
