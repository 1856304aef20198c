package server

import "github.com/keelq/keelq/internal/frontend/amqp/frame"

// listenerThrew reports whether a disposition is how Qpid JMS says that a MessageListener has thrown
// in a session that acknowledges by itself. It calls that a release, as it does the return of its unread prefetch.
// But it returns that only in a transacted session, after a detach, or behind a message that the application still has.
func (s *session) listenerThrew(p *frame.Disposition) bool {
	if !s.conn.qpidJMS || s.transacted || p.State.Kind != frame.Released || p.First != p.Last {
		return false
	}
	d, ok := s.unsettled[p.First]
	if !ok || d.link.stopped || d.link.options.Browse {
		return false
	}
	for id, other := range s.unsettled {
		if other.link == d.link && int32(id-p.First) < 0 {
			return false
		}
	}
	return true
}
