package messaging

import (
	"context"
	"errors"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/vfs"
)

// MoveParams say which messages to move, and where.
type MoveParams struct {
	Source
	// To is the destination. If it is empty, each message goes back to the queue or
	// subscription from which the queue manager moved it, and one that cannot stays.
	To string `json:"to,omitempty"`
	// Copy leaves the messages on the source too.
	Copy bool `json:"copy,omitempty"`
	// Batch, if not 0, lowers the number of messages in a transaction.
	Batch int `json:"batch,omitempty"`
	// Atomic moves nothing unless one transaction can move all.
	Atomic bool `json:"atomic,omitempty"`
}

// MoveResult says what a move did.
type MoveResult struct {
	Moved        int64 `json:"moved"`
	Transactions int   `json:"transactions"`
	// Created says that the destination did not exist, and was made.
	Created bool `json:"created,omitempty"`
	// NoSource counts messages that stayed because they name no queue to go back to.
	NoSource int64 `json:"noSource"`
	// Refused counts those that stayed because where they came from would not take them.
	Refused  int64     `json:"refused,omitempty"`
	Refusals []Refusal `json:"refusals,omitempty"`
	// PassedOver counts, for a whole queue that goes to one other, the messages that others had locked.
	PassedOver int64 `json:"passedOver,omitempty"`
	// Left is the depth of the source afterwards.
	Left int64 `json:"left"`
}

// mover puts a whole batch before it adds any get to the transaction. A refused
// put therefore rolls back no get, and counts no backout against a message.
type mover struct {
	MoveParams
	MoveResult
	ctx                     context.Context
	progress                func(moved, expected int64)
	from                    *Reader
	producer                *engine.Producer
	producerFor             engine.Origin
	closed                  map[engine.Origin]error // those that take no more of this move
	tx                      *engine.Tx
	batch                   []*engine.Delivery
	bytes, maxBytes         int64
	maxMessages             int
	expected, startingDepth int64
}

// Move moves messages in as few transactions as the limits allow. It reports its
// progress after each, and its result holds after an error too.
func (c Client) Move(ctx context.Context, p MoveParams, progress func(moved, expected int64)) (MoveResult, error) {
	p.Whole = true
	from, err := c.Open(ctx, p.Source, engine.ConsumerOptions{Browse: p.Copy, Unseen: true})
	if err != nil {
		return MoveResult{}, err
	}
	defer from.Close()
	log := c.Manager.Status().Config
	mv := &mover{
		ctx: ctx, progress: progress, MoveParams: p, from: from, tx: c.Session.BeginMove(), closed: map[engine.Origin]error{},
		expected: from.Expected(), startingDepth: from.Status().Depth,
		// Each message is a get and a put. The log must serve others too.
		maxMessages: max(1, int(c.Manager.Object(object.QMgr, "").Int("MAXUMSGS")/2)),
		maxBytes:    int64(log.LogPrimaryFiles) * int64(log.LogFilePages) * vfs.PageSize / 3,
	}
	if p.Batch > 0 {
		mv.maxMessages = min(mv.maxMessages, p.Batch)
	}
	err = mv.run()
	mv.tx.Rollback()
	c.Session.Return(mv.batch, engine.Released)
	mv.closeDestination()
	status := from.Status()
	if mv.Left = status.Depth; err == nil && p.To != "" && !p.Chooses() && (p.Count == 0 || mv.Moved < p.Count) {
		// Delayed messages are unavailable too, but have been copied.
		mv.PassedOver = max(0, min(from.Withheld(&status), mv.startingDepth-mv.Moved))
	}
	if err == nil && p.Handle != "" && mv.Moved+mv.NoSource+mv.Refused == 0 {
		err = reason.NoMessage.Errorf("%s has no available message with the handle %s; it has left, come due or been delivered, so browse again", p.Queue, p.Handle)
	}
	return mv.MoveResult, err
}

func (mv *mover) run() error {
	if mv.To != "" {
		p, err := mv.from.Session.OpenProducer(mv.ctx, mv.To)
		if err != nil {
			return err
		}
		mv.Created = p.MadeQueue()
		if err := mv.use(p); err != nil {
			return err
		}
	}
	// Messages that fail again come back while the move runs, so it looks at no
	// more than there were at first.
	for range mv.startingDepth {
		if mv.Count > 0 && mv.Moved+int64(len(mv.batch)) == mv.Count {
			break
		}
		d, m, err := mv.from.Take(mv.ctx, 0)
		if err != nil {
			return err
		}
		if d == nil {
			break
		}
		if mv.To == "" {
			err = mv.retry(d, &m)
		} else if err = mv.makeRoom(&m); err == nil {
			err = mv.add(d, &m)
		}
		if err != nil {
			mv.batch = append(mv.batch, d)
			return err
		}
	}
	return mv.commit()
}

// makeRoom ends the batch if it cannot take m as well.
func (mv *mover) makeRoom(m *message.Message) error {
	if len(mv.batch) == mv.maxMessages || len(mv.batch) > 0 && mv.bytes+int64(len(m.Content)) > mv.maxBytes {
		return mv.endBatch()
	}
	return nil
}

func (mv *mover) add(d *engine.Delivery, m *message.Message) error {
	err := mv.tx.Put(mv.ctx, mv.producer, m)
	if errors.Is(err, reason.SyncpointLimit) && len(mv.batch) > 0 {
		if err = mv.endBatch(); err == nil {
			err = mv.tx.Put(mv.ctx, mv.producer, m)
		}
	}
	if err == nil {
		mv.batch, mv.bytes = append(mv.batch, d), mv.bytes+int64(len(m.Content))
	}
	return err
}

// use makes p the one open producer, however many queues messages go back to.
func (mv *mover) use(p *engine.Producer) error {
	mv.producer = p
	if p.BypassWindow(); !mv.Copy {
		p.MustKeep()
	}
	switch to := p.Queue(); {
	case to == nil: // a topic
	case to.Kind == object.QLocal && to.Name == mv.from.Name():
		return reason.OptionsError.Errorf("the messages are on %s already; name another queue", to.Name)
	case engine.IsTemporary(to):
		return reason.ObjectTypeError.Errorf("%s is a temporary queue, where the messages would be lost; name a local queue", to.Name)
	}
	return nil
}

func (mv *mover) closeDestination() {
	if mv.producer != nil {
		mv.producer.Close()
	}
	mv.producer, mv.producerFor = nil, engine.Origin{}
}

// endBatch commits because there is more than one transaction holds.
func (mv *mover) endBatch() error {
	if mv.Atomic {
		return reason.SyncpointLimit.Errorf("one transaction can move only the first %d of these messages; allow several, or raise MAXUMSGS (two for each message) or the size of the log", len(mv.batch))
	}
	return mv.commit()
}

func (mv *mover) commit() error {
	if len(mv.batch) == 0 {
		return nil
	}
	if !mv.Copy {
		for _, d := range mv.batch {
			if err := mv.tx.Ack(d, true); err != nil {
				return err
			}
		}
	}
	if err := Commit(mv.tx); err != nil {
		return err
	}
	mv.Moved += int64(len(mv.batch))
	mv.Transactions++
	mv.tx, mv.batch, mv.bytes = mv.from.Session.BeginMove(), nil, 0
	mv.progress(mv.Moved, mv.expected)
	return nil
}
