package ldap

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strings"

	ber "github.com/go-asn1-ber/asn1-ber"
	goldap "github.com/go-ldap/ldap/v3"

	"github.com/keelq/keelq/internal/model/authinfo"
	"github.com/keelq/keelq/internal/model/channel"
)

const (
	// A server may send maxAnswerBytes for one login, in messages of up to maxMessageBytes.
	maxAnswerBytes  = 4 << 20
	maxMessageBytes = 256 << 10
	maxNesting      = 16

	startTLSPort = 389
)

// The library's own limits, which it has only as variables, would let one answer take gigabytes.
func init() { ber.MaxPacketLengthBytes, ber.MaxNestingDepth = maxMessageBytes, maxNesting }

// connect returns a connection that lasts as long as ctx. TLS begins at once, or with StartTLS
// on a port that does not speak it. Both verify the server before anything else is sent.
func (c *Client) connect(ctx context.Context, settings authinfo.LDAP, server channel.Address) (*goldap.Conn, error) {
	socket, err := c.dial(ctx, server, settings.TLS)
	if err != nil {
		return nil, err
	} else if !settings.TLS {
		return start(ctx, socket), nil
	}
	config, err := c.options.TLS()
	if err != nil {
		return nil, err
	}
	if config.ServerName = server.Host; !settings.OfferCertificate {
		config.Certificates = nil
	}
	var direct error
	if server.Port != startTLSPort {
		secured := tls.Client(socket, config)
		if direct = secured.HandshakeContext(ctx); direct == nil {
			return start(ctx, secured), nil
		} else if _, untrusted := errors.AsType[*tls.CertificateVerificationError](direct); untrusted {
			return nil, fmt.Errorf("%s; LDAPCAFile in qm.ini names the authorities to trust", explain(direct))
		}
		if socket, err = c.dial(ctx, server, true); err != nil {
			return nil, err
		}
	}
	conn := start(ctx, socket)
	if err = conn.StartTLS(config); err == nil {
		return conn, nil
	} else if direct != nil {
		return nil, fmt.Errorf("TLS failed (%w), and so did StartTLS: %s", direct, explain(err))
	}
	return nil, fmt.Errorf("StartTLS failed: %s", explain(err))
}

func (c *Client) dial(ctx context.Context, server channel.Address, secure bool) (net.Conn, error) {
	socket, err := c.options.Dial(ctx, server, secure)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = socket.Close() })
	return &bounded{Conn: socket, left: maxAnswerBytes}, nil
}

func start(ctx context.Context, socket net.Conn) *goldap.Conn {
	_, secure := socket.(*tls.Conn)
	conn := goldap.NewConn(socket, secure)
	conn.Start()
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	return conn
}

// bounded is a connection from which only so much is read.
type bounded struct {
	net.Conn
	left int
}

func (b *bounded) Read(p []byte) (int, error) {
	if b.left <= 0 {
		return 0, fmt.Errorf("the answers are longer than %d MiB", maxAnswerBytes>>20)
	}
	n, err := b.Conn.Read(p)
	b.left -= n
	return n, err
}

// explain leaves out the server's own words, which might repeat a password.
func explain(err error) string {
	if e, ok := errors.AsType[*goldap.Error](err); ok {
		if e.ResultCode < goldap.ErrorNetwork || e.Packet != nil {
			return fmt.Sprintf("LDAP result %d (%s)", e.ResultCode, goldap.LDAPResultCodeMap[e.ResultCode])
		}
		err = e.Err
	}
	return strings.Trim(fmt.Sprintf("%.300q", err), `"`)
}
