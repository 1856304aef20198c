package wal

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"testing"

	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
)

func TestAReaderGivesWhatReadAtDoesInFewerReads(t *testing.T) {
	disk := simdisk.New(1)
	cfg := Config{FS: disk, Dir: "/log", ExtentPages: 64, Primaries: 16, BufferPages: 16}
	start, err := Create(cfg, FormatVersion)
	if err != nil {
		t.Fatal(err)
	}
	l, err := Open(cfg)
	if err != nil {
		t.Fatal(err)
	}
	var positions []Pos
	l.Hold(Holder{Kind: Restart}, start.Pos)
	hooks := Hooks{Durable: func(p []Pos, _ Cursor) { positions = append(positions, p...) }}
	if err := errors.Join(l.Replay(start, nil), l.Start(hooks)); err != nil {
		t.Fatal(err)
	}
	rng := rand.New(rand.NewPCG(1, 0))
	var payloads [][]byte
	for i := range 300 {
		payloads = append(payloads, make([]byte, 1+rng.IntN(4000)))
		for j := range payloads[i] {
			payloads[i][j] = byte((i + j) % 251)
		}
		l.Append(Header{Index: uint64(i + 1)}, payloads[i])
	}
	if err := l.Close(); err != nil {
		t.Fatal(err)
	}
	if l, err = Open(cfg); err != nil {
		t.Fatal(err)
	}
	defer l.Close()

	for i, p := range positions {
		from := rng.IntN(len(payloads[i]))
		part := (&Record{Pos: p, Payload: payloads[i]}).Part(from, len(payloads[i]))
		if b, err := l.ReadPart(part); !bytes.Equal(b, payloads[i][from:]) {
			t.Fatalf("record %d from byte %d on: %v", i, from, err)
		}
	}

	const damaged = 150
	f, _ := disk.Open(cfg.extentPath(positions[damaged].Extent()))
	if _, err := f.WriteAt([]byte{0xff}, positions[damaged].Offset()+recordHeaderSize); err != nil {
		t.Fatal(err)
	}
	if _, err := l.ReadPart((&Record{Pos: positions[damaged], Payload: payloads[damaged]}).Part(0, 1)); !errors.Is(err, ErrDamaged) {
		t.Errorf("a damaged part gave %v", err)
	}
	reads := 0
	disk.SetHook(func(simdisk.Op) error { reads++; return nil })
	r := l.NewReader()
	for i, p := range positions {
		if rec, err := r.ReadAt(p); i == damaged && !errors.Is(err, ErrDamaged) || i != damaged && !bytes.Equal(rec.Payload, payloads[i]) {
			t.Fatalf("record %d: %v", i, err)
		}
	}
	if reads > len(positions) {
		t.Errorf("%d reads for %d records", reads, len(positions))
	}
}
