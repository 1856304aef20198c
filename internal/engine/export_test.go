package engine

import (
	"context"
	"time"

	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/record"
)

// This file has all that the tests of package engine_test know of the engine's insides.

// The limits and intervals that the tests must exceed or wait out.
const (
	ArchiveRetry           = archiveRetry
	FirstScrub             = firstScrub
	FirstTimeout           = firstTimeout
	MaxBuffered            = maxBuffered
	MaxReadErrors          = maxReadErrors
	MaxStride              = maxStride
	MaxUncommittedVolatile = maxUncommittedVolatile
	MinStride              = minStride
	ReclaimDelay           = reclaimDelay
	RetryDelay             = retryDelay
	SampleBatch            = sampleBatch
	SeenIdle               = seenIdle
	WatchInterval          = watchInterval
)

var MaxOpenQueueFiles = maxOpenQueueFiles

func SessionOf(tx *Tx) *Session { return tx.session }

// HeldInMemory is the message content that the queue manager has in memory.
func HeldInMemory(m *Manager) int64 {
	m.mu.Lock()
	defer m.unlock()
	return m.state.Persistent.Resident + m.state.Volatile.Resident + m.claimed.buffered + m.pipeline.bytes
}

// VolatileBytes is the memory that non-persistent messages take, with their overhead.
func VolatileBytes(m *Manager) int64 {
	m.mu.Lock()
	defer m.unlock()
	return m.volatileBytes()
}

// UnreservedRoom is the room in the log that no admitted work has a claim on.
func UnreservedRoom(m *Manager) int64 {
	m.mu.Lock()
	defer m.unlock()
	return m.unreservedRoom()
}

// LargestContent is the size of the largest message that fits the log.
func LargestContent(m *Manager) int {
	size := int(m.logSpace.largest)
	for m.fitsLog(size) != nil {
		size--
	}
	return size
}

// WindowIDs counts the ids in all duplicate windows, and those that puts in flight have claimed.
func WindowIDs(m *Manager) (stored, claimed int64) {
	m.mu.Lock()
	defer m.unlock()
	return int64(m.state.IDs), int64(m.claimed.ids)
}

// HasStalledEntries reports whether an entry waits for room in the log.
func HasStalledEntries(m *Manager) bool {
	m.mu.Lock()
	defer m.unlock()
	return len(m.pipeline.stalled) > 0
}

// FailLog acts as if a write to the log had failed.
func FailLog(m *Manager, err error) { m.onLogFailed(err) }

// HoldMediaTurn stands for a long Recover, which ends with the queue manager.
func HoldMediaTurn(m *Manager) {
	m.mu.Lock()
	defer m.unlock()
	_ = m.withMediaTurn(context.Background(), func() error { m.unlocked(func() { <-m.quit }); return nil })
}

// StepMediaWithScrubOverdue returns when the next step is due, and why the last syncpoint failed.
func StepMediaWithScrubOverdue(m *Manager) (wake time.Time, failure error) {
	m.mu.Lock()
	defer m.unlock()
	due := m.media.scrub.at
	m.media.scrub.at = time.Now().Add(-time.Minute)
	wake = m.mediaStep()
	m.media.scrub.at = due
	return wake, m.media.syncpoint.failure
}

// WhilePaused runs work, without the lock, while no entry may be appended to the log.
func WhilePaused(m *Manager, work func() error) error {
	m.mu.Lock()
	defer m.unlock()
	return m.whilePaused(0, work)
}

// CountCommits returns all the work that statistics add to a log write of n puts on a queue.
func CountCommits(stopped *Manager, queue string, n int) func() {
	m := &Manager{log: stopped.log, started: time.Now()}
	for range n {
		m.pipeline.writing = append(m.pipeline.writing, &pending{entry: record.Entry{Type: record.Commit}, cost: 1, began: time.Now()})
	}
	c, a := claim{queue: stopped.queues[stopped.Object(object.QLocal, queue).ID], size: 1024}, admission{m: m}
	return func() {
		m.countLogWrite(m.countCommits(n, time.Now()), time.Now())
		for range n {
			a.countWait()
			m.countPut(&c)
		}
	}
}
