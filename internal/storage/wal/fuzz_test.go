package wal

import (
	"bytes"
	"errors"
	"testing"

	"github.com/keelq/keelq/internal/base/wire"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
)

func FuzzCursor(f *testing.F) {
	f.Add(Cursor{Pos: ExtentStart(3), proven: ExtentStart(4), previous: 5, epoch: 6}.Append(nil))
	f.Add([]byte{0xff})
	f.Fuzz(func(t *testing.T, b []byte) {
		r := wire.NewReader(b)
		c := ReadCursor(&r)
		if r.Err() != nil {
			return
		}
		r = wire.NewReader(c.Append(nil))
		if again := ReadCursor(&r); again != c || r.End() != nil {
			t.Fatalf("%+v came back as %+v", c, again)
		}
	})
}

func FuzzExtentName(f *testing.F) {
	for _, name := range []string{"S0000000.LOG", "S12345678.LOG", "S1.LOG", "R0000001.LOG", "S999999999.LOG"} {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		if n, ok := ParseExtentName(name); ok && ExtentName(ExtentStart(n).Extent()) != name {
			t.Fatalf("%q is read as %d", name, n)
		}
	})
}

func FuzzExtentHeader(f *testing.F) {
	f.Add(extentHeader{version: 1, number: 2, salt: 3, pages: 4}.encode()[12:52])
	f.Fuzz(func(t *testing.T, fields []byte) {
		decodeExtentHeader(fields)
		page := extentHeader{}.encode()
		copy(page[12:52], fields)
		le.PutUint32(page[8:], checksum(0, page[12:]))
		if h, _, ok := decodeExtentHeader(page); !ok || !bytes.Equal(h.encode(), page) {
			t.Fatalf("%x is read as %+v", fields, h)
		}
	})
}

// FuzzFrames changes a real log, then repairs its checksums, so that the
// decoders behind them are reached.
func FuzzFrames(f *testing.F) {
	cfg := testConfig(simdisk.New(1))
	cfg.ExtentPages, cfg.Primaries, cfg.BufferPages = 4, 3, 1
	l, cursor := startEmpty(f, cfg, Hooks{})
	for i, size := range []int{10, 0, 14_000, 100} {
		l.Append(Header{Index: uint64(i)}, payloadOf(1, size))
	}
	if err := l.Close(); err != nil {
		f.Fatal(err)
	}
	f.Add(uint16(0), []byte{})
	f.Add(uint16(40), []byte{0xff, 0xff, 0xff, 0xff})
	f.Add(uint16(frameHeaderSize+4), []byte{0, 0, 0, 1})
	f.Add(uint16(pageSize+44), []byte{1})
	f.Add(uint16(pageSize+48), []byte{flagSealed})

	f.Fuzz(func(t *testing.T, offset uint16, patch []byte) {
		r := &rig{t: t, disk: cfg.FS.(*simdisk.Disk), cfg: cfg}
		original := r.file(0)
		defer r.overwrite(0, original)
		changed := bytes.Clone(original)
		copy(changed[pageSize+int(offset)%(3*pageSize):], patch)
		repairFrames(changed)
		r.overwrite(0, changed)

		l, err := Open(cfg)
		r.must(err)
		defer l.Close()
		err = l.Replay(cursor, func(rec Record) error {
			if again, err := l.ReadAt(rec.Pos); err != nil || !bytes.Equal(again.Payload, rec.Payload) {
				t.Errorf("ReadAt differs from Replay at %v: %v", rec.Pos, err)
			}
			return nil
		})
		if err != nil && !errors.Is(err, ErrDamaged) {
			t.Fatal(err)
		}
		if _, err := l.ReadAt(Pos(offset)); err != nil && !errors.Is(err, ErrDamaged) {
			t.Fatal(err)
		}
	})
}

// repairFrames makes the checksums of an extent of one-page frames right.
func repairFrames(extent []byte) {
	_, seed, _ := decodeExtentHeader(extent[:pageSize])
	var previous uint32
	for at := pageSize; at < len(extent); at += pageSize {
		frame := extent[at:][:pageSize]
		le.PutUint32(frame[4:], checksum(seed, frame[frameHeaderSize:]))
		le.PutUint32(frame[8:], previous)
		previous = checksum(seed, frame[4:frameHeaderSize])
		le.PutUint32(frame, previous)
	}
}
