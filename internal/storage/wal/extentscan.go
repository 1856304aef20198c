package wal

import (
	"errors"
	"slices"
)

// Scanned says how ScanExtent found an extent to end.
type Scanned struct {
	// Full means that the log goes on in the next extent, and Complete that the last record is whole too.
	Full, Complete bool
	// Committed is the index that its last whole frame calls so.
	Committed uint64
}

// Written lists the extents that may hold records, ascending.
func (l *Log) Written() []uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(l.extents), func(n uint64) bool { return l.end != 0 && n > l.end.Extent() })
}

// Has reports whether the log has extent n.
func (l *Log) Has(n uint64) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.has(n)
}

// Stamp is the same for all copies of extent n, and differs for another log's.
func (l *Log) Stamp(n uint64) (uint32, error) {
	r, err := l.acquire(n)
	if err != nil {
		return 0, l.explain(ExtentStart(n), err)
	}
	defer l.release(r)
	return r.seed, nil
}

var errScanned = errors.New("the extent's last record has been read")

// ScanExtent delivers the durable records that begin in extent n, of a log that runs or is
// inspected. It holds nothing, so the error may be ErrReleased. A payload is valid only during fn.
func (l *Log) ScanExtent(n uint64, fn func(Record) error) (s Scanned, err error) {
	l.mu.Lock()
	end, hasNext := l.end, l.has(n+1)
	l.mu.Unlock()
	var stopped error
	var beyond bool // in the next extent, for the rest of this one's last record
	w := walker{log: l, at: Cursor{Pos: ExtentStart(n), proven: end}, records: assembler{cfg: &l.cfg, deliver: func(r Record) error {
		if r.Pos.Extent() == n {
			stopped = fn(r)
		}
		if beyond && stopped == nil {
			return errScanned
		}
		return stopped
	}}}
	defer w.close()
	next := ExtentStart(n + 1)
	if end != 0 && end < next {
		err = w.walk(end)
	} else {
		err = w.walk(next)
	}
	s = Scanned{Full: err == nil && w.at.Pos == next, Committed: w.last.committed}
	s.Complete = s.Full && !w.records.incomplete()
	if beyond = s.Full && !s.Complete && hasNext; beyond {
		if err = w.walk(end); errors.Is(err, errScanned) {
			s.Complete, err = true, nil
		}
	}
	if err != nil && stopped == nil {
		err = l.explain(ExtentStart(n), err)
	}
	return s, err
}
