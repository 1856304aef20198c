package wal

import (
	"encoding/binary"
	"fmt"

	"github.com/keelq/keelq/internal/base/wire"
)

const (
	offsetBits = 36
	lastExtent = 1<<(64-offsetBits) - 1
)

// Pos is a place in the log: an extent's number and a byte offset in it.
// Positions ascend in the order of writing. Zero is no position.
type Pos uint64

func makePos(extent uint64, offset int64) Pos { return Pos(extent<<offsetBits | uint64(offset)) }

// ExtentStart is the position of the first frame of extent n.
func ExtentStart(n uint64) Pos { return makePos(n, pageSize) }

// Extent is the number of the extent.
func (p Pos) Extent() uint64 { return uint64(p) >> offsetBits }

// Offset is the byte offset in the extent's file.
func (p Pos) Offset() int64 { return int64(p & (1<<offsetBits - 1)) }

func (p Pos) String() string { return fmt.Sprintf("%s:%d", ExtentName(p.Extent()), p.Offset()) }

// Cursor is a place from which the log can be replayed.
type Cursor struct {
	Pos Pos // the start of a frame, or of the next to be written

	proven   Pos    // the log was durable up to here; Pos <= proven
	previous uint32 // the checksum of the frame before Pos
	epoch    uint32 // and its epoch
}

// Append appends the cursor's encoding to b.
func (c Cursor) Append(b []byte) []byte {
	b = binary.AppendUvarint(b, uint64(c.Pos))
	b = binary.AppendUvarint(b, uint64(c.proven))
	b = binary.LittleEndian.AppendUint32(b, c.previous)
	return binary.LittleEndian.AppendUint32(b, c.epoch)
}

// ReadCursor reads what Cursor.Append wrote.
func ReadCursor(r *wire.Reader) Cursor {
	c := Cursor{Pos: Pos(r.Uvarint()), proven: Pos(r.Uvarint()), previous: r.Uint32(), epoch: r.Uint32()}
	if c.proven < c.Pos || c.Pos.Offset()%pageSize != 0 {
		r.Fail()
		return Cursor{}
	}
	return c
}
