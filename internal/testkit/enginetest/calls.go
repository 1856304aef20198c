package enginetest

import (
	"context"
	"errors"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/testkit"
)

// Build returns a message with those fields.
func Build(f message.Fields, tune ...func(*message.Message)) *message.Message {
	m := testkit.Must(message.Build(&f))
	for _, change := range tune {
		change(&m)
	}
	return &m
}

// Text returns a message with only a body.
func Text(body string, tune ...func(*message.Message)) *message.Message {
	return Build(message.Fields{Body: []byte(body)}, tune...)
}

// Body returns a message's body.
func Body(m message.Message) string { return string(testkit.Must(m.Fields()).Body) }

// Await turns a call with a callback into one that waits.
func Await(start func(done func(error)) error) error {
	result := make(chan error, 1)
	if err := start(func(err error) { result <- err }); err != nil {
		return err
	}
	return <-result
}

// Send puts a message outside any transaction, and waits for the outcome.
func Send(p *engine.Producer, m *message.Message) error {
	return Await(func(done func(error)) error { return p.Put(context.Background(), m, done) })
}

// Put is Send with a producer of its own.
func Put(s *engine.Session, queue string, m *message.Message) error {
	return PutIn(s, nil, queue, m)
}

// PutIn puts a message in one of the session's transactions, or in none if tx is nil.
func PutIn(s *engine.Session, tx *engine.Tx, queue string, m *message.Message) error {
	p, err := s.OpenProducer(context.Background(), queue)
	if err != nil {
		return err
	}
	defer p.Close()
	if tx == nil {
		return Send(p, m)
	}
	return tx.Put(context.Background(), p, m)
}

// Commit waits for the outcome.
func Commit(tx *engine.Tx) error {
	return Await(func(done func(error)) error { tx.Commit(done); return nil })
}

// Ack waits for the outcome.
func Ack(s *engine.Session, deliveries ...*engine.Delivery) error {
	return Await(func(done func(error)) error { s.Ack(deliveries, done); return nil })
}

// ErrEmpty is Next's error when no message is available.
var ErrEmpty = errors.New("no message")

// Next takes one message, with a consumer of its own.
func Next(s *engine.Session, queue string, o engine.ConsumerOptions) (*engine.Delivery, message.Message, error) {
	c, err := s.OpenConsumer(context.Background(), queue, o)
	if err != nil {
		return nil, message.Message{}, err
	}
	defer c.Close()
	d, m, err := c.Next()
	if d == nil && err == nil {
		err = ErrEmpty
	}
	return d, m, err
}

// Consume takes all the messages that are available, and acknowledges none.
func Consume(c *engine.Consumer) (bodies []string, deliveries []*engine.Delivery, err error) {
	for {
		d, m, err := c.Next()
		if d == nil || err != nil {
			return bodies, deliveries, err
		}
		bodies, deliveries = append(bodies, Body(m)), append(deliveries, d)
	}
}

// Read returns the bodies of all that are available, and removes them unless it browses.
func Read(s *engine.Session, queue string, o engine.ConsumerOptions) ([]string, error) {
	c, err := s.OpenConsumer(context.Background(), queue, o)
	if err != nil {
		return nil, err
	}
	defer c.Close()
	bodies, deliveries, err := Consume(c)
	if err == nil && !o.Browse {
		err = Ack(s, deliveries...)
	}
	return bodies, err
}
