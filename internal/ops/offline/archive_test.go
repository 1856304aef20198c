package offline

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/testkit"
)

// inArchivedRig runs a test on a queue manager with an archive, and a backup from before all work.
func inArchivedRig(t *testing.T, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, archived)
		_, err := BackUp(context.Background(), r.load(), r.Manager, "/backup", nil)
		testkit.Check(t, err)
		test(r)
	})
}

// wantArchived requires the backup and the archive alone to have all that was confirmed.
func (r *rig) wantArchived() {
	r.Helper()
	h := r.home(fmt.Sprint("/restored", time.Now().UnixNano(), "-", r.sent))
	_, err := Restore(context.Background(), h, "/backup", RestoreOptions{RollForward: []string{"/archive"}})
	r.Must(err)
	wantContents(r.TB, h, "QM1", r.want)
}

// cutPowerInArchive does so at that step of the writing to the archive.
func (r *rig) cutPowerInArchive(step int) (reached func() bool) {
	disk := r.Disk
	var count atomic.Int64
	disk.SetHook(func(op simdisk.Op) error {
		if op.Kind != simdisk.OpRead && strings.HasPrefix(op.Path, "/archive") && count.Add(1) == int64(step) {
			disk.PowerCut()
		}
		return nil
	})
	return func() bool { return count.Load() >= int64(step) }
}

func TestATrickleIsArchivedWithinAMinuteAndCostsNoExtents(t *testing.T) {
	inArchivedRig(t, func(r *rig) {
		const messages = 40 // of two pages each, which end in the second extent
		for i := range messages {
			r.put("A", 1, 10)
			if time.Sleep(time.Minute); i%8 == 0 || i == messages-1 {
				r.wantArchived()
			}
		}
		archive := readTree(t, r.Disk, "/archive")
		if s := r.Status(); s.Log.Current != 1 || s.Archive.Lag != 0 || len(archive) != 2 || archive["/archive/active/S0000001.LOG"] == nil {
			t.Errorf("the log is at extent %d, and the archive has %d files and lags by %v", s.Log.Current, len(archive), s.Archive.Lag)
		}
	})
}

func TestAStopArchivesAllThatWasConfirmed(t *testing.T) {
	inArchivedRig(t, func(r *rig) {
		for _, size := range []int{10, 100 << 10} {
			r.put("A", 3, size)
			r.Stop()
			r.wantArchived()
			r.start()
		}
	})
}

func TestArchivingGoesOnAfterACutAtAnyStep(t *testing.T) {
	for step, reached := 1, true; reached; step++ {
		inArchivedRig(t, func(r *rig) {
			reachedCut := r.cutPowerInArchive(step)
			for range 2 {
				if synctest.Wait(); !reachedCut() {
					r.put("A", 2, 5000)
					time.Sleep(time.Minute)
				}
			}
			r.crash()
			reached = reachedCut()
			r.start()
			r.put("A", 1, 10)
			time.Sleep(time.Minute)
			r.wantArchived()
		})
	}
}

func TestAPowerCutDuringAnAdditionLeavesTheArchiveSound(t *testing.T) {
	for step, reached := 1, true; reached; step++ {
		for seed := range 6 {
			inArchivedRig(t, func(r *rig) {
				r.put("A", 1, 10)
				time.Sleep(time.Minute)
				for range seed { // each cut draws from the disk's random numbers
					r.crash()
					r.start()
				}
				time.Sleep(time.Second)
				r.put("A", 8, 5000)
				reachedCut := r.cutPowerInArchive(step)
				time.Sleep(time.Minute)
				r.crash()
				reached = reachedCut()

				h := r.home("/restored")
				_, err := Restore(context.Background(), h, "/backup", RestoreOptions{RollForward: []string{"/archive"}})
				r.Must(err)
				if got := contentsOf(r.TB, h, "QM1")["A"]; len(got) == 0 || !slices.Equal(got, r.want["A"][:len(got)]) {
					t.Errorf("the restore has %.8q", got)
				}
				dumped, err := DumpFolder(context.Background(), h, "/archive", DumpOptions{}, func(*Record) error { return nil })
				if r.Must(err); len(dumped.Faults) > 0 {
					t.Errorf("the dump found %v", dumped.Faults)
				}
			})
		}
	}
}

func TestDamageInTheCopyOfTheCurrentExtentIsNotItsEnd(t *testing.T) {
	inArchivedRig(t, func(r *rig) {
		for range 2 {
			r.put("A", 2, 10)
			time.Sleep(time.Minute)
		}
		r.flip("/archive/active", "m0003")
		_, err := Restore(context.Background(), r.home("/restored"), "/backup", RestoreOptions{RollForward: []string{"/archive"}})
		testkit.WantError(t, err, "cannot go on")
	})
}

func TestAnExtentThatRotsKeepsWhatWasArchivedOfIt(t *testing.T) {
	inArchivedRig(t, func(r *rig) {
		r.put("A", 3, 10)
		time.Sleep(time.Minute)
		r.Checkpoint()
		r.flip("/home/log", "m0002")
		testkit.Check(t, r.Manager.Recovery().AdvanceLog(context.Background()))
		time.Sleep(time.Minute)
		h := r.home("/restored")
		_, err := Restore(context.Background(), h, "/backup", RestoreOptions{RollForward: []string{"/archive"}, AllowLoss: true})
		testkit.Check(t, err)
		wantContents(t, h, "QM1", r.want)
	})
}

func TestAnArchiveThatIsBehindTheBackupAddsNothing(t *testing.T) {
	for name, backUp := range map[string]func(*rig) (*Backup, error){
		"running": func(r *rig) (*Backup, error) { return BackUp(context.Background(), r.load(), r.Manager, "/later", nil) },
		"stopped": func(r *rig) (*Backup, error) {
			r.Stop()
			return BackUpStopped(context.Background(), r.load(), "/later", nil)
		},
	} {
		t.Run(name, func(t *testing.T) {
			inArchivedRig(t, func(r *rig) {
				r.put("A", 1, 10)
				time.Sleep(time.Minute + time.Second)
				r.put("A", 2, 10)
				b, err := backUp(r)
				r.Must(err)
				h, o := r.home("/restored"), RestoreOptions{RollForward: []string{"/archive"}, Target: Target{Until: b.Time.Add(time.Second)}}
				_, err = Restore(context.Background(), h, "/later", o)
				testkit.WantError(r.TB, err, "the log goes only as far as")
				o.Target = Target{}
				_, err = Restore(context.Background(), h, "/later", o)
				r.Must(err)
				wantContents(r.TB, h, "QM1", r.want)
			})
		})
	}
}

// No later frame vouches for the last of the archive's copy, since the mark that follows it is not copied.
func TestDamageInTheLastWriteOfTheArchiveIsNotItsEnd(t *testing.T) {
	inArchivedRig(t, func(r *rig) {
		time.Sleep(30*time.Second - 100*time.Millisecond)
		r.Put("A", "the last")
		time.Sleep(time.Hour)
		r.flip("/archive/active", "the last")
		_, err := Restore(t.Context(), r.home("/restored"), "/backup", RestoreOptions{RollForward: []string{"/archive"}})
		testkit.WantError(t, err, "the copy was whole up to")
	})
}

func TestACopyOfTheCurrentExtentThatHasLostItsLengthAndItsEndIsNotTheEnd(t *testing.T) {
	for _, zerosFrom := range []int64{vfs.PageSize, 5 * vfs.PageSize} {
		inArchivedRig(t, func(r *rig) {
			r.put("A", 8, 10)
			time.Sleep(time.Minute)
			f := testkit.Must(r.Disk.Open("/archive/active/S0000000.LOG"))
			r.Must(errors.Join(f.Truncate(zerosFrom), f.Truncate(r.Config.ExtentSize()), f.Close()))
			_, err := Restore(context.Background(), r.home("/restored"), "/backup", RestoreOptions{RollForward: []string{"/archive"}})
			testkit.WantError(t, err, "cannot go on", "incomplete or damaged")
		})
	}
}
