package dispatch

import "slices"

// A message wakes one of the consumers that take anything, in turn, and all of
// those that choose and might want it. Waking all would cost a context switch
// for each idle consumer on every message. Nor does each message of a burst wake one,
// since the first to come may take them all, and passes on its turn if it does not.

// maxCalled consumers are woken for the messages of one millisecond.
const maxCalled = 2

// armed are a queue's consumers that have found nothing, by what is to wake them.
type armed struct {
	waiting    line // they take any message, and have turns
	choosing   line // they may want any message, and may turn it down
	browsing   line // likewise, but want none that comes back
	seeking    line // they want an id, and are found through seekers
	standingBy line // they have a message, and cannot take it yet
	// seekers are the open consumers that want an id, by its hashes.
	seekers roll[uint32]
	// sharers are the open consumers that were given an affinity.
	sharers roll[any]

	// called have been given a turn since calledAt, and are still on their way. It may count too few.
	called   int
	calledAt int64
}

// roll lists consumers by a key, and keeps no key that has none.
type roll[K comparable] map[K][]*Consumer

func (r *roll[K]) add(key K, c *Consumer) {
	if *r == nil {
		*r = roll[K]{}
	}
	(*r)[key] = append((*r)[key], c)
}

func (r *roll[K]) remove(key K, c *Consumer) {
	if left := slices.DeleteFunc((*r)[key], func(other *Consumer) bool { return other == c }); len(left) > 0 {
		(*r)[key] = left
	} else {
		delete(*r, key)
	}
}

// line is a list of consumers, in the order in which they joined it.
type line struct{ first, last *Consumer }

// place is a consumer's in a line.
type place struct {
	line          *line // nil unless it is armed
	ahead, behind *Consumer
}

func (l *line) join(c *Consumer) {
	c.disarm()
	if c.place = (place{line: l, ahead: l.last}); l.last == nil {
		l.first = c
	} else {
		l.last.behind = c
	}
	l.last = c
}

func (c *Consumer) disarm() {
	if c.line == nil {
		return
	}
	if c.ahead == nil {
		c.line.first = c.behind
	} else {
		c.ahead.behind = c.behind
	}
	if c.behind == nil {
		c.line.last = c.ahead
	} else {
		c.behind.ahead = c.ahead
	}
	c.place = place{}
}

func (l *line) wakeAll() {
	for l.first != nil {
		l.first.Wake()
	}
}

// offer wakes those whose ids allow a message with these hashes.
func (l *line) offer(id, correlation uint32) {
	for next := l.first; next != nil; {
		c := next
		next = c.behind
		c.offer(id, correlation)
	}
}

func (c *Consumer) offer(id, correlation uint32) {
	if c.ids.hashes.Admits(id, correlation) {
		c.Wake()
	}
}

// sought are hashes of which each message that the consumer wants has one.
func (c *Consumer) sought() []uint32 {
	if len(c.ids.hashes.IDHashes) > 0 {
		return c.ids.hashes.IDHashes
	}
	return c.ids.hashes.CorrelationHashes
}

// enrol lets the messages that are for this consumer in particular find it.
func (c *Consumer) enrol() {
	for _, hash := range c.sought() {
		c.Queue.seekers.add(hash, c)
	}
	if c.Options.Affinity != c {
		c.Queue.sharers.add(c.Options.Affinity, c)
	}
}

func (c *Consumer) withdraw() {
	for _, hash := range c.sought() {
		c.Queue.seekers.remove(hash, c)
	}
	c.Queue.sharers.remove(c.Options.Affinity, c)
}

// wakeSharers wakes the others that may have the consumer's message groups. A turn cannot be
// passed on to them, since it ends at the first in line who finds nothing.
func (c *Consumer) wakeSharers() {
	for _, other := range c.Queue.sharers[c.Options.Affinity] {
		if other != c {
			other.Wake()
		}
	}
}

// Arm has a consumer that has found nothing notified when another look is worthwhile. If it
// is inhibited, it takes no turn from those that are not.
func (c *Consumer) Arm(inhibited bool) {
	c.EndPause()
	q, hadTurn := c.Queue, c.hasTurn
	c.endTurn()
	l := &q.choosing
	switch {
	case len(c.sought()) > 0 && !c.skippedGroup:
		l = &q.seeking
	case c.Options.Browse:
		l = &q.browsing
	case !inhibited && !c.choosy():
		l = &q.waiting
	}
	if c.line == l {
		return
	}
	if l.join(c); (inhibited || hadTurn && l != &q.waiting) && q.Available() > 0 && !q.GetInhibited {
		q.wakeOne() // its alias is shut, or it has begun to choose, so its turn goes to another
	}
}

func (c *Consumer) Armed() bool { return c.line != nil }

func (c *Consumer) standsBy() bool { return c.line == &c.Queue.standingBy }

// StandBy arms a consumer that cannot take its message yet, and passes on its turn.
func (c *Consumer) StandBy() {
	c.endTurn()
	c.Queue.standingBy.join(c)
	c.Queue.wakeOne()
}

// Served follows a look that has found something, and wakes the next in turn if there is more.
func (c *Consumer) Served() {
	c.endTurn()
	c.disarm()
	c.EndPause()
	if c.Queue.Available() > 0 && !c.Options.Browse && c.Queue.called == 0 {
		c.Queue.wakeOne()
	}
}

// Pause passes on the turn that the consumer may have been given.
func (c *Consumer) Pause() {
	c.endTurn()
	wasArmed := c.Armed()
	c.disarm()
	if !wasArmed && c.Queue.Available() > 0 {
		c.Queue.wakeOne()
	}
}

// Wake notifies the consumer if it is armed.
func (c *Consumer) Wake() {
	if c.Armed() {
		c.disarm()
		c.Queue.dispatcher.hooks.Notify(c.Options.Notify)
	}
}

// WakeStandingBy wakes the client's consumers that have a message and could not take it.
func (cl *Client) WakeStandingBy() {
	for c := range cl.consumers {
		if c.standsBy() {
			c.Wake()
		}
	}
}

// wakeStandingBy also wakes those that wait under the lock.
func (q *Queue) wakeStandingBy() {
	q.standingBy.wakeAll()
	q.dispatcher.hooks.Changed()
}

func (q *Queue) wakeOne() {
	if c := q.waiting.first; c != nil {
		c.hasTurn, q.called = true, q.called+1
		c.Wake()
	}
}

func (c *Consumer) endTurn() {
	if c.hasTurn {
		c.hasTurn, c.Queue.called = false, max(c.Queue.called-1, 0)
	}
}

func (q *Queue) WakeAll() {
	for _, l := range [...]*line{&q.waiting, &q.choosing, &q.browsing, &q.seeking, &q.standingBy} {
		l.wakeAll()
	}
	tellChanged(q)
}

// Offer announces a new message with those hashes, put at that time in Unix milliseconds.
func (q *Queue) Offer(id, correlation, group uint32, now int64) {
	q.offerToChoosers(id, correlation)
	q.browsing.wakeAll()
	q.standingBy.offer(id, correlation)
	if now != q.calledAt {
		q.called, q.calledAt = 0, now // so that those who are slow to come hold up no later message
	}
	if q.called < maxCalled || q.groups[group] != nil {
		q.offerToOne(group)
	}
}

func (q *Queue) offerToChoosers(id, correlation uint32) {
	q.choosing.offer(id, correlation)
	if q.seeking.first == nil {
		return
	}
	for _, hash := range [...]uint32{id, correlation} {
		for _, c := range q.seekers[hash] {
			c.offer(id, correlation)
		}
	}
}

func (q *Queue) offerToOne(groupHash uint32) {
	if g := q.groups[groupHash]; g == nil {
		q.wakeOne()
	} else if !g.consumer.closed {
		g.consumer.Wake()
		g.consumer.wakeSharers()
	} else {
		q.WakeAll() // whoever shares its affinity, or must learn to wait for the message group
	}
}

// reconsider has the getters that passed its message over look at it again.
func (d *Delivery) reconsider() {
	q := d.queue
	q.Retries.reopen(d.key)
	q.announce(returned{lane: d.key.Lane, seq: d.key.Seq})
	q.offerToChoosers(d.idHash, d.correlationHash)
	q.standingBy.wakeAll()
}
