package traffic

import (
	"cmp"
	"fmt"
	"time"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/engine/dispatch"
	"github.com/keelq/keelq/internal/engine/space"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/state"
)

// overdue is the sweeper's part in a queue whose delayed messages are due, but cannot move to
// their priorities' lanes, since that takes as much log and disk as putting them did.
type overdue struct {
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
const expiryScanTime = space.RetryDelay / 10

func (s *Sweeper) becomeOverdue(q *dispatch.Queue, cause error) {
	q.Overdue = true
	s.mover.Errors.Rarely("overdue "+q.Def.Name, errlog.Entry{
		ID: "KLQ0320W", Text: fmt.Sprintf("Delayed messages on %v are due, and there is no room to put them in order: %v", q, cause),
		Explanation: "They are delivered all the same, up to a second late, after the queue's other messages and in the order in which they were put.",
		Action:      "Drain the deepest queues, or add space.",
	})
	s.serveOverdue(q)
}

// retryOverdue ends that state if there is room again.
func (s *Sweeper) retryOverdue(q *dispatch.Queue) {
	switch budget, now := s.mover.Budget, time.Now(); {
	case !q.Overdue || now.Before(s.overdue[q.Def.ID].retryAt):
	case budget.PutsRefused() == nil && budget.Log.AskForPiece(now) == nil:
		q.Overdue = false
	default:
		s.serveOverdue(q)
	}
}

// serveOverdue does for the waiting lanes what their sweep would, without hiding a
// message from consumers even for a moment.
func (s *Sweeper) serveOverdue(q *dispatch.Queue) {
	o := cmp.Or(s.overdue[q.Def.ID], &overdue{})
	o.retryAt, s.overdue[q.Def.ID] = time.Now().Add(space.RetryDelay), o
	q.WakeAll()
	waiting := false
	for l := range q.Lanes() {
		if _, has := l.NextLive(0); has && l.ID.IsWaiting() {
			waiting = true
			s.expireWaiting(q, l, &o.expiry[l.ID/record.Volatile])
		}
	}
	q.Overdue = q.Overdue && waiting // a clear may have ended that state meanwhile
}

func (s *Sweeper) expireWaiting(q *dispatch.Queue, l *state.Lane, scan *expiryScan) {
	m, began := s.mover, time.Now()
	pass := laneSweep{mover: m, queue: q, lane: l, now: began.UnixMilli()}
	defer pass.unlock()
	if _, more := l.NextLive(scan.next); !more && scan.earliest != 0 && scan.earliest <= pass.now {
		*scan = expiryScan{}
	}
	for seq, ok := l.NextLive(scan.next); ok && cmp.Or(m.Monitor.Stopped(), q.Usable()) == nil && time.Since(began) < expiryScanTime; seq, ok = l.NextLive(scan.next) {
		key := record.Key{Lane: l.ID, Seq: seq}
		msg, err := m.Reader.Message(q.Queue, key)
		if err != nil && q.Has(key) {
			break
		}
		// One that has expired counts too, in case it is locked or its removal is refused.
		scan.next, scan.earliest = seq+1, state.Earlier(scan.earliest, msg.Expiry)
		if dispatch.HasExpired(&msg, pass.now) {
			entry := dispatch.EntryOf(l.ID, seq, &state.Slot{Message: msg, Size: uint32(len(msg.Content))})
			if d := q.Seize(dispatch.Found{Key: key, Entry: entry}); d != nil {
				pass.due = append(pass.due, d)
			}
		}
		if pass.batchFull() && pass.expire() != nil {
			return
		}
		m.Monitor.Yield()
	}
	_ = pass.expire() // the next scan finds them again
}
