package dispatch

import "github.com/keelq/keelq/internal/storage/record"

// A queue's hold clock runs with the steady clock, so no jump of the wall clock moves it. Only
// the wall clock can say how long a queue manager was down, so the log is kept told how the two differ.
const (
	// clockCheck is how often, in milliseconds, they are compared while a message is held.
	clockCheck = 1000
	// maxDrift is the change in their difference that is worth an op.
	maxDrift = 50
)

type holdClock struct {
	queue  *Queue
	offset int64 // from the steady clock
	// skew is the difference that the log has been given, when this clock read toldAt.
	skew, toldAt int64
	// A wall clock that was behind the log at the start may be so at every start. Progress is then logged
	// until this time, when all that waited are due, or restarts could keep them waiting for ever.
	doubtedUntil int64
}

func startClock(q *Queue) holdClock {
	wall, steady := q.dispatcher.hooks.Clocks()
	logged := q.Holds
	now := max(wall+logged.Skew, logged.Reached)
	clock := holdClock{queue: q, offset: now - steady, skew: logged.Skew, toldAt: now}
	if now-(wall+logged.Skew) > maxDrift || logged.Skew > 0 {
		clock.doubtedUntil = now + q.MaxBackoutDelay
	}
	return clock
}

func (c *holdClock) now() int64 {
	_, steady := c.queue.dispatcher.hooks.Clocks()
	return steady + c.offset
}

// failureTime is rounded up, so that no wait is short.
func (c *holdClock) failureTime() int64 { return c.now() + 1 }

// appendOp adds one if the log should be told the time.
func (c *holdClock) appendOp(ops []record.Op) []record.Op {
	q := c.queue
	wall, steady := q.dispatcher.hooks.Clocks()
	now := steady + c.offset
	drift := now - wall - c.skew
	if q.Temporary() || max(drift, -drift) <= maxDrift && (now >= c.doubtedUntil || now-c.toldAt < clockCheck) {
		return ops
	}
	c.skew, c.toldAt = now-wall, now
	return append(ops, record.HoldClockOp(q.Def.ID, now, wall))
}

// check tells the log in an entry of its own, or leaves that to the next check.
func (c *holdClock) check() {
	before := *c
	if ops := c.appendOp(nil); ops != nil && !c.queue.dispatcher.hooks.LogIfRoom(ops) {
		*c = before
	}
}
