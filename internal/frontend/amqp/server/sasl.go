package server

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"errors"
	"slices"
	"unicode/utf8"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/frontend/amqp/frame"
	"github.com/keelq/keelq/internal/model/auth"
	"github.com/keelq/keelq/internal/model/object"
)

// mechanism is one way to log in.
type mechanism struct {
	name symbol
	// login gets the client's first response. data goes to the client with the outcome.
	login func(response []byte) (who auth.Identity, data []byte, err error)
}

// mechanisms lists what this client is offered, the best first.
func (c *conn) mechanisms() (offered []mechanism) {
	m := c.server.manager
	required := m.Login().Required()
	// Qpid JMS takes EXTERNAL whenever it can, even if it has a password to give.
	if name := c.certifiedName(); name != "" && (!required || m.Object(object.User, name) != nil) {
		offered = append(offered, mechanism{"EXTERNAL", c.loginExternal})
	} else if c.mayBeMapped() {
		offered = append(offered, mechanism{"EXTERNAL", func([]byte) (auth.Identity, []byte, error) { return auth.Identity{}, nil, nil }})
	}
	if m.Login().OffersScram() {
		offered = append(offered, mechanism{"SCRAM-SHA-256", c.loginScram})
	}
	if m.Login().TakesTokens() {
		return append(offered, mechanism{"PLAIN", c.loginPlain}, mechanism{"XOAUTH2", c.loginXOAuth2})
	}
	if required {
		return append(offered, mechanism{"PLAIN", c.loginPlain})
	}
	return append(offered, mechanism{"PLAIN", c.loginPlain}, mechanism{"ANONYMOUS", func([]byte) (auth.Identity, []byte, error) {
		return auth.Identity{}, nil, c.allowAnonymous()
	}})
}

func (c *conn) remoteAddr() string { return c.socket.RemoteAddr().String() }

// allowAnonymous also decides for clients that skip SASL.
func (c *conn) allowAnonymous() error {
	if c.mayBeMapped() {
		return nil
	}
	return c.server.manager.Directory().Authorize(auth.Subject{Address: c.remoteAddr()}, auth.Need{})
}

// noteNoLogin records a client that makes no attempt to log in, and its certificate if that stands for nobody.
func (c *conn) noteNoLogin() {
	switch m, subject := c.server.manager, c.client(auth.Identity{}).SubjectName(); {
	case !m.Login().Required():
	case subject != "" && !c.mayBeMapped() && m.Object(object.User, c.certifiedName()) == nil:
		_, _ = m.Login().CheckCertified(c.certifiedName(), subject, c.remoteAddr()) // SASL has no room for the reason
	default:
		m.Directory().Refused.Count(auth.NoLogin)
	}
}

// mayBeMapped reports whether a rule may make somebody of the client's certificate. That is
// decided at open, which names the channel.
func (c *conn) mayBeMapped() bool {
	return c.server.manager.Channels().Rules().MayMap(c.client(auth.Identity{}).Certificate())
}

// certifiedName is the CN of the client's certificate, if TLS has verified one.
func (c *conn) certifiedName() string {
	if socket, ok := c.socket.(*tls.Conn); ok {
		if chains := socket.ConnectionState().VerifiedChains; len(chains) > 0 {
			return chains[0][0].Subject.CommonName
		}
	}
	return ""
}

// loginExternal ignores the name that the client asks to act as. Clients fill that
// in each in their own way, and the certificate alone counts.
func (c *conn) loginExternal([]byte) (who auth.Identity, _ []byte, err error) {
	who.User = c.certifiedName()
	if login := c.server.manager.Login(); login.Required() {
		who, err = login.CheckCertified(who.User, c.client(who).SubjectName(), c.remoteAddr())
		return who, nil, err
	}
	return who, nil, c.allowAnonymous()
}

func (c *conn) loginPlain(response []byte) (who auth.Identity, _ []byte, err error) {
	if response, err = c.firstResponse(response); err != nil {
		return who, nil, err
	}
	fields := bytes.SplitN(response, []byte{0}, 4)
	if len(fields) != 3 || len(fields[1]) > object.MaxNameBytes || !utf8.Valid(fields[1]) {
		return who, nil, reason.NotAuthorized.Errorf("the SASL PLAIN response is malformed; send a user name of up to %d bytes of UTF-8, and a password", object.MaxNameBytes)
	}
	actAs, password := string(fields[0]), string(fields[2])
	who.User = string(fields[1])
	switch login := c.server.manager.Login(); {
	case !login.Required():
		return who, nil, c.allowAnonymous()
	case actAs != "" && actAs != who.User:
		return who, nil, reason.NotAuthorized.Errorf("a user cannot act as another; leave out SASL's authorization identity")
	default:
		who, err = login.Check(c.ctx, who.User, password, c.remoteAddr())
		return who, nil, err
	}
}

func (c *conn) loginScram(response []byte) (who auth.Identity, signature []byte, err error) {
	if response, err = c.firstResponse(response); err != nil {
		return who, nil, err
	}
	exchange, challenge, err := c.server.manager.Login().StartScram(response, c.remoteAddr())
	if err == nil {
		response, err = c.challenge(challenge)
	}
	if err == nil {
		who, signature, err = exchange.Finish(c.ctx, response)
	}
	return who, signature, err
}

// firstResponse asks for it, if sasl-init had none.
func (c *conn) firstResponse(initial []byte) ([]byte, error) {
	if len(initial) > 0 {
		return initial, nil
	}
	return c.challenge([]byte{})
}

// authenticate runs the SASL layer, after its protocol header.
func (c *conn) authenticate() (who auth.Identity, err error) {
	offered, offer := c.mechanisms(), &frame.SASLMechanisms{}
	for _, m := range offered {
		offer.Mechanisms = append(offer.Mechanisms, m.name)
	}
	c.outbox.write(offer.Append(frame.HeaderSASL.Append(nil), 0))
	choice, err := expect[*frame.SASLInit](c, "sasl-init")
	// A client that can use none of them mostly hangs up.
	if c.aborted() == nil && (err != nil || !slices.Contains(offer.Mechanisms, choice.Mechanism)) {
		c.noteNoLogin()
	}
	if err != nil {
		return who, err
	}
	outcome := &frame.SASLOutcome{}
	err = reason.NotAuthorized.Errorf("SASL mechanism %.40q is not offered; use one of %v", choice.Mechanism, offer.Mechanisms)
	if choice.Mechanism == "ANONYMOUS" {
		err = cmp.Or(c.allowAnonymous(), err) // which says more, and records the refusal
	}
	for _, m := range offered {
		if m.name == choice.Mechanism {
			who, outcome.AdditionalData, err = m.login(choice.InitialResponse)
		}
	}
	switch _, outOfForm := errors.AsType[*frame.Error](err); {
	case err == nil:
	case c.aborted() == nil && (outOfForm || errors.Is(err, reason.NotAuthorized)):
		outcome.Code = frame.SASLAuth
	default:
		// Told that its credentials are wrong, a client would not try again.
		outcome.Code = frame.SASLSysTemp
	}
	c.outbox.write(outcome.Append(nil, 0))
	return who, err
}

func (c *conn) challenge(data []byte) ([]byte, error) {
	c.outbox.write((&frame.SASLChallenge{Challenge: data}).Append(nil, 0))
	answer, err := expect[*frame.SASLResponse](c, "sasl-response")
	if err != nil {
		return nil, err
	}
	return answer.Response, nil
}
