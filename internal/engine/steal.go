package engine

import (
	"errors"
	"slices"

	"github.com/keelq/keelq/internal/base/reason"
)

// ErrStolen is matched by the error of a consumer whose client has opened it again
// on another connection; see ConsumerOptions.Name.
var ErrStolen = errors.New("its client has opened it again")

// steal ends the consumers of q that the session's client left under that name on
// other connections, which may be dead without anyone's knowing yet. The caller has
// checked that the session may get from q.
func (s *Session) steal(q *queue, name string) {
	if name == "" {
		return
	}
	m := s.m
	mine := func(c *Consumer) bool {
		other := c.session
		return c.queue == q && c.options.Name == name && other != s && other.client.ClientID == s.client.ClientID &&
			(other.subject.User == s.subject.User || q.subscription != nil)
	}
	for _, c := range slices.Clone(q.consumers) {
		if mine(c) {
			c.stolen = reason.SubscriptionInUse.Errorf("the consumer of %v has ended, since %w on %v; if these are two programs, give each a name of its own", q, ErrStolen, s)
			m.later(call{notify: c.notify})
			c.close()
		}
	}
	if q.delivered == 0 {
		return
	}
	// A consumer that is closed may have left deliveries too.
	for _, other := range m.sessions {
		var lost []*Delivery
		for d := range other.held {
			if mine(d.consumer) {
				lost = append(lost, d)
			}
		}
		m.abandon(lost, stolen)
	}
}

// Stolen is nil unless the consumer has ended with ErrStolen, which Notify announces.
func (c *Consumer) Stolen() error {
	c.session.m.mu.Lock()
	defer c.session.m.unlock()
	return c.stolen
}
