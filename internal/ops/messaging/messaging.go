// Package messaging has the whole operations that front ends share: a put or a removal
// that waits for the disk, reading what a request chooses, and moving messages.
//
// The rules of a single put or get, such as what a name means, what it may create and
// what is a resend, are the queue manager's. A front end only translates.
package messaging

import (
	"context"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/message"
)

// Client is a session, with the queue manager that it belongs to.
type Client struct {
	Manager *engine.Manager
	Session *engine.Session
}

// Destination is a queue or a topic string.
type Destination struct {
	Queue string `json:"queue,omitempty"`
	Topic string `json:"topic,omitempty"`
}

// Producer opens a destination. The caller must close it.
func (c Client) Producer(ctx context.Context, to Destination) (*engine.Producer, error) {
	if to.Topic != "" {
		return c.Session.OpenPublisher(to.Topic)
	}
	return c.Session.OpenProducer(ctx, to.Queue)
}

// Put returns once the message is durable, or has proved to be a resend of one that
// is. ctx bounds only the wait for room.
func Put(ctx context.Context, p *engine.Producer, m *message.Message) (duplicate bool, err error) {
	var duplicates int
	err = durably(func(done func(error)) {
		if err := p.PutCounting(ctx, m, &duplicates, done); err != nil {
			done(err)
		}
	})
	return duplicates > 0, err
}

// Remove returns once the deliveries' removal is durable.
func Remove(s *engine.Session, deliveries ...*engine.Delivery) error {
	return durably(func(done func(error)) { s.Ack(deliveries, done) })
}

// Commit returns once the transaction is durable.
func Commit(tx *engine.Tx) error { return durably(tx.Commit) }

func durably(commit func(done func(error))) error {
	outcome := make(chan error, 1)
	commit(func(err error) { outcome <- err })
	return <-outcome
}
