package traffic

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/engine/dispatch"
	"github.com/keelq/keelq/internal/engine/monitor"
	"github.com/keelq/keelq/internal/engine/space"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/storage/record"
)

// The annotations that say where a moved message came from, and why.
const (
	annotationSourceQueue = "x-opt-keelq-source-queue"
	annotationSourceType  = "x-opt-keelq-source-type" // sourceSubscription, or absent for a queue
	annotationReason      = "x-opt-keelq-reason"      // "backout-threshold" or "rejected"
	annotationBackouts    = "x-opt-keelq-backout-count"

	sourceSubscription = "subscription"
)

// Origin is the queue or subscription from which the queue manager moved a dead
// letter. It has no Name if the message is not one.
type Origin struct {
	Name         string
	Subscription bool
}

// OriginOf reads a dead letter's annotations.
func OriginOf(msg *message.Message) Origin {
	name, kind := msg.Annotation(annotationSourceQueue), msg.Annotation(annotationSourceType)
	text, _ := name.Any().(string)
	return Origin{text, kind.Any() == sourceSubscription}
}

// Revived returns a dead letter as it was before it was moved.
func Revived(msg *message.Message) message.Message {
	return msg.Annotated(map[string]any{annotationSourceQueue: nil, annotationSourceType: nil, annotationReason: nil, annotationBackouts: nil})
}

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
	notes := map[string]any{annotationSourceQueue: source.Def.Name, annotationReason: "backout-threshold", annotationBackouts: int64(d.Count())}
	if notes[annotationSourceType] = nil; source.Subscriber != nil {
		notes[annotationSourceType] = sourceSubscription
	}
	if d.Rejected() {
		notes[annotationReason] = "rejected"
	}
	m.Monitor.Unlocked(func() { msg = msg.Annotated(notes) })

	r := space.Request{Purpose: space.Backout}
	return m.Pipeline.Await(ctx, &r, time.Now(), func() error {
		to, err := m.Catalog.LocalQueue(m.Catalog.BackoutQueueOf(source))
		switch {
		case err != nil:
			return err
		case to == source:
			return errors.New("that is its backout queue already")
		case to.Temporary() && msg.Persistence == message.Persistent:
			return fmt.Errorf("%v is temporary, and the message is persistent", to)
		}
		if err := m.takes(to, &msg); err != nil {
			return err
		}
		c := m.NewCommit(nil, nil)
		c.remove(record.DeadLettered, d)
		c.Ops, c.Settled = append(c.Ops, to.PutOp(&msg, to.PutPolicy, r.Now.UnixMilli())), settled
		m.Statistics.Carrying(&c.Ops[len(c.Ops)-1], r.Now.UnixMilli())
		return m.move(&r, c, to)
	})
}
