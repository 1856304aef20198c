package engine

import (
	"cmp"
	"slices"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/storage/record"
)

// Delivery is a message that is locked in its place for a session, until it is
// acknowledged or returned.
type Delivery struct {
	// Backouts is the number of earlier deliveries that failed.
	Backouts uint32
	// First says that no consumer has had the message, even to release it.
	First bool

	session   *Session
	consumer  *Consumer
	queue     *queue
	group     *group // if the delivery holds it
	groupHash uint32
	key       record.Key
	size      uint32
	deadline  int64

	state deliveryState
	// failures are the rollbacks that left it with the session; they are logged
	// when it is returned.
	failures uint32
	keep     bool // on rollback
	rejected bool
	out      bool  // the client has yet to settle it
	losses   uint8 // of a suspect on trial
}

type deliveryState uint8

const (
	held deliveryState = iota
	inTransaction
	leaving // its removal is being logged, or it is being moved
	settled
)

// Outcome says why a message is returned.
type Outcome uint8

const (
	// Released messages were not processed, and keep their backout count.
	Released Outcome = iota
	// Failed messages count one more backout. At the queue's BOTHRESH they move
	// to its BOQNAME.
	Failed
	// Rejected messages move to the backout or dead-letter queue at once.
	Rejected
	// Lost messages are all that a client had when it went away. They take their
	// consumer's Default. With none, a failure counts if it is the message's own.
	Lost
	// Accepted is only for a Default. The messages are removed.
	Accepted

	// NotHere, added to another outcome, keeps the message from that consumer for good.
	NotHere Outcome = 1 << 7
)

func (d *Delivery) removeOp() record.Op {
	return record.Op{Kind: record.Remove, Queue: d.queue.def.ID, Key: d.key, Size: d.size}
}

func (s *Session) holds(d *Delivery) error {
	if s.err != nil {
		return s.err
	}
	if d.state != held || d.session != s {
		return reason.BackedOut.Errorf("the message has been settled or returned to its queue already; get it again")
	}
	return nil
}

// Ack removes delivered messages for good, outside any transaction. It never
// blocks. done, if not nil, is called once, with nil when the removals are durable;
// until then a crash brings the messages back. On any error but
// reason.OutcomeUnknown none has been removed, and they are on their queues again.
func (s *Session) Ack(deliveries []*Delivery, done func(error)) {
	m := s.m
	m.mu.Lock()
	defer m.unlock()
	for _, d := range deliveries {
		if err := s.holds(d); err != nil {
			refused := s.surrender(deliveries)
			for _, d := range refused {
				d.flag()
			}
			m.giveBack(refused, Released, false)
			m.later(call{done: done, err: err})
			return
		}
	}
	if len(deliveries) <= m.opsPerEntry() {
		m.submit(s.removal(deliveries, done))
		return
	}
	var removed int
	var failure error
	left := (len(deliveries) + m.opsPerEntry() - 1) / m.opsPerEntry()
	for part := range slices.Chunk(deliveries, m.opsPerEntry()) {
		commit := s.removal(part, nil)
		commit.settled = func(err error) {
			if failure = cmp.Or(failure, err); err == nil {
				removed += len(part)
			}
			if left--; left == 0 && failure != nil && removed > 0 {
				failure = reason.OutcomeUnknown.Errorf("only %d of %d messages were removed: %w", removed, len(deliveries), failure)
			}
			if left == 0 {
				m.later(call{done: done, err: failure})
			}
		}
		m.submit(commit)
	}
}

func (s *Session) removal(deliveries []*Delivery, done func(error)) *pending {
	commit := newCommit(nil, done)
	for _, d := range deliveries {
		if d.state == held { // it may be listed twice
			delete(s.held, d)
			d.state = leaving
			d.handBack()
			commit.entry.Ops, commit.removing = append(commit.entry.Ops, d.removeOp()), append(commit.removing, d)
		}
	}
	return commit
}

// surrender returns those of the deliveries that the session holds, each once.
func (s *Session) surrender(deliveries []*Delivery) (mine []*Delivery) {
	for _, d := range deliveries {
		if s.holds(d) == nil {
			delete(s.held, d)
			d.state = leaving
			d.handBack()
			mine = append(mine, d)
		}
	}
	return mine
}

// opsPerEntry bounds the removals or backouts in one entry outside a transaction.
func (m *Manager) opsPerEntry() int { return m.logSpace.piece / record.NonPutSize }

// Return puts delivered messages back in their places, at once. It ignores those
// that are settled. It blocks only to move a poison or rejected message.
func (s *Session) Return(deliveries []*Delivery, outcome Outcome) {
	m := s.m
	m.mu.Lock()
	defer m.unlock()
	if returning := s.surrender(deliveries); outcome == Lost {
		m.sideline(m.abandon(returning, clientLost))
	} else {
		m.sideline(m.giveBack(returning, outcome, true))
	}
}

// Reclaim locks a message again if the session has returned it, so that an outcome which
// comes late can be applied. It reports false if the message is gone, or another has it.
func (s *Session) Reclaim(d *Delivery) bool {
	s.m.mu.Lock()
	defer s.m.unlock()
	q := d.queue
	if s.holds(d) == nil {
		return true
	}
	if s.err != nil || d.session != s || d.state != settled || d.consumer == nil ||
		cmp.Or(q.usable(), s.passes(&d.consumer.guard)) != nil || !q.Lock(d.key) {
		return false
	}
	d.state, d.group, d.failures, d.rejected, d.Backouts = held, nil, 0, false, q.Backouts(d.key)
	q.delivered++
	s.held[d] = struct{}{}
	return true
}

// CountFailure adds a backout to messages that were returned as Released before
// it was known that they had failed. It ignores those that have gone.
func (s *Session) CountFailure(deliveries []*Delivery) {
	s.m.mu.Lock()
	defer s.m.unlock()
	var failed []*Delivery
	for _, d := range deliveries {
		if d.state == settled && d.queue != nil && d.failures == 0 && d.queue.Has(d.key) && d.queue.Backouts(d.key) == d.Backouts {
			d.failures = 1
			failed = append(failed, d)
		}
	}
	if s.m.stopped == nil {
		s.m.logBackouts(failed)
	}
}

// giveBack unlocks messages and logs their new counts. With mayMove it leaves the
// poison ones locked, and returns them for sideline.
func (m *Manager) giveBack(deliveries []*Delivery, outcome Outcome, mayMove bool) (poison []*Delivery) {
	var failed []*Delivery
	for _, d := range deliveries {
		delete(d.session.held, d)
		if outcome&NotHere != 0 || outcome == Rejected {
			d.consumer.refuse(d.key)
		}
		if d.count(outcome); mayMove && d.poisonous() {
			d.handBack()
			d.setState(leaving)
			poison = append(poison, d)
			continue
		}
		if d.failures > 0 {
			failed = append(failed, d)
		}
		m.unlockMessage(d)
	}
	m.logBackouts(failed)
	return poison
}

func (d *Delivery) count(outcome Outcome) {
	if outcome &^= NotHere; outcome != Released {
		d.failures, d.rejected = max(d.failures, 1), outcome == Rejected
	}
}

func (d *Delivery) poisonous() bool {
	threshold := d.queue.backoutThreshold
	return d.rejected || d.failures > 0 && threshold > 0 && d.Backouts+d.failures >= threshold
}

// logBackouts does not wait. The next delivery of each message does.
func (m *Manager) logBackouts(failed []*Delivery) {
	for batch := range slices.Chunk(failed, m.opsPerEntry()) {
		commit := newCommit(nil, nil)
		for _, d := range batch {
			q := d.queue
			count := max(d.Backouts+d.failures, q.Backouts(d.key))
			commit.entry.Ops = append(commit.entry.Ops, record.Op{Kind: record.Backout, Queue: q.def.ID, Key: d.key, Count: count})
			if q.hardening == nil {
				q.hardening = map[record.Key]int{}
			}
			q.hardening[d.key]++
		}
		commit.settled = func(err error) {
			for _, d := range batch {
				if err != nil {
					d.flag()
				}
				if d.queue.hardening[d.key]--; d.queue.hardening[d.key] == 0 {
					delete(d.queue.hardening, d.key)
					m.reconsider(d.queue, d.key) // a selector may have judged it on its old count
				}
			}
			m.broadcast()
		}
		m.submit(commit)
	}
}

func (d *Delivery) setState(next deliveryState) {
	if d.state == inTransaction {
		d.queue.uncommitted--
	}
	if d.state = next; next == inTransaction {
		d.queue.uncommitted++
	}
}

func (m *Manager) settle(d *Delivery) {
	d.setState(settled)
	if d.consumer != nil {
		d.handBack()
		if d.queue.delivered--; d.queue.delivered == 0 {
			m.watchIdle(d.queue)
		}
	}
	m.leaveGroup(d)
}

// unlockMessage makes a message available again, in its old place.
func (m *Manager) unlockMessage(d *Delivery) {
	q := d.queue
	if q.Unlock(d.key, d.deadline) {
		m.watchDeadline(q)
		m.reconsider(q, d.key)
		m.offerToOne(q, d.groupHash)
	}
	m.settle(d)
}

// reconsider has the getters that passed a message over look at it again.
func (m *Manager) reconsider(q *queue, key record.Key) {
	for _, c := range q.consumers {
		if !c.options.Browse {
			c.cursors[key.Lane] = min(c.cursors[key.Lane], key.Seq)
		}
	}
	m.wakeChoosing(q, func(c *Consumer) bool { return !c.options.Browse })
}

// departed follows the applying of a removal.
func (m *Manager) departed(d *Delivery) {
	q := d.queue
	delete(q.suspects, d.key)
	if d.consumer != nil {
		q.gets++
		q.lastGet = m.now
		m.counters.Gets++
		m.countGet(d)
	}
	m.settle(d)
	m.checkDepth(q)
}
