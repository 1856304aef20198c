package session

import (
	"errors"
	"slices"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine/dispatch"
)

// ErrStolen is matched by the error of a consumer whose client has opened it again
// on another connection; see the Name among its options.
var ErrStolen = errors.New("its client has opened it again")

// steal ends the consumers of q that the session's client left under that name on
// other connections, which may be dead without anyone's knowing yet. The caller has
// checked that the session may get from q.
func (s *Session) steal(q *dispatch.Queue, name string) {
	if name == "" {
		return
	}
	for other := range s.hub.clients[s.client.ClientID] {
		if other != s && (other.access.subject.User == s.access.subject.User || q.Subscriber != nil) {
			other.giveUp(q, name, s)
		}
	}
}

// giveUp ends the session's consumers of q that have that name, and returns their deliveries.
func (s *Session) giveUp(q *dispatch.Queue, name string, to *Session) {
	named := func(c *dispatch.Consumer) bool { return c.Queue == q && c.Options.Name == name }
	for getter := range s.gets.Consumers() {
		if c := consumerOf(getter); named(getter) {
			c.stolen = reason.SubscriptionInUse.Errorf("the consumer of %v has ended, since %w on %v; if these are two programs, give each a name of its own", q, ErrStolen, to)
			s.hub.Monitor.Notify(getter.Options.Notify)
			c.close()
		}
	}
	// A consumer that is closed may have left deliveries too.
	if delivered, _ := q.Delivered(); delivered > 0 {
		lost := slices.DeleteFunc(slices.Collect(s.gets.Held()), func(d *dispatch.Delivery) bool { return !named(d.Consumer()) })
		s.hub.Mover.Record(dispatch.Abandon(lost, dispatch.Stolen))
	}
}

// Stolen is nil unless the consumer has ended with ErrStolen, which Notify announces.
func (c *Consumer) Stolen() error {
	c.session.lock()
	defer c.session.unlock()
	return c.stolen
}
