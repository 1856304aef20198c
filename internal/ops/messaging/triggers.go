package messaging

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/model/program"
	"github.com/keelq/keelq/internal/model/trigger"
)

// Job is a program that a trigger monitor is to start. All of it comes from definitions.
type Job struct {
	program.Command
	Trigger   trigger.Message `json:"trigger"`
	InitQueue string          `json:"initQueue"`
}

// Monitor reads an initiation queue for a trigger monitor.
type Monitor struct {
	Client
	consumer *engine.Consumer
	// Say is told of each trigger message that has become a dead letter, or could not.
	Say func(string)
}

// OpenMonitor never makes the queue. The end of the session closes it.
func (c Client) OpenMonitor(ctx context.Context, initQueue string, say func(string)) (*Monitor, error) {
	consumer, err := c.Session.OpenConsumer(ctx, initQueue, engine.ConsumerOptions{Existing: true})
	return &Monitor{c, consumer, say}, err
}

// Serve waits for a trigger message, and acts on it. run returns the program's failure, or else
// its own. The message stays on its queue until then, so it outlasts a monitor that dies.
func (m *Monitor) Serve(ctx context.Context, run func(Job) (failure string, _ error)) error {
	d, msg, err := m.consumer.Receive(ctx)
	if err != nil {
		return err
	}
	initQueue := m.consumer.Name()
	job, queue, fault := m.jobFor(&msg, initQueue)
	if fault == nil && (!msg.Redelivered || m.stillWaits(queue)) {
		failure, err := run(job)
		if err != nil {
			m.Session.Return([]*engine.Delivery{d}, engine.Released)
			return err
		} else if failure != "" {
			fault = reason.CannotStartProgram.Errorf("%s", failure)
		}
	}
	if fault == nil {
		return Remove(m.Session, d)
	}
	if queue != nil && m.hasNoOther(queue.ID) {
		m.tell(fault, m.deadLetter(ctx, &msg, nil, initQueue, fault))
		return m.putOff(d, &msg)
	} else if queue != nil {
		m.Manager.TriggerFailed(queue.ID)
	}
	err = m.deadLetter(ctx, &msg, d, initQueue, fault)
	if m.tell(fault, err); err != nil && queue != nil {
		return Remove(m.Session, d) // it will be written again
	} else if err != nil {
		m.Say("It stays on " + initQueue + ", locked until this monitor ends.")
	}
	return nil
}

func (m *Monitor) tell(fault, refusal error) {
	if refusal == nil {
		m.Say(fmt.Sprintf("A trigger message has become a dead letter: %v.", fault))
	} else {
		m.Say(fmt.Sprintf("A trigger message has failed: %v. It cannot become a dead letter: %v.", fault, refusal))
	}
}

// hasNoOther reports whether a trigger of DEPTH has left its queue with NOTRIGGER and with its
// messages. A restart would then write no other.
func (m *Monitor) hasNoOther(queue object.ID) bool {
	s, exists := m.Manager.QueueStatus(queue)
	return exists && s.Def.Text("TRIGTYPE") == "DEPTH" && s.Def.Text("TRIGGER") == "NO" && s.Depth >= s.Def.Int("TRIGDPTH")
}

// putOff delays a trigger message by as long as it has been tried, so its pauses double.
func (m *Monitor) putOff(d *engine.Delivery, msg *message.Message) error {
	pause := min(max(time.Since(time.UnixMilli(msg.PutTime)), trigger.FirstRetry), trigger.LongestRetry)
	return m.Session.ReturnChanged([]*engine.Delivery{d}, engine.Released, engine.Change{DeliverAt: time.Now().Add(pause).UnixMilli()})
}

// stillWaits is false if the program that an earlier monitor started has the queue open, or has emptied it.
func (m *Monitor) stillWaits(queue *object.Def) bool {
	s, _ := m.Manager.QueueStatus(queue.ID)
	return s.Trigger == nil || s.Trigger.Waiting || queue.Text("TRIGTYPE") != "FIRST"
}

// jobFor takes only the queue's name from the message. It returns that queue if it is set to trigger here.
func (c Client) jobFor(msg *message.Message, initQueue string) (_ Job, queue *object.Def, fault error) {
	said, err := trigger.Parse(msg)
	if err != nil {
		return Job{}, nil, reason.BadTrigger.Errorf("it is no trigger message: %w", err)
	}
	queue = c.Manager.Object(object.QLocal, said.Queue)
	if queue == nil || queue.Kind != object.QLocal || queue.Text("INITQ") != initQueue || queue.Text("TRIGTYPE") == "NONE" ||
		queue.Text("TRIGGER") != "YES" && queue.Text("TRIGTYPE") != "DEPTH" { // whose trigger has set NOTRIGGER
		return Job{}, nil, reason.BadTrigger.Errorf("it names %s, which is no local queue with TRIGGER and INITQ('%s')", said.Queue, initQueue)
	}
	process := c.Manager.Object(object.Process, queue.Text("PROCESS"))
	if process == nil {
		return Job{}, queue, reason.CannotStartProgram.Errorf("the PROCESS of queue %s is blank, or does not exist", queue.Name)
	} else if !object.IsProgram(process) {
		return Job{}, queue, reason.WrongProgramType.Errorf("process %s has APPLTYPE(%s), which runmqtrm does not start", process.Name, process.Text("APPLTYPE"))
	}
	job := Job{Trigger: trigger.For(c.Manager.Name(), queue, process), InitQueue: initQueue}
	if job.Command, _, err = program.OfProcess(process, job.Trigger.MQTMC2()); len(job.Args) == 0 {
		return Job{}, queue, reason.CannotStartProgram.Errorf("process %s names no program: %w", process.Name, cmp.Or(err, errors.New("its APPLICID is blank")))
	}
	return job, queue, nil
}

// JobFailed is for one in the background, whose trigger message has gone by then.
func (c Client) JobFailed(ctx context.Context, job Job, failure string) error {
	if queue := c.Manager.Object(object.QLocal, job.Trigger.Queue); queue != nil {
		c.Manager.TriggerFailed(queue.ID)
	}
	msg, err := job.Trigger.Build()
	if err != nil {
		return err
	}
	return c.deadLetter(ctx, &msg, nil, job.InitQueue, reason.CannotStartProgram.Errorf("%s", failure))
}

// deadLetter removes d, unless that is nil, in the same commit. After an error the session still holds it.
func (c Client) deadLetter(ctx context.Context, msg *message.Message, d *engine.Delivery, initQueue string, fault error) error {
	to, err := c.Session.OpenDeadLetterQueue()
	if err != nil {
		return err
	}
	defer to.Close()
	if def := to.Queue(); def != nil && def.Name == initQueue {
		return errors.New("the dead-letter queue is this initiation queue")
	}
	letter := msg.AsDeadLetter(message.DeadLetter{
		Reason: reason.Of(fault), Words: reason.Text(fault), Source: initQueue, QMgr: c.Manager.Name(),
		DestQueue: initQueue, DestQMgr: c.Manager.Name(), By: "runmqtrm", Time: time.Now().UnixMilli(),
	})
	tx := c.Session.Begin()
	if err = tx.Put(ctx, to, &letter); err == nil && d != nil {
		err = tx.Ack(d, false)
	}
	if err != nil {
		tx.Rollback()
		return err
	}
	return Commit(tx)
}
