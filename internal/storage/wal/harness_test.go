package wal

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
)

var restart = Holder{Kind: Restart}

func testConfig(disk *simdisk.Disk) Config {
	return Config{FS: disk, Dir: "log/active", StoreID: [16]byte{1}, ExtentPages: 64, Primaries: 3, Secondaries: 2, BufferPages: 8}
}

// payloadOf makes a record's content from its index and size, so that any
// record read back can be checked.
func payloadOf(index uint64, size int) []byte {
	b := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(index), byte(index >> 8), byte(size)}).Read(b)
	return b
}

// rig owns a log as a queue manager would, and knows what it should hold. It
// runs in a synctest bubble.
type rig struct {
	t    *testing.T
	disk *simdisk.Disk
	cfg  Config
	log  *Log

	cursor Cursor // of the last checkpoint
	saved  int    // the records that the checkpoint covers

	mu        sync.Mutex
	sizes     []int // of all records appended; a record's index is its place here, plus one
	positions []Pos // of those confirmed
	resume    Cursor
	failures  []error
	changes   int
}

// inRig runs a test on a new, started log.
func inRig(t *testing.T, tweak func(*Config), test func(*rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, tweak)
		defer r.close()
		r.must(r.start())
		test(r)
	})
}

func newRig(t *testing.T, seed uint64, tweak func(*Config)) *rig {
	r := &rig{t: t, disk: simdisk.New(seed)}
	r.cfg = testConfig(r.disk)
	if tweak != nil {
		tweak(&r.cfg)
	}
	var err error
	r.cursor, err = Create(r.cfg, FormatVersion)
	r.must(err)
	return r
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) close() {
	if r.log != nil {
		_ = r.log.Close() // tests of Close look at its error
	}
}

// switchTo goes on with the disk that a power cut or a kill has left.
func (r *rig) switchTo(disk *simdisk.Disk) {
	r.close()
	r.disk, r.cfg.FS = disk, disk
}

// errWrongRecords is a breach of the log's promise, unlike any error that it returns itself.
var errWrongRecords = errors.New("wrong records")

// start restarts the log. Replay must deliver every confirmed record, and may
// deliver some that were appended after them, in order.
func (r *rig) start() (err error) {
	if r.log, err = Open(r.cfg); err != nil {
		return err
	}
	found := r.positions[:r.saved:r.saved]
	err = r.log.Replay(r.cursor, func(rec Record) error {
		if err := r.check(rec); err != nil || rec.Index <= uint64(r.saved) {
			return err
		}
		if rec.Index != uint64(len(found)+1) {
			return fmt.Errorf("%w: %d follows %d", errWrongRecords, rec.Index, len(found))
		}
		found = append(found, rec.Pos)
		return nil
	})
	if err != nil {
		return err
	}
	if len(found) < len(r.positions) {
		return fmt.Errorf("%w: %d were confirmed, but %d replayed", errWrongRecords, len(r.positions), len(found))
	}
	r.log.Hold(restart, r.cursor.Pos)
	r.failures = nil // first, since the log may fail before Start returns
	if err := r.log.Start(Hooks{Durable: r.durable, Failed: r.failed, RoomChanged: r.roomChanged}); err != nil {
		return err
	}
	// What was replayed now counts as confirmed, and the rest must never appear.
	r.mu.Lock()
	r.positions, r.sizes, r.resume = found, r.sizes[:len(found)], r.log.End()
	r.mu.Unlock()
	synctest.Wait()
	return nil
}

func (r *rig) check(rec Record) error {
	i := int(rec.Index) - 1
	switch {
	case i < 0 || i >= len(r.sizes):
		return fmt.Errorf("%w: %d was never appended, or had been dropped", errWrongRecords, rec.Index)
	case rec.Header != headerOf(rec.Index) || !bytes.Equal(rec.Payload, payloadOf(rec.Index, r.sizes[i])):
		return fmt.Errorf("%w: %d has the wrong content", errWrongRecords, rec.Index)
	case i < len(r.positions) && rec.Pos != r.positions[i]:
		return fmt.Errorf("%w: %d is at %v, but was reported at %v", errWrongRecords, rec.Index, rec.Pos, r.positions[i])
	}
	return nil
}

func headerOf(index uint64) Header {
	return Header{Index: index, Term: 7, Type: uint8(index), Version: 2}
}

func (r *rig) durable(positions []Pos, resume Cursor) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.positions, r.resume = append(r.positions, positions...), resume
}

func (r *rig) failed(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.failures = append(r.failures, err)
}

func (r *rig) roomChanged() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.changes++
}

// queue appends a record if there is room, without waiting for it.
func (r *rig) queue(size int) bool {
	if r.log.Cost(size) > r.log.Room() {
		return false
	}
	r.sizes = append(r.sizes, size)
	index := uint64(len(r.sizes))
	payload := payloadOf(index, size)
	r.log.Append(headerOf(index), payload[:size/3], nil, payload[size/3:])
	return true
}

// put commits each record in a write of its own.
func (r *rig) put(sizes ...int) {
	r.t.Helper()
	for _, size := range sizes {
		if !r.queue(size) {
			r.t.Fatalf("no room for %d bytes: %+v", size, r.log.Status())
		}
		synctest.Wait()
		if len(r.positions) != len(r.sizes) {
			r.t.Fatalf("%d of %d records are confirmed: %v", len(r.positions), len(r.sizes), r.failures)
		}
	}
}

// fill commits records until not even an empty one fits.
func (r *rig) fill() {
	for size := 60_000; size > 0; size /= 2 {
		for r.queue(size) {
			synctest.Wait()
		}
	}
}

// flow passes so many extents through the log, checkpointing as it goes.
func (r *rig) flow(extents uint64) {
	r.t.Helper()
	for until := r.log.Status().Current + extents; r.log.Status().Current < until; {
		r.put(50_000)
		r.checkpoint()
	}
}

func (r *rig) checkpoint() {
	r.mu.Lock()
	r.cursor, r.saved = r.resume, len(r.positions)
	r.mu.Unlock()
	r.log.Hold(restart, r.cursor.Pos)
	synctest.Wait()
}

func (r *rig) idle() {
	time.Sleep(2 * idleDelay)
	synctest.Wait()
}

func (r *rig) reopen() {
	r.t.Helper()
	r.must(r.log.Close())
	r.must(r.start())
}

// readBack checks ReadAt on the confirmed records from the first'th on.
func (r *rig) readBack(first int) error {
	for _, p := range r.positions[first:] {
		rec, err := r.log.ReadAt(p)
		if err == nil {
			err = r.check(rec)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// wantFiles compares the folder with a list such as "R2 S3 S4".
func (r *rig) wantFiles(want string) {
	r.t.Helper()
	synctest.Wait()
	entries, err := r.disk.List(r.cfg.Dir)
	r.must(err)
	var names []string
	for _, e := range entries {
		var n int
		if _, err := fmt.Sscanf(e.Name[1:], "%d.LOG", &n); err == nil {
			e.Name = fmt.Sprintf("%c%d", e.Name[0], n)
		}
		names = append(names, e.Name)
	}
	if got := strings.Join(names, " "); got != want {
		r.t.Fatalf("the folder has %q, want %q", got, want)
	}
}

func wantError(t *testing.T, err, want error, words ...string) {
	t.Helper()
	if err == nil || want != nil && !errors.Is(err, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Fatalf("error %q does not say %q", err, word)
		}
	}
}
