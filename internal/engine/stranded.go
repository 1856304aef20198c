package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/storage/record"
)

// stranded holds a queue's poison and rejected messages whose move found no room on
// the disk or in the log. The sweeper tries again. Meanwhile they are hidden, or they would
// keep consumers from the messages behind them, whose leaving is what makes room. Once
// there are no others they are shown again, since there may never be room.
type stranded struct {
	messages map[record.Key]*strandedMessage
	retryAt  time.Time
}

type strandedMessage struct {
	size             uint32
	deadline         int64
	rejected, hidden bool
}

// noRoomError is the refusal of a move that lacks nothing but space.
type noRoomError struct{ error }

func (e noRoomError) Unwrap() error { return e.error }

func lacksRoom(err error) bool {
	_, is := errors.AsType[noRoomError](err)
	return is || errors.Is(err, context.DeadlineExceeded)
}

// strand takes a message that has just been given back.
func (m *Manager) strand(d *Delivery, rejected bool, cause error) {
	q, s := d.queue, &d.queue.stranded
	if !q.Lock(d.key) {
		return
	}
	if len(s.messages) == 0 {
		s.messages, s.retryAt = map[record.Key]*strandedMessage{}, time.Now().Add(retryDelay)
		m.sweepAt(q, s.retryAt)
	}
	s.messages[d.key] = &strandedMessage{size: d.size, deadline: d.deadline, rejected: rejected, hidden: true}
	m.reportRarely("stranded "+q.def.Name, errlog.Entry{
		ID: "KLQ0321W", Text: fmt.Sprintf("There is no room to move a message that keeps failing off %v: %v", q, cause),
		Explanation: "It is moved as soon as there is. Until then it is delivered only when the queue has no other message.",
		Action:      "Drain the backout queue and the deepest queues, or add space.",
	})
}

// delivery locks the message if it is not hidden already. It returns nil if a consumer has it.
func (sm *strandedMessage) delivery(q *queue, key record.Key) *Delivery {
	if !sm.hidden && !q.Lock(key) {
		return nil
	}
	sm.hidden = false
	return &Delivery{Backouts: q.Backouts(key), queue: q, key: key, size: sm.size, deadline: sm.deadline, rejected: sm.rejected, state: leaving}
}

func (m *Manager) tendStranded(q *queue) {
	s := &q.stranded
	if time.Now().Before(s.retryAt) {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), sidelineTimeout)
	defer cancel()
	inOrder := func(a, b record.Key) int { return cmp.Or(cmp.Compare(a.Lane, b.Lane), cmp.Compare(a.Seq, b.Seq)) }
	mayMove, tooLarge := true, uint32(math.MaxUint32)
	for _, key := range slices.SortedFunc(maps.Keys(s.messages), inOrder) {
		sm := s.messages[key]
		if sm == nil || !q.Has(key) {
			delete(s.messages, key)
			continue
		}
		expired := !key.Lane.IsWaiting() && sm.deadline != 0 && sm.deadline <= time.Now().UnixMilli()
		if !expired && !key.Lane.IsVolatile() && sm.size < tooLarge && !m.mayFitMove(sm.size) {
			tooLarge = sm.size
		}
		if !expired && (!mayMove || !key.Lane.IsVolatile() && sm.size >= tooLarge) {
			continue
		}
		d := sm.delivery(q, key)
		if d == nil {
			continue
		}
		err := errLookAgain
		if !expired {
			err = m.moveAside(ctx, d, nil)
		}
		if lacksRoom(err) {
			sm.hidden, mayMove = true, errors.Is(err, reason.MessageTooBigForQMgr)
			continue
		}
		if delete(s.messages, key); err != nil {
			m.unlockMessage(d)
		}
	}
	if q.Available() == 0 && q.delivered == 0 && !q.hasOverdue() {
		for key, sm := range s.messages {
			if sm.hidden {
				m.unlockMessage(sm.delivery(q, key))
			}
		}
	}
	s.retryAt = time.Now().Add(retryDelay)
}

// mayFitMove spares reading a message for which the disk has no room. In a group it
// may look at every queue.
func (m *Manager) mayFitMove(size uint32) bool {
	a := admission{m: m, moving: true}
	return reason.Of(a.diskRoom(int64(size))) != reason.QueueSpace
}
