package recovery

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/engine/monitor"
	"github.com/keelq/keelq/internal/engine/space"
)

// mediaWorker is the goroutine that rebuilds damaged queues, writes syncpoints and images,
// and scrubs queue files, in that order of urgency.
type mediaWorker struct {
	*Parts
	strategy  strategy
	damage    *damage
	rebuilder *rebuilder

	alarm monitor.Alarm
	// turn is held for an image or a rebuild. Background work gives way while anyone is waiting for it.
	turn      monitor.Turn
	waiting   int
	notBefore time.Time // of the next image, after a failure
	scrub     scrub
}

var errYield = errors.New("more urgent work is waiting")

// withTurn runs fn while no other image or rebuild does.
func (w *mediaWorker) withTurn(ctx context.Context, fn func() error) error {
	w.waiting++
	w.Monitor.Broadcast()
	err := w.Monitor.Take(ctx, w.turn)
	if w.waiting--; err != nil {
		return err
	}
	defer w.turn.End()
	if err := w.Monitor.Stopped(); err != nil {
		return err
	}
	return fn()
}

func (w *mediaWorker) hasUrgentWork() bool { return w.waiting > 0 || w.rebuilder.isDue() }

func (w *mediaWorker) run() {
	w.Monitor.Lock()
	defer w.Monitor.Unlock()
	for serving := w.Monitor.Serving(); w.Monitor.Stopped() == nil; {
		var wake time.Time
		_ = w.withTurn(serving, func() error { wake = w.step(); return nil })
		if time.Until(wake) > 0 {
			w.Monitor.Sleep(w.alarm, serving.Done(), wake)
		}
	}
	w.damage.writeDiagnostics()
}

// step does the most urgent piece of work, or returns when some will be due.
func (w *mediaWorker) step() (wake time.Time) {
	now := time.Now()
	if w.damage.writeDiagnostics() {
		return now
	}
	due := func(at time.Time) bool {
		wake = earliest(wake, at)
		return !at.IsZero() && !at.After(now)
	}
	if batch, at := w.rebuilder.next(now); due(at) {
		w.rebuilder.rebuildUnasked(batch)
	} else if at, work := w.strategy.dueWork(now); !at.IsZero() && due(slices.MaxFunc([]time.Time{at, w.notBefore}, time.Time.Compare)) {
		w.noteOutcome(work())
	} else if due(w.scrub.at) {
		w.scrub.step(w.damage)
	}
	return wake
}

func (w *mediaWorker) noteOutcome(err error) {
	if err != nil && w.Monitor.Stopped() == nil && !errors.Is(err, errYield) {
		w.notBefore = time.Now().Add(space.RetryDelay)
		w.Errors.Rarely("image failed", errlog.Entry{
			ID: "KLQ0011W", Text: "An automatic media image or syncpoint could not be written: " + err.Error(),
			Explanation: "The one before it stays valid, and holds the log. It is tried again.",
			Action:      "Put the fault right before the log's disk fills.",
		})
	}
}
