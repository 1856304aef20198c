package engine

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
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

// ReturnChanged is Return, as Released or Failed, for messages that are to be changed.
// Stored content never changes, so each is put again at the end of its queue, with its
// backout count. It waits until that is durable. After an error, those that could not be
// changed are back in their places.
func (s *Session) ReturnChanged(deliveries []*Delivery, outcome Outcome, change Change) (err error) {
	m := s.m
	m.mu.Lock()
	defer m.unlock()
	var changing, poison []*Delivery
	for _, d := range s.surrender(deliveries) {
		if d.count(outcome); d.poisonous() {
			poison = append(poison, d)
		} else {
			changing = append(changing, d)
		}
	}
	m.sideline(m.giveBack(poison, outcome, true))
	m.moveAll(changing, func(ctx context.Context, d *Delivery, settled func(error)) error {
		return m.putAgain(ctx, d, change, settled)
	}, func(_ *Delivery, failure error) { err = cmp.Or(err, failure) })
	if errors.Is(err, context.DeadlineExceeded) {
		err = reason.ResourceProblem.Errorf("the recovery log of %s had no room for %v; see the error log", m.cfg.Name, sidelineTimeout)
	}
	return err
}

func (m *Manager) putAgain(ctx context.Context, d *Delivery, change Change, settled func(error)) error {
	q := d.queue
	msg, err := m.read(q, d.key)
	if err != nil {
		return err
	}
	m.unlocked(func() { msg = msg.Annotated(change.Annotations) })
	if overhead := len(msg.Content) - int(msg.BodySize); overhead > message.MaxOverhead {
		return reason.MessageTooBigForQMgr.Errorf("the message's properties and annotations would take %d bytes, and the limit is %d; add less", overhead, message.MaxOverhead)
	}
	msg.DeliverAt = change.DeliverAt

	a := admission{m: m, moving: len(msg.Content) <= int(d.size)+freeGrowth, sameQueue: true}
	return a.await(ctx, func() error {
		commit := newCommit(nil, nil)
		ops := []record.Op{d.removeOp(), q.putOp(&msg, putPolicy{}, time.Now().UnixMilli())}
		commit.entry.Ops = record.AppendBackouts(ops, d.Backouts+d.failures, q.mayHaveBeenSeen(d.key))
		commit.removing, commit.settled = []*Delivery{d}, settled
		return a.admitMove(commit, q)
	})
}
