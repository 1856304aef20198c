package client

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/frontend/amqp/frame"
	"github.com/keelq/keelq/internal/model/auth"
)

// maxIterations bounds the hashing that a server can ask for.
const maxIterations = 1 << 20

var (
	errLoginPutOff = errors.New("it could not check the login for now")
	errNoToken     = errors.New("there is no token to log in with")
)

// LogIn runs the SASL layer on a connection that the caller has made, and will speak something else
// over. secure says that it has TLS. A refusal matches reason.NotAuthorized.
func LogIn(socket net.Conn, host string, user *url.Userinfo, secure bool, timeout time.Duration) error {
	e := endpoint{host: host, address: host, user: user, insists: true}
	if secure {
		e.tls = &tls.Config{}
	}
	if err := e.logIn(newConn(host, socket, byteByByte{socket}, timeout)); err != nil {
		return err
	}
	return socket.SetReadDeadline(time.Time{})
}

// byteByByte keeps a login from reading ahead. Some brokers send their next header right behind its outcome.
type byteByByte struct{ net.Conn }

func (c byteByByte) Read(b []byte) (int, error) { return c.Conn.Read(b[:min(len(b), 1)]) }

func (c *conn) beginLogin() (*frame.SASLMechanisms, error) {
	if err := c.exchangeHeaders(frame.HeaderSASL, nil); err != nil {
		return nil, err
	}
	return expect[*frame.SASLMechanisms](c)
}

// logInWithToken uses XOAUTH2, so that only a queue manager that takes tokens is sent one.
func (e *endpoint) logInWithToken(ctx context.Context, c *conn) error {
	offer, err := c.beginLogin()
	if err != nil {
		return err
	}
	if !slices.Contains(offer.Mechanisms, "XOAUTH2") {
		return reason.NotAuthorized.Errorf("%s takes no tokens; add a JWKS stanza to its qm.ini, or log in with user:password@ in the URL", e.address)
	}
	token, err := e.token(ctx)
	if err != nil {
		return fmt.Errorf("%w: %v", errNoToken, err) //nolint:errorlint // the caller's error must not lend ours a reason code
	}
	if len(token) > auth.MaxTokenBytes {
		return reason.NotAuthorized.Errorf("the token is longer than the limit of %d bytes; have the issuer put less in it", auth.MaxTokenBytes)
	}
	_, err = e.finishLogin(c, (&frame.SASLInit{Mechanism: "XOAUTH2", InitialResponse: []byte("user=\x01auth=Bearer " + token + "\x01\x01"), Hostname: e.host}).Append(nil, 0))
	return err
}

// logIn uses SCRAM where there is no TLS to hide the password.
func (e *endpoint) logIn(c *conn) error {
	offer, err := c.beginLogin()
	if err != nil {
		return err
	}
	choice := frame.SASLInit{Mechanism: "ANONYMOUS", Hostname: e.host}
	password, _ := e.user.Password()
	switch {
	case e.user != nil && e.tls == nil && slices.Contains(offer.Mechanisms, "SCRAM-SHA-256"):
		return e.logInWithScram(c, password)
	case e.user != nil:
		choice.Mechanism, choice.InitialResponse = "PLAIN", []byte("\x00"+e.user.Username()+"\x00"+password)
	case slices.Contains(offer.Mechanisms, "EXTERNAL"):
		choice.Mechanism, choice.InitialResponse = "EXTERNAL", []byte{}
	}
	if !slices.Contains(offer.Mechanisms, choice.Mechanism) && (!e.insists || e.user != nil) {
		if e.user == nil && e.tls != nil && (e.tls.Certificates != nil || e.tls.GetClientCertificate != nil) {
			return reason.NotAuthorized.Errorf("%s takes the certificate for no user; look for AMQ5534W in its error log, or put user:password@ in the URL", e.address)
		}
		return reason.NotAuthorized.Errorf("%s takes no %s login, only %q; check whether the URL should have user:password@", e.address, choice.Mechanism, offer.Mechanisms)
	}
	_, err = e.finishLogin(c, choice.Append(nil, 0))
	return err
}

func (e *endpoint) logInWithScram(c *conn, password string) error {
	conversation := auth.ScramClient(e.user.Username(), password).NewConversation()
	first, err := conversation.Step("")
	if err != nil {
		return err
	}
	if _, err := c.socket.Write((&frame.SASLInit{Mechanism: "SCRAM-SHA-256", InitialResponse: []byte(first), Hostname: e.host}).Append(nil, 0)); err != nil {
		return err
	}
	challenge, err := expect[*frame.SASLChallenge](c)
	if err != nil {
		return err
	}
	for field := range strings.SplitSeq(string(challenge.Challenge), ",") {
		if text, ok := strings.CutPrefix(field, "i="); ok {
			if n, err := strconv.Atoi(text); err != nil || n > maxIterations {
				return fmt.Errorf("it asked for %.20q rounds of SCRAM, and the most is %d", text, maxIterations)
			}
		}
	}
	proof, err := conversation.Step(string(challenge.Challenge))
	if err != nil {
		return fmt.Errorf("its SCRAM challenge is not valid: %w", err)
	}
	signature, err := e.finishLogin(c, (&frame.SASLResponse{Response: []byte(proof)}).Append(nil, 0))
	if err != nil {
		return err
	}
	if _, err := conversation.Step(string(signature)); err != nil {
		return reason.NotAuthorized.Errorf("%s accepted the login but does not know the password, so it may be an impostor; check the address", e.address)
	}
	return nil
}

// finishLogin sends our last frame, and returns the outcome's data.
func (e *endpoint) finishLogin(c *conn, last []byte) ([]byte, error) {
	if _, err := c.socket.Write(last); err != nil {
		return nil, err
	}
	switch outcome, err := expect[*frame.SASLOutcome](c); {
	case errors.Is(err, net.ErrClosed): // by our Timeout, which may be shorter than the login's wait for its turn
		return nil, errLoginPutOff
	case err != nil:
		return nil, err
	case outcome.Code == frame.SASLAuth && e.token != nil:
		return nil, reason.NotAuthorized.Errorf("%s refused the token; AMQ5534W in its error log says why", e.address)
	case outcome.Code == frame.SASLAuth:
		return nil, reason.NotAuthorized.Errorf("%s refused the login of user %q; check the name and password in the URL", e.address, e.user.Username())
	case outcome.Code == frame.SASLSysTemp:
		return nil, errLoginPutOff
	case outcome.Code != frame.SASLOK:
		return nil, fmt.Errorf("it could not check the login (SASL code %d)", outcome.Code)
	default:
		return outcome.AdditionalData, nil
	}
}
