package client

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/keelq/keelq/internal/base/chans"
	"github.com/keelq/keelq/internal/base/reason"
)

const (
	// headStart is how long a silent endpoint holds up the next.
	headStart = 250 * time.Millisecond
	// electionPoll is the longest pause before a member that was not active is asked again.
	electionPoll = 200 * time.Millisecond
)

// answer is the result of one try at an endpoint.
type answer struct {
	endpoint int
	conn     *conn
	err      error
}

// search returns the first connection that an endpoint accepts, or an error once
// all have failed. A paused or cut-off member takes the whole Timeout to fail, and
// another becomes active meanwhile. So tries overlap, and an endpoint that has
// failed is asked again for as long as the search lasts.
func (c *Client) search(ctx context.Context) (*conn, error) {
	var askers sync.WaitGroup
	defer askers.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	answers := make(chan answer)
	faults := make([]error, len(c.endpoints))
	turn, started := time.NewTimer(0), 0
	defer turn.Stop()
	for slices.Contains(faults, nil) {
		select {
		case <-turn.C:
			if next := started; next < len(c.endpoints) {
				askers.Go(func() { c.ask(ctx, next, answers) })
				started++
				turn.Reset(headStart)
			}
		case a := <-answers:
			if a.err == nil {
				return a.conn, nil
			}
			if faults[a.endpoint] = a.err; a.endpoint == started-1 {
				turn.Reset(0)
			}
		case <-ctx.Done():
		}
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
	}
	return nil, c.searchError(faults)
}

// ask tries an endpoint until it accepts, refuses the user, or is no longer needed.
func (c *Client) ask(ctx context.Context, endpoint int, answers chan<- answer) {
	for ctx.Err() == nil {
		// Each connection has its own container id, as the last may linger at the server.
		conn, err := c.endpoints[endpoint].connect(ctx, c.cfg.Application+"-"+rand.Text()[:10], c.cfg.Timeout)
		select {
		case answers <- answer{endpoint, conn, err}:
		case <-ctx.Done():
			if err == nil {
				conn.close()
			}
		}
		if err == nil || errors.Is(err, reason.NotAuthorized) || errors.Is(err, reason.UnknownChannel) {
			return
		}
		chans.Wait(ctx.Done(), jittered(electionPoll))
	}
}

var (
	errNoActiveMember = errors.New("check that a majority of the group's members are running, and that there is a URL for each")
	errBusy           = errors.New("try again, and look in its error log for a stop, for failing logins (AMQ5534W) that hold this one up, or for a directory or an issuer that does not answer")
)

// electing reports whether a search reached a member of a group, but not an active one.
func electing(err error) bool { return errors.Is(err, errNoActiveMember) }

// worthWaiting reports whether a search reached a queue manager that may soon accept.
func worthWaiting(err error) bool { return electing(err) || errors.Is(err, errBusy) }

func (c *Client) searchError(faults []error) error {
	advice := errors.New("check the address, and that the queue manager is running")
	var list []string
	for i, err := range faults {
		switch reason.Of(err) {
		case reason.NotAuthorized, reason.UnknownChannel, reason.ChannelNotAvailable:
			return err
		case reason.QMgrNotAvailable:
			advice = errNoActiveMember
		}
		if errors.Is(err, errNoToken) {
			advice = errors.New("check DialOptions.Token, and the issuer that it asks")
		}
		list = append(list, fmt.Sprintf("%s: %v", c.endpoints[i].address, err))
	}
	if slices.ContainsFunc(faults, func(err error) bool { return errors.Is(err, errLoginPutOff) }) {
		advice = errBusy
	}
	return reason.ConnectionBroken.Errorf("cannot connect to %s; %w", strings.Join(list, ", nor to "), advice)
}
