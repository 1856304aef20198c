package transport

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"runtime"
	"testing"

	"github.com/keelq/keelq/internal/cluster/replica"
)

func encode(bodies ...[]byte) []byte {
	var b bytes.Buffer
	for _, body := range bodies {
		_ = writeFrames(&frameWriter{to: &b}, [][][]byte{{body}})
	}
	return b.Bytes()
}

func claiming(length uint32) []byte {
	header := binary.LittleEndian.AppendUint64(nil, uint64(length))
	return binary.LittleEndian.AppendUint32(header, crc32.Checksum(header, castagnoli))
}

func TestALengthAloneClaimsLittleMemory(t *testing.T) {
	for length, want := range map[uint32]error{replica.MaxFrame: io.ErrUnexpectedEOF, replica.MaxFrame + 1: ErrDamaged, 1<<32 - 1: ErrDamaged} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := (&frameReader{from: bytes.NewReader(claiming(length)), limit: replica.MaxFrame}).next(nil)
		runtime.ReadMemStats(&after)
		if claimed := after.TotalAlloc - before.TotalAlloc; !errors.Is(err, want) || claimed > trustedLength {
			t.Errorf("a length of %d: %v, after allocating %d bytes", length, err, claimed)
		}
	}
}

type countedWriter struct{ writes int }

func (w *countedWriter) Write(p []byte) (int, error) {
	w.writes++
	return len(p), nil
}

func TestSmallFramesShareAWrite(t *testing.T) {
	var frames [][][]byte
	for range 200 {
		frames = append(frames, [][]byte{noise(30), noise(1024)})
	}
	var w countedWriter
	if err := writeFrames(&frameWriter{to: &w}, frames); err != nil || w.writes != 1 {
		t.Errorf("%d writes, %v", w.writes, err)
	}
}

// FuzzReader holds that what is read is exactly what a writer would have had to write.
func FuzzReader(f *testing.F) {
	f.Add(encode([]byte("vote"), nil, noise(300)))
	f.Add(encode(noise(20))[:25])
	f.Add(append(claiming(replica.MaxFrame), 1, 2, 3))
	f.Fuzz(func(t *testing.T, data []byte) {
		in := frameReader{from: bytes.NewReader(data), limit: replica.MaxFrame}
		var again, room []byte
		for {
			body, err := in.next(room)
			if err != nil {
				if body != nil || !bytes.HasPrefix(data, again) || errors.Is(err, io.EOF) != (len(again) == len(data)) {
					t.Fatalf("%v after %x of %x", err, again, data)
				}
				return
			}
			again, room = append(again, encode(body)...), body
		}
	})
}
