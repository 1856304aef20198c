package dispatch

import (
	"time"

	"github.com/keelq/keelq/internal/storage/record"
)

// Without a BODELAY order is kept, but a message that keeps failing is slowed. The first consumer
// to come to it waits out a pause, and others go past as if that one had it already. It is not
// locked, so an operator can still browse or move it. None of this is logged.
const (
	// SlowFrom is the backout count at which the pauses begin.
	SlowFrom = 5
	// They double from firstPause to maxPause, in milliseconds.
	firstPause, maxPause = 50, 3000
)

// pauses say until when messages are slowed, by the steady clock.
type pauses struct {
	queue *Queue
	// None outlasts maxPause, so old ones are dropped a map at a time. recent began at since.
	recent, older map[record.Key]int64
	since         int64
	waiters       map[record.Key]*Consumer
}

// pauseWait is a consumer's wait for the end of a pause.
type pauseWait struct {
	// claim is never delivered. It keeps the message group from others.
	claim  Delivery
	cancel func()
}

func (p *pauses) add(key record.Key, count uint32) {
	_, now := p.queue.dispatcher.hooks.Clocks()
	if p.recent == nil || now-p.since > maxPause {
		p.older, p.recent, p.since = p.recent, map[record.Key]int64{}, now
	}
	p.recent[key] = now + min(int64(firstPause)<<min(count-SlowFrom, 16), maxPause)
}

// obstacle is the one, if any, that the message's pause makes for the consumer.
func (p *pauses) obstacle(c *Consumer, found Found) Obstacle {
	q, key, hooks := p.queue, found.Key, &p.queue.dispatcher.hooks
	_, now := hooks.Clocks()
	if now-p.since > 2*maxPause && len(p.waiters) == 0 {
		q.Retries.pauses = nil
	}
	left, waiter := max(p.recent[key], p.older[key])-now, p.waiters[key]
	switch {
	case left <= 0 || !c.Shows() || c.Options.Delayed:
		return None
	case c.pauseWait != nil && c.pauseWait.claim.key == key:
		return Pausing
	case waiter != nil && waiter.Options.Affinity != c.Options.Affinity && !c.Options.nameTheMessage():
		c.Pass(key)
		return Taken
	}
	c.EndPause()
	c.pauseWait = &pauseWait{Delivery{queue: q, indexed: indexedAs(found)}, hooks.After(time.Duration(left)*time.Millisecond, c.EndPause)}
	if waiter == nil && !c.Options.nameTheMessage() {
		p.waiters[key] = c
		c.claimGroup(&c.pauseWait.claim)
	}
	return Pausing
}

// EndPause leaves the slowed message that the consumer waits for, if any, to whoever comes next.
func (c *Consumer) EndPause() {
	if c.pauseWait != nil {
		c.pauseWait.end(c)
	}
}

func (w *pauseWait) end(c *Consumer) {
	q, p := c.Queue, c.Queue.Retries.pauses
	w.cancel()
	if c.pauseWait = nil; p != nil && p.waiters[w.claim.key] == c {
		delete(p.waiters, w.claim.key)
		w.claim.reconsider()
		q.offerToOne(w.claim.groupHash)
		w.claim.leaveGroup()
	}
	q.wakeStandingBy()
}
