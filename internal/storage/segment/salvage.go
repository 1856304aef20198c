package segment

import (
	"bytes"
	"errors"
	"math"

	"github.com/keelq/keelq/internal/base/wire"
	"github.com/keelq/keelq/internal/model/message"
)

// Salvage is a Scan that goes on past damage. It tells damaged of each fault,
// and passes to fn every wanted message that can still be verified.
func (s *Store) Salvage(ref *Ref, wanted func(seq uint64) bool, fn func(Entry, *message.Message) error, damaged func(*DamageError)) error {
	return s.scan(ref, scanner{wanted, fn, damaged})
}

// FindRuns lists the runs of a file that no manifest describes, last first. Their
// Bytes and MinDeadline are not known. unclaimed is told of each stretch that
// belongs to no run and is not all zeros.
//
// It searches from the end and steps over each run that it finds, so a message
// whose body is a queue file is not taken for one.
func (s *Store) FindRuns(id FileID, unclaimed func(*DamageError)) (runs []Ref, err error) {
	src, err := s.acquire(&Ref{File: id})
	if err != nil {
		return nil, err
	}
	defer s.release(src)
	end, err := src.open.Size()
	for err == nil && end > 0 {
		var ref Ref
		var blank bool
		if ref, blank, err = src.lastRunBefore(end); err != nil {
			break
		}
		if !blank {
			unclaimed(&DamageError{src.file.path, ref.Offset + ref.Length, "no run with a sound directory is here"})
		}
		if end = ref.Offset; ref.Count > 0 {
			runs = append(runs, ref)
		}
	}
	return runs, err
}

// lastRunBefore returns an empty Ref if there is none. blank says that only
// zeros lie between the run and end.
func (s source) lastRunBefore(end int64) (_ Ref, blank bool, err error) {
	const afterMagic = int64(trailerSize - 4)
	var used int64 // the last byte that is not zero ends here
	buffer := make([]byte, min(end, scanBufferSize))
	for stop := end; ; {
		start := max(0, stop-scanBufferSize)
		b, err := s.fill(buffer[:stop-start], start, int(stop-start))
		if err != nil {
			return Ref{}, false, err
		}
		if n := len(bytes.TrimRight(b, "\x00")); n > 0 {
			used = max(used, start+int64(n))
		}
		for i := bytes.LastIndex(b, []byte(magic)); i >= 0; i = bytes.LastIndex(b[:i], []byte(magic)) {
			runEnd := start + int64(i) + afterMagic
			if runEnd > end {
				continue
			}
			if ref, err := s.runEndingAt(runEnd); !errors.Is(err, ErrDamaged) {
				return ref, used <= runEnd, err
			}
		}
		if start == 0 {
			return Ref{}, used == 0, nil
		}
		stop = start + int64(len(magic)) - 1
	}
}

// runEndingAt works out a run's reference from its tail, and verifies the tail against it.
func (s source) runEndingAt(end int64) (Ref, error) {
	if end < int64(trailerSize) {
		return Ref{}, ErrDamaged
	}
	b, err := s.fill(make([]byte, trailerSize), end-int64(trailerSize), trailerSize)
	if err != nil {
		return Ref{}, err
	}
	trailer := wire.NewReader(b)
	ref := Ref{File: s.ref.File, tailLength: trailer.Uint32()}
	trailer.Take(uint64(len(magic)) + 1)
	ref.tailChecksum = trailer.Uint32()
	length := int64(ref.tailLength)
	if length > min(end, maxTailLength) {
		return Ref{}, ErrDamaged
	}
	if b, err = s.fill(make([]byte, length), end-length, int(length)); err != nil {
		return Ref{}, err
	}
	if !ref.describe(b) || ref.Length > end {
		return Ref{}, ErrDamaged
	}
	ref.Offset = end - ref.Length
	s.ref = &ref
	_, err = s.directory()
	return ref, err
}

// describe fills in what the tail, not yet verified, says of its run.
func (r *Ref) describe(tail []byte) bool {
	in := wire.NewReader(tail)
	r.Queue, r.Lane, r.Count = in.Uvarint(), in.Byte(), uint32(readAtMost(&in, maxRunMessages))
	r.Length = int64(readAtMost(&in, math.MaxInt64/4)) + int64(len(tail))
	addBlock := func() {
		r.Length += int64(readAtMost(&in, math.MaxInt32))
		in.Uint32()
	}
	pages := divideUp(int(r.Count), pageEntries)
	if pages == 0 {
		return false
	}
	for page := range pages {
		r.Last += in.Uvarint()
		if page == 0 {
			r.First = r.Last
		}
		r.Last += in.Uvarint()
		in.Varint()
		addBlock()
	}
	for range filterCount {
		for range newFilterShape(int(readAtMost(&in, uint64(r.Count))), pages).blocks {
			addBlock()
		}
	}
	return in.Err() == nil
}
