package wal

import (
	"errors"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/testkit"
)

var (
	seeds     = flag.Uint64("wal.seeds", 60, "how many seeds the random tests run")
	firstSeed = flag.Uint64("wal.seed", 0, "the first seed of TestRandomCrashes")
)

type crash int

const (
	powerCut crash = iota
	kill
	ioError // a write or sync fails, and the process ends
	crashKinds
)

// crashAt arranges a crash at the nth operation from now. The function that it
// returns crashes at once if that has not come, and moves r to what is left.
func (r *rig) crashAt(n int, kind crash, also func(simdisk.Op) error) (finish func() (reached bool)) {
	disk := r.disk
	end := disk.Kill
	if kind == powerCut {
		end = disk.PowerCut
	}
	var count atomic.Int64
	disk.SetHook(func(op simdisk.Op) error {
		if count.Add(1) == int64(n)+1 {
			if kind == ioError {
				return simdisk.ErrIO
			}
			end()
		}
		if also != nil {
			return also(op)
		}
		return nil
	})
	return func() bool {
		reached := count.Load() > int64(n)
		r.switchTo(end())
		return reached
	}
}

func injected(err error) bool {
	return errors.Is(err, simdisk.ErrPowerCut) || errors.Is(err, simdisk.ErrIO)
}

func randomSize(random *rand.Rand) int {
	switch random.IntN(10) {
	case 0:
		return random.IntN(300_000)
	case 1, 2:
		return max(0, random.IntN(9)*pageSize-random.IntN(2*(frameHeaderSize+recordHeaderSize)))
	case 3:
		return random.IntN(20_000)
	}
	return random.IntN(300)
}

func (r *rig) randomWork(random *rand.Rand) {
	for range 40 {
		// Errors are expected: the log may be full, or the disk gone.
		switch random.IntN(24) {
		case 0, 1, 2, 3:
			r.checkpoint()
		case 4:
			r.idle()
		case 5:
			_ = r.log.Grow()
		case 6:
			_, _ = r.log.Reduce(math.MaxInt32, 0)
		case 7:
			_ = r.log.Advance()
		case 8:
			_ = r.log.MarkArchivedThrough(r.log.Status().Current - 1)
		case 9, 10, 11, 12:
			time.Sleep(time.Duration(random.Int64N(int64(slowSync / 2))))
			synctest.Wait()
		case 13, 14:
			if r.log.Borrow() {
				r.queue(randomSize(random))
				r.log.WriteNow()
				r.log.Return()
			}
		default:
			r.queue(randomSize(random))
		}
	}
	for synctest.Wait(); !r.log.Status().WritingSince.IsZero() && r.log.Status().Failure == nil || r.log.Preparing(); synctest.Wait() {
		time.Sleep(slowSync)
	}
	time.Sleep(4 * slowSync) // for a failure to be reported
	synctest.Wait()
}

// slowly has writes and syncs take random times, so that they overlap and overtake each other.
func slowly(seed uint64, next func(simdisk.Op) error) func(simdisk.Op) error {
	var ops atomic.Uint64
	return func(op simdisk.Op) error {
		if op.Kind == simdisk.OpWrite || op.Kind == simdisk.OpSync {
			time.Sleep(time.Duration(rand.NewPCG(seed, ops.Add(1)).Uint64() % uint64(slowSync)))
		}
		if next != nil {
			return next(op)
		}
		return nil
	}
}

// randomCrashes returns the first breach of the log's promises. sabotage, if
// not nil, sees each operation.
func randomCrashes(t *testing.T, seed uint64, sabotage func(simdisk.Op) error) (err error) {
	synctest.Test(t, func(t *testing.T) {
		random := rand.New(rand.NewPCG(seed, 0))
		r := newRig(t, seed, func(c *Config) { c.Retention = []Retention{Circular, Circular, Manual, Automatic, Archive}[seed%5] })
		defer r.close()
		if seed%2 == 1 {
			sabotage = slowly(seed, sabotage)
		}
		for range 12 {
			r.cfg.Primaries, r.cfg.BufferPages = 2+random.IntN(3), []int{1, 3, 8, 100}[random.IntN(4)]
			finish := r.crashAt(random.IntN(1+random.IntN(300)), crash(random.IntN(int(crashKinds))), sabotage)
			if err = r.start(); err == nil {
				r.randomWork(random)
				if len(r.failures) == 0 && len(r.positions) < len(r.sizes) {
					err = errors.New("a record that had room was not written")
				}
			}
			if err != nil && !injected(err) {
				return
			}
			if random.IntN(8) == 0 {
				r.close()
			}
			finish()
		}
		if err = r.start(); err == nil {
			err = r.readBack(r.saved)
		}
	})
	return err
}

func TestRandomCrashes(t *testing.T) {
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		if err := randomCrashes(t, seed, nil); err != nil {
			t.Fatalf("-wal.seed=%d: %v", seed, err)
		}
	}
}

func TestRandomCrashesNoticeAMissingSync(t *testing.T) {
	var headerWritten atomic.Bool
	for name, skip := range map[string]func(simdisk.Op) bool{
		"file":   func(op simdisk.Op) bool { return op.Kind == simdisk.OpSync },
		"folder": func(op simdisk.Op) bool { return op.Kind == simdisk.OpSyncDir },
		"header": func(op simdisk.Op) bool {
			return headerWritten.Swap(op.Kind == simdisk.OpWrite && op.Offset == 0) && op.Kind == simdisk.OpSync
		},
	} {
		t.Run(name, func(t *testing.T) {
			testkit.Check(t, testkit.FindFailure(200, testkit.Matches(ErrDamaged, errWrongRecords), func(seed int) error {
				return randomCrashes(t, uint64(seed), func(op simdisk.Op) error {
					if skip(op) {
						return simdisk.ErrSkip
					}
					return nil
				})
			}))
		})
	}
}

// atEveryStep runs test with each kind of crash at each operation, until it
// reports that the crash came too late to interrupt it.
func atEveryStep(t *testing.T, test func(t *testing.T, seed uint64, step int, kind crash) (reached bool)) {
	for kind := range crashKinds {
		for step, reached := 0, true; reached && !t.Failed(); step++ {
			for seed := range uint64(2) {
				synctest.Test(t, func(t *testing.T) {
					t.Cleanup(func() {
						if t.Failed() {
							t.Logf("crash of kind %d at step %d, seed %d", kind, step, seed)
						}
					})
					reached = test(t, seed+uint64(step)*2, step, kind)
				})
			}
		}
	}
}

func TestCreateCanBeRepeatedAfterAnyCrash(t *testing.T) {
	atEveryStep(t, func(t *testing.T, seed uint64, step int, kind crash) bool {
		r := &rig{t: t, disk: simdisk.New(seed)}
		defer r.close()
		r.cfg = testConfig(r.disk)
		reached := false
		for range 2 {
			finish := r.crashAt(step, kind, nil)
			if _, err := Create(r.cfg, FormatVersion); err != nil && !injected(err) {
				t.Fatal(err)
			}
			reached = finish() || reached
			r.cfg.StoreID[0]++
		}
		var err error
		r.cursor, err = Create(r.cfg, FormatVersion)
		r.must(err)
		r.switchTo(r.disk.PowerCut())
		r.must(r.start())
		r.put(100)
		r.wantFiles("S0 S1 S2")
		return reached
	})
}

func TestCrashAtEveryStepOfReuse(t *testing.T) {
	for _, retention := range []Retention{Circular, Automatic} {
		t.Run(fmt.Sprint("retention ", retention), func(t *testing.T) {
			atEveryStep(t, func(t *testing.T, seed uint64, step int, kind crash) bool {
				r := newRig(t, seed, func(c *Config) { c.Retention, c.ExtentPages = retention, 16 })
				defer r.close()
				r.must(r.start())
				r.put(70_000, 60_000)
				r.disk.SetCapacity(r.disk.Used())
				finish := r.crashAt(step, kind, nil)
				r.checkpoint()
				r.queue(70_000)
				synctest.Wait()
				reached := finish()

				r.must(r.start())
				r.checkpoint()
				r.put(80_000)
				r.switchTo(r.disk.PowerCut())
				r.must(r.start())
				r.must(r.readBack(r.saved))
				r.checkpoint()
				n := r.log.Status().Current
				r.wantFiles(fmt.Sprintf("S%d S%d S%d", n, n+1, n+2))
				return reached
			})
		})
	}
}

// The last frame is in the cache only, or is confirmed; either way a restart
// that is itself interrupted loses nothing, and one that ends keeps what it saw.
func TestCrashAtEveryStepOfRestart(t *testing.T) {
	for name, syncResult := range map[string]error{"confirmed": nil, "unsynced": simdisk.ErrPowerCut, "sync failed": simdisk.ErrIO} {
		t.Run(name, func(t *testing.T) {
			atEveryStep(t, func(t *testing.T, seed uint64, step int, kind crash) bool {
				r := newRig(t, seed, func(c *Config) { c.ExtentPages = 16 })
				defer r.close()
				r.must(r.start())
				r.put(100, 9000)
				r.disk.SetHook(func(op simdisk.Op) error {
					if op.Kind != simdisk.OpSync {
						return nil
					}
					if errors.Is(syncResult, simdisk.ErrPowerCut) {
						r.disk.Kill()
					}
					return syncResult
				})
				r.queue(20_000)
				synctest.Wait()
				r.switchTo(r.disk.Kill())

				finish := r.crashAt(step, kind, nil)
				if err := r.start(); err != nil && !injected(err) {
					t.Fatal(err)
				} else if err == nil && len(r.positions) != 3 {
					t.Fatal("the frame in the cache was not replayed")
				}
				reached := finish()
				r.switchTo(r.disk.PowerCut())
				r.must(r.start())
				r.must(r.readBack(0))
				return reached
			})
		})
	}
}

func TestSplitRecordCutShortIsDroppedByEveryReplay(t *testing.T) {
	atEveryStep(t, func(t *testing.T, seed uint64, step int, kind crash) bool {
		r := newRig(t, seed, func(c *Config) { c.ExtentPages = 16 })
		defer r.close()
		r.must(r.start())
		r.put(100)
		finish := r.crashAt(step, kind, nil)
		r.queue(90_000)
		synctest.Wait()
		reached := finish()
		for range 2 {
			r.must(r.start())
			r.put(5000)
			r.switchTo(r.disk.PowerCut())
		}
		r.must(r.start())
		r.must(r.readBack(0))
		return reached
	})
}
