package server

import (
	"bytes"
	"net"
	"unicode/utf8"

	"github.com/keelq/keelq/internal/amqp/frame"
	"github.com/keelq/keelq/internal/reason"
)

const maxUserBytes = 255

// mechanism is one way to log in.
type mechanism struct {
	name symbol
	// login gets the client's first response, and may ask for more with challenge.
	// data goes to the client with the outcome.
	login func(response []byte, challenge func([]byte) ([]byte, error)) (user string, data []byte, err error)
}

// mechanisms lists what this client is offered.
func (c *conn) mechanisms() []mechanism {
	return []mechanism{
		{"PLAIN", c.loginPlain},
		{"ANONYMOUS", func([]byte, func([]byte) ([]byte, error)) (string, []byte, error) {
			return "", nil, c.allowAnonymous()
		}},
	}
}

// allowAnonymous also decides for clients that skip SASL.
func (c *conn) allowAnonymous() error {
	if remote, ok := c.socket.RemoteAddr().(*net.TCPAddr); ok && !remote.IP.IsLoopback() {
		return reason.NotAuthorized.Errorf("queue manager %s has no users, so it serves only its own machine; connect through the loopback address", c.server.manager.Name())
	}
	return nil
}

// loginPlain records the name. With no users to check it against, it grants what
// an anonymous client gets.
func (c *conn) loginPlain(response []byte, challenge func([]byte) ([]byte, error)) (user string, data []byte, err error) {
	if len(response) == 0 {
		if response, err = challenge([]byte{}); err != nil {
			return "", nil, err
		}
	}
	fields := bytes.SplitN(response, []byte{0}, 4)
	if len(fields) != 3 || len(fields[1]) > maxUserBytes || !utf8.Valid(fields[1]) {
		return "", nil, reason.NotAuthorized.Errorf("the SASL PLAIN response is malformed; send a user name of up to %d bytes of UTF-8, and a password", maxUserBytes)
	}
	return string(fields[1]), nil, c.allowAnonymous()
}

// authenticate runs the SASL layer, after its protocol header.
func (c *conn) authenticate() (user string, err error) {
	offered, offer := c.mechanisms(), &frame.SASLMechanisms{}
	for _, m := range offered {
		offer.Mechanisms = append(offer.Mechanisms, m.name)
	}
	c.outbox.write(offer.Append(frame.HeaderSASL.Append(nil), 0))
	choice, err := expect[*frame.SASLInit](c, "sasl-init")
	if err != nil {
		return "", err
	}
	outcome := &frame.SASLOutcome{}
	err = reason.NotAuthorized.Errorf("SASL mechanism %.40q is not offered; use one of %v", choice.Mechanism, offer.Mechanisms)
	for _, m := range offered {
		if m.name == choice.Mechanism {
			user, outcome.AdditionalData, err = m.login(choice.InitialResponse, c.challenge)
		}
	}
	if err != nil {
		outcome.Code = frame.SASLAuth
	}
	c.outbox.write(outcome.Append(nil, 0))
	return user, err
}

func (c *conn) challenge(data []byte) ([]byte, error) {
	c.outbox.write((&frame.SASLChallenge{Challenge: data}).Append(nil, 0))
	answer, err := expect[*frame.SASLResponse](c, "sasl-response")
	if err != nil {
		return nil, err
	}
	return answer.Response, nil
}
