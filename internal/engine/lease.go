package engine

import "time"

// lease is how long the active member can be sure that there is no other. Outside it,
// all that does not go through the log waits: deliveries, and non-persistent puts.
type lease struct {
	until  time.Time
	missed bool // someone is waiting for it
}

// Lease says until when no other member can have become active.
func (m *Manager) Lease(until time.Time) {
	m.mu.Lock()
	defer m.unlock()
	if m.lease.missed {
		m.broadcast()
		for _, s := range m.sessions {
			s.wakeStandingBy()
		}
	}
	m.lease = lease{until: until}
}

// InTouch is false on a member that has not lately heard from its majority.
func (m *Manager) InTouch() bool {
	m.mu.Lock()
	defer m.unlock()
	return m.leased()
}

func (m *Manager) leased() bool {
	if !m.cfg.replicated() || time.Now().Before(m.lease.until) {
		return true
	}
	m.lease.missed = true
	return false
}
