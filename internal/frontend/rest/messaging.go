package rest

import (
	"context"
	"time"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/ops/messaging"
)

// What both APIs do with the queue manager.

func (c *call) messaging() (messaging.Client, error) {
	session, err := c.session()
	return messaging.Client{Manager: c.manager, Session: session}, err
}

// open leaves the reader to be closed with the request's session.
func (c *call) open(s messaging.Source, options engine.ConsumerOptions) (*messaging.Reader, error) {
	if c.malformed != nil {
		return nil, c.malformed
	}
	client, err := c.messaging()
	if err != nil {
		return nil, err
	}
	return client.Open(c.ctx(), s, options)
}

// put returns once the message is durable.
func (c *call) put(to messaging.Destination, m *message.Message) (duplicate bool, err error) {
	client, err := c.messaging()
	if err != nil {
		return false, err
	}
	producer, err := client.Producer(c.ctx(), to)
	if err != nil {
		return false, err
	}
	defer producer.Close()
	ctx, cancel := context.WithTimeout(c.ctx(), putTimeout)
	defer cancel()
	m.Receipt = c.leases.receipt(c.client, m)
	return messaging.Put(ctx, producer, m)
}

// receive returns no delivery if none came within wait.
func (c *call) receive(from *messaging.Reader, wait time.Duration) (*engine.Delivery, message.Message, error) {
	// Only once the body has been read does net/http notice a client that leaves.
	if _, err := c.body(maxCommandBody); err != nil {
		return nil, message.Message{}, err
	}
	return from.Take(c.ctx(), wait)
}
