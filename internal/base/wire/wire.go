// Package wire has the primitives that keelq's own formats are made of: varints,
// little-endian words and length-prefixed bytes.
package wire

import (
	"encoding/binary"
	"errors"
)

// ErrMalformed means that the bytes end early or hold an impossible value.
var ErrMalformed = errors.New("malformed data")

// AppendBytes appends v after its length.
func AppendBytes[T string | []byte](b []byte, v T) []byte {
	return append(binary.AppendUvarint(b, uint64(len(v))), v...)
}

// AppendUvarints appends each number.
func AppendUvarints(b []byte, numbers ...uint64) []byte {
	for _, n := range numbers {
		b = binary.AppendUvarint(b, n)
	}
	return b
}

// Reader consumes a byte slice. After the first fault every read gives zero,
// so a decoder checks once, at its end.
type Reader struct {
	rest   []byte
	failed bool
}

// NewReader reads from b, and returns slices of it without copying.
func NewReader(b []byte) Reader { return Reader{rest: b} }

// Fail marks the input as malformed.
func (r *Reader) Fail() { r.rest, r.failed = nil, true }

// Len is the number of bytes left.
func (r *Reader) Len() int { return len(r.rest) }

// Err reports whether any read has failed.
func (r *Reader) Err() error {
	if r.failed {
		return ErrMalformed
	}
	return nil
}

// End is Err, and also fails if bytes are left over.
func (r *Reader) End() error {
	if len(r.rest) > 0 {
		r.Fail()
	}
	return r.Err()
}

// Take returns the next n bytes.
func (r *Reader) Take(n uint64) []byte {
	if n > uint64(len(r.rest)) {
		r.Fail()
		return nil
	}
	b := r.rest[:n:n]
	r.rest = r.rest[n:]
	return b
}

// Byte reads one byte.
func (r *Reader) Byte() byte {
	if b := r.Take(1); len(b) == 1 {
		return b[0]
	}
	return 0
}

// Uint32 reads a little-endian word.
func (r *Reader) Uint32() uint32 {
	if b := r.Take(4); len(b) == 4 {
		return binary.LittleEndian.Uint32(b)
	}
	return 0
}

// Uint64 reads a little-endian double word.
func (r *Reader) Uint64() uint64 { return uint64(r.Uint32()) | uint64(r.Uint32())<<32 }

// Uvarint reads an unsigned varint.
func (r *Reader) Uvarint() uint64 {
	v, n := binary.Uvarint(r.rest)
	if n <= 0 {
		r.Fail()
		return 0
	}
	r.rest = r.rest[n:]
	return v
}

// Varint reads a zigzag varint.
func (r *Reader) Varint() int64 {
	v := r.Uvarint()
	return int64(v>>1) ^ -int64(v&1)
}

// Bytes reads what AppendBytes wrote.
func (r *Reader) Bytes() []byte { return r.Take(r.Uvarint()) }

// Text reads what AppendBytes wrote, as a string.
func (r *Reader) Text() string { return string(r.Bytes()) }

// Count reads the length of a list whose items take at least itemSize bytes.
// It fails if they cannot fit, so the result is safe to allocate.
func (r *Reader) Count(itemSize int) int {
	n := r.Uvarint()
	if n > uint64(len(r.rest)/itemSize) {
		r.Fail()
		return 0
	}
	return int(n)
}

// AppendBool appends one byte.
func AppendBool(b []byte, v bool) []byte {
	if v {
		return append(b, 1)
	}
	return append(b, 0)
}

// Bool reads what AppendBool wrote.
func (r *Reader) Bool() bool {
	v := r.Byte()
	if v > 1 {
		r.Fail()
	}
	return v == 1
}
