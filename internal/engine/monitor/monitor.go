// Package monitor is the engine's one lock, with the means to wait under it.
//
// The lock is never held across I/O or a client's callback. Throughout the engine a
// method expects it to be held unless it says otherwise, or takes it first thing.
package monitor

import (
	"context"
	"errors"
	"sync"
	"time"
)

// ErrLookAgain means that the lock was released, and what had been found may be stale.
var ErrLookAgain = errors.New("the message is no longer there")

// Monitor is the lock, and whether the queue manager still serves.
type Monitor struct {
	mu      sync.Mutex
	calls   *[]call       // to make once mu is released
	changed chan struct{} // closed by Broadcast; nil while nobody waits

	stopped    error // why no more work is taken
	failure    error // the fault that stopped it, if one did
	serving    context.Context
	endServing context.CancelCauseFunc

	// Workers are the background goroutines.
	Workers sync.WaitGroup
}

type call struct {
	done   func(error)
	err    error
	notify func()
}

var callLists = sync.Pool{New: func() any { return new([]call) }}

func New() *Monitor {
	m := &Monitor{}
	m.serving, m.endServing = context.WithCancelCause(context.Background())
	return m
}

func (m *Monitor) Lock() { m.mu.Lock() }

// Unlock releases the lock, then makes the calls that were put off.
func (m *Monitor) Unlock() {
	calls := m.calls
	m.calls = nil
	m.mu.Unlock()
	if calls == nil {
		return
	}
	for _, c := range *calls {
		if c.done != nil {
			c.done(c.err)
		} else {
			c.notify()
		}
	}
	clear(*calls)
	*calls = (*calls)[:0]
	callLists.Put(calls)
}

// Confirm calls done, if it is not nil, once the lock is free.
func (m *Monitor) Confirm(done func(error), err error) {
	if done != nil {
		m.later(call{done: done, err: err})
	}
}

// Notify calls fn once the lock is free.
func (m *Monitor) Notify(fn func()) { m.later(call{notify: fn}) }

func (m *Monitor) later(c call) {
	if m.calls == nil {
		m.calls = callLists.Get().(*[]call)
	}
	*m.calls = append(*m.calls, c)
}

// Unlocked runs fn without the lock.
func (m *Monitor) Unlocked(fn func()) {
	m.Unlock()
	defer m.mu.Lock()
	fn()
}

// Yield lets others have the lock for a moment.
func (m *Monitor) Yield() { m.Unlocked(func() {}) }

// Wait releases the lock until the next Broadcast, the timeout or the end of ctx.
func (m *Monitor) Wait(ctx context.Context, timeout <-chan time.Time) (err error) {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if m.changed == nil {
		m.changed = make(chan struct{})
	}
	changed := m.changed
	m.Unlocked(func() {
		select {
		case <-changed:
		case <-timeout:
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
	})
	return err
}

// WaitWhile is for what the log is sure to end, by writing or by failing.
func (m *Monitor) WaitWhile(busy func() bool) {
	for busy() {
		_ = m.Wait(context.Background(), nil) // it fails only when its context ends
	}
}

// Broadcast makes all who wait look again.
func (m *Monitor) Broadcast() {
	if m.changed != nil {
		close(m.changed)
		m.changed = nil
	}
}

// After runs fn under the lock after a delay, unless that has been cancelled or the
// queue manager has stopped.
func (m *Monitor) After(delay time.Duration, fn func()) (cancel func()) {
	timer := time.AfterFunc(delay, func() {
		m.Lock()
		defer m.Unlock()
		if fn != nil && m.stopped == nil {
			fn()
		}
	})
	if m.stopped != nil {
		timer.Stop()
	}
	return func() {
		fn = nil
		timer.Stop()
	}
}

// Stopped says why no more work is taken, and is nil until then.
func (m *Monitor) Stopped() error { return m.stopped }

// Failure is the fault that stopped the queue manager, if one did.
func (m *Monitor) Failure() error { return m.failure }

// Serving ends with Stop. It needs no lock.
func (m *Monitor) Serving() context.Context { return m.serving }

func (m *Monitor) Stop(why error) {
	m.stopped = why
	m.endServing(why)
	m.Broadcast()
}

func (m *Monitor) Fail(failure error) { m.failure = failure }

// Alarm wakes a goroutine that sleeps until it has work. Ringing it needs no lock.
type Alarm chan struct{}

func NewAlarm() Alarm { return make(Alarm, 1) }

func (a Alarm) Ring() {
	select {
	case a <- struct{}{}:
	default:
	}
}

// Sleep releases the lock until the alarm rings, done is closed, or it is that time.
// The zero time never comes.
func (m *Monitor) Sleep(a Alarm, done <-chan struct{}, until time.Time) {
	var timeout <-chan time.Time
	if !until.IsZero() {
		timeout = time.After(time.Until(until))
	}
	m.Unlocked(func() {
		select {
		case <-a:
		case <-done:
		case <-timeout:
		}
	})
}

// Turn lets one goroutine at a time do a piece of work in which it releases the lock.
type Turn chan struct{}

func NewTurn() Turn { return make(Turn, 1) }

// Take waits for the turn. After a nil error the caller must End it.
func (m *Monitor) Take(ctx context.Context, t Turn) (err error) {
	m.Unlocked(func() {
		select {
		case t <- struct{}{}:
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
	})
	return err
}

func (t Turn) End() { <-t }
