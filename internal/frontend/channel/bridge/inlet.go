package bridge

import (
	"cmp"
	"context"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/frontend/amqp/frame"
	"github.com/keelq/keelq/internal/model/message"
)

// standardPriority is that of a message that gives none.
const standardPriority = 4

// inlet is the AMQP side of a receiving channel: its one link, and the messages that have come over it.
type inlet struct {
	*broker
	address string
	// maxSize is how much of one message is kept.
	maxSize int64

	deliveryCount, credit uint32
	// nextID is the id of the delivery after the last that has begun.
	nextID uint32
	// partial is the delivery whose frames are still coming, and payload what has come of it.
	partial *arrival
	payload []byte
	// arrivals are whole, and in order. heldBytes is the memory that they keep.
	arrivals  []*arrival
	heldBytes int
}

// arrival is a delivery from the broker.
type arrival struct {
	id      uint32
	settled bool
	format  uint32
	size    int64
	// held is what is kept of it, which includes the sections that are no part of msg.
	held int
	// tooLarge says that only its size was kept.
	tooLarge bool
	// If err says that the delivery is no message, msg has its bytes as a body.
	msg message.Message
	err error
	// putErr is the outcome of its put.
	putErr error
}

// attach makes the link, and checks that the broker will keep what it has not been told to remove.
func (in *inlet) attach(ctx context.Context, name string, source *frame.Source) error {
	// No max-message-size is given: a broker would end the link at each message beyond it, for ever.
	in.address = source.Address
	in.write(&frame.Attach{Name: name, Role: frame.Receiver, Source: source, Target: &frame.Target{Address: name}})
	switch answer, err := expect[*frame.Attach](ctx, in.broker); {
	case err != nil:
		return err
	case answer.Source == nil:
		detach, err := expect[*frame.Detach](ctx, in.broker)
		if err != nil {
			return err
		}
		return codeOf(detach.Error, reason.UnknownObject).Errorf("the broker refused the address %.300q: %s", in.address, wordsOf(detach.Error))
	case answer.SenderSettleMode == frame.SenderSettled:
		return reason.NotSupported.Errorf("the broker would remove each message of %.300q as it sends it, so a break could lose some; have it send them unsettled", in.address)
	default:
		in.deliveryCount = answer.InitialDeliveryCount
		return nil
	}
}

// grant renews the credit, so that with those which the channel holds it comes to most.
func (in *inlet) grant(most, held int) {
	if in.partial != nil {
		held++
	}
	if int(in.credit)+held <= most/2 {
		in.credit = uint32(most - held)
		in.state()
	}
}

// withdrawCredit returns the deliveries that the broker may have begun, and that have not arrived.
// Their ids are known, since the session has one link, and a broker ignores those that it has not used.
func (in *inlet) withdrawCredit() (onTheirWay []*arrival) {
	if in.partial != nil {
		onTheirWay = append(onTheirWay, in.partial)
	}
	for i := range in.credit {
		onTheirWay = append(onTheirWay, &arrival{id: in.nextID + i})
	}
	if in.credit > 0 {
		in.credit = 0
		in.state()
	}
	return onTheirWay
}

func (in *inlet) state() {
	in.flow(frame.Flow{Handle: frame.Some[uint32](0), DeliveryCount: frame.Some(in.deliveryCount), LinkCredit: frame.Some(in.credit)})
}

func (in *inlet) handle(body frame.Body) error {
	switch f := body.(type) {
	case *frame.Transfer:
		return in.onTransfer(f)
	case *frame.Flow:
		// A sender may use up credit without sending.
		if skipped := f.DeliveryCount.Or(in.deliveryCount) - in.deliveryCount; f.Handle.Set && skipped <= in.credit {
			in.deliveryCount, in.credit = in.deliveryCount+skipped, in.credit-skipped
		}
		if f.Handle.Set && f.Echo {
			in.state()
		}
	case *frame.Disposition: // a broker that takes a message back delivers it again
	case *frame.Detach:
		in.credit = 0
		return codeOf(f.Error, reason.ConnectionBroken).Errorf("the broker ended the link from %.300q: %s", in.address, wordsOf(f.Error))
	case *frame.End:
		return endedBy(f)
	default:
		return outOfPlace(body)
	}
	return nil
}

func (in *inlet) onTransfer(t *frame.Transfer) error {
	a := in.partial
	switch {
	case a != nil && t.DeliveryID.Or(a.id) != a.id:
		return breach("it began a delivery before the last was complete")
	case a != nil:
	case !t.DeliveryID.Set:
		return breach("it began a delivery with no id")
	case in.credit == 0:
		return breach("it sent a message without credit")
	default:
		a = &arrival{id: t.DeliveryID.Value, format: t.MessageFormat}
		in.nextID, in.deliveryCount, in.credit = a.id+1, in.deliveryCount+1, in.credit-1
	}
	a.settled, a.size = a.settled || t.Settled, a.size+int64(len(t.Payload))
	switch a.tooLarge = a.size > in.maxSize; {
	case a.tooLarge:
		in.payload = nil
	case in.partial == nil:
		in.payload = t.Payload
	default:
		in.payload = append(in.payload, t.Payload...)
	}
	if in.partial = a; t.More && !t.Aborted {
		return nil
	}
	if !t.Aborted {
		if !a.tooLarge {
			a.decode(in.payload)
		}
		a.held = len(in.payload)
		in.arrivals, in.heldBytes = append(in.arrivals, a), in.heldBytes+a.held
	}
	in.partial, in.payload = nil, nil
	return nil
}

func (a *arrival) decode(payload []byte) {
	switch {
	case a.format != 0:
		a.err = reason.MessageError.Errorf("the broker sent a message of format %#x, which is not AMQP's own", a.format)
	case len(payload) == 0:
		a.err = reason.MessageError.Errorf("the broker sent a delivery with no sections at all")
	default:
		a.msg, a.err = message.FromAMQP(payload, time.Now().UnixMilli())
	}
	if a.err != nil {
		a.msg, _ = message.Build(&message.Fields{Body: payload}) // any bytes will do
		a.msg.Persistence = message.Persistent
		return
	}
	// The broker has stored it by AMQP's defaults, so nothing is left to DEFPSIST and DEFPRTY.
	if a.msg.Priority > message.MaxPriority {
		a.msg.Priority = standardPriority
	}
	a.msg.Persistence = cmp.Or(a.msg.Persistence, message.NonPersistent)
}

// shift forgets the first arrival.
func (in *inlet) shift() {
	in.heldBytes -= in.arrivals[0].held
	in.arrivals[0], in.arrivals = nil, in.arrivals[1:]
}

// settle gives deliveries their outcome, with one frame for each run of ids.
func (in *inlet) settle(arrivals []*arrival, outcome frame.StateKind) {
	var run *frame.Disposition
	for _, a := range arrivals {
		switch {
		case a.settled:
		case run != nil && a.id == run.Last+1:
			run.Last++
		default:
			if run != nil {
				in.write(run)
			}
			run = &frame.Disposition{Role: frame.Receiver, First: a.id, Last: a.id, Settled: true, State: frame.State{Kind: outcome}}
		}
	}
	if run != nil {
		in.write(run)
	}
}
