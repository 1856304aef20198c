package segment

import (
	"errors"
	"fmt"
	"io"

	"github.com/keelq/keelq/internal/base/bulk"
	"github.com/keelq/keelq/internal/base/wire"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/storage/vfs"
)

// source reads and verifies the parts of one run. It knows nothing of the cache.
type source struct {
	ref  *Ref
	file *file
	open vfs.File
}

// damage reports a fault at offset in the run. A file that has been forgotten may
// be removed or reused under its last readers, and that is no damage.
func (s source) damage(offset int64, format string, args ...any) error {
	if s.file.forgotten.Load() {
		return ErrForgotten
	}
	return &DamageError{s.file.path, s.ref.Offset + offset, fmt.Sprintf(format, args...)}
}

// fill reads at least need bytes into b, from offset in the run.
func (s source) fill(b []byte, offset int64, need int) ([]byte, error) {
	n, err := s.open.ReadAt(b, s.ref.Offset+offset)
	switch {
	case n >= need:
		return b[:n], nil
	case errors.Is(err, io.EOF):
		return nil, s.damage(offset, "the file is cut short")
	}
	return nil, err
}

// fetch returns a block's bytes, not yet verified, in memory of their own.
func (s source) fetch(at block) ([]byte, error) {
	if at.offset < 0 || at.end() > s.ref.Length {
		return nil, s.damage(0, "a block lies outside its run")
	}
	return s.fill(bulk.Unzeroed(int(at.length)), at.offset, int(at.length))
}

func (s source) verify(b []byte, at block, what string) error {
	if s.ref.checksum(at.offset, b) != at.checksum {
		return s.damage(at.offset, "bad checksum of %s", what)
	}
	return nil
}

func (s source) directory() (*directory, error) {
	at := block{s.ref.Length - int64(s.ref.tailLength), s.ref.tailLength, s.ref.tailChecksum}
	b, err := s.fetch(at)
	if err != nil {
		return nil, err
	}
	if len(b) < trailerSize {
		return nil, s.damage(at.offset, "the run has no trailer")
	}
	if err := s.verify(b[:len(b)-checksumSize], at, "the directory"); err != nil {
		return nil, err
	}
	trailer := wire.NewReader(b[len(b)-trailerSize:])
	length, mark, version := trailer.Uint32(), trailer.Take(uint64(len(magic))), trailer.Byte()
	if length != at.length || string(mark) != magic || version == 0 || trailer.Uint32() != at.checksum {
		return nil, s.damage(at.offset, "bad trailer")
	}
	if version > formatVersion {
		return nil, fmt.Errorf("queue file %s has format version %d at offset %d, and this release reads up to %d: %w",
			s.file.path, version, s.ref.Offset, formatVersion, ErrNewerFormat)
	}
	d, err := decodeDirectory(b[:len(b)-trailerSize], s.ref)
	if err != nil {
		return nil, s.damage(at.offset, "the directory does not describe this run")
	}
	return d, nil
}

// page verifies b as an index page, and decodes it into entries.
func (s source) page(entries []Entry, b []byte, d *directory, page int) error {
	at := d.blocks[page]
	if err := s.verify(b, at, "an index page"); err != nil {
		return err
	}
	if decodePage(entries, b, d.pages[page], d.recordsEnd) != nil {
		return s.damage(at.offset, "malformed index page")
	}
	return nil
}

// filterBlock verifies b as the directory's block of that number.
func (s source) filterBlock(b []byte, d *directory, number int) error {
	at := d.blocks[number]
	if err := s.verify(b, at, "an id filter"); err != nil {
		return err
	}
	for _, f := range d.filters {
		if number >= f.firstBlock && number < f.firstBlock+f.blocks && f.checkBlock(b) != nil {
			return s.damage(at.offset, "malformed id filter")
		}
	}
	return nil
}

// record verifies b as e's record. The message's content is part of b.
func (s source) record(b []byte, e *Entry) (message.Message, error) {
	if s.ref.checksum(e.offset, b) != e.checksum {
		return message.Message{}, s.damage(e.offset, "bad checksum of message %d", e.Seq)
	}
	r := wire.NewReader(b[:e.metaSize])
	meta := message.ReadMeta(&r)
	if r.End() != nil {
		return message.Message{}, s.damage(e.offset, "malformed header of message %d", e.Seq)
	}
	return message.Message{Meta: meta, Content: b[e.metaSize:len(b):len(b)]}, nil
}
