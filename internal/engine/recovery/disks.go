package recovery

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/engine/space"
	"github.com/keelq/keelq/internal/storage/vfs"
)

// watchInterval is the time between two looks at the disks of an idle queue manager.
const watchInterval = 10 * time.Second

// diskWatch measures the disks and sizes the reserve, for the Budget. It runs on the
// checkpointer's goroutine, and notices if that or the log stalls.
type diskWatch struct {
	*Parts
	strategy    strategy
	holds       *holds
	checkpoints *checkpointer

	timer   *time.Timer // asks for a look every watchInterval
	askedAt time.Time   // zero once that has been taken
}

// look releases the lock while it looks.
func (w *diskWatch) look() {
	keep, trim := w.Budget.Disk.BeginLook(time.Now())
	var found space.Look
	w.Monitor.Unlocked(func() {
		if trim {
			_ = w.Store.TrimReserve(keep) // tried again at the next look
		}
		_ = w.Store.Reserve(0) // measures it; if it has gone, the next put has it made again
		var dataErr, logErr error
		found.Data, dataErr = w.Config.FS.Space(w.Config.DataDir)
		found.Log, logErr = w.Config.FS.Space(w.Config.LogDir)
		found.Err = errors.Join(dataErr, logErr)
	})
	if w.askedAt = (time.Time{}); w.timer == nil {
		w.timer = time.AfterFunc(watchInterval, w.watch)
		context.AfterFunc(w.Monitor.Serving(), func() { w.timer.Stop() })
	}
	found.ReserveLeft = w.Store.ReserveRoom()
	if full := w.Budget.Disk.EndLook(found, time.Now()); full {
		if w.strategy.takeFreeImages(); w.holds.checkpointFreesMedia() {
			w.checkpoints.schedule(space.RetryDelay)
		}
	}
	if undo := w.holds.undo; found.Err == nil && w.Budget.Disk.LogIsShort() && undo.canGiveWay() {
		undo.giveWay()
	}
}

func (w *diskWatch) growReserve() {
	disk := w.Budget.Disk
	w.look()
	growth, err := disk.PlanGrowth(), vfs.ErrNoSpace
	if growth.Size >= growth.Need {
		w.Monitor.Unlocked(func() { err = w.Store.Reserve(growth.Size) })
	}
	disk.Grew(growth, time.Now())
	w.look()
	disk.EndGrowth(growth, err)
}

// watch is how a disk that another process fills, or that stalls, is reported while nothing
// else would show it. It runs on its timer's goroutine, without the lock.
func (w *diskWatch) watch() {
	writingSince := w.Log.Status().WritingSince
	w.Monitor.Lock()
	defer w.Monitor.Unlock()
	if w.Monitor.Stopped() != nil {
		return
	}
	if took := time.Since(writingSince); !writingSince.IsZero() && took >= watchInterval {
		w.reportStall("A write to the recovery log", took, "Every persistent put, get and commit is waiting for it.", w.Config.LogDir)
	} else if w.askedAt.IsZero() {
		w.askedAt = time.Now()
		w.Budget.Disk.DemandLook()
	} else {
		w.reportStall("A checkpoint", time.Since(w.askedAt), "Until it ends no log is freed. Producers will have to wait, and then consumers. Nothing is lost.", w.Config.DataDir)
		w.Monitor.Broadcast() // producers that it holds already then say so
	}
	w.timer.Reset(watchInterval)
}

func (w *diskWatch) reportStall(work string, took time.Duration, effect, dir string) {
	w.Errors.Rarely("stall "+work, errlog.Entry{
		ID: "KLQ0030W", Text: fmt.Sprintf("%s, in %s, has not ended after %v.", work, dir, took.Round(time.Second)),
		Explanation: effect,
		Action:      "Check that disk, and what else is using it.",
	})
}
