package wal

import (
	"errors"
	"slices"
)

// Scanned says how ScanExtent found an extent to end.
type Scanned struct {
	// Full means that the log goes on in the next extent, and Complete that it has all of the last record too.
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

// Others describes the other logs that have extents in an inspected log's folders, oldest first.
func (l *Log) Others() (others []Config) {
	page := make([]byte, pageSize)
	for _, n := range l.extents {
		f, err := l.cfg.FS.OpenRead(l.cfg.extentPath(n))
		if err != nil {
			continue // whoever reads that extent's log is told
		}
		err = errors.Join(l.cfg.read(f, page, 0), f.Close())
		h, _, ok := decodeExtentHeader(page)
		if err == nil && ok && h.storeID != l.cfg.StoreID && !slices.ContainsFunc(others, func(c Config) bool { return c.StoreID == h.storeID }) {
			other := l.cfg
			other.StoreID, other.ExtentPages, other.inspection = h.storeID, int(h.pages), nil
			others = append(others, other)
		}
	}
	return others
}

var errScanned = errors.New("the extent's last record has been read")

// ScanExtent delivers the durable records that begin in extent n, of a log that runs or is
// inspected. It holds nothing, so the error may be ErrReleased. A payload is valid only during fn.
//
// If l is an archive, original may be the log that it copies, which can have more of the last record.
func (l *Log) ScanExtent(n uint64, original *Log, fn func(Record) error) (s Scanned, err error) {
	var stopped error
	var beyond bool // in the next extent, for the rest of this one's last record
	w := walker{log: l, at: Cursor{Pos: ExtentStart(n)}, records: assembler{cfg: &l.cfg, deliver: func(r Record) error {
		if r.Pos.Extent() == n {
			stopped = fn(r)
		}
		if beyond && stopped == nil {
			return errScanned
		}
		return stopped
	}}}
	defer w.close()
	err = w.walkExtent(l, n)
	s = Scanned{Full: err == nil && w.at.Pos == ExtentStart(n+1), Committed: w.last.committed}
	s.Complete = s.Full && !w.records.incomplete()
	beyond = s.Full && !s.Complete
	alone := true
	for m := n + 1; beyond && err == nil && w.at.Pos == ExtentStart(m); m++ {
		if l.Has(m) {
			err = w.walkExtent(l, m)
		}
		if err == nil && w.at.Pos != ExtentStart(m+1) && original != nil && original.Has(m) {
			alone, err = false, w.walkExtent(original, m) // from where the copy ends
		}
	}
	if errors.Is(err, errScanned) {
		s.Complete, err = alone, nil
	} else if err != nil && stopped == nil {
		err = w.log.explain(w.at.Pos, err)
	}
	return s, err
}

// walkExtent reads on in log l, to the end of extent n or of what is durable.
func (w *walker) walkExtent(l *Log, n uint64) error {
	if w.log != l {
		w.close()
		w.log, w.extent, w.ahead = l, nil, w.ahead[:0]
	}
	l.mu.Lock()
	w.at.proven = l.end
	l.mu.Unlock()
	if end := w.at.proven; end != 0 && end < ExtentStart(n+1) {
		return w.walk(max(end, w.at.Pos))
	}
	return w.walk(ExtentStart(n + 1))
}
