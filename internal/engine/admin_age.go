package engine

import (
	"errors"
	"time"

	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/state"
)

// OldestPut returns the earliest put time among the first messages of a queue's
// lanes, or the zero time if it has none. Unlike QueueStatus, it may read the disk.
func (m *Manager) OldestPut(id object.ID) (time.Time, error) {
	m.mu.Lock()
	defer m.unlock()
	q := m.queues[id]
	if q == nil || q.damage != nil || m.stopped != nil {
		return time.Time{}, m.stopped
	}
	var oldest int64
	var inFiles []record.Key
	for l := range q.Lanes() {
		seq, ok := l.NextLive(0)
		if !ok {
			continue
		}
		if slot, run := l.Locate(seq); run == nil {
			oldest = state.Earlier(oldest, slot.PutTime)
		} else {
			inFiles = append(inFiles, record.Key{Lane: l.ID, Seq: seq})
		}
	}
	for _, key := range inFiles {
		msg, err := m.read(q, key)
		for errors.Is(err, errLookAgain) { // it was got meanwhile
			l, ok := q.Lane(key.Lane), false
			if l != nil {
				key.Seq, ok = l.NextLive(key.Seq)
			}
			if err = nil; ok {
				msg, err = m.read(q, key)
			}
		}
		if err != nil {
			return time.Time{}, err
		}
		oldest = state.Earlier(oldest, msg.PutTime)
	}
	return timeOf(oldest), nil
}
