package keelq

import (
	"context"
	"errors"
	"sync"

	"github.com/keelq/keelq/internal/backend"
	"github.com/keelq/keelq/internal/message"
	"github.com/keelq/keelq/internal/qmgr"
	"github.com/keelq/keelq/internal/reason"
)

// waiter is a newOutcome that is used again once it has yielded.
type waiter struct {
	outcome backend.Outcome
	done    func(error)
}

var waiters = sync.Pool{New: func() any {
	outcome, done := newOutcome()
	return &waiter{outcome, done}
}}

// quickPut is the usual embedded put, which is admitted without waiting and so needs
// no context of its own for Close to end. Unless it is settled, it has put nothing.
func (qm *QueueManager) quickPut(ctx context.Context, to backend.Destination, msg *message.Message) (settled bool, err error) {
	e, ok := qm.conn.(*embedded)
	if !ok || ctx.Err() != nil || !qm.calls.join() {
		return false, nil
	}
	defer qm.calls.done.Done()
	w := waiters.Get().(*waiter)
	if err := e.put(qmgr.NoWait, to, msg, w.done); err != nil {
		waiters.Put(w)
		return !errors.Is(err, qmgr.ErrWouldWait) && reason.Of(err) != reason.HandleNotAvailable, err
	}
	select {
	case err := <-w.outcome:
		waiters.Put(w)
		return true, err
	case <-ctx.Done():
		return true, awaitLate(w.outcome, context.Cause(ctx))
	case <-qm.calls.closing:
		return true, awaitLate(w.outcome, errQueueManagerClosed)
	}
}
