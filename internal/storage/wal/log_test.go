package wal

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
)

// startEmpty creates and starts a log outside any rig.
func startEmpty(t testing.TB, cfg Config, hooks Hooks) (*Log, Cursor) {
	t.Helper()
	cursor, err := Create(cfg, FormatVersion)
	if err != nil {
		t.Fatal(err)
	}
	l, err := Open(cfg)
	if err == nil {
		err = l.Replay(cursor, nil)
	}
	if err == nil {
		l.Hold(restart, cursor.Pos)
		err = l.Start(hooks)
	}
	if err != nil {
		t.Fatal(err)
	}
	return l, cursor
}

func realConfig(t testing.TB) Config {
	return Config{FS: vfs.OS, Dir: filepath.Join(t.TempDir(), "active"), ExtentPages: 1024, Primaries: 3, BufferPages: 512}
}

// onSync calls f before each sync of a file.
func onSync(disk *simdisk.Disk, f func() error) {
	disk.SetHook(func(op simdisk.Op) error {
		if op.Kind == simdisk.OpSync {
			return f()
		}
		return nil
	})
}

func TestRealDisk(t *testing.T) {
	cfg := realConfig(t)
	l, cursor := startEmpty(t, cfg, Hooks{})
	want := [][]byte{payloadOf(1, 10), payloadOf(2, 9<<20), {}, payloadOf(4, 5000)}
	for _, payload := range want {
		l.Append(Header{}, payload)
	}
	if err := l.Close(); err != nil {
		t.Fatal(err)
	}

	l, err := Open(cfg)
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	var got [][]byte
	err = l.Replay(cursor, func(r Record) error {
		again, err := l.ReadAt(r.Pos)
		if !bytes.Equal(again.Payload, r.Payload) {
			t.Errorf("ReadAt and Replay differ at %v", r.Pos)
		}
		got = append(got, again.Payload)
		return err
	})
	if err != nil || !slices.EqualFunc(got, want, bytes.Equal) {
		t.Fatalf("replayed %d records, error %v", len(got), err)
	}
}

func TestSizesAroundEveryBoundary(t *testing.T) {
	inRig(t, func(c *Config) { c.ExtentPages, c.Primaries, c.BufferPages = 8, 150, 2 }, func(r *rig) {
		gate := make(chan struct{})
		onSync(r.disk, func() error { <-gate; return nil })
		for size := 2*pageSize - 130; size < 2*pageSize+10; size++ {
			if !r.queue(size) || !r.queue(0) {
				r.t.Fatal("no room")
			}
			if size%50 == 0 {
				gate <- struct{}{}
			}
		}
		close(gate)
		r.reopen()
		if len(r.positions) != 280 {
			r.t.Fatalf("%d records are confirmed", len(r.positions))
		}
		r.must(r.readBack(0))
		if open := r.disk.OpenFiles(); open > maxIdleReaders+1 {
			r.t.Errorf("%d files are open", open)
		}
		r.must(r.log.Close())
		if open := r.disk.OpenFiles(); open != 0 {
			r.t.Errorf("%d files are open after Close", open)
		}
	})
}

func TestIdleMarkIsWrittenOnce(t *testing.T) {
	inRig(t, nil, func(r *rig) {
		wantWrites := func(want uint64) {
			r.t.Helper()
			if got := r.log.Status().Writes; got != want {
				r.t.Fatalf("%d writes, want %d", got, want)
			}
		}
		r.idle()
		wantWrites(0)
		for range 5 {
			r.put(10)
			time.Sleep(idleDelay - time.Millisecond)
		}
		wantWrites(5)
		time.Sleep(time.Hour)
		wantWrites(6)
		r.must(r.log.Close())
		wantWrites(6)
	})
}

func TestNoSyncedPageIsWrittenAgain(t *testing.T) {
	inRig(t, nil, func(r *rig) {
		for range 4 {
			r.put(10, 5000)
			r.switchTo(r.disk.Kill())
			end := r.log.Status().End
			r.disk.SetHook(func(op simdisk.Op) error {
				if op.Kind == simdisk.OpWrite && (op.Offset < end.Offset() || op.Offset%pageSize != 0 || op.Length%pageSize != 0) {
					r.t.Errorf("%+v, although the log was durable up to %v", op, end)
				}
				return nil
			})
			r.must(r.start())
		}
	})
}

func TestStalledDiskBlocksNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := simdisk.New(1)
		slow := make(chan time.Duration, 8)
		l, _ := startEmpty(t, testConfig(disk), Hooks{SlowWrite: func(d time.Duration) { slow <- d }})
		defer l.Close()
		gate := make(chan struct{})
		disk.SetHook(func(simdisk.Op) error { <-gate; return nil })
		room := l.Room()
		l.Append(Header{}, []byte("first"))
		time.Sleep(3 * time.Second)
		l.Append(Header{}, []byte("second"))
		l.Hold(Holder{Kind: Transaction, Name: "t"}, l.End().Pos)
		if s := l.Status(); time.Since(s.WritingSince) != 3*time.Second || s.Room != room-l.Cost(5)-l.Cost(6) {
			t.Errorf("status is %+v", s)
		}
		close(gate)
		if took := <-slow; took != 3*time.Second {
			t.Errorf("the slow write took %v", took)
		}
	})
}

func TestFailedSyncStopsTheLog(t *testing.T) {
	inRig(t, nil, func(r *rig) {
		r.put(10)
		onSync(r.disk, func() error { return simdisk.ErrIO })
		r.queue(10)
		synctest.Wait()
		r.disk.SetHook(func(op simdisk.Op) error { r.t.Errorf("%+v after the failure", op); return nil })
		r.queue(10)
		r.idle()
		wantError(r.t, r.log.Grow(), simdisk.ErrIO)
		wantError(r.t, r.log.Advance(), simdisk.ErrIO)
		wantError(r.t, r.log.Close(), simdisk.ErrIO, "S0000000.LOG", "restart")
		if len(r.failures) != 1 || len(r.positions) != 1 {
			r.t.Errorf("%d records confirmed, failures %v", len(r.positions), r.failures)
		}
	})
}

func TestCloseDoesNotWaitForRoomThatCannotCome(t *testing.T) {
	inRig(t, nil, func(r *rig) {
		r.log.Append(Header{}, make([]byte, 1<<20))
		wantError(r.t, r.log.Close(), ErrNoRoom)
		r.must(r.start())
	})
}

// The clock stands still, or each write to a slow disk would look at the extent's name.
func TestCommitAllocatesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		done := make(chan struct{})
		l, _ := startEmpty(t, realConfig(t), Hooks{Durable: func([]Pos, Cursor) { done <- struct{}{} }})
		defer l.Close()
		head, body := make([]byte, 40), make([]byte, 1000)
		holder := Holder{Kind: Transaction, Name: "t"}
		if allocs := testing.AllocsPerRun(30, func() {
			l.Hold(holder, l.End().Pos)
			l.Append(Header{}, head, body)
			<-done
			l.Release(holder)
		}); allocs != 0 {
			t.Errorf("%v allocations for each commit", allocs)
		}
	})
}

func TestReadAtReadsLittle(t *testing.T) {
	inRig(t, nil, func(r *rig) {
		r.put(100, 1000, 100_000)
		r.must(r.readBack(0))
		var read int64
		r.disk.SetHook(func(op simdisk.Op) error { read += op.Length; return nil })
		r.must(r.readBack(1))
		r.disk.SetHook(nil)
		if read > 101_000+500 {
			r.t.Errorf("read %d bytes", read)
		}
	})
}

func TestReadAtOfAnExtentReusedMeanwhile(t *testing.T) {
	for step := range 3 {
		inRig(t, nil, func(r *rig) {
			r.put(50_000)
			gate, result := make(chan struct{}), make(chan error)
			reads := 0
			r.disk.SetHook(func(op simdisk.Op) error {
				if op.Kind == simdisk.OpRead {
					if reads++; reads == step+1 {
						<-gate
					}
				}
				return nil
			})
			p := r.positions[0]
			go func() {
				_, err := r.log.ReadAt(p)
				result <- err
			}()
			synctest.Wait()
			r.disk.SetHook(nil)
			r.flow(5) // the same file now has a record of the same size in the same place
			close(gate)
			wantError(r.t, <-result, ErrReleased, "S0000000.LOG")
		})
	}
}

func TestScan(t *testing.T) {
	inRig(t, func(c *Config) { c.Retention = Manual }, func(r *rig) {
		random := rand.New(rand.NewPCG(1, 2))
		for range 40 {
			r.put(randomSize(random))
			r.checkpoint()
		}
		r.must(r.log.Advance())
		r.put(10)
		scanAll := func(l *Log) {
			for _, first := range []int{0, 17, 40} {
				for _, from := range []Pos{r.positions[first], r.positions[first] - 1} {
					var got []Pos
					r.must(l.Scan(from, func(rec Record) error { got = append(got, rec.Pos); return r.check(rec) }))
					if !slices.Equal(got, r.positions[first:]) {
						r.t.Fatalf("from %v: %v", from, got)
					}
				}
			}
			enough := errors.New("enough")
			wantError(r.t, l.Scan(0, func(rec Record) error {
				if rec.Index != 1 {
					r.t.Errorf("the scan starts at %d", rec.Index)
				}
				return enough
			}), enough)
		}
		scanAll(r.log)

		r.must(r.log.Close())
		offline, err := Open(r.cfg)
		r.must(err)
		defer offline.Close()
		scanAll(offline)
	})
}

func TestCommittedIndexSurvives(t *testing.T) {
	inRig(t, nil, func(r *rig) {
		r.put(10)
		r.reopen()
		if got := r.log.Committed(); got != AllCommitted {
			r.t.Errorf("committed is %d", got)
		}
		r.log.SetCommitted(1)
		r.put(10)
		r.reopen()
		if got := r.log.Committed(); got != 1 {
			r.t.Errorf("committed is %d", got)
		}
	})
}

func TestCreateRefusesAUsedLog(t *testing.T) {
	inRig(t, nil, func(r *rig) {
		r.must(r.log.Close())
		var err error
		r.cursor, err = Create(r.cfg, FormatVersion) // started, but never written
		r.must(err)
		r.must(r.start())
		r.put(1)
		r.must(r.log.Close())
		_, err = Create(r.cfg, FormatVersion)
		wantError(r.t, err, ErrNotEmpty, "S0000000.LOG")
		r.must(r.start())
	})
}

func TestBadConfiguration(t *testing.T) {
	for word, tweak := range map[string]func(*Config){
		"LogFilePages is 0":       func(c *Config) { c.ExtentPages = 0 },
		"set it back to 64":       func(c *Config) { c.ExtentPages = 128 },
		"LogPrimaryFiles is 1":    func(c *Config) { c.Primaries = 1 },
		"LogSecondaryFiles is -1": func(c *Config) { c.Secondaries = -1 },
		"LogBufferPages is 0":     func(c *Config) { c.BufferPages = 0 },
		"LogPath":                 func(c *Config) { c.Dir = "elsewhere" },
	} {
		r := newRig(t, 1, nil)
		tweak(&r.cfg)
		_, err := Open(r.cfg)
		wantError(t, err, nil, word)
	}
}

// BenchmarkCommit shows group commit on the real disk: compare the rates.
func BenchmarkCommit(b *testing.B) {
	for name, inFlight := range map[string]int{"1 in flight": 1, "64 in flight": 64} {
		b.Run(name, func(b *testing.B) {
			slots := make(chan struct{}, inFlight)
			var l *Log
			l, _ = startEmpty(b, realConfig(b), Hooks{Durable: func(positions []Pos, resume Cursor) {
				l.Hold(restart, resume.Pos)
				for range positions {
					<-slots
				}
			}})
			defer l.Close()
			payload := make([]byte, 1024)
			b.ReportAllocs()
			for b.Loop() {
				slots <- struct{}{}
				l.Append(Header{}, payload)
			}
		})
	}
}
