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
	// Term is that of a committed entry from Through on. It is 0 if the log has replaced none.
	Term uint64
	// Replaced is for a caller that has found them already, and so gives no Term.
	Replaced Cutbacks
}

// UpTo ends the span at index, if that is sooner.
func (s Span) UpTo(index uint64) Span {
	s.Through = min(s.Through, index)
	return s
}

// Committed scans the log from a position on. It passes fn each unnumbered record, and each
// entry of the span once, in order, and never one that was replaced. The log may lack some.
func Committed(log *wal.Log, from wal.Pos, span Span, fn func(wal.Record) error) error {
	cutbacks := span.Replaced
	var lookedAhead bool
	return log.Scan(from, func(rec wal.Record) (err error) {
		if rec.Index == 0 {
			return fn(rec)
		} else if rec.Index <= span.After || rec.Index > span.Through {
			return nil
		}
		// All that its leader logged before a committed entry is committed too.
		if span.Term != 0 && rec.Term != span.Term && !lookedAhead {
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

// Seek returns one of the extents, as late as it can, from which a scan meets entry index and
// all after it. It returns the first if the log begins later.
func Seek(log *wal.Log, extents []uint64, index uint64) (extent uint64, err error) {
	for len(extents) > 1 {
		middle, begins := len(extents)/2, uint64(0)
		err := log.Scan(wal.ExtentStart(extents[middle]), func(rec wal.Record) error {
			if begins = rec.Index; begins != 0 {
				return io.EOF
			}
			return nil
		})
		// What cannot be read is met again if it is needed.
		if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, wal.ErrDamaged) && !errors.Is(err, wal.ErrReleased) {
			return 0, err
		}
		if begins != 0 && begins <= index {
			extents = extents[middle:]
		} else {
			extents = extents[:middle]
		}
	}
	return extents[0], nil
}

// Entries passes fn those of the span that the extents have, as Committed does. It tells damaged
// of each fault, and goes on in the next extent.
func Entries(log *wal.Log, extents []uint64, span Span, fn func(*wal.Record) error, damaged func(*wal.DamageError)) error {
	reached, err := Seek(log, extents, span.After+1)
	if err != nil {
		return err
	}
	for _, n := range extents {
		if n < reached || span.After >= span.Through {
			continue
		}
		var own error // of fn, which may be damage elsewhere
		err := Committed(log, wal.ExtentStart(n), span, func(rec wal.Record) error {
			if reached = rec.Pos.Extent() + 1; rec.Index == 0 {
				return nil
			}
			if span.After, own = rec.Index, fn(&rec); own == nil && rec.Index == span.Through {
				return io.EOF
			}
			return own
		})
		if own != nil || span.After == span.Through {
			return own
		}
		fault, ok := errors.AsType[*wal.DamageError](err)
		if !ok {
			return err
		}
		damaged(fault)
	}
	return nil
}
