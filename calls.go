package keelq

import (
	"container/list"
	"context"
	"sync"
	"time"

	"github.com/keelq/keelq/internal/backend"
	"github.com/keelq/keelq/internal/reason"
)

const (
	// outcomeGrace is how long submitted work is waited for after its context has
	// ended. An answer that is a little late is worth more than ErrOutcomeUnknown.
	outcomeGrace = 2 * time.Second
	// handleWait is how long a call tries to get one of the connection's handles.
	handleWait = 5 * time.Second
	// sitOut is how long a waiting get stays without a handle that it gave up.
	sitOut = 100 * time.Millisecond
)

// calls knows the calls under way, so that Close can end them and so that any
// number of them can share the MAXHANDS handles of one connection. Spreading them
// over several connections would be simpler, but a temporary or exclusive queue
// serves only one.
type calls struct {
	closing chan struct{} // closed along with the calls' contexts

	mu      sync.Mutex
	closed  bool
	active  list.List // of context.CancelCauseFunc
	waiting list.List // of context.CancelFunc, for the gets that wait; oldest first
	done    sync.WaitGroup
}

// call is one call under way.
type call struct {
	calls  *calls
	cancel context.CancelCauseFunc
	entry  *list.Element
}

// enter returns a context that Close also ends. The call must leave.
func (cs *calls) enter(ctx context.Context) (context.Context, call, error) {
	if ctx.Err() != nil {
		return nil, call{}, context.Cause(ctx)
	}
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if cs.closed {
		return nil, call{}, errQueueManagerClosed
	}
	ctx, cancel := context.WithCancelCause(ctx)
	cs.done.Add(1)
	return ctx, call{cs, cancel, cs.active.PushBack(cancel)}, nil
}

// join is enter for a call that watches cs.closing itself. It must call cs.done.Done.
func (cs *calls) join() bool {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if !cs.closed {
		cs.done.Add(1)
	}
	return !cs.closed
}

func (c call) leave() {
	c.cancel(nil)
	c.calls.mu.Lock()
	c.calls.active.Remove(c.entry)
	c.calls.mu.Unlock()
	c.calls.done.Done()
}

// close refuses new calls, and waits until those under way have given up or finished.
func (cs *calls) close() {
	cs.mu.Lock()
	cs.closed = true
	close(cs.closing)
	for e := cs.active.Front(); e != nil; e = e.Next() {
		e.Value.(context.CancelCauseFunc)(errQueueManagerClosed)
	}
	cs.mu.Unlock()
	cs.done.Wait()
}

// withHandle repeats try while it finds no free handle, and has waiting gets give
// theirs up.
func (cs *calls) withHandle(ctx context.Context, try func() error) error {
	var giveUp time.Time
	for pause := 100 * time.Microsecond; ; pause = min(2*pause, sitOut/2) {
		err := try()
		if err == nil || reason.Of(err) != reason.HandleNotAvailable {
			return err
		}
		if giveUp.IsZero() {
			giveUp = time.Now().Add(handleWait)
		} else if time.Now().After(giveUp) {
			return err
		}
		cs.interruptOldest()
		if err := sleep(ctx, pause, nil); err != nil {
			return err
		}
	}
}

func (cs *calls) interruptOldest() {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if oldest := cs.waiting.Front(); oldest != nil {
		cs.waiting.Remove(oldest).(context.CancelFunc)()
	}
}

// receiver is backend.Conn or backend.Tx.
type receiver interface {
	Receive(context.Context, backend.Query, backend.Patience) (backend.Delivery, error)
}

// receive waits for a message until wait ends, taking turns for a handle if it must.
func (cs *calls) receive(ctx, wait context.Context, from receiver, q backend.Query) (d backend.Delivery, err error) {
	for {
		lastLook := wait.Err() != nil
		interrupted := false
		err = cs.withHandle(ctx, func() (err error) {
			if lastLook {
				d, err = from.Receive(ctx, q, wait.Done())
				return err
			}
			turn, leave := cs.interruptible(wait)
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

func (cs *calls) interruptible(wait context.Context) (turn context.Context, leave func()) {
	turn, interrupt := context.WithCancel(wait)
	cs.mu.Lock()
	defer cs.mu.Unlock()
	entry := cs.waiting.PushBack(interrupt)
	return turn, func() {
		interrupt()
		cs.mu.Lock()
		defer cs.mu.Unlock()
		cs.waiting.Remove(entry)
	}
}

func sleep(ctx context.Context, d time.Duration, wake <-chan struct{}) error {
	select {
	case <-time.After(d):
	case <-wake:
	case <-ctx.Done():
	}
	return context.Cause(ctx)
}

// await waits for the outcome of work that has been submitted.
func await(ctx context.Context, outcome backend.Outcome) error {
	select {
	case err := <-outcome:
		return err
	case <-ctx.Done():
		return awaitLate(outcome, context.Cause(ctx))
	}
}

// awaitLate follows the end of the call, for that cause.
func awaitLate(outcome backend.Outcome, cause error) error {
	select {
	case err := <-outcome:
		return err
	case <-time.After(outcomeGrace):
		// Not wrapped, because an error that matches the context's means that nothing happened.
		return reason.OutcomeUnknown.Errorf("the work was submitted, and the wait for its answer ended (%s); check whether it happened before repeating it", cause.Error())
	}
}
