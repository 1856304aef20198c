package bridge

import (
	"cmp"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/address"
	"github.com/keelq/keelq/internal/model/message"
)

// delayAnnotation asks a broker to hold a message for a time from when it gets it.
const delayAnnotation = "x-opt-delivery-delay"

// parcel is a message that a sending channel has taken from its queue, and still answers for.
type parcel struct {
	delivery *engine.Delivery
	msg      message.Message // as it is stored
	order    uint64

	// Unless err says why it can never go, the broker gets outgoing at address.
	address  string
	outgoing message.Message
	err      error

	link *link // of its last try
	// refused is the answer to its last try. tries counts all refusals, and faults those that were not theMoment's.
	refused       *refusal
	tries, faults int64
	overtaken     bool
}

// wrap decides what the broker is to get, and where.
func (o *outward) wrap(p *parcel) error {
	header, routed := p.msg.Transmission()
	if p.address = cmp.Or(o.Settings.Bridge.Address, header.Queue); p.address == "" {
		return reason.NoTransmissionHeader.Errorf("it has no transmission header, and channel %s has no ADDRESS; put it through a remote queue", o.Settings.Name)
	}
	if size := int64(p.msg.BodySize); size > o.maxBody {
		return o.tooLarge(size)
	}
	msg, err := o.crossed(&p.msg)
	if err != nil {
		return err
	}
	// A remote queue has added this queue manager's name, which the broker would take for part of the queue's.
	if reply, err := address.Parse(msg.ReplyTo(), false); routed && err == nil && reply.QMgr == o.Manager.Name() {
		msg = msg.WithReplyTo(reply.Name)
	}
	// The message has served its delay here, and a time that has passed keeps it from serving another.
	if delay, at := msg.Annotation(delayAnnotation), msg.Annotation(message.DeliveryTimeAnnotation); !delay.Null() && at.Null() {
		msg = msg.Annotated(map[string]any{message.DeliveryTimeAnnotation: cmp.Or(msg.DeliverAt, msg.PutTime)})
	}
	p.outgoing = msg
	return nil
}

// header goes in front of the content. A break is no failure of the message, so it counts no delivery.
func (o *outward) header(p *parcel) []byte {
	o.room = message.AppendHeader(o.room[:0], &p.outgoing.Meta, 0, false, time.Now().UnixMilli())
	if o.product == "keelq" {
		o.room = message.AppendPutTime(o.room, &message.Meta{Receipt: p.outgoing.Receipt})
	}
	return o.room
}
