package wal

import (
	"encoding/binary"
	"hash/crc32"

	"github.com/keelq/keelq/internal/base/bulk"
)

const (
	// FormatVersion is the highest version of an extent. All have the layouts in this file.
	FormatVersion = 2
	// From overlapVersion on, several frames of an extent may be in flight at once.
	overlapVersion = 2
)

var (
	le         = binary.LittleEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

func checksum(seed uint32, b []byte) uint32 { return bulk.Checksum(seed, castagnoli, b) }

// An extent's first page:
//
//	| magic 8 | checksum 4 | version 4 | store id 16 | number 8 | salt 8 | pages 4 | zeros |
//
// The checksum covers the rest of the page. The first three fields keep their
// meaning in every version, so that a newer format is told from a flipped bit.
type extentHeader struct {
	version uint32
	storeID [16]byte
	number  uint64
	salt    uint64 // random for each use of the file
	pages   uint32
}

const extentMagic = "KEELQLOG"

func (h extentHeader) encode() []byte {
	page := make([]byte, pageSize)
	copy(page, extentMagic)
	le.PutUint32(page[12:], h.version)
	copy(page[16:], h.storeID[:])
	le.PutUint64(page[32:], h.number)
	le.PutUint64(page[40:], h.salt)
	le.PutUint32(page[48:], h.pages)
	le.PutUint32(page[8:], checksum(0, page[12:]))
	return page
}

// decodeExtentHeader also returns the header's checksum. That is the seed of
// every other checksum in the extent, which binds them to the store, the
// extent's number and its salt: neither an earlier lap nor a payload can pass
// for a frame.
func decodeExtentHeader(page []byte) (h extentHeader, seed uint32, ok bool) {
	if len(page) != pageSize || string(page[:8]) != extentMagic {
		return h, 0, false
	}
	seed = le.Uint32(page[8:])
	return extentHeader{
		version: le.Uint32(page[12:]),
		storeID: [16]byte(page[16:32]),
		number:  le.Uint64(page[32:]),
		salt:    le.Uint64(page[40:]),
		pages:   le.Uint32(page[48:]),
	}, seed, seed == checksum(0, page[12:])
}

// A frame is one write. It starts on a page and is padded to a page:
//
//	| checksum 4 | body checksum 4 | previous 4 | epoch 4 | position 8 | durable 8 |
//	| committed 8 | length 4 | carried 4 | flags 4 | body | zeros |
//
// The header has a checksum of its own, so that it can vouch for earlier frames
// even if its body is torn. A frame with no body is a mark.
type frameHeader struct {
	sum       uint32 // of the rest of the header
	bodySum   uint32 // of body and padding
	previous  uint32 // sum of the frame before
	epoch     uint32 // rises with each start
	pos       Pos
	durable   Pos // all before this had been synced when the frame was written
	committed uint64
	length    uint32 // of the body
	carried   uint32 // the body's first bytes that continue a split record
	flags     uint32
}

const (
	frameHeaderSize = 52

	// flagSealed says that the log continues in the next extent, although this
	// one is not full.
	flagSealed = 1
)

// size is the frame's size on disk.
func (h *frameHeader) size() int64 { return roundUpToPage(frameHeaderSize + int64(h.length)) }

// following is the position of the next frame.
func (h *frameHeader) following(extentSize int64) Pos {
	if h.flags&flagSealed != 0 || h.pos.Offset()+h.size() == extentSize {
		return ExtentStart(h.pos.Extent() + 1)
	}
	return h.pos + Pos(h.size())
}

// finish pads frame, whose body is in place, and fills in its header and both checksums.
func (h *frameHeader) finish(frame []byte, seed uint32) {
	clear(frame[frameHeaderSize+h.length:])
	h.bodySum = checksum(seed, frame[frameHeaderSize:])
	le.PutUint32(frame[4:], h.bodySum)
	le.PutUint32(frame[8:], h.previous)
	le.PutUint32(frame[12:], h.epoch)
	le.PutUint64(frame[16:], uint64(h.pos))
	le.PutUint64(frame[24:], uint64(h.durable))
	le.PutUint64(frame[32:], h.committed)
	le.PutUint32(frame[40:], h.length)
	le.PutUint32(frame[44:], h.carried)
	le.PutUint32(frame[48:], h.flags)
	h.sum = checksum(seed, frame[4:frameHeaderSize])
	le.PutUint32(frame, h.sum)
}

// decodeFrameHeader reports whether b starts with the header of a frame that
// was written at p, in this use of the extent.
func decodeFrameHeader(b []byte, p Pos, seed uint32, extentSize int64) (frameHeader, bool) {
	if len(b) < frameHeaderSize || Pos(le.Uint64(b[16:])) != p || le.Uint32(b) != checksum(seed, b[4:frameHeaderSize]) {
		return frameHeader{}, false
	}
	h := frameHeader{
		sum:       le.Uint32(b),
		bodySum:   le.Uint32(b[4:]),
		previous:  le.Uint32(b[8:]),
		epoch:     le.Uint32(b[12:]),
		pos:       p,
		durable:   Pos(le.Uint64(b[24:])),
		committed: le.Uint64(b[32:]),
		length:    le.Uint32(b[40:]),
		carried:   le.Uint32(b[44:]),
		flags:     le.Uint32(b[48:]),
	}
	return h, h.carried <= h.length && h.size() <= min(maxFramePages*pageSize, extentSize-p.Offset())
}

// A record, in a frame's body:
//
//	| checksum 4 | size 4 | here 4 | type 1 | version 1 | index 8 | term 8 | payload |
//
// The header is never split. If here < size, the payload fills the frame and
// goes on in the bodies of the next. The checksum covers the rest of the header
// and the whole payload, so a record can be verified without its frames.
type recordHeader struct {
	Header
	sum  uint32
	size int // of the payload
	here int // how much of it is in this frame
}

const recordHeaderSize = 30

// encode writes all but the checksum.
func (h *recordHeader) encode(b []byte) {
	le.PutUint32(b[4:], uint32(h.size))
	le.PutUint32(b[8:], uint32(h.here))
	b[12], b[13] = h.Type, h.Version
	le.PutUint64(b[14:], h.Index)
	le.PutUint64(b[22:], h.Term)
}

// decodeRecordHeader reports whether b starts with a header that is possible at p.
func decodeRecordHeader(b []byte, p Pos) (recordHeader, bool) {
	if len(b) < recordHeaderSize {
		return recordHeader{}, false
	}
	size, here := le.Uint32(b[4:]), le.Uint32(b[8:])
	fillsPage := (p.Offset()+recordHeaderSize+int64(here))%pageSize == 0
	if size > MaxPayload || here > size || (here < size && !fillsPage) {
		return recordHeader{}, false
	}
	return recordHeader{
		Header: Header{Type: b[12], Version: b[13], Index: le.Uint64(b[14:]), Term: le.Uint64(b[22:])},
		sum:    le.Uint32(b),
		size:   int(size),
		here:   int(here),
	}, true
}

// beginRecordSum starts the checksum of the record at p, whose encoded header
// starts b. The payload is still to be added.
func beginRecordSum(b []byte, p Pos, seed uint32) uint32 {
	return checksum(seed^uint32(p.Offset()), b[4:recordHeaderSize])
}
