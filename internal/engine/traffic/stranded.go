package traffic

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine/dispatch"
	"github.com/keelq/keelq/internal/engine/monitor"
	"github.com/keelq/keelq/internal/engine/space"
	"github.com/keelq/keelq/internal/storage/record"
)

// stranded holds a queue's poison and rejected messages whose move found no room on
// the disk or in the log. The sweeper tries again. Meanwhile they are hidden, or they would
// keep consumers from the messages behind them, whose leaving is what makes room. Once
// there are no others they are shown again, since there may never be room.
type stranded struct {
	messages map[record.Key]*strandedMessage // never empty
	retryAt  time.Time
}

type strandedMessage struct {
	*dispatch.Delivery
	hidden bool // or else the delivery has been given back
}

// strand takes a message that has just been given back.
func (s *Sweeper) strand(given *dispatch.Delivery, cause error) {
	q, d := given.Queue(), given.SeizeAgain()
	if d == nil {
		return
	}
	st := s.stranded[q.Def.ID]
	if st == nil {
		st = &stranded{map[record.Key]*strandedMessage{}, time.Now().Add(space.RetryDelay)}
		s.stranded[q.Def.ID] = st
		sweepAt(q, st.retryAt)
	}
	st.messages[d.Key()] = &strandedMessage{d, true}
	s.mover.Errors.Rarely("stranded "+q.Def.Name, errlog.Entry{
		ID: "KLQ0321W", Text: fmt.Sprintf("There is no room to move a message that keeps failing off %v: %v", q, cause),
		Explanation: "It is moved as soon as there is. Until then it is delivered only when the queue has no other message.",
		Action:      "Drain the backout queue and the deepest queues, or add space.",
	})
}

// hide reports false if a consumer has the message.
func (sm *strandedMessage) hide() bool {
	if !sm.hidden {
		if d := sm.SeizeAgain(); d != nil {
			sm.Delivery, sm.hidden = d, true
		}
	}
	return sm.hidden
}

func (s *Sweeper) retryStranded(q *dispatch.Queue) {
	m, st := s.mover, s.stranded[q.Def.ID]
	if st == nil || time.Now().Before(st.retryAt) {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), moveTimeout)
	defer cancel()
	mayMove, tooLarge := true, uint32(math.MaxUint32)
	for _, key := range slices.SortedFunc(maps.Keys(st.messages), record.Key.Compare) {
		sm := st.messages[key]
		if !q.Has(key) {
			delete(st.messages, key)
			continue
		}
		expired := !key.Lane.IsWaiting() && sm.Deadline() != 0 && sm.Deadline() <= time.Now().UnixMilli()
		if !expired && !key.Lane.IsVolatile() && sm.Size() < tooLarge && !m.mayFitMove(sm.Size()) {
			tooLarge = sm.Size()
		}
		if !expired && (!mayMove || !key.Lane.IsVolatile() && sm.Size() >= tooLarge) || !sm.hide() {
			continue
		}
		err := monitor.ErrLookAgain
		if !expired {
			err = m.moveToBackoutQueue(ctx, sm.Delivery, nil)
		}
		if lacksRoom(err) {
			mayMove = errors.Is(err, reason.MessageTooBigForQMgr)
		} else if delete(st.messages, key); err != nil {
			sm.Unlock()
		}
	}
	if delivered, _ := q.Delivered(); q.Available() <= q.Retries.Held() && delivered == 0 && !q.HasOverdue() {
		for _, sm := range st.messages {
			if sm.hidden {
				sm.hidden = false
				sm.Unlock()
			}
		}
	}
	if st.retryAt = time.Now().Add(space.RetryDelay); len(st.messages) == 0 && s.stranded[q.Def.ID] == st {
		delete(s.stranded, q.Def.ID)
	}
}

// mayFitMove spares reading a message for which the disk has no room. In a group it
// may look at every queue.
func (m *Mover) mayFitMove(size uint32) bool {
	r := space.Request{Purpose: space.Backout, Now: time.Now()}
	return reason.Of(m.Budget.AdmitToReserves(&r, int64(size))) != reason.QueueSpace
}
