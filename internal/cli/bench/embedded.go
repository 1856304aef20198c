package bench

import (
	"context"

	"github.com/keelq/keelq"
)

// Embedded is a queue manager in this process that makes queues on first use, and
// whose folder is thrown away afterwards.
type Embedded struct{ *keelq.QueueManager }

// Create implements Broker.
func (Embedded) Create(context.Context, string) error { return nil }

// Delete implements Broker.
func (Embedded) Delete(context.Context, string) error { return nil }

// Sender implements Broker.
func (e Embedded) Sender(_ context.Context, queue string) (Sender, error) {
	return embeddedQueue{e.QueueManager, queue}, nil
}

// Receiver implements Broker.
func (e Embedded) Receiver(_ context.Context, queue string, _ int) (Receiver, error) {
	return embeddedQueue{e.QueueManager, queue}, nil
}

type embeddedQueue struct {
	qm   *keelq.QueueManager
	name string
}

func alreadyDone(context.Context) error { return nil }

func (q embeddedQueue) Send(ctx context.Context, body []byte) (Step, error) {
	return alreadyDone, q.qm.Put(ctx, q.name, &keelq.Message{Body: body, Persistence: keelq.Persistent})
}

func (q embeddedQueue) Receive(ctx context.Context) ([]byte, Step, error) {
	m, err := q.qm.Get(ctx, q.name, keelq.Wait(keelq.Forever))
	if err != nil {
		return nil, nil, err
	}
	return m.Body, alreadyDone, nil
}

func (embeddedQueue) Close(context.Context) {}
