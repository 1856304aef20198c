package history

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/storage/wal"
	"github.com/keelq/keelq/internal/testkit"
)

// writer makes a log by hand, with extents of 28 KiB.
type writer struct {
	*testing.T
	cfg     wal.Config
	log     *wal.Log
	durable chan struct{}
}

func newWriter(t *testing.T, disk vfs.FS, dir string) *writer {
	w := &writer{T: t, durable: make(chan struct{}, 1), cfg: wal.Config{FS: disk, Dir: dir, ExtentPages: 8, Primaries: 200, BufferPages: 4, Retention: wal.Manual}}
	from := testkit.Must(wal.Create(w.cfg, wal.FormatVersion))
	w.log = testkit.Must(wal.Open(w.cfg))
	testkit.Check(t, w.log.Replay(from, nil))
	w.log.Hold(wal.Holder{Kind: wal.Restart}, from.Pos)
	testkit.Check(t, w.log.Start(wal.Hooks{Durable: func(positions []wal.Pos, _ wal.Cursor) {
		if len(positions) > 0 {
			w.durable <- struct{}{}
		}
	}}))
	t.Cleanup(func() { w.log.Close() })
	return w
}

func (w *writer) write(index uint64, e record.Entry) {
	parts, _ := new(record.Encoder).Encode(&e)
	w.log.Append(wal.Header{Type: uint8(e.Type), Version: record.Version, Index: index, Term: 1}, parts...)
	<-w.durable
}

func putOp(seq uint64, text string, size int) record.Op {
	return record.Op{Kind: record.Put, Queue: 1, Key: record.Key{Seq: seq}, Message: message.Message{Content: append([]byte(text+" "), make([]byte, size)...)}}
}

func (w *writer) put(index uint64, text string, size int) {
	w.write(index, record.Entry{Type: record.Commit, Time: int64(index), Ops: []record.Op{putOp(index, text, size)}})
}

func (w *writer) stopped() Source {
	testkit.Check(w, w.log.Close())
	return Source{Log: testkit.Must(wal.Inspect(w.cfg)), IndexDir: w.cfg.Dir + "-index"}
}

func contents(t *testing.T, l *Log) (texts []string, err error) {
	err = l.Messages(t.Context(), Want{Queues: []object.ID{1}}, func(m *Stored) error {
		texts = append(texts, string(m.Message.Content[:slices.Index(m.Message.Content, ' ')]))
		return nil
	})
	return texts, err
}

// A member's entries are replaced within an extent and across them, and records span extents.
func TestOnlyCommittedEntriesAreRead(t *testing.T) {
	for seed := range uint64(30) {
		rng, disk := rand.New(rand.NewPCG(seed, 0)), simdisk.New(1)
		w := newWriter(t, disk, "/log")
		var log []string
		committed := 0
		for step := range 50 {
			if rng.IntN(5) == 0 {
				log = log[:committed+rng.IntN(len(log)-committed+1)]
			} else if rng.IntN(4) == 0 {
				committed += rng.IntN(len(log) - committed + 1)
			}
			w.log.SetCommitted(uint64(committed))
			log = append(log, fmt.Sprint(step))
			w.put(uint64(len(log)), log[len(log)-1], rng.IntN(2)*rng.IntN(2)*rng.IntN(70<<10))
		}
		archive := newWriter(t, disk, "/archive")
		archive.log.SetCommitted(wal.AllCommitted)
		for i, text := range log[:committed] {
			archive.put(uint64(i+1), text, 0)
		}
		check := func(sources ...Source) {
			t.Helper()
			l := testkit.Must(Open(t.Context(), disk, nil, sources...))
			inTheMiddle := func(g Gap) bool { return g.Before.Index != 0 || len(sources) == 1 }
			if got, err := contents(t, l); err != nil || !slices.Equal(got, log[:committed]) || slices.ContainsFunc(l.Gaps, inTheMiddle) {
				t.Fatalf("seed %d: got %v, %v, %v; want %v", seed, got, err, l.Gaps, log[:committed])
			}
		}
		check(Source{Log: w.log, IndexDir: "/log-index", Running: true, Committed: uint64(committed)})
		check(w.stopped())

		// What a lost extent may have replaced is taken from the archive.
		lost := uint64(rng.IntN(int(w.log.Status().Current)))
		testkit.Check(t, disk.Remove(w.log.Path(lost)))
		check(Source{Log: testkit.Must(wal.Inspect(w.cfg))}, archive.stopped())
	}
}

func TestACommitWhoseFirstPiecesAreGoneIsReported(t *testing.T) {
	disk := simdisk.New(1)
	w := newWriter(t, disk, "/log")
	w.log.SetCommitted(wal.AllCommitted)
	for i := range uint64(3) {
		w.write(i+1, record.Entry{Type: record.Piece, Tx: 7, Ops: []record.Op{putOp(0, fmt.Sprint(i), 24<<10)}})
	}
	w.write(4, record.Entry{Type: record.Commit, Tx: 7, Notes: &record.Notes{Numbered: []record.Numbered{{Place: record.Place{Queue: 1, Key: record.Key{Seq: 3}}, Puts: 3}}}})
	testkit.Check(t, w.log.Close())
	testkit.Check(t, disk.Remove(w.log.Path(0)))
	got, err := contents(t, testkit.Must(Open(t.Context(), disk, nil, Source{Log: testkit.Must(wal.Inspect(w.cfg))})))
	if _, incomplete := errors.AsType[*IncompleteError](err); !incomplete || !slices.Equal(got, []string{"1", "2"}) {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestAFilterHasItsKeysAndFewOthers(t *testing.T) {
	const n = 50_000
	var s summarizer
	for i := range uint32(n) {
		s.add(keyOf(hasID, i))
	}
	x, others := newIndex(1, &s), 0
	for i := range uint32(n) {
		if !x.mayHave(keyOf(hasID, i)) {
			t.Fatalf("key %d is missing", i)
		} else if x.mayHave(keyOf(hasCorrelationID, i)) {
			others++
		}
	}
	if others > 5 {
		t.Errorf("%d of %d other keys pass", others, n)
	}
}

func TestAnIndexThatIsShorterThanItSaysIsNotRead(t *testing.T) {
	disk, x := simdisk.New(1), newIndex(1, &summarizer{})
	le.PutUint32(x.data[len(indexMagic)+4:], 1<<31) // the size of its names
	le.PutUint32(x.data[headSize:], x.sum(x.data[:headSize], 0))
	testkit.Check(t, x.save(disk, "/index"))
	if _, _, err := openIndex(disk, "/index", 1); !errors.Is(err, errStale) {
		t.Errorf("got %v", err)
	}
}

func TestATraceKeepsOnlyTheClientsOfItsEvents(t *testing.T) {
	disk := simdisk.New(1)
	w := newWriter(t, disk, "/log")
	w.log.SetCommitted(wal.AllCommitted)
	for i, id := range []string{"a", "b", "c"} {
		n, m := uint64(i+1), testkit.Must(message.Build(&message.Fields{ID: id}))
		m.Priority = 0
		put := record.Op{Kind: record.Put, Queue: 1, Key: record.Key{Seq: n}, Message: m}
		w.write(n, record.Entry{Type: record.Commit, Ops: []record.Op{put}, By: n, Notes: &record.Notes{Who: &record.Who{ID: n, User: id}}})
	}
	l := testkit.Must(Open(t.Context(), disk, nil, w.stopped()))
	if got := testkit.Must(l.Trace(t.Context(), WithID(message.StandardID, "b"), nil, 0, 10)); len(got.Who) != 1 || got.Who[2].User != "b" {
		t.Errorf("got %+v", got)
	}
}
