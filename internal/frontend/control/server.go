package control

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os/user"
	"sync"
	"time"

	"github.com/keelq/keelq/internal/base/chans"
	"github.com/keelq/keelq/internal/base/descriptors"
	"github.com/keelq/keelq/internal/base/human"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/cluster/replica"
	"github.com/keelq/keelq/internal/cluster/standby"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/ops/admin"
	"github.com/keelq/keelq/internal/ops/home"
	"github.com/keelq/keelq/internal/ops/messaging"
)

// Host is the process that a Server speaks for.
type Host interface {
	Process() Process
	// Settings are those with which the queue manager was started.
	Settings() *home.QMgr
	// Manager fails while the queue manager is starting.
	Manager() (*engine.Manager, error)
	// Member fails unless the process is a member of a group.
	Member() (*replica.Member, error)
	// Site fails unless the process is a source or a standby.
	Site() (*standby.Node, error)
	// Stop begins to stop the queue manager, or hurries a stop that has begun.
	Stop(StopParams)
	// Wait returns once the process has let go of its files and ports, with the
	// fault that stopped it, if any.
	Wait(context.Context) error
}

const (
	// farewellTimeout is how long a client has to read why its session ended.
	farewellTimeout = 2 * time.Second
	// acceptPause is the wait after a failed accept, as when descriptors run out.
	acceptPause = 100 * time.Millisecond
)

// ErrInterrupted is why a call stops when its client asks it to.
var ErrInterrupted = errors.New("interrupted")

// Server serves the calls of commands.
type Server struct {
	host    Host
	ctx     context.Context
	cancel  context.CancelCauseFunc
	workers sync.WaitGroup
	mu      sync.Mutex // keeps a remote client from entering while the server closes
}

// Serve serves in the background until l is closed.
func Serve(l net.Listener, host Host) *Server {
	s := &Server{host: host}
	s.ctx, s.cancel = context.WithCancelCause(context.Background())
	s.workers.Go(func() {
		for {
			socket, err := l.Accept()
			switch {
			case errors.Is(err, net.ErrClosed):
				return
			case err != nil:
				time.Sleep(acceptPause)
			default:
				s.workers.Go(func() { s.serveLocal(socket) })
			}
		}
	})
	return s
}

// Close ends all connections, letting calls give their answers. The listener
// must have been closed.
func (s *Server) Close() {
	s.mu.Lock()
	s.cancel(home.StartOrStop{Err: reason.Stopping.Errorf("the queue manager has stopped; start it again with: keelq start")})
	s.mu.Unlock()
	s.workers.Wait()
}

func (s *Server) enter() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() == nil {
		s.workers.Add(1)
	}
	return s.ctx.Err() == nil
}

// conn is the server's side of a connection.
type conn struct {
	host   Host
	socket io.ReadWriteCloser
	local  net.Conn // the same, or else nil and there is a gate
	gate   Gate
	ctx    context.Context // ends with the server or the session
	cancel context.CancelCauseFunc
	client hello
	// opened is made on first need, so that status and stop work while the queue
	// manager starts or quiesces, and hold up neither.
	opened   *engine.Session
	released chan struct{} // closed if its end is not to be the connection's

	r       *bufio.Reader
	unread  int           // bytes of the last frame
	watched chan struct{} // if not nil, a watcher has r until this is closed

	mu   sync.Mutex
	w    *bufio.Writer
	head []byte
}

func (s *Server) serveLocal(socket net.Conn) {
	s.serve(&conn{socket: socket, local: socket}, func() {
		_ = socket.SetReadDeadline(time.Now())
		_ = socket.SetWriteDeadline(time.Now().Add(farewellTimeout))
	})
}

// serve calls windUp to end c's reads at once, and its writes soon.
func (s *Server) serve(c *conn, windUp func()) {
	c.host, c.r, c.w = s.host, bufio.NewReaderSize(c.socket, bufferSize), bufio.NewWriterSize(c.socket, bufferSize)
	c.ctx, c.cancel = context.WithCancelCause(s.ctx)
	context.AfterFunc(c.ctx, windUp)
	defer c.close()

	f, err := c.read()
	if err != nil || f.kind != kindHello || f.decode(&c.client) != nil {
		return
	}
	p := s.host.Process()
	if c.client.Version != protocolVersion {
		advice := "use that keelq"
		if c.local != nil {
			advice += fmt.Sprintf(", or end process %d with SIGTERM and start it again", p.PID)
		}
		_ = c.answer(nil, reason.NotSupported.Errorf("queue manager %s runs keelq %s, which speaks version %d of the protocol of commands, and this command speaks %d; %s", p.Name, p.Version, protocolVersion, c.client.Version, advice))
		return
	}
	c.client.Application = human.Printable(fmt.Sprintf("%.*s", maxApplication, c.client.Application))
	for err = c.answer(Welcome{p.Name}, nil); err == nil; {
		switch f, err = c.next(true); {
		case f.kind != kindCall:
		case err == nil:
			err = c.answer(c.dispatch(f))
		case errors.As(err, new(refusedFrame)):
			err = c.answer(nil, err)
		}
	}
}

func (c *conn) close() {
	if c.opened != nil {
		c.opened.Close()
	}
	c.cancel(net.ErrClosed)
	_ = c.socket.Close()
}

func (c *conn) dispatch(f frame) (any, error) {
	var r request
	if err := f.decode(&r); err != nil {
		return nil, err
	}
	ctx, interrupt := context.WithCancelCause(c.ctx)
	defer interrupt(nil)
	call := &call{conn: c, ctx: ctx, interrupt: interrupt}
	if c.local == nil {
		leave, err := call.admit(r.Name)
		if err != nil {
			return nil, err
		}
		defer leave()
	}
	handler := handlers[r.Name]
	if handler == nil {
		p := c.host.Process()
		return nil, reason.NotSupported.Errorf("queue manager %s runs keelq %s, which has no %q; stop it, and start it with this keelq", p.Name, p.Version, r.Name)
	}
	return handler(call, r.Params)
}

func (c *conn) answer(result any, err error) error {
	if c.gate != nil {
		err = c.withActiveURL(err)
	}
	if err == nil {
		if err = c.send(kindResult, result); reason.Of(err) == 0 {
			return err
		}
	}
	return c.send(kindError, failure{Reason: reason.Of(err), Text: err.Error(), StartOrStop: errors.As(err, new(home.StartOrStop))})
}

func (c *conn) send(k kind, v any) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return writeJSON(c.w, k, v)
}

func (c *conn) read() (frame, error) { return c.next(false) }

// next reads a frame. With onlyCall, it may leave out the payload of any other.
func (c *conn) next(onlyCall bool) (f frame, err error) {
	if c.watched != nil {
		<-c.watched
		c.watched = nil
	}
	var size int
	if c.local != nil {
		f, err = readFrame(c.r)
	} else if _, err = c.r.Discard(c.unread); err == nil {
		if f.kind, size, err = readHeader(c.r); err == nil && onlyCall && f.kind != kindCall {
			c.unread = size
		} else if err == nil {
			f.payload, err = c.receive(f.kind, size)
		}
	}
	if err != nil && c.ctx.Err() != nil {
		err = context.Cause(c.ctx)
	}
	return f, err
}

var ownerName = sync.OnceValue(func() string {
	if u, err := user.Current(); err == nil {
		return u.Username
	}
	return ""
})

func (c *call) session() (*engine.Session, error) {
	if c.opened != nil {
		return c.opened, nil
	}
	s, err := c.connect()
	if err != nil {
		return nil, err
	}
	released := make(chan struct{})
	c.opened, c.released = s, released
	go func() {
		if <-s.Done(); !chans.Closed(released) {
			c.cancel(s.Err())
		}
	}()
	return s, nil
}

// releaseSession lets the session end without the connection.
func (c *conn) releaseSession() {
	if c.opened != nil {
		close(c.released)
		c.opened = nil
	}
}

func (c *call) connect() (*engine.Session, error) {
	if c.caller != nil {
		return c.caller.Connect()
	}
	m, err := c.host.Manager()
	if err != nil {
		return nil, err
	}
	// A command that opens no session is served even without room, so that the operator can act.
	if err := descriptors.Refusal(c.local); err != nil {
		return nil, err
	}
	return m.Connect(engine.Client{Application: c.client.Application, Protocol: "local", User: ownerName(), PID: c.client.PID, Trusted: true})
}

// call is one call being served.
type call struct {
	*conn
	ctx       context.Context
	interrupt context.CancelCauseFunc
	caller    *Caller // nil for the owner
}

func (c *call) manager() (*engine.Manager, error) {
	if c.caller != nil {
		return c.caller.Manager, nil
	}
	return c.host.Manager()
}

// admin acts with the caller's rights.
func (c *call) admin(m *engine.Manager) *admin.Admin {
	if c.caller != nil {
		return c.caller.Admin
	}
	return Owner(m)
}

// watch ends the call's context if the client's next act is to end the call or
// to vanish. It consumes nothing.
func (c *call) watch() {
	if c.watched != nil {
		return
	}
	watched := make(chan struct{})
	c.watched = watched
	go func() {
		defer close(watched)
		if next, err := c.r.Peek(1); err != nil || kind(next[0]) == kindEnd {
			c.interrupt(ErrInterrupted)
		}
	}()
}

// progress ignores a failure, since a client that has gone ends the call's context.
func (c *call) progress(p Progress) { _ = c.send(kindValue, p) }

func (c *call) messaging() (messaging.Client, error) {
	m, err := c.manager()
	if err != nil {
		return messaging.Client{}, err
	}
	session, err := c.session()
	return messaging.Client{Manager: m, Session: session}, err
}

func (c *call) open(s messaging.Source, browse bool) (*messaging.Reader, error) {
	client, err := c.messaging()
	if err != nil {
		return nil, err
	}
	return client.Open(c.ctx, s, engine.ConsumerOptions{Browse: browse})
}

func unknownQueue(m *engine.Manager, name string) error {
	return reason.UnknownObject.Errorf("queue manager %s has no queue %q; names are case-sensitive, and keelq status lists them", m.Name(), name)
}
