package auth

import (
	"context"
	"sync"
	"time"

	"github.com/keelq/keelq/internal/base/chans"
)

const (
	// A failure holds up its client for firstPenalty, doubling up to maxPenalty.
	firstPenalty = 50 * time.Millisecond
	maxPenalty   = 2 * time.Second
	// maxPenalized bounds the clients whose failures are remembered. Beyond it,
	// one of them is forgotten at random.
	maxPenalized = 4096
)

// turns lets each client, which is a user name at a host, try one login at a time.
// Nobody is ever locked out, and a client elsewhere is not slowed.
type turns struct {
	mu      sync.Mutex
	clients map[string]*turn
}

type turn struct {
	waiting int           // guarded by turns.mu
	held    chan struct{} // a semaphore, which guards the rest
	penalty time.Duration
	next    time.Time
}

// take runs try in the client's turn. It fails if ctx ends before that.
func (ts *turns) take(ctx context.Context, client string, try func() (bool, error)) (bool, error) {
	t := ts.join(client)
	defer ts.leave(client, t)
	select {
	case t.held <- struct{}{}:
	case <-ctx.Done():
		return false, ctx.Err()
	}
	defer func() { <-t.held }()
	if wait := time.Until(t.next); wait > 0 && chans.Wait(ctx.Done(), wait) {
		return false, ctx.Err()
	}
	ok, err := try()
	if ok {
		t.penalty = 0
	} else if err == nil {
		t.penalty = min(max(2*t.penalty, firstPenalty), maxPenalty)
		t.next = time.Now().Add(t.penalty)
		chans.Wait(ctx.Done(), t.penalty) // if it hangs up, its next attempt serves the rest
	}
	return ok, err
}

func (ts *turns) join(client string) *turn {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	t := ts.clients[client]
	if t == nil {
		if ts.clients == nil {
			ts.clients = map[string]*turn{}
		}
		for other, o := range ts.clients {
			if len(ts.clients) < maxPenalized {
				break
			}
			if o.waiting == 0 {
				delete(ts.clients, other)
			}
		}
		t = &turn{held: make(chan struct{}, 1)}
		ts.clients[client] = t
	}
	t.waiting++
	return t
}

func (ts *turns) leave(client string, t *turn) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	if t.waiting--; t.waiting == 0 && t.penalty == 0 {
		delete(ts.clients, client)
	}
}
