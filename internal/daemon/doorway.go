package daemon

import (
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// maxTurningAway bounds the clients that are being told to go elsewhere. More are just closed.
	maxTurningAway = 1024
	acceptPause    = 50 * time.Millisecond
)

// doorway keeps a member's AMQP port open while servers come and go behind it.
type doorway struct {
	turnAway func(net.Conn)
	current  atomic.Pointer[passage]
}

// serve runs until l is closed.
func (w *doorway) serve(l net.Listener) {
	turning := make(chan struct{}, maxTurningAway)
	for {
		socket, err := l.Accept()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case w.current.Load().pass(arrival{socket, err}):
		case err != nil:
			time.Sleep(acceptPause)
		case len(turning) == cap(turning):
			_ = socket.Close()
		default:
			turning <- struct{}{}
			go func() { w.turnAway(socket); <-turning }()
		}
	}
}

// open returns the listener that gets all connections, until shut.
func (w *doorway) open(address net.Addr) net.Listener {
	p := &passage{address: address, arrivals: make(chan arrival), closed: make(chan struct{})}
	w.current.Store(p)
	return p
}

func (w *doorway) shut() { _ = w.current.Swap(nil).Close() }

type arrival struct {
	socket net.Conn
	err    error
}

// passage is one server's listener.
type passage struct {
	address  net.Addr
	arrivals chan arrival
	closed   chan struct{}
	closing  sync.Once
}

func (p *passage) pass(a arrival) bool {
	if p == nil {
		return false
	}
	select {
	case p.arrivals <- a:
		return true
	case <-p.closed:
		return false
	}
}

func (p *passage) Accept() (net.Conn, error) {
	select {
	case a := <-p.arrivals:
		return a.socket, a.err
	case <-p.closed:
		return nil, net.ErrClosed
	}
}

func (p *passage) Addr() net.Addr { return p.address }

func (p *passage) Close() error {
	p.closing.Do(func() { close(p.closed) })
	return nil
}
