package recovery

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/keelq/keelq/internal/engine/space"
)

// checkpointer is the goroutine that takes checkpoints. Between them it does all else that
// must not overlap with one, such as making room. It sleeps unless something is due.
type checkpointer struct {
	*Parts
	strategy strategy
	images   *images
	holds    *holds
	damage   *damage
	disks    *diskWatch
	room     *roomMaker
	reader   *Reader

	quitting bool
	tasks    []*task
	dueAt    time.Time // of a checkpoint that gives space back; zero if none is due

	space.Checkpoints
	changesAtCut int // the pipeline's Changes, at the last cut
	// moreToReclaim is set if the last one left sparse files that another could rewrite.
	moreToReclaim  bool
	filesCheckedAt time.Time

	// The last one published was cut after entry cutIndex, at cutAt. The time is zero
	// for one from before the start.
	cutIndex uint64
	cutAt    time.Time
	count    uint64
	duration time.Duration
	bytes    int64
}

// changes counts the puts and gets since the last cut.
func (k *checkpointer) changes() int { return k.Pipeline.Changes() - k.changesAtCut }

// now takes a checkpoint of all that has been confirmed, and waits for it.
func (k *checkpointer) now(ctx context.Context) error {
	// One that begins after this call will do, whoever asked for it.
	enough := k.Begun + 1
	k.filesCheckedAt = time.Time{}
	return k.between(ctx, func() error {
		if k.Begun >= enough && k.Failure == nil {
			return nil
		}
		return k.take(checkpointOptions{})
	})
}

type task struct {
	run             func() error
	begun, finished bool
	err             error
}

// between has this goroutine call run between two checkpoints, and waits for that. Once it has
// begun, it waits whatever happens to ctx.
func (k *checkpointer) between(ctx context.Context, run func() error) error {
	t := &task{run: run}
	k.tasks = append(k.tasks, t)
	k.Wanted.Ring()
	for !t.finished {
		if t.begun {
			ctx = context.Background()
		} else if err := cmp.Or(k.Monitor.Stopped(), context.Cause(ctx)); err != nil {
			k.tasks = slices.DeleteFunc(k.tasks, func(other *task) bool { return other == t })
			return err
		}
		_ = k.Monitor.Wait(ctx, nil) // the next round looks at ctx
	}
	return t.err
}

func (k *checkpointer) runTask() {
	t := k.tasks[0]
	k.tasks, t.begun = k.tasks[1:], true
	t.err = t.run()
	t.finished = true
	k.Monitor.Broadcast()
}

func (k *checkpointer) schedule(delay time.Duration) {
	if at := time.Now().Add(delay); k.dueAt.IsZero() || at.Before(k.dueAt) {
		k.dueAt = at
		k.Wanted.Ring()
	}
}

// wanted covers the triggers that follow the work done, not the time.
func (k *checkpointer) wanted() bool {
	return !k.Running && (k.changes() >= k.Config.CheckpointRecords || k.Budget.CheckpointWanted() ||
		k.Log.InUse() > k.Budget.Primary()/2 && (k.holds.checkpointFreesLog() || k.holds.pinIsUnnamed()))
}

// mayTry spaces out the attempts after a failure.
func (k *checkpointer) mayTry() bool {
	return k.Failure == nil || time.Since(k.Last) >= space.RetryDelay
}

func (k *checkpointer) run() {
	interval, disk := k.Config.CheckpointInterval, k.Budget.Disk
	intervalEnd := time.Now().Add(interval)
	k.Monitor.Lock()
	defer k.Monitor.Unlock()
	madeRoom := false // that and the tasks take turns, so that neither starves the other
	for !k.quitting && k.Monitor.Failure() == nil {
		now := time.Now()
		due := func(at time.Time) bool { return !at.IsZero() && !now.Before(at) }
		if due(intervalEnd) {
			if intervalEnd = k.Last.Add(interval); due(intervalEnd) {
				if intervalEnd = now.Add(interval); k.changes() >= k.Config.CheckpointMinRecords {
					k.Budget.WantCheckpoint()
				}
			}
		}
		switch {
		case disk.LookWanted() || due(disk.NextLook()):
			k.disks.look()
		case disk.GrowthWanted():
			k.disks.growReserve()
		case k.Budget.Log.HasDemand() && (len(k.tasks) == 0 || !madeRoom):
			k.room.make()
			madeRoom = true
		case len(k.tasks) > 0:
			k.runTask()
			madeRoom = false
		case due(k.dueAt) || k.wanted() && k.mayTry():
			_ = k.take(checkpointOptions{}) // reported, and tried again
		default:
			k.Monitor.Sleep(k.Wanted, nil, earliest(intervalEnd, earliest(k.dueAt, disk.NextLook())))
		}
	}
}

// earliest takes the zero time for never.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
