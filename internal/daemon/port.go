package daemon

import (
	"crypto/tls"
	"fmt"
	"net"
	"net/netip"
	"sync"

	"github.com/keelq/keelq/internal/base/chans"
	"github.com/keelq/keelq/internal/base/descriptors"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/frontend/control"
	"github.com/keelq/keelq/internal/model/auth"
)

// port is the AMQP or the HTTP port. Beyond loopback it is bound only once the
// restart has shown that there is a user, and Accept waits until then.
type port struct {
	orFree         bool // see Address
	wanted         netip.AddrPort
	kind           descriptors.Kind
	protocol, flag string

	bound chan struct{}
	gone  chan struct{}

	mu     sync.Mutex
	socket net.Listener // set before bound is closed
}

// openPort binds a loopback address at once. So it does any other that the last
// process had when it crashed, so that probes are answered during a long replay;
// nothing else is served until admitPorts.
func (d *Daemon) openPort(a Address, kind descriptors.Kind, protocol, flag string, before control.Process) (*port, error) {
	wanted, err := ParseAddress(a.Text)
	if err != nil {
		return nil, fmt.Errorf("cannot listen for %s: %w", protocol, err)
	}
	p := &port{orFree: a.OrFree, wanted: wanted, kind: kind, protocol: protocol, flag: flag, bound: make(chan struct{}), gone: make(chan struct{})}
	hadUsers := (before.State == control.Running || before.State == control.Replica) && (auth.IsRemote(before.AMQP) || auth.IsRemote(before.HTTP))
	if d.network.exposure(hadUsers, d.network.hasTLS()).permits(wanted.Addr()) != nil {
		return p, nil
	}
	return p, d.bindPort(p)
}

// admitPorts binds what openPort has left, or says why that may not be.
func (d *Daemon) admitPorts(m *engine.Manager) error {
	if err := d.checkPorts(m.Directory().HasUsers()); err != nil {
		return err
	}
	for _, p := range [...]*port{d.amqp, d.http} {
		if err := d.bindPort(p); err != nil {
			return err
		}
	}
	d.publishPorts()
	return nil
}

func (d *Daemon) checkPorts(hasUsers bool) error {
	exposure := d.network.exposure(hasUsers, d.network.hasTLS())
	for _, p := range [...]*port{d.amqp, d.http} {
		if err := exposure.permits(p.wanted.Addr()); err != nil {
			return fmt.Errorf("cannot listen for %s on %v: %w", p.protocol, p.wanted, err)
		}
	}
	return nil
}

func (d *Daemon) publishPorts() {
	address := func(p *port) string {
		if d.inGroup() && !p.isBound() { // as it may stay for long
			return ""
		}
		return p.Addr().String()
	}
	amqp, http := address(d.amqp), address(d.http)
	d.update(func(p *control.Process) { p.AMQP, p.HTTP, p.TLS = amqp, http, d.network.hasTLS() })
}

func (d *Daemon) bindPort(p *port) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.socket != nil {
		return nil
	}
	socket, err := d.listen(p)
	if err != nil {
		return err
	}
	if p.socket = d.network.clients.Limit(socket, p.kind); d.network.hasTLS() {
		p.socket = tls.NewListener(p.socket, d.network.certificates.config())
	}
	close(p.bound)
	return nil
}

func (p *port) Accept() (net.Conn, error) {
	select {
	case <-p.bound:
		return p.socket.Accept()
	case <-p.gone:
		return nil, net.ErrClosed
	}
}

func (p *port) isBound() bool { return chans.Closed(p.bound) }

func (p *port) Addr() net.Addr {
	if p.isBound() {
		return p.socket.Addr()
	}
	return net.TCPAddrFromAddrPort(p.wanted)
}

func (p *port) Close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if chans.Closed(p.gone) {
		return nil
	}
	close(p.gone)
	if p.socket == nil {
		return nil
	}
	return p.socket.Close()
}
