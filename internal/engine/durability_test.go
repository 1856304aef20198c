package engine_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/engine/config"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/storage/wal"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

// T1
func TestParkedMessagesDoNotPinTheLog(t *testing.T) {
	bubble(t, func(r *rig) {
		const logFulls, extents, extentSize = 20, 5, 256 << 10
		var parked []string
		for i := range logFulls * extents {
			parked = append(parked, fmt.Sprint(i))
			r.Put("IDLE", parked[i])
			r.churn(extentSize)
			if s := r.Status(); len(testkit.Files(r.Disk, "/log/active")) > 3 || s.LogInUse > 100 || s.Log.ExtentsCreated > 0 {
				t.Fatalf("after %d extents the log has %v and is %d%% in use", i, testkit.Files(r.Disk, "/log/active"), s.LogInUse)
			}
		}
		r.Crash()
		r.Holds("IDLE", parked...)
	})
}

// T13
func TestItStartsAfterACutAtEachStepOfTheFirstStart(t *testing.T) {
	for _, maxLogFileSize := range []int64{0, 1 << 20} {
		for cutAt, finished := 1, false; !finished; cutAt++ {
			for seed := range uint64(3) {
				bubble(t, func(r *rig) {
					r.Stop()
					r.Disk = simdisk.New(seed)
					reached := testkit.CutPowerAt(r.Disk, cutAt)
					confirmed := false
					if r.Open() == nil {
						// This one needs a secondary extent.
						s, err := r.Connect(engine.Client{})
						confirmed = err == nil && enginetest.Put(s, "Q", enginetest.Text(strings.Repeat("x", map[bool]int{true: 750 << 10, false: 10}[maxLogFileSize == 0]))) == nil
					}
					if finished = !reached(); finished && !confirmed {
						t.Fatal("the put failed with no cut")
					}
					r.Crash()
					if got := len(r.Drain("Q")); confirmed && got != 1 {
						t.Fatalf("cut at %d: %d messages", cutAt, got)
					}
					r.Put("Q", "works")
				}, func(c *engine.Config) { c.MaxLogFileSize = maxLogFileSize })
			}
		}
	}
}

// T16
func TestNewMessagesNeverOverwriteOldAfterAnInterruptedCheckpoint(t *testing.T) {
	for cutAt, finished := 1, false; !finished; cutAt++ {
		bubble(t, func(r *rig) {
			var want []string
			add := func(n, size int) {
				for range n {
					want = append(want, fmt.Sprint(len(want), strings.Repeat(".", size)))
					r.Put("Q", want[len(want)-1])
				}
			}
			add(5, 100)
			r.Checkpoint()
			add(5, 3000)
			reached := testkit.CutPowerAt(r.Disk, cutAt)
			_ = r.Manager.Recovery().Checkpoint(context.Background())
			finished = !reached()
			r.Crash()
			add(7, 777)
			r.Restart()
			r.Same(r.Drain("Q"), want...)
		})
	}
}

// T17
func TestAConfirmedPutSurvivesAnImmediateCutAtTheDefaults(t *testing.T) {
	bubble(t, func(r *rig) {
		var want []string
		for i := range 20 {
			p, err := r.Session.OpenProducer(context.Background(), "Q")
			r.Must(err)
			want = append(want, fmt.Sprint(i))
			r.Must(enginetest.Await(func(done func(error)) error {
				return p.Put(context.Background(), enginetest.Text(want[i]), func(err error) { r.Disk.PowerCut(); done(err) })
			}))
			r.Crash()
		}
		r.Holds("Q", want...)
	}, func(c *engine.Config) { c.LogFilePages, c.LogBufferPages = 0, 0 })
}

// T23
func TestAConfirmedGetNeverComesBack(t *testing.T) {
	bubble(t, func(r *rig) {
		const rounds = 1000
		r.Fill("Q", rounds+1, func(i int) *message.Message { return enginetest.Text(fmt.Sprint(i)) })
		rng := rand.New(rand.NewPCG(23, 0))
		head, mayBeGone := 0, false
		for range rounds {
			d, m, err := enginetest.Next(r.Session, "Q", engine.ConsumerOptions{})
			r.Must(err)
			if mayBeGone && enginetest.Body(m) == fmt.Sprint(head+1) {
				head++
			}
			r.Same([]string{enginetest.Body(m)}, fmt.Sprint(head))
			tx := r.Session.Begin()
			r.Must(tx.Ack(d, false))
			synctest.Wait()
			testkit.CutPowerAt(r.Disk, 1+rng.IntN(4))
			if mayBeGone = enginetest.Commit(tx) != nil; !mayBeGone {
				head++
			}
			r.Crash()
		}
		if head < rounds/4 {
			t.Errorf("only %d gets were confirmed", head)
		}
	}, func(c *engine.Config) { c.LogFilePages = 32 })
}

func TestEveryCommitTakesOneToTwoWrites(t *testing.T) {
	const write = 5 * time.Millisecond
	bubble(t, func(r *rig) {
		r.Put("Q", "first")
		testkit.SlowSyncs(r.Disk, "", write)
		before := r.Status().Log.Writes
		var putters sync.WaitGroup
		for i := range 32 {
			p, err := r.NewSession("test").OpenProducer(context.Background(), "Q")
			r.Must(err)
			putters.Go(func() {
				for range 50 {
					time.Sleep(time.Duration(1+i) * write / 40)
					began := time.Now()
					if err := enginetest.Send(p, enginetest.Text("m")); err != nil || time.Since(began) < write || time.Since(began) > 2*write {
						t.Errorf("a commit took %v: %v", time.Since(began), err)
					}
				}
			})
		}
		putters.Wait()
		if writes := r.Status().Log.Writes - before; writes > 32*50/3 {
			t.Errorf("1600 commits took %d writes", writes)
		}
	}, func(c *engine.Config) { c.LogFilePages = 4096 })
}

func TestAGetOutsideATransactionHoldsUpNobody(t *testing.T) {
	bubble(t, func(r *rig) {
		r.Put("Q", "a", "b")
		testkit.SlowSyncs(r.Disk, "", time.Second)
		r.Session.Ack([]*engine.Delivery{r.take(r.Session, "Q", "a")}, nil)
		synctest.Wait()
		began := time.Now()
		if r.take(r.NewSession("test"), "Q", "b"); time.Since(began) > 0 {
			t.Error("the second getter waited for the first one's write")
		}
	})
}

func TestAMessageOf100MB(t *testing.T) {
	if testing.Short() {
		t.Skip("copies a gigabyte")
	}
	bubble(t, func(r *rig) {
		r.Define(object.QMgr, "", "MAXMSGL=104857600")
		r.Define(object.QLocal, "Q", "MAXMSGL=104857600")
		body := strings.Repeat("0123456789abcdef", 100<<20/16)
		before := r.Status().Log.Writes
		r.Put("Q", body)
		if writes := r.Status().Log.Writes - before; writes < 50 {
			t.Errorf("100 MiB went through a buffer of 2 MiB in %d writes", writes)
		}
		r.Crash()
		r.Checkpoint()
		r.take(r.Session, "Q", body)
	}, func(c *engine.Config) { c.LogFilePages, c.LogBufferPages, c.LogSecondaryFiles = 0, 0, 6 })
}

func TestCheckpointTriggers(t *testing.T) {
	small := func(i int) *message.Message { return enginetest.Text("m") }
	for name, c := range map[string]struct {
		work func(r *rig)
		want uint64
	}{
		"too few records": {func(r *rig) { r.Fill("Q", 49_000, small) }, 0},
		"record count":    {func(r *rig) { r.Fill("Q", 50_000, small) }, 1},
		"time":            {func(r *rig) { r.Fill("Q", 100, small); time.Sleep(31 * time.Minute) }, 1},
		"time, when idle": {func(r *rig) { r.Fill("Q", 10, small); time.Sleep(24 * time.Hour) }, 0},
		"primaries":       {func(r *rig) { r.churn(14 << 20) }, 1},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(r *rig) {
				// So that puts share their writes. A page for each would use up the primaries.
				testkit.SlowSyncs(r.Disk, "/log", time.Microsecond)
				c.work(r)
				time.Sleep(time.Second / 4) // on the bubble's clock, for the rests that a checkpoint takes
				synctest.Wait()
				if got := r.Status().Checkpoints; got != c.want {
					t.Errorf("%d checkpoints, want %d", got, c.want)
				}
			}, func(c *engine.Config) { c.LogFilePages, c.LogBufferPages = 0, 0 })
		})
	}
}

func TestAPassingMessageTouchesNoQueueFile(t *testing.T) {
	bubble(t, func(r *rig) {
		r.churn(64 << 10)
		r.Restart()
		r.Same(testkit.Files(r.Disk, "/data/queues"))
	})
}

func TestRestartReportsItsPhases(t *testing.T) {
	var phases []string
	var last engine.Progress
	bubble(t, func(r *rig) {
		r.Put("Q", "a", "b")
		r.Crash()
		r.Same(phases, string(engine.PhaseCreate), string(config.PhaseLoad), string(config.PhaseReplay), string(config.PhaseResolve))
		if last.Records != 3 {
			t.Errorf("replayed %d records", last.Records)
		}
		if r.Restart(); last.Records != 0 {
			t.Errorf("replayed %d records after a clean stop", last.Records)
		}
	}, func(c *engine.Config) {
		c.Progress = func(p engine.Progress) { phases, last = append(phases, string(p.Phase)), p }
	})
}

func TestAFailedLogSyncStopsTheQueueManager(t *testing.T) {
	bubble(t, func(r *rig) {
		r.Put("Q", "confirmed")
		var syncs atomic.Int32
		r.Disk.SetHook(func(op simdisk.Op) error {
			if op.Kind == simdisk.OpSync && syncs.Add(1) == 1 {
				return simdisk.ErrIO
			}
			return nil
		})
		r.WantReason(enginetest.Put(r.Session, "Q", enginetest.Text("in doubt")), reason.OutcomeUnknown)
		<-r.Done()
		r.WantReason(enginetest.Put(r.Session, "Q", enginetest.Text("refused")), reason.QMgrNotAvailable)
		if err := r.Close(context.Background()); !errors.Is(err, simdisk.ErrIO) || syncs.Load() != 1 || len(r.ErrorLog.Find("AMQ7017")) != 1 {
			t.Errorf("Close gave %v after %d syncs", err, syncs.Load())
		}
		r.Crash()
		r.take(r.Session, "Q", "confirmed")
	})
}

func TestADamagedLogRefusesToStart(t *testing.T) {
	bubble(t, func(r *rig) {
		r.Put("Q", "a", "b", "c")
		r.Disk = r.Disk.PowerCut()
		_ = r.Close(context.Background())
		testkit.FlipBit(r.TB, r.Disk, "/log/active/S0000000.LOG", 2*vfs.PageSize+70)
		if err := r.Open(); !errors.Is(err, wal.ErrDamaged) || !strings.Contains(err.Error(), "/log/active/S0000000.LOG, offset 8192") {
			t.Fatalf("got %v", err)
		}
	})
}

func TestEitherManifestIsEnoughAndNoneIsRefused(t *testing.T) {
	bubble(t, func(r *rig) {
		r.Put("Q", "a")
		for _, name := range []string{"/data/manifest.1", "/data/manifest.2", "/data/manifest.1"} {
			r.Stop()
			testkit.FlipBit(r.TB, r.Disk, name, 40)
			r.Start()
			r.Holds("Q", "a")
		}
		r.Stop()
		before := slices.Concat(testkit.Files(r.Disk, "/data/queues"), testkit.Files(r.Disk, "/log/active"))
		r.Must(errors.Join(r.Disk.Remove("/data/manifest.1"), r.Disk.Remove("/data/manifest.2")))
		if err := r.Open(); err == nil || !strings.Contains(err.Error(), "manifest.1") {
			t.Fatalf("got %v", err)
		}
		r.Same(slices.Concat(testkit.Files(r.Disk, "/data/queues"), testkit.Files(r.Disk, "/log/active")), before...)
	})
}

func TestASecondOpenIsRefused(t *testing.T) {
	bubble(t, func(r *rig) {
		for _, dataDir := range []string{"/data", "/other"} {
			config := r.Config
			config.DataDir = dataDir
			if _, err := engine.Open(context.Background(), config); !errors.Is(err, vfs.ErrLocked) {
				t.Errorf("%s: got %v", dataDir, err)
			}
		}
	})
}

func TestManyShallowQueuesShareAFile(t *testing.T) {
	bubble(t, func(r *rig) {
		for i := range 200 {
			r.Put(fmt.Sprint("Q", i), fmt.Sprint(i))
		}
		r.Restart()
		if files := testkit.Files(r.Disk, "/data/queues"); len(files) != 1 {
			t.Errorf("files %v", files)
		}
		r.Holds("Q137", "137")
	}, func(c *engine.Config) { c.LogFilePages = 0 })
}

func TestOddNamesStayInsideTheQueuesFolder(t *testing.T) {
	bubble(t, func(r *rig) {
		names := []string{"..", "../../x", "a/b", "A/B", "shared", strings.Repeat("é", 127), "ORDERS.EU"}
		for _, name := range names {
			r.Define(object.QLocal, name)
			r.Put(name, name)
		}
		r.Restart()
		for _, name := range names {
			r.Holds(name, name)
		}
		files := testkit.Files(r.Disk, "/data/queues")
		if len(files) != len(names) || slices.ContainsFunc(files, func(f string) bool { return strings.Count(f, "/") != 4 || len(f) > 160 }) ||
			!slices.ContainsFunc(files, func(f string) bool { return strings.Contains(f, "/ORDERS.EU") }) {
			t.Errorf("files %v", files)
		}
	})
}
