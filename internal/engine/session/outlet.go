package session

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine/catalog"
	"github.com/keelq/keelq/internal/engine/commit"
	"github.com/keelq/keelq/internal/engine/dispatch"
	"github.com/keelq/keelq/internal/engine/monitor"
	"github.com/keelq/keelq/internal/engine/transit"
	"github.com/keelq/keelq/internal/model/auth"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/state"
)

// maxDoubts bounds the messages that a sender has out.
const maxDoubts = 16 << 10

// Outlet is the sending end of a channel. It gives each message a number durably, and removes it
// once the receiver has confirmed that number. It serves one goroutine, and ends with its session.
type Outlet struct {
	session  *Session
	consumer *Consumer
	// out are the messages in doubt, followed by those that have yet to be numbered.
	out      []*dispatch.Delivery
	numbered int
	doubts   []record.Span // of all those
	arrived  uint64
}

// OpenOutlet takes a sender's position and its transmission queue, and ends any other connection that has them.
// Only then may the partner be asked for its position, or that could be older than this end's. notify is as in dispatch.Options.
func (c *Channel) OpenOutlet(ctx context.Context, queue, partner string, notify func()) (*Outlet, error) {
	s, h := c.session, c.session.hub
	s.lock()
	defer s.unlock()
	err := c.hold(ctx, "", func() error { return h.Ledger.MayReplace(c.def, partner) })
	if err != nil {
		return nil, err
	}
	t, err := s.resolve(ctx, queue, auth.Get, 0)
	if errors.Is(err, catalog.ErrNoSuchQueue) {
		return nil, reason.UnknownObject.Errorf("its transmission queue %s does not exist on %s; correct XMITQ, or use DEFINE QLOCAL('%[1]s') USAGE(XMITQ)", queue, h.Catalog.Name)
	} else if err != nil {
		return nil, err
	} else if t.Queue == nil || t.Alias != nil || t.Queue.Temporary() || t.Queue.Def.Text("USAGE") != "XMITQ" {
		return nil, reason.ObjectTypeError.Errorf("%s is not a transmission queue; give the channel a local queue with USAGE(XMITQ)", queue)
	}
	consumer, err := s.openConsumer(t, dispatch.Options{Exclusive: true, Unseen: true, Default: new(dispatch.Released), Notify: notify})
	if err != nil {
		return nil, err
	}
	return &Outlet{session: s, consumer: consumer}, nil
}

// Resume removes the messages in doubt that the partner has, and begins a new start. If the two
// disagree, the error is a *transit.MismatchError, and nothing has changed.
func (o *Outlet) Resume(ctx context.Context, partner transit.Partner) (a transit.Agreement, err error) {
	s, h := o.session, o.session.hub
	s.lock()
	defer s.unlock()
	// Without a lease its own position may be an old one. And a connection that has ended while it
	// reads a message keeps that locked, so others would overtake it.
	queue := o.consumer.getter.Queue.Def.ID
	for (!h.Leased() || h.polling[queue] > 0) && s.err == nil && err == nil {
		err = h.Monitor.Wait(ctx, nil)
	}
	if err = cmp.Or(err, s.err); err != nil {
		return a, err
	}
	last := h.Ledger.Latest(s.channel.end)
	if a, err = transit.Agree(h.Catalog.Name, &last, partner, rand.Uint64()); err != nil { //nolint:gosec // it need only differ
		return a, err
	} else if err = o.removeArrived(ctx, &last, a.Arrived); err != nil {
		return a, err
	}
	o.arrived = a.Base.Number
	return a, h.Ledger.LogAndWait(ctx, s.channel.end, 0, func(p *record.Position) (*commit.Entry, error) {
		*p = record.Position{End: p.End, Arrived: partner.Arrived, To: partner.Name, Queue: queue, Base: a.Base}
		return transit.Bare(s.gets.Who), s.err
	})
}

// removeArrived deals with the messages whose confirmation an earlier connection has lost.
func (o *Outlet) removeArrived(ctx context.Context, last *record.Position, arrived uint64) error {
	s, h := o.session, o.session.hub
	for left, doubts := arrived, last.Doubts; left > 0; {
		n := min(left, uint64(h.Mover.Budget.Log.OpsPerEntry()))
		first, rest := record.CutDoubts(doubts, n)
		seized, err := o.seize(h.Dispatcher.Queue(last.Queue), first)
		if err == nil {
			err = h.Ledger.LogAndWait(ctx, s.channel.end, len(seized), func(p *record.Position) (*commit.Entry, error) {
				if s.err != nil {
					return nil, s.err
				}
				p.Base.Number += n
				p.Arrived, p.Doubts = p.Base, rest
				e := h.Mover.Sent(s.gets.Who, seized)
				seized = nil
				return e, nil
			})
		}
		for _, d := range seized {
			d.Unlock()
		}
		if err != nil {
			return err
		}
		left, doubts = left-n, rest
	}
	return nil
}

// seize locks those of the messages that are still there, even if it returns an error. q may be nil.
func (o *Outlet) seize(q *dispatch.Queue, spans []record.Span) (seized []*dispatch.Delivery, _ error) {
	for _, span := range spans {
		for key := span.Key; q != nil && span.Seq != 0 && key.Seq < span.Seq+span.Count; key.Seq++ {
			msg, err := o.session.hub.Mover.Reader.Message(q.Queue, key)
			if errors.Is(err, monitor.ErrLookAgain) {
				continue
			} else if err != nil {
				return seized, err
			}
			slot := state.Slot{Message: msg, Size: uint32(len(msg.Content))}
			if d := q.Seize(dispatch.Found{Key: key, Entry: dispatch.EntryOf(key.Lane, key.Seq, &slot)}); d != nil {
				seized = append(seized, d)
			} else if q.Has(key) && !msg.HasExpired(time.Now().UnixMilli()) {
				return seized, reason.ObjectInUse.Errorf("an application has got a message of %v that has arrived already; DISPLAY CONN(*) shows which, and STOP CONN ends it", q)
			}
		}
	}
	return seized, nil
}

// HasRoom reports whether another message may be taken before more are confirmed.
func (o *Outlet) HasRoom() bool { return len(o.out) < maxDoubts && len(o.doubts) < record.MaxSpans }

// Poll is that of a Consumer. The caller must Add the delivery, or give it to a Siding.
func (o *Outlet) Poll(ctx context.Context) (*dispatch.Delivery, message.Message, error) {
	s, h := o.session, o.session.hub
	s.lock()
	defer s.unlock()
	queue := o.consumer.getter.Queue.Def.ID
	h.polling[queue]++
	d, msg, err := o.consumer.poll(ctx)
	if h.polling[queue]--; h.polling[queue] == 0 {
		delete(h.polling, queue)
	}
	if s.err != nil {
		h.Monitor.Broadcast()
	}
	return d, msg, err
}

// Add makes the message the next to be numbered.
func (o *Outlet) Add(d *dispatch.Delivery) {
	o.out, o.doubts = append(o.out, d), record.WithDoubt(o.doubts, d.Key())
}

// Record removes the messages up to the number that has arrived, and numbers those that have been added. They may be
// sent once done has been called with nil. It blocks only for room in the log. After an error done is not called.
func (o *Outlet) Record(ctx context.Context, arrived uint64, done func(error)) error {
	o.session.lock()
	defer o.session.unlock()
	return o.record(ctx, arrived, len(o.out), done)
}

// Finish is Record for a receiver that is known to commit no more, so that no doubt is left.
func (o *Outlet) Finish(ctx context.Context, arrived uint64, done func(error)) error {
	o.session.lock()
	defer o.session.unlock()
	return o.record(ctx, arrived, int(arrived-o.arrived), done)
}

// record leaves in doubt those of the first keep messages that have not arrived.
func (o *Outlet) record(ctx context.Context, arrived uint64, keep int, done func(error)) error {
	s, h := o.session, o.session.hub
	if arrived < o.arrived || arrived-o.arrived > uint64(o.numbered) {
		return reason.OptionsError.Errorf("the partner confirms message %d, when those from %d to %d are out", arrived, o.arrived+1, o.arrived+uint64(o.numbered))
	}
	for more := true; more; {
		n := min(int(arrived-o.arrived), h.Mover.Budget.Log.OpsPerEntry())
		more = o.arrived+uint64(n) < arrived
		err := h.Ledger.Log(ctx, s.channel.end, n, func(p *record.Position) (*commit.Entry, error) {
			if s.err != nil {
				return nil, s.err
			}
			e := h.Mover.Sent(s.gets.Who, s.surrender(o.out[:n]))
			if !more {
				e.Done = done
			}
			p.Released = p.Released && keep <= o.numbered
			clear(o.out[:n])
			keep, o.arrived, o.out = keep-n, o.arrived+uint64(n), o.out[n:]
			_, o.doubts = record.CutDoubts(o.doubts, uint64(n))
			p.Doubts, _ = record.CutDoubts(o.doubts, uint64(keep))
			if o.numbered = keep; n > 0 {
				p.Base.Number = o.arrived
				p.Arrived = p.Base
			}
			return e, nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}
