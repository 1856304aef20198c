package engine

import "github.com/keelq/keelq/internal/model/auth"

// Shortcut returns a producer that does not hold its queue open, so it may be kept
// for ever and needs no Close. It is only for Put with NoWait, which answers
// reason.QueueDeleted once the name may stand for something else. The result is nil
// unless the name is that of a local queue, to which the session may put.
func (s *Session) Shortcut(queueName string) *Producer {
	s.m.mu.Lock()
	defer s.m.unlock()
	t, _, err := s.m.lookup(queueName)
	if err != nil || t.queue == nil || t.alias != nil {
		return nil
	}
	if t.guard = guardOf(s.queueNeed(auth.Put, queueName)); s.passes(&t.guard) != nil {
		return nil
	}
	return &Producer{session: s, target: t, routes: []route{{queue: t.queue}}}
}
