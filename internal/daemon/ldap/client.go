// Package ldap checks logins against a directory. Only the daemon links it.
//
// Each login has a connection of its own, so nothing is left to go stale, and a directory
// that hangs holds up only the logins that wait for it.
package ldap

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/auth"
	"github.com/keelq/keelq/internal/model/authinfo"
	"github.com/keelq/keelq/internal/model/channel"
	"github.com/keelq/keelq/internal/model/object"
)

const (
	// timeout is for all of a directory's servers together. An AMQP client has twice as long to connect.
	timeout = 5 * time.Second
	// maxConnections bounds those that are open at once. Further logins wait.
	maxConnections = 32
)

// Options are the process's ways to the network.
type Options struct {
	// Dial refuses an address that may not be sent a password, given whether TLS will follow.
	Dial func(ctx context.Context, to channel.Address, secure bool) (net.Conn, error)
	// TLS returns a new configuration, with the authorities to trust and the queue manager's certificate.
	TLS func() (*tls.Config, error)
}

// Client implements auth.LDAP.
type Client struct {
	options Options
	slots   chan struct{}                   // a semaphore
	working atomic.Pointer[channel.Address] // the server that answered last
}

// New does no I/O.
func New(o Options) *Client { return &Client{options: o, slots: make(chan struct{}, maxConnections)} }

// Check implements auth.LDAP.
func (c *Client) Check(ctx context.Context, q auth.LDAPQuery, name, password string) (user string, outside *auth.Outside, err error) {
	err = c.ask(ctx, q.AuthInfo, func(s *session) (err error) {
		user, outside, err = s.logIn(q.Qualified, name, password)
		return err
	})
	return user, outside, err
}

// LookUp implements auth.LDAP.
func (c *Client) LookUp(ctx context.Context, q auth.LDAPQuery, name string) (user string, outside *auth.Outside, err error) {
	err = c.ask(ctx, q.AuthInfo, func(s *session) (err error) {
		user, outside, err = s.lookUp(q.Qualified, name)
		return err
	})
	return user, outside, err
}

// Probe implements auth.LDAP.
func (c *Client) Probe(ctx context.Context, authInfo *object.Def) error {
	return c.ask(ctx, authInfo, (*session).probe)
}

// ask tries the servers until one says yes or no. Each gets an equal share of the time that is left.
func (c *Client) ask(ctx context.Context, authInfo *object.Def, question func(*session) error) error {
	settings, err := authinfo.ReadLDAP(authInfo)
	if err != nil {
		return err
	} else if attr := settings.Lacks(); attr != "" {
		return fmt.Errorf("its AUTHINFO object has no %s", attr)
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	select {
	case c.slots <- struct{}{}:
		defer func() { <-c.slots }()
	case <-ctx.Done():
		return fmt.Errorf("%d other logins were still waiting for it after %v", maxConnections, timeout)
	}
	servers := settings.Servers
	if working := c.working.Load(); working != nil {
		first := max(slices.Index(servers, *working), 0)
		servers = slices.Concat(servers[first:], servers[:first])
	}
	var faults []string
	end, _ := ctx.Deadline()
	for i, server := range servers {
		share, cancel := context.WithTimeout(ctx, time.Until(end)/time.Duration(len(servers)-i))
		err := c.askServer(share, settings, server, question)
		late := share.Err() != nil
		if cancel(); err == nil || errors.Is(err, reason.NotAuthorized) {
			c.working.Store(&server)
			return err
		} else if late {
			err = errors.New("it did not answer in time")
		}
		faults = append(faults, fmt.Sprintf("%v: %v", server, err))
	}
	return errors.New(strings.Join(faults, "; "))
}

func (c *Client) askServer(ctx context.Context, settings authinfo.LDAP, server channel.Address, question func(*session) error) error {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	conn, err := c.connect(ctx, settings, server)
	if err != nil {
		return err
	}
	s := &session{conn: conn, LDAP: settings}
	if err := s.bindAsSearcher(); err != nil {
		return err
	}
	return question(s)
}
