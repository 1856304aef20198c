package wal

import (
	"bytes"
	"slices"
)

// Comparison finds what each of two copies of an extent has whole, and the other lacks. It
// says nothing of bytes that are part of no whole frame in either.
type Comparison struct {
	Name    string // of the file
	StoreID [16]byte
	// Read fills b from copy 0 or 1, with zeros where that has nothing to give.
	Read func(which int, b []byte, offset int64) error
	// Repair is told of each difference, in order. Its error ends the comparison.
	Repair func(Repair) error

	// Stale says that copy 1 stopped being written at some point. A later start may have replaced its
	// last frames, so it lends only those that both show to have been synced, or whose header copy 0 has.
	Stale bool
	// Hasty looks no further into an extent that does not begin with a frame.
	Hasty bool

	header []byte
	number uint64
	seed   uint32
	size   int64
	ahead  [2]pages
}

// Repair is a header or a frame that a copy does not have as it was written. Its bytes are
// valid only during the call.
type Repair struct {
	Offset int64
	Found  [2][]byte
	Whole  []byte
	// Header is the extent's first page. A frame belongs only in a file that still has it.
	Header []byte
}

// Run compares the copies.
func (c *Comparison) Run() error {
	if ok, err := c.compareHeaders(); !ok || err != nil {
		return err
	}
	trusted, err := c.trustedEnd()
	var epoch uint32
	for at := int64(pageSize); at < c.size && err == nil; {
		var found *frameHeader
		switch found, err = c.compareFrames(at, epoch, at < trusted); {
		case found != nil:
			at, epoch = at+found.size(), found.epoch
		case c.Hasty && at == pageSize:
			return err
		default:
			at += pageSize
		}
	}
	return err
}

// both returns n bytes of each copy, valid until the next call.
func (c *Comparison) both(offset, n int64) (found [2][]byte, err error) {
	for i := range c.ahead {
		a, p := &c.ahead[i], Pos(offset)
		if p < a.pos || p+Pos(n) > a.pos+Pos(len(a.bytes)) {
			size := int(max(n, min(readAheadBytes, c.size-offset)))
			a.pos, a.bytes = p, slices.Grow(a.bytes[:0], size)[:size]
			if err := c.Read(i, a.bytes, offset); err != nil {
				return found, err
			}
		}
		found[i] = a.bytes[p-a.pos:][:n]
	}
	return found, nil
}

func (c *Comparison) repair(offset int64, found [2][]byte, whole []byte) error {
	if bytes.Equal(found[0], whole) && (c.Stale || bytes.Equal(found[1], whole)) {
		return nil
	}
	return c.Repair(Repair{offset, found, whole, c.header})
}

// compareHeaders reports whether the file holds an extent whose frames can be told.
func (c *Comparison) compareHeaders() (bool, error) {
	found, err := c.both(0, pageSize)
	if err != nil {
		return false, err
	}
	found = [2][]byte{slices.Clone(found[0]), slices.Clone(found[1])}
	var headers [2]extentHeader
	var sound [2]bool
	for i, page := range found {
		if headers[i], _, sound[i] = decodeExtentHeader(page); sound[i] && headers[i].version > FormatVersion {
			return false, nil
		}
	}
	first, second := c.adopt(found[0]), c.adopt(found[1])
	var whole []byte
	switch {
	case c.Stale && sound[0]:
		if !bytes.Equal(found[0], found[1]) {
			return false, nil // the file has been reused since
		}
		whole = found[0]
	case c.Stale:
		if second && c.beginsWithFrame(0) {
			whole = found[1]
		}
	case first && second:
		// A crash caught the reuse of one of two files, or the making of an extent that is still empty.
		if whole = found[0]; headers[1].number > headers[0].number || headers[1].number == headers[0].number && c.beginsWithFrame(1) {
			whole = found[1]
		}
	case first:
		whole = found[0]
	case second:
		whole = found[1]
	default:
		whole = splice(found, c.adopt)
	}
	if !c.adopt(whole) {
		return false, nil
	}
	return true, c.repair(0, found, whole)
}

// adopt takes page for the extent's header, if it is one that belongs in this file.
func (c *Comparison) adopt(page []byte) bool {
	h, seed, ok := decodeExtentHeader(page)
	if n, numbered := ParseExtentName(c.Name); !ok || h.storeID != c.StoreID || numbered && n != h.number || !numbered && c.Name != twoFileNames[h.number%2] {
		return false
	}
	c.header, c.number, c.seed, c.size = page, h.number, seed, int64(h.pages)*pageSize
	return true
}

func (c *Comparison) decode(b []byte, offset int64) (frameHeader, bool) {
	return decodeFrameHeader(b, makePos(c.number, offset), c.seed, c.size)
}

func (c *Comparison) beginsWithFrame(which int) bool {
	found, err := c.both(pageSize, frameHeaderSize)
	_, ok := c.decode(found[which], pageSize)
	return ok && err == nil
}

// trustedEnd is the offset before which a frame of either copy is one of the log's.
func (c *Comparison) trustedEnd() (int64, error) {
	if !c.Stale {
		return c.size, nil
	}
	var synced [2]int64
	for at := int64(pageSize); at < c.size; at += pageSize {
		found, err := c.both(at, frameHeaderSize)
		if err != nil {
			return 0, err
		}
		for i, b := range found {
			if h, ok := c.decode(b, at); ok && h.durable.Extent() == c.number {
				synced[i] = max(synced[i], h.durable.Offset())
			}
		}
	}
	return min(synced[0], synced[1]), nil
}

// compareFrames returns the whole frame that starts at that offset in either copy, if any does.
// One from before that epoch was left behind a torn write.
func (c *Comparison) compareFrames(offset int64, epoch uint32, trusted bool) (*frameHeader, error) {
	found, err := c.both(offset, frameHeaderSize)
	if err != nil {
		return nil, err
	}
	var frame *frameHeader
	consider := func(b []byte) bool {
		h, ok := c.decode(b, offset)
		if ok && h.epoch >= epoch && (frame == nil || h.epoch > frame.epoch) {
			frame = new(h)
		}
		return ok
	}
	if first := consider(found[0]); trusted && !consider(found[1]) && !first {
		splice(found, consider)
	}
	if frame == nil {
		return nil, nil
	}
	if found, err = c.both(offset, frame.size()); err != nil {
		return nil, err
	}
	isWhole := func(b []byte) bool {
		h, ok := c.decode(b, offset)
		return ok && h.sum == frame.sum && checksum(c.seed, b[frameHeaderSize:]) == h.bodySum
	}
	whole := found[0]
	if !isWhole(whole) {
		if whole = found[1]; !isWhole(whole) {
			whole = splice(found, isWhole)
		}
	}
	if whole == nil {
		return nil, nil
	}
	return frame, c.repair(offset, found, whole)
}

// Each try of a splice costs a checksum, and has one chance in 2^32 to pass wrongly.
const (
	maxSplices = 64
	sectorSize = 512
)

// splice is for bytes that are damaged in both copies, but at different places. It returns the
// start of one with the rest of the other, if that is whole.
func splice(found [2][]byte, isWhole func([]byte) bool) []byte {
	var joined []byte
	tries, last := 0, -1 // the last byte that differed
	for at := 0; at < len(found[0]) && tries < maxSplices; at++ {
		if found[0][at] == found[1][at] {
			continue
		}
		// The first bytes to differ may be single ones. A long stretch is tried only between sectors.
		if last >= 0 && (tries < 4 || at/sectorSize > last/sectorSize) {
			tries++
			for i := range found {
				if joined = append(append(joined[:0], found[i][:at]...), found[1-i][at:]...); isWhole(joined) {
					return joined
				}
			}
		}
		last = at
	}
	return nil
}
