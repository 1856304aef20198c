package qmgr

import "github.com/keelq/keelq/internal/roster"

// Replicator stands between a group's member and its log.
type Replicator interface {
	// Status does no I/O, and is called without the mutex.
	Status() roster.Status
}

// Group describes the group of which this is a member, or is nil. It does no I/O.
func (m *Manager) Group() *roster.Status {
	if m.cfg.Replicator == nil {
		return nil
	}
	return new(m.cfg.Replicator.Status())
}
