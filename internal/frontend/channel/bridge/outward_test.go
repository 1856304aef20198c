package bridge

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/frontend/amqp/frame"
	"github.com/keelq/keelq/internal/frontend/channel"
	model "github.com/keelq/keelq/internal/model/channel"
	"github.com/keelq/keelq/internal/model/codec"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

func TestOnlyWhatTheBrokerHasAcceptedLeavesAndABreakCountsNoBackout(t *testing.T) {
	inBubble(t, func(r *rig) {
		r.Define(object.QLocal, "Q", "BOTHRESH=1")
		m := r.toBroker(100, "INFLIGHT=3")
		m.warmUp(5)
		r.Put("Q", "a", "b", "c", "d", "e")
		a := m.gets("a", "b", "c")
		m.silent()
		m.answer(a, frame.State{Kind: frame.Accepted})
		m.gets("d")
		m.say(&frame.Disposition{Role: frame.Receiver, First: a + 1, Last: a + 1, State: frame.State{Kind: frame.Received}})
		r.Must(m.socket.Close())
		r.WantReason(m.wait(), reason.ConnectionBroken)
		r.holds("Q", "b", "c", "d", "e")
	})
}

func TestAnOrderlyEndWaitsForOutcomesAndSendsNoMore(t *testing.T) {
	inBubble(t, func(r *rig) {
		r.Put("Q", "a", "b")
		m := r.toBroker(100)
		a := m.gets("a")
		close(m.quiesce)
		m.silent()
		m.say(&frame.Disposition{Role: frame.Receiver, First: a, Last: a, State: accepted})
		if d := hear[*frame.Disposition](m); !d.Settled {
			t.Errorf("an outcome that the broker left unsettled got %+v", d)
		}
		hear[*frame.Close](m)
		r.Must(m.wait())
		r.Crash()
		r.holds("Q", "b")
	})
}

func TestAFullBrokerIsWaitedForAndOrderIsKept(t *testing.T) {
	for _, full := range []frame.State{released, {Kind: frame.Modified, DeliveryFailed: true}, rejected(frame.ResourceLimitExceeded), {Kind: frame.Rejected}} {
		inBubble(t, func(r *rig) {
			m := r.dial(sender, "MRRTY=1").begin(frame.Open{Properties: codec.Map{{Key: codec.Symbol("product"), Value: "RabbitMQ"}}}, sessionWindow)
			m.link("FAR", 100)
			m.warmUp(2)
			r.Put("Q", "a", "b", "c", "d")
			a := m.gets("a", "b", "c")
			m.answer(a+2, full)
			m.answer(a, full)
			m.silent()
			m.answer(a+1, full)
			for range 30 {
				m.answer(m.gets("a"), full)
			}
			r.shows(m.call, model.Paused, "the broker")
			r.logged("KLQ0730W", 1)
			for _, body := range []string{"a", "b", "c", "d"} {
				id := m.gets(body)
				m.silent()
				m.answer(id, accepted)
			}
			r.shows(m.call, model.Running, "")
			r.depth("Q", 0)
			r.holds(deadLetters)
			r.logged("KLQ0733W", 0)
		})
	}
}

func TestAMessageThatWasOvertakenIsReported(t *testing.T) {
	inBubble(t, func(r *rig) {
		m := r.toBroker(100)
		m.warmUp(1)
		r.Put("Q", "a", "b")
		a := m.gets("a", "b")
		m.answer(a, released)
		m.answer(a+1, accepted)
		m.answer(m.gets("a"), accepted)
		r.depth("Q", 0)
		r.logged("KLQ0733W", 1)
	})
}

func TestWhatIsRefusedForGoodIsRetriedAndThenDeadLettered(t *testing.T) {
	tooLarge := frame.Errorf(frame.MessageSizeExceeded, "its own words")
	for name, c := range map[string]struct {
		refuse func(m *mock, id uint32)
		code   reason.Code
		words  string
	}{
		"rejected":      {func(m *mock, id uint32) { m.answer(id, rejected("some:thing")) }, reason.RejectedByConsumer, "some:thing: its own words"},
		"without words": {func(m *mock, id uint32) { m.answer(id, frame.State{Kind: frame.Rejected}) }, reason.RejectedByConsumer, "no reason"},
		"undeliverable": {func(m *mock, id uint32) {
			m.answer(id, frame.State{Kind: frame.Modified, UndeliverableHere: true})
		}, reason.RejectedByConsumer, "undeliverable"},
		"detached": {func(m *mock, _ uint32) {
			m.say(&frame.Detach{Closed: true, Error: tooLarge})
			hear[*frame.Detach](m)
			m.link("FAR", 100)
		}, reason.MessageTooBigForQ, "its own words"},
		"session ended": {func(m *mock, _ uint32) {
			m.say(&frame.End{Error: tooLarge})
			hear[*frame.End](m)
			m.session(sessionWindow).link("FAR", 100)
		}, reason.MessageTooBigForQ, "its own words"},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(r *rig) {
				r.Put("Q", "bad", "good")
				m, began := r.toBroker(100, "MRRTY=2"), time.Now()
				for range 3 {
					c.refuse(m, m.gets("bad"))
				}
				m.answer(m.gets("good"), accepted)
				l := r.letter("bad")
				if l.Reason != c.code || !strings.Contains(l.Words, c.words) || l.Channel != "B" || l.Source != "Q" || time.Since(began) != 2*time.Second {
					t.Errorf("after %v the letter says %+v", time.Since(began), l)
				}
				r.depth("Q", 0)
				r.logged("AMQ9544W", 1)
			})
		})
	}
}

func TestWhatCannotBeDeadLetteredStaysAndTheChannelSaysWhy(t *testing.T) {
	for attribute, why := range map[string]string{"USEDLQ=NO": "USEDLQ(NO)", "USEDLQ=YES": "disabled"} {
		inBubble(t, func(r *rig) {
			r.Define(object.QLocal, deadLetters, "PUT=DISABLED")
			r.Put("Q", "bad", "good")
			m := r.toBroker(100, "MRRTY=0", attribute)
			m.answer(m.gets("bad"), rejected(frame.NotAllowed))
			testkit.WantError(t, m.wait(), "stays on Q", "its own words", why)
			r.holds("Q", "bad", "good")
		})
	}
}

func TestADeadLetterThatIsRefusedDoesNotGoRound(t *testing.T) {
	inBubble(t, func(r *rig) {
		r.Put(deadLetters, "large")
		testkit.WantError(t, r.toBroker(1, "XMITQ="+deadLetters, "MAXMSGL=1").wait(), "dead-letter queue already")
	})
}

func TestALinkThatEndsUnderSeveralMessagesBlamesNone(t *testing.T) {
	inBubble(t, func(r *rig) {
		m := r.toBroker(100, "MRRTY=0")
		m.warmUp(1)
		r.Put("Q", "a", "b")
		m.gets("a", "b")
		m.say(&frame.Detach{Closed: true, Error: frame.Errorf(frame.InternalError, "oops")})
		hear[*frame.Detach](m)
		m.link("FAR", 100)
		m.answer(m.gets("a"), accepted)
		m.answer(m.gets("b"), accepted)
		r.depth("Q", 0)
		r.holds(deadLetters)
	})
}

func TestTheChannelsOwnAddressIsNoMessagesFault(t *testing.T) {
	inBubble(t, func(r *rig) {
		r.Put("Q", "a")
		m := r.dial(sender).begin(frame.Open{}, sessionWindow)
		m.refuse("FAR", frame.NotFound)
		testkit.WantError(t, m.wait(), `refused the address "FAR"`, "no such place", "2085")
		if m.running.Load() {
			t.Error("it was said to be running")
		}
		m = r.toBroker(100, "MRRTY=0")
		m.answer(m.gets("a"), rejected(frame.UnauthorizedAccess))
		r.WantReason(m.wait(), reason.NotAuthorized)
		r.holds("Q", "a")
	})
}

func (r *rig) route(names ...string) {
	r.Define(object.QLocal, "Q", "USAGE=XMITQ")
	for _, name := range names {
		r.Define(object.QRemote, "TO."+name, "RNAME="+name, "RQMNAME=OLD", "XMITQ=Q")
	}
}

func TestRemoteQueuesGiveTheAddressAndAMissingOneHoldsUpNoOther(t *testing.T) {
	inBubble(t, func(r *rig) {
		r.route("A", "GONE")
		r.Put("TO.GONE", "x", "y")
		r.Must(enginetest.Put(r.Session, "TO.A", enginetest.Build(message.Fields{ReplyTo: "REPLIES", Body: []byte("a")})))
		m := r.dial(sender, "ADDRESS=", "MRRTY=2").begin(frame.Open{}, sessionWindow)
		for range 3 + 1 {
			m.refuse("GONE", frame.NotFound)
		}
		m.link("A", 100)
		sent := testkit.Must(message.FromAMQP(m.transfer().Payload, 0))
		if f := testkit.Must(sent.Fields()); f.ReplyTo != "REPLIES" || fmt.Sprint(f.Annotations) != "map[x-opt-keelq-bridged:1]" {
			t.Errorf("the broker got %+v", f)
		}
		r.holds(deadLetters, "x", "y")
		if l, _ := r.browse(deadLetters)[0].DeadLetter(); l.Reason != reason.UnknownObject || l.DestQueue != "GONE" || l.DestQMgr != "OLD" {
			t.Errorf("the letter says %+v", l)
		}
	})
}

func TestLinksAreKeptWithinTheBrokersHandles(t *testing.T) {
	inBubble(t, func(r *rig) {
		r.route("A", "B", "C")
		m := r.dial(sender, "ADDRESS=")
		m.say(&frame.Open{ContainerID: "mock"})
		hear[*frame.Begin](m)
		m.say(&frame.Begin{IncomingWindow: 100, HandleMax: frame.Some[uint32](1)})
		for _, name := range []string{"A", "B", "C"} {
			if r.Put("TO."+name, name); name == "C" {
				m.say(hear[*frame.Detach](m))
			}
			m.link(name, 1)
			m.answer(m.gets(name), accepted)
		}
		r.depth("Q", 0)
	})
}

func TestAMessageThatIsTooLargeIsNotSent(t *testing.T) {
	inBubble(t, func(r *rig) {
		overOurs, overTheirs := strings.Repeat("x", 2001), strings.Repeat("y", 1500)
		m := r.dial(sender, "MAXMSGL=2000").begin(frame.Open{}, sessionWindow)
		a := m.attached("FAR")
		a.MaxMessageSize = 1000
		m.say(a, m.credit(0, 0, 10))
		for body, code := range map[string]reason.Code{overOurs: reason.MessageTooBigForChannel, overTheirs: reason.MessageTooBigForQMgr} {
			if r.Put("Q", body); r.letter(body).Reason != code {
				t.Errorf("the letter of %d bytes lacks reason %v", len(body), code)
			}
		}
		m.silent()
	})
}

func TestCreditAndTheSessionsWindowAreKeptTo(t *testing.T) {
	inBubble(t, func(r *rig) {
		large := strings.Repeat("x", 1200)
		r.Put("Q", large)
		r.Must(enginetest.Put(r.Session, "Q", enginetest.Text("brief", func(m *message.Message) { m.Expiry = time.Now().UnixMilli() + 60_000 })))
		m := r.dial(sender).begin(frame.Open{MaxFrameSize: 512}, 2)
		m.say(m.attached("FAR"))
		time.Sleep(patience)
		m.silent()
		r.shows(m.call, model.Paused, "no credit")

		narrow := m.credit(0, 0, 1)
		narrow.IncomingWindow = 2
		m.say(narrow)
		payload := append(m.transfer().Payload, m.transfer().Payload...)
		m.silent()
		m.say(&frame.Flow{NextIncomingID: frame.Some[uint32](2), IncomingWindow: 2})
		if last := m.transfer(); last.More || bodyOf(append(payload, last.Payload...)) != large {
			t.Fatalf("the last frame is %+v", last)
		}
		m.answer(0, accepted)
		time.Sleep(time.Minute)

		drain := m.credit(0, 1, 5)
		drain.Drain = true
		m.say(drain)
		if f := hear[*frame.Flow](m); f.DeliveryCount.Value != 6 || f.LinkCredit.Value != 0 {
			t.Errorf("a drain was answered with %+v", f)
		}
		r.holds("Q")
		r.holds(deadLetters)
	})
}

func TestABrokerThatBreaksTheProtocolLosesNoMessage(t *testing.T) {
	for words, misdeed := range map[string]func(m *mock){
		"without saying":  func(m *mock) { m.answer(0, frame.State{}) },
		"Transfer out of": func(m *mock) { m.deliver("x") },
		"Detach out of":   func(m *mock) { m.say(&frame.Detach{Handle: 9}) },
		"Disposition out": func(m *mock) { m.answer(0, frame.State{Kind: frame.Accepted, Transactional: true}) },
		"malformed frame": func(m *mock) { _, _ = m.socket.Write([]byte{0, 0, 0, 9, 2, 0, 0, 0, 0xff}) },
		"over the limit":  func(m *mock) { _, _ = m.socket.Write([]byte("HTTP/1.1")) },
		`"a:b: \n"`: func(m *mock) {
			m.answer(7, accepted)
			m.say(&frame.Close{Error: frame.Errorf("a:b", "\n")})
		},
	} {
		inBubble(t, func(r *rig) {
			r.Put("Q", "a")
			m := r.toBroker(1)
			m.gets("a")
			misdeed(m)
			testkit.WantError(t, m.wait(), words)
			r.holds("Q", "a")
		})
	}
}

func TestSilenceIsNoticedAndAvoided(t *testing.T) {
	inBubble(t, func(r *rig) {
		m := r.dial(sender, "HBINT=5", "VHOST=tenant").begin(frame.Open{IdleTimeout: 3000}, sessionWindow)
		if m.open.IdleTimeout != 5000 || m.open.Hostname != "tenant" || m.open.ContainerID != "QM1.B" {
			t.Errorf("it opened with %+v", m.open)
		}
		m.link("FAR", 1)
		for range 3 {
			time.Sleep(9 * time.Second)
			testkit.Must(m.socket.Write(frame.AppendHeartbeat(nil)))
		}
		if synctest.Wait(); len(m.frames) != 18 {
			t.Errorf("%d heartbeats came in 27 s", len(m.frames))
		}
		testkit.WantError(t, m.wait(), "nothing for 10s")

		m = r.dial(sender).begin(frame.Open{}, sessionWindow)
		testkit.WantError(t, m.wait(), "did not answer within")

		if m = r.toBroker(1, "DISCINT=60"); !errors.Is(m.wait(), channel.ErrIdle) {
			t.Errorf("with nothing to send it ended with %v", m.err)
		}
	})
}

func TestADelayIsServedOnce(t *testing.T) {
	inBubble(t, func(r *rig) {
		due := time.Now().Add(time.Minute)
		delayed := enginetest.Build(message.Fields{Annotations: map[string]any{delayAnnotation: int64(60_000)}})
		delayed.DeliverAt = due.UnixMilli()
		r.Must(enginetest.Put(r.Session, "Q", delayed))
		got := testkit.Must(message.FromAMQP(r.toBroker(1).transfer().Payload, 0))
		if time.Now().Before(due) || got.DeliverAt == 0 || got.DeliverAt > time.Now().UnixMilli() {
			t.Errorf("at %v the broker got a message for %v", time.Now(), time.UnixMilli(got.DeliverAt))
		}
	})
}

func TestTheBrokerIsToldWhatTheAddressIs(t *testing.T) {
	inBubble(t, func(r *rig) {
		for kind, want := range map[string][]codec.Symbol{"QUEUE": {"queue"}, "TOPIC": {"topic"}, "NONE": nil} {
			m := r.dial(sender, "ADDRTYPE="+kind).begin(frame.Open{}, 1)
			target := m.attached("FAR").Target
			r.Must(m.socket.Close())
			_ = m.wait()
			source := hear[*frame.Attach](r.dial(receiver, "ADDRTYPE="+kind).begin(frame.Open{}, 1)).Source
			if fmt.Sprint(target.Capabilities, source.Capabilities) != fmt.Sprint(want, want) || (source.Durable != 0) != (kind == "TOPIC") {
				t.Errorf("%s gives %+v and %+v", kind, target, source)
			}
		}
	})
}

func TestAFullDiskDrainsPastWhatMustBeDeadLettered(t *testing.T) {
	filler := strings.Repeat("x", 50_000)
	for _, bad := range [][]string{{filler + "x"}, slices.Repeat([]string{strings.Repeat(filler, 8)}, 3)} { // the second is more than the reserve
		inBubble(t, func(r *rig) {
			r.Put("Q", bad...)
			r.Checkpoint()
			puts := r.FillDisk("Q", filler)
			far := newBroker(r.TB)
			c := r.start(r.socketTo(far), sender, "MAXMSGL=50000", "DISCINT=2")
			time.Sleep(3 * time.Second)
			if got := far.Queue("FAR").Depth; puts == 0 || got != int64(puts) {
				t.Fatalf("%d of %d have arrived; %v", got, puts, c.wait())
			}
			r.logged("KLQ0703W", len(bad)/3)
			r.Disk.SetCapacity(simdisk.DefaultCapacity)
			if err := c.wait(); !errors.Is(err, channel.ErrIdle) {
				t.Error(err)
			}
			r.holds(deadLetters, bad...)
		})
	}
}

func TestAHeaderOnAnOrdinaryQueueDoesNotAddressItsLetter(t *testing.T) {
	inBubble(t, func(r *rig) {
		r.Must(enginetest.Put(r.Session, "Q", new(enginetest.Text("forged").WithTransmission(message.Transmission{Queue: "SECRET", QMgr: "QM1"}))))
		r.toBroker(1, "MAXMSGL=1")
		if l := r.letter("forged"); l.DestQueue != "Q" || l.DestQMgr != "QM1" {
			t.Errorf("the letter says %+v", l)
		}
	})
}
