package engine

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/checkpoint"
	"github.com/keelq/keelq/internal/storage/wal"
)

// LogStatus is what DISPLAY QMSTATUS LOG shows.
type LogStatus struct {
	Type string // CIRCULAR, LINEAR or SYNCPOINT
	// The file being written, and the oldest needed for restart, for media recovery
	// and to be archived. The last two are empty where there is no such thing.
	CurrentExtent, RestartExtent, MediaExtent, ArchiveExtent string
	// ArchiveBytes are kept only because they have not been archived.
	RestartBytes, MediaBytes, ArchiveBytes, ReuseBytes int64
	// InUse is the per cent of the primaries in the active log, and Utilization its
	// rolling average. Above 100, a long transaction is using secondaries.
	InUse, Utilization int
	// A restart would replay the entries after StartIndex, which was the last at StartTime.
	// That is zero from a restart until its first checkpoint.
	StartIndex uint64
	StartTime  time.Time
}

// LogStatus does no I/O.
func (m *Manager) LogStatus() LogStatus {
	m.mu.Lock()
	defer m.unlock()
	return m.logStatus(m.log.Status())
}

func (m *Manager) logStatus(log wal.Status) LogStatus {
	m.sampleLogUse()
	restart := m.logSpace.heldFrom.Extent()
	s := LogStatus{
		Type: m.cfg.LogType(), CurrentExtent: m.extentName(log.Current), RestartExtent: m.extentName(restart),
		RestartBytes: log.Active.Bytes, ArchiveBytes: log.Unarchived.Bytes, ReuseBytes: log.Reusable.Bytes,
		InUse: int(m.logUse.last), Utilization: int(math.Round(m.logUse.average)),
		StartIndex: m.keeper.cutIndex, StartTime: m.keeper.cutAt,
	}
	if m.cfg.linear() || m.cfg.syncpoint() {
		oldest := restart
		if from := m.media.heldFrom; from != 0 {
			oldest = min(oldest, from.Extent())
		}
		s.MediaExtent, s.MediaBytes = m.extentName(oldest), int64(log.Current-oldest+1)*m.cfg.extentSize()
	}
	if log.AwaitingArchive.Extents > 0 {
		s.ArchiveExtent = m.extentName(log.OldestUnarchived)
	} else if m.cfg.LogRetention == wal.Archive {
		s.ArchiveExtent = s.CurrentExtent
	}
	return s
}

func (m *Manager) extentName(n uint64) string {
	cfg := wal.Config{TwoFiles: m.cfg.syncpoint()}
	return cfg.FileName(n)
}

// logUse averages over time, so it needs samples only where the use changes course.
type logUse struct {
	at            time.Time
	last, average float64
}

// logUsePeriod is the time constant of that average.
const logUsePeriod = 30 * time.Second

func (m *Manager) sampleLogUse() {
	u, now := &m.logUse, time.Now()
	percent := float64(m.log.InUse()) * 100 / float64(m.logSpace.primary)
	if u.at.IsZero() {
		u.average = percent
	} else {
		// Work comes in bursts, so most of a long gap was spent at the new level.
		elapsed := now.Sub(u.at).Seconds()
		level := percent + (u.last-percent)/(2+elapsed)
		u.average += (level - u.average) * (1 - math.Exp(-elapsed/logUsePeriod.Seconds()))
	}
	u.at, u.last = now, percent
}

// announced is what operators have been told of the extents.
type announced struct {
	event, logged [4]string
	counts        [3]uint64
	countedAt     time.Time
}

// announceLog tells of changes in the extents of a linear log.
func (m *Manager) announceLog() {
	if !m.cfg.linear() {
		m.sampleLogUse()
		return
	}
	log := m.log.Status()
	s, a := m.logStatus(log), &m.announced
	if names := [4]string{s.RestartExtent, s.MediaExtent}; names != a.logged {
		a.logged = names
		advice := "None."
		if m.cfg.LogRetention == wal.Manual {
			advice = "Extents before " + s.MediaExtent + " are needed for nothing, and may be archived or deleted."
		}
		m.report(errlog.Entry{ID: "AMQ7467I", Text: fmt.Sprintf("A restart of queue manager %s needs the log from extent %s on.", m.cfg.Name, s.RestartExtent)})
		m.report(errlog.Entry{ID: "AMQ7468I", Text: fmt.Sprintf("Media recovery on queue manager %s needs the log from extent %s on.", m.cfg.Name, s.MediaExtent), Action: advice})
	}
	counts := [3]uint64{log.ExtentsCreated, log.ExtentsReused, log.ExtentsDeleted}
	if counts != a.counts && (m.stopped != nil || time.Since(a.countedAt) >= repeatInterval) {
		a.counts, a.countedAt = counts, time.Now()
		m.report(errlog.Entry{ID: "AMQ7490I", Text: fmt.Sprintf("Since the start, %d log extents have been created, %d reused and %d deleted.", counts[0], counts[1], counts[2])})
	}
	names := [4]string{s.CurrentExtent, s.RestartExtent, s.MediaExtent, s.ArchiveExtent}
	if !m.media.policy.events {
		a.event = [4]string{}
	} else if names != a.event {
		data := map[string]any{"currentLogExtentName": names[0], "restartLogExtentName": names[1], "mediaLogExtentName": names[2], "logPath": m.cfg.LogDir}
		if s.ArchiveExtent != "" {
			data["archiveLogExtentName"] = s.ArchiveExtent
		}
		if m.putEvent(object.LoggerEventQueue, eventCode{"Logger Event", 91}, eventCode{"Logger Status", 2411}, data) {
			a.event = names
		}
	}
}

// onNewExtent is called by the log, without the mutex.
func (m *Manager) onNewExtent(uint64) {
	m.mu.Lock()
	defer m.unlock()
	m.announceLog()
	signal(m.archiver.kick)
	signal(m.media.kick)
}

// MarkArchived notes, durably, that an extent has been archived; with through, all
// before it too.
func (m *Manager) MarkArchived(ctx context.Context, extent string, through bool) error {
	if m.cfg.LogRetention != wal.Archive {
		return reason.NotSupported.Errorf("queue manager %s does not wait for extents to be archived; that takes a linear log with LogManagement=Archive in qm.ini", m.cfg.Name)
	}
	n, ok := wal.ParseExtentName(extent)
	if !ok {
		return reason.UnknownObject.Errorf("'%s' is not the name of a log extent; use one like S0000012.LOG", extent)
	}
	mark := m.log.MarkArchived
	if through {
		mark = m.log.MarkArchivedThrough
	}
	repeated := m.log.ArchiveMarks().Has(n)
	if err := mark(n); errors.Is(err, wal.ErrNoSuchExtent) {
		return reason.UnknownObject.Errorf("%w", err)
	} else if err != nil {
		return reason.ObjectInUse.Errorf("%w", err)
	}
	signal(m.archiver.kick)
	if repeated {
		m.report(errlog.Entry{ID: "KLQ0016I", Text: "Log extent " + extent + " was reported as archived more than once."})
	}
	return m.Checkpoint(ctx)
}

// AdvanceLog moves a linear log on to a new extent, so that the last can be copied.
func (m *Manager) AdvanceLog(ctx context.Context) error {
	if !m.cfg.linear() {
		return reason.NotSupported.Errorf("only a linear log can be advanced, and that of %s is %s", m.cfg.Name, m.cfg.LogType())
	}
	m.mu.Lock()
	defer m.unlock()
	for {
		err := m.onKeeper(ctx, m.advance)
		if err == nil {
			return m.checkpointNow(ctx)
		} else if err != errNotYet && !errors.Is(err, wal.ErrNoRoom) { //nolint:errorlint // never wrapped
			return err
		}
		if err := m.wait(ctx, time.After(retryDelay/10)); err != nil {
			return err
		}
	}
}

// advance gives up the rest of the current extent, if the log can spare it. It runs on the keeper.
func (m *Manager) advance() error {
	rest := m.restOfExtent()
	if err := m.logRoom(rest + m.logSpace.reserved + m.logSpace.forJoiningGets + m.log.Cost(0)); err != nil {
		return err
	}
	return m.whilePaused(m.unreservedRoom()-rest, m.log.Advance)
}

// AllSpareExtents has ReduceLog remove as many as it can.
const AllSpareExtents = math.MaxInt32

// ReduceLog deletes the extents kept for reuse and the secondaries not in use, up to
// most of them, and returns how many.
func (m *Manager) ReduceLog(ctx context.Context, most int) (removed int, err error) {
	m.mu.Lock()
	defer m.unlock()
	err = m.onKeeper(ctx, func() error {
		if err := m.checkpoint(checkpointOptions{}); err != nil {
			return err
		}
		ls := &m.logSpace
		keep := ls.reserved + ls.forDraining
		reduce := func() (err error) {
			removed, err = m.log.Reduce(most, keep)
			return err
		}
		if m.log.Status().SecondariesInUse == 0 {
			m.unlocked(func() { err = reduce() })
			return err
		}
		if len(m.loggedTxs) > 0 || ls.reserved > ls.reservableInPrimaries() {
			return nil // open transactions need the secondaries
		}
		return m.whilePaused(min(m.unreservedRoom(), ls.forDraining), reduce)
	})
	return removed, err
}

// whilePaused runs fn, which takes room from the log, while nobody can claim any
// but the gets that join transactions. Those may have the unreserved room that fn leaves.
func (m *Manager) whilePaused(left int64, fn func() error) (err error) {
	m.logSpace.paused, m.logSpace.leftWhilePaused = true, left
	m.unlocked(func() { err = fn() })
	m.logSpace.paused = false
	m.unstall()
	m.broadcast()
	return err
}

// Snapshot is a consistent copy of all queues, for as long as it is not released.
// It needs no log: transactions that were open are simply not in it.
type Snapshot struct {
	*checkpoint.Snapshot
	Damaged []string // queues whose files are known to be bad
	Time    time.Time
}

// SnapshotFile is one of a Snapshot's files.
type SnapshotFile = checkpoint.SnapshotFile

// Snapshot takes a checkpoint of all that has been confirmed, and keeps its files.
func (m *Manager) Snapshot(ctx context.Context) (s *Snapshot, err error) {
	m.mu.Lock()
	defer m.unlock()
	err = m.onKeeper(ctx, func() error {
		m.files.putBackStrays() // a copy reads them by name
		now := time.Now()
		if err := m.checkpoint(checkpointOptions{checkFiles: true}); err != nil {
			return err
		}
		s = &Snapshot{Damaged: m.damagedNames(), Time: now}
		m.unlocked(func() { s.Snapshot = m.store.Snapshot() })
		return nil
	})
	return s, err
}
