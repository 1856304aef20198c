package engine

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/checkpoint"
	"github.com/keelq/keelq/internal/storage/media"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/vfs"
)

// keeper is the goroutine that takes checkpoints and makes room in the log and
// on the disk. It sleeps unless one of those is due.
type keeper struct {
	kick     chan struct{}
	quitting bool

	running bool
	begun   uint64    // checkpoints
	urgent  bool      // a producer is waiting for a checkpoint
	dueAt   time.Time // of one that gives space back; zero if none is due
	tasks   []*task
	records int       // since the last cut
	last    time.Time // when the last one ended
	failure error     // of the last one
	// moreToReclaim is set if the last one left sparse files that another could rewrite.
	moreToReclaim bool

	filesCheckedAt time.Time
	// manifestBytes is the size of the last manifest, and of definitions since.
	manifestBytes int64

	// The last one published was cut after entry cutIndex, at cutAt. The time is zero
	// for one of an earlier run.
	cutIndex uint64
	cutAt    time.Time

	count    uint64
	duration time.Duration
	bytes    int64
}

const (
	// reclaimDelay is how long space stays dead before a checkpoint is taken for it.
	reclaimDelay = 2 * time.Second
	// installBatch is how many queues take over their new runs in one hold of the mutex.
	installBatch = 512
)

// Checkpoint takes a checkpoint of all that has been confirmed, and waits for it.
func (m *Manager) Checkpoint(ctx context.Context) error {
	m.mu.Lock()
	defer m.unlock()
	return m.checkpointNow(ctx)
}

func (m *Manager) checkpointNow(ctx context.Context) error {
	k := &m.keeper
	// One that begins after this call will do, whoever asked for it.
	enough := k.begun + 1
	k.filesCheckedAt = time.Time{}
	return m.onKeeper(ctx, func() error {
		if k.begun >= enough && k.failure == nil {
			return nil
		}
		return m.checkpoint(checkpointOptions{})
	})
}

// task is work for the keeper, and so between checkpoints.
type task struct {
	run             func() error
	begun, finished bool
	err             error
}

// onKeeper waits for run. Once that has begun, it waits whatever happens to ctx.
func (m *Manager) onKeeper(ctx context.Context, run func() error) error {
	k, t := &m.keeper, &task{run: run}
	k.tasks = append(k.tasks, t)
	signal(k.kick)
	for !t.finished {
		if t.begun {
			ctx = context.Background()
		} else if err := cmp.Or(m.stopped, context.Cause(ctx)); err != nil {
			k.tasks = slices.DeleteFunc(k.tasks, func(other *task) bool { return other == t })
			return err
		}
		_ = m.wait(ctx, nil) // looked at above
	}
	return t.err
}

func (m *Manager) runTask() {
	k := &m.keeper
	t := k.tasks[0]
	k.tasks, t.begun = k.tasks[1:], true
	t.err = t.run()
	t.finished = true
	m.broadcast()
}

func (m *Manager) scheduleCheckpoint(delay time.Duration) {
	if at := time.Now().Add(delay); m.keeper.dueAt.IsZero() || at.Before(m.keeper.dueAt) {
		m.keeper.dueAt = at
		signal(m.keeper.kick)
	}
}

// checkpointWanted covers the triggers that follow the work done, not the time.
func (m *Manager) checkpointWanted() bool {
	k := &m.keeper
	return !k.running && (k.urgent || k.records >= m.cfg.CheckpointRecords ||
		m.log.InUse() > m.logSpace.primary/2 && (m.checkpointFreesLog() || m.pinIsUnnamed()) ||
		m.state.Persistent.Bytes > m.diskSpace.reserve.left/2 && m.diskSpace.full == nil ||
		m.shouldSpill())
}

func (m *Manager) shouldSpill() bool {
	return m.volatileBytes() > m.cfg.TailMemory && m.diskSpace.full == nil
}

// mayCheckpoint spaces out the attempts after a failure.
func (m *Manager) mayCheckpoint() bool {
	return m.keeper.failure == nil || time.Since(m.keeper.last) >= retryDelay
}

func (m *Manager) keep() {
	k := &m.keeper
	timer := time.NewTimer(m.cfg.CheckpointInterval)
	defer timer.Stop()
	intervalEnd := time.Now().Add(m.cfg.CheckpointInterval)
	m.mu.Lock()
	defer m.unlock()
	madeRoom := false // the two take turns, so that neither starves the other
	for !k.quitting && m.failure == nil {
		now := time.Now()
		if !now.Before(intervalEnd) {
			intervalEnd = k.last.Add(m.cfg.CheckpointInterval)
			if !now.Before(intervalEnd) {
				k.urgent = k.urgent || k.records >= m.cfg.CheckpointMinRecords
				intervalEnd = now.Add(m.cfg.CheckpointInterval)
			}
		}
		due := !k.dueAt.IsZero() && !now.Before(k.dueAt)
		switch ds := &m.diskSpace; {
		case ds.checkNow || ds.full != nil && !now.Before(ds.checkAt):
			m.checkDisks()
		case ds.reserve.wanted > 0:
			m.growReserve()
		case m.logSpace.wanted > 0 && (len(k.tasks) == 0 || !madeRoom):
			m.makeLogRoom()
			madeRoom = true
		case len(k.tasks) > 0:
			m.runTask()
			madeRoom = false
		case due || m.checkpointWanted() && m.mayCheckpoint():
			_ = m.checkpoint(checkpointOptions{}) // reported, and tried again
		default:
			wake := intervalEnd
			if !k.dueAt.IsZero() && k.dueAt.Before(wake) {
				wake = k.dueAt
			}
			if ds.full != nil && ds.checkAt.Before(wake) {
				wake = ds.checkAt
			}
			timer.Reset(wake.Sub(now))
			m.unlocked(func() {
				select {
				case <-k.kick:
				case <-timer.C:
				}
			})
		}
	}
}

type checkpointOptions struct {
	last       bool // of an orderly stop
	quick      bool
	checkFiles bool
}

// survivesStop picks the queues whose non-persistent messages a clean stop saves.
func survivesStop(d *object.Def) bool {
	return d.Kind == object.QLocal && d.ID&record.Temporary == 0 && d.Text("NPMCLASS") == "HIGH"
}

// checkpoint holds the mutex only to take the cut and to install its runs.
func (m *Manager) checkpoint(o checkpointOptions) error {
	k := &m.keeper
	began, records := time.Now(), k.records
	k.running, k.urgent, k.dueAt, k.records = true, false, time.Time{}, 0
	k.begun++
	m.sampleLogUse()

	spill := m.shouldSpill() && !o.last
	var keepVolatile func(*object.Def) bool
	if o.last && !m.cfg.replicated() {
		keepVolatile = survivesStop
	}
	cut := m.state.Freeze(func(d *object.Def) bool { return spill || keepVolatile != nil && keepVolatile(d) })
	manifest := checkpoint.Manifest{StoreID: m.storeID, Resume: m.pipeline.resume, Clean: o.last, Cut: cut, Log: m.cfg.shape(), HardState: m.group.hardState}
	manifest.History, manifest.Lineage = m.group.history.at(cut.Index), m.group.history.lineage
	point := manifest.Point()
	m.media.bare = &media.Point{Index: cut.Index, Resume: manifest.Resume.Pos}
	options := checkpoint.Options{Now: began, Log: m.log, Damaged: m.untouchable(), Eager: o.last, Quick: o.quick, Spill: spill, Loan: m.lendReserve(), Last: m.backoutQueues()}
	manifestBytes, runs := k.manifestBytes, m.newRuns(0)
	// Gentle while there are commits to spare, and nobody is waiting for the room.
	pressed := o.last || spill || m.diskSpace.full != nil || m.log.InUse() > m.logSpace.primary/2 || m.state.Persistent.Bytes > m.cfg.TailMemory
	options.Gentle, options.Busy = records > 0 && !pressed, records > 0 && !o.last && m.diskSpace.full == nil

	var result checkpoint.Result
	var err error
	var missing map[object.ID]error
	if o.checkFiles = o.checkFiles || began.Sub(k.filesCheckedAt) >= reclaimDelay; o.checkFiles {
		k.filesCheckedAt = began
	}
	m.unlocked(func() {
		if result, err = m.store.Write(cut, options); o.checkFiles {
			// By name, since an open descriptor hides a deleted file.
			missing, _ = m.store.CheckFiles(cut) // an error here is met again by whoever reads
		}
	})
	m.diskSpace.reserve.left, m.diskSpace.reserve.loan = m.store.ReserveRoom(), 0
	m.quarantineAll(result.Damage)
	m.quarantineAll(missing)
	if err != nil {
		m.state.Abandon()
	} else {
		m.diskSpace.manifest.runs += runs
		for i := range cut.Objects {
			m.state.Install(&cut.Objects[i])
			if q := m.queues[cut.Objects[i].Def.ID]; q != nil {
				m.watchDeadline(q)
				m.noteCut(q, &cut.Objects[i], point, began.UnixMilli())
			}
			if i%installBatch == installBatch-1 {
				m.unlocked(func() {})
			}
		}
		m.broadcast()
		manifest.Media = m.catalog(cut)
		m.claimManifest()
		if m.unlocked(func() { err = m.store.Record(manifest, keepVolatile) }); errors.Is(err, vfs.ErrNoSpace) {
			m.spareReserveForManifest()
		}
	}
	if err == nil {
		m.media.published = manifest.Media.Images
		m.manifestWritten(manifestBytes)
		k.cutIndex, k.cutAt = cut.Index, began
		m.holdLog(manifest.Resume, cut.Open)
		m.announceLog()
		if m.cfg.linear() {
			signal(m.media.kick)
		}
		m.unlocked(func() { m.store.Prune(cut) })
		k.count, k.duration, k.bytes = k.count+1, time.Since(began), result.Bytes
		m.stats.checkpoint.Add(k.duration)
	} else {
		k.records += records
	}
	m.diskSpace.metFull = result.DiskFull
	m.checkDisks()
	k.running, k.failure, k.last = false, err, time.Now()
	m.afterCheckpoint(&result, err)
	return err
}

func (m *Manager) afterCheckpoint(result *checkpoint.Result, err error) {
	m.keeper.moreToReclaim = err == nil && result.MoreToReclaim && !result.DiskFull
	switch {
	case m.stopIfLogDamaged(err):
	case err != nil:
		m.reportRarely("checkpoint", errlog.Entry{
			ID: "KLQ0005E", Text: "A checkpoint failed: " + err.Error(),
			Explanation: "The recovery log still holds everything, and the checkpoint is tried again every second. Puts are refused if the log fills meanwhile.",
			Action:      "Check the disk that holds " + m.cfg.DataDir + ".",
		})
		m.scheduleCheckpoint(retryDelay)
	case m.keeper.moreToReclaim && result.Bytes > m.cfg.TailMemory:
		m.scheduleCheckpoint(retryDelay / 50)
	case result.MoreToReclaim:
		m.scheduleCheckpoint(retryDelay)
	}
	m.unstall()
	m.broadcast()
}

// lastCheckpoint compacts the queue files for as long as ctx allows.
func (m *Manager) lastCheckpoint(ctx context.Context) error {
	for {
		if err := m.checkpoint(checkpointOptions{last: true, quick: ctx.Err() != nil}); err != nil {
			return reason.ResourceProblem.Errorf("the last checkpoint of %s failed: %w; persistent messages are safe in the log, and the next start replays it", m.cfg.Name, err)
		}
		if !m.keeper.moreToReclaim || ctx.Err() != nil {
			return nil
		}
	}
}
