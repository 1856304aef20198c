package engine

import (
	"time"

	"github.com/keelq/keelq/internal/storage/record"
)

// When a client is lost with several messages out, any of them may have killed it,
// and counting a failure for each would send them all to the backout queue. So on a
// queue with a BOTHRESH they become suspects instead. A suspect is put on trial: it
// is delivered alone, and so a loss that follows is its own. That acquits the others.
const (
	// firstTimeout is how long a trial holds messages back from a client that settles
	// nothing, and may be waiting for more. It triples with each loss, so that a message
	// which kills slowly is caught alone in the end.
	firstTimeout = 3 * time.Second
	// After maxLosses, the message on trial is blamed whatever else was out.
	maxLosses = 4
)

// suspect is a message that an application may have had, and that it did not give back.
type suspect struct {
	losses uint8 // 0 if it needs no trial
	blamed bool
}

func (q *queue) setSuspect(key record.Key, s suspect) {
	if q.suspects == nil {
		q.suspects = map[record.Key]suspect{}
	}
	q.suspects[key] = s
}

// flag has the message come back as redelivered, though nothing is counted against it.
func (d *Delivery) flag() {
	if d.consumer != nil && d.consumer.shows() && d.queue.Has(d.key) {
		d.queue.setSuspect(d.key, d.queue.suspects[d.key])
	}
}

// trial is one client's turn at the suspects.
type trial struct {
	current *Delivery
	// outlasted is the most losses whose patience the client has let run out. Such
	// suspects are delivered to it like any message.
	outlasted uint8
	// While a consumer is held back, patience runs until awaited settles something.
	patience *time.Timer
	awaited  *Consumer
}

// lossesOf is 0 for a message that this consumer gets without a trial.
func (c *Consumer) lossesOf(key record.Key) uint8 {
	if losses := c.queue.suspects[key].losses; losses > c.trial.outlasted && c.queue.backoutThreshold > 0 && c.shows() {
		return losses
	}
	return 0
}

// awaitsTrial reports whether the message must wait until the client has settled others.
func (c *Consumer) awaitsTrial(key record.Key) bool {
	m, t, losses := c.session.m, c.trial, c.lossesOf(key)
	awaited := c
	if on := t.current; on != nil && c.shows() && (losses > 0 || on.queue == c.queue) {
		awaited, losses = on.consumer, on.losses
	} else if losses == 0 || c.unsettled == 0 {
		return false
	}
	if t.patience != nil {
		return true
	}
	patience := firstTimeout
	for range losses - 1 {
		patience *= 3
	}
	var timer *time.Timer
	timer = time.AfterFunc(patience, func() {
		m.mu.Lock()
		defer m.unlock()
		if t.patience == timer {
			t.current, t.outlasted = nil, losses
			t.resume(c.session)
		}
	})
	t.patience, t.awaited = timer, awaited
	return true
}

func (t *trial) resume(s *Session) {
	t.patience.Stop()
	t.patience, t.awaited = nil, nil
	s.wakeStandingBy()
}

// handOut counts a delivery as the client's to settle.
func (c *Consumer) handOut(d *Delivery) {
	d.out = true
	c.unsettled++
	if d.losses = c.lossesOf(d.key); d.losses > 0 {
		c.trial.current = d
		c.session.m.wakeStandingBy(c.queue) // what follows it may be for them
	}
}

// handBack follows the client's last word on a delivery.
func (d *Delivery) handBack() {
	if !d.out {
		return
	}
	c, t := d.consumer, d.consumer.trial
	d.out = false
	c.unsettled--
	if t.awaited == c || t.current == d && t.patience != nil {
		t.resume(c.session)
	} else if c.standsBy {
		c.session.m.wake(c)
	}
	if t.current == d {
		t.current = nil
	}
}

// OnTrial reports whether the client gets no other message of that queue until it has
// settled this one.
func (d *Delivery) OnTrial() bool { return d.losses > 0 }

// culpritAmong picks the delivery to blame for the loss of the client that had them
// all, or nil. It is proven if no other can be to blame.
func culpritAmong(lost []*Delivery) (culprit *Delivery, proven bool) {
	if len(lost) == 1 {
		return lost[0], true
	}
	suspects := 0
	for _, d := range lost {
		if d.queue.suspects[d.key].losses > 0 {
			suspects++
		}
		if d.OnTrial() && (culprit == nil || d.losses > culprit.losses) {
			culprit = d
		}
	}
	// Traffic from other queues never stops, but no message of it is there twice.
	if proven = culprit != nil && suspects == 1 && culprit.losses > 1; proven || culprit != nil && culprit.losses == maxLosses {
		return culprit, proven
	}
	return nil, false
}

// suspect notes that a delivery was lost with its client, and returns its outcome.
func (m *Manager) suspect(d *Delivery, blamed, proven bool) Outcome {
	q, s := d.queue, d.queue.suspects[d.key]
	if q.backoutThreshold == 0 {
		return Failed // which moves nothing, and applications may have a limit of their own
	}
	if blamed && proven && s.losses > 0 && !s.blamed {
		for key, other := range q.suspects {
			if !other.blamed {
				q.suspects[key] = suspect{}
			}
		}
		m.wakeStandingBy(q)
	}
	if !blamed {
		q.setSuspect(d.key, suspect{losses: min(s.losses+1, maxLosses), blamed: s.blamed})
		return Released
	}
	q.setSuspect(d.key, suspect{losses: max(s.losses, 1), blamed: true})
	return Failed
}
