package engine

import (
	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/auth"
	"github.com/keelq/keelq/internal/model/object"
)

// Directory knows the users and their rights.
func (m *Manager) Directory() *auth.Directory { return m.directory }

// Login checks the credentials of clients. Front ends share it, so that failures
// count alike wherever they happen.
func (m *Manager) Login() *auth.Login { return m.login }

// Report adds an entry to the error log. It never blocks.
func (m *Manager) Report(e errlog.Entry) {
	m.mu.Lock()
	defer m.unlock()
	if m.stopped == nil {
		m.report(e)
	}
}

// Subject is the client as the Directory sees it.
func (c Client) Subject() auth.Subject {
	if c.Claimed {
		c.User = ""
	}
	return auth.Subject{User: c.User, Address: c.Address, Trusted: c.Trusted}
}

// guard holds what a producer or consumer needs for as long as it is open.
type guard struct {
	// The later ones are for what passes several gates, such as an alias and its topic.
	needs      [3]auth.Need
	generation uint64 // at which they were last met
}

func guardOf(need auth.Need) guard { return guard{needs: [3]auth.Need{need}} }

// passes costs one comparison until a definition changes.
func (s *Session) passes(g *guard) error {
	if g.generation == s.m.generation {
		return nil
	}
	return s.recheck(g)
}

func (s *Session) recheck(g *guard) error {
	for i, need := range g.needs {
		if i > 0 && need == (auth.Need{}) {
			continue
		}
		if err := s.authorize(need); err != nil {
			return err
		}
	}
	g.generation = s.m.generation
	return nil
}

func (s *Session) authorize(need auth.Need) error { return s.m.directory.Authorize(s.subject, need) }

// temporaryNeed is what it takes to make a temporary queue or topic without
// naming a model.
var temporaryNeed = auth.OnQueue(auth.Get, object.DefaultModelQueue)

// queueNeed is what it takes to use the queue of that name, whether or not there
// is one. An alias or a model answers for itself, not for what it leads to.
// A temporary queue is its maker's, and takes replies from whoever was told its name.
func (s *Session) queueNeed(right auth.Rights, name string) auth.Need {
	if !isDynamicName(name) {
		return auth.OnQueue(right, name)
	}
	if o := s.m.state.Lookup(object.QLocal, name); o == nil || IsTemporary(o.Def) && (right == auth.Put || s.owns(o.Def)) {
		return auth.Need{}
	}
	return auth.OnQueue(right, name)
}

// topicNeed is the same for a topic string.
func (s *Session) topicNeed(right auth.Rights, topic string) auth.Need {
	if !isDynamicName(topic) {
		return auth.OnTopicString(right, topic)
	}
	if o := s.m.state.Lookup(object.Topic, topic); o == nil || IsTemporary(o.Def) && (right == auth.Publish || s.owns(o.Def)) {
		return auth.Need{}
	}
	return auth.OnTopicString(right, topic)
}

// subscriptionGuard is for using, replacing or deleting a subscription that exists.
// Another user's takes the right to resume as well.
func (s *Session) subscriptionGuard(q *queue) guard {
	topic := q.subscription.Topic
	g := guardOf(s.topicNeed(auth.Subscribe, topic))
	if name := q.subscription.destination; name != "" {
		g.needs[1] = auth.OnQueue(auth.Get, name)
	}
	if owner := q.def.Text("SUBUSER"); owner != "" && owner != s.subject.User {
		g.needs[2] = auth.OnTopicString(auth.Resume, topic)
	}
	return g
}

// reviewAccess follows a change of kind. It ends the sessions that could no longer
// connect, and wakes the consumers that wait for what they may no longer have.
// It may release the mutex.
func (m *Manager) reviewAccess(kind object.Kind) {
	if !auth.Concerns(kind) {
		return
	}
	var poison []*Delivery
	for _, s := range m.sessions {
		err := s.authorize(auth.Need{})
		if err == nil && s.subject.User != "" && !m.directory.HasUsers() {
			err = reason.NotAuthorized.Errorf("user %s has been removed; connect again without logging in", s.subject.User)
		}
		if err != nil {
			poison = append(poison, s.end(err, cutOff)...)
		}
		for c := range s.consumers {
			if c.armed && s.passes(&c.guard) != nil {
				m.wake(c)
			}
		}
	}
	m.broadcast()
	m.sideline(poison)
}
