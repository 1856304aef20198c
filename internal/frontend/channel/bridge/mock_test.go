package bridge

import (
	"bytes"
	"fmt"
	"net"
	"testing/synctest"
	"time"

	"github.com/keelq/keelq/internal/frontend/amqp/frame"
	"github.com/keelq/keelq/internal/model/codec"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

// mock is a broker that does only what the test tells it to, but for answering a close.
type mock struct {
	*rig
	*call
	socket net.Conn
	frames chan frame.Body // nil for a heartbeat
	open   *frame.Open
	// transfers counts the frames of that kind that the test has read, and next is the id of its next delivery.
	transfers, next uint32
}

// dial starts a channel, and takes it as far as the broker's open.
func (r *rig) dial(kind []string, attributes ...string) *mock {
	ours, theirs := net.Pipe()
	m := &mock{rig: r, call: r.start(theirs, kind, append([]string{"HBINT=0"}, attributes...)...), socket: ours, frames: make(chan frame.Body, 10_000)}
	reader := frame.NewReader(ours, maxFrameSize)
	testkit.Must(reader.ProtocolHeader())
	testkit.Must(ours.Write((&frame.SASLMechanisms{Mechanisms: []codec.Symbol{"ANONYMOUS"}}).Append(frame.HeaderSASL.Append(nil), 0)))
	testkit.Must(reader.Next())
	testkit.Must(ours.Write(frame.HeaderAMQP.Append(new(frame.SASLOutcome).Append(nil, 0))))
	testkit.Must(reader.ProtocolHeader())
	go func() {
		defer close(m.frames)
		for f, err := reader.Next(); err == nil; f, err = reader.Next() {
			f.Body = bytes.Clone(f.Body)
			body := testkit.Must(new(frame.Parser).Parse(f))
			if _, ok := body.(*frame.Close); ok {
				m.say(&frame.Close{})
			}
			m.frames <- body
		}
	}()
	m.open = hear[*frame.Open](m)
	return m
}

func (m *mock) begin(open frame.Open, window uint32) *mock {
	open.ContainerID = "mock"
	m.say(&open)
	return m.session(window)
}

func (m *mock) session(window uint32) *mock {
	hear[*frame.Begin](m)
	m.transfers = 0
	m.say(&frame.Begin{RemoteChannel: frame.Some[uint16](0), IncomingWindow: window})
	return m
}

// toBroker starts a sending channel, whose link has that credit.
func (r *rig) toBroker(credit uint32, attributes ...string) *mock {
	m := r.dial(sender, attributes...).begin(frame.Open{}, sessionWindow)
	m.link("FAR", credit)
	return m
}

// fromBroker starts a receiving channel.
func (r *rig) fromBroker(attributes ...string) *mock {
	m := r.dial(receiver, attributes...).begin(frame.Open{}, sessionWindow)
	a := hear[*frame.Attach](m)
	a.Role = frame.Sender
	m.say(a)
	hear[*frame.Flow](m)
	return m
}

func (m *mock) say(bodies ...frame.Body) {
	var b []byte
	for _, body := range bodies {
		b = body.Append(b, 0)
	}
	_, _ = m.socket.Write(b) // the channel may have ended
}

func hear[T frame.Body](m *mock) (want T) {
	m.Helper()
	for timeout := time.After(time.Hour); ; {
		select {
		case body, open := <-m.frames:
			if got, ok := body.(T); ok {
				return got
			} else if !open {
				m.Fatalf("the channel ended with %v, before a %T", m.wait(), want)
			} else if _, isFlow := body.(*frame.Flow); body != nil && !isFlow {
				m.Fatalf("got %T %+v, want a %T", body, body, want)
			}
		case <-timeout:
			m.Fatalf("no %T came", want)
		}
	}
}

// silent checks that the channel has nothing to say for now, but for flows.
func (m *mock) silent() {
	m.Helper()
	for synctest.Wait(); len(m.frames) > 0; {
		body := <-m.frames
		if _, isFlow := body.(*frame.Flow); !isFlow {
			m.Fatalf("got %T %+v, want silence", body, body)
		}
	}
}

func (m *mock) attached(address string) *frame.Attach {
	m.Helper()
	a := hear[*frame.Attach](m)
	if a.Role = frame.Receiver; a.Target.Address != address {
		m.Fatalf("it attached to %q, want %q", a.Target.Address, address)
	}
	return a
}

func (m *mock) link(address string, credit uint32) {
	m.Helper()
	a := m.attached(address)
	m.say(a, m.credit(a.Handle, 0, credit))
}

func (m *mock) refuse(address string, condition codec.Symbol) {
	m.Helper()
	a := m.attached(address)
	a.Target = nil
	m.say(a, &frame.Detach{Handle: a.Handle, Closed: true, Error: frame.Errorf(condition, "no such place")})
	hear[*frame.Detach](m)
}

func (m *mock) credit(handle, count, credit uint32) *frame.Flow {
	return &frame.Flow{
		NextIncomingID: frame.Some(m.transfers), IncomingWindow: sessionWindow,
		Handle: frame.Some(handle), DeliveryCount: frame.Some(count), LinkCredit: frame.Some(credit),
	}
}

func (m *mock) transfer() *frame.Transfer {
	m.Helper()
	m.transfers++
	return hear[*frame.Transfer](m)
}

// gets returns the delivery id of the first of those messages.
func (m *mock) gets(bodies ...string) (first uint32) {
	m.Helper()
	for i, want := range bodies {
		t := m.transfer()
		if got := bodyOf(t.Payload); got != want || t.Settled || message.DeliveryCount(t.Payload) > 0 {
			m.Fatalf("got %q in %+v, want %q", got, t, want)
		} else if i == 0 {
			first = t.DeliveryID.Value
		}
	}
	return first
}

var (
	accepted = frame.State{Kind: frame.Accepted}
	released = frame.State{Kind: frame.Released}
)

func rejected(condition codec.Symbol) frame.State {
	return frame.State{Kind: frame.Rejected, Error: frame.Errorf(condition, "its own words")}
}

func (m *mock) answer(id uint32, outcome frame.State) {
	m.say(&frame.Disposition{Role: frame.Receiver, First: id, Last: id, Settled: true, State: outcome})
}

// warmUp has the channel send n messages, after which n+1 may be in flight.
func (m *mock) warmUp(n int) {
	m.Helper()
	for range n {
		m.Put("Q", "warm")
		m.answer(m.gets("warm"), accepted)
	}
	synctest.Wait()
}

func (m *mock) deliverBytes(payload []byte) {
	t := frame.Transfer{DeliveryID: frame.Some(m.next), DeliveryTag: fmt.Append(nil, m.next)}
	var b []byte
	for first := true; first || len(payload) > 0; first = false {
		b, _, payload = t.AppendPart(b, 0, maxFrameSize, nil, payload)
	}
	m.next++
	_, _ = m.socket.Write(b)
}

func (m *mock) deliver(bodies ...string) {
	for _, body := range bodies {
		m.deliverBytes(encoded(enginetest.Text(body)))
	}
}

func encoded(msg *message.Message) []byte {
	return append(message.AppendHeader(nil, &message.Meta{Persistence: message.Persistent, Priority: 4}, 0, false, 0), msg.Content...)
}

// told checks the outcomes that come next, however they are gathered in frames.
func (m *mock) told(outcome frame.StateKind, ids ...uint32) {
	m.Helper()
	for len(ids) > 0 {
		d := hear[*frame.Disposition](m)
		for id := d.First; id <= d.Last; id, ids = id+1, ids[1:] {
			if len(ids) == 0 || id != ids[0] || d.State.Kind != outcome || !d.Settled {
				m.Fatalf("got %+v, want %v for %v", d, outcome, ids)
			}
		}
	}
}
