package transfer

import (
	"context"
	"errors"
	"io"
	"net"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/frontend/amqp/frame"
	"github.com/keelq/keelq/internal/model/channel"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

func nth(i int) *message.Message { return enginetest.Text(strconv.Itoa(i + 1)) }

func volatile(m *message.Message) { m.Persistence = message.NonPersistent }

func wantFault(t testing.TB, err error, id string, parts ...string) {
	t.Helper()
	testkit.WantError(t, err, parts...)
	if f, ok := errors.AsType[*Fault](err); !ok || f.ID != id || !strings.Contains(f.Entry().Text, name) {
		t.Fatalf("got %#v, want a fault of the channel with the id %s", err, id)
	}
}

func (p *pair) bothRefuse(id string, parts ...string) {
	p.Helper()
	sender, receiver := p.connect().ends()
	wantFault(p, sender, id, parts...)
	wantFault(p, receiver, id, parts...)
}

func (p *pair) reset(r *enginetest.Rig, next uint64) {
	p.Helper()
	_, err := r.Channels().Reset(context.Background(), name, next)
	r.Must(err)
}

func TestAMessageArrivesAsItWasPut(t *testing.T) {
	test(t, func(p *pair) {
		sent := enginetest.Build(message.Fields{ID: "id-1", CorrelationID: "c-1", Body: []byte("x")}, func(m *message.Message) {
			m.Priority, m.Expiry = 7, time.Now().Add(time.Hour).UnixMilli()
		})
		p.a.Must(enginetest.Put(p.a.Session, "TO.B", sent))
		p.a.Must(enginetest.Put(p.a.Session, "LOCAL", sent))
		p.deliver()
		_, want, _ := enginetest.Next(p.a.Session, "LOCAL", engine.ConsumerOptions{})
		_, got, err := enginetest.Next(p.b.Session, "IN", engine.ConsumerOptions{})
		if want.Receipt = got.Receipt; err != nil || got.Meta != want.Meta || string(got.Content) != string(want.Content) {
			t.Fatalf("got %+v, %v; want %+v", got, err, want)
		}
		p.a.Holds("B")
	})
}

func TestBatchesStayInFlightOverADistance(t *testing.T) {
	test(t, func(p *pair) {
		const messages, oneWay = 2000, time.Second
		p.a.Fill("TO.B", messages, nth)
		c := p.connect(func(c *call) { c.out.delay, c.back.delay = oneWay, oneWay })
		time.Sleep(9 * oneWay) // three round trips to start, and one for all the batches
		p.b.Holds("IN", numbers(1, messages)...)
		if got := c.receiver.Progress.Snapshot(); got.Batches < messages/50 || got.Messages != messages || p.a.Queue("B").Depth != 0 {
			t.Fatalf("got %+v, and a depth of %d", got, p.a.Queue("B").Depth)
		}
	})
}

func TestDoubtClearsByItself(t *testing.T) {
	for name, mishap := range map[string]func(*pair){
		"break":      func(*pair) {},
		"crashes":    func(p *pair) { p.a.Crash(); p.b.Crash() },
		"checkpoint": func(p *pair) { p.a.Checkpoint(); p.b.Checkpoint(); p.a.Crash(); p.b.Crash() },
		"stops":      func(p *pair) { p.a.Restart(); p.b.Restart() },
		"new queue": func(p *pair) {
			p.a.Define(object.QLocal, "OTHER", "USAGE=XMITQ")
			p.a.Define(object.Channel, name, "XMITQ=OTHER")
			p.deliver()
			p.a.Define(object.Channel, name, "XMITQ=B")
		},
	} {
		t.Run(name, func(t *testing.T) {
			test(t, func(p *pair) {
				p.doubt(numbers(1, 3), numbers(4, 5))
				mishap(p)
				p.a.Must(enginetest.Put(p.a.Session, "TO.B", enginetest.Text("urgent", func(m *message.Message) { m.Priority = 9 })))
				p.deliver()
				p.b.Holds("IN", "urgent", "1", "2", "3", "4", "5")
				if p.a.Holds("B"); p.saved().InDoubt != 0 || p.saved().Arrived.Number != 6 {
					t.Fatalf("%+v", p.saved())
				}
			})
		})
	}
}

func TestDoubtsOfMoreThanOneEntryClear(t *testing.T) {
	test(t, func(p *pair) {
		c := p.connect()
		c.back.lose()
		p.a.Fill("TO.B", 3000, nth)
		time.Sleep(time.Second)
		c.breaks()
		p.a.Crash()
		p.deliver()
		p.b.Holds("IN", numbers(1, 3000)...)
		p.a.Holds("B")
	})
}

func TestANonPersistentMessageInDoubtIsNotTakenForALaterOne(t *testing.T) {
	for _, c := range []struct {
		class  string
		mishap func(*enginetest.Rig)
	}{
		{"NORMAL", func(*enginetest.Rig) {}},
		{"NORMAL", (*enginetest.Rig).Crash},
		{"NORMAL", (*enginetest.Rig).Restart},
		{"HIGH", (*enginetest.Rig).Restart},
		{"HIGH", func(r *enginetest.Rig) { r.Restart(); r.Crash() }},
		{"HIGH", func(r *enginetest.Rig) { r.Checkpoint(); r.Crash() }},
	} {
		test(t, func(p *pair) {
			p.a.Define(object.QLocal, "B", "NPMCLASS="+c.class)
			call := p.connect()
			call.back.lose()
			p.a.Must(enginetest.Put(p.a.Session, "TO.B", enginetest.Text("old", volatile)))
			settle()
			call.breaks()
			c.mishap(p.a)
			p.a.Must(enginetest.Put(p.a.Session, "TO.B", enginetest.Text("new", volatile)))
			p.deliver()
			p.b.Holds("IN", "old", "new")
		})
	}
}

func TestMessagesInDoubtAreOnlyTheirChannels(t *testing.T) {
	test(t, func(p *pair) {
		ctx := context.Background()
		p.doubt(numbers(1, 1), numbers(2, 2))
		p.a.Crash()
		_, _, err := enginetest.Next(p.a.Session, "B", engine.ConsumerOptions{})
		for _, err := range []error{err, p.a.Clear(ctx, "B"), p.a.Delete(ctx, object.QLocal, "B", true), p.a.Delete(ctx, object.Channel, name, false)} {
			p.a.WantReason(err, reason.ObjectInUse)
			testkit.WantError(t, err, "2 messages", "RESET CHANNEL")
		}
		p.a.Holds("B", "1", "2")

		p.reset(p.a, 1)
		d, _, err := enginetest.Next(p.a.Session, "B", engine.ConsumerOptions{})
		p.a.Must(err)
		sender, _ := p.connect().ends()
		wantFault(t, sender, idCannotGet, "has arrived already")
		p.a.Session.Return([]*engine.Delivery{d}, engine.Released)
		c := p.connect()
		p.a.WantReason(p.a.Delete(ctx, object.Channel, name, false), reason.ObjectInUse)
		p.stop(c)
		p.b.Holds("IN", "1", "2")
		p.a.Must(p.a.Delete(ctx, object.Channel, name, false))
	})
}

// backUp returns what puts the queue manager back as it is now.
func backUp(r *enginetest.Rig) (restore func()) {
	r.Stop()
	r.Disk = r.Disk.PowerCut()
	saved := simdisk.New(1)
	for _, path := range testkit.Files(r.Disk, "/") {
		r.Must(vfs.MkdirAll(saved, filepath.Dir(path)))
		r.Must(vfs.WriteFileAtomic(saved, path, testkit.Must(vfs.ReadFile(r.Disk, path))))
	}
	r.Start()
	return func() {
		r.Stop()
		r.Disk = saved
		r.Start()
	}
}

func TestAnEndThatHasChangedIsNamed(t *testing.T) {
	restored := func(end func(*pair) *enginetest.Rig) func(*pair) {
		return func(p *pair) {
			restore := backUp(end(p))
			p.a.Put("TO.B", "2")
			p.deliver()
			restore()
		}
	}
	for cause, change := range map[string]func(*pair){
		"sending end on A has been made anew":   (*pair).newSender,
		"receiving end on B has been made anew": func(p *pair) { p.newReceiver("B") },
		"sending end on A has been restored":    restored(func(p *pair) *enginetest.Rig { return p.a }),
		"receiving end on B has been restored":  restored(func(p *pair) *enginetest.Rig { return p.b }),
	} {
		for _, atReceiver := range []bool{false, true} {
			test(t, func(p *pair) {
				p.a.Put("TO.B", "1")
				p.deliver()
				change(p)
				p.b.Drain("IN")
				p.a.Put("TO.B", "a", "b", "c") // these may get numbers that B has had
				p.bothRefuse(idMismatch, cause, "RESET CHANNEL")
				p.reset(p.b, 77)
				p.bothRefuse(idMismatch, cause)
				p.b.Holds("IN")

				if all := p.a.Channels().Positions(p.a.Object(object.Channel, name).ID); !atReceiver {
					p.reset(p.a, 1)
				} else if len(all) == 0 {
					p.reset(p.b, 1)
				} else {
					p.reset(p.b, all[0].Numbered.Number+1)
				}
				p.deliver()
				p.deliver()
				p.b.Holds("IN", "a", "b", "c")
				if len(p.a.ErrorLog.Find("KLQ0701W")) != 1 || len(p.b.ErrorLog.Find("KLQ0701W")) != 1 {
					t.Fatal("the reset is not in both error logs")
				}
			})
		}
	}
}

func TestAResetExcusesNothingAfterTheNextMessage(t *testing.T) {
	test(t, func(p *pair) {
		c := p.connect()
		p.reset(p.a, 100)
		p.a.Put("TO.B", "1")
		settle()
		p.stop(c)
		p.newReceiver("B")
		p.bothRefuse(idMismatch, "made anew")
	})
}

func TestPartnersThatDoNotFitAreRefusedAtBothEnds(t *testing.T) {
	for _, c := range []struct {
		id, text string
		change   func(*pair)
	}{
		{idMismatch, "its partner is now C", func(p *pair) { p.deliver(); p.newReceiver("C") }},
		{idNegotiation, "both ends", func(p *pair) { p.newReceiver("A") }},
		{idNegotiation, "QMNAME on A is C", func(p *pair) { p.a.Define(object.Channel, name, "QMNAME=C") }},
		{idNegotiation, "QMNAME on B is C", func(p *pair) { p.b.Define(object.Channel, name, "QMNAME=C") }},
		{idWrongType, "do not make a pair", func(p *pair) { p.b.Define(object.Channel, name, "CHLTYPE=SVR") }},
		{idCannotOpen, "DEFINE QLOCAL('NONE') USAGE(XMITQ)", func(p *pair) { p.a.Define(object.Channel, name, "XMITQ=NONE") }},
		{idCannotOpen, "not a transmission queue", func(p *pair) { p.a.Define(object.QLocal, "B", "USAGE=NORMAL") }},
	} {
		test(t, func(p *pair) {
			c.change(p)
			p.bothRefuse(c.id, c.text)
		})
	}
}

func TestAPartnerThatIsTooNewIsRefusedAtBothEnds(t *testing.T) {
	test(t, func(p *pair) {
		a, b := net.Pipe()
		answered := make(chan error)
		go func() { answered <- answer(context.Background(), b, endOf(p.b, nil)) }()
		l, future := newLink(a, &Progress{}), hello{Greeting: Greeting{Channel: name, QMgr: "A"}, oldest: version + 1, newest: version + 1}
		p.a.Must(errors.Join(l.knock(), l.send(kindHello, future.append(nil))))
		_, _, err := l.read()
		testkit.WantError(t, err, "A is too new for B")
		wantFault(t, <-answered, idNegotiation, "A is too new for B", "Upgrade keelq on B")
	})
}

func TestWhatIsNoChannelIsNamed(t *testing.T) {
	for header, want := range map[frame.ProtocolHeader]string{frame.HeaderAMQP: "does not speak", frame.HeaderSASL: "USERID", frame.HeaderTLS: "SSLCIPH"} {
		test(t, func(p *pair) {
			a, b := net.Pipe()
			go func() {
				_, _ = io.ReadFull(b, make([]byte, len(header)))
				_, _ = b.Write(header[:])
			}()
			wantFault(t, Call(context.Background(), a, endOf(p.a, nil)), idNegotiation, want)
		})
	}
}

func TestAPingMovesNothing(t *testing.T) {
	test(t, func(p *pair) {
		p.a.Put("TO.B", "1")
		a, b := net.Pipe()
		answered := make(chan error)
		go func() { answered <- answer(context.Background(), b, endOf(p.b, nil)) }()
		p.a.Must(errors.Join(Ping(context.Background(), a, endOf(p.a, nil), 32768), <-answered))
		p.a.Holds("B", "1")
	})
}

func TestARequesterCallsForItsMessages(t *testing.T) {
	test(t, func(p *pair) {
		p.a.Define(object.Channel, name, "CHLTYPE=SVR", "DISCINT=5")
		p.b.Define(object.Channel, name, "CHLTYPE=RQSTR")
		p.a.Put("TO.B", "1")
		sender, receiver := p.connect(func(c *call) { c.sender, c.receiver = c.receiver, c.sender }).ends()
		if p.b.Holds("IN", "1"); !errors.Is(sender, ErrIdle) || !errors.Is(receiver, ErrIdle) {
			t.Fatal(sender, receiver)
		}
	})
}

func TestANewConnectionTakesThePlaceOfADeadOne(t *testing.T) {
	test(t, func(p *pair) {
		dead := p.connect()
		dead.back.lose()
		p.a.Put("TO.B", "1")
		settle()
		dead.out.lose()
		p.a.Put("TO.B", "2")
		p.deliver()
		p.b.Holds("IN", "1", "2")
		sender, receiver := dead.ends()
		testkit.WantError(t, sender, "connected again")
		testkit.WantError(t, receiver, "connected again")
	})
}

func TestSilenceEndsAChannelAndHeartbeatsDoNot(t *testing.T) {
	test(t, func(p *pair) {
		c := p.connect()
		time.Sleep(time.Hour)
		began := time.Now()
		c.back.lose()
		wantFault(t, <-c.senderEnd, idTimedOut)
		if took := time.Since(began); took < 2*maxBeat || took > missedBeats*maxBeat {
			t.Fatalf("it took %v", took)
		}
	})
}

func TestADamagedFrameIsNotPut(t *testing.T) {
	test(t, func(p *pair) {
		c := p.connect()
		c.out.set(func(w *wireway) { w.garbles = true })
		body := strings.Repeat("x", 1000)
		p.a.Put("TO.B", body)
		sender, _ := c.ends()
		wantFault(t, sender, idGarbled, "damaged")
		p.deliver()
		p.b.Holds("IN", body)
	})
}

func TestABatchIsHeldOpenForBATCHINT(t *testing.T) {
	test(t, func(p *pair) {
		p.a.Define(object.Channel, name, "BATCHINT=5000")
		c := p.connect()
		p.a.Put("TO.B", "1")
		time.Sleep(4 * time.Second)
		p.a.Put("TO.B", "2")
		p.b.Holds("IN")
		time.Sleep(2 * time.Second)
		if p.b.Holds("IN", "1", "2"); c.receiver.Progress.Snapshot().Batches != 1 {
			t.Fatal(c.receiver.Progress.Snapshot())
		}
	})
}

func wantLetter(r *enginetest.Rig, body string, code reason.Code, destination string) {
	r.Helper()
	d, m, err := enginetest.Next(r.Session, object.DeadLetterQueue, engine.ConsumerOptions{})
	r.Must(err)
	r.Must(enginetest.Ack(r.Session, d))
	if l, _ := m.DeadLetter(); enginetest.Body(m) != body || l.Reason != code || l.DestQueue != destination || l.Channel != name {
		r.Fatalf("got %q as %+v", enginetest.Body(m), l)
	}
}

func TestAFullQueueIsTriedAgainAndThenPassedOver(t *testing.T) {
	test(t, func(p *pair) {
		p.b.Define(object.QLocal, "IN", "MAXDEPTH=2")
		p.a.Put("TO.B", numbers(1, 5)...)
		c := p.connect()
		time.Sleep(9 * time.Second)
		if state := c.receiver.Progress.Snapshot().State; state != channel.Paused {
			t.Fatal(state)
		}
		p.b.Same(p.b.Drain("IN"), "1", "2")
		time.Sleep(11 * time.Second)
		p.b.Holds("IN", "3", "4")
		wantLetter(p.b, "5", reason.QueueFull, "IN")
		p.a.Holds("B")
	})
}

func TestWhatCanNeverBeDeliveredIsDeadLetteredAtOnce(t *testing.T) {
	test(t, func(p *pair) {
		p.b.Define(object.Channel, name, "MAXMSGL=5")
		p.a.Put("queue://B/MISSING", "lost")
		p.a.Put("B", "bare")
		p.a.Put("TO.B", "too large", "good")
		p.deliver()
		p.b.Holds("IN", "good")
		wantLetter(p.b, "lost", reason.UnknownObject, "MISSING")
		wantLetter(p.a, "bare", reason.NoTransmissionHeader, "")
		wantLetter(p.a, "too large", reason.MessageTooBigForChannel, "IN")
	})
}

func TestWithoutDeadLettersTheMessageStaysAndCanBeGot(t *testing.T) {
	test(t, func(p *pair) {
		p.b.Define(object.Channel, name, "USEDLQ=NO")
		p.a.Put("TO.B", "1")
		p.a.Put("queue://B/MISSING", "stuck")
		p.a.Put("TO.B", "2")
		p.bothRefuse(idCannotPut, "MISSING", "USEDLQ(NO)")
		p.b.Holds("IN", "1")
		p.a.Same(p.a.Drain("B"), "stuck", "2")
	})
}

func TestAReceiverThatStopsLeavesNoDoubt(t *testing.T) {
	test(t, func(p *pair) {
		p.b.Define(object.QLocal, "IN", "MAXDEPTH=2")
		p.a.Put("TO.B", numbers(1, 4)...)
		c := p.connect()
		close(c.stopB)
		sender, receiver := c.ends()
		wantFault(t, sender, idStopped)
		p.a.Must(receiver)
		p.a.Same(p.a.Drain("B"), "3", "4")
	})
}

func TestABatchLargerThanATransactionIsDivided(t *testing.T) {
	test(t, func(p *pair) {
		p.b.Define(object.QMgr, "", "MAXUMSGS=3")
		p.a.Fill("TO.B", 20, nth)
		p.deliver()
		p.b.Holds("IN", numbers(1, 20)...)
	})
}
