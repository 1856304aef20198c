package advice

import (
	"context"
	"testing"
	"time"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/ops/status"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/storage/wal"
	"github.com/keelq/keelq/internal/testkit"
)

func archived(c *engine.Config) { c.LogRetention, c.LogArchivePath = wal.Archive, "/archive" }

func (r *rig) stopFor(d time.Duration) {
	r.Stop()
	time.Sleep(d)
	r.start()
}

func TestAnArchiveNeedsARecentBackup(t *testing.T) {
	trial(t, archived, func(r *rig) {
		r.healthy()
		r.stopFor(2 * firstBackupWithin)
		r.finds("backup", Warning, "No backup")
		taken := time.Now()
		r.Must(r.Recovery().NoteBackup(taken, "/backups/monday"))
		r.stopFor(maxBackupAge - time.Hour)
		r.healthy()
		r.stopFor(2 * time.Hour)
		r.finds("backup", Warning, "The last backup is 8")
		if d := Diagnose(context.Background(), status.Of(r.Manager)); !d.LastBackup.Equal(taken) {
			t.Errorf("the last backup was at %v", d.LastBackup)
		}
		r.Must(r.Config.NoteBackup(time.Now(), "/backups/other", [16]byte{1}))
		r.stopFor(time.Hour)
		r.finds("backup", Warning, "cannot be rolled forward")
	})
}

func TestAnArchiveThatLags(t *testing.T) {
	trial(t, archived, func(r *rig) {
		time.Sleep(time.Second)
		testkit.Intercept(r.Disk, simdisk.OpWrite, "/archive", func() error { time.Sleep(5 * time.Minute); return nil })
		r.put("Q", 1, 10)
		time.Sleep(3 * time.Minute)
		r.finds("archive", Warning, "is 3", "behind")
		r.Disk.SetHook(nil)
		time.Sleep(3 * time.Minute)
		if r.healthy(); *Diagnose(context.Background(), status.Of(r.Manager)).ArchiveLagSeconds != 0 {
			t.Error("it still lags")
		}
	})
}
