package traffic

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine/catalog"
	"github.com/keelq/keelq/internal/engine/dispatch"
	"github.com/keelq/keelq/internal/engine/space"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/storage/record"
)

// Change is what a consumer wants done to the messages that it returns.
type Change struct {
	// Annotations are merged into the message's own.
	Annotations map[string]any
	// DeliverAt, in Unix milliseconds, hides the message until then.
	DeliverAt int64
}

// freeGrowth is how much a change may add to a message and still be admitted as a move,
// which a full disk or syncpoint log does not refuse.
const freeGrowth = 1 << 10

// Requeue puts each message again at the end of its queue, changed, and waits until that is
// durable. After an error, those that could not be changed are back in their places.
func (m *Mover) Requeue(deliveries []*dispatch.Delivery, change Change) (err error) {
	m.moveAll(deliveries, func(ctx context.Context, d *dispatch.Delivery, settled func(error)) error {
		return m.requeue(ctx, d, change, settled)
	}, func(_ *dispatch.Delivery, failure error) { err = cmp.Or(err, failure) })
	if errors.Is(err, context.DeadlineExceeded) {
		err = reason.ResourceProblem.Errorf("the recovery log of %s had no room for %v; see the error log", m.Catalog.Name, moveTimeout)
	}
	return err
}

func (m *Mover) requeue(ctx context.Context, d *dispatch.Delivery, change Change, settled func(error)) error {
	q := d.Queue().Queue
	msg, err := m.Reader.Message(q, d.Key())
	if err != nil {
		return err
	}
	m.Monitor.Unlocked(func() { msg = msg.Annotated(change.Annotations) })
	if overhead := len(msg.Content) - int(msg.BodySize); overhead > message.MaxOverhead {
		return reason.MessageTooBigForQMgr.Errorf("the message's properties and annotations would take %d bytes, and the limit is %d; add less", overhead, message.MaxOverhead)
	}
	msg.DeliverAt = change.DeliverAt

	var r space.Request
	if len(msg.Content) <= int(d.Size())+freeGrowth {
		r.Purpose = space.Requeue
	}
	return m.Pipeline.Await(ctx, &r, time.Now(), func() error {
		c := m.NewCommit(nil, nil)
		c.putAgain(record.Requeued, d, &msg, r.Now.UnixMilli())
		if c.Settled = settled; d.HasFailed() {
			c.failAgain(d)
		}
		return m.move(&r, c, q)
	})
}

// putAgain replaces a message by one that keeps its backout count.
func (c *Commit) putAgain(why record.Cause, d *dispatch.Delivery, msg *message.Message, now int64) {
	q := d.Queue()
	c.remove(why, d)
	c.Ops = record.AppendBackouts(append(c.Ops, q.PutOp(msg, catalog.PutPolicy{}, now)), d.Count(), q.MayHaveBeenSeen(d.Key()))
}

// failAgain follows putAgain, and has the new message wait as the old one would have. One that
// has been given a delivery time waits for that instead.
func (c *Commit) failAgain(d *dispatch.Delivery) {
	q, lane, count, settled := d.Queue(), c.Ops[len(c.Ops)-1].Lane, d.Count(), c.Settled
	if lane.IsWaiting() {
		return
	}
	c.Ops = q.Retries.AppendHold(c.Ops, record.Key{Lane: lane, Seq: record.Newest}, d.Group())
	c.Settled = func(err error) {
		if l := q.Lane(lane); err == nil && l != nil {
			q.Retries.Failed(record.Key{Lane: lane, Seq: l.Next() - 1}, d.Group(), count)
		}
		settled(err)
	}
}
