package server

import (
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/frontend/amqp/frame"
	"github.com/keelq/keelq/internal/model/codec"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/testkit"
)

var (
	released = frame.State{Kind: frame.Released}
	qpidJMS  = &frame.Open{ContainerID: "jms", Properties: codec.Map{pair("product", "QpidJMS")}}
)

func TestNoHeaderFollowsTheQueueExceptFromJMS(t *testing.T) {
	r := newRig(t)
	jms, other := r.peerWith(qpidJMS), r.peer()
	jms.put(jms.producer("Q"), "non-persistent")
	other.put(other.producer("Q"), "persistent")
	jms.close()
	other.close()
	r.powerCut()
	r.holds("Q", "persistent")
}

func TestFaultyTransfers(t *testing.T) {
	r := newRig(t)
	p := r.peer()
	for _, spoil := range []func(*frame.Transfer){
		func(t *frame.Transfer) { t.DeliveryTag = nil },
		func(t *frame.Transfer) { t.DeliveryID.Set = false },
		func(t *frame.Transfer) { t.ReceiverSettleMode = frame.Some(frame.ReceiverSecond) },
	} {
		transfer := p.transfer(p.producer("Q"), text("a"), nil)
		spoil(transfer)
		p.write(transfer)
		p.is(next[*frame.Detach](p).Error, frame.InvalidField, 0)
	}

	first := p.transfer(p.producer("Q"), text("a"), nil)
	first.More = true
	p.write(first, &frame.Transfer{Handle: first.Handle, MessageFormat: 1})
	p.is(next[*frame.Detach](p).Error, frame.InvalidField, 0)

	p.is(p.call(p.transfer(p.producer("Q"), nil, nil), frame.Rejected).Error, frame.NotImplemented, reason.NotSupported)

	// One that can have no outcome is refused before its end.
	foreign := p.transfer(p.producer("Q"), text("a"), nil)
	foreign.More, foreign.Settled, foreign.MessageFormat = true, true, 1
	p.write(foreign)
	p.is(next[*frame.Detach](p).Error, frame.NotImplemented, reason.NotSupported)
	r.holds("Q")
}

func TestRelayNamesTheDeliveryThatItRefuses(t *testing.T) {
	p := newRig(t).peer()
	transfer := p.transfer(p.producer(""), text("no address"), nil)
	transfer.Settled, transfer.DeliveryTag = true, []byte("tag")
	p.write(transfer)
	err := next[*frame.Detach](p).Error
	p.is(err, frame.NotFound, reason.UnknownObject)
	if tag, _ := err.Info.Get("delivery-tag").([]byte); string(tag) != "tag" {
		t.Fatalf("info: %v", err.Info)
	}
}

func TestPutsAreAcceptedOnlyAfterTheSync(t *testing.T) {
	r := newRig(t)
	p := r.peerWith(&frame.Open{ContainerID: "peer", IdleTimeout: 50})
	to := p.producer("Q")
	stalled, resume := testkit.StallSyncs(r.TB, r.Disk, "")
	p.write(p.transfer(to, text("a"), nil))
	<-stalled
	p.write(p.transfer(to, text("b"), nil), p.transfer(to, text("c"), nil))
	p.quiet()
	// This attach waits for the disk, and the whole connection with it.
	p.write(&frame.Attach{Name: "new", Handle: 9, Target: &frame.Target{Address: "NEW"}})
	for range 3 {
		if body := p.read(); body != nil {
			t.Fatalf("got %+v, want a heartbeat", body)
		}
	}
	resume()
	next[*frame.Attach](p)
	if d := next[*frame.Disposition](p); d.First != 0 || d.Last != 2 || d.State.Kind != frame.Accepted {
		t.Fatalf("got %+v, want all three accepted in one frame", d)
	}
	p.close()
	r.powerCut()
	r.holds("Q", "a", "b", "c")
}

func TestGetIsConfirmedOnlyAfterTheSync(t *testing.T) {
	for name, step := range map[string]struct {
		request frame.Body
		reply   func(*peer)
	}{
		"settlement": {nil, func(p *peer) { p.outcome(0, frame.Accepted) }},
		"detach":     {&frame.Detach{Closed: true}, func(p *peer) { next[*frame.Detach](p) }},
		"end":        {&frame.End{}, func(p *peer) { next[*frame.End](p) }},
		"close":      {&frame.Close{}, func(p *peer) { next[*frame.Close](p) }},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.fill("Q", "a")
			p := r.peerWith(&frame.Open{ContainerID: "peer", IdleTimeout: 25})
			p.consumer("Q", 1)
			p.gets("a")
			stalled, resume := testkit.StallSyncs(r.TB, r.Disk, "")
			p.write(&frame.Disposition{Role: frame.Receiver, State: accepted, Settled: step.request != nil})
			if step.request != nil {
				p.write(step.request)
			}
			<-stalled
			for range 3 {
				if body := p.read(); body != nil {
					t.Fatalf("got %+v before the sync", body)
				}
			}
			resume()
			step.reply(p)
			p.Must(p.socket.Close())
			r.powerCut()
			r.holds("Q")
		})
	}
}

func TestPresettledGetIsRemovedBeforeItIsSent(t *testing.T) {
	r := newRig(t)
	r.fill("Q", "a", "b")
	p := r.peer()
	from := p.attach(&frame.Attach{Role: frame.Receiver, SenderSettleMode: frame.SenderSettled, Source: &frame.Source{Address: "Q"}}).Handle
	stalled, resume := testkit.StallSyncs(r.TB, r.Disk, "")
	p.write(p.linkFlow(from, 5, true))
	<-stalled
	p.quiet()
	resume()
	p.gets("a", "b")
	if f := next[*frame.Flow](p); !f.Drain || f.DeliveryCount.Value != 5 {
		t.Fatalf("got %+v", f)
	}
	p.vanish()
	r.holds("Q")
}

func TestRefusalThatCannotBeAnOutcomeDetaches(t *testing.T) {
	r := newRig(t)
	r.Define(object.QLocal, "Q", "MAXDEPTH=0")
	p := r.peer()
	presettled := p.transfer(p.producer("Q"), text("a"), nil)
	presettled.Settled = true
	p.write(presettled)
	p.is(next[*frame.Detach](p).Error, frame.ResourceLimitExceeded, reason.QueueFull)

	to := p.attach(&frame.Attach{Source: &frame.Source{Outcomes: []symbol{frame.OutcomeAccepted}}, Target: &frame.Target{Address: "Q"}}).Handle
	p.write(p.transfer(to, text("a"), nil))
	p.is(next[*frame.Detach](p).Error, frame.ResourceLimitExceeded, reason.QueueFull)
}

func TestWaitingPutsOutliveTheirLink(t *testing.T) {
	r := newRig(t)
	r.Define(object.QLocal, "Q", "MAXDEPTH=1", "FULLWAIT=60000")
	p := r.peer()
	to := p.producer("Q")
	for _, body := range []string{"a", "b", "c"} {
		transfer := p.transfer(to, text(body), nil)
		transfer.Settled = true
		p.write(transfer)
	}
	p.write(&frame.Detach{Handle: to, Closed: true})
	p.quiet()
	r.Define(object.QLocal, "Q", "MAXDEPTH=9")
	if err := next[*frame.Detach](p).Error; err != nil {
		t.Fatal(err)
	}
	r.holds("Q", "a", "b", "c")
}

func TestCreditAndDrain(t *testing.T) {
	r := newRig(t)
	r.fill("Q", "a", "b", "c", "d")
	p := r.peer()
	from := p.consumerOf("", &frame.Source{Address: "Q"})
	first := p.linkFlow(from, 2, false)
	first.DeliveryCount.Set = false
	p.write(first)
	p.gets("a", "b")
	// A flow that crossed those two grants nothing more.
	p.write(first)
	p.quiet()
	p.drain(from, 1, "c")
	p.drain(from, 10, "d")
	p.drain(from, 10)

	p.credit(from, 5)
	p.credit(from, 0)
	p.quiet()
	r.fill("Q", "e")
	p.quiet()
	echo := p.linkFlow(from, 0, false)
	echo.Echo = true
	p.write(echo)
	if f := next[*frame.Flow](p); f.DeliveryCount.Value != 23 || f.LinkCredit.Value != 0 {
		t.Fatalf("got %+v", f)
	}
	p.drain(from, math.MaxInt32, "e")
}

func TestDrainCoversMoreThanOneWrite(t *testing.T) {
	r := newRig(t)
	bodies := slices.Repeat([]string{strings.Repeat("x", 3000)}, 300)
	r.fill("Q", bodies...)
	r.Must(r.Manager.Recovery().Checkpoint(r.ctx))
	p := r.peer()
	p.drain(p.consumerOf("", &frame.Source{Address: "Q"}), 1000, bodies...)
}

func TestSessionWindowAndFrameSize(t *testing.T) {
	r := newRig(t)
	long := strings.Repeat("x", 1200)
	r.fill("Q", long, "b")
	p := r.socket()
	p.window, p.reader = 2, frame.NewReader(p.socket, frame.MinMaxSize)
	p.open(&frame.Open{ContainerID: "peer", MaxFrameSize: frame.MinMaxSize})
	from := p.begin().consumerOf("", &frame.Source{Address: "Q"})
	p.write(p.linkFlow(from, 5, true))
	if first, second := next[*frame.Transfer](p), next[*frame.Transfer](p); !first.More || !second.More {
		t.Fatal("want two parts of the message")
	}
	p.window = 0
	p.quiet()
	p.window = 9
	p.write(p.sessionFlow())
	if next[*frame.Transfer](p).More {
		t.Fatal("want the last part")
	}
	p.gets("b")
	if !next[*frame.Flow](p).Drain {
		t.Fatal("want the drain's answer")
	}
	// A long description is cut to fit.
	p.refusedLink(&frame.Attach{Target: &frame.Target{Address: strings.Repeat("q", 300)}}, frame.InvalidField, reason.ObjectNameError)
}

func TestPartsAreJoinedOrAborted(t *testing.T) {
	r := newRig(t)
	p := r.peer()
	to, whole := p.producer("Q"), text("joined")
	aborted, first := p.transfer(to, whole[:3], nil), p.transfer(to, whole[:3], nil)
	aborted.More, first.More = true, true
	p.write(aborted, &frame.Transfer{Handle: to, Aborted: true}, first, &frame.Transfer{Handle: to, More: true}, &frame.Transfer{Handle: to, Payload: whole[3:]})
	p.outcome(first.DeliveryID.Value, frame.Accepted)
	p.is(p.call(p.transfer(to, whole[:3], nil), frame.Rejected).Error, frame.DecodeError, reason.MessageError)
	r.holds("Q", "joined")
}

func TestDispositionRangeSpansLinks(t *testing.T) {
	r := newRig(t)
	r.fill("A", "a")
	r.fill("B", "b")
	p := r.peer()
	p.consumer("A", 1)
	p.gets("a")
	p.consumer("B", 1)
	p.gets("b")
	p.write(settling(math.MaxUint32-5, 1<<30, accepted), settling(0, 1, released))
	p.close()
	r.holds("A")
	r.holds("B")
}

func TestUnsettledMessagesOfAnEndedLink(t *testing.T) {
	start := func(t *testing.T) (*peer, uint32) {
		r := newRig(t)
		r.fill("Q", "a", "b", "c")
		p := r.peer()
		from := p.consumer("Q", 3)
		p.gets("a", "b", "c")
		return p, from
	}
	t.Run("a late release keeps the count", func(t *testing.T) {
		p, from := start(t)
		p.leave(from, true)
		p.holds("Q", "a", "b", "c")
		p.write(settling(2, 2, released), settling(0, 0, failedDelivery.state()))
		p.quiet()
		p.holds("Q", "a!", "b", "c")
		p.write(&frame.End{})
		next[*frame.End](p)
		p.holds("Q", "a!", "b!", "c")
	})
	t.Run("a lost connection counts", func(t *testing.T) {
		p, _ := start(t)
		p.vanish()
		p.holds("Q", "a!", "b!", "c!")
	})
	t.Run("no default outcome releases", func(t *testing.T) {
		r := newRig(t)
		r.fill("Q", "a")
		p := r.peer()
		p.drain(p.consumerOf("", &frame.Source{Address: "Q"}), 1, "a")
		p.close()
		r.holds("Q", "a")
	})
	t.Run("Qpid JMS closes without releasing its prefetch", func(t *testing.T) {
		r := newRig(t)
		r.fill("Q", "a", "b", "c")
		p := r.peerWith(qpidJMS)
		detached := p.consumer("Q", 0)
		p.drain(detached, 1, "a")
		p.drain(p.consumer("Q", 0), 2, "b", "c")
		p.leave(detached, true)
		p.write(settling(1, 1, failedDelivery.state()))
		p.close()
		r.holds("Q", "a", "b!", "c")
	})
	t.Run("settling with no outcome loses nothing", func(t *testing.T) {
		p, _ := start(t)
		p.write(settling(0, 2, frame.State{}))
		p.quiet()
		p.holds("Q", "a!", "b!", "c!")
	})
}

func TestHandleAndChannelMayBeReusedAtOnce(t *testing.T) {
	r := newRig(t)
	p := r.peer()
	to := p.producer("Q")
	p.write(p.transfer(to, text("a"), nil), &frame.Detach{Handle: to, Closed: true},
		&frame.Attach{Name: "again", Handle: to, Target: &frame.Target{Address: "Q"}},
		p.transfer(to, text("b"), nil), &frame.End{}, &frame.Begin{IncomingWindow: 1})
	p.outcome(0, frame.Accepted)
	next[*frame.Detach](p)
	next[*frame.Attach](p)
	p.outcome(1, frame.Accepted)
	next[*frame.End](p)
	next[*frame.Begin](p)
}

func TestBrowser(t *testing.T) {
	r := newRig(t)
	r.fill("Q", "a", "b")
	p := r.peer()
	for _, mode := range []frame.SenderSettleMode{frame.SenderSettled, frame.SenderUnsettled} {
		reply := p.attach(&frame.Attach{Role: frame.Receiver, SenderSettleMode: mode, Source: &frame.Source{Address: "Q", DistributionMode: frame.DistributionCopy}})
		if reply.Source.DistributionMode != frame.DistributionCopy || reply.SenderSettleMode != mode {
			t.Fatalf("got %+v", reply)
		}
		ids := p.drain(reply.Handle, 9, "a", "b")
		p.write(settling(ids[0], ids[1], accepted))
		p.drain(reply.Handle, 9)
	}
	p.close()
	r.holds("Q", "a", "b")
}

func TestDisabledGets(t *testing.T) {
	r := newRig(t)
	r.fill("Q", "a")
	r.Define(object.QLocal, "Q", "GET=DISABLED")
	p := r.peer()
	p.credit(p.attach(&frame.Attach{Role: frame.Receiver, Source: &frame.Source{Address: "Q"}, Properties: codec.Map{pair(frame.PutTimeProperty, true)}}).Handle, 1)
	p.is(next[*frame.Detach](p).Error, frame.NotAllowed, reason.GetInhibited)
	p.consumer("Q", 1)
	p.quiet()
	r.Define(object.QLocal, "Q", "GET=ENABLED")
	p.gets("a")
}

func TestMessageTooLargeForTheConsumerStays(t *testing.T) {
	r := newRig(t)
	r.fill("Q", strings.Repeat("x", 100))
	p := r.peer()
	p.credit(p.attach(&frame.Attach{Role: frame.Receiver, Source: &frame.Source{Address: "Q"}, MaxMessageSize: 50}).Handle, 1)
	p.is(next[*frame.Detach](p).Error, frame.MessageSizeExceeded, reason.MessageTooBigForQ)
	r.holds("Q", strings.Repeat("x", 100))
}

func TestAffinitySharesGroups(t *testing.T) {
	r := newRig(t)
	p := r.peer()
	to := p.producer("Q")
	for _, body := range []string{"a", "b"} {
		p.call(p.transfer(to, encoded(message.Fields{Body: []byte(body), GroupID: "g"}), nil), frame.Accepted)
	}
	with := func(name any) uint32 {
		return p.attach(&frame.Attach{Role: frame.Receiver, Source: &frame.Source{Address: "Q"}, Properties: codec.Map{pair(frame.AffinityProperty, name)}}).Handle
	}
	p.drain(with("one"), 1, "a")
	p.drain(with("two"), 1)
	p.drain(with([]byte("one")), 1, "b")
}

func TestAJMSResendIsKnownAfterItsOwnConnectionHasGotTheMessage(t *testing.T) {
	r := newRig(t)
	r.Define(object.QLocal, "Q", "DUPWINDOW=600")
	payload := encoded(message.Fields{ID: "a", Body: []byte("once")})
	before := r.peerWith(qpidJMS)
	before.call(before.transfer(before.producer("Q"), payload, nil), frame.Accepted)
	before.close()

	// Failover restores the consumers, and then sends what was not confirmed.
	after := r.peerWith(qpidJMS)
	after.consumer("Q", 1)
	after.gets("once")
	after.call(after.transfer(after.producer("Q"), payload, nil), frame.Accepted)
	if s := r.Queue("Q"); s.Depth != 1 || s.Duplicates != 1 {
		t.Errorf("depth %d, with %d duplicates", s.Depth, s.Duplicates)
	}
}
