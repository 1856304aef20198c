package engine

import "sort"

// This file has all that the tests of package engine_test know of the engine's insides.

// HeldInMemory is the message content that the queue manager has in memory.
func HeldInMemory(m *Manager) int64 {
	m.lock()
	defer m.unlock()
	return m.files.State.Persistent.Resident + m.files.State.Volatile.Resident + m.txs.Buffered() + m.pipeline.Backlog().Bytes
}

// VolatileBytes is the memory that non-persistent messages take, with their overhead.
func VolatileBytes(m *Manager) int64 {
	m.lock()
	defer m.unlock()
	return m.budget.VolatileBytes()
}

// UnreservedRoom is the room in the log that no admitted work has a claim on.
func UnreservedRoom(m *Manager) int64 {
	m.lock()
	defer m.unlock()
	return m.budget.Log.Unreserved()
}

// LargestContent is the size of the largest message that fits the log.
func LargestContent(m *Manager) int {
	return sort.Search(1<<30, func(size int) bool { return m.budget.Log.CouldHold(size) != nil }) - 1
}

// WindowIDs counts the ids in all duplicate windows, and those that puts in flight have claimed.
func WindowIDs(m *Manager) (stored, claimed int64) {
	m.lock()
	defer m.unlock()
	return m.files.State.IDs, m.budget.Claimed().IDs
}

// HasStalledEntries reports whether an entry waits for room in the log.
func HasStalledEntries(m *Manager) bool {
	m.lock()
	defer m.unlock()
	return m.pipeline.Backlog().Stalled > 0
}

// FailLog acts as if a write to the log had failed.
func FailLog(m *Manager, err error) {
	m.lock()
	defer m.unlock()
	m.fail(err)
}

// WhilePaused runs work, without the lock, while the log gives up all its room.
func WhilePaused(m *Manager, work func() error) (err error) {
	m.lock()
	defer m.unlock()
	m.budget.Log.Pause(0)
	m.monitor.Unlocked(func() { err = work() })
	m.budget.Log.Resume()
	m.pipeline.RoomChanged()
	return err
}
