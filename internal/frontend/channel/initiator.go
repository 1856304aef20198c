package channel

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/keelq/keelq/internal/base/chans"
	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/channel"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/model/trigger"
)

const (
	initiatorName = "channel initiator"
	// reopenAfter is the pause after an initiation queue has failed.
	reopenAfter = 5 * time.Second
)

func canStartOnDemand(def *object.Def) bool {
	return def.ChannelType().Sends && dials(def) && def.Name != def.ChannelType().Template
}

// Initiate implements channel.Supervisor.
func (s *Supervisor) Initiate(queue string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.initiators[queue] && !s.beginInitiating(queue) {
		return s.stopping()
	}
	return nil
}

// beginInitiating needs the mutex.
func (s *Supervisor) beginInitiating(queue string) bool {
	s.initiators[queue] = true
	return s.spawn(func() {
		for last := reason.Code(-1); ; {
			err := s.initiate(queue)
			if s.life.quiescing.Err() != nil || chans.Closed(s.m.Done()) {
				return
			}
			if reason.Of(err) != last {
				last = reason.Of(err)
				s.m.Report(errlog.Entry{
					ID: "AMQ9509E", Text: fmt.Sprintf("The channel initiator cannot read queue %s: %v", queue, err),
					Explanation: "No channel is started on demand meanwhile. The initiator keeps trying.",
				})
			}
			chans.Wait(s.life.quiescing.Done(), reopenAfter)
		}
	})
}

// initiate serves an initiation queue until that fails. Opening it triggers again whatever has been missed.
func (s *Supervisor) initiate(queue string) error {
	session, err := s.m.Connect(engine.Client{Application: initiatorName, Protocol: channel.Protocol, Trusted: true})
	if err != nil {
		return err
	}
	defer session.Close()
	consumer, err := session.OpenConsumer(s.life.quiescing, queue, engine.ConsumerOptions{Existing: true})
	if err != nil {
		return err
	}
	for {
		d, msg, err := consumer.Receive(s.life.quiescing)
		if err != nil {
			return err
		}
		t, err := trigger.Parse(&msg)
		if err != nil {
			s.setAside(session, d, queue, err)
			continue
		}
		session.Ack([]*engine.Delivery{d}, nil)
		if err := s.startFor(t.Queue); err != nil {
			s.log.callers.Record("trigger "+t.Queue, errlog.Entry{
				ID: "KLQ0722W", Text: fmt.Sprintf("Queue %s has been triggered, and no channel was started: %v.", t.Queue, err),
				Action: "Define a channel with this XMITQ and a CONNAME, and name it in the queue's TRIGDATA or leave that blank.",
			})
		}
	}
}

// setAside makes a dead letter of what is no trigger message.
func (s *Supervisor) setAside(session *engine.Session, d *engine.Delivery, queue string, why error) {
	s.log.callers.Record("malformed "+queue, errlog.Entry{
		ID: "KLQ0723W", Text: fmt.Sprintf("A message on initiation queue %s is no trigger message, and has been rejected: %v.", queue, why),
		Action: "Look on the dead-letter queue for who has put it.",
	})
	session.Return([]*engine.Delivery{d}, engine.Rejected)
}

// startFor takes only the queue's name from a trigger message, since anyone who may put could have written
// it. And it starts only a channel of that queue, so that to alter a queue is not to control any channel.
func (s *Supervisor) startFor(queueName string) error {
	queue := s.m.Object(object.QLocal, queueName)
	if queue == nil || queue.Text("INITQ") == "" {
		return errors.New("it is not set up for triggering")
	}
	name := queue.Text("TRIGDATA")
	if process := s.m.Object(object.Process, queue.Text("PROCESS")); process != nil {
		name = cmp.Or(name, process.Text("USERDATA"))
	}
	name = strings.TrimSpace(name)
	defs := slices.DeleteFunc(s.m.Objects(object.Channel), func(def *object.Def) bool {
		return def.Text("XMITQ") != queueName || !canStartOnDemand(def) || cmp.Or(name, def.Name) != def.Name
	})
	if len(defs) == 0 {
		return fmt.Errorf("there is no channel %sthat can send its messages", strings.TrimLeft(name+" ", " "))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	var idle *line
	for _, def := range defs {
		switch l := s.lineOf(def); {
		case l.dialler() != nil:
			l.dialler().triggered = true
			return nil
		case !l.stopped && idle == nil:
			idle = l
		}
	}
	if idle != nil {
		s.beginDialling(idle, true)
	}
	return nil
}
