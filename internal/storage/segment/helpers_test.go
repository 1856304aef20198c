package segment

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/testkit"
)

type stored struct {
	seq, after uint64
	deadline   int64
	message.Message
}

type testRun struct {
	ref      Ref
	messages []stored
}

// varied returns messages with gaps, and with every optional field sometimes
// absent. Correlation ids repeat.
func varied(seed uint64, count, maxSize int) []stored {
	random := rand.New(rand.NewPCG(seed, 0))
	maybe := func(v uint64) uint64 { return v * random.Uint64N(2) }
	messages := make([]stored, count)
	seq := maybe(random.Uint64N(1 << 60))
	for i := range messages {
		content := make([]byte, random.IntN(maxSize+1))
		for j := range content {
			content[j] = byte(random.Uint32())
		}
		messages[i] = stored{seq, maybe(random.Uint64()), int64(maybe(random.Uint64N(1 << 41))), message.Message{
			Content: content,
			Meta: message.Meta{
				PutTime: random.Int64N(1 << 41), Expiry: int64(maybe(99)), BodySize: uint32(len(content)),
				IDHash: uint32(maybe(random.Uint64())), CorrelationHash: random.Uint32N(200), GroupHash: uint32(maybe(7)),
				Priority: uint8(random.IntN(10)), Persistence: message.Persistent + message.Persistence(maybe(1)),
			},
		}}
		seq += 1 + maybe(random.Uint64N(500))
	}
	return messages
}

// typical returns persistent messages of one size, each with two ids of its own.
func typical(first uint64, count, size int) []stored {
	content := bytes.Repeat([]byte("x"), size)
	messages := make([]stored, count)
	for i := range messages {
		seq := first + uint64(i)
		messages[i] = stored{seq: seq, Message: message.Message{Content: content, Meta: message.Meta{
			PutTime: 1 << 40, BodySize: uint32(size), Persistence: message.Persistent,
			IDHash: message.Hash(fmt.Sprint("id-", seq)), CorrelationHash: correlationOf(seq),
		}}}
	}
	return messages
}

func correlationOf(seq uint64) uint32 { return message.Hash(fmt.Sprint("order-", seq)) }

// writeFile writes a run for each list, of queues 1, 2 and so on.
func writeFile(t testing.TB, fsys vfs.FS, id FileID, path string, lists ...[]stored) []testRun {
	t.Helper()
	f, err := fsys.Create(path)
	testkit.Check(t, err)
	w := NewWriter(f, id, 0)
	runs := make([]testRun, len(lists))
	for i, messages := range lists {
		w.Begin(uint64(i+1), 4)
		for j := range messages {
			m := &messages[j]
			if err := w.Add(m.seq, m.after, m.deadline, &m.Message); err != nil {
				t.Fatal(err)
			}
		}
		ref, err := w.End()
		testkit.Check(t, err)
		runs[i] = testRun{ref, messages}
	}
	testkit.Check(t, errors.Join(w.Flush(), f.Close()))
	return runs
}

// newStore writes file 1 as "f" on a new disk, and registers it.
func newStore(t testing.TB, cacheBytes int64, lists ...[]stored) (*simdisk.Disk, *Store, []testRun) {
	disk := simdisk.New(1)
	runs := writeFile(t, disk, 1, "f", lists...)
	s := NewStore(disk, cacheBytes, 4)
	s.Register(1, "f")
	return disk, s, runs
}

func (m *stored) compare(e Entry, got *message.Message) error {
	if e.Seq != m.seq || e.After != m.after || e.Deadline != m.deadline || int(e.Size) != len(m.Content) ||
		e.IDHash != m.IDHash || e.CorrelationHash != m.CorrelationHash || e.GroupHash != m.GroupHash ||
		got.Meta != m.Meta || !bytes.Equal(got.Content, m.Content) {
		return fmt.Errorf("message %d came back as %+v, %+v", m.seq, e, got.Meta)
	}
	return nil
}

// walk visits the entries that match want, as a queue would.
func walk(s *Store, ref *Ref, want Want, visit func(Entry) error) error {
	for from := ref.First; ; {
		entries, err := s.Page(ref, from, want)
		if entries == nil {
			return err
		}
		for _, e := range entries {
			if want.Admits(e.IDHash, e.CorrelationHash) {
				if err := visit(e); err != nil {
					return err
				}
			}
		}
		if from = entries[len(entries)-1].Seq + 1; from == 0 {
			return nil
		}
	}
}

// wanting asks for one hash of each kind; 0 is any.
func wanting(id, correlation uint32) (w Want) {
	if id != 0 {
		w.IDHashes = []uint32{id}
	}
	if correlation != 0 {
		w.CorrelationHashes = []uint32{correlation}
	}
	return w
}

// expect returns functions that check that exactly the kept messages are seen.
func (r *testRun) expect(keep func(*stored) bool) (see func(Entry, *message.Message) error, done func(error) error) {
	var rest []*stored
	for i := range r.messages {
		if keep(&r.messages[i]) {
			rest = append(rest, &r.messages[i])
		}
	}
	see = func(e Entry, got *message.Message) error {
		if len(rest) == 0 {
			return fmt.Errorf("unexpected message %d", e.Seq)
		}
		m := rest[0]
		rest = rest[1:]
		return m.compare(e, got)
	}
	return see, func(err error) error {
		if err == nil && len(rest) > 0 {
			return fmt.Errorf("message %d was not found", rest[0].seq)
		}
		return err
	}
}

// readBack returns the store's error, or one of its own for wrong data.
func (r *testRun) readBack(s *Store, want Want) error {
	see, done := r.expect(func(m *stored) bool { return want.Admits(m.IDHash, m.CorrelationHash) })
	return done(walk(s, &r.ref, want, func(e Entry) error {
		m, err := s.Read(&r.ref, e)
		if err != nil {
			return err
		}
		return see(e, &m)
	}))
}

// scanBack is readBack by Scan, for the sequences that divide by every.
func (r *testRun) scanBack(s *Store, every uint64) error {
	see, done := r.expect(func(m *stored) bool { return m.seq%every == 0 })
	return done(s.Scan(&r.ref, func(seq uint64) bool { return seq%every == 0 }, see))
}

type readCount struct{ calls, bytes int64 }

func countReads(disk *simdisk.Disk) *readCount {
	count := &readCount{}
	disk.SetHook(func(op simdisk.Op) error {
		if op.Kind == simdisk.OpRead {
			count.calls++
			count.bytes += op.Length
		}
		return nil
	})
	return count
}
