package descriptors

import (
	"crypto/tls"
	"errors"
	"net"
	"sync"
	"syscall"
)

// Limit makes the connections of l, which must be TCP or Unix sockets, count against the
// budget. It also accepts a few that there is no room for, so that they can be told: whoever
// serves a connection asks Refusal before it lets the client stay.
func (b *Budget) Limit(l net.Listener, kind Kind) net.Listener {
	b.countListeners(1)
	return &listener{Listener: l, budget: b, kind: kind, closed: make(chan struct{})}
}

// Count makes a TCP connection that the process has dialled count as a client's, or closes it and says why not.
func (b *Budget) Count(dialled net.Conn, kind Kind) (net.Conn, error) {
	c := &conn{dialled.(socket), claim{budget: b, kind: kind, hangUp: dialled.Close}}
	if err := c.claim.refusal(); err != nil {
		return nil, errors.Join(err, dialled.Close())
	}
	return c, nil
}

func (b *Budget) countListeners(more int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.listeners += more
}

// Refusal says why there is no room for the client on c. It is nil if there is, and for a
// connection that no Budget counts.
func Refusal(c net.Conn) error {
	if secured, ok := c.(*tls.Conn); ok {
		c = secured.NetConn()
	}
	if counted, ok := c.(*conn); ok {
		return counted.claim.refusal()
	}
	return nil
}

type listener struct {
	net.Listener
	budget  *Budget
	kind    Kind
	closed  chan struct{}
	closing sync.Once
}

func (l *listener) Accept() (net.Conn, error) {
	accepted, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	c := &conn{accepted.(socket), claim{budget: l.budget, kind: l.kind, hangUp: accepted.Close}}
	if !l.budget.take(&c.claim, l.closed) {
		return nil, errors.Join(net.ErrClosed, accepted.Close())
	}
	return c, nil
}

// Close may be called by several at once, and returns to each only when the port is free.
func (l *listener) Close() (err error) {
	l.closing.Do(func() {
		close(l.closed)
		l.budget.countListeners(-1)
		err = l.Listener.Close()
	})
	return err
}

// socket is what the servers use of a TCP or Unix connection.
type socket interface {
	net.Conn
	syscall.Conn
	CloseWrite() error
}

type conn struct {
	socket
	claim claim
}

func (c *conn) Read(b []byte) (int, error) {
	n, err := c.socket.Read(b)
	c.claim.spoke.Store(true)
	return n, err
}

func (c *conn) Close() error {
	defer c.claim.end(false)
	return c.socket.Close()
}
