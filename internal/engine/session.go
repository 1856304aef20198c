package engine

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/auth"
	"github.com/keelq/keelq/internal/model/object"
)

// Client says who is behind a session.
type Client struct {
	Application string // such as "keelq put", or an AMQP container id
	Protocol    string // such as "AMQP", "local" or "embedded"
	Address     string // remote, if it came over the network
	User        string // who has logged in; see Manager.Login
	ClientID    string // JMS's; a NoLocal subscription leaves out its own client's messages
	PID         int    // of a local process, if known
	// Trusted clients need no login and have every right: the owner's local socket,
	// and a program that embeds the queue manager.
	Trusted bool
	// Claimed says that User is only what the client calls itself, for display.
	Claimed bool
}

// Session is one client's connection. It and its transactions and deliveries
// are safe for concurrent use; each Producer and Consumer serves one goroutine
// at a time, except that anyone may close it.
type Session struct {
	m       *Manager
	id      uint64
	client  Client
	subject auth.Subject
	started time.Time
	done    chan struct{}
	err     error // why it ended

	producers   map[*Producer]struct{}
	consumers   map[*Consumer]struct{}
	txs         map[*Tx]struct{}
	held        map[*Delivery]struct{}
	temporaries map[object.ID]struct{}
	trial       trial
	receipts    receipts
	// pendingEntries is how many of its entries are in the pipeline.
	pendingEntries int
}

// Connect opens a session. It does no I/O. Once there is a user, the front end
// must have checked the credentials of any client that is not Trusted.
func (m *Manager) Connect(client Client) (*Session, error) {
	m.mu.Lock()
	defer m.unlock()
	if err := m.refusal(); err != nil {
		return nil, err
	}
	if m.quiescing {
		return nil, reason.Quiescing.Errorf("queue manager %s is stopping and takes no new connections; connect again once it has been started", m.cfg.Name)
	}
	subject := client.Subject()
	if client.Trusted || !m.directory.HasUsers() {
		subject.User = "" // nothing has proved it
	}
	if err := m.directory.Authorize(subject, auth.Need{}); err != nil {
		return nil, err
	}
	m.lastSession++
	s := &Session{
		m: m, id: m.lastSession, client: client, subject: subject, started: time.Now(), done: make(chan struct{}),
		producers: map[*Producer]struct{}{}, consumers: map[*Consumer]struct{}{}, txs: map[*Tx]struct{}{},
		held: map[*Delivery]struct{}{}, temporaries: map[object.ID]struct{}{},
	}
	m.sessions[s.id] = s
	return s, nil
}

// ID identifies the session until the queue manager stops.
func (s *Session) ID() uint64 { return s.id }

func (s *Session) String() string {
	text := fmt.Sprintf("connection %016X (%s", s.id, s.client.Application)
	if s.client.Address != "" {
		text += " at " + s.client.Address
	}
	return text + ")"
}

// Done is closed when the session has ended: by Close, by an operator, or with
// the queue manager.
func (s *Session) Done() <-chan struct{} { return s.done }

// Err says why the session has ended, and is nil until then.
func (s *Session) Err() error {
	s.m.mu.Lock()
	defer s.m.unlock()
	return s.err
}

// Close rolls back the session's transactions, returns its unsettled deliveries
// as Lost, and deletes its temporary queues. Commits under way still finish.
func (s *Session) Close() {
	s.m.mu.Lock()
	defer s.m.unlock()
	s.m.sideline(s.end(reason.ConnectionBroken.Errorf("the connection to %s has been closed; open a new one", s.m.cfg.Name), clientLost))
}

// StopConnection ends a session as if its client had vanished.
func (m *Manager) StopConnection(id uint64) error {
	m.mu.Lock()
	defer m.unlock()
	s := m.sessions[id]
	if s == nil {
		return reason.UnknownObject.Errorf("there is no connection %016X; DISPLAY CONN(*) lists them", id)
	}
	m.sideline(s.end(reason.ConnectionBroken.Errorf("an operator stopped this connection to %s, and its uncommitted work was rolled back; open a new one", m.cfg.Name), cutOff))
	return nil
}

// end returns the poison messages that the caller must pass to sideline. There
// are none once the queue manager is stopping.
func (s *Session) end(why error, how ending) (poison []*Delivery) {
	if s.err != nil {
		return nil
	}
	m := s.m
	s.err = why
	for c := range s.consumers {
		m.later(call{notify: c.notify})
		c.close()
	}
	for p := range s.producers {
		p.close()
	}
	out := slices.Collect(maps.Keys(s.held))
	for tx := range s.txs {
		out = append(out, tx.discard(why)...)
	}
	poison = m.abandon(out, how)
	for id := range s.temporaries {
		m.deleteTemporary(id)
	}
	delete(m.sessions, s.id)
	close(s.done)
	m.broadcast()
	return poison
}

// mayOpen checks that the session can have one more producer or consumer.
func (s *Session) mayOpen() error {
	if s.err != nil {
		return s.err
	}
	if limit := s.m.limits.maxHandles; len(s.producers)+len(s.consumers) >= limit {
		return reason.HandleNotAvailable.Errorf("this connection has %d queues open, which is the limit; close some, or raise it with ALTER QMGR MAXHANDS(n)", limit)
	}
	return nil
}
