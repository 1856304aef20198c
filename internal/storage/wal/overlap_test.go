package wal

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
)

const slowSync = 4 * time.Millisecond

// learnSlowDisk has the log find that its writes take slowSync.
func (r *rig) learnSlowDisk() {
	onSync(r.disk, func() error { time.Sleep(slowSync); return nil })
	for range 30 {
		r.queue(10)
		time.Sleep(slowSync)
		synctest.Wait()
		r.checkpoint()
	}
}

// inFlight starts a write for each of n records, and returns the means to end each one's sync.
func (r *rig) inFlight(n int) []chan error {
	r.t.Helper()
	entered := make(chan chan error, maxFlights+1)
	onSync(r.disk, func() error {
		result := make(chan error, 1)
		entered <- result
		return <-result
	})
	var syncs []chan error
	for range n {
		r.queue(5000)
		time.Sleep(slowSync / maxFlights)
		if synctest.Wait(); len(entered) > 0 {
			syncs = append(syncs, <-entered)
		}
	}
	r.disk.SetHook(nil)
	return syncs
}

func end(syncs []chan error, err error) {
	for _, result := range syncs {
		result <- err
	}
	synctest.Wait()
}

func (r *rig) wantUnconfirmed(n int) {
	r.t.Helper()
	if got := len(r.sizes) - len(r.positions); got != n {
		r.t.Fatalf("%d records are unconfirmed, want %d", got, n)
	}
}

// withOverlap gives test a log on a slow disk, and three writes in flight.
func withOverlap(t *testing.T, test func(r *rig, syncs []chan error)) {
	inRig(t, nil, func(r *rig) {
		r.learnSlowDisk()
		syncs := r.inFlight(3)
		if len(syncs) != 3 {
			r.t.Fatalf("%d writes are in flight", len(syncs))
		}
		test(r, syncs)
	})
}

func TestAWriteIsConfirmedOnlyAfterAllBeforeIt(t *testing.T) {
	withOverlap(t, func(r *rig, syncs []chan error) {
		began := r.log.Status().WritingSince
		end(syncs[2:], nil)
		r.wantUnconfirmed(3)
		end(syncs[:1], nil)
		r.wantUnconfirmed(2)
		if since := r.log.Status().WritingSince; since.Sub(began) != slowSync/maxFlights {
			r.t.Errorf("writing since %v, and before that since %v", since, began)
		}
		end(syncs[1:2], nil)
		r.wantUnconfirmed(0)
		r.must(r.log.Close())
		if open := r.disk.OpenFiles(); open != 0 {
			r.t.Errorf("%d files are open after Close", open)
		}
	})
}

// The last sync loses the pages of the first write too, whose own sync must then not pass.
func TestAFailedSyncFailsEveryWriteInFlight(t *testing.T) {
	withOverlap(t, func(r *rig, syncs []chan error) {
		end(syncs[2:], simdisk.ErrIO)
		end(syncs[:2], nil)
		r.wantUnconfirmed(3)
		if len(r.failures) != 1 {
			r.t.Fatalf("failures: %v", r.failures)
		}

		// All three are in the cache alone, so the start must write each again.
		r.switchTo(r.disk.Kill())
		all := len(r.sizes)
		r.must(r.start())
		r.switchTo(r.disk.PowerCut())
		if r.must(r.start()); len(r.positions) != all {
			r.t.Errorf("%d of %d records are there", len(r.positions), all)
		}
	})
}

// The rows for overlapping writes of the table in docs/internals/format-log.md.
func TestEndOfLogOrDamageAmongOverlappingWrites(t *testing.T) {
	for lost := range 3 {
		t.Run(fmt.Sprint("write ", lost, " is lost"), func(t *testing.T) {
			withOverlap(t, func(r *rig, syncs []chan error) {
				end(syncs, nil)
				r.switchTo(r.disk.PowerCut())
				kept := len(r.positions) - 3 + lost
				r.overwrite(r.frameOf(kept), zeros[:2*pageSize])
				r.lose(kept)
				if r.must(r.start()); len(r.positions) != kept || r.log.Status().TornTail != (lost < 2) {
					r.t.Fatalf("replayed %d records, want %d: %+v", len(r.positions), kept, r.log.Status())
				}
				// This frame and the start's mark end just where one that was left behind begins.
				r.put(10)
				r.switchTo(r.disk.PowerCut())
				if r.must(r.start()); len(r.positions) != kept+1 {
					r.t.Fatalf("replayed %d records, want %d", len(r.positions), kept+1)
				}
			})
		})
	}
	t.Run("a frame that began after the lost one's sync", func(t *testing.T) {
		withOverlap(t, func(r *rig, syncs []chan error) {
			end(syncs[:1], nil)
			end(append(r.inFlight(1), syncs[1:]...), nil)
			r.switchTo(r.disk.PowerCut())
			r.flip(r.frameOf(len(r.positions) - 4))
			wantError(r.t, r.start(), ErrDamaged, "had been confirmed")
		})
	})
}

func TestWritesThatGoAlone(t *testing.T) {
	for name, prepare := range map[string]func(*rig){
		"in an extent of version 1": func(r *rig) {
			r.log.SetVersion(1)
			r.flow(3)
			r.learnSlowDisk()
		},
		"on a fast disk": func(r *rig) { r.put(10, 10) },
		"the first of an epoch": func(r *rig) {
			r.reopen()
			r.log.writer.overlap.pace.alone = slowSync
		},
		"the last of an extent": func(r *rig) {
			r.learnSlowDisk()
			r.disk.SetHook(nil)
			for r.log.Status().End.Offset() < r.cfg.extentSize()-2*pageSize {
				r.put(10)
			}
			r.log.writer.overlap.pace.alone = slowSync
		},
	} {
		t.Run(name, func(t *testing.T) {
			inRig(t, nil, func(r *rig) {
				prepare(r)
				syncs := r.inFlight(3)
				if end(syncs, nil); len(syncs) != 1 {
					r.t.Errorf("%d writes were in flight", len(syncs))
				}
				r.wantUnconfirmed(0)
			})
		})
	}
}

func TestAnExtentDeletedUnderOverlappingWritesIsPutBackWithThemAll(t *testing.T) {
	inRig(t, nil, func(r *rig) {
		r.learnSlowDisk()
		time.Sleep(nameCheckInterval)
		syncs := r.inFlight(1)
		gate := make(chan struct{})
		var held atomic.Bool
		r.disk.SetHook(func(op simdisk.Op) error {
			if op.Kind == simdisk.OpWrite && !held.Swap(true) {
				<-gate
			}
			return nil
		})
		r.queue(5000)
		synctest.Wait()
		r.remove(r.log.Status().Current)
		end(syncs, nil)
		close(gate)
		synctest.Wait()
		r.wantUnconfirmed(0)
		r.switchTo(r.disk.PowerCut())
		r.must(r.start())
	})
}

// commitTimes returns the times of the commits of clients that pause for different times,
// once the log has got to know the disk.
func commitTimes(t *testing.T, clients int, syncFile func()) (times []time.Duration, writes uint64) {
	const learning, commits = 30, 60
	disk := simdisk.New(1)
	var mu sync.Mutex
	var waiting []chan struct{}
	cfg := testConfig(disk)
	cfg.ExtentPages = 1024
	l, _ := startEmpty(t, cfg, Hooks{Durable: func(positions []Pos, _ Cursor) {
		mu.Lock()
		defer mu.Unlock()
		for range positions {
			close(waiting[0])
			waiting = waiting[1:]
		}
	}})
	defer l.Close()
	onSync(disk, func() error { syncFile(); return nil })

	var group sync.WaitGroup
	for i := range clients {
		group.Go(func() {
			for n := range learning + commits {
				time.Sleep(time.Duration(i) * slowSync / time.Duration(clients))
				began, done := time.Now(), make(chan struct{})
				mu.Lock()
				waiting = append(waiting, done)
				l.Append(Header{}, []byte("commit"))
				mu.Unlock()
				<-done
				if mu.Lock(); n >= learning {
					times = append(times, time.Since(began))
				}
				mu.Unlock()
			}
		})
	}
	group.Wait()
	return times, l.Status().Writes
}

func TestCommitTimeOnASlowDisk(t *testing.T) {
	const clients = 32
	for name, disk := range map[string]struct {
		serial  bool
		longest time.Duration
	}{"that overlaps syncs": {false, slowSync + slowSync/maxFlights}, "that takes them in turn": {true, 2 * slowSync}} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				oneAtATime := make(chan struct{}, 1)
				times, writes := commitTimes(t, clients, func() {
					if disk.serial {
						oneAtATime <- struct{}{}
						defer func() { <-oneAtATime }()
					}
					time.Sleep(slowSync)
				})
				for _, took := range times {
					if took < slowSync || took > disk.longest {
						t.Fatalf("a commit took %v", took)
					}
				}
				if writes > uint64(len(times))/3 {
					t.Errorf("%d commits took %d writes", len(times), writes)
				}
			})
		})
	}
}

// Behind a seal nothing would ever overwrite them.
func TestSurveyFindsNoRecordThatAStartHasDropped(t *testing.T) {
	withOverlap(t, func(r *rig, syncs []chan error) {
		end(syncs, nil)
		r.switchTo(r.disk.PowerCut())
		kept := len(r.positions) - 3
		r.overwrite(r.frameOf(kept), zeros[:2*pageSize])
		r.lose(kept)
		r.must(r.start())
		r.put(10)
		seal := r.log.Status().End
		r.must(r.log.Advance())
		r.put(20, 30)
		r.must(r.log.Close())
		r.flip(seal)

		l, err := Inspect(r.cfg)
		r.must(err)
		defer l.Close()
		faults := 0
		if r.must(l.Survey(r.cursor, r.check, func(*DamageError) { faults++ })); faults != 1 {
			r.t.Errorf("%d faults", faults)
		}
	})
}
