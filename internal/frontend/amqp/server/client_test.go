package server

import (
	"bytes"
	"math/rand/v2"
	"reflect"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/frontend/amqp/frame"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
)

// These tests use an independent client, go-amqp.

func TestMessageSurvivesPowerCutUnchanged(t *testing.T) {
	r := newRig(t)
	sent := &amqp.Message{
		Header:                &amqp.MessageHeader{Durable: true, Priority: 7, TTL: time.Hour},
		DeliveryAnnotations:   amqp.Annotations{"x-hop": "dropped"},
		Annotations:           amqp.Annotations{"x-opt-jms-msg-type": int8(2)},
		Properties:            &amqp.MessageProperties{MessageID: uint64(7), CorrelationID: []byte{1}, ReplyTo: new("R")},
		ApplicationProperties: map[string]any{"n": int16(-3), "f": float32(1.5), "s": "é"},
		Value:                 map[string]any{"list": []any{true, nil, "x"}},
		Footer:                amqp.Annotations{"x-sum": uint32(9)},
	}
	r.Must(r.sender(r.session(), "Q").Send(r.ctx, sent, nil))
	r.powerCut()
	got := r.receive(r.receiver(r.session(), "Q", nil), "")
	if h := got.Header; !h.Durable || h.Priority != 7 || h.TTL > time.Hour || h.TTL < time.Hour-hangTimeout || got.DeliveryAnnotations != nil {
		t.Errorf("header %+v, delivery annotations %v", h, got.DeliveryAnnotations)
	}
	kept := func(m *amqp.Message) []any {
		return []any{m.Annotations, m.Properties, m.ApplicationProperties, m.Value, m.Footer}
	}
	if !reflect.DeepEqual(kept(got), kept(sent)) {
		t.Errorf("got %v, want %v", kept(got), kept(sent))
	}
}

func TestLogins(t *testing.T) {
	r := newRig(t)
	r.dial(nil)
	r.dial(&amqp.ConnOptions{SASLType: amqp.SASLTypeAnonymous()})
	c, _ := r.dial(&amqp.ConnOptions{SASLType: amqp.SASLTypePlain("ada", "any"), ContainerID: "app"})
	all := r.Connections()
	if len(all) != 3 || all[1].User != "" || all[2].User != "ada" || all[2].Application != "app" {
		t.Errorf("connections: %+v", all)
	}
	if p := c.Properties(); p["product"] != "keelq" || p["version"] != "test" {
		t.Errorf("properties: %v", p)
	}
}

func TestRefusedPutLeavesLinkOpen(t *testing.T) {
	r := newRig(t, func(r *rig) { r.Config.AutoCreateQueues = false })
	r.Define(object.QLocal, "Q", "MAXDEPTH=1", "MAXMSGL=4")
	s := r.session()
	_, err := s.NewSender(r.ctx, "NONE", nil)
	r.refused(err, frame.NotFound, reason.UnknownObject)
	_, err = s.NewReceiver(r.ctx, "NONE", nil)
	r.refused(err, frame.NotFound, reason.UnknownObject)

	sender := r.sender(s, "Q")
	r.refused(r.send(sender, "too long"), frame.MessageSizeExceeded, reason.MessageTooBigForQ)
	r.Must(r.send(sender, "a"))
	r.refused(r.send(sender, "b"), frame.ResourceLimitExceeded, reason.QueueFull)
	r.Define(object.QLocal, "Q", "MAXDEPTH=2")
	r.Must(r.send(sender, "c"))
	r.holds("Q", "a", "c")
}

func TestOutcomes(t *testing.T) {
	r := newRig(t)
	r.Define(object.QLocal, "DEAD")
	r.Define(object.QLocal, "Q", "BOQNAME=DEAD", "BOTHRESH=2")
	r.fill("Q", "a", "b", "c", "d")
	from := r.receiver(r.session(), "Q", &amqp.ReceiverOptions{SettlementMode: amqp.ReceiverSettleModeSecond.Ptr()})
	r.Must(from.ReleaseMessage(r.ctx, r.receive(from, "a")))
	r.Must(from.ModifyMessage(r.ctx, r.receive(from, "a"), nil))
	r.Must(from.ModifyMessage(r.ctx, r.receive(from, "a"), &amqp.ModifyMessageOptions{DeliveryFailed: true}))
	r.Must(from.ModifyMessage(r.ctx, r.receive(from, "a!"), &amqp.ModifyMessageOptions{DeliveryFailed: true}))
	r.Must(from.ModifyMessage(r.ctx, r.receive(from, "b"), &amqp.ModifyMessageOptions{DeliveryFailed: true, UndeliverableHere: true}))
	r.Must(from.RejectMessage(r.ctx, r.receive(from, "c"), nil))
	r.Must(from.AcceptMessage(r.ctx, r.receive(from, "d")))
	r.holds("Q", "b!")
	r.powerCut()
	r.holds("Q", "b!")
	r.holds("DEAD", "a", "c")
}

func TestManySendersAndReceiversKeepOrder(t *testing.T) {
	const count = 3 * linkCredit
	r := newRig(t)
	s := r.session()
	var all sync.WaitGroup
	for _, queue := range []string{"A", "B", "C"} {
		to, from := r.sender(s, queue), r.receiver(s, queue, &amqp.ReceiverOptions{Credit: 100})
		all.Go(func() {
			for i := range count {
				// The small log fills, so some of these wait for room.
				if _, err := to.SendWithReceipt(r.ctx, &amqp.Message{Value: int64(i), ApplicationProperties: map[string]any{"pad": make([]byte, 1000)}}, nil); err != nil {
					t.Error(err)
					return
				}
			}
		})
		all.Go(func() {
			for i := range count {
				msg, err := from.Receive(r.ctx, nil)
				if err != nil || msg.Value != int64(i) || from.AcceptMessage(r.ctx, msg) != nil {
					t.Errorf("message %d of %s: %v, %v", i, queue, msg, err)
					return
				}
			}
		})
	}
	all.Wait()
	r.Must(s.Close(r.ctx))
	r.powerCut()
	r.holds("A")
}

func TestLargeMessagesShareASmallBudget(t *testing.T) {
	r := newRig(t, largeLog, func(r *rig) { r.options.TransferMemory = 256 << 10 })
	body := make([]byte, 2<<20+17)
	_, _ = rand.NewChaCha8([32]byte{}).Read(body)
	var all sync.WaitGroup
	for i := range 4 {
		s := r.session()
		to, from := r.sender(s, strconv.Itoa(i)), r.receiver(s, strconv.Itoa(i), nil)
		all.Go(func() {
			if err := to.Send(r.ctx, amqp.NewMessage(body), nil); err != nil {
				t.Error(err)
			} else if msg, err := from.Receive(r.ctx, nil); err != nil || !bytes.Equal(msg.GetData(), body) || msg.Header.DeliveryCount != 0 {
				t.Errorf("the message came back changed, or not at all: %v", err)
			}
		})
	}
	all.Wait()
}

func TestFullQueueHoldsSenderWhileItsConnectionConsumes(t *testing.T) {
	r := newRig(t)
	r.Define(object.QLocal, "Q", "MAXDEPTH=1", "FULLWAIT=60000")
	s := r.session()
	to := r.sender(s, "Q")
	var receipts []amqp.SendReceipt
	for i := range 20 {
		receipt, err := to.SendWithReceipt(r.ctx, amqp.NewMessage([]byte(strconv.Itoa(i))), nil)
		r.Must(err)
		receipts = append(receipts, receipt)
	}
	from := r.receiver(s, "Q", nil)
	for i, receipt := range receipts {
		r.Must(from.AcceptMessage(r.ctx, r.receive(from, strconv.Itoa(i))))
		state, err := receipt.Wait(r.ctx)
		if _, ok := state.(*amqp.StateAccepted); !ok {
			t.Fatalf("put %d: %v, %v", i, state, err)
		}
	}
}

func TestFailedSyncIsNotARejection(t *testing.T) {
	r := newRig(t)
	to := r.sender(r.session(), "Q")
	r.Disk.SetHook(func(op simdisk.Op) error {
		if op.Kind == simdisk.OpSync {
			return simdisk.ErrIO
		}
		return nil
	})
	err := r.send(to, "a")
	if _, ok := err.(*amqp.ConnError); !ok { //nolint:errorlint // a rejection must not pass
		t.Fatalf("got %v, want the connection closed", err)
	}
	r.refused(err, frame.InternalError, reason.OutcomeUnknown)
}

func TestFilters(t *testing.T) {
	r := newRig(t)
	s := r.session()
	to := r.sender(s, "Q")
	for i, body := range []string{"a", "b", "c", "d"} {
		msg := amqp.NewMessage([]byte(body))
		msg.Properties = &amqp.MessageProperties{MessageID: "m" + body, CorrelationID: "c" + body}
		msg.ApplicationProperties = map[string]any{"n": int32(i)}
		r.Must(to.Send(r.ctx, msg, nil))
	}
	with := func(filters ...amqp.LinkFilter) *amqp.ReceiverOptions { return &amqp.ReceiverOptions{Filters: filters} }
	r.receive(r.receiver(s, "Q", with(amqp.NewLinkFilter(frame.MessageIDFilter, 0, "md"))), "d")
	r.receive(r.receiver(s, "Q", with(amqp.NewLinkFilter(frame.CorrelationIDFilter, 0, "cc"))), "c")
	from := r.receiver(s, "Q", with(amqp.NewSelectorFilter("n > 0")))
	r.receive(from, "b")
	if from.LinkSourceFilterValue("apache.org:selector-filter:string") != "n > 0" {
		t.Error("the filters that were echoed are not those that were applied")
	}
	_, err := s.NewReceiver(r.ctx, "Q", with(amqp.NewSelectorFilter("n >")))
	r.refused(err, frame.InvalidField, reason.SelectorSyntax)
}

func TestRequestAndReplyThroughTemporaryQueue(t *testing.T) {
	r := newRig(t)
	replies := r.receiver(r.session(), "", &amqp.ReceiverOptions{DynamicAddress: true})
	other := r.session()
	relay := r.sender(other, "")
	reply := &amqp.Message{Data: [][]byte{[]byte("pong")}, Properties: &amqp.MessageProperties{To: new(replies.Address())}}
	r.Must(relay.Send(r.ctx, reply, nil))
	r.Must(replies.AcceptMessage(r.ctx, r.receive(replies, "pong")))

	_, err := other.NewReceiver(r.ctx, replies.Address(), nil)
	r.refused(err, frame.ResourceLocked, reason.NotAuthorized)
	r.Must(replies.Close(r.ctx))
	r.refused(relay.Send(r.ctx, reply, nil), frame.NotFound, reason.UnknownObject)
	r.refused(r.send(relay, "no address"), frame.NotFound, reason.UnknownObject)

	r.Define(object.QModel, "MODEL")
	reply.Properties.To = new("MODEL")
	r.refused(relay.Send(r.ctx, reply, nil), frame.NotAllowed, reason.ObjectTypeError)
}

func TestDelayedMessageComesAfterOthers(t *testing.T) {
	r := newRig(t)
	s := r.session()
	to, due := r.sender(s, "Q"), time.Now().Add(100*time.Millisecond).Truncate(time.Millisecond)
	r.Must(to.Send(r.ctx, &amqp.Message{Data: [][]byte{[]byte("late")}, Annotations: amqp.Annotations{"x-opt-delivery-time": due}}, nil))
	r.receive(r.receiver(s, "Q", nil), "late")
	if early := time.Until(due); early > 0 {
		t.Errorf("it came %v early", early)
	}
}

func TestServerEndsConnections(t *testing.T) {
	r := newRig(t)
	stopped := r.receiver(r.session(), "Q", nil)
	r.Must(r.StopConnection(r.Connections()[0].ID))
	_, err := stopped.Receive(r.ctx, nil)
	r.refused(err, frame.ConnectionForced, reason.ConnectionBroken)

	closed := r.receiver(r.session(), "Q", nil)
	r.Must(r.server.Close())
	_, err = closed.Receive(r.ctx, nil)
	r.refused(err, frame.ConnectionForced, reason.Stopping)
}
