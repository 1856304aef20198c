package bench

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keelq/keelq/internal/base/chans"
	"github.com/keelq/keelq/internal/base/reason"
)

const (
	// drainers empty the queue after Put. Embedded, they share their syncs.
	drainers = 16
	// closeTimeout bounds the closing of all of a run's connections.
	closeTimeout = 5 * time.Second
)

// trial is the state of one Run.
type trial struct {
	Plan
	broker Broker
	// ctx ends at the first failure, or once every message is accounted for.
	ctx  context.Context
	fail context.CancelCauseFunc

	began             time.Time
	seed              uint32
	requests, replies *ledger
	times             latencies
	answered          []chan struct{} // for each requester
	lead              chan struct{}   // has an element for each publication that the subscribers are behind
	sent              atomic.Uint64   // counts a publication once for each subscriber
	verified          atomic.Uint64
	finished          atomic.Uint64 // acknowledged, at the end of their way; <= sent
	progress          atomic.Uint64 // rises with anything that the broker does

	consumers sync.WaitGroup
	closers   []func(context.Context)
}

// Run measures one workload on empty queues, then receives what is left, and fails
// unless every message came once and intact. The end of ctx cuts only the
// sending short, so that the queues are left empty.
func Run(ctx context.Context, b Broker, q Queues, p Plan) (Result, error) {
	r := &trial{Plan: p, broker: b, began: time.Now()}
	r.seed, r.lead = rand.Uint32(), make(chan struct{}, fanOutLead)
	r.requests, r.replies = r.newLedger(), r.newLedger()
	for range p.Clients {
		r.answered = append(r.answered, make(chan struct{}, 1))
	}
	r.ctx, r.fail = context.WithCancelCause(context.WithoutCancel(ctx))
	defer r.close()
	r.consumers.Go(r.watch)

	rate, err := r.measure(ctx, q)
	if err != nil {
		r.fail(err)
		return Result{}, fmt.Errorf("%s %d: %w", p.Workload, p.Clients, context.Cause(r.ctx))
	}
	return Result{p.Workload, p.Clients, r.verified.Load(), rate}, context.Cause(ctx)
}

func (r *trial) newLedger() *ledger {
	return &ledger{seed: r.seed, size: r.Size, seen: make([][]uint64, r.Clients)}
}

// connect starts the consumers, and returns the senders.
func (r *trial) connect(q Queues) (senders []Sender, err error) {
	if r.Workload == FanOut {
		return r.connectToTopic(q.Requests)
	}
	senders = make([]Sender, r.Clients)
	for i := range senders {
		if senders[i], err = r.sender(q.Requests); err != nil {
			return nil, err
		}
		if err := r.startConsumers(q); err != nil {
			return nil, err
		}
	}
	return senders, nil
}

func (r *trial) connectToTopic(topic string) ([]Sender, error) {
	topics, ok := r.broker.(Topics)
	if !ok {
		return nil, errors.New("this broker has no topics; choose another workload")
	}
	for range r.Clients {
		subscriber, err := topics.Subscriber(r.ctx, topic, r.prefetch())
		if err != nil {
			return nil, err
		}
		r.consumeFrom(subscriber, r.newLedger(), nil)
	}
	publisher, err := topics.Publisher(r.ctx, topic)
	if err != nil {
		return nil, err
	}
	r.closers = append(r.closers, publisher.Close)
	return []Sender{publisher}, nil
}

func (r *trial) measure(interrupt context.Context, q Queues) (rate Rate, err error) {
	senders, err := r.connect(q)
	if err != nil {
		return rate, err
	}

	stop := func() {}
	if r.Observe != nil {
		stop = r.Observe()
	}
	start := time.Now()
	timed, cancel := context.WithTimeout(interrupt, r.Duration)
	defer cancel()
	var producers sync.WaitGroup
	for i, s := range senders {
		producers.Go(func() {
			if r.Workload == Put && r.PerSecond > 0 {
				r.produceOnSchedule(interrupt, start, i, s)
			} else if err := r.produce(timed, i, s); err != nil {
				r.fail(err)
			}
		})
	}
	producers.Wait()
	if r.Workload != Put {
		// The clock runs on, since a broker may serve its senders before its consumers.
		r.awaitArrivals()
	}
	rate = r.times.rate(time.Since(start))
	stop()

	if r.Workload == Put {
		for range drainers {
			if err := r.consume(q.Requests, r.requests, nil); err != nil {
				return rate, err
			}
		}
		r.awaitArrivals()
	}
	return rate, context.Cause(r.ctx)
}

func (r *trial) awaitArrivals() {
	for r.finished.Load() < r.sent.Load() && r.ctx.Err() == nil {
		time.Sleep(time.Millisecond)
	}
}

// startConsumers starts those that go with one sender.
func (r *trial) startConsumers(q Queues) error {
	switch r.Workload {
	case Put:
		return nil
	case RequestReply:
		replier, err := r.sender(q.Replies)
		if err != nil {
			return err
		}
		if err := r.consume(q.Requests, r.requests, replier); err != nil {
			return err
		}
		return r.consume(q.Replies, r.replies, nil)
	}
	return r.consume(q.Requests, r.requests, nil)
}

func (r *trial) sender(queue string) (Sender, error) {
	s, err := r.broker.Sender(r.ctx, queue)
	if err == nil {
		r.closers = append(r.closers, s.Close)
		r.progress.Add(1)
	}
	return s, err
}

// produce sends until timed ends, and waits for all its confirmations.
func (r *trial) produce(timed context.Context, id int, s Sender) error {
	type slot struct {
		blank
		sent    time.Duration
		confirm Step
	}
	window := make([]slot, 1)
	if r.Workload == Stream {
		window = make([]slot, StreamWindow)
	}
	for i := range window {
		window[i].blank = r.requests.newBlank()
	}
	width, copies := uint64(len(window)), uint64(1)
	if r.Workload == FanOut {
		copies = uint64(r.Clients)
	}
	for next, confirmed := uint64(0), uint64(0); ; {
		if next-confirmed < width && (next == 0 || r.wantsMore(timed, next)) {
			m := &window[next%width]
			m.sent = time.Since(r.began)
			m.seal(stamp{id, next, m.sent})
			r.sent.Add(copies)
			var err error
			if m.confirm, err = s.Send(r.ctx, m.body); err != nil {
				return err
			}
			next++
			continue
		}
		if confirmed == next {
			return nil
		}
		m := &window[confirmed%width]
		if err := m.confirm(r.ctx); err != nil {
			return err
		}
		confirmed++
		r.progress.Add(1)
		switch r.Workload {
		case Put:
			r.count(m.sent)
		case RequestReply:
			select {
			case <-r.answered[id]:
			case <-r.ctx.Done():
				return r.ctx.Err()
			}
		case FanOut:
			select {
			case r.lead <- struct{}{}:
			case <-r.ctx.Done():
				return r.ctx.Err()
			}
		}
	}
}

func (r *trial) count(sent time.Duration) { r.times.add(time.Since(r.began) - sent) }

func (r *trial) wantsMore(timed context.Context, sent uint64) bool {
	finished := r.finished.Load()
	backlog := (r.sent.Load() - finished) * uint64(r.Size)
	return timed.Err() == nil && backlog < maxBacklog && (r.Messages == 0 || sent < r.Messages)
}

// consume starts a consumer. With a replier, it sends each message on.
func (r *trial) consume(queue string, l *ledger, replier Sender) error {
	receiver, err := r.broker.Receiver(r.ctx, queue, r.prefetch())
	if err == nil {
		r.consumeFrom(receiver, l, replier)
	}
	return err
}

func (r *trial) consumeFrom(receiver Receiver, l *ledger, replier Sender) {
	r.closers = append(r.closers, receiver.Close)
	r.consumers.Go(func() {
		for r.ctx.Err() == nil {
			if err := r.receive(receiver, l, replier); err != nil {
				r.fail(err)
			}
		}
	})
}

func (r *trial) receive(receiver Receiver, l *ledger, replier Sender) error {
	body, acknowledge, err := receiver.Receive(r.ctx)
	if err != nil {
		return err
	}
	s, err := l.admit(body)
	if err != nil {
		return err
	}
	r.verified.Add(1)
	if replier == nil && r.Workload != Put {
		r.count(s.sent)
	}
	// This comes before the reply, whose arrival may end the run.
	if err := acknowledge(r.ctx); err != nil {
		return err
	}
	r.progress.Add(1)
	if replier != nil {
		confirm, err := replier.Send(r.ctx, body)
		if err != nil {
			return err
		}
		return confirm(r.ctx)
	}
	switch finished := r.finished.Add(1); {
	case r.Workload == RequestReply:
		r.answered[s.sender] <- struct{}{}
	case r.Workload == FanOut && finished%uint64(r.Clients) == 0:
		select {
		case <-r.lead:
		case <-r.ctx.Done():
		}
	}
	return nil
}

// watch fails a run that has come to a halt, which is also how a lost message shows.
func (r *trial) watch() {
	for {
		before := r.progress.Load()
		if chans.Wait(r.ctx.Done(), StallTimeout) {
			return
		}
		if r.progress.Load() == before {
			r.fail(reason.ResourceProblem.Errorf("the broker has done nothing for %s, and %d of %d messages have not arrived; see its log",
				StallTimeout, r.sent.Load()-r.finished.Load(), r.sent.Load()))
		}
	}
}

func (r *trial) close() {
	r.fail(nil)
	r.consumers.Wait()
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	var closing sync.WaitGroup
	for _, closeOne := range r.closers {
		closing.Go(func() { closeOne(ctx) })
	}
	closing.Wait()
}
