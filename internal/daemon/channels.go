package daemon

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"syscall"

	"github.com/keelq/keelq/internal/base/descriptors"
	"github.com/keelq/keelq/internal/frontend/channel"
	"github.com/keelq/keelq/internal/frontend/channel/bridge"
	channels "github.com/keelq/keelq/internal/model/channel"
)

func (n *network) channelOptions() channel.Options {
	return channel.Options{Dial: n.dial, Certificates: n.certificates, Kinds: bridge.Kinds}
}

// dial judges each address that the name resolves to, before anything is sent to it.
func (n *network) dial(ctx context.Context, to channels.Address, secure bool) (net.Conn, error) {
	dialer := net.Dialer{Control: func(_, address string, _ syscall.RawConn) error { return n.exposure(true, secure).permitsCall(address) }}
	conn, err := dialer.DialContext(ctx, "tcp", to.HostPort())
	if failed, ok := errors.AsType[*net.OpError](err); ok {
		return nil, failed.Err // the caller names the address
	} else if err != nil {
		return nil, err
	}
	return n.clients.Count(conn, descriptors.AMQP)
}

// permitsCall is permits for an IP address and port that a channel is about to connect to.
func (e exposure) permitsCall(address string) error {
	to, err := netip.ParseAddrPort(address)
	if err == nil && e.permits(to.Addr().Unmap()) != nil {
		return fmt.Errorf("%v is not a loopback address, so %w", to.Addr(), channel.ErrPlaintext)
	}
	return err
}

// certificates gives a channel those of the ports for clients.
func (n *network) certificates() ([]tls.Certificate, *x509.CertPool) {
	if !n.hasTLS() {
		return nil, nil
	}
	config := n.clientFiles.latest()
	return config.Certificates, config.ClientCAs
}
