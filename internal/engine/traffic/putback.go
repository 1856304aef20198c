package traffic

import (
	"context"
	"fmt"
	"time"

	"github.com/keelq/keelq/internal/engine/catalog"
	"github.com/keelq/keelq/internal/engine/space"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/state"
)

// TakesBack checks that a queue has room for messages that it has held before. They were let in
// then, so PUT(DISABLED), MAXMSGL and the duplicate window have no say.
func (m *Mover) TakesBack(q *catalog.Queue, total state.Total) error {
	if err := q.Usable(); err != nil || total.Messages == 0 {
		return err
	}
	if err := m.Txs.Queue(q.Def.ID).HasRoomFor(total); err != nil {
		return fmt.Errorf("%d messages do not fit beside the %d that are there: %w", total.Messages, q.Depth, err)
	}
	return nil
}

// PutBack commits a part of an undo, and waits for that. The queue must not be deleted meanwhile.
func (m *Mover) PutBack(ctx context.Context, q *catalog.Queue, ops []record.Op, undo *record.Undo, who *record.Who) (outcome error) {
	var total state.Total
	for i := range ops {
		if ops[i].Kind == record.Put {
			total.Messages, total.Bytes = total.Messages+1, total.Bytes+int64(len(ops[i].Message.Content))
		}
	}
	c, settled := m.NewCommit(nil, nil), false
	c.Ops, c.Undo, c.Who = ops, undo, who
	c.Settled = func(err error) {
		outcome, settled = err, true
		m.Monitor.Broadcast()
	}
	var r space.Request
	err := m.Pipeline.Await(ctx, &r, time.Now(), func() error {
		if err := m.TakesBack(q, total); err != nil {
			return err
		}
		for i := range ops {
			if ops[i].Kind == record.Put {
				m.Statistics.Carrying(&ops[i], r.Now.UnixMilli())
			}
		}
		return m.move(&r, c, q)
	})
	if err != nil {
		return err
	}
	m.Monitor.WaitWhile(func() bool { return !settled })
	return outcome
}
