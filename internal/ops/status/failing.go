package status

import (
	"context"
	"time"

	"github.com/keelq/keelq/internal/model/object"
)

// FailingMessage is the one that has a queue's MostBackouts. It may have no ID.
type FailingMessage struct{ ID, Handle string }

// failingTimeout bounds the wait for the disk.
const failingTimeout = time.Second

// FailingMessages reads those of the queues that are not hidden, and leaves out what the disk does not give in time.
func (v View) FailingMessages(ctx context.Context, queues []Queue) map[object.ID]FailingMessage {
	ctx, cancel := context.WithTimeout(ctx, failingTimeout)
	defer cancel()
	found := map[object.ID]FailingMessage{}
	for i := range queues {
		if queues[i].MostBackouts == 0 || queues[i].Hidden {
			continue
		}
		queue, read := queues[i].Def.ID, make(chan FailingMessage, 1)
		go func() {
			id, handle := v.m.FailingMessage(queue)
			read <- FailingMessage{id, handle}
		}()
		select {
		case found[queue] = <-read:
		case <-ctx.Done():
			return found
		}
	}
	return found
}
