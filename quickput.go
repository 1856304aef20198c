package keelq

import (
	"context"
	"errors"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/frontend/backend"
	"github.com/keelq/keelq/internal/model/message"
)

// putter is what a quick put needs, and leaves for the next.
type putter struct {
	outcome    backend.Outcome
	done       func(error)
	duplicates int

	queue    string
	shortcut *engine.Producer // to that queue, or nil
}

func (e *embedded) putter(queue string) *putter {
	p, ok := e.putters.Get().(*putter)
	if !ok {
		p = new(putter)
		p.outcome, p.done = newOutcome()
	}
	if p.shortcut == nil || p.queue != queue {
		p.queue, p.shortcut = queue, e.session.Shortcut(queue)
	}
	return p
}

// quickPut is the usual embedded put: to a local queue that has room. It is admitted
// without waiting, and so needs no context of its own for Close to end. Unless it is
// settled, it has put nothing.
func (qm *QueueManager) quickPut(ctx context.Context, to backend.Destination, msg *message.Message) (settled, duplicate bool, err error) {
	e, ok := qm.conn.(*embedded)
	if !ok || to.Topic || ctx.Err() != nil || !qm.calls.join() {
		return false, false, nil
	}
	defer qm.calls.done.Done()
	p := e.putter(to.Name)
	if p.shortcut == nil {
		e.putters.Put(p)
		return false, false, nil
	}
	p.duplicates = 0
	if err := p.shortcut.PutCounting(engine.NoWait, msg, &p.duplicates, p.done); err != nil {
		p.shortcut = nil
		e.putters.Put(p)
		return !errors.Is(err, engine.ErrWouldWait) && !errors.Is(err, reason.QueueDeleted), false, err
	}
	select {
	case err = <-p.outcome:
		defer e.putters.Put(p)
	case <-ctx.Done():
		err = awaitLate(p.outcome, context.Cause(ctx))
	case <-qm.calls.closing:
		err = awaitLate(p.outcome, errQueueManagerClosed)
	}
	return true, err == nil && p.duplicates > 0, err
}
