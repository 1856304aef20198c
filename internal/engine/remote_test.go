package engine_test

import (
	"bytes"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/auth"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

// twoSites runs a test on QM1 and QM2, each with a transmission queue for the other. QM1's FAR is QM2's IN.
func twoSites(t *testing.T, test func(one, two *rig)) {
	synctest.Test(t, func(t *testing.T) {
		one, two := newRig(t), newRig(t, func(c *engine.Config) { c.Name = "QM2" })
		one.defineFar()
		two.Define(object.QLocal, "QM1", "USAGE=XMITQ")
		two.Define(object.QLocal, "IN")
		test(one, two)
	})
}

func (r *rig) defineFar() {
	r.Define(object.QLocal, "QM2", "USAGE=XMITQ")
	r.Define(object.QRemote, "FAR", "RNAME=IN", "RQMNAME=QM2")
}

// carry does a channel's work until the transmission queue is empty, or a message is refused.
func (r *rig) carry(to *rig) error {
	r.Helper()
	for {
		d, m, err := enginetest.Next(r.Session, to.Config.Name, engine.ConsumerOptions{})
		if errors.Is(err, enginetest.ErrEmpty) {
			return nil
		}
		r.Must(err)
		r.Must(enginetest.Ack(r.Session, d))
		header, _ := m.Transmission()
		p, err := to.Session.OpenArrival(r.Context(), header.QMgr, header.Queue)
		if err != nil {
			return err
		}
		err = enginetest.Send(p, &m)
		if p.Close(); err != nil {
			return err
		}
	}
}

// consumeOne gets the next message for good.
func (r *rig) consumeOne(queue string) message.Message {
	r.Helper()
	d, m, err := enginetest.Next(r.Session, queue, engine.ConsumerOptions{})
	r.Must(err)
	r.Must(enginetest.Ack(r.Session, d))
	return m
}

// leaves checks the header of the next message, and removes it.
func (r *rig) leaves(xmitQ, queue, qmgr string, hops int) message.Message {
	r.Helper()
	m := r.consumeOne(xmitQ)
	if got, _ := m.Transmission(); got != (message.Transmission{Queue: queue, QMgr: qmgr, Hops: hops}) {
		r.Fatalf("the header on %s is %+v, want %s on %s after %d hops", xmitQ, got, queue, qmgr, hops)
	}
	return m
}

func forged(body string) *message.Message {
	return new(enginetest.Text(body).WithTransmission(message.Transmission{Queue: "SECRET", QMgr: "QM7", Hops: 9}))
}

func TestAMessageCrossesUnchanged(t *testing.T) {
	for _, size := range []int{10, 70 << 10} { // the larger is copied without the lock
		twoSites(t, func(one, two *rig) {
			now := time.Now().UnixMilli()
			sent := enginetest.Build(message.Fields{
				ID: "id", CorrelationID: "c", GroupID: "g", AbsoluteExpiry: now + 60_000, Body: make([]byte, size),
				Properties: map[string]any{"a": "b"}, Annotations: map[string]any{"x-own": true},
			}, priority(7))
			two.Define(object.QLocal, "IN", "DEFPRTY=2", "DEFPSIST=NO")
			one.Must(enginetest.Put(one.Session, "FAR", sent))
			one.Crash()
			time.Sleep(time.Second)
			one.Must(one.carry(two))
			got, want := two.consumeOne("IN"), sent.Meta
			want.PutTime, want.Persistence, want.Receipt = now, message.Persistent, got.Receipt
			if got.Redelivered = false; !bytes.Equal(got.Content, sent.Content) || got.Meta != want {
				t.Errorf("%+v arrived as %+v", want, got.Meta)
			}
		})
	}
}

func TestAReplyFindsItsWayBack(t *testing.T) {
	twoSites(t, func(one, two *rig) {
		replies := testkit.Must(one.Session.CreateTemporaryQueue())
		one.Must(enginetest.Put(one.Session, "FAR", enginetest.Build(message.Fields{ReplyTo: replies})))
		one.Must(one.carry(two))
		request := two.consumeOne("IN")
		two.Put(request.ReplyTo(), "reply")
		two.Must(two.carry(one))
		one.Holds(replies, "reply")

		one.Must(enginetest.Put(one.Session, "LOCAL", enginetest.Build(message.Fields{ReplyTo: replies})))
		if stayed := one.consumeOne("LOCAL"); stayed.ReplyTo() != replies {
			t.Errorf("a message that stayed has the reply-to %s", stayed.ReplyTo())
		}
	})
}

func TestEveryObjectOfThePathHasItsSay(t *testing.T) {
	bubble(t, func(r *rig) {
		r.Define(object.QLocal, "XQ", "USAGE=XMITQ", "DEFPRTY=1", "CAPEXPRY=900")
		r.Define(object.QRemote, "HQ", "RQMNAME=QM2", "XMITQ=XQ", "DEFPRTY=2", "CAPEXPRY=50")
		r.Define(object.QRemote, "FAR", "RNAME=IN", "RQMNAME=HQ", "DEFPRTY=3", "DEFPSIST=NO", "CAPEXPRY=700")
		r.Define(object.QAlias, "NEAR", "TARGET=FAR", "DEFPRTY=4")
		for to, wantPriority := range map[string]uint8{"NEAR": 4, "FAR": 3, "queue://HQ/IN": 2, "queue://HQ/IN?priority=8": 8} {
			r.Put(to, "m")
			m := r.leaves("XQ", "IN", "QM2", 0)
			if m.Priority != wantPriority || m.Expiry != m.PutTime+5000 || (m.Persistence == message.NonPersistent) != (to == "FAR") {
				t.Errorf("%s: %+v", to, m.Meta)
			}
		}
		p := testkit.Must(r.Session.OpenProducer(r.Context(), "NEAR"))
		for _, name := range []string{"NEAR", "FAR", "HQ", "XQ"} {
			kind := r.Object(object.QLocal, name).Kind
			r.Define(kind, name, "PUT=DISABLED")
			err := enginetest.Send(p, enginetest.Text("m"))
			r.WantReason(err, reason.PutInhibited)
			testkit.WantError(t, err, "puts to "+name)
			r.Define(kind, name, "PUT=ENABLED")
		}
		for _, from := range []string{"NEAR", "FAR", "queue://HQ/IN"} {
			_, err := r.Session.OpenConsumer(r.Context(), from, engine.ConsumerOptions{Browse: from == "FAR"})
			r.WantReason(err, reason.NotValidForType)
		}
	})
}

func TestAnOpenProducerFollowsItsRoute(t *testing.T) {
	bubble(t, func(r *rig) {
		r.defineFar()
		p := testkit.Must(r.Session.OpenProducer(r.Context(), "FAR"))
		send := func() error { return enginetest.Send(p, enginetest.Text("m")) }
		r.Define(object.QRemote, "FAR", "RNAME=NEW", "XMITQ=OTHER")
		r.WantReason(send(), reason.UnknownXmitQ)
		r.Define(object.QLocal, "OTHER", "USAGE=XMITQ")
		r.Must(send())
		r.leaves("OTHER", "NEW", "QM2", 0)
		if before, after := r.Queue("QM2").Putters, r.Queue("OTHER").Putters; before != 0 || after != 1 {
			t.Errorf("the transmission queues have %d and %d producers", before, after)
		}
		r.Define(object.QLocal, "OTHER", "USAGE=NORMAL")
		r.WantReason(send(), reason.XmitQUsageError)
		r.Must(r.Delete(r.Context(), object.QRemote, "FAR", false))
		r.WantReason(send(), reason.UnknownObject)
		r.Define(object.QLocal, "FAR")
		r.Must(send())
		r.leaves("FAR", "", "", 0)
		if p.Close(); r.Queue("OTHER").Depth != 0 || r.Queue("OTHER").Putters+r.Queue("FAR").Putters != 0 {
			t.Errorf("OTHER is left as %+v", r.Queue("OTHER"))
		}
	})
}

func TestACircleEndsAtTheHopLimit(t *testing.T) {
	for name, arrange := range map[string]func(one, two *rig){
		"remote queues": func(_, two *rig) {
			two.Must(two.Delete(two.Context(), object.QLocal, "IN", false))
			two.Define(object.QRemote, "IN", "RNAME=FAR", "RQMNAME=QM1")
		},
		"streaming queues": func(_, two *rig) {
			two.Define(object.QRemote, "BACK", "RNAME=FAR", "RQMNAME=QM1")
			two.Define(object.QLocal, "IN", "STREAMQ=BACK", "STRMQOS=MUSTDUP")
		},
		"subscriptions": func(one, two *rig) {
			one.Define(object.QRemote, "FAR", "RNAME=NEWS")
			two.Define(object.Topic, "T", "TOPICSTR=t")
			two.Define(object.QAlias, "NEWS", "TARGET=T", "TARGTYPE=TOPIC")
			two.Define(object.Sub, "S", "TOPICSTR=t", "DEST=FAR", "DESTQMGR=QM1")
		},
	} {
		twoSites(t, func(one, two *rig) {
			arrange(one, two)
			two.Define(object.QMgr, "", "MAXHOPS=5")
			one.Put("FAR", "m")
			for range 2 {
				one.Must(errors.Join(one.carry(two), two.carry(one)))
			}
			if err := one.carry(two); !errors.Is(err, reason.TooManyHops) {
				t.Errorf("%s: the fifth channel gave %v", name, err)
			}
		})
	}
}

func TestOnlyADirectPutKeepsItsHeader(t *testing.T) {
	bubble(t, func(r *rig) {
		r.defineFar()
		for _, to := range []string{"FAR", "queue://QM2/IN"} {
			r.Must(enginetest.Put(r.Session, to, forged("m")))
			r.leaves("QM2", "IN", "QM2", 0)
		}
		r.Must(enginetest.Put(r.Session, "QM2", forged("m")))
		r.leaves("QM2", "SECRET", "QM7", 9)
		r.Put("QM2", "without one")
		r.leaves("QM2", "", "", 0)

		r.Define(object.Sub, "S", "TOPICSTR=t", "DEST=QM2")
		r.Must(enginetest.Put(r.Session, "topic://t", forged("m")))
		r.leaves("QM2", "", "", 0)
	})
}

func TestADelayedMessageWaitsAtItsDestination(t *testing.T) {
	twoSites(t, func(one, two *rig) {
		one.Must(enginetest.Put(one.Session, "FAR", enginetest.Text("later", delayed)))
		one.Put("FAR", "now")
		one.Holds("QM2", "later", "now")
		one.Must(one.carry(two))
		two.Holds("IN", "now")
		time.Sleep(2 * time.Second)
		two.Holds("IN", "now", "later")
	})
}

func TestResendsAreCaughtAtTheDestinationAlone(t *testing.T) {
	twoSites(t, func(one, two *rig) {
		one.Define(object.QLocal, "QM2", "DUPWINDOW=600")
		two.Define(object.QLocal, "IN", "DUPWINDOW=600")
		two.Define(object.QLocal, "OTHER", "DUPWINDOW=600")
		for _, to := range []string{"FAR", "queue://QM2/OTHER", "FAR"} {
			one.send(to, "1", "m")
		}
		one.Must(one.carry(two))
		two.Holds("OTHER", "m")
		two.Holds("IN", "m")

		// A message that has been got and is sent back is no resend, though its own resend is.
		one.Define(object.QLocal, "QM2", "DUPWINDOW=0")
		one.Define(object.QLocal, "WORK")
		two.Must(enginetest.Put(two.Session, "queue://QM1/WORK", new(two.consumeOne("IN"))))
		two.Must(two.carry(one))
		one.consumeOne("WORK")
		one.Must(enginetest.Put(one.Session, "FAR", withID("1", "m")))
		one.Must(enginetest.Put(one.Session, "FAR", withID("1", "m")))
		one.send("FAR", "1", "m")
		one.Must(one.carry(two))
		two.Same(two.Drain("IN"), "m")

		moving := testkit.Must(one.Session.OpenProducer(one.Context(), "FAR"))
		moving.BypassWindow()
		one.Must(enginetest.Send(moving, withID("1", "m")))
		one.Must(one.carry(two))
		two.Same(two.Drain("IN"), "m")

		for _, name := range []string{"A", "B"} {
			one.Define(object.Sub, name, "TOPICSTR=t", "DEST=FAR")
		}
		one.send("topic://t", "2", "p")
		one.send("topic://t", "2", "p")
		one.Must(one.carry(two))
		two.Holds("IN", "p", "p")
	})
}

func TestPublicationsReachRemoteSubscriptions(t *testing.T) {
	bubble(t, func(r *rig) {
		r.defineFar()
		r.Define(object.QLocal, "HERE")
		r.Define(object.Sub, "LOCAL", "TOPICSTR=t", "DEST=HERE", "DESTQMGR=QM1")
		r.Define(object.Sub, "DEFINED", "TOPICSTR=t", "DEST=FAR")
		r.Define(object.Sub, "NAMED", "TOPICSTR=t", "DEST=HERE", "DESTQMGR=QM2", "SELECTOR=big")
		for _, big := range []bool{false, true} {
			r.Must(enginetest.Put(r.Session, "topic://t", enginetest.Build(message.Fields{ReplyTo: "R", Properties: map[string]any{"big": big}})))
			if m := r.leaves("HERE", "", "", 0); m.ReplyTo() != "R" {
				t.Errorf("the local copy has the reply-to %s", m.ReplyTo())
			}
		}
		for _, queue := range []string{"IN", "HERE", "IN"} {
			if m := r.leaves("QM2", queue, "QM2", 0); m.ReplyTo() != "queue://QM1/R" {
				t.Errorf("a remote copy has the reply-to %s", m.ReplyTo())
			}
		}
		r.Define(object.QLocal, "QM2", "MAXDEPTH=1")
		r.WantReason(enginetest.Put(r.Session, "topic://t", enginetest.Build(message.Fields{Properties: map[string]any{"big": true}})), reason.QueueFull)
		r.Holds("HERE")
	})
}

func TestABackoutQueueMayBeRemoteAndADeadLetterQueueMayNot(t *testing.T) {
	bubble(t, func(r *rig) {
		r.defineFar()
		r.Define(object.QLocal, "Q", "BOTHRESH=1", "BOQNAME=FAR")
		r.Put("Q", "poison", "stays")
		r.Session.Return([]*engine.Delivery{r.take(r.Session, "Q", "poison")}, engine.Failed)
		if letter, _ := new(r.leaves("QM2", "IN", "QM2", 0)).DeadLetter(); letter.Source != "Q" || letter.QMgr != "QM1" {
			t.Errorf("the letter says %+v", letter)
		}
		r.Define(object.QLocal, "Q", "BOQNAME=")
		r.Define(object.QMgr, "", "DEADQ=FAR")
		r.Session.Return([]*engine.Delivery{r.take(r.Session, "Q", "stays")}, engine.Failed)
		if r.Queue("Q").Depth != 1 || r.Queue("QM2").Depth != 0 {
			t.Error("a dead letter has left")
		}
	})
}

func TestNoQueueIsMadeForANameThatLeadsElsewhere(t *testing.T) {
	bubble(t, func(r *rig) {
		r.Define(object.QRemote, "FAR", "RNAME=IN", "RQMNAME=QM2", "XMITQ=XQ")
		r.Define(object.QRemote, "ME", "RQMNAME=QM1")
		r.Define(object.QRemote, "BACK", "RNAME=R", "RQMNAME=ME")
		r.Define(object.QMgr, "", "DEFXMITQ=DEFAULT")
		before := len(r.Objects(object.QLocal))
		for _, to := range []string{"FAR", "far", "IN", "QM2", "XQ", "DEFAULT", "BACK", "queue://QM2/NEW", "queue://ME/NEW", "NEW@QM2"} {
			if err := enginetest.Put(r.Session, to, enginetest.Text("m")); err == nil {
				t.Errorf("a put to %s was taken", to)
			}
		}
		_, err := r.Session.OpenArrival(r.Context(), "QM1", "NEW")
		if r.WantReason(err, reason.UnknownObject); len(r.Objects(object.QLocal)) != before {
			t.Error("a queue was made")
		}
		r.Must(r.Delete(r.Context(), object.QRemote, "FAR", false))
		r.Put("IN", "m")
	})
}

func TestTheRightsOfARoute(t *testing.T) {
	type grant struct {
		auth.Type
		profile string
	}
	for to, grants := range map[string]map[grant]bool{
		"FAR":                 {{auth.Queue, "FAR"}: true, {auth.Queue, "QM2"}: false, {auth.RemoteQMgr, "QM2"}: false},
		"queue://QM2/IN":      {{auth.Queue, "QM2"}: true, {auth.RemoteQMgr, "Q*"}: true, {auth.Queue, "IN"}: false, {auth.Queue, "FAR"}: false},
		"queue://HQ/IN":       {{auth.Queue, "HQ"}: true, {auth.Queue, "QM2"}: true, {auth.RemoteQMgr, "HQ"}: true, {auth.RemoteQMgr, "QM9"}: false},
		"queue://APP.QM/IN":   {{auth.Queue, "QM2"}: true, {auth.RemoteQMgr, "APP.QM"}: true, {auth.Queue, "APP.**"}: false},
		"queue://ME/PAYMENTS": {{auth.Queue, "PAYMENTS"}: true, {auth.Queue, "ME"}: false, {auth.RemoteQMgr, "ME"}: false},
	} {
		bubble(t, func(r *rig) {
			r.defineFar()
			r.Define(object.QLocal, "PAYMENTS")
			r.Define(object.QRemote, "HQ", "RQMNAME=QM2")
			r.Define(object.QRemote, "ME", "RQMNAME=QM1")
			r.Define(object.QMgr, "", "DEFXMITQ=QM2")
			s := r.logIn("ada")
			for g, enough := range grants {
				r.grant("ada", g.Type, g.profile, auth.Put)
				p, err := s.OpenProducer(r.Context(), to)
				if err == nil {
					err = enginetest.Send(p, enginetest.Text("m"))
				}
				if enough && err != nil || !enough && !errors.Is(err, reason.NotAuthorized) {
					t.Fatalf("%s with %v: %v", to, g, err)
				}
				if r.grant("ada", g.Type, g.profile, 0); enough {
					r.WantReason(enginetest.Send(p, enginetest.Text("m")), reason.NotAuthorized)
				}
			}
		})
	}
}
