package simulation

import (
	"bytes"
	"context"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/keelq/keelq/internal/base/chans"
	"github.com/keelq/keelq/internal/model/channel"
)

// wan joins queue managers. Unlike the cables within an estate it has buffers, as TCP has. So what
// was written may arrive long after its writer has given up, or died.
type wan struct {
	branches map[string]*branch // by the name of the queue manager
	latency  time.Duration
	carrying sync.WaitGroup

	mu       sync.Mutex // never held while anything sleeps, or an estate's is taken
	rng      *rand.Rand
	calm     bool
	cutUntil map[[2]*branch]time.Time // from, to
	flows    []*flow
}

// flow is one direction of a connection. The wan's mutex guards what changes.
type flow struct {
	from, to *service
	in, out  net.Conn
	back     *flow
	// fuse counts down the packets until a mishap, if it is above 0.
	fuse      int
	heldUntil time.Time
	// dead loses all that follows in silence, the close too.
	dead bool
}

type packet struct {
	data []byte
	due  time.Time
}

func (w *wan) change(fn func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	fn()
}

func someTime(rng *rand.Rand) time.Duration {
	return time.Duration(rng.Int64N(int64(50 * time.Millisecond << rng.IntN(8))))
}

// dial takes a host of the form QMGR-MACHINE.
func (w *wan) dial(ctx context.Context, from *service, address channel.Address) (net.Conn, error) {
	qmgr, machine, _ := strings.Cut(address.Host, "-")
	b := w.branches[qmgr]
	var wait time.Duration
	w.change(func() {
		wait = max(w.latency, time.Until(w.cutUntil[[2]*branch{from.branch, b}]), time.Until(w.cutUntil[[2]*branch{b, from.branch}]))
	})
	if chans.Wait(ctx.Done(), wait) {
		return nil, context.Cause(ctx)
	}
	to := b.serviceOn(machine)
	if to == nil || !from.isUp() || !to.isUp() {
		return nil, errNoRoute
	}
	near, nearWire := net.Pipe()
	far, farWire := net.Pipe()
	if !to.server.Take(far) {
		return nil, errNoRoute
	}
	there := &flow{from: from, to: to, in: nearWire, out: farWire}
	there.back = &flow{from: to, to: from, in: farWire, out: nearWire, back: there}
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, f := range []*flow{there, there.back} {
		if w.flows = append(w.flows, f); w.rng.IntN(3) == 0 {
			f.fuse = 1 + w.rng.IntN(8<<w.rng.IntN(4)) // a start takes about six
		}
		packets, size := make(chan packet, 1<<w.rng.IntN(8)), 1<<(9+w.rng.IntN(6))
		w.carrying.Go(func() { w.take(f, packets, size) })
		w.carrying.Go(func() { w.deliver(f, packets) })
	}
	return near, nil
}

func (w *wan) take(f *flow, packets chan<- packet, size int) {
	defer close(packets)
	for b := make([]byte, size); ; {
		n, err := f.in.Read(b)
		up := f.from.isUp()
		var delay time.Duration
		var blows bool
		w.change(func() {
			f.fuse--
			delay, blows = time.Duration(w.rng.Int64N(int64(w.latency))), f.fuse == 0 && !w.calm
			if !up && w.rng.IntN(2) == 0 { // its kernel has gone with it
				err, f.dead = errNoRoute, true
			}
		})
		if err != nil || !up {
			return
		}
		if blows {
			w.mishap(f)
		}
		packets <- packet{bytes.Clone(b[:n]), time.Now().Add(delay)}
	}
}

func (w *wan) deliver(f *flow, packets <-chan packet) {
	// arrives waits for as long as the flow is held up.
	arrives := func(due time.Time) (ok bool) {
		for wait := max(time.Until(due), 1); wait > 0; {
			time.Sleep(wait)
			w.change(func() {
				wait, ok = max(time.Until(f.heldUntil), time.Until(w.cutUntil[[2]*branch{f.from.branch, f.to.branch}])), !f.dead
			})
		}
		return ok
	}
	for p := range packets {
		if !arrives(p.due) || !f.to.isUp() {
			continue
		} else if _, err := f.out.Write(p.data); err != nil {
			time.AfterFunc(w.latency, func() { w.reset(f.back) })
		}
	}
	if arrives(time.Now()) {
		_ = f.out.Close()
	}
	w.change(func() { w.flows = slices.DeleteFunc(w.flows, func(other *flow) bool { return other == f }) })
}

// reset ends the connection for the flow's reader, if anything still reaches that.
func (w *wan) reset(f *flow) {
	w.change(func() {
		if !f.dead {
			_ = f.out.Close()
		}
	})
}

// mishap strikes a connection, or the disk of one of its ends.
func (w *wan) mishap(f *flow) {
	w.mu.Lock()
	kind, lasts, end := w.rng.IntN(8), someTime(w.rng), [...]*service{f.from, f.to}[w.rng.IntN(2)]
	var what string
	switch kind {
	case 0:
		what, _, _ = "connections that are reset", f.in.Close(), f.out.Close()
	case 1:
		what, f.dead = "half-dead connections", true
	case 2:
		what, f.dead, f.back.dead = "dead connections", true, true
	case 3:
		what, f.heldUntil = "connections that are held up", time.Now().Add(lasts)
	case 4, 5: // only its writer learns of that, and tries again at once
		what, f.heldUntil = "connections that arrive late", time.Now().Add(lasts)
		f.back.dead = true
		time.AfterFunc(time.Duration(w.rng.Int64N(int64(200*time.Millisecond))), func() { _ = f.in.Close() })
	default:
		what, f.back.dead = "connections that break as a disk hangs", kind == 6
		time.AfterFunc(time.Duration(w.rng.Int64N(int64(100*time.Millisecond))), func() { _ = f.in.Close() })
	}
	w.mu.Unlock()
	f.from.branch.count(what)
	if f.from.branch.logf("to %s: %s, for %v", f.to.branch.qmgr, what, lasts); kind > 5 {
		end.run.hang(lasts)
	}
}

// strike brings a mishap to any connection, or cuts the route that it takes in one direction or both.
func (w *wan) strike() {
	w.mu.Lock()
	if len(w.flows) == 0 {
		w.mu.Unlock()
		return
	}
	f, kind, lasts := w.flows[w.rng.IntN(len(w.flows))], w.rng.IntN(4), someTime(w.rng)
	for _, cut := range []*flow{f, f.back}[:kind%3] {
		w.cutUntil[[2]*branch{cut.from.branch, cut.to.branch}] = time.Now().Add(lasts)
		cut.from.branch.logf("cut off from %s for %v", cut.to.branch.qmgr, lasts)
		cut.from.branch.count("partitions")
	}
	if w.mu.Unlock(); kind%3 == 0 {
		w.mishap(f)
	}
}
