package engine_test

import (
	"bytes"
	"context"
	"strings"
	"testing"
	"time"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/storage/wal"
	"github.com/keelq/keelq/internal/testkit"
)

func archivedIn(dir string) func(*engine.Config) {
	return func(c *engine.Config) { c.LogRetention, c.LogArchivePath = wal.Archive, dir }
}

var archivedByScript = archivedIn("")

// runScript does what an operator's script would, and consumes the events that prompt it.
func (r *rig) runScript() {
	r.Helper()
	if log := r.Status().Log; log.AwaitingArchive.Extents > 0 {
		r.Must(r.Recovery().MarkArchived(context.Background(), wal.ExtentName(log.Current-1), true))
	}
	r.Drain(object.LoggerEventQueue)
}

func (r *rig) wantExtent(n uint64) {
	r.Helper()
	if got := r.Status().Log.Current; got != n {
		r.Fatalf("the log is at extent %d, not %d", got, n)
	}
}

func TestAScriptGetsWorkWithinAMinuteAndAnIdleLogStandsStill(t *testing.T) {
	bubble(t, func(r *rig) {
		r.Define(object.QLocal, object.LoggerEventQueue, "DEFPSIST=YES")
		r.Define(object.QMgr, "", "LOGGEREV=ENABLED")
		for n := range uint64(2) {
			time.Sleep(7 * time.Second)
			r.Put("Q", "a")
			time.Sleep(40 * time.Second)
			r.wantExtent(n)
			time.Sleep(20 * time.Second)
			r.wantExtent(n + 1)
			for range 10 {
				r.runScript()
				time.Sleep(time.Minute)
			}
			if r.wantExtent(n + 1); r.Status().Archive.Lag != 0 {
				t.Errorf("the lag is %v", r.Status().Archive.Lag)
			}
		}
		r.Put("Q", "before a restart")
		r.Restart()
		time.Sleep(time.Minute)
		r.wantExtent(3)
	}, archivedByScript)
}

func TestExtentsAreNotEndedEarlyForAScriptThatHasStopped(t *testing.T) {
	bubble(t, func(r *rig) {
		for range 10 {
			r.Put("Q", "a")
			time.Sleep(time.Minute)
		}
		if r.wantExtent(1); r.Status().Archive.Lag != 10*time.Minute {
			t.Errorf("the lag is %v", r.Status().Archive.Lag)
		}
	}, archivedByScript)
}

func TestExtentsThatAreEndedEarlyNeverFillTheDisk(t *testing.T) {
	bubble(t, func(r *rig) {
		r.Disk.SetCapacity(r.Disk.Used() + 8<<20)
		for range 40 {
			r.Put("Q", "a")
			time.Sleep(time.Minute)
			r.runScript()
		}
		if s := r.Status(); s.Log.Current > 10 || s.Archive.Lag < 2*time.Minute {
			t.Errorf("the log is at extent %d, and the archive lags by %v", s.Log.Current, s.Archive.Lag)
		}
	}, archivedByScript)
}

func TestTheLagGrowsWhileTheArchiveFailsOrStalls(t *testing.T) {
	for _, trouble := range []func() error{func() error { return simdisk.ErrIO }, func() error { time.Sleep(11 * time.Minute); return nil }} {
		bubble(t, func(r *rig) {
			time.Sleep(time.Minute)
			r.Disk.SetHook(func(op simdisk.Op) error {
				if strings.HasPrefix(op.Path, "/archive") {
					return trouble()
				}
				return nil
			})
			r.Put("Q", "a")
			time.Sleep(10 * time.Minute)
			if lag := r.Status().Archive.Lag; lag < 10*time.Minute || lag > 11*time.Minute {
				t.Errorf("the lag is %v", lag)
			}
			r.Disk.SetHook(nil)
			time.Sleep(2 * time.Minute)
			if s := r.Status().Archive; s.Lag != 0 || s.Err != nil {
				t.Errorf("%+v", s)
			}
		}, archivedIn("/archive"))
	}
}

func TestTheArchiveKeepsWhatTheLogHasLost(t *testing.T) {
	bubble(t, func(r *rig) {
		time.Sleep(5 * time.Second)
		from := r.Status().Log.End
		r.Put("Q", "only in the archive")
		time.Sleep(time.Minute)
		r.kill()
		r.wipeLog(from)
		r.remove(notePath)
		r.Start()
		r.Put("Q", "in its place")
		r.Stop()
		var all []byte
		for _, name := range testkit.Files(r.Disk, "/archive") {
			b, err := vfs.ReadFile(r.Disk, name)
			r.Must(err)
			all = append(all, b...)
		}
		if !bytes.Contains(all, []byte("only in the archive")) || !bytes.Contains(all, []byte("in its place")) || len(r.ErrorLog.Find("KLQ0343W")) != 1 {
			t.Errorf("the archive has %v", testkit.Files(r.Disk, "/archive"))
		}
	}, archivedIn("/archive"))
}

func TestAnArchiveBesideTheLogLeavesItAlone(t *testing.T) {
	bubble(t, func(r *rig) {
		r.Put("Q", "a")
		time.Sleep(time.Minute)
		r.Must(r.Recovery().AdvanceLog(context.Background()))
		r.destroy("Q")
		if r.Holds("Q", "a"); len(r.ErrorLog.Find("KLQ0021W")) > 0 {
			t.Error("an extent was deleted")
		}
	}, archivedIn("/log"))
}

func TestDamageThatTheArchiverFindsIsShownAndPassed(t *testing.T) {
	bubble(t, func(r *rig) {
		from := r.Status().Log.End
		r.settle("Q", "a")
		testkit.FlipBit(r.TB, r.Disk, "/log/active/S0000000.LOG", from.Offset()+60)
		r.Must(r.Recovery().AdvanceLog(context.Background()))
		time.Sleep(noticeTime)
		if r.Status().Archive.Damage == nil {
			t.Error("the damage is not shown")
		}
		r.destroy("Q")
		r.Holds("Q", "a")
	}, archivedIn("/archive"))
}
