package session

import "github.com/keelq/keelq/internal/model/message"

// Trap adds a session to the hub at which any look panics, until it is removed.
func Trap(s *Session) (remove func()) {
	s.lock()
	defer s.unlock()
	s.hub.sessions[0] = nil
	return func() {
		s.lock()
		defer s.unlock()
		delete(s.hub.sessions, 0)
	}
}

// Releases reports whether the hub's method has released the lock before it returned.
func Releases(s *Session, method func(*Hub)) (released bool) {
	s.lock()
	defer s.unlock()
	s.hub.Monitor.Notify(func() { released = true })
	method(s.hub)
	return released
}

// Indexed counts the keys of the hub's indexes.
func Indexed(s *Session) int {
	s.lock()
	defer s.unlock()
	return len(s.hub.clients) + len(s.hub.viaAlias)
}

// Reached counts the queues that a publication goes to, if change runs while its selectors
// are evaluated.
func Reached(p *Producer, msg *message.Message, change func()) int {
	p.session.lock()
	defer p.session.unlock()
	p.session.hub.Monitor.Notify(change)
	queues, _ := p.queuesFor(msg)
	return len(queues)
}
