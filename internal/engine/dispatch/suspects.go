package dispatch

import (
	"time"

	"github.com/keelq/keelq/internal/storage/record"
)

// When a client is lost with several messages out, any of them may have killed it,
// and counting a failure for each would send them all to the backout queue. So on a
// queue with a BOTHRESH they become suspects instead. A suspect is put on trial: it
// is delivered alone, and so a loss that follows is its own. That acquits the others.
const (
	// firstTrialTimeout is how long a trial holds messages back from a client that settles
	// nothing, and may be waiting for more. It triples with each loss, so that a message
	// which kills slowly is caught alone in the end.
	firstTrialTimeout = 3 * time.Second
	// After maxLosses, the message on trial is blamed whatever else was out.
	maxLosses = 4
)

// suspect is a message that an application may have had, and that it did not give back.
type suspect struct {
	losses uint8 // 0 if it needs no trial
	blamed bool
}

func (q *Queue) setSuspect(key record.Key, s suspect) {
	if q.suspects == nil {
		q.suspects = map[record.Key]suspect{}
	}
	q.suspects[key] = s
}

// Flag has the message come back as redelivered, though nothing is counted against it.
func (d *Delivery) Flag() {
	if d.consumer != nil && d.consumer.Shows() && d.queue.Has(d.key) {
		d.queue.setSuspect(d.key, d.queue.suspects[d.key])
	}
}

// trial is one client's turn at the suspects.
type trial struct {
	current *Delivery
	// outlasted is the most losses whose timeout the client has let run out. Such
	// suspects are delivered to it like any message.
	outlasted uint8
	// While a consumer is held back, the timeout runs until awaited settles something.
	cancelTimeout func()
	awaited       *Consumer
}

// lossesOf is 0 for a message that this consumer gets without a trial.
func (c *Consumer) lossesOf(key record.Key) uint8 {
	if losses := c.Queue.suspects[key].losses; losses > c.trial.outlasted && c.Queue.BackoutThreshold > 0 && c.Shows() {
		return losses
	}
	return 0
}

// awaitsTrial reports whether the message must wait until the client has settled others.
func (c *Consumer) awaitsTrial(key record.Key) bool {
	t, losses, awaited := c.trial, c.lossesOf(key), c
	if on := t.current; on != nil && c.Shows() && (losses > 0 || on.queue == c.Queue) {
		awaited, losses = on.consumer, on.losses
	} else if losses == 0 || c.unsettled == 0 {
		return false
	}
	if t.cancelTimeout == nil {
		t.awaited = awaited
		t.startTimeout(c, losses)
	}
	return true
}

func (t *trial) startTimeout(c *Consumer, losses uint8) {
	timeout := firstTrialTimeout
	for range losses - 1 {
		timeout *= 3
	}
	t.cancelTimeout = c.Queue.dispatcher.hooks.After(timeout, func() {
		t.current, t.outlasted = nil, losses
		t.resume(c.client)
	})
}

func (t *trial) resume(cl *Client) {
	t.cancelTimeout()
	t.cancelTimeout, t.awaited = nil, nil
	cl.WakeStandingBy()
}

// handOut counts a delivery as the client's to settle.
func (c *Consumer) handOut(d *Delivery) {
	d.out = true
	c.unsettled++
	if d.losses = c.lossesOf(d.key); d.losses > 0 {
		c.trial.current = d
		c.Queue.wakeStandingBy() // what follows it may be for them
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
	if t.awaited == c || t.current == d && t.cancelTimeout != nil {
		t.resume(c.client)
	} else if c.standsBy() {
		c.Wake()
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
func (d *Delivery) suspect(blamed, proven bool) Outcome {
	q, s := d.queue, d.queue.suspects[d.key]
	if q.BackoutThreshold == 0 {
		return Failed // which moves nothing, and applications may have a limit of their own
	}
	if blamed && proven && s.losses > 0 && !s.blamed {
		for key, other := range q.suspects {
			if !other.blamed {
				q.suspects[key] = suspect{}
			}
		}
		q.wakeStandingBy()
	}
	if !blamed {
		q.setSuspect(d.key, suspect{losses: min(s.losses+1, maxLosses), blamed: s.blamed})
		return Released
	}
	q.setSuspect(d.key, suspect{losses: max(s.losses, 1), blamed: true})
	return Failed
}
