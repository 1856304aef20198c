package qmgr

import (
	"context"
	"time"

	"github.com/keelq/keelq/internal/checkpoint"
	"github.com/keelq/keelq/internal/errlog"
	"github.com/keelq/keelq/internal/object"
	"github.com/keelq/keelq/internal/reason"
	"github.com/keelq/keelq/internal/record"
)

// keeper is the goroutine that takes checkpoints and makes room in the log and
// on the disk. It sleeps unless one of those is due.
type keeper struct {
	kick     chan struct{}
	quitting bool

	running  bool
	urgent   bool      // a producer is waiting for a checkpoint
	dueAt    time.Time // of one that gives space back; zero if none is due
	requests []chan error
	records  int       // since the last cut
	last     time.Time // when the last one ended
	failure  error     // of the last one
	// moreToReclaim is set if the last one left sparse files that another could rewrite.
	moreToReclaim bool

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
	result := make(chan error, 1)
	m.mu.Lock()
	m.keeper.requests = append(m.keeper.requests, result)
	m.unlock()
	signal(m.keeper.kick)
	select {
	case err := <-result:
		return err
	case <-m.quit:
		return m.stopped
	case <-ctx.Done():
		return context.Cause(ctx)
	}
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
		m.log.InUse() > m.logSpace.primary/2 && m.checkpointFreesLog() ||
		m.state.Persistent.Bytes > m.diskSpace.reserve/2 && m.diskSpace.full == nil ||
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
		case ds.wanted > 0:
			m.growReserve()
		case m.logSpace.wanted > 0:
			m.makeLogRoom()
		case due || len(k.requests) > 0 || m.checkpointWanted() && m.mayCheckpoint():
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
	last  bool // of an orderly stop
	quick bool
}

// survivesStop picks the queues whose non-persistent messages a clean stop saves.
func survivesStop(d *object.Def) bool {
	return d.Kind == object.QLocal && d.ID&record.Temporary == 0 && d.Text("NPMCLASS") == "HIGH"
}

// checkpoint holds the mutex only to take the cut and to install its runs.
func (m *Manager) checkpoint(o checkpointOptions) error {
	k := &m.keeper
	began, requests, records := time.Now(), k.requests, k.records
	k.running, k.urgent, k.dueAt, k.requests, k.records = true, false, time.Time{}, nil, 0

	spill := m.shouldSpill() && !o.last
	var keepVolatile func(*object.Def) bool
	if o.last {
		keepVolatile = survivesStop
	}
	cut := m.state.Freeze(func(d *object.Def) bool { return spill || o.last && survivesStop(d) })
	manifest := checkpoint.Manifest{StoreID: m.storeID, Resume: m.pipeline.resume, Clean: o.last, Cut: cut}
	options := checkpoint.Options{Now: began, Log: &checkpoint.LogReader{Log: m.log}, Damaged: m.damagedQueues(), Eager: o.last, Quick: o.quick}

	var result checkpoint.Result
	var err error
	m.unlocked(func() { result, err = m.store.Write(cut, options) })
	for id, fault := range result.Damage {
		if q := m.queues[id]; q != nil && q.hasRuns() {
			m.quarantine(q, fault)
		}
	}
	if err != nil {
		m.state.Abandon()
	} else {
		for i := range cut.Objects {
			m.state.Install(&cut.Objects[i])
			if q := m.queues[cut.Objects[i].Def.ID]; q != nil {
				m.watchDeadline(q)
			}
			if i%installBatch == installBatch-1 {
				m.unlocked(func() {})
			}
		}
		m.broadcast()
		m.unlocked(func() { err = m.store.Publish(manifest, keepVolatile) })
	}
	if err == nil {
		m.holdLog(manifest.Resume, cut.Open)
		k.count, k.duration, k.bytes = k.count+1, time.Since(began), result.Bytes
	} else {
		k.records += records
	}
	m.diskSpace.metFull = result.DiskFull
	m.checkDisks()
	k.running, k.failure, k.last = false, err, time.Now()
	m.afterCheckpoint(&result, err)
	for _, request := range requests {
		request <- err
	}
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
		m.scheduleCheckpoint(retryDelay / 10)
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
