package wal

import (
	"errors"
	"slices"
)

// tail is what Replay found at the end of the log.
type tail struct {
	// unproven are the last frames, as they were read. No other vouches for them, so they
	// may be in the cache alone.
	unproven []pages
	torn     bool
	tornEnd  Pos // of the frames that have been dropped, if any
}

// pages are bytes of an extent, and their place.
type pages struct {
	pos   Pos
	bytes []byte
}

// Replay delivers each whole record from the cursor on, and finds the end of
// the log. It may begin with records that had been reported before the cursor
// was. A payload is valid only during fn, whose error ends the replay. Replay
// writes nothing, and what it delivers is surely durable only after Start.
func (l *Log) Replay(from Cursor, fn func(Record) error) error {
	l.mu.Lock()
	was := l.phase
	l.mu.Unlock()
	if was != opened {
		return errors.New("wal: Replay must follow Open, once")
	}
	if offset := from.Pos.Offset(); offset < pageSize || offset >= l.cfg.extentSize() || offset%pageSize != 0 {
		return l.cfg.damage(from.Pos, "the checkpoint points here, where no frame can start")
	}

	w := walker{log: l, at: from, chained: true, records: assembler{cfg: &l.cfg, deliver: fn}}
	defer w.close()
	if err := w.walk(0); err != nil {
		return err
	}
	if w.last.pos != 0 {
		l.tail = tail{unproven: w.unproven}
	} else if err := w.checkReached(); err != nil {
		return err
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	l.tail.torn, l.tail.tornEnd = w.tornEnd != 0 || w.records.incomplete(), w.tornEnd
	l.phase = replayed
	l.end, l.recordsEnd = w.at.Pos, max(w.dataEnd, from.Pos)
	l.resume = w.at
	l.resume.proven = l.end
	l.needsMark = w.last.length > 0
	if w.last.pos != 0 {
		l.committed = w.last.committed
	}
	return nil
}

// Scan delivers the durable records that start at or after from, which need not
// be a record's position; 0 means the oldest that is kept. It works on a running
// log, up to the end as it was at the call, and on one that is only open. The
// caller holds the extents, or may get ErrReleased. A payload is valid only
// during fn, whose error ends the scan.
func (l *Log) Scan(from Pos, fn func(Record) error) error {
	l.mu.Lock()
	end, oldest := l.end, slices.Clone(l.extents[:min(2, len(l.extents))])
	l.mu.Unlock()
	if from == 0 {
		from = ExtentStart(l.oldestReadable(oldest))
	}
	if end != 0 && from >= end {
		return nil
	}

	var stopped error
	deliver := func(r Record) error {
		if r.Pos >= from {
			stopped = fn(r)
		}
		return stopped
	}
	// Only an extent's first frame can be found without reading those before it.
	w := walker{log: l, at: Cursor{Pos: ExtentStart(from.Extent()), proven: end}, records: assembler{cfg: &l.cfg, deliver: deliver}}
	defer w.close()
	err := w.walk(end)
	if err != nil && stopped == nil {
		return l.explain(w.at.Pos, err)
	}
	return err
}

// oldestReadable passes over the oldest extent of a circular log if it was
// caught in the middle of being reused.
func (l *Log) oldestReadable(oldest []uint64) uint64 {
	if l.cfg.Retention == Circular {
		r, err := l.acquire(oldest[0])
		l.release(r)
		if errors.Is(err, ErrDamaged) {
			return oldest[len(oldest)-1]
		}
	}
	return oldest[0]
}
