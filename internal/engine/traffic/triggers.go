package traffic

import (
	"context"
	"fmt"
	"time"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/engine/dispatch"
	"github.com/keelq/keelq/internal/engine/space"
	"github.com/keelq/keelq/internal/engine/trigger"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/segment"
)

// Editor is that of package define.
type Editor interface {
	Exclusively(ctx context.Context, change func() error) error
	Put(old, def *object.Def) error
}

// Triggers writes the trigger messages that its table decides on. It has a goroutine only while there are some.
type Triggers struct {
	*trigger.Table
	mover   *Mover
	editor  Editor
	writing bool
}

func NewTriggers(m *Mover, editor Editor) *Triggers {
	t := &Triggers{mover: m, editor: editor}
	t.Table = trigger.New(m.Catalog, m.Dispatcher, trigger.Hooks{Due: t.start, Undo: func(queue object.ID) { t.undoAfter(0, queue) }, After: m.Monitor.After})
	return t
}

func (t *Triggers) start() {
	if !t.writing {
		t.writing = true
		t.mover.Monitor.After(0, t.run)
	}
}

func (t *Triggers) run() {
	m := t.mover
	for ; t.Busy() && m.Monitor.Stopped() == nil; m.Monitor.Yield() {
		due := t.Next(time.Now().UnixMilli())
		if due == nil {
			continue
		}
		if err := t.write(due); err == nil {
			t.Written(due)
		} else if t.Refused(due); m.Monitor.Stopped() == nil {
			m.Errors.Rarely("trigger "+due.InitQueue.Def.Name, errlog.Entry{
				ID: "KLQ0761W", Text: fmt.Sprintf("The trigger message for queue %s cannot be put on %v yet: %v", due.Message.Queue, due.InitQueue, err),
				Explanation: "It is not lost. It is written as soon as there is room.",
				Action:      "See whether the trigger monitor is waiting for a program that does not end.",
			})
		}
	}
	t.writing = false
}

func (t *Triggers) write(due *trigger.Due) error {
	msg, err := due.Message.Build()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(t.mover.Monitor.Serving(), space.RetryDelay)
	defer cancel()
	if !due.Last {
		return t.put(ctx, due, &msg, func() {})
	}
	return t.editor.Exclusively(ctx, func() error { return t.writeLast(ctx, due, msg) })
}

// put waits for the outcome, and calls stored before any consumer can have the message.
func (t *Triggers) put(ctx context.Context, due *trigger.Due, msg *message.Message, stored func()) (outcome error) {
	settled := false
	err := t.mover.putOwn(ctx, due.InitQueue.Def.Name, msg, func(err error) {
		if outcome, settled = err, true; err == nil {
			stored()
		}
		t.mover.Monitor.Broadcast()
	})
	if err != nil {
		return err
	}
	t.mover.Monitor.WaitWhile(func() bool { return !settled })
	return outcome
}

// writeLast also sets NOTRIGGER. No restart would bring that queue another trigger, so its message
// is persistent and is logged first. Where the disk has no room for either, TRIGGER stays.
func (t *Triggers) writeLast(ctx context.Context, due *trigger.Due, msg message.Message) error {
	m, in, persistent := t.mover, due.InitQueue, msg
	if in.Temporary() || in.Deleted() || m.Budget.PutsRefused() != nil {
		return t.put(ctx, due, &msg, func() {})
	}
	persistent.Persistence = message.Persistent
	var hidden *dispatch.Delivery // so that the program never finds TRIGGER still set
	err := t.put(ctx, due, &persistent, func() {
		lane := in.Lane(record.Lane(in.Priority)) // no definition changes meanwhile
		hidden = in.Seize(dispatch.Found{
			Key:   record.Key{Lane: lane.ID, Seq: lane.Next() - 1},
			Entry: segment.Entry{IDHash: msg.IDHash, CorrelationHash: msg.CorrelationHash, Deadline: in.Deadline},
		})
	})
	if lacksRoom(err) {
		return t.put(NoWait, due, &msg, func() {})
	} else if err != nil {
		return err
	}
	if def := m.Catalog.DefOf(due.Queue); def != nil && def.Text("TRIGGER") == "YES" && def.Text("TRIGTYPE") == "DEPTH" {
		_ = t.editor.Put(def, def.With(map[string]string{"TRIGGER": "NO"})) // a queue that keeps TRIGGER loses nothing
	}
	if hidden != nil {
		hidden.Unlock()
	}
	return nil
}

// Undo sets TRIGGER again on a queue that is Spent, so that the next try outlasts a restart.
func (t *Triggers) Undo(queue object.ID) error {
	m := t.mover
	if !t.Spent(queue) {
		return nil
	}
	ctx, cancel := context.WithTimeout(m.Monitor.Serving(), space.RetryDelay)
	defer cancel()
	return t.editor.Exclusively(ctx, func() error {
		if err := m.Budget.PutsRefused(); err != nil || !t.Spent(queue) {
			return err
		}
		def := m.Catalog.DefOf(queue)
		return t.editor.Put(def, def.With(map[string]string{"TRIGGER": "YES"}))
	})
}

// undoAfter keeps trying, but not on a replica or a standby, which gets the change from the log.
func (t *Triggers) undoAfter(delay time.Duration, queue object.ID) {
	t.mover.Monitor.After(delay, func() {
		if t.Undo(queue) != nil && t.mover.Pipeline.Refusal() == nil {
			t.undoAfter(space.RetryDelay, queue)
		}
	})
}
