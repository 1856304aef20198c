package traffic

import (
	"cmp"
	"fmt"
	"time"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine/catalog"
	"github.com/keelq/keelq/internal/engine/txn"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/state"
)

// WithCopies returns the put with the copies that the queue of a leg asks for by its STREAMQ. The
// leg's own op is the put's last. If a copy that must be made lacks only room, full is its queue.
func (m *Mover) WithCopies(put txn.Put, s *Shipment, leg *Leg, now int64) (_ txn.Put, full *txn.Queue, _ error) {
	from, original := leg.Queue, len(put.Ops)-1
	if leg.copyErr != nil {
		put, err := without(put, from, leg.copyErr)
		return put, nil, err
	}
	for i := range leg.copies {
		c := &leg.copies[i]
		q, total := m.Txs.Queue(c.Queue.Def.ID), with(s.totals()[c.Queue], c)
		err := cmp.Or(c.TakesCopies(), m.MayLeave(s, c), c.Queue.Takes(&c.Message))
		if full = nil; err == nil {
			full, err = q, q.HasRoomFor(total)
		}
		if err != nil {
			if put, err = without(put, from, err); err != nil {
				return put, full, err
			}
			continue
		}
		s.tally[c.Queue], c.Message.Meta = total, put.Ops[original].Message.Meta
		c.Message.Expiry = 0
		op := q.PutOp(&c.Message, c.Policy(), now)
		if s.Message.PutTime != 0 {
			m.Statistics.Carrying(&op, now)
		}
		op.IsCopy = put.Ops[original].Once != nil && record.LevelOf(m.State.Members) >= record.CopyLevel
		put.Ops, put.Queues = append(put.Ops, op), append(put.Queues, q)
	}
	return put, nil, nil
}

// without returns the put without one of its copies, or refuses it if that must be made.
func without(put txn.Put, from *catalog.Queue, cause error) (txn.Put, error) {
	if from.MustCopy {
		return put, reason.Of(cause).Errorf("%v has STRMQOS(MUSTDUP), and its copy for %s cannot be made: %w", from, from.StreamQueue, reason.Cause(cause))
	}
	put.Uncopied = append(put.Uncopied, txn.Uncopied{From: from, Cause: cause})
	return put, nil
}

// totals has what the shipment adds to each queue. It begins with all its own legs, so that no copy takes their room.
func (s *Shipment) totals() map[*catalog.Queue]state.Total {
	if s.tally == nil {
		s.tally = map[*catalog.Queue]state.Total{}
		for i := range s.Legs {
			s.tally[s.Legs[i].Queue] = with(s.tally[s.Legs[i].Queue], &s.Legs[i])
		}
	}
	return s.tally
}

func with(total state.Total, leg *Leg) state.Total {
	return state.Total{Messages: total.Messages + 1, Bytes: total.Bytes + int64(len(leg.Message.Content))}
}

// countUncopied follows the admission of a put.
func (m *Mover) countUncopied(copies []txn.Uncopied) {
	for _, u := range copies {
		counts := &m.Dispatcher.Queue(u.From.Def.ID).Meter
		counts.Uncopied, counts.LastUncopied = counts.Uncopied+1, time.Now().UnixMilli()
		m.Errors.Rarely("uncopied "+u.From.Def.Name, errlog.Entry{
			ID: "KLQ0710W", Text: fmt.Sprintf("A message on %v was not copied to %s: %v", u.From, u.From.StreamQueue, u.Cause),
			Explanation: "The queue has STRMQOS(BESTEF), so the message itself was put. DISPLAY QSTATUS counts such copies as STRMFAIL.",
			Action:      "Put that right, or clear the queue's STREAMQ. With STRMQOS(MUSTDUP) such a put is refused instead.",
		})
	}
}
