package capacity

import (
	"context"
	"fmt"

	"github.com/Azure/go-amqp"
)

// window is how many messages a client has in flight.
const window = 500

// client is go-amqp, with one session.
type client struct {
	*amqp.Conn
	session *amqp.Session
}

func dial(ctx context.Context, address string) (*client, error) {
	conn, err := amqp.Dial(ctx, "amqp://"+address, nil)
	if err != nil {
		return nil, err
	}
	session, err := conn.NewSession(ctx, nil)
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return &client{conn, session}, nil
}

// send returns when n messages, each with an id, have been accepted.
func (c *client) send(ctx context.Context, queue string, n int, durable bool) error {
	sender, err := c.session.NewSender(ctx, queue, nil)
	if err != nil {
		return err
	}
	var receipts []amqp.SendReceipt
	for sent := 0; sent < n || len(receipts) > 0; {
		if sent < n && len(receipts) < window {
			m := amqp.NewMessage(payload)
			m.Header, m.Properties = &amqp.MessageHeader{Durable: durable, Priority: 4}, &amqp.MessageProperties{MessageID: fmt.Sprintf("ID:%032x", sent)}
			receipt, err := sender.SendWithReceipt(ctx, m, nil)
			if err != nil {
				return err
			}
			receipts, sent = append(receipts, receipt), sent+1
			continue
		}
		state, err := receipts[0].Wait(ctx)
		if err != nil {
			return err
		}
		if rejected, ok := state.(*amqp.StateRejected); ok {
			return fmt.Errorf("a message for %s was rejected: %w", queue, rejected.Error)
		} else if _, ok := state.(*amqp.StateAccepted); !ok {
			return fmt.Errorf("a message for %s ended as %+v", queue, state)
		}
		receipts = receipts[1:]
	}
	return sender.Close(ctx)
}

// receive accepts exactly n messages.
func (c *client) receive(ctx context.Context, queue string, n int) error {
	receiver, err := c.session.NewReceiver(ctx, queue, &amqp.ReceiverOptions{Credit: -1})
	if err != nil {
		return err
	}
	for got, credited := 0, 0; got < n; got++ {
		if more := min(window/2, n-credited); more > 0 && credited-got <= window/2 {
			if err := receiver.IssueCredit(uint32(more)); err != nil {
				return err
			}
			credited += more
		}
		m, err := receiver.Receive(ctx, nil)
		if err != nil {
			return err
		}
		if len(m.GetData()) != payloadSize {
			return fmt.Errorf("a message from %s has %d bytes", queue, len(m.GetData()))
		}
		if err := receiver.AcceptMessage(ctx, m); err != nil {
			return err
		}
	}
	return receiver.Close(ctx)
}
