package bridge

import (
	"context"
	"encoding/binary"
	"fmt"
	"time"

	"github.com/keelq/keelq/internal/frontend/amqp/frame"
	"github.com/keelq/keelq/internal/model/codec"
)

// maxLinks bounds the addresses to which a channel has links at one time.
const maxLinks = 256

// outlet is the AMQP side of a sending channel: its links, and the deliveries that await outcomes.
type outlet struct {
	*broker
	namePrefix   string
	capabilities []codec.Symbol
	// answered is given each parcel that was sent, once: with nil if the broker has accepted it.
	answered func(*parcel, *refusal)

	links     map[string]*link // by address
	byPeer    map[uint32]*link // by the broker's handle
	attaching *link            // which has had no answer that accepts it
	attaches  int

	nextDelivery uint32
	flying       map[uint32]*parcel
	// writing is the parcel whose frames wait for the session's window, and head and body are what is left of it.
	writing    *parcel
	head, body []byte
}

// link sends to one address.
type link struct {
	name, address         string
	handle                uint32
	deliveryCount, credit uint32
	maxSize               uint64 // 0 is no limit
	drain                 bool
	used                  uint32 // the id of its last delivery
	// leaving says that we have detached it, and ended that the broker has.
	leaving bool
	ended   *refusal
}

func newOutlet(b *broker, channel string, capabilities []codec.Symbol, answered func(*parcel, *refusal)) *outlet {
	return &outlet{
		broker: b, namePrefix: channel, capabilities: capabilities, answered: answered,
		links: map[string]*link{}, byPeer: map[uint32]*link{}, flying: map[uint32]*parcel{},
	}
}

// attach makes the link to an address, and waits for the broker's answer. Nothing may be in
// flight, since some brokers refuse an address by ending the whole session.
func (o *outlet) attach(ctx context.Context, address string) (*refusal, error) {
	if uint32(len(o.links)) > min(o.handleMax, maxLinks-1) {
		if err := o.dropOldestLink(ctx); err != nil {
			return nil, err
		}
	}
	o.attaches++
	l := &link{name: fmt.Sprintf("%s.%d", o.namePrefix, o.attaches), address: address, handle: o.freeHandle(), used: o.nextDelivery}
	o.links[address], o.attaching = l, l
	o.write(&frame.Attach{
		Name: l.name, Handle: l.handle, Role: frame.Sender,
		Source: &frame.Source{Address: o.namePrefix, Outcomes: allOutcomes},
		Target: &frame.Target{Address: address, Capabilities: o.capabilities},
	})
	err := o.until(ctx, func() bool { return o.attaching == nil })
	return l.ended, err
}

func (o *outlet) freeHandle() (handle uint32) {
	var taken [maxLinks]bool
	for _, l := range o.links {
		taken[l.handle] = true
	}
	for taken[handle] {
		handle++
	}
	return handle
}

func (o *outlet) dropOldestLink(ctx context.Context) error {
	var oldest *link
	for _, l := range o.links {
		if oldest == nil || o.nextDelivery-l.used > o.nextDelivery-oldest.used {
			oldest = l
		}
	}
	oldest.leaving = true
	o.write(&frame.Detach{Handle: oldest.handle, Closed: true})
	return o.until(ctx, func() bool { return oldest.ended != nil })
}

// until handles frames until the broker has done what it was asked.
func (o *outlet) until(ctx context.Context, done func() bool) error {
	for timeout := time.After(answerTimeout); !done(); {
		if err := o.transmit(); err != nil {
			return err
		}
		select {
		case f, ok := <-o.frames:
			if err := o.take(ctx, f, ok); err != nil {
				return err
			}
		case <-timeout:
			return o.lost(errNoAnswer)
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

// take handles what was received from o.frames.
func (o *outlet) take(ctx context.Context, f frame.Frame, ok bool) error {
	return o.each(f, ok, func(body frame.Body) error {
		switch f := body.(type) {
		case *frame.Disposition:
			return o.onDisposition(f)
		case *frame.Flow:
			o.onFlow(f)
		case *frame.Attach:
			return o.onAttach(f)
		case *frame.Detach:
			return o.onDetach(f)
		case *frame.End:
			return o.onEnd(ctx, f)
		default:
			return outOfPlace(body)
		}
		return nil
	})
}

func (o *outlet) onAttach(a *frame.Attach) error {
	l := o.attaching
	if l == nil || a.Name != l.name || a.Role != frame.Receiver {
		return outOfPlace(a)
	}
	// With no target it is a refusal, and a detach follows with the reason.
	if o.byPeer[a.Handle], l.maxSize = l, a.MaxMessageSize; a.Target != nil {
		o.attaching = nil
	}
	return nil
}

func (o *outlet) onFlow(f *frame.Flow) {
	l := o.byPeer[f.Handle.Value]
	if !f.Handle.Set || l == nil || l.leaving {
		return
	}
	if f.LinkCredit.Set {
		unseen := l.deliveryCount - f.DeliveryCount.Or(0)
		l.credit, l.drain = f.LinkCredit.Value-min(unseen, f.LinkCredit.Value), f.Drain
	}
	if f.Echo {
		o.state(l)
	}
}

func (o *outlet) state(l *link) {
	o.flow(frame.Flow{Handle: frame.Some(l.handle), DeliveryCount: frame.Some(l.deliveryCount), LinkCredit: frame.Some(l.credit), Drain: l.drain})
}

// drainLinks gives back the credit that the broker has asked for, once all that can be sent has been.
func (o *outlet) drainLinks() {
	for _, l := range o.links {
		if l.drain && o.writing == nil {
			l.deliveryCount, l.credit = l.deliveryCount+l.credit, 0
			o.state(l)
			l.drain = false
		}
	}
}

func (o *outlet) onDisposition(d *frame.Disposition) (err error) {
	var refused *refusal
	switch kind := d.State.Kind; {
	case d.Role != frame.Receiver || d.State.Transactional || kind == frame.Declared:
		return outOfPlace(d)
	case kind == frame.NoState || kind == frame.Received:
		frame.EachIn(o.flying, d, func(uint32, *parcel) {
			if d.Settled {
				err = breach("it settled a message without saying whether it has it")
			}
		})
		return err
	case kind != frame.Accepted:
		refused = refusalIn(&d.State, o.product)
	}
	frame.EachIn(o.flying, d, func(id uint32, p *parcel) {
		if p == o.writing {
			if refused == nil {
				err = breach("it accepted a message before it had all of it")
				return
			}
			o.write(&frame.Transfer{Handle: p.link.handle, DeliveryID: frame.Some(id), Aborted: true})
			o.nextOutgoing, o.window = o.nextOutgoing+1, o.window-min(o.window, 1)
		}
		o.land(id, p, refused)
	})
	if !d.Settled {
		o.write(&frame.Disposition{Role: frame.Sender, First: d.First, Last: d.Last, Settled: true, State: frame.State{Kind: d.State.Kind}})
	}
	return err
}

func (o *outlet) land(id uint32, p *parcel, refused *refusal) {
	if delete(o.flying, id); p == o.writing {
		o.writing, o.head, o.body = nil, nil, nil
	}
	o.answered(p, refused)
}

func (o *outlet) onDetach(d *frame.Detach) error {
	l := o.byPeer[d.Handle]
	if l == nil {
		return outOfPlace(d)
	}
	if delete(o.byPeer, d.Handle); !l.leaving {
		o.write(&frame.Detach{Handle: l.handle, Closed: d.Closed})
	}
	o.end(l, d.Error, len(o.flying) == 1)
	return nil
}

// onEnd begins another session, so that the tries of the message that ended this one are counted.
func (o *outlet) onEnd(ctx context.Context, e *frame.End) error {
	o.write(&frame.End{})
	if len(o.flying) == 0 && o.attaching == nil {
		return endedBy(e)
	}
	alone := len(o.flying) == 1
	for _, l := range o.links {
		o.end(l, e.Error, alone)
	}
	clear(o.byPeer)
	o.nextDelivery = 0
	return o.begin(ctx)
}

// end forgets a link that the broker has ended. That is a message's fault only if it was alone in flight.
func (o *outlet) end(l *link, e *frame.Error, alone bool) {
	delete(o.links, l.address)
	l.ended = refusedWith(e, theMessage, fmt.Sprintf("ended the link to %.300q", l.address))
	if l == o.attaching {
		o.attaching, l.ended = nil, refusedWith(e, theAddress, fmt.Sprintf("refused the address %.300q", l.address))
	} else if e == nil || !alone {
		l.ended.blame = theMoment
	}
	for id, p := range o.flying {
		if p.link == l {
			o.land(id, p, l.ended)
		}
	}
}

// start sends a parcel behind its header, or as much of it as the session's window allows. Its link has credit.
func (o *outlet) start(p *parcel, l *link, head []byte) {
	p.link, l.used = l, o.nextDelivery
	o.flying[o.nextDelivery] = p
	o.nextDelivery++
	l.deliveryCount++
	l.credit--
	o.writing, o.head, o.body = p, head, p.outgoing.Content
	o.goOn()
}

// goOn reports whether the session can take another parcel.
func (o *outlet) goOn() bool {
	for ; o.writing != nil && o.window > 0; o.window-- {
		var tag [4]byte
		l := o.writing.link
		binary.BigEndian.PutUint32(tag[:], l.used)
		t := frame.Transfer{Handle: l.handle, DeliveryID: frame.Some(l.used), DeliveryTag: tag[:]}
		o.out, o.head, o.body = t.AppendPart(o.out, 0, o.frameSize, o.head, o.body)
		if o.nextOutgoing++; len(o.head)+len(o.body) == 0 {
			o.writing = nil
		}
	}
	return o.window > 0
}
