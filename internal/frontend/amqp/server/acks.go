package server

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/frontend/amqp/frame"
)

// ackDelay is the longest that settled acceptances wait for a put to share a sync with.
const ackDelay = 5 * time.Millisecond

// ackBatch is the acceptances of one turn, which make one commit.
type ackBatch struct {
	conn       *conn
	deliveries []*engine.Delivery
	acks       []ack
	awaited    bool // the client is owed a settlement
	urgent     bool // the client gets no more messages until it is submitted
	err        error
	done       func(error) // made once, and pooled with the batch
}

type ack struct {
	link    *consumerLink
	id      uint32
	settled bool
}

var ackBatches sync.Pool

func (c *conn) ack(id uint32, d sent, settled bool) {
	if c.acks == nil {
		c.acks = newAckBatch(c)
	}
	b := c.acks
	b.deliveries, b.acks = append(b.deliveries, d.delivery), append(b.acks, ack{d.link, id, settled})
	b.awaited, b.urgent = b.awaited || !settled, b.urgent || d.delivery.OnTrial()
	d.link.started()
}

func newAckBatch(c *conn) *ackBatch {
	b, ok := ackBatches.Get().(*ackBatch)
	if !ok {
		b = new(ackBatch)
		b.done = b.finished
	}
	b.conn = c
	return b
}

// submitAcks holds back those that nobody waits for. The end of a link waits for all.
func (c *conn) submitAcks() {
	b, late := c.acks, &c.server.lateAcks
	c.acks = nil
	switch {
	case b == nil:
	case b.awaited || b.urgent:
		late.submit()
		b.submit()
	default:
		late.add(b)
	}
	if len(c.stopping) > 0 {
		late.submit()
	}
}

// submit needs no turn. The batch may be in use again by the time it returns.
func (b *ackBatch) submit() { b.conn.engine.Ack(b.deliveries, b.done) }

func (b *ackBatch) finished(err error) {
	b.err = err
	if c := b.conn; err == nil && !b.awaited && c.mu.TryLock() {
		c.handleAtOnce(b)
	} else {
		c.mailbox.post(b)
	}
}

func (b *ackBatch) handle() {
	// AMQP has no way to refuse an acceptance that the client has settled.
	if b.err != nil {
		b.conn.giveUp(b.err)
	}
	for _, a := range b.acks {
		if b.err == nil && !a.settled {
			a.link.session.dispose(frame.Sender, a.id, true, accepted)
		}
		a.link.ended()
	}
	clear(b.deliveries)
	clear(b.acks)
	*b = ackBatch{deliveries: b.deliveries[:0], acks: b.acks[:0], done: b.done}
	ackBatches.Put(b)
}

// lateAcks are the batches, of all connections, that wait to ride on the next put's
// sync. A sync of their own would make that put wait for two.
type lateAcks struct {
	waiting atomic.Bool

	mu             sync.Mutex
	batches, spare []*ackBatch
	lazyTimer
}

func (l *lateAcks) add(b *ackBatch) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.batches = append(l.batches, b)
	l.waiting.Store(true)
	l.start(l)
}

func (l *lateAcks) expire() {
	l.mu.Lock()
	l.running = false
	l.mu.Unlock()
	l.submit()
}

// submit never blocks.
func (l *lateAcks) submit() {
	if !l.waiting.Load() {
		return
	}
	l.mu.Lock()
	batches := l.batches
	l.batches, l.spare = l.spare, nil
	l.waiting.Store(false)
	l.mu.Unlock()
	for _, b := range batches {
		b.submit()
	}
	clear(batches)
	l.mu.Lock()
	l.spare = batches[:0]
	l.mu.Unlock()
}
