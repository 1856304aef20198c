package engine

import (
	"context"
	"runtime"
	"strings"
	"time"

	"github.com/keelq/keelq/internal/base/stats"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/wal"
)

// QueueSample is a local queue or a subscription, as monitoring sees it.
type QueueSample struct {
	Def *object.Def
	QueueStatus
	MaxDepth int64
	Sizes    stats.Sizes // of the messages put since the start
	// ImageBytes is the log that a copy of its persistent messages would take, and
	// PeakBytes the most that this has been since the start.
	ImageBytes, PeakBytes int64
	HasImage              bool
}

func (m *Manager) sample(q *queue) QueueSample {
	size := q.imageSize()
	return QueueSample{
		Def: q.def, QueueStatus: m.queueStatus(q), MaxDepth: q.maxDepth, Sizes: q.sizes,
		ImageBytes: size, PeakBytes: max(q.peakBytes, size), HasImage: q.image != nil,
	}
}

// SampleQueue describes the object with that id, if it holds messages.
func (m *Manager) SampleQueue(id object.ID) (QueueSample, bool) {
	m.mu.Lock()
	defer m.unlock()
	if q := m.queues[id]; q != nil {
		return m.sample(q), true
	}
	return QueueSample{}, false
}

const imageHolderPrefix = "the image being taken of "

// StatusFor is Status, with no holder of the log named after a queue that sees rejects.
func (m *Manager) StatusFor(sees func(*object.Def) bool) Status {
	s := m.Status()
	for i, h := range s.Log.Holds {
		// The name is that of queue.String.
		title, name, _ := strings.Cut(strings.TrimPrefix(h.Name, imageHolderPrefix), " ")
		kind, named := map[string]object.Kind{"queue": object.QLocal, "subscription": object.Sub}[title]
		if !named {
			continue
		}
		if def := m.Object(kind, name); def == nil || !sees(def) {
			s.Log.Holds[i].Name = "a " + title + " that you may not display"
		}
	}
	return s
}

// sampleBatch is how many queues are described in one hold of the mutex.
const sampleBatch = 64

// SampleQueues describes them all, in no order and with no I/O. Work goes on
// between batches, so the samples are not of one instant.
func (m *Manager) SampleQueues() (samples []QueueSample) {
	batch := make([]QueueSample, 0, sampleBatch)
	m.mu.Lock()
	for _, q := range m.queues {
		if batch = append(batch, m.sample(q)); len(batch) == sampleBatch {
			m.unlocked(func() {
				samples, batch = append(samples, batch...), batch[:0]
				runtime.Gosched() // or this would win the mutex back from those that it woke
			})
		}
	}
	m.unlock()
	return append(samples, batch...)
}

// Vitals is what a diagnosis needs beyond Status and Statistics.
type Vitals struct {
	// These cover the last one or two of stats.RecentPeriod.
	WriteSeconds           stats.Distribution
	MeanWriteBytes         float64
	Overruns, LogRollbacks uint64
	LogWait                time.Duration // for which puts were held up for want of room in the log

	// How fast the disks' free space is falling, in bytes a second.
	DataDiskFall, LogDiskFall float64

	LogFull error // what puts are told, while the log has no room for them
	// Oldest is the transaction that has held the log for longest, if any does.
	Oldest *LogTransaction

	ManifestBytes int64
	// SyncpointBytes is what a syncpoint would take now, and SyncpointLimit the size
	// at which puts are refused. Both are 0 for other types of log.
	SyncpointBytes, SyncpointLimit int64
}

// LogTransaction is an open transaction that holds the log.
type LogTransaction struct {
	Connection uint64
	Client
	Since    time.Time
	Extent   string
	Messages int
}

// Vitals does no I/O.
func (m *Manager) Vitals() Vitals {
	m.mu.Lock()
	defer m.unlock()
	now, before := m.stats.troubles.At(time.Since(m.started))
	v := Vitals{
		WriteSeconds: now.write.Distribution().Since(before.write.Distribution()),
		Overruns:     now.overruns - before.overruns, LogRollbacks: now.rollbacks - before.rollbacks, LogWait: now.logWait - before.logWait,
		DataDiskFall: m.stats.dataFree.Fall(), LogDiskFall: m.stats.logFree.Fall(), ManifestBytes: m.keeper.manifestBytes,
	}
	v.MeanWriteBytes = float64(now.writtenBytes-before.writtenBytes) / float64(max(v.WriteSeconds.Count, 1))
	// A refusal is not cleared: it is the room that shows whether it still stands.
	if ls := &m.logSpace; ls.full != nil && time.Since(ls.fullUntil) < stats.RecentPeriod && m.log.Room() < ls.fullAt {
		v.LogFull = ls.full
	}
	if id, from := m.oldestTransaction(); m.loggedTxs[id] != nil {
		tx := m.loggedTxs[id]
		v.Oldest = &LogTransaction{Connection: tx.session.id, Client: tx.session.client, Since: tx.loggedAt, Extent: wal.ExtentName(from.Extent()), Messages: tx.messages}
	}
	if m.cfg.syncpoint() {
		v.SyncpointBytes, v.SyncpointLimit = m.syncpointSize(m.stateBytes()), m.cfg.extentSize()*maxStatePercent/100
	}
	return v
}

// diskTimeout is how long LookAtDisks waits for a busy keeper or a stalled disk.
const diskTimeout = 250 * time.Millisecond

// LookAtDisks brings the free space in Status up to date, if that is quickly done.
// An idle queue manager does not look by itself.
func (m *Manager) LookAtDisks(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, diskTimeout)
	defer cancel()
	m.mu.Lock()
	defer m.unlock()
	ds := &m.diskSpace
	ds.checkNow = ds.checkNow || !time.Now().Before(ds.checkAt)
	signal(m.keeper.kick)
	for ds.checkNow && m.stopped == nil {
		if m.wait(ctx, nil) != nil {
			return
		}
	}
}

// WithDefaults returns c as a queue manager would run with it.
func (c Config) WithDefaults() Config { return c.withDefaults() }
