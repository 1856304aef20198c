package channel

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/keelq/keelq/internal/base/chans"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/frontend/channel/transfer"
	"github.com/keelq/keelq/internal/model/channel"
	"github.com/keelq/keelq/internal/model/object"
)

// Options are all that a Supervisor has of the world besides its queue manager.
type Options struct {
	// Dial connects to an address. secure says that TLS will follow.
	Dial func(_ context.Context, _ channel.Address, secure bool) (net.Conn, error)
	// Certificates, if not nil, gives the queue manager's own, and the authorities that it trusts besides the system's.
	Certificates func() ([]tls.Certificate, *x509.CertPool)
	// Kinds has those of the types that do not call a queue manager, by CHLTYPE.
	Kinds map[string]Kind
}

// Supervisor implements channel.Supervisor. A channel that is idle costs it no timer.
type Supervisor struct {
	m       *engine.Manager
	options Options
	log     *reporter
	// life is the parent of every instance's. Its quiesce is the queue manager's stop.
	life      lifetime
	redefined <-chan struct{}
	workers   sync.WaitGroup
	// turn is held while a START or a STOP is being logged, so that they take effect in that order.
	turn chan struct{}

	mu         sync.Mutex // it may be held while the engine's lock is taken, and never across a wait
	lines      map[object.ID]*line
	initiators map[string]bool // by queue
}

// line is one channel. There is none for a channel that nothing has been done with.
type line struct {
	def     *object.Def // as last seen
	stopped bool
	// instances are in the order in which they began.
	instances     []*instance
	lastError     string
	lastErrorID   string
	lastErrorTime time.Time
}

// lifetime ends in two steps: in order, and then by force, which implies the first.
type lifetime struct {
	quiescing, forced context.Context
	quiesce           context.CancelFunc
	force             context.CancelCauseFunc
}

func newLifetime(parent context.Context) (l lifetime) {
	l.forced, l.force = context.WithCancelCause(parent)
	l.quiescing, l.quiesce = context.WithCancel(l.forced)
	return l
}

// New returns the supervisor of m, which must be serving. Channels obey commands at once, and
// those that had been started wait for Begin. It must be closed.
func New(m *engine.Manager, o Options) *Supervisor {
	s := &Supervisor{
		m: m, options: o, log: newReporter(m), life: newLifetime(context.Background()), turn: make(chan struct{}, 1),
		lines: map[object.ID]*line{}, initiators: map[string]bool{},
	}
	s.redefined = m.Supervision().Begin(s)
	return s
}

// Begin starts the channels that had been started, and those that trigger messages ask for.
func (s *Supervisor) Begin() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, def := range s.m.Objects(object.Channel) {
		if def.Text(object.ChannelState) != object.ChannelStarted || def.ChannelType().ForClients {
			continue
		}
		if l := s.lineOf(def); !l.stopped && l.dialler() == nil {
			s.beginDialling(l, false)
		}
	}
	s.spawn(s.follow)
}

// spawn does nothing once the supervisor is closing, and reports that. It needs the mutex.
func (s *Supervisor) spawn(work func()) bool {
	if s.life.quiescing.Err() != nil {
		return false
	}
	s.workers.Go(work)
	return true
}

func (s *Supervisor) stopping() error {
	return reason.Stopping.Errorf("queue manager %s is stopping; try again once it has been started", s.m.Name())
}

// closeTime is how long Close waits for an orderly end, and then again for a forced one.
const closeTime = 2 * time.Second

// Close ends every channel, and leaves each to carry on at the next start. What still waits
// for the log after that ends with the queue manager.
func (s *Supervisor) Close() {
	s.mu.Lock()
	s.life.quiesce()
	for _, l := range s.lines {
		for _, in := range l.instances {
			in.quiesce()
		}
	}
	s.mu.Unlock()
	ended := make(chan struct{})
	go func() { s.workers.Wait(); close(ended) }()
	chans.Wait(ended, closeTime)
	s.life.force(s.stopping())
	chans.Wait(ended, closeTime)
}

// follow keeps the channels in step with their definitions.
func (s *Supervisor) follow() {
	for {
		s.review()
		select {
		case <-s.redefined:
		case <-s.life.quiescing.Done():
			return
		case <-s.m.Done():
			s.life.force(s.stopping())
			return
		}
	}
}

func (s *Supervisor) review() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for id, l := range s.lines {
		def := s.m.ObjectWithID(id)
		for _, in := range l.instances {
			if def == nil {
				in.force(reason.UnknownObject.Errorf("channel %s has been deleted", l.def.Name))
			} else if err := s.stillAdmits(in); err != nil {
				in.force(err)
			}
		}
		if def == nil {
			delete(s.lines, id)
			continue
		}
		if d := l.dialler(); d != nil && !sameSettings(l.def, def) {
			d.interrupt()
		}
		l.def = def
	}
	// A queue manager that sends nothing has no use for an initiator, nor for its connection.
	if !s.initiators[object.ChannelInitQueue] && slices.ContainsFunc(s.m.Objects(object.Channel), canStartOnDemand) {
		s.beginInitiating(object.ChannelInitQueue)
	}
}

func sameSettings(a, b *object.Def) bool {
	stateless := map[string]string{object.ChannelState: ""}
	return a == b || maps.Equal(a.With(stateless).Attrs, b.With(stateless).Attrs)
}

// lineOf needs the mutex.
func (s *Supervisor) lineOf(def *object.Def) *line {
	l := s.lines[def.ID]
	if l == nil {
		l = &line{def: def, stopped: def.Text(object.ChannelState) == object.ChannelStopped}
		s.lines[def.ID] = l
	}
	return l
}

// dialler returns the one that has not been asked to stop, if there is one.
func (l *line) dialler() *dialler {
	for _, in := range l.instances {
		if in.dialler != nil && in.quiescing.Err() == nil {
			return in.dialler
		}
	}
	return nil
}

// Status implements channel.Supervisor.
func (s *Supervisor) Status(def *object.Def) (all []channel.Status) {
	s.mu.Lock()
	defer s.mu.Unlock()
	l := s.lineOf(def)
	for _, in := range l.instances {
		if status := in.describe(); status.State != channel.Inactive || len(l.instances) == 1 {
			all = append(all, status)
		}
	}
	if all == nil {
		all = []channel.Status{{Progress: channel.Progress{State: channel.Inactive}, Address: def.Text("CONNAME"), User: def.Text("MCAUSER")}}
		if l.stopped {
			all[0].State = channel.Stopped
		}
	}
	for i := range all {
		if all[i].Trouble != "" {
			all[i].LastError, all[i].LastErrorTime = all[i].Trouble, all[i].TroubleTime
		} else if all[i].State != channel.Running {
			all[i].LastError, all[i].LastErrorTime = l.lastError, l.lastErrorTime
			all[i].NeedsReset = l.lastError != "" && l.lastErrorID == transfer.MismatchID
		}
	}
	return all
}
