package engine

import (
	"fmt"
	"slices"
	"time"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/storage/record"
)

// A delivery is not logged, so after a crash nobody knows which messages were out.
// Each lane therefore has a seen mark in the log, and no message is delivered until
// the mark is durably above it. What the next run finds below the mark is flagged as
// redelivered. The mark goes ahead in strides, inside other commits where it can,
// and is taken back when the queue falls idle and at a stop.
const (
	minStride, maxStride = 16, 4096
	// A stride doubles if it lasted for less than shortStride, and halves after longStride.
	shortStride, longStride = 50 * time.Millisecond, time.Second
	// seenIdle is how long a queue goes without a delivery before its marks are taken back.
	seenIdle = 5 * time.Second
)

// seenMarks are those of a queue's lanes.
type seenMarks struct {
	lanes []*seenMark
	idle  *time.Timer // nil unless it is running
	used  bool        // since idle was set
}

// seenMark holds sequences, each the first that its meaning does not cover.
type seenMark struct {
	lane      record.Lane
	inherited uint64 // an earlier run may have delivered these
	handed    uint64 // this run may have
	position  uint64 // follows the latest delivery
	asked     uint64 // the last mark that was sent to the log
	safe      uint64 // may be delivered now; safe <= asked
	writing   int

	stride  uint64
	askedAt time.Time
	ranOut  bool // a getter has had to wait for this stride
}

func (s *seenMarks) of(lane record.Lane) *seenMark {
	for _, mark := range s.lanes {
		if mark.lane == lane {
			return mark
		}
	}
	s.lanes = append(s.lanes, &seenMark{lane: lane, stride: minStride})
	return s.lanes[len(s.lanes)-1]
}

// inheritSeen takes over the marks that the last run left, before any new put.
func (m *Manager) inheritSeen() {
	for _, q := range m.queues {
		for l := range q.Lanes() {
			if l.Seen() > 0 {
				q.seen.of(l.ID).inherited = min(l.Seen(), l.Next())
			}
		}
		m.retractSeen(q)
	}
}

// mayHaveBeenSeen is true of a message that an application may have had, whether or
// not that counted as a backout.
func (q *queue) mayHaveBeenSeen(key record.Key) bool {
	_, suspected := q.suspects[key]
	return suspected || key.Seq < q.seen.of(key.Lane).inherited || q.CameBack(key)
}

// noteDelivery reports whether it is the first of that message.
func (s *seenMarks) noteDelivery(key record.Key) (first bool) {
	mark := s.of(key.Lane)
	first = key.Seq >= mark.handed
	mark.position, mark.handed, s.used = key.Seq+1, max(mark.handed, key.Seq+1), true
	return first
}

// markedSeen reports whether the message may be delivered now. If not, those who
// stand by on the queue are woken when it may.
func (m *Manager) markedSeen(q *queue, key record.Key) bool {
	if key.Lane.IsVolatile() {
		return true // only a clean stop keeps it, and that sets the mark
	}
	mark := q.seen.of(key.Lane)
	mark.ranOut = mark.ranOut || key.Seq >= mark.safe && mark.safe > 0 && key.Seq < mark.safe+mark.stride
	if key.Seq+mark.stride/2 < mark.asked {
		return key.Seq < mark.safe
	}
	if spare := m.hasSpareRoom(0); spare || key.Seq >= mark.asked {
		if !spare {
			mark.stride = maxStride // each takes room that gets need
		}
		commit := newSeenCommit()
		m.addSeen(commit, q, mark, mark.strideFrom(key.Seq))
		m.submit(commit)
		m.limitWaitForRoom(commit, q, mark, mark.asked)
	}
	return key.Seq < mark.safe
}

// limitWaitForRoom lets deliveries go on without a mark for which the log makes no room,
// since they are what drains the queue.
func (m *Manager) limitWaitForRoom(commit *pending, q *queue, mark *seenMark, below uint64) {
	if !slices.Contains(m.pipeline.stalled, commit) {
		return
	}
	time.AfterFunc(retryDelay, func() {
		m.mu.Lock()
		defer m.unlock()
		if slices.Contains(m.pipeline.stalled, commit) {
			m.deliverUpTo(q, mark, below, false)
		}
	})
}

func (m *Manager) deliverUpTo(q *queue, mark *seenMark, below uint64, logged bool) {
	mark.safe = max(mark.safe, below)
	m.wakeStandingBy(q)
	if !logged && m.stopped == nil && m.failure == nil && !m.group.following {
		m.reportRarely("unmarked "+q.def.Name, errlog.Entry{
			ID: "KLQ0310W", Text: fmt.Sprintf("The recovery log has no room to note which messages of %v are being delivered.", q),
			Explanation: "Deliveries go on, since they drain the queue. After a crash, some of them could come again without being flagged as redelivered.",
			Action:      "Make room in the log; the entries around this one say how.",
		})
	}
}

func (mark *seenMark) strideFrom(seq uint64) uint64 {
	switch lasted := time.Since(mark.askedAt); {
	case mark.ranOut || lasted < shortStride:
		mark.stride = min(2*mark.stride, maxStride)
	case lasted > longStride:
		mark.stride = max(mark.stride/2, minStride)
	}
	mark.askedAt, mark.ranOut = time.Now(), false
	return max(seq+mark.stride, mark.asked, mark.inherited)
}

// hasSpareRoom reports whether an entry of that size, and a queue's marks, can go to
// the log now without taking the room that is kept for gets.
func (m *Manager) hasSpareRoom(size int) bool {
	need := m.log.Cost(size+record.HeadSize+int(record.LaneLimit)*record.NonPutSize) + m.logSpace.reserved + m.logSpace.margin
	return len(m.pipeline.stalled) == 0 && m.room() >= need+m.syncpointReserve(0)
}

// newSeenCommit has its time already, which keeps it out of the statistics of commits.
func newSeenCommit() *pending {
	commit := newCommit(nil, nil)
	commit.entry.Time = time.Now().UnixMilli()
	return commit
}

// addSeen has the commit set the mark. If a full log refuses it, deliveries go on all the same.
func (m *Manager) addSeen(commit *pending, q *queue, mark *seenMark, below uint64) {
	commit.entry.Ops = append(commit.entry.Ops, record.SeenOp(q.def.ID, mark.lane, below))
	mark.asked, mark.safe = below, min(mark.safe, below)
	mark.writing++
	settled := commit.settled
	commit.settled = func(err error) {
		if settled != nil {
			settled(err)
		}
		mark.writing--
		m.deliverUpTo(q, mark, below, err == nil)
		m.watchIdle(q)
	}
}

// carrySeen lets a client's commit take along the marks that will soon be needed:
// those of the queue that it puts to, and of the one that it gets from.
func (m *Manager) carrySeen(commit *pending) {
	if len(commit.claims) > 0 {
		m.carrySeenOf(commit, commit.claims[0].queue, commit.claims[0].lane)
	}
	if len(commit.removing) > 0 {
		m.carrySeenOf(commit, commit.removing[0].queue, commit.removing[0].key.Lane)
	}
}

func (m *Manager) carrySeenOf(commit *pending, q *queue, lane record.Lane) {
	if len(q.consumers) == 0 && q.delivered == 0 || lane >= record.Waiting {
		return
	}
	mark, next := q.seen.of(lane), uint64(1)
	if l := q.Lane(lane); l != nil {
		var ok bool
		if next, ok = l.NextFree(mark.position); !ok {
			next = l.Next()
		}
	}
	if next+mark.stride*3/4 < mark.asked {
		return
	}
	wanted := mark.asked > 0 && q.seen.used || slices.ContainsFunc(q.consumers, (*Consumer).shows)
	if wanted && m.hasSpareRoom(commit.entry.Bound()) {
		m.addSeen(commit, q, mark, mark.strideFrom(next))
	}
}

// shows is true of a getter that lets an application see what is still on the queue.
func (c *Consumer) shows() bool { return !c.options.Browse && !c.options.Unseen }

// watchIdle sees to it that the queue's marks are taken back once it is idle.
func (m *Manager) watchIdle(q *queue) {
	s := &q.seen
	if s.idle != nil || m.stopped != nil || !slices.ContainsFunc(s.lanes, func(mark *seenMark) bool { return mark.asked > 0 }) {
		return
	}
	s.used = false
	s.idle = time.AfterFunc(seenIdle, func() {
		m.mu.Lock()
		defer m.unlock()
		switch s.idle = nil; {
		case m.stopped != nil || q.delivered > 0:
		case s.used:
			m.watchIdle(q)
		case q.Depth > 0 || len(q.consumers) == 0: // a getter that waits will need them
			m.retractSeen(q)
		}
	})
}

// retractSeen brings the marks down to the messages that may have been seen, of which
// none may be out.
func (m *Manager) retractSeen(q *queue) {
	if len(q.seen.lanes) == 0 || q.deleted {
		return
	}
	var needed [record.LaneLimit]uint64
	for key := range q.suspects {
		if q.Has(key) {
			needed[key.Lane] = max(needed[key.Lane], key.Seq+1)
		} else {
			delete(q.suspects, key)
		}
	}
	commit, spare := newSeenCommit(), m.hasSpareRoom(0)
	for _, mark := range q.seen.lanes {
		l := q.Lane(mark.lane)
		if l == nil || mark.writing > 0 || !spare && !mark.lane.IsVolatile() {
			continue
		}
		below := needed[mark.lane]
		if first, ok := l.NextLive(0); ok && first < mark.inherited {
			below = max(below, mark.inherited)
		}
		if mark.stride = minStride; below != l.Seen() {
			m.addSeen(commit, q, mark, below)
		} else {
			mark.asked, mark.safe = below, below
		}
	}
	if len(commit.entry.Ops) > 0 {
		m.submit(commit)
	}
}
