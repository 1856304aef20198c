// Package ceiling is an AMQP server that does as little as it can, to show the most that the
// benchmark's client can reach. It never touches a disk, and forgets a message once it is sent.
// It serves only that client, which has one link on each connection and a wide session window.
package ceiling

import (
	"bytes"
	"encoding/binary"
	"math"
	"net"
	"slices"
	"sync"

	"github.com/keelq/keelq/internal/frontend/amqp/frame"
	"github.com/keelq/keelq/internal/model/codec"
)

const (
	maxFrameSize = 128 << 10
	// endless is a window or a credit that no run uses up.
	endless = math.MaxInt32
)

type server struct {
	mu     sync.Mutex // guards the queues and the connections, and is not held across I/O
	queues map[string]*queue
}

type queue struct {
	messages  [][]byte
	consumers []*conn
	turn      int
}

type conn struct {
	*server
	socket    net.Conn
	frameSize uint32
	queue     *queue
	out       []byte

	arriving    uint32 // a delivery
	partial     []byte // its frames so far
	first, last uint32 // the deliveries to confirm, if unconfirmed
	unconfirmed bool

	delivered, creditLimit uint32

	writing sync.Mutex // keeps the output in order, and guards written
	written []byte
}

// Serve returns when the listener fails or is closed.
func Serve(listener net.Listener) error {
	s := &server{queues: map[string]*queue{}}
	for {
		socket, err := listener.Accept()
		if err != nil {
			return err
		}
		go (&conn{server: s, socket: socket, queue: &queue{}}).serve()
	}
}

// serve takes all the frames that one read has brought, and then writes once to each
// connection that they concern. A failure only ends the connection, which the client reports.
func (c *conn) serve() {
	defer c.end()
	in := frame.NewReader(c.socket, maxFrameSize)
	if c.greet(in) != nil {
		return
	}
	var parser frame.Parser
	var fed []*conn
	for {
		f, err := in.Next()
		if err != nil {
			return
		}
		body, err := parser.Parse(f)
		if err != nil {
			return
		}
		c.mu.Lock()
		c.handle(body)
		if in.Ready() {
			c.mu.Unlock()
			continue
		}
		c.confirm()
		fed = c.queue.deliver(append(fed[:0], c))
		c.mu.Unlock()
		for _, to := range fed {
			to.flush()
		}
	}
}

// greet lets anybody in.
func (c *conn) greet(in *frame.Reader) error {
	if _, err := in.ProtocolHeader(); err != nil {
		return err
	}
	c.out = (&frame.SASLMechanisms{Mechanisms: []codec.Symbol{"ANONYMOUS"}}).Append(frame.HeaderSASL.Append(c.out), 0)
	c.flush()
	if _, err := in.Next(); err != nil {
		return err
	}
	c.out = (&frame.SASLOutcome{}).Append(c.out, 0)
	c.flush()
	_, err := in.ProtocolHeader()
	c.out = frame.HeaderAMQP.Append(c.out)
	c.flush()
	return err
}

func (c *conn) send(body frame.Body) { c.out = body.Append(c.out, 0) }

func (c *conn) handle(body frame.Body) {
	switch b := body.(type) {
	case *frame.Open:
		c.frameSize = min(b.MaxFrameSize, maxFrameSize)
		c.send(&frame.Open{ContainerID: "ceiling", MaxFrameSize: maxFrameSize})
	case *frame.Begin:
		c.send(&frame.Begin{RemoteChannel: frame.Some[uint16](0), IncomingWindow: endless, OutgoingWindow: endless})
	case *frame.Attach:
		c.attach(b)
	case *frame.Flow:
		if b.LinkCredit.Set {
			c.creditLimit = b.DeliveryCount.Value + b.LinkCredit.Value
		}
	case *frame.Transfer:
		c.receive(b)
	case *frame.Detach:
		c.creditLimit = c.delivered
		c.send(b)
	case *frame.End, *frame.Close:
		c.send(b)
	}
}

func (c *conn) attach(a *frame.Attach) {
	a.Role = !a.Role
	c.send(a)
	switch {
	case a.Role == frame.Sender && a.Source != nil:
		c.queue = c.queueNamed(a.Source.Address)
		c.queue.consumers = append(c.queue.consumers, c)
	case a.Role == frame.Receiver && a.Target != nil:
		c.queue = c.queueNamed(a.Target.Address)
		zero := frame.Some[uint32](0)
		c.send(&frame.Flow{NextIncomingID: zero, IncomingWindow: endless, OutgoingWindow: endless, Handle: zero, DeliveryCount: zero, LinkCredit: frame.Some[uint32](endless)})
	}
}

func (s *server) queueNamed(name string) *queue {
	if s.queues[name] == nil {
		s.queues[name] = &queue{}
	}
	return s.queues[name]
}

func (c *conn) receive(t *frame.Transfer) {
	message := t.Payload
	if t.More || len(c.partial) > 0 {
		c.partial = append(c.partial, t.Payload...)
		message = c.partial
	}
	if t.DeliveryID.Set {
		c.arriving = t.DeliveryID.Value
	}
	if t.More {
		return
	}
	c.queue.messages, c.partial = append(c.queue.messages, bytes.Clone(message)), c.partial[:0]
	if !c.unconfirmed {
		c.first = c.arriving
	}
	c.last, c.unconfirmed = c.arriving, true
}

func (c *conn) confirm() {
	if c.unconfirmed {
		c.send(&frame.Disposition{Role: frame.Receiver, First: c.first, Last: c.last, Settled: true, State: frame.State{Kind: frame.Accepted}})
		c.unconfirmed = false
	}
}

// deliver gives each consumer in turn all that it has credit for, and appends those that got some to fed.
func (q *queue) deliver(fed []*conn) []*conn {
	for range q.consumers {
		if len(q.messages) == 0 {
			break
		}
		q.turn = (q.turn + 1) % len(q.consumers)
		c := q.consumers[q.turn]
		n := min(len(q.messages), int(c.creditLimit-c.delivered))
		if n > 0 {
			fed = append(fed, c)
		}
		for _, message := range q.messages[:n] {
			c.transfer(message)
		}
		clear(q.messages[:n])
		q.messages = q.messages[n:]
	}
	return fed
}

func (c *conn) transfer(message []byte) {
	var tag [4]byte
	binary.BigEndian.PutUint32(tag[:], c.delivered)
	t := frame.Transfer{DeliveryID: frame.Some(c.delivered), DeliveryTag: tag[:]}
	c.delivered++
	for len(message) > 0 {
		c.out, _, message = t.AppendPart(c.out, 0, c.frameSize, nil, message)
	}
}

func (c *conn) flush() {
	c.writing.Lock()
	defer c.writing.Unlock()
	c.mu.Lock()
	c.out, c.written = c.written[:0], c.out
	c.mu.Unlock()
	if len(c.written) > 0 {
		_, _ = c.socket.Write(c.written) // its reader fails too
	}
}

func (c *conn) end() {
	c.socket.Close()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.queue.consumers = slices.DeleteFunc(c.queue.consumers, func(other *conn) bool { return other == c })
}
