package bridge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/keelq/keelq/internal/base/chans"
	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/frontend/channel"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
)

const (
	// patience is how long the broker may take nothing before the channel says so, and how
	// long an orderly end waits for outcomes.
	patience = 10 * time.Second
	// wariness is how long messages go one at a time after the broker has had no room. Of
	// several in flight, it could refuse one and then have room for the next.
	wariness = 10 * time.Second
	// firstPause follows such a refusal, and doubles up to MRTMR.
	firstPause = 10 * time.Millisecond
)

// outward is the loop of an AMQPSDR. It sends messages in order, and removes each once the broker has accepted it.
type outward struct {
	*carrier
	*outlet
	source *engine.Consumer
	// transmits says that source is a transmission queue. On any other, a header is only what a sender claims.
	transmits bool
	siding    *engine.Siding
	room      []byte // for a header

	// A parcel is in waiting, in flying, in refused or in accepted. Nothing is sent while any is refused,
	// and those go back to the front of waiting once all that were flying have their outcomes.
	waiting, refused, accepted []*parcel
	taken                      uint64
	heldBytes                  int

	// allowed is how many may fly. It grows by one for each that is accepted after waryUntil.
	allowed   int
	waryUntil time.Time
	// Nothing is sent before pausedUntil. progressed is when a message last left, or work began.
	pausedUntil, progressed time.Time
	// hopeless has the addresses for which a message has used up its tries. Others get one try each.
	hopeless map[string]bool

	wake     chan struct{}
	removals sync.WaitGroup
	failed   chan error // of a removal
}

func (c *carrier) send(ctx context.Context, socket net.Conn) (err error) {
	o := &outward{
		carrier: c, siding: c.session.NewSiding(), allowed: 1, hopeless: map[string]bool{},
		wake: make(chan struct{}, 1), failed: make(chan error, 1),
	}
	// Whatever is out when the session ends goes back to its place, and counts no backout.
	o.source, err = c.session.OpenConsumer(ctx, c.Settings.XmitQ, engine.ConsumerOptions{
		Existing: true, Exclusive: true, Unseen: true, Default: new(engine.Released), Notify: func() { chans.Signal(o.wake) },
	})
	if err != nil {
		return err
	}
	queue := c.Manager.Object(object.QLocal, o.source.Name())
	if o.transmits = queue != nil && queue.Text("USAGE") == "XMITQ"; !o.transmits && c.Settings.Bridge.Address == "" {
		return reason.ObjectTypeError.Errorf("%s is not a transmission queue, so its messages do not say where they go; give channel %s an ADDRESS", c.Settings.XmitQ, c.Settings.Name)
	}
	b, err := c.connect(ctx, socket)
	if err != nil {
		return err
	}
	defer b.close()
	o.outlet = newOutlet(b, c.Settings.Name, c.capabilities(), o.onAnswer)
	if address := c.Settings.Bridge.Address; address != "" {
		if refused, err := o.attach(ctx, address); err != nil {
			return err
		} else if refused != nil {
			return refused.err
		}
	}
	c.established()
	err = o.run(ctx)
	o.removeAccepted()
	o.removals.Wait()
	select {
	case err = <-o.failed:
	default:
	}
	return err
}

func (o *outward) run(ctx context.Context) error {
	o.progressed = time.Now()
	alarm := time.NewTimer(0)
	defer alarm.Stop()
	for quiesce := o.Quiesce; ; {
		o.removeAccepted()
		if !chans.Closed(o.Quiesce) {
			if err := o.advance(ctx); err != nil {
				return err
			}
		} else if len(o.flying) == 0 || time.Since(o.progressed) >= patience {
			return nil
		}
		o.goOn()
		o.drainLinks()
		next, err := o.watch()
		if err = cmp.Or(err, o.transmit()); err != nil {
			return err
		}
		if alarm.Stop(); !next.IsZero() {
			alarm.Reset(time.Until(next))
		}
		select {
		case f, ok := <-o.frames:
			if err := o.take(ctx, f, ok); err != nil {
				return err
			}
		case <-o.wake:
		case <-alarm.C:
		case <-quiesce:
			quiesce = nil
		case err := <-o.failed:
			return err
		case <-o.session.Done():
			return o.session.Err()
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// watch notices that nothing has moved for long, and returns when to look again, if ever.
func (o *outward) watch() (time.Time, error) {
	now, limit := time.Now(), o.Settings.Disconnect
	switch idle := len(o.waiting)+len(o.flying)+len(o.refused) == 0; {
	case idle && !o.siding.Due().IsZero():
		return o.siding.Due(), nil
	case idle && limit == 0:
		return time.Time{}, nil
	case idle && now.Sub(o.progressed) >= limit:
		return time.Time{}, channel.ErrIdle
	case idle:
		return o.progressed.Add(limit), nil
	case now.Sub(o.progressed) >= patience:
		o.stalled()
	case o.pausedUntil.IsZero():
		return o.progressed.Add(patience), nil
	}
	return cmp.Or(o.pausedUntil, now.Add(patience)), nil
}

func (o *outward) stalled() {
	why := errors.New("the broker gives no credit, so it is probably full")
	if len(o.waiting) > 0 && o.waiting[0].refused != nil {
		why = o.waiting[0].refused.err
	} else if len(o.flying) > 0 {
		why = errors.New("the broker has not yet said whether it takes the messages that were sent")
	}
	o.pause(why)
	o.report(errlog.Entry{
		ID: "KLQ0730W", Text: fmt.Sprintf("Channel %s has moved no message for %v: %v", o.Settings.Name, time.Since(o.progressed).Round(time.Second), why),
		Explanation: fmt.Sprintf("The messages stay on %s, and the channel goes on trying.", o.Settings.XmitQ),
		Action:      "See whether the other broker's queue, memory or disk is full.",
	})
}

// advance sends all that can be sent now.
func (o *outward) advance(ctx context.Context) error {
	for {
		if len(o.refused) > 0 && len(o.flying) == 0 {
			if err := o.regroup(); err != nil {
				return err
			}
		}
		if time.Now().Before(o.pausedUntil) {
			return nil
		}
		o.pausedUntil = time.Time{}
		if len(o.refused) > 0 || len(o.flying) >= o.allowed || !o.goOn() && len(o.flying) > 0 {
			return nil
		}
		if len(o.waiting) == 0 {
			if err := o.takeNext(); err != nil || len(o.waiting) == 0 {
				return err
			}
		}
		if left, err := o.sendFirst(ctx); err != nil || !left {
			return err
		}
		// Attaching and dead-lettering take time, and a queue may hold any number of such messages.
		if len(o.flying) == 0 {
			chans.Signal(o.wake)
			return nil
		}
	}
}

func (o *outward) takeNext() error {
	if o.heldBytes >= maxHeldBytes {
		return nil
	}
	o.siding.Reconsider()
	d, msg, err := o.source.Poll(engine.NoWait)
	switch {
	case errors.Is(err, engine.ErrWouldWait):
		return nil
	case d == nil:
		return err
	case len(o.flying) == 0:
		o.progressed = time.Now()
	}
	o.taken++
	p := &parcel{delivery: d, msg: msg, order: o.taken}
	p.err = o.wrap(p)
	o.waiting, o.heldBytes = append(o.waiting, p), o.heldBytes+len(msg.Content)
	return nil
}

// sendFirst reports false if the first parcel has to wait.
func (o *outward) sendFirst(ctx context.Context) (bool, error) {
	p := o.waiting[0]
	l := o.links[p.address]
	switch {
	case p.msg.HasExpired(time.Now().UnixMilli()):
		o.session.Return([]*engine.Delivery{p.delivery}, engine.Released)
		o.forgetFirst()
	case p.err != nil:
		return true, o.giveUp(p.err)
	case l == nil && len(o.flying) > 0:
		return false, nil
	case l == nil:
		refused, err := o.attach(ctx, p.address)
		if refused != nil {
			o.waiting = o.waiting[1:]
			o.onAnswer(p, refused)
		}
		return true, err
	default:
		head := o.header(p)
		if size := uint64(len(head) + len(p.outgoing.Content)); l.maxSize > 0 && size > l.maxSize {
			return true, o.giveUp(reason.MessageTooBigForQMgr.Errorf("it has %d bytes, and the broker takes at most %d", size, l.maxSize))
		} else if l.credit == 0 {
			return false, nil
		}
		o.waiting[0], o.waiting = nil, o.waiting[1:]
		o.start(p, l, head)
	}
	return true, nil
}

// forgetFirst follows the first parcel's leaving by another way than the broker.
func (o *outward) forgetFirst() {
	o.heldBytes -= len(o.waiting[0].msg.Content)
	o.waiting[0], o.waiting, o.progressed = nil, o.waiting[1:], time.Now()
	o.resume()
}

func (o *outward) giveUp(why error) error {
	p := o.waiting[0]
	source := o.source.Name()
	to, routed := p.msg.Transmission()
	if !routed || !o.transmits {
		to = message.Transmission{Queue: source, QMgr: o.Manager.Name()}
	}
	letter := message.DeadLetter{Source: source, DestQueue: to.Queue, DestQMgr: to.QMgr, Backouts: p.delivery.Backouts}
	var setAside bool
	err := o.deadLetter(&p.msg, letter, why, func(msg *message.Message) (err error) {
		setAside, err = o.siding.DeadLetter(p.delivery, msg)
		return err
	})
	if setAside {
		o.report(errlog.Entry{
			ID: "KLQ0703W", Text: fmt.Sprintf("Channel %s passed over a message: %v", o.Settings.Name, stuck(&p.msg, "on "+source, why, err)),
			Explanation: "It is tried again until there is room for its dead letter. Later messages go on.",
		})
	} else if err != nil {
		return stuck(&p.msg, "on "+source, why, err)
	}
	o.forgetFirst()
	return nil
}

func (o *outward) onAnswer(p *parcel, refused *refusal) {
	if p.refused = refused; refused != nil {
		o.refused = append(o.refused, p)
		return
	}
	o.accepted = append(o.accepted, p)
	if i := slices.IndexFunc(o.refused, func(r *parcel) bool { return r.address == p.address && r.order < p.order }); i >= 0 {
		o.refused[i].overtaken = true
	}
}

// regroup decides what follows the refusals, by that of the first. The others will be tried after it.
func (o *outward) regroup() error {
	slices.SortFunc(o.refused, func(a, b *parcel) int { return cmp.Compare(a.order, b.order) })
	o.waiting, o.refused, o.allowed = append(o.refused, o.waiting...), nil, 1
	p, retry := o.waiting[0], o.Settings.MessageRetry
	why, pause := p.refused.err, retry.Interval
	switch p.tries++; {
	case p.refused.blame == theMoment:
		o.waryUntil, pause = time.Now().Add(wariness), max(firstPause, min(pause, firstPause<<min(p.tries-1, 30)))
	case p.refused.blame == theAddress && o.Settings.Bridge.Address != "":
		return why
	case p.faults >= retry.Count || p.refused.blame == theAddress && o.hopeless[p.address]:
		if p.refused.blame == theAddress && len(o.hopeless) < maxLinks {
			o.hopeless[p.address] = true
		}
		return o.giveUp(why)
	default:
		p.faults++
	}
	o.pausedUntil = time.Now().Add(pause)
	o.pause(why)
	return nil
}

func (o *outward) removeAccepted() {
	if len(o.accepted) == 0 {
		return
	}
	deliveries, bytes := make([]*engine.Delivery, len(o.accepted)), 0
	for i, p := range o.accepted {
		deliveries[i], bytes = p.delivery, bytes+len(p.msg.Content)
		if delete(o.hopeless, p.address); p.overtaken {
			o.report(errlog.Entry{
				ID: "KLQ0733W", Text: fmt.Sprintf("Channel %s delivered %s out of order.", o.Settings.Name, p.msg.Mention()),
				Explanation: "The broker refused it at first, but took a later message that was already on its way.",
				Action:      "Have the broker hold senders back when it is full, and not refuse them. Or give the channel INFLIGHT(1).",
			})
		}
	}
	o.removals.Add(1)
	o.session.Ack(deliveries, func(err error) {
		defer o.removals.Done()
		if err != nil {
			select {
			case o.failed <- err:
			default:
			}
		}
	})
	if o.progressed = time.Now(); o.progressed.After(o.waryUntil) {
		o.allowed = min(o.allowed+len(deliveries), o.Settings.Bridge.InFlight)
	}
	o.accepted, o.heldBytes = nil, o.heldBytes-bytes
	o.resume()
	o.moved(len(deliveries), bytes)
}
