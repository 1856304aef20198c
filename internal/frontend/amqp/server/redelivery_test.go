package server

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/frontend/amqp/frame"
	"github.com/keelq/keelq/internal/model/codec"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/testkit"
)

func (r *rig) withBackoutQueue(queue string, threshold int) {
	r.Define(object.QLocal, "BAD")
	r.Define(object.QLocal, queue, fmt.Sprint("BOTHRESH=", threshold), "BOQNAME=BAD")
}

func TestOnlyTheMessageThatKillsItsConsumerMoves(t *testing.T) {
	r := newRig(t)
	r.withBackoutQueue("Q", 3)
	bodies := make([]string, 1000)
	for i := range bodies {
		bodies[i] = fmt.Sprint(i)
	}
	r.fill("Q", bodies...)
	p := r.peer()
	p.consumer("Q", 1000)
	p.gets(bodies...)
	p.vanish() // before its acceptances of 0 and 1 have left

	for earlier, poison := range []string{"2!", "2!", "2!!"} {
		p = r.peer()
		p.consumer("Q", 1000)
		for i := 0; i < 2 && earlier == 0; i++ {
			id := p.gets(bodies[i] + "!")[0]
			p.quiet()
			p.write(settling(id, id, accepted))
		}
		p.gets(poison)
		p.quiet()
		p.vanish()
	}
	testkit.Eventually(r.TB, "it has moved", func() bool { return r.Queue("BAD").Depth > 0 })
	r.holds("BAD", "2")
	r.holds("Q", bodies[3:]...)

	p = r.peer()
	p.consumer("Q", 1000)
	for _, body := range bodies[3:] {
		p.gets(body + "!")
	}
}

func TestDefaultOutcomeIsHonoured(t *testing.T) {
	endings := map[string]func(w *worker, from uint32, ids []uint32){
		"loss":  func(w *worker, _ uint32, _ []uint32) { w.vanish() },
		"close": func(w *worker, _ uint32, _ []uint32) { w.close() },
		"detach": func(w *worker, from uint32, _ []uint32) {
			w.leave(from, false)
			w.close()
		},
		"rollback": func(w *worker, _ uint32, ids []uint32) {
			tx := w.declare()
			w.acceptIn(tx, ids[0], true)
			w.write(settling(ids[1], ids[1], frame.State{Kind: frame.Released, Transactional: true, TxnID: tx}))
			w.rollback(tx)
			w.close()
		},
		"loss in a transaction": func(w *worker, _ uint32, ids []uint32) {
			w.acceptIn(w.declare(), ids[0], true)
			w.quiet()
			w.vanish()
		},
	}
	for _, c := range []struct {
		outcome     frame.State
		left, moved []string
	}{
		{released, []string{"a", "b", "c"}, nil},
		{frame.State{Kind: frame.Modified}, []string{"a", "b", "c"}, nil},
		{failedDelivery.state(), []string{"a!", "b!", "c"}, nil},
		{frame.State{Kind: frame.Rejected}, []string{"c"}, []string{"a", "b"}},
		{accepted, []string{"c"}, nil},
	} {
		for name, end := range endings {
			t.Run(fmt.Sprint(c.outcome.Kind, "/", c.outcome.DeliveryFailed, "/", name), func(t *testing.T) {
				w := newWorker(t)
				w.withBackoutQueue("IN", 0)
				from := w.consumerOf("", &frame.Source{Address: "IN", DefaultOutcome: c.outcome})
				end(w, from, w.drain(from, 2, "a", "b"))
				w.holds("IN", c.left...)
				w.holds("BAD", c.moved...)
			})
		}
	}
}

func TestWhatWasOutAtACrashIsRedelivered(t *testing.T) {
	r := newRig(t)
	r.withBackoutQueue("Q", 1)
	r.fill("Q", "a")
	r.fill("IDLE", "untouched")
	if header := r.receive(r.receiver(r.session(), "Q", nil), "a").Header; !header.FirstAcquirer {
		t.Errorf("got %+v for a first delivery", header)
	}
	r.powerCut()
	r.fill("Q", "b")
	r.holds("Q", "a", "b")
	s := r.session()
	from := r.receiver(s, "Q", &amqp.ReceiverOptions{Credit: 2})
	if header := r.receive(from, "a!").Header; header.FirstAcquirer {
		t.Errorf("got %+v for a redelivery", header)
	}
	r.receive(from, "b")
	r.receive(r.receiver(s, "IDLE", nil), "untouched")
}

func TestAStalledBackoutDoesNotHoldUpTheConnection(t *testing.T) {
	r := newRig(t)
	r.fill("Q", "a")
	p := r.peer()
	from := p.consumer("Q", 0)
	id := p.drain(from, 1, "a")[0]
	stalled, resume := testkit.StallSyncs(r.TB, r.Disk, "")
	p.write(settling(id, id, failedDelivery.state()), p.linkFlow(from, 1, false))
	<-stalled
	p.quiet()
	resume()
	p.gets("a!")
}

func TestHeaderThatDoesNotSayFollowsTheQueue(t *testing.T) {
	r := newRig(t)
	r.Define(object.QLocal, "Q", "DEFPRTY=7")
	header := func(fields ...any) []byte {
		b, err := codec.AppendAny(nil, codec.Described{Descriptor: uint64(codec.DescHeader), Value: append([]any{}, fields...)})
		r.Must(err)
		return b
	}
	p, jms := r.peer(), r.peerWith(qpidJMS)
	for _, c := range []struct {
		from       *peer
		queue      string
		header     []byte
		persistent bool
		priority   uint8
	}{
		{p, "Q", nil, true, 7},
		{p, "Q", header(), true, 7},
		{p, "Q", header(nil, uint8(2), uint32(60_000)), true, 2},
		{p, "Q", header(true), true, 7},
		{p, "Q", header(false), false, 7},
		{p, "PLAIN", nil, true, 0},
		{p, "PLAIN", header(), true, 4},
		{jms, "Q", nil, false, 4},
		{jms, "Q", header(nil, uint8(2)), false, 2},
		{jms, "Q", header(nil, nil, uint32(60_000)), false, 4},
		{jms, "Q", header(true), true, 4},
	} {
		c.from.call(c.from.transfer(c.from.producer(c.queue), append(c.header, text("a")...), nil), frame.Accepted)
		from := r.receiver(r.session(), c.queue, nil)
		msg := r.receive(from, "a")
		if msg.Header.Durable != c.persistent || msg.Header.Priority != c.priority {
			t.Errorf("header %x to %s gave %+v, want %v and %d", c.header, c.queue, msg.Header, c.persistent, c.priority)
		}
		r.Must(from.AcceptMessage(r.ctx, msg))
		r.Must(from.Close(r.ctx))
	}
}

func TestAttachIsAnsweredWithWhatIsKept(t *testing.T) {
	p := newRig(t).peer()
	for _, asked := range []frame.Source{
		{Address: "topic://t", ExpiryPolicy: frame.ExpiryNever},
		{Address: "topic://t", ExpiryPolicy: "connection-close", Timeout: 600},
		{Address: "topic://t", Durable: frame.DurableUnsettledState, Timeout: 600},
		{Address: "Q", Durable: frame.DurableConfiguration, ExpiryPolicy: frame.ExpiryNever},
	} {
		asked.Capabilities, asked.Outcomes = []symbol{"unheard-of"}, []symbol{frame.OutcomeAccepted, "unheard-of"}
		got := p.attach(&frame.Attach{Role: frame.Receiver, Source: &asked}).Source
		if got.Durable != frame.DurableNone || got.ExpiryPolicy != frame.ExpiryLinkDetach || got.Timeout != 0 || len(got.Capabilities) != 0 || len(got.Outcomes) != 1 {
			t.Errorf("asked for %+v, and got %+v", asked, got)
		}
	}
	if got := p.attach(&frame.Attach{Role: frame.Receiver, Source: durable("t")}).Source; got.Durable == frame.DurableNone || got.ExpiryPolicy != frame.ExpiryNever {
		t.Errorf("got %+v for a durable subscription", got)
	}
	if got := p.attach(&frame.Attach{Target: &frame.Target{Dynamic: true, ExpiryPolicy: frame.ExpiryNever, Timeout: 9}}).Target; got.ExpiryPolicy != frame.ExpiryLinkDetach || got.Timeout != 0 {
		t.Errorf("got %+v for a temporary queue", got)
	}
}

func TestAttachRefusesWhatItWouldNotDo(t *testing.T) {
	p := newRig(t).peer()
	headers, err := codec.AppendAny(nil, codec.Described{Descriptor: symbol("apache.org:legacy-amqp-headers-binding:map"), Value: codec.Map{}})
	p.Must(err)
	for _, source := range []*frame.Source{
		{Address: "Q", Filters: []frame.Filter{{Name: "headers", Raw: headers}}},
		{Address: "Q", DistributionMode: "round-robin"},
		{Address: "Q", DefaultOutcome: modified(pair("note", "x"))},
		{Dynamic: true, DynamicNodeProperties: frame.LifetimePolicy(codec.DescDeleteOnNoMessages).Properties()},
	} {
		p.refusedLink(&frame.Attach{Role: frame.Receiver, Source: source}, frame.NotImplemented, reason.NotSupported)
	}
}

func TestOutcomesAfterADetach(t *testing.T) {
	for _, closed := range []bool{false, true} {
		r := newRig(t)
		r.withBackoutQueue("Q", 0)
		r.fill("Q", "a", "b", "c")
		p := r.peer()
		from := p.consumer("Q", 0)
		ids := p.drain(from, 3, "a", "b", "c")
		p.leave(from, closed)
		if other := r.peer(); !closed {
			other.drain(other.consumer("Q", 0), 9)
		}
		p.write(&frame.Disposition{Role: frame.Receiver, First: ids[0], Last: ids[0], State: accepted})
		p.outcome(ids[0], frame.Accepted)
		p.write(settling(ids[1], ids[1], frame.State{Kind: frame.Rejected}), settling(ids[2], ids[2], released))
		p.close()
		r.holds("Q", "c")
		r.holds("BAD", "b")
	}
}

func TestADetachedLinkKeepsItsMessagesOnlyForAWhile(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.fill("Q", "a")
	p, other := r.peer(), r.peer()
	from := p.consumer("Q", 1)
	p.gets("a")
	p.leave(from, false)
	other.consumer("Q", 1)
	other.gets("a")
}

func TestDurableLinkIsStolen(t *testing.T) {
	exclusive := &frame.Source{Address: "Q", Durable: frame.DurableUnsettledState, ExpiryPolicy: frame.ExpiryNever}
	for address, source := range map[string]*frame.Source{"topic://t": durable("t"), "topic://shared": durable("shared", capShared), "Q": exclusive} {
		r := newRig(t)
		r.Define(object.QLocal, "Q", "DEFSOPT=EXCL")
		old := r.peer()
		from := old.consumerOf("link", source)
		old.put(old.producer(address), "a", "b")
		old.drain(from, 1, "a")

		renewed := r.peer()
		ids := renewed.drain(renewed.consumerOf("link", source), 9, "a!", "b")
		detach := next[*frame.Detach](old)
		if old.is(detach.Error, frame.LinkStolen, reason.SubscriptionInUse); !detach.Closed || !strings.Contains(detach.Error.Description, "opened it again") {
			t.Errorf("got %+v, %v; want a closed link, and why", detach, detach.Error)
		}
		old.write(&frame.Detach{Handle: from, Closed: true})
		old.close()

		renewed.write(settling(ids[0], ids[1], accepted))
		renewed.put(renewed.producer(address), "c")
		renewed.drain(0, 9, "c")
	}
}

func TestAnotherClientDoesNotStealALink(t *testing.T) {
	r := newRig(t)
	r.Define(object.QLocal, "Q", "DEFSOPT=EXCL")
	source := &frame.Source{Address: "Q", Durable: frame.DurableUnsettledState}
	r.peer().consumerOf("link", source)
	r.peerWith(&frame.Open{ContainerID: "other"}).refusedLink(&frame.Attach{Name: "link", Role: frame.Receiver, Source: source}, frame.ResourceLocked, reason.ObjectInUse)
}

func modified(annotations ...codec.Pair) frame.State {
	return frame.State{Kind: frame.Modified, Annotations: annotations}
}

func TestModifiedOutcomeHoldsAMessage(t *testing.T) {
	hour := time.Now().Add(time.Hour)
	for _, annotation := range []codec.Pair{
		pair(message.DeliveryTimeAnnotation, hour), pair(message.DeliveryTimeAnnotation, hour.UnixMilli()),
		pair(message.DeliveryTimeAnnotation, float64(hour.UnixMilli())), pair("x-opt-delivery-delay", int32(3_600_000)),
	} {
		r := newRig(t)
		r.fill("Q", "a", "b")
		p := r.peer()
		from := p.consumer("Q", 0)
		id := p.drain(from, 1, "a")[0]
		p.write(&frame.Disposition{Role: frame.Receiver, First: id, Last: id, State: modified(annotation)})
		p.outcome(id, frame.Modified)
		r.powerCut()
		if r.holds("Q", "b"); r.Queue("Q").Depth != 2 {
			t.Fatalf("after %v: %+v", annotation, r.Queue("Q"))
		}
	}
}

func TestDelayedRetriesReachTheThreshold(t *testing.T) {
	r := newRig(t)
	r.withBackoutQueue("Q", 3)
	r.fill("Q", "a")
	from := r.receiver(r.session(), "Q", nil)
	var due time.Time
	for attempt, want := range []string{"a", "a!", "a!!"} {
		msg := r.receive(from, want)
		if tried, _ := msg.Annotations["tried"].([]any); len(tried) != attempt || time.Now().Before(due) {
			t.Fatalf("attempt %d came %v early, with %v", attempt, time.Until(due), msg.Annotations)
		}
		due = time.Now().Add(30 * time.Millisecond).Truncate(time.Millisecond)
		notes := amqp.Annotations{message.DeliveryTimeAnnotation: due, "tried": slices.Repeat([]any{"here"}, attempt+1)}
		r.Must(from.ModifyMessage(r.ctx, msg, &amqp.ModifyMessageOptions{DeliveryFailed: true, Annotations: notes}))
	}
	testkit.Eventually(r.TB, "it has moved", func() bool { return r.Queue("BAD").Depth == 1 })
	r.holds("Q")
}

func TestModifiedOutcomeThatCannotBeAppliedDetaches(t *testing.T) {
	r := newRig(t)
	r.fill("Q", "a")
	p := r.peer()
	notHere := modified(pair("note", "x"))
	notHere.UndeliverableHere = true
	for code, state := range map[reason.Code]frame.State{
		reason.OptionsError: modified(pair(message.DeliveryTimeAnnotation, "tomorrow")),
		reason.NotSupported: notHere,
	} {
		id := p.drain(p.consumer("Q", 0), 1, "a")[0]
		p.write(settling(id, id, state))
		p.is(next[*frame.Detach](p).Error, conditions[code], code)
	}
	r.holds("Q", "a")
}

func TestModifiedOutcomeCannotChangeWhereAMessageGoes(t *testing.T) {
	r := newRig(t)
	r.fill("Q", "a")
	p := r.peer()
	plain := testkit.Must(message.Build(&message.Fields{}))
	letter := plain.AsDeadLetter(message.DeadLetter{Source: "SUB", Subscription: true})
	for _, m := range []message.Message{letter, letter.AsDeadLetter(message.DeadLetter{}), plain.WithTransmission(message.Transmission{Queue: "A", QMgr: "B", Hops: 1})} {
		for name := range testkit.Must(m.Fields()).Annotations {
			id := p.drain(p.consumer("Q", 0), 1, "a")[0]
			p.write(settling(id, id, modified(pair(codec.Symbol(name), "SECRET"))))
			p.is(next[*frame.Detach](p).Error, conditions[reason.NotAuthorized], reason.NotAuthorized)
		}
	}
	r.holds("Q", "a")
}

func TestDeliveryDelayOfAPut(t *testing.T) {
	r := newRig(t)
	p := r.peer()
	delayed := func(by any) []byte {
		return encoded(message.Fields{Body: []byte("a"), Annotations: map[string]any{"x-opt-delivery-delay": by}})
	}
	to := p.producer("Q")
	p.call(p.transfer(to, delayed(3_600_000), nil), frame.Accepted)
	p.is(p.call(p.transfer(to, delayed("long"), nil), frame.Rejected).Error, frame.InvalidField, reason.OptionsError)
	if s := r.Queue("Q"); s.Depth != 1 || s.Available != 0 {
		t.Fatalf("got %+v", s)
	}
}
