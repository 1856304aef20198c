package segment

import (
	"encoding/binary"
	"math"
	"sort"

	"github.com/keelq/keelq/internal/base/wire"
)

// The tail of a run is its directory and its trailer. Fields with no size are
// varints. Blocks follow one another from the end of the records, so each needs
// only a length.
//
//	directory:   | queue | lane 1 | count | length of the records | pages | filter | filter |
//	  each page: | first - previous last | last - first | min deadline | length | checksum 4 |
//	  a filter:  | keys | for each block: length, checksum 4 |
//	trailer:     | length of the tail 4 | "KQRN" | version 1 | checksum 4 |
//
// The last checksum covers the rest of the tail. The trailer is the same in every
// version, so a newer run is told apart from a damaged version byte.
const (
	magic         = "KQRN"
	formatVersion = 1
	checksumSize  = 4
	trailerSize   = 4 + len(magic) + 1 + checksumSize
	maxTailLength = 1 << 20 // more than maxRunMessages can need
)

type directory struct {
	count      int
	recordsEnd int64
	pages      []PageInfo
	filters    [filterCount]filter
	blocks     []block // the index pages, and then the blocks of each filter
}

type filter struct {
	filterShape
	keys       int
	firstBlock int // in directory.blocks
}

// addFilter describes a filter whose blocks are about to be added.
func (d *directory) addFilter(which, keys int) filterShape {
	d.filters[which] = filter{newFilterShape(keys, len(d.pages)), keys, len(d.blocks)}
	return d.filters[which].filterShape
}

func (d *directory) entriesIn(page int) int { return min(pageEntries, d.count-page*pageEntries) }

// append encodes the directory, without the trailer.
func (d *directory) append(b []byte, ref *Ref) []byte {
	appendBlock := func(at block) {
		b = binary.AppendUvarint(b, uint64(at.length))
		b = binary.LittleEndian.AppendUint32(b, at.checksum)
	}
	b = append(binary.AppendUvarint(b, ref.Queue), ref.Lane)
	b = wire.AppendUvarints(b, uint64(d.count), uint64(d.recordsEnd))
	var last uint64
	for i, page := range d.pages {
		b = wire.AppendUvarints(b, page.First-last, page.Last-page.First)
		b, last = binary.AppendVarint(b, page.MinDeadline), page.Last
		appendBlock(d.blocks[i])
	}
	for _, f := range d.filters {
		b = binary.AppendUvarint(b, uint64(f.keys))
		for _, at := range d.blocks[f.firstBlock:][:f.blocks] {
			appendBlock(at)
		}
	}
	return b
}

// seal appends the trailer to a directory that lies at offset, and completes ref.
func seal(b []byte, offset int64, version byte, ref *Ref) []byte {
	ref.tailLength = uint32(len(b) + trailerSize)
	b = binary.LittleEndian.AppendUint32(b, ref.tailLength)
	b = append(append(b, magic...), version)
	ref.tailChecksum = ref.checksum(offset, b)
	ref.Length = offset + int64(ref.tailLength)
	return binary.LittleEndian.AppendUint32(b, ref.tailChecksum)
}

// decodeDirectory also checks that the directory agrees with ref, and that its
// blocks fill the run exactly.
func decodeDirectory(b []byte, ref *Ref) (*directory, error) {
	r := wire.NewReader(b)
	if r.Uvarint() != ref.Queue || r.Byte() != ref.Lane || r.Uvarint() != uint64(ref.Count) ||
		ref.Count == 0 || ref.Count > maxRunMessages {
		return nil, wire.ErrMalformed
	}
	d := &directory{count: int(ref.Count), recordsEnd: int64(readAtMost(&r, uint64(ref.Length)))}
	d.pages = make([]PageInfo, divideUp(d.count, pageEntries))
	d.blocks = make([]block, 0, len(d.pages)+filterCount*divideUp(d.count, filterBlockKeys))
	offset := d.recordsEnd
	readBlock := func() {
		at := block{offset, uint32(readAtMost(&r, math.MaxInt32)), r.Uint32()}
		d.blocks, offset = append(d.blocks, at), at.end()
	}
	var last uint64
	for i := range d.pages {
		first := last + readAtMost(&r, math.MaxUint64-last)
		if i > 0 && first == last {
			r.Fail()
		}
		last = first + readAtMost(&r, math.MaxUint64-first)
		d.pages[i] = PageInfo{first, last, r.Varint()}
		readBlock()
	}
	for which := range filterCount {
		for range d.addFilter(which, int(readAtMost(&r, uint64(d.count)))).blocks {
			readBlock()
		}
	}
	if d.pages[0].First != ref.First || last != ref.Last || offset != ref.Length-int64(ref.tailLength) {
		r.Fail()
	}
	return d, r.End()
}

// choosePage returns the first page that reaches from and may hold want, or
// len(d.pages). It gives up, with ok false, if filterBlock returns nil.
func (d *directory) choosePage(from uint64, want Want, filterBlock func(number int) []byte) (page int, ok bool) {
	end := len(d.pages)
	if from > d.pages[0].Last {
		page = sort.Search(end, func(i int) bool { return d.pages[i].Last >= from })
	}
	var room [filterCount][usualHashes]candidates
	var buckets [filterCount][]candidates
	for which, hashes := range want.hashes() {
		if len(hashes) == 0 {
			continue
		}
		f, found := &d.filters[which], room[which][:0]
		if f.keys == 0 {
			return end, true
		}
		for _, hash := range hashes {
			key := newFilterKey(hash, 0)
			number, bucket := f.locate(key)
			b := filterBlock(f.firstBlock + number)
			if b == nil {
				return 0, false
			}
			found = append(found, f.candidates(b, bucket, key))
		}
		if page = firstOfAny(found, page, end); page == end {
			return end, true
		}
		buckets[which] = found
	}
	// With two ids, leapfrog until both filters name the same page.
	for previous := -1; buckets[0] != nil && buckets[1] != nil && page != previous; {
		previous, page = page, firstOfAny(buckets[1], firstOfAny(buckets[0], page, end), end)
	}
	return page, true
}
