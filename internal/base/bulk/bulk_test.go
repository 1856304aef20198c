package bulk

import (
	"bytes"
	"hash/crc32"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestItDoesWhatTheBuiltInsDo(t *testing.T) {
	random := make([]byte, 3*stepSize)
	_, _ = rand.NewChaCha8([32]byte{}).Read(random)
	sizes := []int{0, 1, stepSize, stepSize + 1, 2*stepSize + 7}
	for _, room := range sizes {
		for _, size := range sizes {
			src, dst := random[:size], make([]byte, room)
			if n := Copy(dst, src); n != min(room, size) || !bytes.Equal(dst[:n], src[:n]) {
				t.Errorf("a copy of %d bytes into %d is wrong", size, room)
			}
			if Checksum(uint32(room), crc32.IEEETable, src) != crc32.Update(uint32(room), crc32.IEEETable, src) {
				t.Errorf("the checksum of %d bytes is wrong", size)
			}
			start := dst[:room/4]
			if want := slices.Concat(start, src, random[5:9]); !bytes.Equal(Append(start, src, random[5:9]), want) {
				t.Errorf("appending %d bytes within %d is wrong", size, room)
			}
		}
	}
}
