package traffic

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine/catalog"
	"github.com/keelq/keelq/internal/engine/dispatch"
	"github.com/keelq/keelq/internal/engine/monitor"
	"github.com/keelq/keelq/internal/engine/space"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/storage/record"
)

// moveTimeout bounds a move's wait for room in the log.
const moveTimeout = 5 * time.Second

// MovePoison moves poison and rejected messages to their backout queues, and waits for that.
// One that cannot be moved goes back to its place; none is ever dropped.
func (m *Mover) MovePoison(poison []*dispatch.Delivery) {
	if len(poison) == 0 {
		return
	}
	m.moveAll(poison, m.moveToBackoutQueue, func(d *dispatch.Delivery, err error) {
		switch {
		case m.Monitor.Stopped() != nil:
		case lacksRoom(err):
			m.Sweeper.strand(d, err)
		default:
			m.Errors.Rarely("poison "+d.Queue().Def.Name, errlog.Entry{
				ID: "KLQ0006W", Text: fmt.Sprintf("A message that keeps failing could not be moved off %v: %v", d.Queue(), err),
				Explanation: "It stays in its place and is delivered again. The move is tried at its next failure.",
				Action:      "Make sure that the queue's BOQNAME, or else the queue manager's DEADQ, names a local queue with room.",
			})
		}
	})
}

// moveAll has move start a commit for each message, and waits for them. One that cannot
// be moved goes back to its place, with its failures counted, and then to failed.
func (m *Mover) moveAll(deliveries []*dispatch.Delivery, move func(context.Context, *dispatch.Delivery, func(error)) error, failed func(*dispatch.Delivery, error)) {
	ctx, cancel := context.WithTimeout(context.Background(), moveTimeout)
	defer cancel()
	moving := 0
	for _, d := range deliveries {
		err := move(ctx, d, func(err error) {
			if moving--; err != nil {
				failed(d, err)
			}
			m.Monitor.Broadcast()
		})
		if err == nil {
			moving++
			continue
		}
		m.Record(dispatch.GiveBack([]*dispatch.Delivery{d}, dispatch.Released, false))
		if !errors.Is(err, monitor.ErrLookAgain) { // which means that it has been cleared or deleted
			failed(d, err)
		}
	}
	m.Monitor.WaitWhile(func() bool { return moving > 0 })
}

// moveToBackoutQueue starts one commit that removes the message and puts it there.
func (m *Mover) moveToBackoutQueue(ctx context.Context, d *dispatch.Delivery, settled func(error)) error {
	source := d.Queue().Queue
	msg, err := m.Reader.Message(source, d.Key())
	if err != nil {
		return err
	}
	m.Statistics.Taken(d, &msg)
	letter := m.letterOf(d, &msg)
	m.Monitor.Unlocked(func() { msg = msg.AsDeadLetter(letter) })
	return m.moveLetter(ctx, d, &msg, source.BackoutQueue, settled)
}

// DeadLetter puts a letter on the dead-letter queue in place of a delivery's message, and waits for that.
// forRoom says that the failure is only for want of that.
func (m *Mover) DeadLetter(d *dispatch.Delivery, letter *message.Message) (forRoom bool, failure error) {
	m.moveAll([]*dispatch.Delivery{d}, func(ctx context.Context, d *dispatch.Delivery, settled func(error)) error {
		return m.moveLetter(ctx, d, letter, "", settled)
	}, func(_ *dispatch.Delivery, err error) { failure = err })
	return lacksRoom(failure), failure
}

// moveLetter takes the name of a backout queue, which is blank for the dead-letter queue.
func (m *Mover) moveLetter(ctx context.Context, d *dispatch.Delivery, msg *message.Message, named string, settled func(error)) error {
	r := space.Request{Purpose: space.Backout}
	return m.Pipeline.Await(ctx, &r, time.Now(), func() error {
		c := m.NewCommit(nil, nil)
		c.remove(record.DeadLettered, d)
		c.Settled = settled
		return m.moveTo(&r, c, &Shipment{Message: msg, Moved: true}, func() (catalog.Route, error) {
			to, err := m.Catalog.BackoutRoute(named)
			switch {
			case err != nil:
			case to.Queue == d.Queue().Queue:
				err = errors.New("it is on its backout or dead-letter queue already")
			case to.Queue.Temporary() && msg.Persistence == message.Persistent:
				err = fmt.Errorf("%v is temporary, and the message is persistent", to.Queue)
			}
			return to, err
		})
	})
}

// letterOf says why a message leaves its queue.
func (m *Mover) letterOf(d *dispatch.Delivery, msg *message.Message) message.DeadLetter {
	q := d.Queue()
	l := message.DeadLetter{
		Reason: reason.BackoutThresholdReached, Source: q.Def.Name, Subscription: q.Subscriber != nil,
		QMgr: m.Catalog.Name, DestQMgr: m.Catalog.Name, Time: time.Now().UnixMilli(), Backouts: d.Count(),
	}
	if !l.Subscription && !catalog.InTransit(q.Queue, msg) { // or its header has the destination
		l.DestQueue = l.Source
	}
	if d.Rejected() {
		l.Reason = reason.RejectedByConsumer
	}
	if d.Words != nil {
		l.Words = *d.Words
	}
	if who := d.Who(); who != nil {
		l.By = who.Application
	}
	return l
}
