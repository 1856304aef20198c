package server

import (
	"bytes"
	"net"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/frontend/amqp/frame"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/testkit"
)

// peer is a client that works frame by frame, with one session on channel 0.
type peer struct {
	*rig
	socket net.Conn
	reader *frame.Reader

	window       uint32
	nextIncoming uint32
	nextDelivery uint32
	nextHandle   uint32
	received     map[uint32]uint32 // deliveries, by handle
}

func (r *rig) socket() *peer {
	r.Helper()
	socket, err := net.Dial("tcp", r.address)
	r.Must(err)
	r.Cleanup(func() { _ = socket.Close() })
	r.Must(socket.SetDeadline(time.Now().Add(hangTimeout)))
	return &peer{rig: r, socket: socket, reader: frame.NewReader(socket, maxFrameSize), window: 1 << 30, received: map[uint32]uint32{}}
}

func (p *peer) open(open *frame.Open) *frame.Open {
	p.Helper()
	p.writeBytes(open.Append(frame.HeaderAMQP.Append(nil), 0))
	p.header(frame.HeaderAMQP)
	return next[*frame.Open](p)
}

func (p *peer) header(want frame.ProtocolHeader) {
	p.Helper()
	if got, err := p.reader.ProtocolHeader(); err != nil || got != want {
		p.Fatalf("got header %q, %v; want %q", got[:], err, want[:])
	}
}

func (p *peer) begin() *peer {
	p.Helper()
	p.write(&frame.Begin{IncomingWindow: p.window})
	next[*frame.Begin](p)
	return p
}

func (r *rig) peer() *peer { return r.peerWith(&frame.Open{ContainerID: "peer"}) }

func (r *rig) peerWith(open *frame.Open) *peer {
	r.Helper()
	p := r.socket()
	p.open(open)
	return p.begin()
}

func (p *peer) writeBytes(b []byte) {
	p.Helper()
	_, err := p.socket.Write(b)
	p.Must(err)
}

// write sends frames in one piece.
func (p *peer) write(bodies ...frame.Body) {
	p.Helper()
	var b []byte
	for _, body := range bodies {
		b = body.Append(b, 0)
	}
	p.writeBytes(b)
}

// read returns nil for a heartbeat.
func (p *peer) read() frame.Body {
	p.Helper()
	f, err := p.reader.Next()
	p.Must(err)
	f.Body = bytes.Clone(f.Body)
	body, err := new(frame.Parser).Parse(f)
	p.Must(err)
	if t, ok := body.(*frame.Transfer); ok {
		p.nextIncoming++
		if !t.More {
			p.received[t.Handle]++
		}
	}
	return body
}

// next returns the next frame, which must be a T. It passes heartbeats and, unless
// one is wanted, flows that only grant credit.
func next[T frame.Body](p *peer) T {
	p.Helper()
	for {
		body := p.read()
		if want, ok := body.(T); ok {
			return want
		}
		if f, ok := body.(*frame.Flow); body != nil && (!ok || f.Drain) {
			p.Fatalf("got %T %+v, want a %T", body, body, *new(T))
		}
	}
}

func (p *peer) sessionFlow() *frame.Flow {
	return &frame.Flow{NextIncomingID: frame.Some(p.nextIncoming), IncomingWindow: p.window}
}

// quiet checks that the server has handled all that was sent and has nothing to say.
// The second echo comes after all that the turn of the first has sent.
func (p *peer) quiet() {
	p.Helper()
	for range 2 {
		echo := p.sessionFlow()
		echo.Echo = true
		p.write(echo)
		for f := next[*frame.Flow](p); f.Handle.Set; f = next[*frame.Flow](p) {
			if f.Drain {
				p.Fatalf("got %+v, want nothing", f)
			}
		}
	}
}

func (p *peer) attach(a *frame.Attach) *frame.Attach {
	p.Helper()
	a.Handle = p.nextHandle
	p.nextHandle++
	if a.Name == "" {
		a.Name = message.NewID()
	}
	p.write(a)
	return next[*frame.Attach](p)
}

func (p *peer) producerTo(target *frame.Target) uint32 {
	p.Helper()
	reply := p.attach(&frame.Attach{Role: frame.Sender, SenderSettleMode: frame.SenderMixed, Source: &frame.Source{}, Target: target})
	if f := next[*frame.Flow](p); reply.Target == nil || f.LinkCredit.Value == 0 {
		p.Fatalf("got %+v and %+v, want a target and credit", reply, f)
	}
	return reply.Handle
}

func (p *peer) producer(address string) uint32 {
	p.Helper()
	return p.producerTo(&frame.Target{Address: address})
}

func (p *peer) consumerOf(name string, source *frame.Source) uint32 {
	p.Helper()
	reply := p.attach(&frame.Attach{Name: name, Role: frame.Receiver, Source: source, Target: &frame.Target{}})
	if reply.Source == nil {
		p.Fatalf("the link was refused: %v", next[*frame.Detach](p).Error)
	}
	return reply.Handle
}

// consumer attaches as Qpid JMS does, and grants credit.
func (p *peer) consumer(address string, credit uint32) uint32 {
	p.Helper()
	handle := p.consumerOf("", &frame.Source{Address: address, DefaultOutcome: failedDelivery.state()})
	p.credit(handle, credit)
	return handle
}

func (p *peer) linkFlow(handle, credit uint32, drain bool) *frame.Flow {
	f := p.sessionFlow()
	f.Handle, f.DeliveryCount, f.LinkCredit, f.Drain = frame.Some(handle), frame.Some(p.received[handle]), frame.Some(credit), drain
	return f
}

func (p *peer) credit(handle, credit uint32) {
	p.Helper()
	p.write(p.linkFlow(handle, credit, false))
}

// drain checks that the link has just these messages now, and returns their ids.
func (p *peer) drain(handle, credit uint32, want ...string) []uint32 {
	p.Helper()
	count := p.received[handle] + credit
	p.write(p.linkFlow(handle, credit, true))
	ids := p.gets(want...)
	if f := next[*frame.Flow](p); !f.Drain || f.LinkCredit != frame.Some[uint32](0) || f.DeliveryCount.Value != count {
		p.Fatalf("got %+v, want a drained flow with delivery count %d", f, count)
	}
	p.received[handle] = count
	return ids
}

// gets checks the next deliveries, written as for holds, and returns their ids.
func (p *peer) gets(want ...string) (ids []uint32) {
	p.Helper()
	for _, body := range want {
		t := next[*frame.Transfer](p)
		ids = append(ids, t.DeliveryID.Value)
		payload := t.Payload
		for t.More {
			t = next[*frame.Transfer](p)
			payload = append(payload, t.Payload...)
		}
		msg, err := message.FromAMQP(payload, 0)
		p.Must(err)
		if got := shown(msg, message.DeliveryCount(payload)); got != body {
			p.Fatalf("got %.80q, want %.80q", got, body)
		}
	}
	return ids
}

func encoded(f message.Fields) []byte {
	msg, err := message.Build(&f)
	if err != nil {
		panic(err)
	}
	return msg.Content
}

func text(body string) []byte { return encoded(message.Fields{Body: []byte(body)}) }

func (p *peer) transfer(handle uint32, payload []byte, tx []byte) *frame.Transfer {
	p.nextDelivery++
	return &frame.Transfer{
		Handle: handle, DeliveryID: frame.Some(p.nextDelivery - 1), DeliveryTag: []byte{1}, Payload: payload,
		State: frame.State{Transactional: tx != nil, TxnID: tx},
	}
}

// outcome returns the next disposition, which must settle just that delivery.
func (p *peer) outcome(id uint32, want frame.StateKind) frame.State {
	p.Helper()
	d := next[*frame.Disposition](p)
	if d.First != id || d.Last != id || !d.Settled || d.State.Kind != want {
		p.Fatalf("got %+v (%v), want delivery %d settled as %v", d, d.State.Error, id, want)
	}
	return d.State
}

func (p *peer) call(t *frame.Transfer, want frame.StateKind) frame.State {
	p.Helper()
	p.write(t)
	return p.outcome(t.DeliveryID.Value, want)
}

func (p *peer) put(handle uint32, bodies ...string) {
	p.Helper()
	for _, body := range bodies {
		p.call(p.transfer(handle, text(body), nil), frame.Accepted)
	}
}

func settling(first, last uint32, state frame.State) *frame.Disposition {
	return &frame.Disposition{Role: frame.Receiver, First: first, Last: last, Settled: true, State: state}
}

func (p *peer) detach(handle uint32, closed bool) *frame.Error {
	p.Helper()
	p.write(&frame.Detach{Handle: handle, Closed: closed})
	reply := next[*frame.Detach](p)
	if reply.Handle != handle || reply.Closed != closed {
		p.Fatalf("got %+v, want handle %d, closed %v", reply, handle, closed)
	}
	return reply.Error
}

// leave is a detach that must succeed.
func (p *peer) leave(handle uint32, closed bool) {
	p.Helper()
	if err := p.detach(handle, closed); err != nil {
		p.Fatal(err)
	}
}

func (p *peer) close() {
	p.Helper()
	p.write(&frame.Close{})
	if err := next[*frame.Close](p).Error; err != nil {
		p.Fatal(err)
	}
}

// vanish drops the connection, and waits until the server has dealt with what it held.
func (p *peer) vanish() {
	p.Helper()
	opened := func() int {
		p.server.mu.Lock()
		defer p.server.mu.Unlock()
		return p.server.opened
	}
	before := opened()
	p.Must(p.socket.Close())
	testkit.Eventually(p.TB, "the connection has gone", func() bool { return opened() < before })
}

// is checks an error; code 0 stands for none.
func (p *peer) is(err *frame.Error, condition symbol, code reason.Code) {
	p.Helper()
	if err == nil || err.Condition != condition || code != 0 && err.Info.Get("reason") != int32(code) {
		p.Fatalf("got %v, want %s with reason %v", err, condition, code)
	}
}

// refusedLink checks that an attach gets no terminus, and then a detach.
func (p *peer) refusedLink(a *frame.Attach, condition symbol, code reason.Code) {
	p.Helper()
	reply := p.attach(a)
	detach := next[*frame.Detach](p)
	if a.Role == frame.Receiver && reply.Source != nil || a.Role == frame.Sender && reply.Target != nil || !detach.Closed {
		p.Fatalf("got %+v and %+v, want no terminus and a closed link", reply, detach)
	}
	p.is(detach.Error, condition, code)
	p.write(&frame.Detach{Handle: a.Handle, Closed: true})
}
