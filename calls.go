package keelq

import (
	"container/list"
	"context"
	"sync"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/frontend/backend"
)

// outcomeGrace is how long submitted work is waited for after its context has
// ended. An answer that is a little late is worth more than ErrOutcomeUnknown.
const outcomeGrace = 2 * time.Second

// calls knows the calls under way, so that Close can end them.
type calls struct {
	closing chan struct{} // closed along with the calls' contexts

	mu     sync.Mutex
	closed bool
	active list.List // of context.CancelCauseFunc
	done   sync.WaitGroup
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
