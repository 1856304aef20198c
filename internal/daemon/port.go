package daemon

import (
	"fmt"
	"net"
	"net/netip"

	"github.com/keelq/keelq/internal/base/descriptors"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/frontend/control"
	"github.com/keelq/keelq/internal/model/auth"
)

// port is the AMQP or the HTTP port. Beyond loopback it is bound only once the
// restart has shown that there is a user. Only the goroutine of Run uses it.
type port struct {
	orFree         bool // see Address
	wanted         netip.AddrPort
	kind           descriptors.Kind
	protocol, flag string

	socket net.Listener       // nil until it is bound
	accept func(net.Listener) // nil until it is served
}

func (p *port) isBound() bool { return p.socket != nil }

// serve has accept run in the background, as soon as the port is bound.
func (p *port) serve(accept func(net.Listener)) {
	if p.accept = accept; p.isBound() {
		go accept(p.socket)
	}
}

func (p *port) close() {
	if p.isBound() {
		_ = p.socket.Close() // its server may have done so
	}
}

// openPort binds a loopback address at once. So it does any other that the last
// process had when it crashed, so that probes are answered during a long replay;
// nothing else is served until admitPorts.
func (d *Daemon) openPort(a Address, kind descriptors.Kind, protocol, flag string, before control.Process) (*port, error) {
	wanted, err := ParseAddress(a.Text)
	if err != nil {
		return nil, fmt.Errorf("cannot listen for %s: %w", protocol, err)
	}
	p := &port{orFree: a.OrFree, wanted: wanted, kind: kind, protocol: protocol, flag: flag}
	hadUsers := before.State.Started() && (auth.IsRemote(before.AMQP) || auth.IsRemote(before.HTTP))
	if d.network.exposure(hadUsers, d.network.hasTLS()).permits(wanted.Addr()) != nil {
		return p, nil
	}
	return p, d.bindPort(p)
}

// admitPorts binds what openPort has left, or says why that may not be.
func (d *Daemon) admitPorts(m *engine.Manager) error {
	if err := d.checkPorts(m.Directory().LoginRequired()); err != nil {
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
		switch {
		case p.isBound():
			return p.socket.Addr().String()
		case d.changesRole(): // where it may stay unbound for long
			return ""
		}
		return p.wanted.String()
	}
	amqp, http := address(d.amqp), address(d.http)
	d.update(func(p *control.Process) { p.AMQP, p.HTTP, p.TLS = amqp, http, d.network.hasTLS() })
}

func (d *Daemon) bindPort(p *port) error {
	if p.isBound() {
		return nil
	}
	socket, err := d.listen(p)
	if err != nil {
		return err
	}
	p.socket = d.network.guard(socket, p.kind, d.network.hasTLS())
	if p.accept != nil {
		go p.accept(p.socket)
	}
	return nil
}
