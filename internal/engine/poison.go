package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/storage/record"
)

// The annotations that say where a moved message came from, and why.
const (
	AnnotationSourceQueue = "x-opt-keelq-source-queue"
	AnnotationSourceType  = "x-opt-keelq-source-type" // "subscription", or absent for a queue
	AnnotationReason      = "x-opt-keelq-reason"      // "backout-threshold" or "rejected"
	AnnotationBackouts    = "x-opt-keelq-backout-count"
)

const (
	defaultDeadLetterQueue = "SYSTEM.DEAD.LETTER.QUEUE"
	// sidelineTimeout bounds the wait for room in the log.
	sidelineTimeout = 5 * time.Second
)

// sideline moves poison and rejected messages off their queues, and waits for
// that. One that cannot be moved goes back to its place; none is ever dropped.
func (m *Manager) sideline(poison []*Delivery) {
	if len(poison) == 0 {
		return
	}
	m.moveAll(poison, m.moveAside, func(d *Delivery, err error) {
		switch {
		case m.stopped != nil:
		case lacksRoom(err):
			m.strand(d, d.rejected, err)
		default:
			m.reportRarely("poison "+d.queue.def.Name, errlog.Entry{
				ID: "KLQ0006W", Text: fmt.Sprintf("A message that keeps failing could not be moved off %v: %v", d.queue, err),
				Explanation: "It stays in its place and is delivered again. The move is tried at its next failure.",
				Action:      "Make sure that the queue's BOQNAME, or else the queue manager's DEADQ, names a local queue with room.",
			})
		}
	})
}

// moveAll has move start a commit for each message, and waits for them. One that cannot
// be moved goes back to its place, with its failures counted, and then to failed.
func (m *Manager) moveAll(deliveries []*Delivery, move func(context.Context, *Delivery, func(error)) error, failed func(*Delivery, error)) {
	ctx, cancel := context.WithTimeout(context.Background(), sidelineTimeout)
	defer cancel()
	moving := 0
	for _, d := range deliveries {
		err := move(ctx, d, func(err error) {
			if moving--; err != nil {
				failed(d, err)
			}
			m.broadcast()
		})
		if err == nil {
			moving++
			continue
		}
		m.giveBack([]*Delivery{d}, Released, false)
		if !errors.Is(err, errLookAgain) { // or it has been cleared
			failed(d, err)
		}
	}
	for moving > 0 {
		_ = m.wait(context.Background(), nil) // the log ends the wait, by writing or by failing
	}
}

func (m *Manager) backoutQueueOf(q *queue) string {
	return cmp.Or(q.backoutQueue, m.limits.deadLetterQueue, defaultDeadLetterQueue)
}

// moveAside starts one commit that removes the message and puts it elsewhere.
func (m *Manager) moveAside(ctx context.Context, d *Delivery, settled func(error)) error {
	source := d.queue
	msg, err := m.read(source, d.key)
	if err != nil {
		return err
	}
	notes := map[string]any{AnnotationSourceQueue: source.def.Name, AnnotationReason: "backout-threshold", AnnotationBackouts: int64(d.Backouts + d.failures)}
	if notes[AnnotationSourceType] = nil; source.subscription != nil {
		notes[AnnotationSourceType] = sourceSubscription
	}
	if d.rejected {
		notes[AnnotationReason] = "rejected"
	}
	m.unlocked(func() { msg = msg.Annotated(notes) })

	a := admission{m: m, moving: true}
	return a.await(ctx, func() error {
		to, err := m.localQueue(m.backoutQueueOf(source))
		switch {
		case err != nil:
			return err
		case to == source:
			return errors.New("that is its backout queue already")
		case to.temporary() && msg.Persistence == message.Persistent:
			return fmt.Errorf("%v is temporary, and the message is persistent", to)
		}
		if err := cmp.Or(to.takes(&msg), to.full(1, len(msg.Content))); err != nil {
			return err
		}
		commit := newCommit(nil, nil)
		commit.entry.Ops = []record.Op{d.removeOp(), to.putOp(&msg, to.putPolicy, time.Now().UnixMilli())}
		commit.removing, commit.settled = []*Delivery{d}, settled
		return a.admitMove(commit, to)
	})
}

// admitMove appends a commit of the queue manager's own whose puts all go to one
// queue, if there is room for it.
func (a *admission) admitMove(commit *pending, to *queue) error {
	m, ops := a.m, commit.entry.Ops
	for _, d := range commit.removing {
		if d.queue.clearing || !d.queue.Has(d.key) {
			return errLookAgain // its put would bring back what has been cleared
		}
	}
	logBytes := 0
	if commit.entry.Logged() {
		logBytes = commit.entry.Bound()
	}
	if m.stopped != nil {
		return m.stopped
	} else if err := a.room(ops, logBytes); err == errNotYet { //nolint:errorlint // never wrapped
		return err
	} else if err != nil {
		return noRoomError{err}
	}
	for i := range ops {
		if ops[i].Kind == record.Put {
			commit.claims = append(commit.claims, m.claim(to, &ops[i], false))
		}
	}
	if m.group.othersFull != nil {
		m.diskSpace.reserve.movedOnOthers += int64(logBytes)
	}
	m.append(commit)
	return nil
}
