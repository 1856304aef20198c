package daemon

import (
	"net"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/auth"
)

// screen closes the connections that the BLOCKADDR rule refuses, before anything is read from them
// and before they take a place among the clients.
type screen struct {
	net.Listener
	// manager fails while there is none, and then nobody is served either.
	manager func() (*engine.Manager, error)
	log     *errlog.Limiter
}

func (s screen) Accept() (net.Conn, error) {
	for {
		conn, err := s.Listener.Accept()
		if err != nil || !s.refuses(conn) {
			return conn, err
		}
		_ = conn.Close()
	}
}

func (s screen) refuses(conn net.Conn) bool {
	m, err := s.manager()
	if err != nil {
		return false
	}
	from := conn.RemoteAddr().(*net.TCPAddr).AddrPort().Addr().Unmap()
	verdict := m.Channels().Rules().BlockedAddress(from)
	if verdict.Refuses() || verdict.Warnings != nil {
		verdict.Report(s.log, "a connection from "+from.String())
	}
	if verdict.Refuses() {
		m.Directory().Refused.Count(auth.BlockedAddress)
	}
	return verdict.Refuses()
}
