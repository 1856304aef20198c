package simulation

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"sync"
	"time"
)

// network loses, delays, repeats and reorders frames, and can be cut in one direction.
type network struct {
	mu       sync.Mutex
	rng      *rand.Rand
	at       map[string]*process // by address
	cut      map[[2]string]bool  // from, to
	latency  time.Duration
	lossRate int // one frame in this many is lost, repeated, or long delayed; 0 for none
	inFlight sync.WaitGroup
}

func (n *network) change(fn func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	fn()
}

func (n *network) chance() bool { return n.lossRate > 0 && n.rng.IntN(n.lossRate) == 0 }

// route returns the process that from can reach at address, or nil.
func (n *network) route(from *process, address string) *process {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.at[from.host.Address] != from || n.cut[[2]string{from.host.Address, address}] {
		return nil
	}
	return n.at[address]
}

// Send implements replica.Network. It is also where a paused process stands still.
func (p *process) Send(address string, _ bool, parts [][]byte) bool {
	p.standStill()
	n := p.network
	to := n.route(p, address)
	n.mu.Lock()
	defer n.mu.Unlock()
	if to == nil || n.chance() {
		return n.rng.IntN(2) == 0
	}
	for repeat := true; repeat; repeat = n.chance() {
		delay, frame := time.Duration(n.rng.Int64N(int64(n.latency))), bytes.Join(parts, nil)
		if n.chance() {
			delay = time.Duration(n.rng.Int64N(int64(3 * time.Second)))
		}
		n.inFlight.Add(1)
		time.AfterFunc(delay, func() {
			defer n.inFlight.Done()
			// To whoever is there by now.
			n.mu.Lock()
			now := n.at[address]
			n.mu.Unlock()
			if now != nil {
				now.member.Receive(frame)
			}
		})
	}
	return true
}

var errNoRoute = errors.New("no route to the simulated host")

// Dial implements replica.Network.
func (p *process) Dial(_ context.Context, address string) (net.Conn, error) {
	n := p.network
	to := n.route(p, address)
	if to == nil || n.route(to, p.host.Address) != p {
		return nil, errNoRoute
	}
	near, far := net.Pipe()
	n.inFlight.Go(func() { to.member.Serve(&cable{far, to, p}) })
	return &cable{near, p, to}, nil
}

// cable is a stream that breaks with its route.
type cable struct {
	net.Conn
	from, to *process
}

func (c *cable) Write(b []byte) (int, error) {
	c.from.standStill()
	n := c.from.network
	n.mu.Lock()
	delay, breaks := time.Duration(n.rng.Int64N(int64(n.latency))), n.chance() && n.rng.IntN(8) == 0
	n.mu.Unlock()
	if time.Sleep(delay); breaks || n.route(c.from, c.to.host.Address) != c.to {
		return 0, errors.Join(errNoRoute, c.Close())
	}
	return c.Conn.Write(b)
}
