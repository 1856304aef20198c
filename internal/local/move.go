package local

import (
	"context"
	"errors"

	"github.com/keelq/keelq/internal/message"
	"github.com/keelq/keelq/internal/object"
	"github.com/keelq/keelq/internal/qmgr"
	"github.com/keelq/keelq/internal/reason"
	"github.com/keelq/keelq/internal/vfs"
)

// MoveParams say which messages to move, and where.
type MoveParams struct {
	Source
	// To is the destination. If it is empty, each message goes back to the queue
	// from which the queue manager moved it, and one that names none stays.
	To string `json:"to,omitempty"`
	// Copy leaves the messages on the source too.
	Copy bool `json:"copy,omitempty"`
	// Batch, if not 0, lowers the number of messages in a transaction.
	Batch int `json:"batch,omitempty"`
	// Atomic moves nothing unless one transaction can hold all.
	Atomic bool `json:"atomic,omitempty"`
}

// MoveResult says what a move did.
type MoveResult struct {
	Moved        int64 `json:"moved"`
	Transactions int   `json:"transactions"`
	// NoSource counts messages that stayed because they name no queue to go back to.
	NoSource int64 `json:"noSource"`
	// Left is the depth of the source afterwards.
	Left int64 `json:"left"`
}

// Move moves messages in as few transactions as the limits allow. It reports its
// progress after each, so a caller knows what was moved before an error.
var Move = define("move", serveMove)

// mover puts a whole batch before it adds any get to the transaction. A refused
// put therefore rolls back no get, and counts no backout against a message.
type mover struct {
	MoveParams
	MoveResult
	ctx                     context.Context
	progress                func(Progress)
	from                    *opened
	producer                *qmgr.Producer
	producerFor             string
	tx                      *qmgr.Tx
	batch                   []*qmgr.Delivery
	bytes, maxBytes         int64
	maxMessages             int
	expected, startingDepth int64
}

func serveMove(c *call, p MoveParams) (MoveResult, error) {
	m, err := c.host.Manager()
	if err != nil {
		return MoveResult{}, err
	}
	session, err := c.session()
	if err != nil {
		return MoveResult{}, err
	}
	return MoveIn(c.ctx, m, session, p, c.progress)
}

// MoveIn is Move for a caller that has a session of its own.
func MoveIn(ctx context.Context, m *qmgr.Manager, session *qmgr.Session, p MoveParams, progress func(Progress)) (MoveResult, error) {
	p.Whole = true
	from, err := open(ctx, m, session, p.Source, p.Copy)
	if err != nil {
		return MoveResult{}, err
	}
	defer from.Close()
	log := from.m.Status().Config
	mv := &mover{
		ctx: ctx, progress: progress, MoveParams: p, from: from, tx: from.session.Begin(),
		expected: from.expected(p.Source), startingDepth: from.status().Depth,
		// Each message is a get and a put. The log must serve others too.
		maxMessages: max(1, int(from.m.Object(object.QMgr, "").Int("MAXUMSGS")/2)),
		maxBytes:    int64(log.LogPrimaryFiles) * int64(log.LogFilePages) * vfs.PageSize / 3,
	}
	if p.Batch > 0 {
		mv.maxMessages = min(mv.maxMessages, p.Batch)
	}
	err = mv.run()
	mv.tx.Rollback()
	from.session.Return(mv.batch, qmgr.Released)
	if mv.producer != nil {
		mv.producer.Close()
	}
	mv.Left = from.status().Depth
	return mv.MoveResult, err
}

func (mv *mover) run() error {
	if mv.To != "" {
		if err := mv.openDestination(mv.To); err != nil {
			return err
		}
	}
	// Messages that fail again come back while the move runs, so it looks at no
	// more than there were at first.
	for range mv.startingDepth {
		if mv.Count > 0 && mv.Moved+int64(len(mv.batch)) == mv.Count {
			break
		}
		if mv.ctx.Err() != nil {
			return context.Cause(mv.ctx)
		}
		d, m, err := mv.from.Next()
		if err != nil {
			return err
		}
		if d == nil {
			break
		}
		if err := mv.add(d, m); err != nil {
			mv.batch = append(mv.batch, d)
			return err
		}
	}
	return mv.commit()
}

func (mv *mover) add(d *qmgr.Delivery, m message.Message) error {
	if mv.To == "" {
		source := sourceQueue(&m)
		if source == "" {
			mv.NoSource++
			mv.from.session.Return([]*qmgr.Delivery{d}, qmgr.Released|qmgr.NotHere)
			return nil
		}
		if err := mv.openDestination(source); err != nil {
			return err
		}
		m = m.Annotated(map[string]any{qmgr.AnnotationSourceQueue: nil, qmgr.AnnotationReason: nil, qmgr.AnnotationBackouts: nil})
	}
	size := int64(len(m.Content))
	if len(mv.batch) == mv.maxMessages || len(mv.batch) > 0 && mv.bytes+size > mv.maxBytes {
		if err := mv.endBatch(); err != nil {
			return err
		}
	}
	err := mv.tx.Put(mv.ctx, mv.producer, &m)
	if errors.Is(err, reason.SyncpointLimit) && len(mv.batch) > 0 {
		if err = mv.endBatch(); err == nil {
			err = mv.tx.Put(mv.ctx, mv.producer, &m)
		}
	}
	if err == nil {
		mv.batch, mv.bytes = append(mv.batch, d), mv.bytes+size
	}
	return err
}

func sourceQueue(m *message.Message) string {
	annotation := m.Annotation(qmgr.AnnotationSourceQueue)
	name, _ := annotation.Any().(string)
	return name
}

// openDestination keeps one producer open, however many queues messages go back to.
func (mv *mover) openDestination(name string) (err error) {
	if mv.producer != nil {
		if mv.producerFor == name {
			return nil
		}
		mv.producer.Close()
	}
	if mv.producer, err = mv.from.session.OpenProducer(mv.ctx, name); err != nil {
		return err
	}
	mv.producer.BypassWindow()
	mv.producerFor = name
	to := mv.from.m.Object(object.QLocal, mv.producer.Name())
	switch {
	case mv.producer.Name() == mv.from.Name():
		return reason.OptionsError.Errorf("the messages are on %s already; name another queue", mv.from.Name())
	case to != nil && qmgr.IsTemporary(to):
		return reason.ObjectTypeError.Errorf("%s leads to a temporary queue, where the messages would be lost; name a local queue", name)
	}
	return nil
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
	if err := durably(mv.tx.Commit); err != nil {
		return err
	}
	mv.Moved += int64(len(mv.batch))
	mv.Transactions++
	mv.tx, mv.batch, mv.bytes = mv.from.session.Begin(), nil, 0
	mv.progress(Progress{Done: mv.Moved, Total: mv.expected})
	return nil
}
