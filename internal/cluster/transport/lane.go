package transport

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/keelq/keelq/internal/base/chans"
	"github.com/keelq/keelq/internal/cluster/replica"
)

// A lane holds so many bytes of frames that are not yet written. The large ones have
// an allowance of their own, so that they never shut out the rest.
const (
	largeFrame    = 1 << 20
	maxSmallBytes = 32 << 20
	maxLargeBytes = 2 * replica.MaxFrame
	frameOverhead = 64
)

type route struct {
	address string
	bulk    bool
}

// lane is the queue of one route, and the goroutine that writes it.
type lane struct {
	*Network
	route
	wake chan struct{}

	// Network.mu guards these.
	queue   [][][]byte
	queued  load // of queue
	writing load
	fault   error // why there is no connection; nil too until the first try has failed
	used    bool  // since the last look

	looked time.Time
}

type load struct{ small, large int }

// Send implements replica.Network. It leaves even a lone frame to the lane's goroutine:
// writing that here made no commit faster.
func (n *Network) Send(address string, bulk bool, parts [][]byte) bool {
	size := 0
	for _, part := range parts {
		size += len(part)
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	l := n.lanes[route{address, bulk}]
	if l == nil {
		if n.ctx.Err() != nil {
			return false
		}
		l = &lane{Network: n, route: route{address, bulk}, wake: make(chan struct{}, 1), looked: time.Now()}
		n.lanes[l.route] = l
		n.workers.Go(l.run)
	}
	if l.used = true; l.fault != nil || !l.makeRoom(size) {
		return false
	}
	if l.queue = append(l.queue, parts); len(l.queue) == 1 {
		chans.Signal(l.wake)
	}
	return true
}

func (l *lane) makeRoom(size int) bool {
	switch {
	case size <= largeFrame && l.queued.small+l.writing.small+size <= maxSmallBytes:
		l.queued.small += size + frameOverhead
	case size > largeFrame && size <= replica.MaxFrame && l.queued.large+l.writing.large+size <= maxLargeBytes:
		l.queued.large += size
	default:
		return false
	}
	return true
}

// errIdle ends a lane.
var errIdle = errors.New("nothing has been sent for a while")

func (l *lane) run() {
	for {
		began, rest := time.Now(), l.timing.redial
		w, err := l.connect(l.ctx, l.address, forFrames)
		if err == nil {
			l.setFault(nil)
			err = l.carry(w)
		} else if errors.As(err, new(refusal)) || errors.As(err, new(*net.DNSError)) {
			rest = l.timing.rebuffed
		}
		l.setFault(err)
		if errors.Is(err, errIdle) || !l.pause(rest-time.Since(began)) || l.ctx.Err() != nil || l.retire() {
			return
		}
	}
}

// setFault drops what has waited for a connection in vain.
func (l *lane) setFault(err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.fault = err; err != nil {
		l.queue, l.queued, l.writing = nil, load{}, load{}
	}
}

// retire takes an idle lane out of use. The next frame makes another.
func (l *lane) retire() bool {
	if time.Since(l.looked) < l.timing.idle {
		return false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	idle := !l.used && len(l.queue) == 0
	if l.used, l.looked = false, time.Now(); idle {
		delete(l.lanes, l.route)
	}
	return idle
}

// carry writes the queue to w until one of them is at an end.
func (l *lane) carry(w *wire) error {
	var broken error
	gone := make(chan struct{})
	go func() {
		broken = l.feelPulse(w)
		_ = w.Close() // which ends a write
		close(gone)
		chans.Signal(l.wake)
	}()
	defer func() { _ = w.Close(); <-gone }()

	out := frameWriter{to: w.Conn}
	var batch [][][]byte
	for {
		if batch = l.take(batch); len(batch) > 0 {
			if err := writeFrames(&out, batch); err != nil {
				return err
			}
			continue
		}
		if chans.Closed(gone) {
			return broken
		}
		if l.retire() {
			return errIdle
		}
		<-l.wake
	}
}

// take swaps the batch that has been written for all that is queued.
func (l *lane) take(written [][][]byte) (batch [][][]byte) {
	clear(written)
	l.mu.Lock()
	defer l.mu.Unlock()
	batch, l.queue, l.writing, l.queued = l.queue, written[:0], l.queued, load{}
	return batch
}

func writeFrames(out *frameWriter, frames [][][]byte) error {
	for _, parts := range frames {
		if err := out.add(parts); err != nil {
			return err
		}
	}
	return out.flush()
}

// feelPulse returns when the pulse has stopped. It is also the writer's clock.
func (l *lane) feelPulse(w *wire) error {
	for pulses := make([]byte, 64); ; chans.Signal(l.wake) {
		_ = w.SetReadDeadline(time.Now().Add(l.timing.silence))
		if _, err := w.Read(pulses); err != nil {
			return err
		}
	}
}

// Refusals has a sentence for each member that is there, but with which this one cannot work.
func (n *Network) Refusals() (all []string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, l := range n.lanes {
		if !l.bulk && errors.As(l.fault, new(refusal)) {
			all = append(all, fmt.Sprintf("this member cannot work with %s: %v", l.address, l.fault))
		}
	}
	slices.Sort(all)
	return all
}
