// Package server serves a queue manager over AMQP 1.0. See docs/reference/amqp.md.
//
// A connection has two goroutines: one reads frames, and one attends to what the
// queue manager has finished or has to offer. They take turns under the
// connection's mutex, and each turn ends with one write. The queue manager's
// callbacks touch only the mailbox, and heartbeats only the outbox, so neither
// waits for a turn; and no turn waits for the socket.
package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keelq/keelq/internal/base/chans"
	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/frontend/amqp/frame"
)

// Options tune a Server. A zero limit takes the default given beside it.
type Options struct {
	// Version is told to clients.
	Version string
	// Report receives entries for the error log, from any goroutine.
	Report func(errlog.Entry)
	// Channel, if not nil, is given each connection that asks for frame.HeaderChannel, after TLS and
	// the login. It has yet to answer that header. The connection is closed when it returns.
	Channel func(conn net.Conn, caller engine.Client)

	MaxConnections int // 10,000
	MaxSessions    int // 1,024 on a connection
	MaxLinks       int // 2,048 on a connection
	// MaxUnsettled bounds a consumer's deliveries (10,000). A connection may have ten times as many.
	MaxUnsettled int
	// TransferMemory bounds, over all connections, the messages that are on their way
	// in, and separately the large ones on their way out (64 MiB). One message
	// at a time may go beyond it.
	TransferMemory int64

	HandshakeTimeout time.Duration // 10 s
	// IdleTimeout (2 minutes) closes a connection that sends nothing, reads nothing,
	// or leaves a message half transferred for so long. Clients are told half of it.
	IdleTimeout time.Duration
}

func (o Options) withDefaults() Options {
	o.MaxConnections = cmp.Or(o.MaxConnections, 10_000)
	o.MaxSessions = min(cmp.Or(o.MaxSessions, 1024), 1<<16)
	o.MaxLinks = cmp.Or(o.MaxLinks, 2048)
	o.MaxUnsettled = cmp.Or(o.MaxUnsettled, 10_000)
	o.TransferMemory = cmp.Or(o.TransferMemory, 64<<20)
	o.HandshakeTimeout = cmp.Or(o.HandshakeTimeout, 10*time.Second)
	o.IdleTimeout = cmp.Or(o.IdleTimeout, 2*time.Minute)
	return o
}

const (
	// spareSockets are accepted beyond MaxConnections, to be told why they are refused.
	spareSockets = 128
	// reportInterval is the least time between two error log entries with one id.
	reportInterval = 10 * time.Second
)

// Server accepts AMQP connections to one queue manager.
type Server struct {
	manager             *engine.Manager
	options             Options
	inbound, outbound   *budget
	ctx                 context.Context
	stop                context.CancelCauseFunc
	listening, handling sync.WaitGroup
	lateAcks            lateAcks
	relief              relief
	// While few puts are under way, the log's writer confirms them itself. The more
	// processors there are to do that beside it, the fewer count as few.
	putsUnderWay atomic.Int64
	fewPuts      int64

	mu         sync.Mutex
	sockets    int
	opened     int // opened <= sockets
	containers map[string]container
	reported   map[string]time.Time
}

// container counts the connections with one container id.
type container struct {
	connections int
	sole        bool
}

// New returns a Server that is not yet listening.
func New(m *engine.Manager, o Options) *Server {
	o = o.withDefaults()
	s := &Server{
		manager: m, options: o, inbound: newBudget(o.TransferMemory), outbound: newBudget(o.TransferMemory),
		containers: map[string]container{}, reported: map[string]time.Time{},
		fewPuts: int64(max(1, 64/runtime.GOMAXPROCS(0))),
	}
	s.lateAcks.delay, s.relief.delay = ackDelay, reliefDelay
	s.ctx, s.stop = context.WithCancelCause(context.Background())
	return s
}

// ChannelPort is a listener whose clients have that channel, unless they name another.
type ChannelPort struct {
	net.Listener
	Channel string
}

// Serve accepts connections until Close, and then returns nil. It closes l.
// It may run on several listeners at once.
func (s *Server) Serve(l net.Listener) error {
	if !s.beginListening() {
		_ = l.Close()
		return nil
	}
	defer s.listening.Done()
	defer l.Close()
	defer context.AfterFunc(s.ctx, func() { _ = l.Close() })()

	own, _ := l.(ChannelPort)
	for {
		socket, err := l.Accept()
		switch {
		case err == nil:
			s.start(socket, own.Channel)
		case s.ctx.Err() != nil:
			return nil
		case errors.Is(err, net.ErrClosed):
			return fmt.Errorf("accepting AMQP connections on %v: %w", l.Addr(), err)
		default:
			s.ReportAcceptError(l.Addr(), err)
			chans.Wait(s.ctx.Done(), 50*time.Millisecond)
		}
	}
}

// Take serves a connection that the caller has accepted, unless the server has been closed.
func (s *Server) Take(socket net.Conn) (taken bool) {
	if taken = s.beginListening(); taken {
		defer s.listening.Done()
		s.start(socket, "")
	}
	return taken
}

// beginListening holds up Close until s.listening.Done. It reports false after Close.
func (s *Server) beginListening() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		return false
	}
	s.listening.Add(1)
	return true
}

// ReportAcceptError logs a failure of a listener that will try again.
func (s *Server) ReportAcceptError(address net.Addr, err error) {
	s.report(errlog.Entry{
		ID: "KLQ0201E", Text: fmt.Sprintf("An AMQP connection could not be accepted on %v: %v", address, err),
		Explanation: "The listener keeps trying, and existing connections carry on.",
		Action:      "If there are too many open files, raise the limit of this process (ulimit -n).",
	})
}

func (s *Server) start(socket net.Conn, channel string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.sockets >= s.options.MaxConnections+spareSockets {
		_ = socket.Close()
		return
	}
	s.sockets++
	s.handling.Go(func() {
		c := newConn(s, socket)
		c.portChannel = channel
		c.serve()
		s.mu.Lock()
		defer s.mu.Unlock()
		s.sockets--
	})
}

// Close stops the listeners, closes each connection with amqp:connection:forced,
// and waits for them. Commits under way get a moment to be confirmed.
func (s *Server) Close() error {
	s.mu.Lock()
	s.stop(reason.Stopping.Errorf("queue manager %s is stopping; connect again once it has been started", s.manager.Name()))
	s.mu.Unlock()
	s.listening.Wait()
	s.handling.Wait()
	return nil
}

// admit counts a connection in. A container id is unique only if one of its
// connections asks for that.
func (s *Server) admit(id string, sole bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if limit := s.options.MaxConnections; s.opened >= limit {
		return reason.ResourceProblem.Errorf("queue manager %s has %d AMQP connections, which is the limit; close some, and try again", s.manager.Name(), limit)
	}
	have := s.containers[id]
	if have.connections > 0 && (sole || have.sole) {
		// Clients compare the whole info map, so it has no reason code.
		err := frame.Errorf(frame.InvalidField, "client id %q is in use by another connection; close that one, or choose another id", id)
		err.Info = append(err.Info, pair("invalid-field", symbol("container-id")))
		return err
	}
	s.opened++
	s.containers[id] = container{have.connections + 1, sole}
	return nil
}

func (s *Server) dismiss(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.opened--
	have := s.containers[id]
	if have.connections--; have.connections == 0 {
		delete(s.containers, id)
	} else {
		s.containers[id] = have
	}
}

// report drops repeats, so that clients cannot flood the error log.
func (s *Server) report(e errlog.Entry) {
	s.mu.Lock()
	due := time.Since(s.reported[e.ID]) >= reportInterval
	if due {
		s.reported[e.ID] = time.Now()
	}
	s.mu.Unlock()
	if due && s.options.Report != nil {
		s.options.Report(e)
	}
}
