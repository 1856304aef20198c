package engine

import (
	"fmt"
	"time"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/state"
)

// overdue is the state of a queue whose delayed messages are due, but cannot move to
// their priorities' lanes, since that takes as much log and disk as putting them did.
// Consumers then get them where they lie: after all others, and in the order of their puts.
type overdue struct {
	active  bool
	retryAt time.Time
	expiry  [2]expiryScan // of the persistent and the volatile waiting lane
}

// expiryScan is how far a waiting lane has been read. Its index has only delivery
// times, so expiry times come from the messages themselves.
type expiryScan struct {
	next     uint64
	earliest int64 // among those before next
}

// expiryScanTime bounds that reading, for a queue and a retry.
const expiryScanTime = retryDelay / 10

func (m *Manager) becomeOverdue(q *queue, cause error) {
	q.overdue.active = true
	m.reportRarely("overdue "+q.def.Name, errlog.Entry{
		ID: "KLQ0320W", Text: fmt.Sprintf("Delayed messages on %v are due, and there is no room to put them in order: %v", q, cause),
		Explanation: "They are delivered all the same, up to a second late, after the queue's other messages and in the order in which they were put.",
		Action:      "Drain the deepest queues, or add space.",
	})
	m.serveOverdue(q)
}

// hasOverdue reports whether consumers may find messages that Available does not count.
func (q *queue) hasOverdue() bool {
	for l := range q.Lanes() {
		if _, free := l.NextFree(0); free && l.ID.IsWaiting() {
			return q.overdue.active
		}
	}
	return false
}

// tendOverdue ends that state if there is room again.
func (m *Manager) tendOverdue(q *queue) {
	o, ls := &q.overdue, &m.logSpace
	if time.Now().Before(o.retryAt) {
		return
	}
	if m.diskSpace.full == nil && m.group.othersFull == nil && m.logRoom(ls.reserved+ls.margin+m.log.Cost(ls.piece)) == nil {
		o.active = false
		return
	}
	m.serveOverdue(q)
}

// serveOverdue does for the waiting lanes what their sweep would, without hiding a
// message from consumers even for a moment.
func (m *Manager) serveOverdue(q *queue) {
	o := &q.overdue
	o.retryAt = time.Now().Add(retryDelay)
	m.wakeAll(q)
	waiting := false
	for l := range q.Lanes() {
		if _, has := l.NextLive(0); has && l.ID.IsWaiting() {
			waiting = true
			m.expireWaiting(q, l, &o.expiry[l.ID/record.Volatile])
		}
	}
	o.active = waiting
}

func (m *Manager) expireWaiting(q *queue, l *state.Lane, scan *expiryScan) {
	began := time.Now()
	s := laneSweep{m: m, queue: q, lane: l, now: began.UnixMilli()}
	defer s.unlock()
	if _, more := l.NextLive(scan.next); !more && scan.earliest != 0 && scan.earliest <= s.now {
		*scan = expiryScan{}
	}
	for seq, ok := l.NextLive(scan.next); ok && m.stopped == nil && q.usable() == nil && time.Since(began) < expiryScanTime; seq, ok = l.NextLive(scan.next) {
		key := record.Key{Lane: l.ID, Seq: seq}
		msg, err := m.read(q, key)
		if err != nil && q.Has(key) {
			break
		}
		// One that has expired counts too, in case it is locked or its removal is refused.
		scan.next, scan.earliest = seq+1, state.Earlier(scan.earliest, msg.Expiry)
		if hasExpired(&msg, s.now) && q.Lock(key) {
			s.due = append(s.due, &Delivery{queue: q, key: key, size: uint32(len(msg.Content)), deadline: msg.DeliverAt, state: leaving})
		}
		if s.batchFull() && s.expire() != nil {
			return
		}
	}
	_ = s.expire() // the next scan finds them again
}

func hasExpired(msg *message.Message, now int64) bool { return msg.Expiry != 0 && msg.Expiry <= now }

// findOverdue is find for the waiting lanes of such a queue. It goes back for those that
// it passed over as not yet due only from the end, so that it always gets there.
func (c *Consumer) findOverdue(now int64) (candidate, bool, error) {
	found, ok, err := c.findIn(record.Waiting, now)
	if ok || err != nil || c.options.Browse || c.nextDue == 0 || c.nextDue > now {
		return found, ok, err
	}
	c.nextDue, c.cursors[record.Waiting], c.cursors[record.Waiting|record.Volatile] = 0, 0, 0
	return c.findIn(record.Waiting, now)
}

// tooEarly reports whether the consumer must pass over a waiting message for now.
func (c *Consumer) tooEarly(lane record.Lane, deliverAt, now int64) bool {
	if !lane.IsWaiting() || deliverAt <= now || c.options.Delayed {
		return false
	}
	c.nextDue = state.Earlier(c.nextDue, deliverAt)
	return true
}
