package transfer

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"sync"
	"time"

	"github.com/keelq/keelq/internal/base/chans"
	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/base/wire"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/channel"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/storage/record"
)

// receiver has two goroutines. One reads messages and commits them without waiting for the disk, and
// one confirms the commits that are durable.
type receiver struct {
	*conversation
	inlet   *engine.Inlet
	speaker *speaker

	tx *engine.Tx
	// producers are closed with each commit, so that no idle channel keeps a queue in use.
	producers map[destination]*engine.Producer
	// number is that of the last message in tx, which has pending of them.
	number  uint64
	pending int
	told    uint64 // by the speaker

	mu         sync.Mutex
	arrived    uint64
	committing int
	failure    error
	settles    chan struct{} // after each commit
}

// destination is zero for the dead-letter queue.
type destination struct{ qmgr, queue string }

// receive takes no more messages once stopping has ended. It then waits for its commits, unless ctx ends.
func (c *conversation) receive(ctx, stopping context.Context) error {
	defer c.interruptOn(stopping)()
	r := &receiver{conversation: c, producers: map[destination]*engine.Producer{}, settles: make(chan struct{}, 1)}
	if err := r.resume(stopping); err != nil {
		return err
	}
	c.running("RECEIVE")
	r.speaker = c.link.speak(r.confirm)
	defer r.speaker.end()
	err := r.take(ctx, stopping)
	if failure := cmp.Or(r.commit(ctx), r.awaitCommits(ctx)); failure != nil {
		return failed(idCannotPut, failure)
	}
	c.settled = true
	return err
}

func (r *receiver) resume(ctx context.Context) (err error) {
	if _, err := r.link.expect(kindAsk); err != nil {
		return err
	} else if r.inlet, err = r.session.AsChannel(r.Def).OpenInlet(ctx, r.partner); err != nil {
		return failed(idCannotOpen, err)
	} else if err := r.link.send(kindPosition, binary.AppendUvarint(r.inlet.Arrived.Append(nil), r.inlet.Expects)); err != nil {
		return err
	}
	payload, err := r.link.expect(kindBegin)
	if err != nil {
		return err
	}
	in := wire.NewReader(payload)
	base, overruled := record.ReadMark(&in), in.Text()
	if in.End() != nil {
		return garbled("a start that cannot be read")
	} else if overruled != "" {
		r.reportOverruled(overruled)
	}
	r.number, r.told, r.arrived = base.Number, base.Number, base.Number
	return failed(idCannotOpen, r.inlet.Begin(ctx, base, overruled != ""))
}

func (r *receiver) take(ctx, stopping context.Context) error {
	for {
		k, payload, err := r.link.read()
		switch {
		case err != nil:
		case k == kindMessage:
			var msg message.Message
			if msg, err = r.decode(payload); err == nil {
				err = r.deliver(ctx, stopping, &msg)
			}
		case k != kindBatch:
			err = garbled("a frame of kind %d among its messages", k)
		default:
			if last, _ := binary.Uvarint(payload); last != r.number {
				err = garbled("a batch that ends with message %d, after message %d", last, r.number)
			} else {
				err = failed(idCannotPut, r.commit(ctx))
			}
		}
		if err != nil {
			return err
		}
	}
}

// decode checks the content as it would a client's, and takes the partner's word only for what that does not hold.
func (r *receiver) decode(payload []byte) (message.Message, error) {
	in := wire.NewReader(payload)
	meta := message.ReadMeta(&in)
	msg, err := message.Received(in.Take(uint64(in.Len())), meta.PutTime)
	if err = cmp.Or(in.Err(), err); err != nil {
		return msg, garbled("a message that cannot be read: %v", err)
	}
	msg.PutTime, msg.Expiry, msg.DeliverAt, msg.Priority, msg.Persistence = meta.PutTime, meta.Expiry, meta.DeliverAt, meta.Priority, meta.Persistence
	if msg.Expiry != 0 {
		msg.Expiry += r.skew // so that it has as long left as it had there
	}
	return msg, nil
}

// deliver gives the message its place in the transaction, on its queue or else as a dead letter.
func (r *receiver) deliver(ctx, stopping context.Context, msg *message.Message) error {
	why := errNoHeader
	if to, ok := msg.Transmission(); ok {
		var err error
		if why, err = r.put(ctx, stopping, destination{to.QMgr, to.Queue}, msg); why == nil {
			return err
		}
	}
	letter, noLetter := r.letter(msg, "", why)
	if noLetter == nil {
		var err error
		if noLetter, err = r.put(ctx, stopping, destination{}, &letter); err != nil {
			return err
		}
	}
	if noLetter != nil {
		return r.stuck(msg, why, noLetter)
	}
	r.reportLetter(msg, why)
	return nil
}

// maxPause bounds the time between tries of a put. With MRTMR alone, a full queue would run empty meanwhile.
const maxPause = 200 * time.Millisecond

// put tries for as long as MRRTY and MRTMR allow, and then returns the destination's refusal. It waits for room on the
// disk and in the log for ever: no message is to blame for that. err ends the channel.
func (r *receiver) put(ctx, stopping context.Context, to destination, msg *message.Message) (refused, err error) {
	if r.try(engine.NoWait, to, msg) == nil {
		return nil, nil
	}
	// Those before it must not wait too, and may be what is in its way.
	if err := r.commit(ctx); err != nil {
		return nil, failed(idCannotPut, err)
	}
	defer r.Progress.enter(channel.Running, "RECEIVE")
	retry, began, reported := r.settings.MessageRetry, time.Now(), false
	var retried time.Duration // of the wait, the part for which the destination is to blame
	for pause := time.Millisecond; ; pause = min(2*pause, maxPause) {
		tried, blamed := time.Now(), false
		refused = r.try(stopping, to, msg)
		switch code := reason.Of(refused); {
		case refused == nil:
			return nil, nil
		case stopping.Err() != nil || r.session.Err() != nil || code == 0 || code == reason.QMgrNotAvailable:
			return nil, cmp.Or(context.Cause(stopping), failed(idCannotPut, refused))
		case errors.Is(refused, engine.ErrQueueFull) || code == reason.PutInhibited || code == reason.ObjectDamaged:
			if blamed = true; retried.Seconds() >= float64(retry.Count)*retry.Interval.Seconds() {
				return refused, nil
			}
		case code != reason.QueueSpace && code != reason.ResourceProblem && code != reason.SyncpointLimit:
			return refused, nil
		case time.Since(began) >= reportInterval && !reported:
			reported = true
			r.Manager.Report(errlog.Entry{
				ID: "KLQ0702W", Text: "Channel " + r.settings.Name + " is paused until there is room: " + refused.Error(),
				Explanation: "Its messages wait on the transmission queue of " + r.partner + ", in their order.",
			})
		}
		r.Progress.enter(channel.Paused, "MQPUT")
		select {
		case <-time.After(pause):
			if blamed {
				retried += time.Since(tried)
			}
		case <-stopping.Done():
		case <-r.speaker.done:
			return nil, r.speaker.err
		}
	}
}

func (r *receiver) try(ctx context.Context, to destination, msg *message.Message) (err error) {
	p := r.producers[to]
	if p == nil {
		if to == (destination{}) {
			p, err = r.session.OpenDeadLetterQueue()
		} else {
			p, err = r.session.OpenArrival(ctx, to.qmgr, to.queue)
		}
		if err != nil {
			return err
		}
		r.producers[to] = p
	}
	if r.tx == nil {
		r.tx = r.session.Begin()
	}
	if err := r.tx.Put(ctx, p, msg); err != nil {
		p.Close()
		delete(r.producers, to)
		return err
	}
	r.number, r.pending = r.number+1, r.pending+1
	return nil
}

// commit does not wait for the disk. After an error it must not be given more messages.
func (r *receiver) commit(ctx context.Context) error {
	if r.pending == 0 {
		return nil
	}
	for _, p := range r.producers {
		p.Close()
	}
	clear(r.producers)
	number, messages := r.number, r.pending
	r.mu.Lock()
	r.committing++
	r.mu.Unlock()
	err := r.inlet.Commit(ctx, r.tx, number, func(err error) { r.committed(number, messages, err) })
	if r.tx, r.pending = nil, 0; err != nil {
		r.committed(number, messages, err)
	}
	return err
}

// underWay counts those commits, and gives the first failure of any.
func (r *receiver) underWay() (committing int, failure error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.committing, r.failure
}

func (r *receiver) committed(number uint64, messages int, err error) {
	r.mu.Lock()
	if r.committing, r.failure = r.committing-1, cmp.Or(r.failure, err); err == nil {
		r.arrived = max(r.arrived, number)
		r.Progress.countBatch(messages)
	}
	r.mu.Unlock()
	chans.Signal(r.speaker.wake)
	chans.Signal(r.settles)
}

func (r *receiver) awaitCommits(ctx context.Context) error {
	for {
		if committing, failure := r.underWay(); committing == 0 || failure != nil {
			return failure
		}
		select {
		case <-r.settles:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (r *receiver) confirm() {
	r.mu.Lock()
	arrived := r.arrived
	r.mu.Unlock()
	if arrived > r.told {
		r.told = arrived
		r.link.write(kindArrived, binary.AppendUvarint(nil, arrived))
	}
}
