package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/keelq/keelq/internal/base/chans"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/ops/messaging"
)

// PutParams say where a stream of messages goes.
type PutParams struct {
	Queue string `json:"queue"`
	// Batch is the most messages in a transaction. With 0, each message is a commit
	// of its own, and many are in flight.
	Batch int `json:"batch,omitempty"`
	// BypassWindow stores a message even if the queue's duplicate window holds its id.
	BypassWindow bool `json:"bypassWindow,omitempty"`
}

// PutResult counts messages from the start of the stream. The first Stored are on
// the queue, Duplicates of them through an earlier put. The rest are not, unless the
// error is InDoubt.
type PutResult struct {
	Sent, Stored, Duplicates int64
}

// maxBatchBytes ends a transaction of puts early, so that it holds little of the log.
const maxBatchBytes = 1 << 20

var putOp = defineStream("put v2", servePut)

// Sender takes the messages of a Put.
type Sender struct {
	c *Client
	// The client's mutex guards these.
	sent   int64
	closed bool
}

var errSenderClosed = errors.New("the stream of messages has ended")

// Send does not wait for the disk, and may keep the message until Flush.
func (s *Sender) Send(m *message.Message) error {
	c := s.c
	c.mu.Lock()
	defer c.mu.Unlock()
	if s.closed {
		return errSenderClosed
	}
	c.head = appendMessageHead(c.head[:0], &Delivery{Message: *m})
	s.sent++
	return c.lost(writeFrame(c.w, kindMessage, c.head, m.Content))
}

// Flush is for a sender that is about to wait for its own input.
func (s *Sender) Flush() error {
	s.c.mu.Lock()
	defer s.c.mu.Unlock()
	return s.c.lost(s.c.w.Flush())
}

// close returns how many messages were sent.
func (s *Sender) close() int64 {
	s.c.mu.Lock()
	defer s.c.mu.Unlock()
	if !s.closed {
		s.closed = true
		_ = writeJSON(s.c.w, kindEnd, None{}) // the reading side reports a lost connection
	}
	return s.sent
}

// Put stores what feed sends, in order, up to the first refusal. If feed fails or
// ctx ends, what was sent before is still stored. stored is told the count as it grows.
//
// feed runs on a goroutine of its own. Put may return before it does, since it may
// be waiting for input; it can send nothing after that. A message that is too large for a remote
// queue manager ends the connection.
func (c *Client) Put(ctx context.Context, p PutParams, feed func(*Sender) error, stored func(int64)) (PutResult, error) {
	if err := c.begin(putOp.name, p); err != nil {
		return PutResult{}, err
	}
	s := &Sender{c: c}
	why := make(chan error, 2) // the stream was ended; the first is the cause
	finish := func(err error) { why <- err; s.close() }
	go func() { finish(feed(s)) }()
	defer context.AfterFunc(ctx, func() { finish(ErrInterrupted) })()

	var result PutResult
	err := c.await(&None{}, func(f frame) error {
		if err := f.decode(&result); err != nil {
			return err
		}
		stored(result.Stored)
		return nil
	})
	if c.url != "" && errors.Is(err, reason.MessageTooBigForQMgr) {
		_ = c.conn.Close() // or the rest of it would still cross the network
	}
	result.Sent = s.close()
	if err == nil {
		err = <-why
	}
	return result, err
}

// putter stores messages in order, and tells the client how many are durable.
type putter interface {
	put(*message.Message) error
	// finish settles all that put has accepted.
	finish() error
}

func servePut(c *call, p PutParams) (None, error) {
	session, err := c.session()
	if err != nil {
		return None{}, err
	}
	producer, err := session.OpenProducer(c.ctx, p.Queue)
	if err != nil {
		return None{}, err
	}
	defer producer.Close()
	if p.BypassWindow {
		producer.BypassWindow()
	}
	var to putter
	if p.Batch > 0 {
		to = &batchPutter{call: c, producer: producer, limit: p.Batch, tx: session.Begin()}
	} else {
		to = newPipelinedPutter(c, producer)
	}
	maySetPutTime := sync.OnceValue(func() error {
		if c.caller == nil {
			return nil
		}
		return c.caller.Admin.AllowPutTime(p.Queue)
	})
	err = receivePuts(c, func(m *message.Message) error {
		if m.PutTime != 0 && maySetPutTime() != nil {
			return fmt.Errorf("the messages' put times cannot be kept: %w; or else use keelq queue import --new-put-times", maySetPutTime())
		}
		return to.put(m)
	})
	return None{}, cmp.Or(to.finish(), err)
}

func receivePuts(c *call, put func(*message.Message) error) error {
	for {
		f, err := c.read()
		switch {
		case errors.As(err, new(refusedFrame)):
			return err
		case err != nil:
			c.opened.Close() // the client has vanished, so its transaction must not commit
			return err
		case f.kind == kindEnd:
			return nil
		case f.kind != kindMessage:
			return errProtocol
		}
		m, err := checkedMessage(f.payload)
		if err == nil {
			err = put(&m)
		}
		if err != nil {
			return err
		}
	}
}

// checkedMessage takes from the content itself all that follows from it, since
// storage relies on stored content being well formed.
func checkedMessage(payload []byte) (message.Message, error) {
	d, err := decodeMessage(payload)
	if err != nil {
		return message.Message{}, err
	}
	m, err := message.FromExport(d.Content)
	m.PutTime, m.Expiry, m.DeliverAt, m.Priority, m.Persistence = d.PutTime, d.Expiry, d.DeliverAt, d.Priority, d.Persistence
	return m, err
}

// pipelinedPutter relies on one session's puts taking effect in order.
type pipelinedPutter struct {
	call     *call
	producer *engine.Producer
	inFlight sync.WaitGroup
	mu       sync.Mutex
	result   PutResult
	failed   atomic.Pointer[error]
	// Callbacks must not block, so they leave the telling to another goroutine.
	grown, told chan struct{}
}

func newPipelinedPutter(c *call, producer *engine.Producer) *pipelinedPutter {
	p := &pipelinedPutter{call: c, producer: producer, grown: make(chan struct{}, 1), told: make(chan struct{})}
	go func() {
		defer close(p.told)
		for range p.grown {
			p.mu.Lock()
			result := p.result
			p.mu.Unlock()
			_ = c.send(kindValue, result) // a lost client ends the reading side too
		}
	}()
	return p
}

func (p *pipelinedPutter) settled(duplicate bool, err error) {
	defer p.inFlight.Done()
	if err != nil {
		failure := err
		p.failed.CompareAndSwap(nil, &failure)
		return
	}
	p.mu.Lock()
	if p.result.Stored++; duplicate {
		p.result.Duplicates++
	}
	p.mu.Unlock()
	chans.Signal(p.grown)
}

func (p *pipelinedPutter) put(m *message.Message) error {
	p.inFlight.Add(1)
	var duplicates int
	err := p.producer.PutCounting(p.call.ctx, m, &duplicates, func(err error) { p.settled(duplicates > 0, err) })
	if err != nil {
		p.inFlight.Done()
	}
	return err
}

func (p *pipelinedPutter) finish() error {
	p.inFlight.Wait()
	close(p.grown)
	<-p.told
	if err := p.failed.Load(); err != nil {
		return *err
	}
	return nil
}

// batchPutter has one commit in flight at most, so no more than a batch is ever in doubt.
type batchPutter struct {
	call            *call
	producer        *engine.Producer
	tx              *engine.Tx
	limit           int
	messages, bytes int // in tx
	result          PutResult
}

func (b *batchPutter) put(m *message.Message) error {
	err := b.tx.Put(engine.NoWait, b.producer, m)
	if errors.Is(err, engine.ErrWouldWait) || errors.Is(err, reason.SyncpointLimit) {
		// The room that this message lacks may be held by the batch itself.
		if err = b.commit(); err == nil {
			err = b.tx.Put(b.call.ctx, b.producer, m)
		}
	}
	if err != nil {
		return err
	}
	b.messages++
	if b.bytes += len(m.Content); b.messages >= b.limit || b.bytes >= maxBatchBytes {
		return b.commit()
	}
	return nil
}

func (b *batchPutter) commit() error {
	tx, messages := b.tx, b.messages
	if messages == 0 {
		return nil
	}
	err := messaging.Commit(tx)
	b.tx, b.messages, b.bytes = b.call.opened.Begin(), 0, 0
	if err != nil {
		return err
	}
	b.result.Stored += int64(messages)
	b.result.Duplicates += int64(min(tx.Duplicates(), messages))
	return b.call.send(kindValue, b.result)
}

func (b *batchPutter) finish() error {
	err := b.commit()
	b.tx.Rollback()
	return err
}
