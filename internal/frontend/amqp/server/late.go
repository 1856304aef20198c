package server

import (
	"cmp"
	"slices"
	"time"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/frontend/amqp/frame"
)

const (
	// maxReturned bounds the deliveries of detached links that a session remembers.
	maxReturned = 4096
	// detachGrace is how long a link that is detached, but not closed, keeps its deliveries
	// from other consumers.
	detachGrace = 2 * time.Second
)

// abandon deals with the unsettled deliveries of a link that has stopped.
//
// A client may settle them after the detach, as Qpid JMS does to release its prefetch.
// So they go back as released, and the default outcome waits for the session's end.
func (s *session) abandon(l *consumerLink, orderly bool) {
	if l.unsettled == 0 {
		return
	}
	if l.err != nil {
		l.defaultOutcome = outcome{} // the client did not end it
	}
	lingers := l.peerDetached && !l.isClosed
	late := orderly && !s.stopped && (lingers || !l.defaultOutcome.takesAway())
	if late && len(s.returned) > 0 && len(s.returned)+l.unsettled > maxReturned {
		s.giveUpReturned(nil)
		s.forgottenBefore = frame.Some(s.nextDelivery)
	}
	if late && s.returned == nil {
		s.returned = map[uint32]sent{}
	}
	var back []*engine.Delivery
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
	switch {
	case s.conn.lost:
	case late && lingers:
		l.grace = time.AfterFunc(detachGrace, func() { s.conn.mailbox.post(eventFunc(l.endGrace)) })
		s.conn.lingering = append(s.conn.lingering, l)
	case late || orderly && !l.awaitsDefault():
		s.conn.engine.Return(back, engine.Released)
	default:
		s.conn.engine.Return(back, engine.Lost)
	}
}

// awaitsDefault reports whether more than a release is due to what the client has left
// unsettled on a link that it ended in good order.
func (l *consumerLink) awaitsDefault() bool {
	return !l.session.onlyPrefetch && (l.defaultOutcome.failed || l.defaultOutcome.takesAway())
}

// endGrace lets others have what a detached link has yet to settle.
func (l *consumerLink) endGrace() {
	c, s := l.conn, l.session
	l.grace.Stop()
	c.lingering = slices.DeleteFunc(c.lingering, func(other *consumerLink) bool { return other == l })
	if l.defaultOutcome.takesAway() {
		s.giveUpReturned(l)
		return
	}
	var back []*engine.Delivery
	for _, d := range s.returned {
		if d.link == l {
			back = append(back, d.delivery)
		}
	}
	c.engine.Return(back, engine.Released)
}

// endGraceOf lets a link that is attached again begin where it left off.
func (c *conn) endGraceOf(name string) {
	for _, l := range slices.Clone(c.lingering) {
		if l.name == name {
			l.endGrace()
		}
	}
}

// reclaim makes deliveries of detached links unsettled again, for a disposition to
// decide. Of a message that another consumer has had since, it can only count a failure.
func (s *session) reclaim(p *frame.Disposition, given outcome, tx *transaction) {
	var missed []*engine.Delivery
	frame.EachIn(s.returned, p, func(id uint32, d sent) {
		delete(s.returned, id)
		if s.conn.engine.Reclaim(d.delivery) {
			s.remember(id, d)
			return
		}
		o := cmp.Or(given, d.link.defaultOutcome)
		if o.kind == frame.Accepted {
			tx.doom(errGetLost)
		}
		if o.failed || o.takesAway() {
			missed, o = append(missed, d.delivery), failedDelivery
		}
		if !p.Settled {
			s.dispose(frame.Sender, id, true, o.state())
		}
	})
	if len(missed) > 0 {
		s.conn.engine.CountFailure(missed)
	}
}

// giveUpReturned applies the default outcome where no disposition has come, for one
// link or with nil for all.
func (s *session) giveUpReturned(l *consumerLink) {
	var lost, released []*engine.Delivery
	for id, d := range s.returned {
		if l != nil && d.link != l {
			continue
		}
		delete(s.returned, id)
		if d.link.awaitsDefault() && s.conn.engine.Reclaim(d.delivery) {
			lost = append(lost, d.delivery)
		} else {
			released = append(released, d.delivery)
		}
	}
	if len(lost)+len(released) > 0 {
		s.conn.engine.Return(released, engine.Released)
		s.conn.engine.Return(lost, engine.Lost)
	}
}
