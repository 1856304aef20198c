package engine

import (
	"context"
	"time"

	"github.com/keelq/keelq/internal/base/stats"
	"github.com/keelq/keelq/internal/model/object"
)

// WriteStatistics ends the statistics interval, and returns once its messages have been put.
func (m *Manager) WriteStatistics(ctx context.Context) error {
	m.lock()
	defer m.unlock()
	return m.mover.Statistics.Flush(ctx)
}

// ResetQueueStatistics reports on a queue's work since the last call for it, or else since the
// start. It gives nil if there is no such queue.
func (m *Manager) ResetQueueStatistics(id object.ID) (*stats.QueueReset, error) {
	m.lock()
	defer m.unlock()
	q := m.dispatcher.Queue(id)
	if err := m.pipeline.Refusal(); err != nil || q == nil {
		return nil, err
	}
	return new(q.Meter.Reset(q.Depth, time.Now().UnixMilli())), nil
}
