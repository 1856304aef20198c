package server

import (
	"cmp"
	"slices"

	"github.com/keelq/keelq/internal/amqp/frame"
	"github.com/keelq/keelq/internal/qmgr"
	"github.com/keelq/keelq/internal/reason"
)

// maxReturned bounds the deliveries of detached links that a session remembers.
const maxReturned = 4096

// sent is a delivery that the client has yet to settle.
type sent struct {
	link     *consumerLink
	delivery *qmgr.Delivery
	get      *txGet // not nil while a transaction decides it
}

// outcome is a terminal delivery state, as far as it matters to a queue.
type outcome struct {
	kind            frame.StateKind
	failed, notHere bool
}

var failedDelivery = outcome{kind: frame.Modified, failed: true}

func outcomeOf(s *frame.State) (_ outcome, terminal bool) {
	switch s.Kind {
	case frame.Accepted, frame.Released, frame.Rejected, frame.Modified:
		return outcome{s.Kind, s.DeliveryFailed, s.UndeliverableHere}, true
	}
	return outcome{}, false
}

func (o outcome) state() frame.State {
	return frame.State{Kind: o.kind, DeliveryFailed: o.failed, UndeliverableHere: o.notHere}
}

// returnAs is for any outcome but accepted.
func (o outcome) returnAs() (as qmgr.Outcome) {
	if o.kind == frame.Rejected {
		return qmgr.Rejected
	}
	if o.failed {
		as = qmgr.Failed
	}
	if o.notHere {
		as |= qmgr.NotHere
	}
	return as
}

func (s *session) remember(id uint32, d sent) {
	s.unsettled[id] = d
	d.link.unsettled++
	s.conn.unsettled++
}

func (s *session) forget(id uint32, l *consumerLink) {
	c, limit := s.conn, s.conn.server.options.MaxUnsettled
	if l.unsettled >= limit || c.unsettled >= limit*unsettledConsumers {
		c.unpark()
	}
	delete(s.unsettled, id)
	l.unsettled--
	c.unsettled--
}

// eachIn visits the entries from first to last, in order. Its cost follows the
// map's size, however wide the range.
func eachIn(m map[uint32]sent, first, last uint32, visit func(uint32, sent)) {
	span := last - first
	if uint64(span) < uint64(len(m)) {
		for i := range span + 1 {
			if d, ok := m[first+i]; ok {
				visit(first+i, d)
			}
		}
		return
	}
	var offsets []uint32
	for id := range m {
		if id-first <= span {
			offsets = append(offsets, id-first)
		}
	}
	slices.Sort(offsets)
	for _, i := range offsets {
		if d, ok := m[first+i]; ok {
			visit(first+i, d)
		}
	}
}

// returns gathers deliveries, so that a range goes back to its queue in one step
// and so in its old order.
type returns struct {
	as         qmgr.Outcome
	deliveries []*qmgr.Delivery
}

func (r *returns) add(c *conn, d *qmgr.Delivery, as qmgr.Outcome) {
	if as != r.as {
		r.flush(c)
	}
	r.as, r.deliveries = as, append(r.deliveries, d)
}

func (r *returns) flush(c *conn) {
	if len(r.deliveries) > 0 {
		c.engine.Return(r.deliveries, r.as)
		r.deliveries = nil
	}
}

func (s *session) disposition(p *frame.Disposition) {
	given, terminal := outcomeOf(&p.State)
	// Nothing is kept of the client's own deliveries once they have been answered.
	if p.Role == frame.Sender || !terminal && !p.Settled || int32(p.Last-p.First) < 0 {
		return
	}
	c := s.conn
	var tx *transaction
	var unknown *frame.Error
	if p.State.Transactional {
		tx, unknown = c.transaction(p.State.TxnID)
	}
	var back returns
	missing := p.Last - p.First + 1
	eachIn(s.unsettled, p.First, p.Last, func(id uint32, d sent) {
		missing--
		// Settling with no outcome never loses a message, unless the link asked for that.
		o := cmp.Or(given, d.link.defaultOutcome, failedDelivery)
		switch {
		case d.get != nil:
			d.get.settled = d.get.settled || p.Settled
			if tx != nil && tx != d.get.tx {
				tx.doom(errGetLost)
			}
			return
		case d.link.options.Browse:
		case unknown != nil:
			d.link.fail(unknown)
			return
		case tx != nil:
			tx.enlist(id, d, o, p.Settled)
			return
		case o.kind == frame.Accepted:
			s.forget(id, d.link)
			c.ack(id, d, p.Settled)
			return
		default:
			back.add(c, d.delivery, o.returnAs())
		}
		s.forget(id, d.link)
		if !p.Settled {
			s.dispose(frame.Sender, id, true, o.state())
		}
	})
	back.flush(c)
	if before := s.forgottenBefore; missing > 0 && before.Set && int32(p.First-before.Value) < 0 {
		tx.doom(errGetLost)
	}
	if len(s.returned) > 0 {
		s.lateDisposition(p, given, tx)
	}
}

var errGetLost = reason.BackedOut.Errorf("the transaction accepted a message that had gone back to its queue or into another transaction; do the work again")

// abandon returns the unsettled deliveries of a link that has stopped.
//
// Qpid JMS asks for them to count as failed, but releases those that it had only
// prefetched just after the detach. So they go back at once, and the count waits
// for that disposition or for the session's end.
func (s *session) abandon(l *consumerLink, orderly bool) {
	if l.unsettled == 0 {
		return
	}
	counts := !orderly || l.defaultOutcome.failed || l.defaultOutcome.kind == frame.Rejected
	late := orderly && !s.stopped
	if late && len(s.returned) > 0 && len(s.returned)+l.unsettled > maxReturned {
		s.countReturned()
		s.forgottenBefore = frame.Some(s.nextDelivery)
	}
	if late && s.returned == nil {
		s.returned = map[uint32]sent{}
	}
	var back []*qmgr.Delivery
	for id, d := range s.unsettled {
		if d.link != l {
			continue
		}
		if d.get != nil {
			d.get.settled = true // it stays with its transaction
			continue
		}
		s.forget(id, l)
		back = append(back, d.delivery)
		if late && !l.options.Browse {
			s.returned[id] = d
		}
	}
	if counts && !late && !s.onlyPrefetch {
		s.conn.engine.Return(back, qmgr.Failed)
	} else {
		s.conn.engine.Return(back, qmgr.Released)
	}
}

// lateDisposition is for messages that went back to their queue when their link detached.
func (s *session) lateDisposition(p *frame.Disposition, given outcome, tx *transaction) {
	var failed []*qmgr.Delivery
	eachIn(s.returned, p.First, p.Last, func(id uint32, d sent) {
		delete(s.returned, id)
		o := cmp.Or(given, d.link.defaultOutcome)
		if o.kind == frame.Accepted {
			tx.doom(errGetLost)
		}
		// One that was accepted too late will be seen twice, and the count says so.
		if o.failed || o.kind == frame.Rejected || o.kind == frame.Accepted {
			failed = append(failed, d.delivery)
			o = failedDelivery
		}
		if !p.Settled {
			s.dispose(frame.Sender, id, true, o.state())
		}
	})
	if len(failed) > 0 {
		s.conn.engine.CountFailure(failed)
	}
}

// countReturned applies the default outcome where no disposition has come.
func (s *session) countReturned() {
	var failed []*qmgr.Delivery
	for _, d := range s.returned {
		if o := d.link.defaultOutcome; o.failed || o.kind == frame.Rejected {
			failed = append(failed, d.delivery)
		}
	}
	s.returned = nil
	if len(failed) > 0 {
		s.conn.engine.CountFailure(failed)
	}
}
