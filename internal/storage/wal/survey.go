package wal

import (
	"bytes"
	"errors"
	"io"
	"slices"
)

// Survey delivers every record of an inspected log that can still be verified,
// from the cursor on, and tells damaged of each fault that it passes. A record
// has its own checksum, so even a damaged frame gives up those that are whole.
// A payload is valid only during fn, whose error ends the survey. From then on,
// ReadAt finds whatever Survey has found. During damaged and afterwards, Committed
// is that of the last whole frame.
func (l *Log) Survey(from Cursor, fn func(Record) error, damaged func(*DamageError)) error {
	s := surveyor{log: l, fn: fn, damaged: damaged}
	if err := s.checkExtents(from.Pos.Extent()); err != nil {
		return err
	}
	l.cfg.inspection.tolerant = true
	for at := from; at.Pos != 0; {
		w := walker{log: l, at: at, chained: at.previous != 0, records: assembler{cfg: &l.cfg, deliver: s.deliver}}
		err := w.walk(0)
		if w.close(); w.last.pos != 0 {
			l.SetCommitted(w.last.committed)
		}
		if err == nil || s.stopped != nil {
			return err
		}
		if err := s.note(err); err != nil {
			return err
		}
		if w.records.incomplete() {
			if _, err := s.rescue(w.records.split.Pos); err != nil {
				return err
			}
		}
		at = Cursor{proven: w.at.proven, epoch: w.at.epoch}
		if at.Pos, err = s.comb(w.at); err != nil {
			return err
		}
	}
	return nil
}

type surveyor struct {
	log     *Log
	fn      func(Record) error
	damaged func(*DamageError)

	last    Pos             // of the last record delivered
	stopped error           // from fn
	known   map[string]bool // files whose header or length has been reported
}

func (s *surveyor) deliver(r Record) error {
	if r.Pos > s.last {
		s.last, s.stopped = r.Pos, s.fn(r)
	}
	return s.stopped
}

// note reports damage, and returns any other error.
func (s *surveyor) note(err error) error {
	fault, ok := errors.AsType[*DamageError](err)
	if !ok {
		return err
	}
	if !s.known[fault.Path] {
		s.damaged(fault)
	}
	return nil
}

// checkExtents reports each extent that is missing, short or has a bad header.
func (s *surveyor) checkExtents(first uint64) error {
	cfg := s.log.cfg
	cfg.inspection = &inspection{folders: cfg.inspection.folders}
	s.known = map[string]bool{}
	report := func(err error) error {
		if err = s.note(err); err == nil {
			s.known[cfg.shownExtent(first)] = true
		}
		return err
	}
	i, found := slices.BinarySearch(s.log.extents, first)
	if !found && i == len(s.log.extents) {
		return report(cfg.missing(first))
	}
	for _, n := range s.log.extents[i:] {
		if n > first {
			fault := cfg.missing(first)
			if n > first+1 {
				fault.Problem = "the extents from this one to " + ExtentName(n-1) + " are missing"
			}
			_ = report(fault)
		}
		first = n
		f, err := cfg.openExtent(n, cfg.FS.OpenRead)
		if err == nil {
			err = f.Close()
		} else {
			err = report(err)
		}
		if err != nil {
			return err
		}
		first++
	}
	return nil
}

// comb rescues records from a broken frame on, up to the next sound frame header,
// whose position it returns; 0 if there is none.
func (s *surveyor) comb(broken Cursor) (Pos, error) {
	for _, n := range s.log.extents {
		if n < broken.Pos.Extent() {
			continue
		}
		r, err := s.log.acquire(n)
		if errors.Is(err, ErrDamaged) {
			continue // checkExtents has said so
		} else if err != nil {
			return 0, err
		}
		next, err := s.combExtent(r, broken)
		s.log.release(r)
		if next != 0 || err != nil {
			return next, err
		}
	}
	return 0, nil
}

func (s *surveyor) combExtent(r *reader, broken Cursor) (Pos, error) {
	size := s.log.cfg.extentSize()
	buffer := make([]byte, pageSize+recordHeaderSize)
	var taken Pos // by the last record rescued
	for p := max(broken.Pos, ExtentStart(r.number)); p.Offset() < size; p += pageSize {
		n, err := r.ReadAt(buffer, p.Offset())
		if err != nil && !errors.Is(err, io.EOF) {
			return 0, err
		}
		b := buffer[:n]
		if bytes.Equal(b, zeros[:n]) {
			continue
		}
		if h, ok := decodeFrameHeader(b, p, r.seed, size); ok && p > broken.Pos && h.epoch >= broken.epoch {
			return p, nil
		}
		for i := range min(n, pageSize) {
			at := p + Pos(i)
			if h, ok := decodeRecordHeader(b[i:], at); ok && at >= taken && h.plausible() {
				if rescued, err := s.rescue(at); err != nil {
					return 0, err
				} else if rescued {
					taken = at + recordHeaderSize + Pos(h.here)
				}
			}
		}
	}
	return 0, nil
}

// plausible spares reading a payload for most bytes that only look like a header.
func (h *recordHeader) plausible() bool {
	return h.Type != 0 && h.Index < 1<<48 && h.Term < 1<<32
}

// rescue delivers the record at p, if there is a sound one.
func (s *surveyor) rescue(p Pos) (bool, error) {
	record, err := s.log.readRecord(p)
	if errors.Is(err, ErrDamaged) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	return true, s.deliver(record)
}
