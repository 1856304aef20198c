package httpapi

import (
	"context"
	"errors"
	"time"

	"github.com/keelq/keelq/internal/message"
	"github.com/keelq/keelq/internal/qmgr"
)

// What both APIs do with the queue manager.

// durably starts a commit and waits for its outcome.
func durably(commit func(done func(error))) error {
	outcome := make(chan error, 1)
	commit(func(err error) { outcome <- err })
	return <-outcome
}

// destination is a queue or a topic string.
type destination struct {
	Queue string `json:"queue,omitempty"`
	Topic string `json:"topic,omitempty"`
}

func (d destination) open(ctx context.Context, s *qmgr.Session) (*qmgr.Producer, error) {
	if d.Topic != "" {
		return s.OpenPublisher(d.Topic)
	}
	return s.OpenProducer(ctx, d.Queue)
}

// put returns once the message is durable.
func (c *call) put(ctx context.Context, to destination, m *message.Message) error {
	session, err := c.session()
	if err != nil {
		return err
	}
	producer, err := to.open(ctx, session)
	if err != nil {
		return err
	}
	defer producer.Close()
	ctx, cancel := context.WithTimeout(ctx, putPatience)
	defer cancel()
	return durably(func(done func(error)) {
		if err := producer.Put(ctx, m, done); err != nil {
			done(err)
		}
	})
}

// receive returns no delivery if none came within wait.
func (c *call) receive(consumer *qmgr.Consumer, wait time.Duration) (*qmgr.Delivery, message.Message, error) {
	// Only once the body has been read does net/http notice a client that leaves.
	if _, err := c.body(maxCommandBody); err != nil {
		return nil, message.Message{}, err
	}
	ctx, cancel := context.WithTimeout(c.ctx(), wait)
	defer cancel()
	d, m, err := consumer.Receive(ctx)
	if errors.Is(err, context.DeadlineExceeded) {
		err = nil
	}
	return d, m, err
}
