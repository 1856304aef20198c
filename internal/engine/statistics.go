package engine

import (
	"time"

	"github.com/keelq/keelq/internal/base/stats"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/wal"
)

// statistics are recorded under the mutex, where the work holds it anyway. They
// read the clock once for each log write; a commit reuses the reading that dates it.
type statistics struct {
	measures
	troubles stats.Recent[troubles]
	logRate  stats.Peak

	dataFree, logFree stats.Trend
	lastOverrun       uint64 // the checkpoint that was last counted as overrun
}

// measures is the part that a report copies whole.
type measures struct {
	writeBytes, writeCommits                        stats.Histogram
	commit, bufferWait, roomWait, checkpoint, image stats.Times

	putBytes, persistentPuts, persistentGets uint64
	peaks                                    stats.Peaks
}

// troubles are what a diagnosis wants the recent part of.
type troubles struct {
	write               stats.Times
	writtenBytes        int64
	overruns, rollbacks uint64
	logWait             time.Duration // of the puts that were first in line for room in the log
}

// queueStatistics is small, since there may be many queues.
type queueStatistics struct {
	sizes     stats.Sizes
	peakBytes int64
}

func (m *Manager) troubles() *troubles {
	now, _ := m.stats.troubles.At(time.Since(m.started))
	return now
}

// stamp dates an entry that is about to be logged.
func (p *pending) stamp() {
	now := time.Now()
	if p.entry.Time = now.UnixMilli(); p.began.IsZero() {
		p.began = now
	}
}

// countCommits takes the commits among that many records, which are about to be applied.
func (m *Manager) countCommits(records int, now time.Time) (commits int64) {
	s := &m.stats
	for _, p := range m.pipeline.writing {
		if records == 0 {
			break
		} else if p.cost == 0 {
			continue
		}
		if records--; p.entry.Type == record.Commit && !p.began.IsZero() {
			commits++
			s.commit.Add(now.Sub(p.began))
		}
	}
	return commits
}

// countLogWrite takes the write that the log has just reported.
func (m *Manager) countLogWrite(commits int64, now time.Time) {
	s := &m.stats
	bytes, took := m.log.LastWrite()
	at := now.Sub(m.started)
	t, _ := s.troubles.At(at)
	t.write.Add(took)
	t.writtenBytes += bytes
	s.writeBytes.Add(bytes)
	s.writeCommits.Add(commits)
	s.logRate.Add(at, bytes)
}

func (m *Manager) countPut(c *claim) {
	q := c.queue
	q.sizes.Add(c.size)
	m.stats.putBytes += uint64(c.size)
	if !c.lane.IsVolatile() {
		m.stats.persistentPuts++
		q.peakBytes = max(q.peakBytes, q.imageSize())
	}
}

func (m *Manager) countGet(d *Delivery) {
	if !d.key.Lane.IsVolatile() {
		m.stats.persistentGets++
	}
}

// imageSize is the log that a copy of the queue's persistent messages takes.
func (q *queue) imageSize() int64 { return q.Stored.Bytes + q.Stored.Messages*record.ImageItemSize }

// beginWait starts the clock on a wait, unless it is for a full queue.
func (a *admission) beginWait() {
	if a.waitingSince.IsZero() && a.timer == nil {
		a.waitingSince = time.Now()
	}
}

func (a *admission) countWait() {
	switch {
	case a.waitingSince.IsZero():
	case a.forBuffer:
		a.m.stats.bufferWait.Add(time.Since(a.waitingSince))
	default:
		waited := time.Since(a.waitingSince)
		if a.m.stats.roomWait.Add(waited); a.ticket != 0 {
			a.m.troubles().logWait += waited
		}
	}
}

// countOverrun notes that the log has filled during the running checkpoint.
func (m *Manager) countOverrun() {
	if m.stats.lastOverrun != m.keeper.begun {
		m.stats.lastOverrun = m.keeper.begun
		m.troubles().overruns++
	}
}

// measureTransaction raises peaks to what a transaction has held of the log so far.
func (m *Manager) measureTransaction(peaks *stats.Peaks, tx *Tx, from wal.Pos) {
	peaks.TransactionSeconds = max(peaks.TransactionSeconds, time.Since(tx.loggedAt).Seconds())
	peaks.TransactionBytes = max(peaks.TransactionBytes, m.logBetween(from, m.pipeline.resume.Pos))
}

// countTransaction takes one that is ending. A small one never holds the log.
func (m *Manager) countTransaction(tx *Tx) {
	if tx.id == 0 {
		return
	}
	for id, from := range m.state.OpenTransactions() {
		if id == tx.id {
			m.measureTransaction(&m.stats.peaks, tx, from)
			return
		}
	}
}

func (m *Manager) logBetween(from, to wal.Pos) int64 {
	return int64(to.Extent()-from.Extent())*m.cfg.extentSize() + to.Offset() - from.Offset()
}

// countReplay needs no mutex, like the replay.
func (m *Manager) countReplay(from wal.Pos, began time.Time) {
	m.stats.peaks.ReplayBytes, m.stats.peaks.ReplaySeconds = m.logBetween(from, m.log.End().Pos), time.Since(began).Seconds()
}

func (m *Manager) countDisks() {
	at := time.Since(m.started)
	m.stats.dataFree.Add(at, m.diskSpace.data.Free)
	m.stats.logFree.Add(at, m.diskSpace.log.Free)
	m.broadcast() // for LookAtDisks
}

// Statistics does no I/O, and takes no longer with many queues.
func (m *Manager) Statistics() stats.Report {
	log := m.log.Status()
	primary, total := m.log.Capacity()
	m.mu.Lock()
	s, t, c, use := m.stats.measures, *m.troubles(), m.counters, m.logStatus(log)
	r := stats.Report{
		QMgr: m.cfg.Name, Time: time.Now(), Started: m.started, Peaks: s.peaks,
		Counters: stats.Counters{
			Puts: c.Puts, Gets: c.Gets, PutBytes: s.putBytes, PersistentPuts: s.persistentPuts, PersistentGets: s.persistentGets,
			Commits: c.Commits, Rollbacks: c.Rollbacks, Expired: c.Expired,
			LogWrites: log.Writes, LogLogicalBytes: log.LogicalBytes, LogPhysicalBytes: log.PhysicalBytes,
			Checkpoints: m.keeper.count, LogOverruns: t.overruns, LogRollbacks: t.rollbacks,
		},
		Gauges: stats.Gauges{
			Connections: len(m.sessions), Queues: len(m.queues), LogInUsePercent: use.InUse, LogUtilPercent: use.Utilization,
			LogInUseBytes: log.InUse, LogPrimaryBytes: primary, LogMaxBytes: total,
		},
	}
	r.Peaks.LogBytesPerSecond = m.stats.logRate.PerSecond()
	if id, from := m.oldestTransaction(); m.loggedTxs[id] != nil {
		m.measureTransaction(&r.Peaks, m.loggedTxs[id], from)
	}
	m.unlock()
	r.Histograms = stats.Histograms{
		LogWriteSeconds: t.write.Distribution(), LogWriteBytes: s.writeBytes.Distribution(), LogWriteCommits: s.writeCommits.Distribution(),
		CommitSeconds: s.commit.Distribution(), LogBufferWaitSeconds: s.bufferWait.Distribution(), LogRoomWaitSeconds: s.roomWait.Distribution(),
		CheckpointSeconds: s.checkpoint.Distribution(), ImageSeconds: s.image.Distribution(),
	}
	return r
}
