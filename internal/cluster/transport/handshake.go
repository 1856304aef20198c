package transport

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"time"
)

// Each end begins with a greeting, in the clear so that any mismatch can be explained:
//
//	| "KEELQLNK" | version 1 | TLS 1 |
//
// TLS follows, if both have it; without it, each checks the other's account. The dialler then sends its purpose, and is answered with a pulse.
const (
	magic   = "KEELQLNK"
	version = 1

	forFrames byte = 'F'
	forStream byte = 'S'
	pulse     byte = '.'
)

// refusal is a fault that will not pass by itself, unlike a member that is down.
type refusal struct{ error }

func (r refusal) Unwrap() error { return r.error }

func refusef(format string, args ...any) error { return refusal{fmt.Errorf(format, args...)} }

// greet begins the handshake, and sets the deadline for all of it.
func (n *Network) greet(w *wire) error {
	_ = w.SetDeadline(time.Now().Add(n.timing.handshake))
	ours := append([]byte(magic), version, 0)
	if n.options.TLS != nil {
		ours[len(magic)+1] = 1
	}
	if _, err := w.Write(ours); err != nil {
		return err
	}
	theirs := make([]byte, len(ours))
	got, err := io.ReadFull(w, theirs)
	switch begun := min(got, len(magic)); {
	case string(theirs[:begun]) != magic[:begun]:
		return refusef("it began with %q, and is not a member's port or a member; see that --peers lists the ports for members, and that clients use those for AMQP and HTTP", theirs[:got])
	case err != nil:
		return err
	case theirs[len(magic)] != version:
		return refusef("it speaks version %d of the protocol between members, and this keelq speaks %d; run the same release on both", theirs[len(magic)], version)
	case theirs[len(magic)+1] != 0 && n.options.TLS == nil:
		return refusef("it uses TLS, and this member does not; give this one --peer-cert, --peer-key and --peer-ca")
	case theirs[len(magic)+1] == 0 && n.options.TLS != nil:
		return refusef("it does not use TLS, and this member does; give that one --peer-cert, --peer-key and --peer-ca")
	case n.options.TLS == nil:
		return checkAccount(w.socket)
	}
	return nil
}

// explainTLS tells a failed handshake from a failed network.
func explainTLS(err error) error {
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "remote error" {
		return refusef("it does not accept this member's certificate (%w); give both certificates from the same group's authority, and check the clocks", op.Err)
	}
	if _, ok := errors.AsType[net.Error](err); ok || err == nil || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return err
	}
	return refusef("it has not shown a member's certificate from this group's authority (%w); if it is to be a member, give it one with keelq group certs", err)
}

// connect opens a connection to the member at address, which is then ready for purpose.
func (n *Network) connect(ctx context.Context, address string, purpose byte) (*wire, error) {
	socket, err := n.dialSocket(ctx, address)
	if err == nil {
		w := n.adopt(socket)
		spare := context.AfterFunc(ctx, func() { _ = socket.Close() })
		if err = n.introduce(w, purpose); !spare() {
			err = context.Cause(ctx)
		}
		if err == nil {
			return w, nil
		}
		_ = w.Close()
	}
	n.refusals.dialled(address, err)
	return nil, err
}

func (n *Network) dialSocket(ctx context.Context, address string) (socket net.Conn, err error) {
	candidates, err := resolve(ctx, address)
	dialer := net.Dialer{Timeout: n.timing.connect, KeepAliveConfig: keepAlive}
	for _, at := range candidates {
		if n.options.TLS == nil && !at.Addr().IsLoopback() {
			return nil, refusal{ErrNeedsTLS}
		}
		if socket, err = dialer.DialContext(ctx, "tcp", at.String()); err == nil {
			break
		}
	}
	return socket, err
}

func (n *Network) introduce(w *wire, purpose byte) error {
	if err := n.greet(w); err != nil {
		return err
	}
	if n.options.TLS != nil {
		w.Conn = tls.Client(&w.gatherer, n.options.TLS())
	}
	if _, err := w.Write([]byte{purpose}); err != nil {
		return explainTLS(err)
	}
	// In TLS 1.3, only a read shows whether our certificate was accepted.
	if _, err := io.ReadFull(w, make([]byte, 1)); err != nil {
		return explainTLS(err)
	}
	return w.SetDeadline(time.Time{})
}

// admit is the other side of introduce.
func (n *Network) admit(w *wire) (purpose byte, err error) {
	if err := n.greet(w); err != nil {
		return 0, err
	}
	if n.options.TLS != nil {
		w.Conn = tls.Server(&w.gatherer, n.options.TLS())
	}
	var b [1]byte
	if _, err := io.ReadFull(w, b[:]); err != nil {
		return 0, explainTLS(err)
	}
	if b[0] != forFrames && b[0] != forStream {
		return 0, refusef("it asks for a kind of connection, %q, that this keelq does not have; run the same release on both", b[0])
	}
	if _, err := w.Write([]byte{pulse}); err != nil {
		return 0, err
	}
	return b[0], w.SetDeadline(time.Time{})
}
