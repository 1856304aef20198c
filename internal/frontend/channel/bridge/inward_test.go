package bridge

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/frontend/amqp/frame"
	"github.com/keelq/keelq/internal/model/auth"
	model "github.com/keelq/keelq/internal/model/channel"
	"github.com/keelq/keelq/internal/model/codec"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

func TestAMessageIsAcceptedOnlyOnceItIsDurable(t *testing.T) {
	inBubble(t, func(r *rig) {
		m, synced := r.fromBroker(), make(chan struct{})
		r.Disk.SetHook(func(simdisk.Op) error { <-synced; return nil })
		m.deliver("a", "b")
		m.silent()
		close(synced)
		m.told(frame.Accepted, 0, 1)
		r.Crash()
		r.holds("Q", "a", "b")
	})
}

func TestAFullQueueHoldsMessagesAtTheBroker(t *testing.T) {
	inBubble(t, func(r *rig) {
		r.Define(object.QLocal, "Q", "MAXDEPTH=1")
		m := r.fromBroker("MRRTY=3")
		m.deliver("a", "b", "c", "d")
		m.told(frame.Accepted, 0)
		time.Sleep(2500 * time.Millisecond)
		m.silent()
		r.shows(m.call, model.Paused, "2053")
		r.Same(r.Drain("Q"), "a")
		m.told(frame.Accepted, 1)

		began := time.Now()
		m.told(frame.Accepted, 2)
		if l := r.letter("c"); l.Reason != reason.QueueFull || l.DestQueue != "Q" || time.Since(began) != 3*time.Second {
			t.Errorf("after %v the letter says %+v", time.Since(began), l)
		}
		close(m.quiesce)
		m.told(frame.Released, 3)
		r.Must(m.wait())

		m = r.fromBroker("MRRTY=3", "USEDLQ=NO")
		m.deliver("d", "e")
		time.Sleep(30 * time.Second)
		m.silent()
		r.shows(m.call, model.Paused, "USEDLQ(NO)")
		r.logged("KLQ0730W", 1)
		r.Define(object.QLocal, "Q", "MAXDEPTH=3")
		m.told(frame.Accepted, 0, 1)
		r.shows(m.call, model.Running, "")
		r.holds("Q", "b", "d", "e")
	})
}

func TestAnOrderlyEndDoesNotWaitForRoom(t *testing.T) {
	inBubble(t, func(r *rig) {
		r.Define(object.QLocal, "Q", "MAXDEPTH=1", "FULLWAIT=60")
		m, began := r.fromBroker(), time.Now()
		m.deliver("a", "b")
		m.told(frame.Accepted, 0)
		m.silent()
		r.Must(m.stop())
		if m.told(frame.Released, 1); time.Since(began) > 0 {
			t.Errorf("it took %v", time.Since(began))
		}
	})
}

func TestAFullDiskHoldsMessagesAtTheBroker(t *testing.T) {
	inBubble(t, func(r *rig) {
		m := r.fromBroker("USEDLQ=NO")
		r.Disk.SetCapacity(r.Disk.Used())
		var want []string
		for m.Progress().State != model.Paused {
			want = append(want, strings.Repeat(string(rune('a'+len(want)%26)), 30_000))
			m.deliver(want[len(want)-1])
			time.Sleep(time.Minute)
		}
		r.shows(m.call, model.Paused, "stays at the broker")
		r.depth("Q", int64(len(want)-1))
		r.Disk.SetCapacity(simdisk.DefaultCapacity)
		for id := range want {
			m.told(frame.Accepted, uint32(id))
		}
		r.holds("Q", want...)
	})
}

func TestWhatCanNeverBePutBlocksNothingAndIsKept(t *testing.T) {
	overQueue, overChannel, huge := strings.Repeat("q", 101), strings.Repeat("c", 201), strings.Repeat("h", message.MaxOverhead+201)
	for name, c := range map[string]struct {
		payload []byte
		letter  string
		code    reason.Code
	}{
		"malformed":      {[]byte("\x00\x53\x77\xa1\x09short"), "\x00\x53\x77\xa1\x09short", reason.MessageError},
		"empty":          {nil, "", reason.MessageError},
		"over the queue": {encoded(enginetest.Text(overQueue)), overQueue, reason.MessageTooBigForQ},
		"over MAXMSGL":   {encoded(enginetest.Text(overChannel)), overChannel, reason.MessageTooBigForChannel},
		"huge":           {payload: encoded(enginetest.Text(huge))},
	} {
		for _, useDLQ := range []string{"YES", "NO"} {
			t.Run(name+" "+useDLQ, func(t *testing.T) {
				inBubble(t, func(r *rig) {
					r.Define(object.QLocal, "Q", "MAXMSGL=100")
					m := r.fromBroker("MAXMSGL=200", "USEDLQ="+useDLQ)
					m.deliverBytes(c.payload)
					m.deliver("next")
					if r.holds("Q", "next"); useDLQ == "YES" && c.code != 0 {
						if m.told(frame.Accepted, 0, 1); r.letter(c.letter).Reason != c.code {
							t.Errorf("the letter lacks reason %v", c.code)
						}
						return
					}
					m.told(frame.Accepted, 1)
					r.shows(m.call, model.Running, "1 passed over")
					r.logged("KLQ0731E", 1)
					r.Must(m.stop())
					m.told(frame.Released, 0)
				})
			})
		}
	}
}

func TestWhatTheHeaderLeavesOutIsAMQPsDefault(t *testing.T) {
	inBubble(t, func(r *rig) {
		r.Define(object.QLocal, "Q", "DEFPSIST=YES", "DEFPRTY=7")
		m := r.fromBroker()
		m.deliverBytes(enginetest.Text("no header").Content)
		m.deliverBytes(append([]byte("\x00\x53\x70\x45"), enginetest.Text("empty header").Content...))
		r.depth("Q", 2)
		for _, msg := range r.browse("Q") {
			if msg.Persistence != message.NonPersistent || msg.Priority != 4 {
				t.Errorf("%q has %+v", enginetest.Body(msg), msg.Meta)
			}
		}
	})
}

func TestTheBrokerCannotRouteAMessage(t *testing.T) {
	inBubble(t, func(r *rig) {
		r.route("A")
		m := r.fromBroker("DEST=TO.A")
		m.deliverBytes(encoded(new(enginetest.Text("x").WithTransmission(message.Transmission{Queue: "SECRET", QMgr: "HQ"}))))
		m.told(frame.Accepted, 0)
		if header, _ := r.browse("Q")[0].Transmission(); header.Queue != "A" || header.QMgr != "OLD" {
			t.Errorf("it is going to %+v", header)
		}
	})
}

func TestCreditFollowsWhatHasBeenPut(t *testing.T) {
	inBubble(t, func(r *rig) {
		r.Define(object.QLocal, "Q", "PUT=DISABLED")
		m := r.fromBroker("INFLIGHT=2")
		m.say(&frame.Transfer{DeliveryID: frame.Some[uint32](0), More: true, Payload: []byte("half")}, &frame.Transfer{Aborted: true})
		if f := hear[*frame.Flow](m); f.DeliveryCount.Value != 1 || f.LinkCredit.Value != 2 {
			t.Errorf("after an aborted delivery it sent %+v", f)
		}
		m.next++
		m.deliver("a", "b")
		if synctest.Wait(); len(m.frames) > 0 {
			t.Fatalf("while it can put nothing it sent %+v", <-m.frames)
		}
		m.deliver("c")
		testkit.WantError(t, m.wait(), "without credit")
	})
}

func TestABrokerThatWouldNotKeepMessagesIsGivenNoCredit(t *testing.T) {
	inBubble(t, func(r *rig) {
		m := r.dial(receiver).begin(frame.Open{}, 1)
		a := hear[*frame.Attach](m)
		a.Role, a.SenderSettleMode = frame.Sender, frame.SenderSettled
		m.say(a)
		testkit.WantError(t, m.wait(), "send them unsettled")
		if _, closed := (<-m.frames).(*frame.Close); !closed {
			t.Error("it went on")
		}

		r.Define(object.QLocal, "Q", "PUT=DISABLED")
		m = r.fromBroker()
		m.say(&frame.Transfer{DeliveryID: frame.Some[uint32](0), Settled: true, Payload: encoded(enginetest.Text("settled"))})
		m.silent()
		r.Must(m.stop())
		r.holds(deadLetters, "settled")
	})
}

func TestAMissingQueueAtEitherEndIsNamed(t *testing.T) {
	inBubble(t, func(r *rig) {
		far := newBroker(r.TB, func(c *engine.Config) { c.AutoCreateQueues = true })
		testkit.WantError(t, far.start(r.socketTo(far), receiver, "DEST=MISSPELT").wait(), "MISSPELT", "2085")
		testkit.WantError(t, r.start(r.socketTo(newBroker(r.TB)), receiver, "ADDRESS=GONE").wait(), `refused the address "GONE"`, "2085")
	})
}

func TestAChannelHasOnlyItsUsersRights(t *testing.T) {
	inBubble(t, func(r *rig) {
		grant := func(kind auth.Type, profile string, rights auth.Rights) {
			record := auth.Record{Type: kind, Profile: profile, Entity: auth.Entity{Name: "mca"}, Rights: rights}
			r.Must(r.Manager.Define(context.Background(), object.AuthRec, record.ObjectName(), func(*object.Def) (map[string]string, error) { return record.Attrs(), nil }))
		}
		r.Define(object.User, "mca")
		r.Session, r.client = testkit.Must(r.Connect(r.client)), engine.Client{User: "mca"}
		grant(auth.QMgr, auth.Self, auth.Connect)
		for _, kind := range [][]string{sender, receiver} {
			r.WantReason(r.start(r.socketTo(newBroker(r.TB)), kind).wait(), reason.NotAuthorized)
		}
		grant(auth.Queue, "Q", auth.Put)
		m := r.fromBroker()
		m.deliver("a")
		m.told(frame.Accepted, 0)
		grant(auth.Queue, "Q", auth.Browse)
		m.deliver("b")
		m.told(frame.Released, 1)
		r.WantReason(m.wait(), reason.NotAuthorized)
		r.holds(deadLetters)
	})
}

func TestAnEndReleasesWhatIsStillOnItsWay(t *testing.T) {
	inBubble(t, func(r *rig) {
		m := r.fromBroker("INFLIGHT=6")
		m.next = 7
		m.deliver("a")
		m.told(frame.Accepted, 7)
		m.say(&frame.Transfer{DeliveryID: frame.Some[uint32](8), More: true, Payload: []byte("half")})
		m.silent()
		r.Must(m.stop())
		if f := hear[*frame.Flow](m); f.LinkCredit.Value != 0 {
			t.Errorf("it left the broker %+v", f)
		}
		m.told(frame.Released, 8, 9, 10, 11, 12)
	})
}

func TestDeliveryAnnotationsCountAsHeld(t *testing.T) {
	payload := testkit.Must(codec.AppendAny(codec.AppendDescriptor(nil, codec.DescDeliveryAnnotations), codec.Map{{Key: codec.Symbol("x-pad"), Value: make([]byte, 5000)}}))
	payload = append(payload, enginetest.Text("small").Content...)
	in := &inlet{maxSize: 1 << 20, credit: 1}
	testkit.Check(t, in.onTransfer(&frame.Transfer{DeliveryID: frame.Some[uint32](0), Payload: payload}))
	if testkit.Check(t, in.arrivals[0].err); in.heldBytes != len(payload) {
		t.Errorf("it holds %d bytes, and counts %d", len(payload), in.heldBytes)
	}
	if in.shift(); in.heldBytes != 0 {
		t.Errorf("it still counts %d", in.heldBytes)
	}
}
