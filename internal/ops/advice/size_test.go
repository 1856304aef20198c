package advice

import (
	"context"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/ops/home"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/storage/wal"
	"github.com/keelq/keelq/internal/testkit"
)

func (r *rig) size() Sizing {
	seen := Observe(r.Manager)
	return Size(seen.Workload, seen.Log, &seen.Log, Shell{QMgr: "QM1"})
}

// follow empties queue Q, and restarts with the recommended log.
func (r *rig) follow(s Sizing) {
	r.Helper()
	if r.Logf("%+v", s.Steps); s.Enough {
		r.Fatalf("the log is called large enough: %+v", s)
	}
	r.Must(r.Clear(context.Background(), "Q"))
	r.Stop()
	old, c, want := r.Config, &r.Config, s.Recommended
	c.LogBufferPages = int(want.BufferPages)
	if want.Type == home.Syncpoint {
		c.MaxLogFileSize = want.ExtentBytes
	} else {
		c.LogPrimaryFiles, c.LogSecondaryFiles, c.LogFilePages = int(want.Primaries), int(want.Secondaries), int(want.ExtentBytes/vfs.PageSize)
	}
	if c.LogFilePages != old.LogFilePages {
		r.Must(engine.MigrateLog(context.Background(), old, *c))
	}
	r.start()
}

func TestAdviceEndsTheWarningsOfALogTooSmallForItsRate(t *testing.T) {
	trial(t, nil, func(r *rig) {
		// Up to 3 MB/s, for several times as long as the larger log lasts.
		work := func() {
			testkit.SlowSyncs(r.Disk, "/data", 100*time.Millisecond)
			for range 2000 {
				r.put("Q", 1, 30_000)
				time.Sleep(10 * time.Millisecond)
			}
			r.Disk.SetHook(nil)
		}
		work()
		if r.finds("log-size", Warning, "too small"); !r.warned("AMQ7466W") {
			t.Fatalf("the error log has %v", r.ErrorLog.Find(""))
		}
		r.follow(r.size())
		work()
		if r.healthy(); r.warned("AMQ7466W") {
			t.Errorf("the error log still has %v", r.ErrorLog.Find(""))
		}
	})
}

func TestAdviceMakesRoomForALongTransaction(t *testing.T) {
	trial(t, nil, func(r *rig) {
		work := func() error {
			tx := r.openLargeTransaction()
			for range 20 {
				r.churn(100_000)
				time.Sleep(10 * time.Second)
			}
			return tx.Err()
		}
		r.put("Q", 1, 1)
		if work() == nil || !r.warned("AMQ7469W") {
			t.Fatal("the transaction outlived the log")
		}
		r.follow(r.size())
		r.Must(work())
		r.healthy()
	})
}

func TestAdviceEndsTheWarningsOfASyncpointLog(t *testing.T) {
	trial(t, syncpoint, func(r *rig) {
		work := func() {
			r.put("Q", 58, 10_000)
			r.churn(5 << 20)
		}
		if work(); !r.warned("KLQ0013W") {
			t.Fatalf("the error log has %v", r.ErrorLog.Find(""))
		}
		r.follow(r.size())
		work()
		if r.healthy(); r.warned("KLQ0013W") {
			t.Errorf("the error log still has %v", r.ErrorLog.Find(""))
		}
	})
}

func TestASyncpointLogTakesMaximaAndElsePeaks(t *testing.T) {
	trial(t, func(c *engine.Config) { c.MaxLogFileSize = 8 << 20 }, func(r *rig) {
		r.mqsc("DEFINE QLOCAL(A) MAXFSIZE(100)\nDEFINE QLOCAL(B) MAXFSIZE(20)")
		r.put("A", 10, 100_000)
		if got := r.size().Recommended.ExtentBytes; got != 300<<20 {
			t.Errorf("for 120 MiB of maxima: %d", got)
		}
		r.put("C", 20, 100_000)
		r.Must(r.Clear(context.Background(), "C"))
		if got := r.size().Recommended.ExtentBytes; got != 305<<20 {
			t.Errorf("with a peak of 2 MB besides: %d", got)
		}
	})
}

func TestTheReplaySpeedIsObservedAfterACrash(t *testing.T) {
	trial(t, func(c *engine.Config) { c.LogFilePages, c.LogRetention = 2048, wal.Automatic }, func(r *rig) {
		r.put("Q", 50, 100_000)
		r.Disk = r.Disk.Kill()
		_ = r.Close(context.Background())
		testkit.Intercept(r.Disk, simdisk.OpRead, "/log", func() error { time.Sleep(time.Second); return nil })
		r.start()
		if s := r.size(); s.Workload.ReplayRate.Value > 5e6 || s.RestartSeconds < 2 || s.WorstRestartSeconds <= s.RestartSeconds {
			t.Errorf("with reads of a second: %+v", s)
		}
	})
}

func TestEveryRecommendationIsAValidLog(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	upTo := func(bits int) int64 { return 1 + random.Int64N(1<<random.IntN(bits)) }
	for range 3000 {
		w := Assume()
		rate, size := upTo(62), upTo(27)
		w.SetRate(rate, size)
		w.MessageBytes.Value, w.TransactionSeconds.Value = float64(size), float64(upTo(16)-1)
		w.QueueBytes.Value = float64(upTo(62))
		w.QueueMaxBytes = w.QueueBytes
		base := Log{Type: []string{home.Circular, home.Linear, home.Syncpoint}[random.IntN(3)], ExtentBytes: (64 + random.Int64N(65472)) * vfs.PageSize, FilesystemBytes: 3<<20 + upTo(44)}
		s := Size(w, base, nil, Shell{QMgr: "QM1"})

		r := s.Recommended
		settings := home.Settings{LogType: r.Type, LogBufferPages: int(r.BufferPages), MaxLogFileSize: r.ExtentBytes}
		if r.Type != home.Syncpoint {
			settings.MaxLogFileSize = 0
			settings.LogPrimaryFiles, settings.LogSecondaryFiles, settings.LogFilePages = int(r.Primaries), int(r.Secondaries), int(r.ExtentBytes/vfs.PageSize)
		}
		capped := slices.ContainsFunc(s.Notes, func(note string) bool { return strings.Contains(note, "ask") })
		ibmRule := 2 * (w.TransactionSeconds.Value + 1) * w.LogRate.Value
		switch err := settings.Validate(); {
		case err != nil:
			t.Fatalf("%+v: %v", r, err)
		case r.ImageLogMB<<20 > base.FilesystemBytes/3 || r.Type == home.Linear && r.ImageLogMB < 1:
			t.Fatalf("IMGLOGLN(%d) on %d bytes", r.ImageLogMB, base.FilesystemBytes)
		case float64(r.FilesystemBytes) < s.activeBytes() || math.IsNaN(s.RestartSeconds):
			t.Fatalf("%+v", s)
		case r.Type != home.Syncpoint && !capped && s.activeBytes() < ibmRule:
			t.Fatalf("%+v is less than IBM's rule, %v", r, ibmRule)
		}
	}
}
