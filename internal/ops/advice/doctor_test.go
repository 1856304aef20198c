package advice

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelq/keelq/internal/base/stats"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/storage/wal"
	"github.com/keelq/keelq/internal/testkit"
)

func linear(retention wal.Retention) func(*engine.Config) {
	return func(c *engine.Config) { c.LogRetention, c.NoAutoRecover = retention, true }
}

func syncpoint(c *engine.Config) { c.MaxLogFileSize = 1 << 20 }

func TestOrdinaryWorkIsHealthy(t *testing.T) {
	for _, tune := range []func(*engine.Config){nil, linear(wal.Automatic), syncpoint} {
		trial(t, tune, func(r *rig) {
			r.healthy()
			r.mqsc("ALTER QMGR IMGSCHED(AUTO) IMGLOGLN(2)")
			r.put("KEPT", 10, 1000)
			for range 30 {
				r.churn(300_000)
				time.Sleep(10 * time.Second)
				r.healthy()
			}
		})
	}
}

func (r *rig) openLargeTransaction() *engine.Tx {
	tx := r.Session.Begin()
	r.Must(tx.Put(context.Background(), r.producer("BATCH"), body(40_000)))
	return tx
}

func TestALongTransactionIsNamed(t *testing.T) {
	trial(t, func(c *engine.Config) { c.LogSecondaryFiles = 4 }, func(r *rig) {
		r.openLargeTransaction()
		r.churn(800_000)
		time.Sleep(2 * time.Minute)
		r.finds("log-use", Warning, "LOGUTIL is 1", "0000000000000001", `"billing"`, `"ann"`, "process 4000")
		r.churn(450_000)
		r.apply(r.finds("log-use", Critical).Fixes[0].Command)
		r.checkpoint()
		time.Sleep(time.Minute)
		r.healthy()
	})
}

func TestARollbackForLogIsReportedForAWhile(t *testing.T) {
	trial(t, nil, func(r *rig) {
		r.openLargeTransaction()
		r.churn(2 << 20)
		r.finds("log-size", Warning, "rolled back")
		time.Sleep(2 * stats.RecentPeriod)
		r.healthy()
	})
}

// damage removes the queue's files.
func (r *rig) damage(queue string) {
	r.put(queue, 20, 30_000)
	r.checkpoint()
	r.removeQueueFiles()
	r.checkpoint()
}

func (r *rig) removeQueueFiles() {
	folders, err := r.Disk.List("/data/queues")
	r.Must(err)
	for _, folder := range folders {
		files, _ := r.Disk.List(path.Join("/data/queues", folder.Name))
		for _, file := range files {
			name := path.Join("/data/queues", folder.Name, file.Name)
			f, err := r.Disk.Create(name) // emptied, or one that is open would be written again
			r.Must(err)
			r.Must(f.Close())
			r.Must(r.Disk.Remove(name))
		}
	}
}

func TestADamagedQueue(t *testing.T) {
	const name = `-it's $(a) "Q" \n`
	trial(t, linear(wal.Automatic), func(r *rig) {
		r.damage(name)
		f := r.finds("damaged-queue", Critical, name)
		if words := shell(t, f.Fixes[0].Command); !slices.Equal(words, []string{"recover", "-m", "QM1", "--", name}) {
			t.Errorf("the fix runs %q", words)
		}
		_, err := r.Recovery().Recover(context.Background(), r.Object(object.QLocal, name).ID)
		r.Must(err)
		r.healthy()
	})
	trial(t, nil, func(r *rig) {
		r.damage(name)
		r.apply(r.finds("damaged-queue", Critical).Fixes[2].Command)
		time.Sleep(2 * stats.RecentPeriod)
		r.healthy()
	})
}

func TestExtentsAwaitingArchive(t *testing.T) {
	trial(t, linear(wal.Archive), func(r *rig) {
		r.churn(1 << 20)
		r.apply(r.finds("archive", Warning, "S0000000.LOG").Fixes[0].Command)
		r.healthy()
	})
	trial(t, func(c *engine.Config) { c.LogRetention, c.LogArchivePath = wal.Archive, "/archive" }, func(r *rig) {
		testkit.Intercept(r.Disk, simdisk.OpCreate, "/archive", func() error { return simdisk.ErrIO })
		r.churn(400_000)
		if f := r.finds("archive", Warning); !strings.Contains(f.Detail, simdisk.ErrIO.Error()) {
			t.Errorf("the cause is not in %q", f.Detail)
		}
		r.Disk.SetHook(nil)
		time.Sleep(2 * time.Minute)
		r.healthy()
	})
}

func TestALinearLogThatGrowsForGood(t *testing.T) {
	trial(t, linear(wal.Manual), func(r *rig) {
		r.put("KEPT", 1, 100)
		r.churn(8 << 20)
		r.apply(r.finds("media-images", Warning, "queue KEPT").Fixes[1].Command)
		time.Sleep(time.Minute)
		r.healthy() // churn has cleared a queue, and nothing is wrong with holding the log for that
		time.Sleep(time.Hour)
		r.finds("old-extents", Warning, "S0000000.LOG to")
		if d := r.diagnose(); len(d.Findings) != 1 {
			t.Errorf("after the fix: %+v", d.Findings)
		}
	})
}

func TestImageLength(t *testing.T) {
	trial(t, linear(wal.Automatic), func(r *rig) {
		r.put("DEEP", 100, 30_000)
		time.Sleep(2 * stats.RecentPeriod)
		r.mqsc("ALTER QMGR IMGSCHED(AUTO) IMGLOGLN(3)")
		r.apply(r.finds("image-length", Warning, "IMGLOGLN(3)", "queue DEEP").Fixes[0].Command)
		r.healthy()
		r.mqsc("ALTER QMGR IMGLOGLN(400000)")
		r.apply(r.finds("image-length", Warning, "a third").Fixes[0].Command)
		r.healthy()
	})
}

func TestADiskThatFills(t *testing.T) {
	trial(t, func(c *engine.Config) { c.LogPrimaryFiles = 8 }, func(r *rig) {
		r.Stop()
		r.Disk.SetCapacity(r.Disk.Used() + 40<<20)
		r.start()
		for range 30 {
			r.put("BACKLOG", 1, 100_000)
			time.Sleep(10 * time.Second)
			r.checkpoint()
		}
		f := r.finds("disk-space", Warning, "will be full in about 1h") // 37 MB at 10 kB/s
		if !strings.HasSuffix(f.Fixes[0].Command, "BACKLOG") {
			t.Errorf("the first fix is %+v", f.Fixes[0])
		}
		time.Sleep(time.Minute)
		r.healthy()

		r.Disk.SetCapacity(r.Disk.Used() * 21 / 20)
		time.Sleep(time.Second)
		r.finds("disk-space", Critical, "will be full")
		time.Sleep(time.Minute)
		r.finds("disk-space", Warning, "nearly full")
		r.Disk.SetCapacity(r.Disk.Used())
		time.Sleep(time.Second)
		r.finds("disk-space", Critical, "puts are refused")
	})
}

func TestAFullLog(t *testing.T) {
	trial(t, linear(wal.Manual), func(r *rig) {
		testkit.Intercept(r.Disk, simdisk.OpCreate, "/log", func() error { return vfs.ErrNoSpace })
		if r.try("Q", 100, 30_000) == nil {
			t.Fatal("the log never filled")
		}
		r.finds("log-full", Critical)
		r.Disk.SetHook(nil)
		time.Sleep(2 * stats.RecentPeriod)
		r.put("Q", 1, 30_000)
		r.healthy()
	})
}

func TestFailingCheckpoints(t *testing.T) {
	trial(t, nil, func(r *rig) {
		r.put("Q", 1, 100)
		testkit.Intercept(r.Disk, simdisk.OpWrite, "/data", func() error { return simdisk.ErrIO })
		_ = r.Recovery().Checkpoint(context.Background())
		r.finds("checkpoints", Critical, simdisk.ErrIO.Error())
		r.Disk.SetHook(nil)
		time.Sleep(5 * time.Second)
		r.healthy()
	})
}

func TestSlowSyncs(t *testing.T) {
	trial(t, nil, func(r *rig) {
		testkit.SlowSyncs(r.Disk, "/log", 200*time.Millisecond)
		r.put("Q", 1, 100)
		r.healthy()
		r.put("Q", 5, 100)
		r.finds("slow-syncs", Warning, "200ms")
		time.Sleep(2 * stats.RecentPeriod)
		r.healthy()

		testkit.SlowSyncs(r.Disk, "/", time.Minute)
		r.Must(r.producer("Q").Put(context.Background(), body(1), nil))
		time.Sleep(10 * time.Second)
		r.finds("slow-syncs", Critical, "under way for 10s")
		r.Disk.SetHook(nil)
		time.Sleep(time.Minute)
		r.finds("slow-syncs", Warning, "1m0s")
	})
}

func TestQueuesThatOutgrowASyncpointLog(t *testing.T) {
	trial(t, syncpoint, func(r *rig) {
		r.put("Q", 50, 10_000)
		r.finds("syncpoint-size", Warning)
		if r.try("Q", 50, 10_000) == nil {
			t.Fatal("no put was refused")
		}
		r.finds("syncpoint-size", Critical)
	})
}

func TestFullQueues(t *testing.T) {
	trial(t, nil, func(r *rig) {
		r.mqsc("DEFINE QLOCAL('it''s') MAXDEPTH(10)")
		r.put("it's", 8, 1)
		r.healthy()
		r.put("it's", 1, 1)
		r.apply(r.finds("queue-full", Warning, "it's", "MAXDEPTH is 10").Fixes[0].Command)
		r.healthy()

		for i := range maxFindings + 3 {
			r.mqsc(fmt.Sprintf("DEFINE QLOCAL(Q%d) MAXDEPTH(1)", i))
			r.put(fmt.Sprint("Q", i), 1, 1)
			synctest.Wait()
		}
		if f := r.diagnose().Findings; len(f) != maxFindings || !strings.Contains(f[maxFindings-1].Detail, "3 more") {
			t.Errorf("%d findings, the last of them %+v", len(f), f[len(f)-1])
		}
	})
}
