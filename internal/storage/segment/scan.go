package segment

import (
	"errors"

	"github.com/keelq/keelq/internal/model/message"
)

// scanBufferSize is the size of a scan's reads, unless a record needs more.
const scanBufferSize = 256 << 10

// Scan calls fn for each wanted message, in order, and stops at fn's first error.
// It verifies what it passes on, reads in large pieces, and leaves the cache alone.
// m and its content are valid only during fn. A nil wanted wants all. A scan that
// has begun may finish although its file is forgotten and removed.
func (s *Store) Scan(ref *Ref, wanted func(seq uint64) bool, fn func(e Entry, m *message.Message) error) error {
	return s.scan(ref, scanner{wanted: wanted, fn: fn})
}

// scanner says what a scan does with the messages and the faults that it meets.
type scanner struct {
	wanted  func(seq uint64) bool
	fn      func(Entry, *message.Message) error
	damaged func(*DamageError) // if nil, damage ends the scan
}

// unlessSkipped returns nil for damage that the scan goes on past.
func (sc scanner) unlessSkipped(err error) error {
	if fault, ok := errors.AsType[*DamageError](err); ok && sc.damaged != nil {
		sc.damaged(fault)
		return nil
	}
	return err
}

func (s *Store) scan(ref *Ref, sc scanner) error {
	if ref.Count == 0 {
		return nil
	}
	src, err := s.acquire(ref)
	if err != nil {
		return sc.unlessSkipped(err)
	}
	defer s.release(src)
	d, err := src.directory()
	if err != nil {
		return sc.unlessSkipped(err)
	}
	return src.scan(d, sc)
}

// Verify checks every byte of the run. It opens the path afresh, since an open
// descriptor would hide that the file has been removed or replaced.
func (s *Store) Verify(ref *Ref) error {
	if ref.Count == 0 {
		return nil
	}
	src, err := s.source(ref)
	if err != nil {
		return err
	}
	if src.open, err = s.openPath(src); err != nil {
		return err
	}
	defer closeUnused(src.open)
	return src.verifyAll()
}

func (s source) verifyAll() error {
	d, err := s.directory()
	if err != nil {
		return err
	}
	if err := s.scan(d, scanner{fn: func(Entry, *message.Message) error { return nil }}); err != nil {
		return err
	}
	filters := stream{source: s, end: d.blocks[len(d.blocks)-1].end()}
	for number := len(d.pages); number < len(d.blocks); number++ {
		b, err := filters.next(d.blocks[number])
		if err == nil {
			err = s.filterBlock(b, d, number)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s source) scan(d *directory, sc scanner) error {
	index := stream{source: s, end: d.blocks[len(d.pages)-1].end()}
	records := stream{source: s, end: d.recordsEnd}
	entries := make([]Entry, d.entriesIn(0))
	var m message.Message
	var covered int64 // the records so far end here
	for page := range d.pages {
		entries = entries[:d.entriesIn(page)]
		b, err := index.next(d.blocks[page])
		if err == nil {
			err = s.page(entries, b, d, page)
		}
		if err != nil {
			if err := sc.unlessSkipped(err); err != nil {
				return err
			}
			continue
		}
		// A salvage may have skipped pages, and takes each record on its own checksum.
		start, end := entries[0].offset, entries[len(entries)-1].record().end()
		if sc.damaged == nil && (start != covered || page == len(d.pages)-1 && end != d.recordsEnd) {
			return s.damage(d.blocks[page].offset, "the index does not match the records")
		}
		covered = end
		for _, e := range entries {
			if sc.wanted != nil && !sc.wanted(e.Seq) {
				continue
			}
			if b, err = records.next(e.record()); err == nil {
				m, err = s.record(b, &e)
			}
			if err == nil {
				err = sc.fn(e, &m)
			} else {
				err = sc.unlessSkipped(err)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// stream reads blocks that ascend and that lie before end, through one buffer.
type stream struct {
	source
	end    int64
	offset int64 // of buffer
	buffer []byte
}

// next returns a block's bytes, not yet verified, and valid until the next call.
func (s *stream) next(at block) ([]byte, error) {
	if at.end() > s.offset+int64(len(s.buffer)) {
		size := int(max(int64(at.length), min(scanBufferSize, s.end-at.offset)))
		if size > cap(s.buffer) {
			s.buffer = make([]byte, size)
		}
		b, err := s.fill(s.buffer[:size], at.offset, int(at.length))
		if err != nil {
			return nil, err
		}
		s.offset, s.buffer = at.offset, b
	}
	return s.buffer[at.offset-s.offset:][:at.length], nil
}
