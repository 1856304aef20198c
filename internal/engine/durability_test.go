package engine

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
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/storage/wal"
)

// T1
func TestParkedMessagesDoNotPinTheLog(t *testing.T) {
	bubble(t, func(r *rig) {
		const logFulls, extents, extentSize = 20, 5, 256 << 10
		var parked []string
		for i := range logFulls * extents {
			parked = append(parked, fmt.Sprint(i))
			r.put("IDLE", parked[i])
			r.churn(extentSize)
			if s := r.Status(); len(r.files("/log/active")) > 3 || s.LogInUse > 100 || s.Log.ExtentsCreated > 0 {
				t.Fatalf("after %d extents the log has %v and is %d%% in use", i, r.files("/log/active"), s.LogInUse)
			}
		}
		r.crash()
		r.expect("IDLE", parked...)
	})
}

// T13
func TestItStartsAfterACutAtEachStepOfTheFirstStart(t *testing.T) {
	for _, maxLogFileSize := range []int64{0, 1 << 20} {
		for cutAt, finished := 1, false; !finished; cutAt++ {
			for seed := range uint64(3) {
				bubble(t, func(r *rig) {
					r.stop()
					r.disk = simdisk.New(seed)
					reached := r.cutPowerAt(cutAt)
					confirmed := false
					if r.open() == nil {
						// This one needs a secondary extent.
						s, err := r.Connect(Client{})
						confirmed = err == nil && putOn(s, "Q", text(strings.Repeat("x", map[bool]int{true: 750 << 10, false: 10}[maxLogFileSize == 0]))) == nil
					}
					if finished = !reached(); finished && !confirmed {
						t.Fatal("the put failed with no cut")
					}
					r.crash()
					if got := len(r.drain("Q")); confirmed && got != 1 {
						t.Fatalf("cut at %d: %d messages", cutAt, got)
					}
					r.put("Q", "works")
				}, func(c *Config) { c.MaxLogFileSize = maxLogFileSize })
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
					r.put("Q", want[len(want)-1])
				}
			}
			add(5, 100)
			r.checkpoint()
			add(5, 3000)
			reached := r.cutPowerAt(cutAt)
			_ = r.Checkpoint(context.Background())
			finished = !reached()
			r.crash()
			add(7, 777)
			r.restart()
			r.same(r.drain("Q"), want...)
		})
	}
}

// T17
func TestAConfirmedPutSurvivesAnImmediateCutAtTheDefaults(t *testing.T) {
	bubble(t, func(r *rig) {
		var want []string
		for i := range 20 {
			p, err := r.s.OpenProducer(context.Background(), "Q")
			r.must(err)
			want = append(want, fmt.Sprint(i))
			r.must(await(func(done func(error)) error {
				return p.Put(context.Background(), text(want[i]), func(err error) { r.disk.PowerCut(); done(err) })
			}))
			r.crash()
		}
		r.expect("Q", want...)
	}, func(c *Config) { c.LogFilePages, c.LogBufferPages = 0, 0 })
}

// T23
func TestAConfirmedGetNeverComesBack(t *testing.T) {
	bubble(t, func(r *rig) {
		const rounds = 1000
		r.fill("Q", rounds+1, func(i int) *message.Message { return text(fmt.Sprint(i)) })
		rng := rand.New(rand.NewPCG(23, 0))
		head, mayBeGone := 0, false
		for range rounds {
			d, m, err := next(r.s, "Q", ConsumerOptions{})
			r.must(err)
			if mayBeGone && bodyOf(m) == fmt.Sprint(head+1) {
				head++
			}
			r.same([]string{bodyOf(m)}, fmt.Sprint(head))
			tx := r.s.Begin()
			r.must(tx.Ack(d, false))
			synctest.Wait()
			r.cutPowerAt(1 + rng.IntN(4))
			if mayBeGone = commit(tx) != nil; !mayBeGone {
				head++
			}
			r.crash()
		}
		if head < rounds/4 {
			t.Errorf("only %d gets were confirmed", head)
		}
	}, func(c *Config) { c.LogFilePages = 32 })
}

func TestEveryCommitTakesOneToTwoWrites(t *testing.T) {
	const write = 5 * time.Millisecond
	bubble(t, func(r *rig) {
		r.put("Q", "first")
		r.slowSyncs(write)
		before := r.Status().Log.Writes
		var putters sync.WaitGroup
		for i := range 8 {
			p, err := r.connect().OpenProducer(context.Background(), "Q")
			r.must(err)
			putters.Go(func() {
				for range 50 {
					time.Sleep(time.Duration(1+i) * write / 10)
					began := time.Now()
					if err := putWith(p, text("m")); err != nil || time.Since(began) < write || time.Since(began) > 2*write {
						t.Errorf("a commit took %v: %v", time.Since(began), err)
					}
				}
			})
		}
		putters.Wait()
		if writes := r.Status().Log.Writes - before; writes > 8*50/3 {
			t.Errorf("400 commits took %d writes", writes)
		}
	}, func(c *Config) { c.LogFilePages = 4096 })
}

func TestAGetOutsideATransactionHoldsUpNobody(t *testing.T) {
	bubble(t, func(r *rig) {
		r.put("Q", "a", "b")
		r.slowSyncs(time.Second)
		r.s.Ack([]*Delivery{r.take(r.s, "Q", "a")}, nil)
		synctest.Wait()
		began := time.Now()
		if r.take(r.connect(), "Q", "b"); time.Since(began) > 0 {
			t.Error("the second getter waited for the first one's write")
		}
	})
}

func TestAMessageOf100MB(t *testing.T) {
	if testing.Short() {
		t.Skip("copies a gigabyte")
	}
	bubble(t, func(r *rig) {
		r.define(object.QMgr, "", "MAXMSGL=104857600")
		r.define(object.QLocal, "Q", "MAXMSGL=104857600")
		body := strings.Repeat("0123456789abcdef", 100<<20/16)
		before := r.Status().Log.Writes
		r.put("Q", body)
		if writes := r.Status().Log.Writes - before; writes < 50 {
			t.Errorf("100 MiB went through a buffer of 2 MiB in %d writes", writes)
		}
		r.crash()
		r.checkpoint()
		r.take(r.s, "Q", body)
	}, func(c *Config) { c.LogFilePages, c.LogBufferPages, c.LogSecondaryFiles = 0, 0, 6 })
}

func TestCheckpointTriggers(t *testing.T) {
	small := func(i int) *message.Message { return text("m") }
	for name, c := range map[string]struct {
		work func(r *rig)
		want uint64
	}{
		"too few records": {func(r *rig) { r.fill("Q", 49_000, small) }, 0},
		"record count":    {func(r *rig) { r.fill("Q", 50_000, small) }, 1},
		"time":            {func(r *rig) { r.fill("Q", 100, small); time.Sleep(31 * time.Minute) }, 1},
		"time, when idle": {func(r *rig) { r.fill("Q", 10, small); time.Sleep(24 * time.Hour) }, 0},
		"primaries":       {func(r *rig) { r.churn(14 << 20) }, 1},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(r *rig) {
				c.work(r)
				synctest.Wait()
				if got := r.Status().Checkpoints; got != c.want {
					t.Errorf("%d checkpoints, want %d", got, c.want)
				}
			}, func(c *Config) { c.LogFilePages, c.LogBufferPages = 0, 0 })
		})
	}
}

func TestAPassingMessageTouchesNoQueueFile(t *testing.T) {
	bubble(t, func(r *rig) {
		r.churn(64 << 10)
		r.restart()
		r.same(r.files("/data/queues"))
	})
}

func TestRestartReportsItsPhases(t *testing.T) {
	var phases []string
	var last Progress
	bubble(t, func(r *rig) {
		r.put("Q", "a", "b")
		r.crash()
		r.same(phases, string(PhaseCreate), string(PhaseLoad), string(PhaseReplay), string(PhaseResolve))
		if last.Records != 3 {
			t.Errorf("replayed %d records", last.Records)
		}
		if r.restart(); last.Records != 0 {
			t.Errorf("replayed %d records after a clean stop", last.Records)
		}
	}, func(c *Config) {
		c.Progress = func(p Progress) { phases, last = append(phases, string(p.Phase)), p }
	})
}

func TestAFailedLogSyncStopsTheQueueManager(t *testing.T) {
	bubble(t, func(r *rig) {
		r.put("Q", "confirmed")
		var syncs atomic.Int32
		r.disk.SetHook(func(op simdisk.Op) error {
			if op.Kind == simdisk.OpSync && syncs.Add(1) == 1 {
				return simdisk.ErrIO
			}
			return nil
		})
		r.wantReason(putOn(r.s, "Q", text("in doubt")), reason.OutcomeUnknown)
		<-r.Done()
		r.wantReason(putOn(r.s, "Q", text("refused")), reason.QMgrNotAvailable)
		if err := r.Close(context.Background()); !errors.Is(err, simdisk.ErrIO) || syncs.Load() != 1 || len(r.said("AMQ7017")) != 1 {
			t.Errorf("Close gave %v after %d syncs", err, syncs.Load())
		}
		r.crash()
		r.take(r.s, "Q", "confirmed")
	})
}

func TestADamagedLogRefusesToStart(t *testing.T) {
	bubble(t, func(r *rig) {
		r.put("Q", "a", "b", "c")
		r.disk = r.disk.PowerCut()
		_ = r.Close(context.Background())
		r.flip("/log/active/S0000000.LOG", 2*vfs.PageSize+70)
		if err := r.open(); !errors.Is(err, wal.ErrDamaged) || !strings.Contains(err.Error(), "/log/active/S0000000.LOG, offset 8192") {
			t.Fatalf("got %v", err)
		}
	})
}

func TestEitherManifestIsEnoughAndNoneIsRefused(t *testing.T) {
	bubble(t, func(r *rig) {
		r.put("Q", "a")
		for _, name := range []string{"/data/manifest.1", "/data/manifest.2", "/data/manifest.1"} {
			r.stop()
			r.flip(name, 40)
			r.start()
			r.expect("Q", "a")
		}
		r.stop()
		before := slices.Concat(r.files("/data/queues"), r.files("/log/active"))
		r.must(errors.Join(r.disk.Remove("/data/manifest.1"), r.disk.Remove("/data/manifest.2")))
		if err := r.open(); err == nil || !strings.Contains(err.Error(), "manifest.1") {
			t.Fatalf("got %v", err)
		}
		r.same(slices.Concat(r.files("/data/queues"), r.files("/log/active")), before...)
	})
}

func TestASecondOpenIsRefused(t *testing.T) {
	bubble(t, func(r *rig) {
		for _, dataDir := range []string{"/data", "/other"} {
			config := r.config
			config.DataDir = dataDir
			if _, err := Open(context.Background(), config); !errors.Is(err, vfs.ErrLocked) {
				t.Errorf("%s: got %v", dataDir, err)
			}
		}
	})
}

func TestManyShallowQueuesShareAFile(t *testing.T) {
	bubble(t, func(r *rig) {
		for i := range 200 {
			r.put(fmt.Sprint("Q", i), fmt.Sprint(i))
		}
		r.restart()
		if files := r.files("/data/queues"); len(files) != 1 {
			t.Errorf("files %v", files)
		}
		r.expect("Q137", "137")
	}, func(c *Config) { c.LogFilePages = 0 })
}

func TestOddNamesStayInsideTheQueuesFolder(t *testing.T) {
	bubble(t, func(r *rig) {
		names := []string{"..", "../../x", "a/b", "A/B", "shared", strings.Repeat("é", 127), "ORDERS.EU"}
		for _, name := range names {
			r.define(object.QLocal, name)
			r.put(name, name)
		}
		r.restart()
		for _, name := range names {
			r.expect(name, name)
		}
		files := r.files("/data/queues")
		if len(files) != len(names) || slices.ContainsFunc(files, func(f string) bool { return strings.Count(f, "/") != 4 || len(f) > 160 }) ||
			!slices.ContainsFunc(files, func(f string) bool { return strings.Contains(f, "/ORDERS.EU") }) {
			t.Errorf("files %v", files)
		}
	})
}
