package recovery

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine/config"
	"github.com/keelq/keelq/internal/engine/space"
	"github.com/keelq/keelq/internal/storage/checkpoint"
	"github.com/keelq/keelq/internal/storage/wal"
)

// MarkArchived notes, durably, that an extent has been archived; with through, all before it too.
func (c *Commands) MarkArchived(ctx context.Context, extent string, through bool) error {
	r := c.r
	if r.Config.LogRetention != wal.Archive {
		return reason.NotSupported.Errorf("queue manager %s does not wait for extents to be archived; that takes a linear log with LogManagement=Archive in qm.ini", r.Config.Name)
	}
	if r.archiver.group != nil {
		return reason.NotSupported.Errorf("queue manager %s writes its archive entry by entry, so a copy of an extent is no part of it; put %s right, or give it another LogArchivePath", r.Config.Name, r.Config.LogArchivePath)
	}
	n, ok := wal.ParseExtentName(extent)
	if !ok {
		return reason.UnknownObject.Errorf("'%s' is not the name of a log extent; use one like S0000012.LOG", extent)
	}
	mark := r.Log.MarkArchived
	if through {
		mark = r.Log.MarkArchivedThrough
	}
	repeated := r.Log.ArchiveMarks().Has(n)
	if err := mark(n); errors.Is(err, wal.ErrNoSuchExtent) {
		return reason.UnknownObject.Errorf("%w", err)
	} else if err != nil {
		return reason.ObjectInUse.Errorf("%w", err)
	}
	r.archiver.alarm.Ring()
	if repeated {
		r.Errors.Report(errlog.Entry{ID: "KLQ0016I", Text: "Log extent " + extent + " was reported as archived more than once."})
	}
	return c.Checkpoint(ctx)
}

// AdvanceLog moves a linear log on to a new extent, so that the last can be copied.
func (c *Commands) AdvanceLog(ctx context.Context) error {
	r := c.r
	if logType := r.Config.LogType(); logType != config.Linear {
		return reason.NotSupported.Errorf("only a linear log can be advanced, and that of %s is %s", r.Config.Name, logType)
	}
	defer c.lock()()
	for {
		err := r.checkpoints.between(ctx, r.room.advance)
		if err == nil {
			return r.checkpoints.now(ctx)
		} else if !errors.Is(err, space.ErrNotYet) && !errors.Is(err, wal.ErrNoRoom) {
			return err
		}
		if err := r.Monitor.Wait(ctx, time.After(space.RetryDelay/10)); err != nil {
			return err
		}
	}
}

// AllSpareExtents has ReduceLog remove as many as it can.
const AllSpareExtents = math.MaxInt32

// ReduceLog deletes the extents kept for reuse and the secondaries not in use, up to
// most of them, and returns how many.
func (c *Commands) ReduceLog(ctx context.Context, most int) (removed int, err error) {
	defer c.lock()()
	err = c.r.checkpoints.between(ctx, func() (err error) {
		if err = c.r.checkpoints.take(checkpointOptions{}); err == nil {
			removed, err = c.r.room.reduce(most)
		}
		return err
	})
	return removed, err
}

// Snapshot is a consistent copy of all queues, for as long as it is not released.
// It needs no log: transactions that were open are simply not in it.
type Snapshot struct {
	*checkpoint.Snapshot
	Damaged []string // queues whose files are known to be bad
	Time    time.Time
}

// Snapshot takes a checkpoint of all that has been confirmed, and keeps its files.
func (c *Commands) Snapshot(ctx context.Context) (s *Snapshot, err error) {
	defer c.lock()()
	r := c.r
	err = r.checkpoints.between(ctx, func() error {
		r.files.putBackStrays() // a copy reads them by name
		now := time.Now()
		if err := r.checkpoints.take(checkpointOptions{checkFiles: true}); err != nil {
			return err
		}
		s = &Snapshot{Damaged: r.Catalog.DamagedNames(), Time: now}
		r.Monitor.Unlocked(func() { s.Snapshot = r.Store.Snapshot() })
		return nil
	})
	return s, err
}

// NoteBackup follows a backup that lacks nothing. Status shows it even after an error.
func (c *Commands) NoteBackup(at time.Time, folder string) error {
	defer c.lock()()
	r := c.r
	return r.checkpoints.between(r.Monitor.Serving(), func() (err error) { // where no two overlap
		if !at.Before(r.archiver.lastBackup.Time) {
			r.archiver.lastBackup = config.LastBackup{Time: at, Folder: folder}
			r.Monitor.Unlocked(func() { err = r.Config.NoteBackup(at, folder, r.StoreID) })
		}
		return err
	})
}
