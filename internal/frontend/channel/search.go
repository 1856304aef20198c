package channel

import (
	"cmp"
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/keelq/keelq/internal/base/chans"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/channel"
	"github.com/keelq/keelq/internal/model/object"
)

const (
	// connectTime bounds the dial, TLS and the login at one address.
	connectTime = 10 * time.Second
	// headStart is how long a silent address holds up the next, and the pause before one that has failed is tried again.
	headStart = 500 * time.Millisecond
)

// connection is to one address, and ready for a Carrier.
type connection struct {
	address channel.Address
	conn    net.Conn
	// hangUp closes what lies under TLS, which never waits.
	hangUp func()
	// chosen calls off the tries at other addresses.
	chosen func()
}

// attempt is the result of a try at the address with that index.
type attempt struct {
	index int
	*connection
	err error
}

// search offers use one connection at a time, until it reports that the partner has accepted one,
// or each address has failed. A member of a group that is paused or cut off takes all of connectTime
// to fail, and another becomes active meanwhile. So tries overlap, and are repeated while any is silent.
func (s *Supervisor) search(ctx context.Context, def *object.Def, use func(*connection) (accepted bool, _ error)) error {
	var tries sync.WaitGroup
	defer tries.Wait()
	ctx, callOff := context.WithCancel(ctx)
	defer callOff()
	settings, attempts := channel.ReadSettings(def), make(chan attempt)
	try := func(i int, pause time.Duration) {
		tries.Go(func() {
			if pause > 0 && chans.Wait(ctx.Done(), pause) {
				return
			}
			c, err := s.connect(ctx, &settings, settings.Addresses[i])
			select {
			case attempts <- attempt{i, c, err}:
			case <-ctx.Done():
				if err == nil {
					c.hangUp()
				}
			}
		})
	}
	faults, begun := make([]error, len(settings.Addresses)), 0
	turn := time.NewTimer(0)
	defer turn.Stop()
	for slices.Contains(faults, nil) {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-turn.C:
			if begun < len(faults) {
				try(begun, 0)
				begun++
				turn.Reset(headStart)
			}
		case a := <-attempts:
			if a.err == nil {
				var accepted bool
				a.chosen = callOff
				accepted, a.err = use(a.connection)
				if a.hangUp(); accepted {
					return a.err
				}
			}
			if a.index == begun-1 && faults[a.index] == nil {
				turn.Reset(0)
			}
			if faults[a.index] = cmp.Or(a.err, net.ErrClosed); !errors.Is(a.err, reason.NotAuthorized) {
				try(a.index, headStart)
			}
		}
	}
	return mostTelling(settings.Addresses, faults)
}

func (s *Supervisor) connect(ctx context.Context, settings *channel.Settings, address channel.Address) (*connection, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, connectTime, silence(connectTime))
	defer cancel()
	raw, err := s.options.Dial(ctx, address, settings.TLS.On)
	if err != nil {
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	c := &connection{address: address, conn: raw, hangUp: func() { _ = raw.Close() }}
	keep := context.AfterFunc(ctx, c.hangUp)
	if settings.TLS.On {
		c.conn, err = s.secure(ctx, raw, address.Host, settings.TLS)
	}
	if err == nil && s.options.Kinds[settings.Type.Name] == nil {
		err = logIn(c.conn, address, settings)
	}
	if !keep() {
		err = context.Cause(ctx)
	}
	if err != nil {
		c.hangUp()
		return nil, err
	}
	return c, nil
}
