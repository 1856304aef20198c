package engine

// A message wakes one of the consumers that take anything, in turn, and all of
// those that choose and might want it. Waking all would cost a context switch
// for each idle consumer on every message.

func (c *Consumer) arm() {
	if c.armed && !c.standsBy {
		return
	}
	c.disarm()
	c.armed, c.standsBy = true, false
	if q := c.queue; c.usable() != nil {
		q.choosing = append(q.choosing, c)
		if q.Available() > 0 && !q.getInhibited {
			c.session.m.wakeOne(q) // only its alias is shut, so its turn goes to another
		}
	} else if c.choosy() {
		q.choosing = append(q.choosing, c)
	} else {
		q.waiting = append(q.waiting, c)
	}
}

// standBy arms a consumer that cannot take its message yet, and passes on its turn.
func (c *Consumer) standBy() {
	c.disarm()
	c.armed, c.standsBy = true, true
	c.queue.choosing = append(c.queue.choosing, c)
	c.session.m.wakeOne(c.queue)
}

// wakeStandingBy also wakes those that wait within Poll.
func (m *Manager) wakeStandingBy(q *queue) {
	m.wakeChoosing(q, func(c *Consumer) bool { return c.standsBy })
	m.broadcast()
}

func (c *Consumer) disarm() {
	if q := c.queue; c.armed {
		c.armed = false
		q.waiting, q.choosing = without(q.waiting, c), without(q.choosing, c)
	}
}

// Pause says that the consumer wants nothing until its next Next.
func (c *Consumer) Pause() {
	c.session.m.mu.Lock()
	defer c.session.m.unlock()
	c.pause()
}

// pause passes on the turn that the consumer may have been given.
func (c *Consumer) pause() {
	wasArmed := c.armed
	c.disarm()
	if !wasArmed && c.queue.Available() > 0 {
		c.session.m.wakeOne(c.queue)
	}
}

func (m *Manager) wake(c *Consumer) {
	if c.armed {
		c.disarm()
		m.later(call{notify: c.notify})
	}
}

func (m *Manager) wakeOne(q *queue) {
	if len(q.waiting) > 0 {
		c := q.waiting[0]
		q.waiting[0], q.waiting = nil, q.waiting[1:]
		c.armed = false
		m.later(call{notify: c.notify})
	}
}

func (m *Manager) wakeAll(q *queue) {
	for len(q.waiting) > 0 {
		m.wakeOne(q)
	}
	m.wakeChoosing(q, func(*Consumer) bool { return true })
}

func (m *Manager) wakeChoosing(q *queue, interested func(*Consumer) bool) {
	left := q.choosing[:0]
	for _, c := range q.choosing {
		if interested(c) {
			c.armed = false
			m.later(call{notify: c.notify})
		} else {
			left = append(left, c)
		}
	}
	clear(q.choosing[len(left):])
	q.choosing = left
}

// offer announces a message with those hashes.
func (m *Manager) offer(q *queue, id, correlation, groupHash uint32) {
	if len(q.choosing) > 0 {
		m.wakeChoosing(q, func(c *Consumer) bool { return c.wants(id, correlation) })
	}
	m.offerToOne(q, groupHash)
}

func (m *Manager) offerToOne(q *queue, groupHash uint32) {
	g := q.groups[groupHash]
	if g == nil {
		m.wakeOne(q)
	} else if !g.consumer.closed {
		m.wake(g.consumer)
	} else {
		m.wakeAll(q) // whoever shares its affinity, or must learn to wait for the group
	}
}

func (s *Session) wakeStandingBy() {
	for c := range s.consumers {
		if c.standsBy {
			s.m.wake(c)
		}
	}
}
