package dispatch

import (
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/state"
)

// Retries decides when a queue's failed messages are delivered again. With a BODELAY they are
// held back; without one, those that keep failing are slowed.
type Retries struct {
	queue  *Queue
	holds  *holds  // nil until a message has been held back
	pauses *pauses // nil unless one has been slowed lately
	// worst has failed most often, or else is the latest to fail since that one left.
	worst      record.Key
	worstCount uint32
}

// Failed holds back or slows a message that now has that backout count.
func (r *Retries) Failed(key record.Key, group, count uint32) {
	if !r.queue.Has(key) {
		return
	}
	if r.noteCount(key, count); r.queue.BackoutDelay > 0 {
		r.hold(key, group, count)
		return
	}
	if r.isHeld(key) { // an ALTER has not come to it yet
		r.holds.release(key, group)
	}
	if count >= SlowFrom {
		if r.pauses == nil {
			r.pauses = &pauses{queue: r.queue, waiters: map[record.Key]*Consumer{}}
		}
		r.pauses.add(key, count)
	}
}

func (r *Retries) hold(key record.Key, group, count uint32) (failedAt int64) {
	h := r.holding()
	failedAt = h.clock.failureTime()
	h.add(heldMessage{key, failedAt, group, count})
	h.setTimer()
	tellChanged(r.queue)
	return failedAt
}

// suspected holds back a message that has come back from a lost client with nothing counted. Like
// the suspicion, that is not logged.
func (r *Retries) suspected(d *Delivery) {
	if r.queue.BackoutDelay == 0 || !r.queue.Has(d.key) {
		return
	}
	at := r.hold(d.key, d.groupHash, d.Count())
	if r.holds.suspectedAt == nil {
		r.holds.suspectedAt = map[record.Key]int64{}
	}
	r.holds.suspectedAt[d.key] = at
}

// MaxHoldOps is the most that AppendHold adds.
const MaxHoldOps = 2

// AppendHold adds what a queue with a BODELAY logs after the count of a failure.
func (r *Retries) AppendHold(ops []record.Op, key record.Key, group uint32) []record.Op {
	if r.queue.Holds == nil { // which a queue that has been deleted lacks too
		return ops
	}
	clock := &r.holding().clock
	return append(clock.appendOp(ops), record.HoldOp(record.Place{Queue: r.queue.Def.ID, Key: key}, clock.failureTime(), group))
}

// Inherit takes over the failures that were in the log at the start.
func (r *Retries) Inherit() {
	for key, count := range state.AllBackouts(r.queue.Queue.Queue) {
		r.noteCount(key, count)
	}
	if logged := r.queue.Holds; logged != nil && len(logged.Failures) > 0 {
		r.holding().inherit(logged.Failures)
	}
}

func (r *Retries) holding() *holds {
	if r.holds == nil {
		r.holds = &holds{queue: r.queue, clock: startClock(r.queue), groups: map[uint32]int{}}
	}
	return r.holds
}

func (r *Retries) noteCount(key record.Key, count uint32) {
	if count >= SlowFrom && (count > r.worstCount || !r.queue.Has(r.worst)) {
		r.worst, r.worstCount = key, count
	}
}

// Worst returns a message that keeps failing, and its backout count; that is 0 if there is none.
func (r *Retries) Worst() (record.Key, uint32) {
	if r.worstCount == 0 || !r.queue.Has(r.worst) {
		return record.Key{}, 0
	}
	return r.worst, r.worstCount
}

// Held counts the messages that wait for their BODELAY to pass, without the rest of their groups.
func (r *Retries) Held() int64 {
	if r.holds == nil {
		return 0
	}
	return r.holds.count
}

// skipped counts a lane's messages that are held, or known to be behind one.
func (r *Retries) skipped(lane record.Lane) int64 {
	if r.holds == nil {
		return 0
	}
	return r.holds.lanes[lane].skipped
}

func (r *Retries) isHeld(key record.Key) bool {
	return r.Held() > 0 && r.holds.lanes[key.Lane].held.has(key.Seq)
}

func (r *Retries) holdsGroup(hash uint32) bool { return r.holds != nil && r.holds.groups[hash] > 0 }

// binds is false for browsers, for work on a queue as a whole, and for those who name their message.
func (r *Retries) binds(c *Consumer) bool {
	return r.Held() > 0 && !c.Options.Browse && !c.Options.Delayed && !c.Options.nameTheMessage()
}

// reopen follows a message's becoming available.
func (r *Retries) reopen(key record.Key) {
	if r.holds != nil {
		r.holds.lanes[key.Lane].reopen(key.Seq)
	}
}

// removed follows a message's removal.
func (r *Retries) removed(d *Delivery) {
	if r.isHeld(d.key) {
		r.holds.release(d.key, d.groupHash)
	}
	if r.pauses != nil && r.pauses.waiters[d.key] != nil {
		r.pauses.waiters[d.key].EndPause()
	}
}

// cleared follows the removal of all messages. The clock goes on.
func (r *Retries) cleared() {
	if h := r.holds; h != nil {
		h.stopTimer()
		*h = holds{queue: r.queue, clock: h.clock, groups: map[uint32]int{}}
	}
}

// altered follows a change to the definition.
func (r *Retries) altered() {
	if r.holds == nil {
		return
	}
	if r.queue.BackoutDelay == 0 {
		r.holds.clock.skew = 0 // the log forgets it along with the BODELAY
	}
	r.holds.releaseDue()
}

// heldUntil is when a message is due, in Unix milliseconds; 0 unless it is held.
func (r *Retries) heldUntil(key record.Key) int64 {
	q, h := r.queue, r.holds
	if !r.isHeld(key) || q.Holds == nil {
		return 0
	}
	wall, _ := q.dispatcher.hooks.Clocks()
	if pending, unlogged := q.counting[key]; unlogged {
		return wall + h.delay(lineOf(pending.backouts))
	}
	failedAt := max(q.Holds.Failures[key].At, h.suspectedAt[key])
	return wall + max(failedAt+h.delay(lineOf(q.Backouts(key)))-h.clock.now(), 0)
}
