package media

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/keelq/keelq/internal/base/wire"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/segment"
	"github.com/keelq/keelq/internal/storage/state"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/storage/wal"
	"github.com/keelq/keelq/internal/testkit"
)

const queue, otherQueue object.ID = 1, 2

// history writes a log, and keeps the state that it adds up to. A message's body is one letter.
type history struct {
	log     *wal.Log
	written chan wal.Pos
	state   *state.State
	image   *Image
}

func newHistory(t *testing.T) *history {
	cfg := wal.Config{FS: simdisk.New(1), Dir: "/log", ExtentPages: 64, Primaries: 2, BufferPages: 4}
	start := testkit.Must(wal.Create(cfg, wal.FormatVersion))
	h := &history{log: testkit.Must(wal.Open(cfg)), written: make(chan wal.Pos, 1), state: state.New()}
	t.Cleanup(func() { testkit.Check(t, h.log.Close()) })
	testkit.Check(t, h.log.Replay(start, func(wal.Record) error { return nil }))
	h.log.Hold(wal.Holder{Kind: wal.Restart}, start.Pos)
	testkit.Check(t, h.log.Start(wal.Hooks{Durable: func(positions []wal.Pos, _ wal.Cursor) {
		for _, pos := range positions {
			h.written <- pos
		}
	}}))
	h.apply(&record.Entry{Type: record.Define, Def: &object.Def{ID: queue, Kind: object.QLocal}})
	h.takePoint()
	return h
}

func (h *history) append(index uint64, t record.Type, payload []byte) wal.Pos {
	h.log.Append(wal.Header{Index: index, Term: 1, Type: uint8(t), Version: record.Version}, payload)
	return <-h.written
}

func (h *history) apply(e *record.Entry) {
	var parts [][]byte
	if e.Type != record.Takeover {
		parts, _ = new(record.Encoder).Encode(e)
	}
	h.state.Index++
	h.state.Apply(e, h.append(h.state.Index, e.Type, bytes.Join(parts, nil)))
}

// puts logs a put for each letter. A capital goes to another queue.
func (h *history) puts(t record.Type, tx uint64, bodies string) {
	e := &record.Entry{Type: t, Tx: tx}
	for _, body := range []byte(bodies) {
		op := record.Op{Kind: record.Put, Queue: queue, Message: message.Message{Content: []byte{body}}}
		if body < 'a' {
			op.Queue = otherQueue
		}
		e.Ops = append(e.Ops, op)
	}
	h.apply(e)
}

func (h *history) put(bodies string) { h.puts(record.Commit, 0, bodies) }

func (h *history) get(seq uint64) {
	h.apply(&record.Entry{Type: record.Commit, Ops: []record.Op{{Kind: record.Remove, Queue: queue, Key: record.Key{Seq: seq}, Size: 1}}})
}

// takePoint makes this the queue's recovery point.
func (h *history) takePoint() {
	cut := h.state.Freeze(nil)
	h.state.Abandon()
	h.image = At(&Point{Index: cut.Index, Resume: h.log.End().Pos, Open: cut.Open}, &cut.Objects[0], 1)
}

// copies logs image data: the letters, under the sequences from first on.
func (h *history) copies(first uint64, bodies string) {
	var payload []byte
	for i, body := range []byte(bodies) {
		item := record.ImageItem{Queue: queue, Key: record.Key{Seq: first + uint64(i)}, Message: message.Message{Content: []byte{body}}}
		payload = item.Append(payload)
	}
	h.append(0, record.ImageData, payload)
}

// target wants all that the queue has now, as one run.
func (h *history) target() *Target {
	q := h.state.Object(queue).Queue
	next := q.Lane(0).Next()
	run := state.Run{Ref: segment.Ref{Queue: uint64(queue), First: 1, Last: next - 1}, Live: uint32(q.Depth), LiveBytes: q.Bytes}
	return &Target{Queue: queue, Image: h.image, Index: h.state.Index, Next: state.Sequences{next}, Runs: []*Run{{Run: run, Members: q.Lane(0).Members()}}}
}

func (h *history) rebuild(ctx context.Context, target *Target) (string, error) {
	if err := Locate(ctx, h.log, []*Target{target}); err != nil {
		return "", err
	}
	items, err := target.Runs[0].Load(h.log)
	var found []string
	for _, item := range items {
		found = append(found, fmt.Sprintf("%d%s", item.Seq, item.Message.Content))
	}
	return strings.Join(found, " "), err
}

func TestARunIsRebuiltFromTheLog(t *testing.T) {
	for _, c := range []struct {
		name string
		work func(*history)
		want string // sequences and bodies; empty for ErrIncomplete
	}{
		{"from puts alone", func(h *history) { h.put("aXb"); h.put("c") }, "1a 2b 3c"},
		{"without what was got", func(h *history) { h.put("abc"); h.get(2) }, "1a 3c"},
		{"in the order of commits", func(h *history) {
			h.puts(record.Piece, 1, "bX")
			h.put("a")
			h.puts(record.Commit, 1, "c")
		}, "1a 2b 3c"},
		{"without what was rolled back", func(h *history) {
			h.puts(record.Piece, 1, "x")
			h.puts(record.Piece, 2, "a")
			h.puts(record.Rollback, 1, "")
			h.puts(record.Commit, 2, "")
			h.puts(record.Piece, 3, "y")
			h.puts(record.Takeover, 0, "")
			h.put("b")
		}, "1a 2b"},
		{"with pieces from before the point", func(h *history) {
			h.puts(record.Piece, 1, "a")
			h.takePoint()
			h.puts(record.Commit, 1, "b")
		}, "1a 2b"},
		{"from an image and later puts", func(h *history) {
			h.put("abc")
			h.takePoint()
			h.put("d")
			h.copies(1, "abc")
			h.get(1)
		}, "2b 3c 4d"},
		{"once each, from images that overlap", func(h *history) {
			h.put("ab")
			h.takePoint()
			h.put("c")
			h.copies(1, "ab")
			h.copies(2, "bc")
		}, "1a 2b 3c"},
		{"with no image data, once the queue has turned over", func(h *history) {
			h.put("a")
			h.takePoint()
			h.put("b")
			h.get(1)
		}, "2b"},
		{"not if the image lacks a message", func(h *history) {
			h.put("ab")
			h.takePoint()
			h.copies(1, "a")
		}, ""},
		{"not if the numbering ends elsewhere", func(h *history) {
			h.put("ab")
			h.image.Next[0] = 2
		}, ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			h := newHistory(t)
			c.work(h)
			target := h.target()
			h.put("z") // work goes on meanwhile
			got, err := h.rebuild(t.Context(), target)
			if got != c.want || c.want == "" && !errors.Is(err, ErrIncomplete) || c.want != "" && err != nil {
				t.Errorf("got %q and %v, want %q", got, err, c.want)
			}
		})
	}
}

func TestLocateEndsWithItsContext(t *testing.T) {
	h := newHistory(t)
	h.put("a")
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := h.rebuild(ctx, h.target()); !errors.Is(err, context.Canceled) {
		t.Error(err)
	}
}

func TestAnInterruptedSyncpointSaysWhereToResume(t *testing.T) {
	h := newHistory(t)
	first := h.append(0, record.SyncpointBegin, []byte("first"))
	h.copies(1, "ab")
	h.append(0, record.SyncpointEnd, nil)
	second := h.append(0, record.SyncpointBegin, []byte("second"))
	h.put("z")
	h.copies(7, "c")
	want := []*Syncpoint{
		{Begin: first, Manifest: []byte("first"), Complete: true, Queue: queue, Key: record.Key{Seq: 2}, Messages: 2, Bytes: 2},
		{Begin: second, Manifest: []byte("second"), Queue: queue, Key: record.Key{Seq: 7}, Messages: 1, Bytes: 1},
	}
	for i, from := range []wal.Pos{first, first + 1} {
		if got := testkit.Must(Syncpoints(h.log, from)); !reflect.DeepEqual(got, want[i:]) {
			t.Errorf("from %v: got %+v", from, got)
		}
	}
}

func TestACatalogKeepsItsPointsShared(t *testing.T) {
	shared := &Point{Index: 7, Resume: 9000, Open: []state.TxCut{{ID: 3, Pieces: []wal.Pos{5000, 6000}}}}
	want := Catalog{Archived: wal.ArchiveMarks{Below: 2, Also: []uint64{5}}, Images: map[object.ID]*Image{
		1: {Point: shared, Next: state.Sequences{4: 12}, Taken: 9500, Time: 1},
		2: {Point: &Point{Index: 8, Resume: 9600}},
		3: {Point: shared, Next: state.Sequences{record.Waiting: 2}},
	}}
	stored := want.Append(nil)
	r := wire.NewReader(stored)
	if got := ReadCatalog(&r); r.End() != nil || !reflect.DeepEqual(got, want) || got.Images[1].Point != got.Images[3].Point || got.Images[1].From() != 5000 {
		t.Errorf("got %+v and %v", got, r.End())
	}
	for n := range stored {
		r := wire.NewReader(stored[:n])
		if ReadCatalog(&r); r.End() == nil {
			t.Errorf("%d of its %d bytes pass for a catalog", n, len(stored))
		}
	}
}
