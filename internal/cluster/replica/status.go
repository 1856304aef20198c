package replica

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/keelq/keelq/internal/base/chans"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/roster"
)

// Status describes the group as this member sees it. It does no I/O.
func (m *Member) Status() roster.Status {
	m.mu.Lock()
	defer m.mu.Unlock()
	s := m.status
	s.Members, s.Takeovers, s.Snapshots = slices.Clone(s.Members), m.takeovers, m.snapshots
	return s
}

// Manager returns that of the present incarnation, or nil, and whether it serves.
func (m *Member) Manager() (_ *engine.Manager, active bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.node == nil {
		return nil, false
	}
	return m.node.manager, m.active
}

// ErrEnded is what AwaitActive returns after a Close.
var ErrEnded = errors.New("the member has been stopped")

// AwaitActive returns the next Manager that serves. The member closes it.
func (m *Member) AwaitActive(ctx context.Context) (manager *engine.Manager, err error) {
	err = m.await(ctx, func() bool {
		if m.node == nil || !m.active || chans.Closed(m.node.manager.Done()) {
			return false
		}
		manager = m.node.manager
		return true
	})
	return manager, err
}

// await waits until holds, which runs with the mutex held.
func (m *Member) await(ctx context.Context, holds func() bool) error {
	for {
		m.mu.Lock()
		done, changed := holds(), m.changed
		m.mu.Unlock()
		if done {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-m.done:
			return cmp.Or(m.err, ErrEnded)
		}
	}
}

// update tells of what change has changed.
func (m *Member) update(change func()) {
	type gist struct {
		node            *node
		serves          bool
		role            roster.Role
		active, waiting string
	}
	now := func() gist { return gist{m.node, m.active, m.status.Role, m.status.Active, m.status.Waiting} }
	m.mu.Lock()
	before := now()
	change()
	if !m.active && m.status.Role == roster.Active {
		m.status.Role, m.status.Active, m.status.Members = roster.Replica, "", slices.Clone(m.status.Members)
		for i := range m.status.Members {
			if ms := &m.status.Members[i]; ms.Role == roster.Active {
				ms.Role = roster.Replica
			}
		}
	}
	changed := now() != before
	if changed {
		close(m.changed)
		m.changed = make(chan struct{})
	}
	m.mu.Unlock()
	if changed && m.cfg.Changed != nil {
		m.cfg.Changed()
	}
}

func (n *node) setStatus(s roster.Status) {
	var leader string
	if n.lead != n.self {
		leader = n.peers.address(n.lead)
	}
	n.update(func() { n.Member.status, n.group, n.leader = s, n.store.members.Group, leader })
}

func (m *Member) setNode(n *node) {
	m.update(func() {
		if m.node, m.holds = n, holdsGroup; n == nil {
			m.active, m.leader = false, ""
		}
	})
}

func (m *Member) setActive(active bool) {
	m.update(func() {
		if m.active = active; active {
			m.takeovers++
		}
	})
}

func (m *Member) setJoining(holds holding) {
	s := roster.Status{Node: m.cfg.Node, Role: roster.Joining}
	if holds != holdsUnknown {
		s.Waiting = "it is looking for its group"
	}
	for _, p := range m.cfg.Peers {
		s.Members = append(s.Members, roster.MemberStatus{Name: p.Name, Address: p.Address, Role: roster.Joining, Reachable: p.Name == s.Node})
	}
	m.update(func() { m.status, m.holds = s, holds })
}

func (m *Member) setAnswering(others []other) {
	m.update(func() {
		for i := range m.status.Members {
			ms := &m.status.Members[i]
			ms.Reachable = !slices.ContainsFunc(others, func(o other) bool { return o.Peer.Name == ms.Name && o.err != nil })
		}
	})
}

func (m *Member) setWaiting(text string) { m.update(func() { m.status.Waiting = text }) }

func (m *Member) groupID() roster.ID {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.group
}

func (m *Member) leaderAddress() string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.leader
}
