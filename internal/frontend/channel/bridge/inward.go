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
	"github.com/keelq/keelq/internal/frontend/amqp/frame"
	"github.com/keelq/keelq/internal/model/message"
)

// maxLeft bounds the messages that a channel passes over, and so keeps locked at the broker.
const maxLeft = 1000

// leastRetry keeps a channel that has used up its tries from spinning with MRTMR(0).
const leastRetry = 100 * time.Millisecond

// soleConnection has the broker refuse a new connection while it still keeps messages locked
// for the last, or those behind them would overtake.
const soleConnection = "sole-connection-for-container"

// inward is the loop of an AMQPRCVR. It puts messages in order, and accepts each once it is durable.
type inward struct {
	*carrier
	*inlet
	target *engine.Producer

	// underWay counts puts that have been admitted, and whose outcome the loop has not seen.
	underWay int
	// tries counts the refused puts of the first arrival, and retry ends its pause.
	tries int64
	retry <-chan time.Time
	// left are the messages that stay at the broker, unsettled, because they can go nowhere here.
	left []*arrival

	wake     chan struct{}
	putsMu   sync.Mutex
	finished []*arrival
}

func (c *carrier) receive(ctx context.Context, socket net.Conn) error {
	target, err := c.openDestination(ctx)
	if err != nil {
		return err
	}
	b, err := c.connect(ctx, socket, soleConnection)
	if err != nil {
		return err
	}
	defer b.close()
	in := &inward{carrier: c, inlet: &inlet{broker: b, maxSize: c.maxBody + message.MaxOverhead}, target: target, wake: make(chan struct{}, 1)}
	if err := in.attach(ctx, c.Settings.Name, c.farSource()); err != nil {
		return err
	}
	c.established()
	err = in.run(ctx)
	return cmp.Or(err, in.finish())
}

// openDestination opens DEST as an application would, since the messages have no transmission header.
// But a misspelt name must not make a queue.
func (c *carrier) openDestination(ctx context.Context) (*engine.Producer, error) {
	name := c.Settings.Bridge.Destination
	existing, err := c.session.OpenArrival(ctx, "", name)
	if err != nil {
		return nil, err
	}
	defer existing.Close()
	if queue := existing.Queue(); queue != nil && engine.IsTemporary(queue) {
		return nil, reason.ObjectTypeError.Errorf("%s is a temporary queue, where the messages would be lost; give channel %s another DEST", name, c.Settings.Name)
	}
	return c.session.OpenProducer(ctx, name)
}

func (c *carrier) farSource() *frame.Source {
	s := &frame.Source{
		Address: c.Settings.Bridge.Address, Capabilities: c.capabilities(),
		Outcomes: allOutcomes, DefaultOutcome: frame.State{Kind: frame.Released},
	}
	if c.Settings.Bridge.AddressType == "TOPIC" {
		s.Durable, s.ExpiryPolicy = frame.DurableUnsettledState, frame.ExpiryNever
	}
	return s
}

func (in *inward) run(ctx context.Context) error {
	// A put that waits for room must not hold up an orderly end.
	puts, cancel := untilQuiesce(ctx, in.Quiesce)
	defer cancel()
	for {
		if err := cmp.Or(in.confirm(), in.putArrivals(puts)); chans.Closed(in.Quiesce) && (err == nil || errors.Is(err, context.Canceled)) {
			return nil
		} else if err != nil {
			return err
		}
		in.grant(in.Settings.Bridge.InFlight, len(in.arrivals)+in.underWay)
		if err := in.transmit(); err != nil {
			return err
		}
		frames := in.frames
		if in.heldBytes >= maxHeldBytes {
			frames = nil
		}
		select {
		case f, ok := <-frames:
			if err := in.each(f, ok, in.handle); err != nil {
				return err
			}
		case <-in.wake:
		case <-in.retry:
			in.retry = nil
		case <-in.Quiesce:
		case <-in.session.Done():
			return in.session.Err()
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func untilQuiesce(ctx context.Context, quiesce <-chan struct{}) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		select {
		case <-quiesce:
			cancel()
		case <-ctx.Done():
		}
	}()
	return ctx, cancel
}

// putArrivals stops at a message that has to wait, so that none overtakes it.
func (in *inward) putArrivals(ctx context.Context) error {
	for len(in.arrivals) > 0 && in.retry == nil {
		a := in.arrivals[0]
		msg, err := in.unwrap(a)
		if a.err = err; err == nil {
			err = in.put(engine.NoWait, a, &msg)
		}
		if errors.Is(err, engine.ErrWouldWait) {
			// The loop may wait for room only once it has told the broker of all that it can.
			if in.underWay > 0 {
				return nil
			}
			if err = in.transmit(); err == nil {
				err = in.put(ctx, a, &msg)
			}
		}
		if err != nil {
			if err = in.refused(ctx, a, err); err != nil || in.retry != nil {
				return err
			}
		}
		if in.shift(); in.tries > 0 {
			in.tries = 0
			in.resume()
		}
	}
	return nil
}

// unwrap returns the message to put, or why the delivery can never be put.
func (in *inward) unwrap(a *arrival) (none message.Message, _ error) {
	switch size := int64(a.msg.BodySize); {
	case a.err != nil:
		return none, a.err
	case a.tooLarge:
		return none, in.tooLarge(a.size)
	case size > in.maxBody:
		return none, in.tooLarge(size)
	}
	return in.crossed(&a.msg)
}

func (in *inward) put(ctx context.Context, a *arrival, msg *message.Message) error {
	err := in.target.Put(ctx, msg, func(err error) {
		in.putsMu.Lock()
		defer in.putsMu.Unlock()
		a.putErr, in.finished = err, append(in.finished, a)
		chans.Signal(in.wake)
	})
	if err == nil {
		in.underWay++
	}
	return err
}

// refused sets in.retry if the put is to be tried again. Otherwise it has dealt with the message, or ends the channel.
func (in *inward) refused(ctx context.Context, a *arrival, why error) error {
	own := a.err != nil // the message's fault, and not its queue's
	switch reason.Of(why) {
	case reason.MessageTooBigForQ, reason.MessageTooBigForQMgr, reason.MessageIDError:
		own = true
	case reason.QueueFull, reason.PutInhibited, reason.QueueSpace, reason.ResourceProblem:
		if in.tries++; in.tries <= in.Settings.MessageRetry.Count {
			in.retry = time.After(in.Settings.MessageRetry.Interval)
			in.pause(why)
			return nil
		}
	default:
		if !own {
			return why
		}
	}
	err := in.setAside(ctx, a, why)
	switch {
	case err == nil:
		in.settle([]*arrival{a}, frame.Accepted)
		in.moved(1, int(a.size))
		return nil
	case errors.Is(err, reason.OutcomeUnknown) || errors.Is(err, context.Canceled):
		return err
	case !own:
		// To end and connect again would have the broker count deliveries, and at some number drop the messages.
		why = stuck(&a.msg, "at the broker", why, err)
		in.retry = time.After(max(in.Settings.MessageRetry.Interval, leastRetry))
		in.pause(why)
		in.report(errlog.Entry{
			ID: "KLQ0730W", Text: fmt.Sprintf("Channel %s is held up: %v", in.Settings.Name, why),
			Explanation: "Those behind it wait too, and the channel goes on trying.", Action: "Make room, or enable puts.",
		})
		return nil
	case a.settled || len(in.left) == maxLeft:
		return stuck(&a.msg, "at the broker", why, err)
	}
	// No outcome is safe: brokers drop what is rejected or undeliverable, unless they are set up not to.
	in.left = append(in.left, &arrival{id: a.id})
	in.note, in.noted = fmt.Sprintf("%d passed over and left at the broker, the last because %s", len(in.left), reason.Text(why)), time.Now()
	in.resume()
	in.report(errlog.Entry{
		ID: "KLQ0731E", Text: fmt.Sprintf("Channel %s passed over a message: %v", in.Settings.Name, stuck(&a.msg, "at the broker", why, err)),
		Explanation: "The broker keeps it, locked, and the channel goes on with the next. It is tried again whenever the channel connects.",
		Action:      "Raise the limit or mend the dead-letter queue, and then stop and start the channel. Or stop the channel, and remove the message at the broker.",
	})
	return nil
}

// confirm accepts the messages whose puts have become durable.
func (in *inward) confirm() (err error) {
	in.putsMu.Lock()
	finished := in.finished
	in.finished = nil
	in.putsMu.Unlock()
	in.underWay -= len(finished)
	var bytes int64
	finished = slices.DeleteFunc(finished, func(a *arrival) bool {
		err, bytes = cmp.Or(err, a.putErr), bytes+a.size
		return a.putErr != nil
	})
	if len(finished) > 0 {
		in.settle(finished, frame.Accepted)
		in.moved(len(finished), int(bytes))
	}
	return err
}

// finish accepts what has been put, and gives the rest back. A broker counts no failure for that.
func (in *inward) finish() (err error) {
	onTheirWay := in.withdrawCredit()
	for err = in.confirm(); in.underWay > 0; err = cmp.Or(err, in.confirm()) {
		<-in.wake
	}
	in.settle(append(in.left, in.arrivals...), frame.Released)
	in.settle(onTheirWay, frame.Released)
	for _, a := range in.arrivals {
		if a.settled {
			in.rescue(a)
		}
	}
	return err
}

// rescue is for a message that the broker has not kept, though it was asked to.
func (in *inward) rescue(a *arrival) {
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	why := reason.ConnectionBroken.Errorf("the broker sent it settled, and the channel ended before it could be put")
	if err := in.setAside(ctx, a, why); err != nil {
		in.Manager.Report(errlog.Entry{
			ID: "KLQ0732E", Text: fmt.Sprintf("Channel %s lost %s: %s. It could not be dead-lettered: %v", in.Settings.Name, a.msg.Mention(), reason.Text(why), err),
			Explanation: "The broker was asked to keep each message until it was accepted.",
			Action:      "Have the broker send unsettled messages, and have the sender of this one send it again.",
		})
	}
}

func (in *inward) setAside(ctx context.Context, a *arrival, why error) error {
	if a.tooLarge {
		return errors.New("it is too large to be read")
	}
	letter := message.DeadLetter{DestQueue: in.Settings.Bridge.Destination, DestQMgr: in.Manager.Name()}
	return in.deadLetter(&a.msg, letter, why, func(msg *message.Message) error {
		queue, err := in.session.OpenDeadLetterQueue()
		if err != nil {
			return err
		}
		defer queue.Close()
		durable := make(chan error, 1)
		if err := queue.Put(ctx, msg, func(err error) { durable <- err }); err != nil {
			return err
		}
		return <-durable
	})
}
