package server

import (
	"bytes"
	"slices"
	"sync"

	"github.com/keelq/keelq/internal/base/chans"
	"github.com/keelq/keelq/internal/frontend/amqp/frame"
)

// event is something that happened outside a connection's turns.
type event interface {
	// handle runs in a turn.
	handle()
}

type eventFunc func()

func (f eventFunc) handle() { f() }

// mailbox carries events into a connection's turns. Nothing is called with its
// mutex held, so anyone may post at any time.
type mailbox struct {
	wake chan struct{}

	mu     sync.Mutex
	events []event
	// attended is set while a turn will look at events before it ends, or one is due.
	attended bool

	spare []event // used in turns only
}

func (m *mailbox) post(e event) {
	m.mu.Lock()
	m.events = append(m.events, e)
	attended := m.attended
	m.attended = true
	m.mu.Unlock()
	if !attended {
		chans.Signal(m.wake)
	}
}

func (m *mailbox) enter() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.attended = true
}

// leave asks for another turn if there is more to do.
func (m *mailbox) leave(more bool) {
	m.mu.Lock()
	more = more || len(m.events) > 0
	m.attended = more
	m.mu.Unlock()
	if more {
		chans.Signal(m.wake)
	}
}

// deliver reports whether there were any events.
func (m *mailbox) deliver() bool {
	m.mu.Lock()
	events := m.events
	m.events = m.spare[:0]
	m.mu.Unlock()
	for _, e := range events {
		e.handle()
	}
	clear(events)
	m.spare = events
	return len(events) > 0
}

// attend takes the turns that no frame from the client starts, and returns why the connection has ended.
func (c *conn) attend() error {
	ended := c.engine.Done()
	for {
		select {
		case <-c.mailbox.wake:
			c.beginTurn()
			c.endTurn()
		case <-ended:
			ended = nil
			c.abort(c.engine.Err())
		case err := <-c.ended:
			return err
		}
	}
}

func (c *conn) beginTurn() {
	c.mu.Lock()
	c.mailbox.enter()
}

func (c *conn) endTurn() {
	c.wrapUp()
	c.turnOver.Broadcast()
	c.mu.Unlock()
}

// handleAtOnce spares an event that cannot block the hand-off to another goroutine.
// It releases c.mu, and leaves what follows from the event to a turn, which may block.
func (c *conn) handleAtOnce(e event) {
	e.handle()
	c.flush()
	if len(c.ready)+len(c.stopping)+len(c.ending) > 0 {
		c.mailbox.post(eventFunc(func() {}))
	}
	c.turnOver.Broadcast()
	c.mu.Unlock()
}

func (c *conn) wrapUp() {
	c.work()
	c.flush()
	c.mailbox.leave(len(c.ready) > 0)
}

// work does what has become possible, up to one write's worth of deliveries.
func (c *conn) work() {
	c.submitAcks()
	c.mailbox.deliver()
	c.serveConsumers()
	// Work that needs no disk finishes within its call.
	if c.mailbox.deliver() {
		c.serveConsumers()
	}
	if len(c.stopping) > 0 {
		c.stopping = slices.DeleteFunc(c.stopping, (*link).tryFinish)
	}
	if len(c.ending) > 0 {
		c.ending = slices.DeleteFunc(c.ending, (*session).tryFinish)
	}
}

// waitUntil interrupts the reader's turn until others have made done true.
func (c *conn) waitUntil(done func() bool) {
	for !done() {
		if c.wrapUp(); !done() {
			c.turnOver.Wait()
		}
		c.mailbox.enter()
	}
}

// await is waitUntil that gives up if the connection is aborted.
func (c *conn) await(done func() bool) error {
	c.waitUntil(func() bool { return done() || c.ctx.Err() != nil })
	return c.aborted()
}

func (c *conn) unwritten() int { return len(c.out) + int(c.outbox.backlog.Load()) }

// buffer returns c.out, for a frame to be appended.
func (c *conn) buffer() []byte {
	if c.out == nil {
		c.out = getBuffer()
	}
	if s := c.settledOn; s != nil {
		c.out, c.settledOn = c.settled.Append(c.out, s.channel), nil
	}
	return c.out
}

// send is for the frames that are rare, and may be large.
func (c *conn) send(channel uint16, body frame.Body) {
	before := c.buffer()
	c.out = body.Append(before, channel)
	if size := len(c.out) - len(before); size > int(c.frameSize) {
		c.out = before
		c.abort(frame.Errorf(frame.FrameSizeTooSmall, "a reply of %d bytes does not fit the max-frame-size of %d; raise that, or use shorter names and filters", size, c.frameSize))
	}
}

// dispose sends the state of a delivery, in one frame with its like neighbours.
func (s *session) dispose(role frame.Role, id uint32, settled bool, state frame.State) {
	c, last := s.conn, &s.conn.settled
	if s.silent {
		return
	}
	if c.settledOn == s && last.Last+1 == id && id != 0 && last.Role == role && last.Settled == settled &&
		last.State.Kind == state.Kind && state.Error == nil && state.Annotations == nil && last.State.Annotations == nil && last.State.DeliveryFailed == state.DeliveryFailed &&
		last.State.UndeliverableHere == state.UndeliverableHere && bytes.Equal(last.State.TxnID, state.TxnID) {
		last.Last = id
		return
	}
	c.buffer()
	c.settledOn, *last = s, frame.Disposition{Role: role, First: id, Last: id, Settled: settled, State: state}
}

func (c *conn) flush() {
	if c.out == nil && c.settledOn == nil {
		return
	}
	c.outbox.write(c.buffer())
	putBuffer(c.out)
	c.out = nil
	if c.outbox.backlog.Load() == 0 && c.wantsRoom {
		roomToWrite{c}.handle()
	}
}

// roomToWrite follows the socket's taking of what was unwritten.
type roomToWrite struct{ conn *conn }

func (r roomToWrite) handle() {
	if c := r.conn; c.wantsRoom {
		c.wantsRoom = false
		c.unpark()
	}
}

// hasRoom reports whether messages may be sent now. If not, roomToWrite follows.
func (c *conn) hasRoom() bool {
	if c.unwritten() < deliveryBacklog {
		return true
	}
	c.wantsRoom = true
	return false
}
