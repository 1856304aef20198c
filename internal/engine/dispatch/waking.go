package dispatch

import "github.com/keelq/keelq/internal/storage/record"

// A message wakes one of the consumers that take anything, in turn, and all of
// those that choose and might want it. Waking all would cost a context switch
// for each idle consumer on every message.

// Arm has a consumer that has found nothing notified when another look is worthwhile. If it
// is inhibited, it takes no turn from those that are not.
func (c *Consumer) Arm(inhibited bool) {
	if c.armed && !c.standsBy {
		return
	}
	c.disarm()
	c.armed, c.standsBy = true, false
	q := c.Queue
	if !inhibited && !c.choosy() {
		q.waiting = append(q.waiting, c)
	} else if q.choosing = append(q.choosing, c); inhibited && q.Available() > 0 && !q.GetInhibited {
		q.wakeOne() // only its alias is shut, so its turn goes to another
	}
}

func (c *Consumer) Armed() bool { return c.armed }

// StandBy arms a consumer that cannot take its message yet, and passes on its turn.
func (c *Consumer) StandBy() {
	c.disarm()
	c.armed, c.standsBy = true, true
	c.Queue.choosing = append(c.Queue.choosing, c)
	c.Queue.wakeOne()
}

// Served follows a look that has found something, and wakes the next in turn if there is more.
func (c *Consumer) Served() {
	c.disarm()
	if c.Queue.Available() > 0 && !c.Options.Browse {
		c.Queue.wakeOne()
	}
}

// Pause passes on the turn that the consumer may have been given.
func (c *Consumer) Pause() {
	wasArmed := c.armed
	c.disarm()
	if !wasArmed && c.Queue.Available() > 0 {
		c.Queue.wakeOne()
	}
}

func (c *Consumer) disarm() {
	if q := c.Queue; c.armed {
		c.armed = false
		q.waiting, q.choosing = without(q.waiting, c), without(q.choosing, c)
	}
}

// Wake notifies the consumer if it is armed.
func (c *Consumer) Wake() {
	if c.armed {
		c.disarm()
		c.notify()
	}
}

func (c *Consumer) notify() {
	c.armed = false
	c.Queue.dispatcher.hooks.Notify(c.Options.Notify)
}

// WakeStandingBy wakes the client's consumers that have a message and could not take it.
func (cl *Client) WakeStandingBy() {
	for c := range cl.consumers {
		if c.standsBy {
			c.Wake()
		}
	}
}

// wakeStandingBy also wakes those that wait under the lock.
func (q *Queue) wakeStandingBy() {
	q.wakeChoosing(func(c *Consumer) bool { return c.standsBy })
	q.dispatcher.hooks.Changed()
}

func (q *Queue) wakeOne() {
	if len(q.waiting) > 0 {
		c := q.waiting[0]
		q.waiting[0], q.waiting = nil, q.waiting[1:]
		c.notify()
	}
}

func (q *Queue) WakeAll() {
	for len(q.waiting) > 0 {
		q.wakeOne()
	}
	q.wakeChoosing(func(*Consumer) bool { return true })
}

func (q *Queue) wakeChoosing(interested func(*Consumer) bool) {
	left := q.choosing[:0]
	for _, c := range q.choosing {
		if interested(c) {
			c.notify()
		} else {
			left = append(left, c)
		}
	}
	clear(q.choosing[len(left):])
	q.choosing = left
}

// Offer announces a new message with those hashes.
func (q *Queue) Offer(id, correlation, group uint32) {
	if len(q.choosing) > 0 {
		q.wakeChoosing(func(c *Consumer) bool { return c.ids.hashes.Admits(id, correlation) })
	}
	q.offerToOne(group)
}

func (q *Queue) offerToOne(groupHash uint32) {
	if g := q.groups[groupHash]; g == nil {
		q.wakeOne()
	} else if !g.consumer.closed {
		g.consumer.Wake()
	} else {
		q.WakeAll() // whoever shares its affinity, or must learn to wait for the message group
	}
}

// reconsider has the getters that passed a message over look at it again.
func (q *Queue) reconsider(key record.Key) {
	for _, c := range q.consumers {
		if !c.Options.Browse {
			c.cursors[key.Lane] = min(c.cursors[key.Lane], key.Seq)
		}
	}
	q.wakeChoosing(func(c *Consumer) bool { return !c.Options.Browse })
}
