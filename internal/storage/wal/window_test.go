package wal

import (
	"math"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
)

func TestCircularLogReusesItsExtents(t *testing.T) {
	inRig(t, nil, func(r *rig) {
		if primary, _ := r.log.Capacity(); r.log.Room() != primary || r.log.InUse() != 0 {
			r.t.Errorf("an empty log has room %d of %d, and %d in use", r.log.Room(), primary, r.log.InUse())
		}
		r.disk.SetCapacity(r.disk.Used())
		r.flow(10)
		r.wantFiles("S10 S11 S12")
		if s := r.log.Status(); s.ExtentsReused != 10 || s.ExtentsCreated+s.ExtentsDeleted != 0 || r.changes != 10 {
			r.t.Errorf("%d calls of RoomChanged, status %+v", r.changes, s)
		}
	})
}

// Reservations rest on this: whatever is written, and however, Room falls by no
// more than the Cost of what is appended.
func TestRoomFallsByNoMoreThanTheCost(t *testing.T) {
	for seed := range *seeds {
		random := rand.New(rand.NewPCG(seed, 1))
		inRig(t, func(c *Config) {
			c.ExtentPages, c.BufferPages = []int{4, 16, 64}[seed%3], []int{1, 2, 8, 512}[seed%4]
			c.Primaries = 200 / c.ExtentPages
		}, func(r *rig) {
			onSync(r.disk, func() error { time.Sleep(time.Millisecond); return nil })
			floor := r.log.Room()
			for range 600 {
				switch size := randomSize(random); random.IntN(20) {
				case 0:
					r.idle()
				case 1:
					r.checkpoint()
				case 2, 3, 4:
					if r.queue(size) {
						floor -= r.log.Cost(size)
					}
				default:
					time.Sleep(time.Millisecond)
				}
				synctest.Wait()
				room := r.log.Room()
				if room < floor {
					r.t.Fatalf("seed %d: room is %d, want %d or more", seed, room, floor)
				}
				floor = room
			}
			r.must(r.log.Close())
			if len(r.positions) != len(r.sizes) {
				r.t.Fatalf("seed %d: %d of %d records were written", seed, len(r.positions), len(r.sizes))
			}
		})
	}
}

func TestFullLogOnAFullDiskRestartsForEver(t *testing.T) {
	inRig(t, nil, func(r *rig) {
		r.must(r.log.Grow())
		r.fill()
		r.disk.SetCapacity(r.disk.Used())
		room := r.log.Room()
		for i := range 12 {
			if i%2 == 0 {
				r.switchTo(r.disk.PowerCut())
			}
			r.close()
			r.must(r.start())
			r.idle()
			if got := r.log.Room(); got != room {
				r.t.Fatalf("room went from %d to %d", room, got)
			}
		}
		r.checkpoint()
		r.put(400_000)
	})
}

func TestSecondariesComeAndGo(t *testing.T) {
	inRig(t, nil, func(r *rig) {
		long := Holder{Kind: Transaction, Name: "long"}
		r.log.Hold(long, r.cursor.Pos)
		r.flow(2)
		r.wantFiles("S0 S1 S2")
		for range 2 {
			r.must(r.log.Grow())
		}
		wantError(r.t, r.log.Grow(), ErrNoSecondaries, "LogSecondaryFiles=2")
		r.flow(2)
		r.wantFiles("S0 S1 S2 S3 S4")
		s := r.log.Status()
		if _, total := r.log.Capacity(); s.SecondariesInUse != 2 || s.Active.Extents != 5 || s.Holds[0].Holder != long || s.InUse+s.Room != total-pageSize {
			r.t.Errorf("status is %+v", s)
		}

		r.log.Hold(long, ExtentStart(1)) // still more than the primaries: the grants move along
		r.wantFiles("S1 S2 S3 S4 S5")
		r.log.Release(long)
		r.wantFiles("S4 S5 S6")
		if s := r.log.Status(); s.SecondariesInUse != 0 || s.ExtentsCreated != 2 || s.ExtentsDeleted != 2 {
			r.t.Errorf("status is %+v", s)
		}
	})
}

func TestUnusedSecondariesLapseAsTheLogMoves(t *testing.T) {
	inRig(t, nil, func(r *rig) {
		r.must(r.log.Grow())
		r.checkpoint()
		r.wantFiles("S0 S1 S2 S3")
		r.flow(1)
		r.wantFiles("S1 S2 S3")
	})
}

func TestReduceKeepsWhatQueuedRecordsNeed(t *testing.T) {
	inRig(t, nil, func(r *rig) {
		r.must(r.log.Grow())
		r.must(r.log.Grow())
		gate := make(chan struct{})
		onSync(r.disk, func() error { <-gate; return nil })
		r.queue(900_000)
		if removed, err := r.log.Reduce(math.MaxInt32, 0); removed != 1 || err != nil {
			r.t.Errorf("removed %d, error %v", removed, err)
		}
		close(gate)
		r.wantFiles("S0 S1 S2 S3")
		before := r.changes
		_, err := r.log.Reduce(math.MaxInt32, 0)
		r.must(err)
		if synctest.Wait(); r.changes == before {
			r.t.Error("RoomChanged did not follow Reduce")
		}
		r.must(r.readBack(len(r.sizes) - 1))
	})
}

// holdSecondaries has the log use two, for the holder that it returns.
func (r *rig) holdSecondaries() Holder {
	long := Holder{Kind: Transaction, Name: "long"}
	r.log.Hold(long, ExtentStart(0))
	r.flow(2)
	r.must(r.log.Grow())
	r.must(r.log.Grow())
	r.flow(2)
	r.wantFiles("S0 S1 S2 S3 S4")
	return long
}

func TestReduceFreesSpaceWhenNoFileCanBeReused(t *testing.T) {
	inRig(t, func(c *Config) { c.Retention = Automatic }, func(r *rig) {
		r.log.Release(r.holdSecondaries())
		r.wantFiles("R2 R3 S4 S5 S6")
		r.disk.SetHook(func(op simdisk.Op) error {
			if op.Kind == simdisk.OpRename {
				return vfs.ErrNoSpace
			}
			return nil
		})
		r.flow(1)
		r.wantFiles("R2 R3 S4 S5 S6")
		if removed, err := r.log.Reduce(math.MaxInt32, 0); removed != 2 || err != nil {
			r.t.Errorf("removed %d, error %v", removed, err)
		}
	})
}

func TestReduceRemovesWhatHasOnlyJustBecomeFree(t *testing.T) {
	inRig(t, func(c *Config) { c.Retention = Automatic }, func(r *rig) {
		long := r.holdSecondaries()
		turn := r.log.takeFolder() // so that Reduce comes while the window still lacks an extent
		r.log.Release(long)
		synctest.Wait()
		go func() {
			if removed, err := r.log.Reduce(math.MaxInt32, 0); removed != 2 || err != nil {
				r.t.Errorf("removed %d, error %v", removed, err)
			}
		}()
		synctest.Wait()
		turn.leave()
		r.wantFiles("S4 S5 S6")
	})
}

func TestReduceStopsAtItsCountAndAtTheRoomToKeep(t *testing.T) {
	inRig(t, nil, func(r *rig) {
		r.must(r.log.Grow())
		withOne := r.log.Room()
		r.must(r.log.Grow())
		for _, step := range []struct {
			keep    int64
			removed int
			files   string
		}{{0, 1, "S0 S1 S2 S3"}, {withOne, 0, "S0 S1 S2 S3"}, {0, 1, "S0 S1 S2"}, {0, 0, "S0 S1 S2"}} {
			if removed, err := r.log.Reduce(1, step.keep); removed != step.removed || err != nil {
				r.t.Errorf("removed %d, error %v; want %+v", removed, err, step)
			}
			r.wantFiles(step.files)
		}
	})
}

func TestChangedPrimariesTakeEffect(t *testing.T) {
	inRig(t, nil, func(r *rig) {
		r.cfg.Primaries = 5
		r.reopen()
		r.wantFiles("S0 S1 S2 S3 S4")
		r.cfg.Primaries = 2
		r.reopen()
		r.wantFiles("S0 S1")
	})
}

func TestBackupCannotSwellACircularLog(t *testing.T) {
	inRig(t, nil, func(r *rig) {
		backup := Holder{Kind: Backup, Name: "nightly"}
		r.log.Hold(backup, r.cursor.Pos)
		r.flow(4)
		r.wantFiles("S0 S1 S2 S3 S4")
		wantError(r.t, r.log.Grow(), ErrNoSecondaries)
		if s := r.log.Status(); r.log.Preparing() || s.Held.Extents != 4 {
			r.t.Errorf("status is %+v", s)
		}
		r.must(r.readBack(0))

		gate := make(chan struct{})
		onSync(r.disk, func() error { <-gate; return nil })
		r.log.Release(backup)
		if !r.log.Preparing() {
			r.t.Error("room is about to grow, but Preparing is false")
		}
		close(gate)
		r.wantFiles("S4 S5 S6")
	})
}

func TestFullDiskOnlyDelaysAnExtent(t *testing.T) {
	inRig(t, func(c *Config) { c.Retention = Manual }, func(r *rig) {
		r.disk.SetCapacity(r.disk.Used() + 10*pageSize)
		wantError(r.t, r.log.Grow(), vfs.ErrNoSpace, "S0000003.LOG")
		r.flow(1)
		r.wantFiles("S0 S1 S2")
		wantError(r.t, r.log.Status().ExtentError, vfs.ErrNoSpace)
		if r.log.Preparing() {
			r.t.Error("Preparing is true, although the disk is full")
		}

		room := r.log.Room()
		r.disk.SetCapacity(simdisk.DefaultCapacity)
		time.Sleep(retryDelay)
		r.wantFiles("S0 S1 S2 S3")
		if s := r.log.Status(); s.ExtentError != nil || s.Room <= room || len(r.failures) > 0 {
			r.t.Errorf("status is %+v", s)
		}
	})
}

func TestManualLeavesExtentsToTheOperator(t *testing.T) {
	inRig(t, func(c *Config) { c.Retention = Manual }, func(r *rig) {
		r.flow(3)
		if removed, err := r.log.Reduce(math.MaxInt32, 0); removed != 0 || err != nil || r.log.Status().Unneeded.Extents != 3 {
			r.t.Errorf("removed %d, error %v, status %+v", removed, err, r.log.Status())
		}
		r.wantFiles("S0 S1 S2 S3 S4 S5")
		r.must(r.readBack(0))
		r.disk.SetCapacity(r.disk.Used())
		r.remove(0)
		r.remove(1)
		r.flow(1)
		r.wantFiles("S2 S3 S4 S5 S6")
		if s := r.log.Status(); s.Oldest != 2 || s.Unneeded.Extents != 2 {
			r.t.Errorf("status is %+v", s)
		}
		r.reopen()
	})
}

func TestAutomaticKeepsSomeExtentsForReuse(t *testing.T) {
	inRig(t, func(c *Config) { c.Retention = Automatic }, func(r *rig) {
		image := Holder{Kind: Media, Name: "ORDERS"}
		r.log.Hold(image, r.cursor.Pos)
		r.flow(7)
		r.must(r.readBack(0))
		r.log.Release(image)
		r.wantFiles("R0 R1 R2 R3 R4 S7 S8 S9")

		r.reopen()
		r.log.Hold(image, r.cursor.Pos)
		r.flow(2)
		r.wantFiles("R2 R3 R4 S7 S8 S9 S10 S11")
		if removed, err := r.log.Reduce(1, 0); removed != 1 || err != nil || r.log.Status().Reusable.Extents != 2 {
			r.t.Errorf("removed %d, error %v", removed, err)
		}
		if removed, err := r.log.Reduce(math.MaxInt32, 0); removed != 2 || err != nil || r.log.Status().ExtentsCreated != 0 {
			r.t.Errorf("removed %d, error %v, status %+v", removed, err, r.log.Status())
		}
		r.wantFiles("S7 S8 S9 S10 S11")
	})
}

func TestFreeExtentThatIsUnfitIsReplaced(t *testing.T) {
	inRig(t, nil, func(r *rig) {
		r.put(550_000)
		r.truncate(0, 100)
		r.remove(1)
		r.checkpoint()
		r.wantFiles("S2 S3 S4")
		r.flow(3)
	})
}

func TestArchiveWaitsForMarks(t *testing.T) {
	inRig(t, func(c *Config) { c.Retention = Archive }, func(r *rig) {
		r.flow(4)
		wantError(r.t, r.log.MarkArchived(4), ErrExtentInUse, "S0000004.LOG")
		wantError(r.t, r.log.MarkArchivedThrough(40), ErrNoSuchExtent)
		r.must(r.log.MarkArchived(2))
		r.must(r.log.MarkArchived(0))
		r.wantFiles("R0 S1 S2 S3 S4 S5 S6")
		marks := r.log.ArchiveMarks()
		if s := r.log.Status(); marks.Below != 1 || !slices.Equal(marks.Also, []uint64{2}) || s.OldestUnarchived != 1 || s.AwaitingArchive.Extents != 2 {
			r.t.Errorf("marks are %+v, status %+v", marks, s)
		}

		r.reopen()
		r.log.SetArchiveMarks(marks)
		r.must(r.log.MarkArchivedThrough(1))
		r.wantFiles("R0 R1 R2 S3 S4 S5 S6")
	})
}

func TestAdvance(t *testing.T) {
	inRig(t, nil, func(r *rig) {
		r.put(10)
		r.must(r.log.Advance())
		r.must(r.log.Advance())
		wantError(r.t, r.log.Advance(), ErrNoRoom)
		r.put(10)
		if p := r.positions[1]; p != ExtentStart(2)+frameHeaderSize {
			r.t.Errorf("the record is at %v", p)
		}
		r.switchTo(r.disk.PowerCut())
		r.must(r.start())
		r.checkpoint()
		r.must(r.log.Advance())
		r.checkpoint()
		r.wantFiles("S3 S4 S5")
	})
}

func TestAFileIsCountedWhileItIsMadeReadyAgain(t *testing.T) {
	inRig(t, nil, func(r *rig) {
		r.disk.SetHook(func(op simdisk.Op) error {
			if s := r.log.Status(); s.Active.Extents+s.Ready.Extents+s.Unneeded.Extents+s.InHand.Extents != r.cfg.Primaries {
				r.t.Errorf("at %+v the status is %+v", op, s)
			}
			return nil
		})
		r.flow(4)
	})
}

func TestAFreeExtentThatCannotBeRetiredIsNotTriedAgainAtEachHold(t *testing.T) {
	inRig(t, func(c *Config) { c.Retention = Automatic }, func(r *rig) {
		r.must(r.log.Advance())
		var tries atomic.Int64
		r.disk.SetHook(func(op simdisk.Op) error {
			if op.Kind != simdisk.OpRename {
				return nil
			}
			tries.Add(1)
			return simdisk.ErrIO
		})
		for range 50 {
			r.log.Hold(Holder{Kind: Restart}, r.log.End().Pos)
			synctest.Wait()
		}
		if n := tries.Load(); n == 0 || n > 2 || r.log.Preparing() {
			t.Errorf("%d tries, and preparing is %v", n, r.log.Preparing())
		}
	})
}
