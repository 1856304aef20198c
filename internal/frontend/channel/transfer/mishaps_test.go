package transfer

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/channel"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/storage/wal"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

func TestAMessageThatAnOldConnectionIsReadingIsNotOvertaken(t *testing.T) {
	for slow := range int32(3) {
		test(t, func(p *pair) {
			p.a.Put("TO.B", "1")
			p.a.Restart()
			p.a.Put("TO.B", "2")
			var reads atomic.Int32
			p.a.Disk.SetHook(func(op simdisk.Op) error {
				if op.Kind == simdisk.OpRead && reads.Add(1) == slow+1 {
					time.Sleep(5 * time.Second)
				}
				return nil
			})
			for range 3 {
				p.connect()
			}
			time.Sleep(6 * time.Second)
			p.b.Holds("IN", "1", "2")
		})
	}
}

func TestAMessageThatHasFailedOnItsTransmissionQueueIsNotOvertaken(t *testing.T) {
	test(t, func(p *pair) {
		p.a.Define(object.QLocal, "B", "BODELAY=60000", "BOTHRESH=2")
		p.a.Put("TO.B", "1", "2")
		d, _, err := enginetest.Next(p.a.Session, "B", engine.ConsumerOptions{})
		p.a.Must(err)
		p.a.Session.Return([]*engine.Delivery{d}, engine.Failed)
		for range 3 { // no break counts as a failure
			c := p.connect(func(c *call) { c.out.delay = time.Second })
			time.Sleep(3*time.Second + time.Second/2)
			c.out.lose()
			c.breaks()
		}
		p.deliver()
		p.b.Holds("IN", "1", "2")
	})
}

func TestFramesThatGoMissingShiftNoNumber(t *testing.T) {
	test(t, func(p *pair) {
		c := p.connect()
		c.out.lose()
		p.a.Put("TO.B", "1")
		settle()
		c.out.set(func(w *wireway) { w.lossy = false })
		p.a.Put("TO.B", "2")
		sender, _ := c.ends()
		wantFault(t, sender, idGarbled)
		p.deliver()
		p.b.Holds("IN", "1", "2")
	})
}

func TestAMessageWhosePropertiesFitNoFrameIsPassedOver(t *testing.T) {
	test(t, func(p *pair) {
		p.b.Define(object.Channel, name, "MAXMSGL=100")
		large := testkit.Must(message.Rebuild(&message.Fields{Body: []byte("x"), Properties: map[string]any{"p": strings.Repeat("p", 3*message.MaxOverhead)}}))
		volatile(&large)
		p.a.Must(enginetest.Put(p.a.Session, "TO.B", &large))
		p.a.Put("TO.B", "good")
		p.deliver()
		p.b.Holds("IN", "good")
		wantLetter(p.a, "x", reason.MessageTooBigForChannel, "IN")
	})
}

func TestASlowGreetingIsNotTakenForAnotherClock(t *testing.T) {
	for _, requester := range []bool{false, true} {
		test(t, func(p *pair) {
			expiry := time.Now().Add(time.Hour).UnixMilli()
			p.a.Must(enginetest.Put(p.a.Session, "TO.B", enginetest.Text("1", func(m *message.Message) { m.Expiry = expiry })))
			p.connect(func(c *call) {
				if c.out.delay, c.back.delay = 3*time.Second, 3*time.Second; requester {
					c.sender, c.receiver = c.receiver, c.sender
				}
			})
			time.Sleep(time.Minute)
			if _, got, err := enginetest.Next(p.b.Session, "IN", engine.ConsumerOptions{}); err != nil || got.Expiry != expiry {
				t.Fatalf("its expiry has moved by %d ms; %v", got.Expiry-expiry, err)
			}
		})
	}
}

var filler = strings.Repeat("x", 50_000)

func TestAFullDiskDrainsAtTheFirstStartPastWhatCannotBeSent(t *testing.T) {
	test(t, func(p *pair) {
		p.a.Put("B", "bare")
		puts := p.a.FillDisk("TO.B", filler)
		p.deliver()
		if p.a.Holds("B"); p.b.Queue("IN").Depth != int64(puts) {
			t.Fatalf("%d of %d have arrived", p.b.Queue("IN").Depth, puts)
		}
		wantLetter(p.a, "bare", reason.NoTransmissionHeader, "")
		if logged := fmt.Sprint(p.a.ErrorLog.Find(idDeadLettered)); !strings.Contains(logged, "a message with no id") {
			t.Errorf("the error log has %s", logged)
		}
	})
}

func TestAFullDiskPausesAReceiverAndUsesUpNoRetry(t *testing.T) {
	test(t, func(p *pair) {
		p.b.FillDisk("OTHER", filler)
		p.a.Put("TO.B", filler, "2")
		c := p.connect()
		time.Sleep(time.Minute)
		if state := c.receiver.Progress.Snapshot().State; state != channel.Paused || len(p.b.ErrorLog.Find("KLQ0702W")) != 1 {
			t.Fatal(state, p.b.ErrorLog.Find("KLQ07"))
		}
		p.b.Define(object.QLocal, "IN", "PUT=DISABLED")
		p.b.Disk.SetCapacity(simdisk.DefaultCapacity)
		time.Sleep(5 * time.Second)
		p.b.Define(object.QLocal, "IN", "PUT=ENABLED")
		time.Sleep(time.Minute)
		p.b.Holds("IN", filler, "2")
	})
}

func TestWhatExpiresInDoubtShiftsNoNumber(t *testing.T) {
	test(t, func(p *pair) {
		p.a.Define(object.QLocal, "B", "CAPEXPRY=100")
		p.doubt(numbers(1, 2), numbers(3, 3))
		p.b.Same(p.b.Drain("IN"), "1", "2")
		time.Sleep(time.Minute)
		p.a.Put("TO.B", "4")
		p.deliver()
		p.b.Holds("IN", "4")
	})
}

func TestADelayedMessageCrossesOnceAndWaitsAtItsDestination(t *testing.T) {
	test(t, func(p *pair) {
		c := p.connect()
		c.back.lose()
		p.a.Must(enginetest.Put(p.a.Session, "TO.B", enginetest.Text("1", func(m *message.Message) { m.DeliverAt = time.Now().Add(time.Minute).UnixMilli() })))
		settle()
		c.breaks()
		p.b.Holds("IN")
		time.Sleep(2 * time.Minute)
		p.deliver()
		p.b.Holds("IN", "1")
	})
}

func TestATransactionThatIsRolledBackIsSentAgain(t *testing.T) {
	test(t, func(p *pair) {
		p.b.Define(object.QMgr, "", "UOWTIMEOUT=1")
		bodies := []string{strings.Repeat("1", 20_000), strings.Repeat("2", 50_000)}
		p.a.Put("TO.B", bodies...)
		c := p.connect(func(c *call) { c.out.pace = 2 * time.Second })
		sender, _ := c.ends()
		wantFault(t, sender, idCannotPut, "UOWTIMEOUT")
		p.deliver()
		p.b.Holds("IN", bodies...)
	})
}

func TestADeadLetterForWhichThereIsNoRoomYetHoldsUpNothing(t *testing.T) {
	test(t, func(p *pair) {
		large := strings.Repeat(filler, 8)
		p.a.Put("B", large, large, large) // more than the whole reserve
		p.a.Checkpoint()
		puts := p.a.FillDisk("TO.B", filler)
		p.connect()
		time.Sleep(time.Second)
		if puts == 0 || p.b.Queue("IN").Depth != int64(puts) || len(p.a.ErrorLog.Find("KLQ0703W")) != 1 {
			t.Fatalf("%d of %d have arrived; %v", p.b.Queue("IN").Depth, puts, p.a.ErrorLog.Find("KLQ07"))
		}
		p.a.Disk.SetCapacity(simdisk.DefaultCapacity)
		time.Sleep(time.Minute)
		p.a.Holds(object.DeadLetterQueue, large, large, large)
	})
}

func TestDoubtOutlastsTheLossOfItsQueueFiles(t *testing.T) {
	for _, log := range []wal.Retention{wal.Circular, wal.Manual} {
		test(t, func(p *pair) {
			p.senderLog = log
			p.newSender()
			p.doubt(numbers(1, 2), numbers(3, 3))
			p.a.Stop()
			for _, path := range testkit.Files(p.a.Disk, "/data/queues") {
				p.a.Must(p.a.Disk.Remove(path))
			}
			p.a.Start()
			time.Sleep(time.Minute)
			want := []string{"1", "2", "3", "4"}
			if log == wal.Circular { // which cannot rebuild them
				p.bothRefuse(idCannotOpen, "damaged")
				p.reset(p.a, 1)
				p.a.Must(p.a.Clear(p.Context(), "B"))
				want = []string{"1", "2", "4"}
			}
			p.a.Put("TO.B", "4")
			p.deliver()
			p.b.Holds("IN", want...)
		})
	}
}

func TestAFullQueueForCopiesIsTriedAgainLikeAnyOther(t *testing.T) {
	test(t, func(p *pair) {
		p.b.Define(object.QLocal, "COPIES", "MAXDEPTH=1")
		p.b.Define(object.QLocal, "IN", "STREAMQ=COPIES", "STRMQOS=MUSTDUP")
		p.a.Put("TO.B", "1", "2")
		p.connect()
		time.Sleep(5 * time.Second)
		p.b.Same(p.b.Drain("COPIES"), "1")
		time.Sleep(time.Second)
		p.b.Holds("IN", "1", "2")
	})
}
