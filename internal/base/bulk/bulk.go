// Package bulk copies and checksums what may be as large as a message.
//
// The runtime cannot interrupt a copy, and a garbage collection that waits for one holds up
// every other goroutine. Into fresh memory on a busy machine, 100 MiB take half a second.
package bulk

import (
	"hash/crc32"
	"strings"
	"unsafe"
)

const stepSize = 256 << 10

// Checksum is crc32.Update, in steps.
func Checksum(sum uint32, table *crc32.Table, b []byte) uint32 {
	for ; len(b) > stepSize; b = b[stepSize:] {
		sum = crc32.Update(sum, table, b[:stepSize])
	}
	return crc32.Update(sum, table, b)
}

// Copy is the built-in copy, in steps. The slices must not overlap.
func Copy(dst, src []byte) (n int) {
	for len(src)-n > stepSize && len(dst)-n > stepSize {
		n += step(dst[n:], src[n:n+stepSize])
	}
	return n + copy(dst[n:], src[n:])
}

// step is a call of its own, since that is where a goroutine can be interrupted.
//
//go:noinline
func step(dst, src []byte) int { return copy(dst, src) }

// Append is the built-in append, in steps. A slice that must grow at least doubles.
func Append(b []byte, parts ...[]byte) []byte {
	if size := Size(parts); size > cap(b)-len(b) {
		b = Grow(b, max(size, len(b)))
	}
	for _, part := range parts {
		b = b[:len(b)+Copy(b[len(b):cap(b)], part)]
	}
	return b
}

// Grow makes room for n more bytes, and for no more.
func Grow(b []byte, n int) []byte {
	if cap(b)-len(b) >= n {
		return b
	}
	grown := make([]byte, len(b)+n)
	return grown[:Copy(grown, b)]
}

// Unzeroed is make for bytes that will all be overwritten. Until then they are whatever
// the memory held before, such as other messages.
func Unzeroed(n int) []byte {
	if n < stepSize {
		return make([]byte, n)
	}
	var b strings.Builder // which is the one way to such memory
	b.Grow(n)
	b.WriteByte(0)                                        // an empty string need not point to it
	return unsafe.Slice(unsafe.StringData(b.String()), n) //nolint:gosec // nothing keeps the string
}

// Size is the length of the parts, joined.
func Size(parts [][]byte) (size int) {
	for _, part := range parts {
		size += len(part)
	}
	return size
}
