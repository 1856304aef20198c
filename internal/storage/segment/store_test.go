package segment

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/testkit"
)

func TestReadingInOrderTakesFewReads(t *testing.T) {
	disk, s, runs := newStore(t, 8<<20, typical(1, 4000, 1024))
	reads := countReads(disk)
	testkit.Check(t, runs[0].readBack(s, Want{}))
	if reads.calls > 4000/50 || reads.bytes > runs[0].ref.Length*102/100 {
		t.Errorf("%+v for a run of %d bytes", *reads, runs[0].ref.Length)
	}
	*reads = readCount{}
	used := s.cache.used
	testkit.Check(t, runs[0].scanBack(s, 1))
	if reads.calls > 20 || s.cache.used != used {
		t.Errorf("a scan took %d reads, and %d bytes of cache", reads.calls, s.cache.used-used)
	}
}

func TestARandomReadIsOneSmallRead(t *testing.T) {
	disk, s, runs := newStore(t, 8<<20, typical(1, 4000, 1024))
	ref := &runs[0].ref
	var entries []Entry
	testkit.Check(t, walk(s, ref, Want{}, func(e Entry) error {
		entries = append(entries, e)
		return nil
	}))
	reads := countReads(disk)
	for _, i := range rand.New(rand.NewPCG(1, 1)).Perm(len(entries))[:1000] {
		_, err := s.Read(ref, entries[i])
		testkit.Check(t, err)
	}
	if reads.calls > 1000 || reads.bytes > 1000*1200 {
		t.Errorf("%+v for 1000 messages", *reads)
	}
}

func TestCachedPageHitsAfterPageAndNeverReads(t *testing.T) {
	disk, s, runs := newStore(t, 0, typical(1, 65536, 0))
	ref, reads := &runs[0].ref, countReads(disk)
	if _, ok := s.CachedPage(ref, 0, Want{}); ok || reads.calls != 0 {
		t.Fatalf("cold: ok is %v after %d reads", ok, reads.calls)
	}
	if _, err := s.Page(ref, 0, Want{}); err != nil || reads.calls != 2 {
		t.Fatalf("%d reads, %v; want only the directory and the page", reads.calls, err)
	}
	for i := 0; i < 65536; i += 311 {
		want := wanting(runs[0].messages[i].IDHash, runs[0].messages[i].CorrelationHash)
		entries, err := s.Page(ref, 0, want)
		testkit.Check(t, err)
		before := reads.calls
		if cached, ok := s.CachedPage(ref, 0, want); !ok || &cached[0] != &entries[0] || reads.calls != before {
			t.Fatalf("message %d: missed", i)
		}
	}
}

func TestCacheAccountsForWhatItHolds(t *testing.T) {
	const limit = 2 << 20
	lists := make([][]stored, 6000)
	for i := range lists {
		lists[i] = typical(1, 3, 10)
	}
	_, s, runs := newStore(t, limit, append(lists, typical(1, 3000, 300))...)
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	before := heap()
	for _, r := range runs {
		testkit.Check(t, r.readBack(s, Want{}))
	}
	if held := heap() - before; s.cache.used > limit || held > limit*5/4 {
		t.Errorf("counted %d bytes and holds %d, with a limit of %d", s.cache.used, held, limit)
	}
	runtime.KeepAlive(runs)
	if s.Forget(1); s.cache.used != 0 {
		t.Errorf("%d bytes outlived their file", s.cache.used)
	}
}

func manyFiles(t *testing.T, count, maxOpen int) (*simdisk.Disk, *Store, []testRun) {
	disk := simdisk.New(1)
	s := NewStore(disk, 0, maxOpen)
	var runs []testRun
	for id := range FileID(count) {
		runs = append(runs, writeFile(t, disk, id, fmt.Sprint(id), varied(uint64(id), 300, 200))...)
		s.Register(id, fmt.Sprint(id))
	}
	return disk, s, runs
}

func TestOpenFilesAreBounded(t *testing.T) {
	disk, s, runs := manyFiles(t, 10, 3)
	most := 0
	disk.SetHook(func(simdisk.Op) error {
		most = max(most, disk.OpenFiles())
		return nil
	})
	for _, r := range runs {
		testkit.Check(t, r.readBack(s, Want{}))
	}
	testkit.Check(t, s.Close())
	if most != 3 || disk.OpenFiles() != 0 {
		t.Errorf("%d files open at most, and %d after Close", most, disk.OpenFiles())
	}
}

func TestAScanOutlivesForget(t *testing.T) {
	disk, s, runs := newStore(t, 0, typical(1, 1000, 1024))
	r := runs[0]
	entries, err := s.Page(&r.ref, 0, Want{})
	testkit.Check(t, err)
	see, done := r.expect(func(*stored) bool { return true })
	testkit.Check(t, done(s.Scan(&r.ref, nil, func(e Entry, m *message.Message) error {
		if e.Seq == 1 {
			s.Forget(1)
			testkit.Check(t, disk.Remove("f"))
		}
		return see(e, m)
	})))
	_, readErr := s.Read(&r.ref, entries[0])
	_, pagesErr := s.Pages(&r.ref)
	for i, err := range []error{readErr, pagesErr, r.readBack(s, Want{}), r.scanBack(s, 1), s.Verify(&r.ref)} {
		if !errors.Is(err, ErrForgotten) {
			t.Errorf("call %d: %v", i, err)
		}
	}
	if disk.OpenFiles() != 0 {
		t.Error("the file is still open")
	}
}

func TestAStalledFileHoldsUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk, s, runs := manyFiles(t, 2, 1)
		resume, stalled := make(chan struct{}), make(chan error)
		disk.SetHook(func(op simdisk.Op) error {
			if op.Kind == simdisk.OpRead && op.Path == "0" {
				<-resume
			}
			return nil
		})
		go func() { stalled <- runs[0].readBack(s, Want{}) }()
		synctest.Wait()
		testkit.Check(t, runs[1].readBack(s, Want{}))

		s.Forget(0)
		writeFile(t, disk, 9, "0", varied(9, 300, 200))
		close(resume)
		if err := <-stalled; !errors.Is(err, ErrForgotten) {
			t.Errorf("a file reused under its reader gave %v", err)
		}
	})
}

func TestConcurrentReadersAndForget(t *testing.T) {
	disk, s, runs := manyFiles(t, 8, 2)
	disk.SetHook(func(simdisk.Op) error {
		runtime.Gosched()
		return nil
	})
	var readers sync.WaitGroup
	for seed := range uint64(8) {
		readers.Go(func() {
			random := rand.New(rand.NewPCG(seed, 0))
			for range 40 {
				r := runs[random.IntN(len(runs))]
				err := r.readBack(s, wanting(0, random.Uint32N(3)))
				if err != nil && !errors.Is(err, ErrForgotten) {
					t.Error(err)
				}
				if random.IntN(5) == 0 {
					s.Forget(r.ref.File)
					s.Register(r.ref.File, fmt.Sprint(r.ref.File))
				}
			}
		})
	}
	readers.Wait()
	if open := disk.OpenFiles(); open > 2 {
		t.Errorf("%d files are open", open)
	}
	testkit.Check(t, s.Close())
	if disk.OpenFiles() != 0 || s.cache.used != 0 {
		t.Errorf("Close left %d files and %d bytes", disk.OpenFiles(), s.cache.used)
	}
}
