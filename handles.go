package keelq

import (
	"container/list"
	"context"
	"sync"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/frontend/backend"
)

const (
	// handleWait is how long calls stay in line while none of them gets a handle.
	handleWait = 5 * time.Second
	// sitOut is how long a waiting get stays without a handle that it gave up.
	sitOut = 100 * time.Millisecond
	// frontPlaces is how many calls in line ask for a handle at once. If all did, the
	// connection would be too busy refusing them to serve those that have one.
	frontPlaces = 8
)

// handles lets any number of calls share the MAXHANDS handles of one connection.
// Spreading them over several connections would be simpler, but a temporary or
// exclusive queue serves only one.
type handles struct {
	front chan struct{} // a value for each place taken; those who wait to send are the line

	mu      sync.Mutex
	moved   time.Time // when a call in line last got a handle
	waiting list.List // of context.CancelFunc, for the gets that wait; oldest first
}

// with runs try, and if that finds no free handle, again in its turn.
func (h *handles) with(ctx context.Context, try func(context.Context) error) error {
	if err := try(ctx); !lacksHandle(err) {
		return err
	}
	for joined := time.Now(); ; {
		select {
		case h.front <- struct{}{}:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		if final, err := h.atFront(ctx, try, joined); final {
			return err
		}
	}
}

func lacksHandle(err error) bool { return err != nil && reason.Of(err) == reason.HandleNotAvailable }

// atFront has waiting gets give their handles up, until try gets one. Its place is free
// from then on, since try may wait long. If try then lacks another, that is not final.
func (h *handles) atFront(ctx context.Context, try func(context.Context) error, joined time.Time) (final bool, err error) {
	opened := false
	defer func() {
		if !opened {
			<-h.front
		}
	}()
	ctx = backend.OnOpen(ctx, func() {
		if !opened {
			opened = true
			h.moveUp()
		}
	})
	for pause := 100 * time.Microsecond; ; pause = min(2*pause, sitOut/2) {
		if err := try(ctx); !lacksHandle(err) || opened {
			return !lacksHandle(err), err
		} else if h.isStuck(joined) {
			return true, err
		}
		h.interruptOldest()
		if err := sleep(ctx, pause, nil); err != nil {
			return true, err
		}
	}
}

func (h *handles) moveUp() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.moved = time.Now()
	<-h.front
}

func (h *handles) isStuck(joined time.Time) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return min(time.Since(joined), time.Since(h.moved)) > handleWait
}

func (h *handles) interruptOldest() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if oldest := h.waiting.Front(); oldest != nil {
		h.waiting.Remove(oldest).(context.CancelFunc)()
	}
}

// receiver is backend.Conn or backend.Tx.
type receiver interface {
	Receive(context.Context, backend.Query, backend.WaitEnd) (backend.Delivery, error)
}

// receive waits for a message until wait ends, taking turns for a handle if it must.
func (h *handles) receive(ctx, wait context.Context, from receiver, q backend.Query) (d backend.Delivery, err error) {
	for {
		lastLook := wait.Err() != nil
		interrupted := false
		err = h.with(ctx, func(ctx context.Context) (err error) {
			if lastLook {
				d, err = from.Receive(ctx, q, wait.Done())
				return err
			}
			turn, leave := h.interruptible(wait)
			d, err = from.Receive(ctx, q, turn.Done())
			interrupted = turn.Err() != nil && wait.Err() == nil
			leave()
			return err
		})
		// The end of a turn also cuts short the wait for a new connection.
		if d != nil || !interrupted || err != nil && reason.Of(err) != reason.ConnectionBroken {
			return d, err
		}
		if err := sleep(ctx, sitOut, wait.Done()); err != nil {
			return nil, err
		}
	}
}

func (h *handles) interruptible(wait context.Context) (turn context.Context, leave func()) {
	turn, interrupt := context.WithCancel(wait)
	h.mu.Lock()
	defer h.mu.Unlock()
	entry := h.waiting.PushBack(interrupt)
	return turn, func() {
		interrupt()
		h.mu.Lock()
		defer h.mu.Unlock()
		h.waiting.Remove(entry)
	}
}
