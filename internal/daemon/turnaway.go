package daemon

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"strings"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/frontend/amqp/frame"
	"github.com/keelq/keelq/internal/model/auth"
	"github.com/keelq/keelq/internal/model/codec"
)

const (
	// maxTurningAway bounds the clients that are being told to go elsewhere. More are just closed.
	maxTurningAway = 1024
	acceptPause    = 50 * time.Millisecond

	turnAwayTimeout  = 5 * time.Second
	maxTurnAwayFrame = auth.MaxTokenBytes + 4<<10
	// maxRefusalText leaves room in the smallest frame that a client may ask for.
	maxRefusalText = 380
)

// acceptClients keeps a member's AMQP port open while servers come and go behind it,
// until the port is closed.
func (m *membership) acceptClients(l net.Listener) {
	turning := make(chan struct{}, maxTurningAway)
	for {
		socket, err := l.Accept()
		switch server := m.server.Load(); {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			if server != nil {
				server.ReportAcceptError(l.Addr(), err)
			}
			time.Sleep(acceptPause)
		case server != nil && server.Take(socket):
		case len(turning) == cap(turning):
			_ = socket.Close()
		default:
			turning <- struct{}{}
			go func() { m.turnAway(socket); <-turning }()
		}
	}
}

// turnAway tells an AMQP client that this member does not serve, and which does.
//
// A failed login would make a client give up on all members, and this one's users may be
// out of date. So it lets every login pass, and hangs up on one that it cannot complete.
func (d *Daemon) turnAway(socket net.Conn) {
	defer socket.Close()
	_ = socket.SetDeadline(time.Now().Add(turnAwayTimeout))
	v := &visitor{socket: socket, reader: frame.NewReader(socket, maxTurnAwayFrame), tokens: len(d.qm.Issuers) > 0}
	if m, err := d.Manager(); err == nil {
		v.login = m.Login()
	}
	header, err := v.reader.ProtocolHeader()
	if err == nil && header == frame.HeaderSASL && v.waveThrough() {
		header, err = v.reader.ProtocolHeader()
	}
	if err != nil || header != frame.HeaderAMQP {
		return
	}
	// The client's open comes first, for those that are not ready for ours until they have sent it.
	if _, ok := prompt[*frame.Open](v, frame.HeaderAMQP.Append(nil)); !ok {
		return
	}
	text := d.unavailable().Error()
	open := &frame.Open{ContainerID: d.qm.Name, MaxFrameSize: maxTurnAwayFrame, Properties: codec.Map{{Key: codec.Symbol("amqp:connection-establishment-failed"), Value: true}}}
	refusal := &frame.Close{Error: &frame.Error{
		Condition: frame.ConnectionForced, Description: strings.ToValidUTF8(text[:min(len(text), maxRefusalText)], "?"),
		Info: codec.Map{{Key: codec.Symbol("reason"), Value: int32(reason.QMgrNotAvailable)}},
	}}
	if _, err := socket.Write(refusal.Append(open.Append(nil, 0), 0)); err != nil {
		return
	}
	// To close with its frames unread would reset the connection, and the reason might be lost.
	if half, ok := socket.(interface{ CloseWrite() error }); ok && half.CloseWrite() == nil {
		_, _ = io.CopyN(io.Discard, socket, maxTurnAwayFrame)
	}
}

// visitor is a client that is being turned away.
type visitor struct {
	socket net.Conn
	reader *frame.Reader
	parser frame.Parser
	login  *auth.Login // nil while the member knows no users
	tokens bool
}

// waveThrough runs the SASL layer. It offers SCRAM wherever the active member may, so
// that no client falls back to sending its password.
func (v *visitor) waveThrough() bool {
	offer := &frame.SASLMechanisms{Mechanisms: []codec.Symbol{"PLAIN", "ANONYMOUS"}}
	if v.tokens {
		offer.Mechanisms = append(offer.Mechanisms, "XOAUTH2")
	} else if v.login == nil || v.login.OffersScram() {
		offer.Mechanisms = append([]codec.Symbol{"SCRAM-SHA-256"}, offer.Mechanisms...)
	}
	if secured, ok := v.socket.(*tls.Conn); ok && len(secured.ConnectionState().VerifiedChains) > 0 {
		offer.Mechanisms = append([]codec.Symbol{"EXTERNAL"}, offer.Mechanisms...)
	}
	choice, ok := prompt[*frame.SASLInit](v, offer.Append(frame.HeaderSASL.Append(nil), 0))
	outcome := &frame.SASLOutcome{}
	if ok && choice.Mechanism == "SCRAM-SHA-256" {
		outcome.AdditionalData, ok = v.scram(choice.InitialResponse)
	}
	if !ok {
		return false
	}
	_, err := v.socket.Write(outcome.Append(nil, 0))
	return err == nil
}

// scram cannot be waved through, since the client checks the server too.
func (v *visitor) scram(first []byte) (signature []byte, ok bool) {
	if v.login == nil {
		return nil, false
	}
	exchange, challenge, err := v.login.StartScram(first, v.socket.RemoteAddr().String())
	if err != nil {
		return nil, false
	}
	answer, ok := prompt[*frame.SASLResponse](v, (&frame.SASLChallenge{Challenge: challenge}).Append(nil, 0))
	if !ok {
		return nil, false
	}
	ctx, cancel := context.WithTimeout(context.Background(), turnAwayTimeout)
	defer cancel()
	_, signature, err = exchange.Finish(ctx, answer.Response)
	return signature, err == nil
}

// prompt writes to the client, and reads its next frame, which must be a T.
func prompt[T frame.Body](v *visitor, text []byte) (answer T, ok bool) {
	_, err := v.socket.Write(text)
	var f frame.Frame
	for err == nil && len(f.Body) == 0 { // a heartbeat has no body
		f, err = v.reader.Next()
	}
	if err != nil {
		return answer, false
	}
	body, err := v.parser.Parse(f)
	answer, ok = body.(T)
	return answer, ok && err == nil
}
