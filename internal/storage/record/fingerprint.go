package record

import (
	"crypto/sha256"
	"encoding/binary"

	"github.com/keelq/keelq/internal/model/message"
)

// Fingerprint stands for a put in a queue's duplicate window. It is part of the
// on-disk format.
//
//	| id 8 | body 4 | receipt 4 |
//
// Applying an entry compares the whole. Only admission looks at the parts, so
// members agree on every put whichever release admitted it.
type Fingerprint [16]byte

// FingerprintOf returns the fingerprint of an id alone, in its text form; its first
// bytes are the id part. When one publication puts several copies on a queue, nth
// numbers them from 0, so that they are no duplicates of each other.
func FingerprintOf(id string, nth int) Fingerprint {
	var buf [128]byte
	sum := sha256.Sum256(append(binary.AppendUvarint(buf[:0], uint64(nth)), id...))
	return Fingerprint(sum[:])
}

// With returns the fingerprint of a put with f's id.
func (f Fingerprint) With(body uint32, receipt message.Receipt) Fingerprint {
	binary.LittleEndian.PutUint32(f[8:], body)
	binary.LittleEndian.PutUint32(f[12:], uint32(receipt))
	return f
}

// ID stands for the message id.
func (f Fingerprint) ID() uint64 { return binary.LittleEndian.Uint64(f[:]) }

// Body is the message's BodySum.
func (f Fingerprint) Body() uint32 { return binary.LittleEndian.Uint32(f[8:]) }

// Receipt is that of the get which the put follows, if there was one.
func (f Fingerprint) Receipt() message.Receipt {
	return message.Receipt(binary.LittleEndian.Uint32(f[12:]))
}
