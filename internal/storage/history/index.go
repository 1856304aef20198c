package history

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"maps"
	"slices"

	"github.com/keelq/keelq/internal/base/wire"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/replay"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/wal"
)

// index is the stored form of an extent's summary, names and filter. Each part ends in a checksum
// that depends on the extent's stamp and the part's place, so a stale or torn file is only made again.
//
//	| "KEELQIDX" | version 4 | sizes of summary and names 4, 4 | blocks 4 | sum |
//	| summary | sum |  names | sum |  block | sum | ...
type index struct {
	stamp                  uint32
	summarySize, namesSize int
	blocks                 int

	// It is in memory, or else in that file.
	data []byte
	fs   vfs.FS
	path string
	read map[int][]byte // blocks; nil for a bad one
}

const (
	indexMagic = "KEELQIDX\x01\x00\x00\x00"
	headSize   = len(indexMagic) + 12
	sumSize    = 4
)

var (
	le         = binary.LittleEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	errStale   = errors.New("the index is not that of the extent")
)

func (x *index) sum(part []byte, at int) uint32 {
	return crc32.Update(x.stamp+uint32(at), castagnoli, part)
}

func (x *index) namesAt() int { return headSize + sumSize + x.summarySize + sumSize }

func (x *index) blockAt(n int) int {
	return x.namesAt() + x.namesSize + sumSize + n*(blockSize+sumSize)
}

func newIndex(stamp uint32, s *summarizer) *index {
	var names []byte
	for _, id := range slices.Sorted(maps.Keys(s.names)) {
		names = s.names[id].Append(names)
	}
	slices.Sort(s.keys)
	keys, summary := slices.Compact(s.keys), s.append(nil)
	x := &index{stamp: stamp, summarySize: len(summary), namesSize: len(names), blocks: blocksFor(len(keys))}
	filter := make([]byte, x.blocks*blockSize)
	for _, k := range keys {
		for at, bit := range k.bits {
			filter[k.block(x.blocks)*blockSize+at] |= bit
		}
	}
	head := le.AppendUint32(le.AppendUint32(le.AppendUint32([]byte(indexMagic), uint32(len(summary))), uint32(len(names))), uint32(x.blocks))
	for _, part := range slices.AppendSeq([][]byte{head, summary, names}, slices.Chunk(filter, blockSize)) {
		x.data = le.AppendUint32(append(x.data, part...), x.sum(part, len(x.data)))
	}
	return x
}

func openIndex(fsys vfs.FS, path string, stamp uint32) (*index, summary, error) {
	x := &index{stamp: stamp, fs: fsys, path: path}
	head, err := x.part(0, headSize)
	if err != nil || !bytes.HasPrefix(head, []byte(indexMagic)) {
		return nil, summary{}, errStale
	}
	r := wire.NewReader(head[len(indexMagic):])
	x.summarySize, x.namesSize, x.blocks = int(r.Uint32()), int(r.Uint32()), int(r.Uint32())
	if file, err := fsys.Stat(path); err != nil || file.Size != int64(x.blockAt(x.blocks)) {
		return nil, summary{}, errStale
	}
	b, err := x.part(headSize+sumSize, x.summarySize)
	if err != nil {
		return nil, summary{}, err
	}
	r = wire.NewReader(b)
	s := readSummary(&r)
	return x, s, r.End()
}

// save is not synced, since the checksums show whatever a crash leaves unwritten.
func (x *index) save(fsys vfs.FS, path string) error {
	f, err := fsys.Create(path)
	if err != nil {
		return err
	}
	_, err = f.WriteAt(x.data, 0)
	if err = errors.Join(err, f.Close()); err != nil {
		_ = fsys.Remove(path) // it would only take space
		return err
	}
	x.data, x.fs, x.path = nil, fsys, path
	return nil
}

func (x *index) part(at, size int) ([]byte, error) {
	var from io.ReaderAt = bytes.NewReader(x.data)
	if x.data == nil {
		f, err := x.fs.OpenRead(x.path)
		if err != nil {
			return nil, err
		}
		defer f.Close()
		from = f
	}
	b := make([]byte, size+sumSize)
	if n, _ := from.ReadAt(b, int64(at)); n < len(b) || le.Uint32(b[size:]) != x.sum(b[:size], at) {
		return nil, errStale
	}
	return b[:size], nil
}

// mayHave reports whether the extent may have any of the keys. A block that cannot be read says
// that it may, and costs the file.
func (x *index) mayHave(keys ...key) bool {
	if x.read == nil {
		x.read = map[int][]byte{}
	}
	return slices.ContainsFunc(keys, func(k key) bool {
		n := k.block(x.blocks)
		block, known := x.read[n]
		if !known {
			var err error
			if block, err = x.part(x.blockAt(n), blockSize); err != nil {
				_ = x.fs.Remove(x.path) // failing that, the extent is read each time
			}
			x.read[n] = block
		}
		return block == nil || k.isIn(block)
	})
}

func (x *index) addNames(to map[object.ID]record.Name) error {
	b, err := x.part(x.namesAt(), x.namesSize)
	r := wire.NewReader(b)
	for r.Len() > 0 {
		name := record.ReadName(&r)
		to[name.Queue] = name
	}
	return errors.Join(err, r.End())
}

func (s *summary) append(b []byte) []byte {
	for _, p := range []Point{s.first, s.last, s.unexplained} {
		b = binary.AppendVarint(binary.AppendUvarint(b, p.Index), p.Time)
	}
	b = binary.AppendVarint(binary.AppendVarint(b, s.earliest), s.latest)
	b = wire.AppendUvarints(b, s.committed, uint64(len(s.cutbacks)))
	for _, c := range s.cutbacks {
		b = wire.AppendUvarints(b, uint64(c.Pos), c.Index)
	}
	for _, p := range s.dropped {
		b = p.Append(b)
	}
	return b
}

func readSummary(r *wire.Reader) (s summary) {
	for _, p := range []*Point{&s.first, &s.last, &s.unexplained} {
		*p = Point{r.Uvarint(), r.Varint()}
	}
	s.earliest, s.latest, s.committed = r.Varint(), r.Varint(), r.Uvarint()
	for range r.Count(2) {
		s.cutbacks = append(s.cutbacks, replay.Cutback{Pos: wal.Pos(r.Uvarint()), Index: r.Uvarint()})
	}
	for r.Len() > 0 {
		s.dropped = append(s.dropped, record.ReadPlace(r))
	}
	return s
}
