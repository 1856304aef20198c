package session

import (
	"cmp"
	"context"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine/catalog"
	"github.com/keelq/keelq/internal/engine/dispatch"
	"github.com/keelq/keelq/internal/engine/monitor"
	"github.com/keelq/keelq/internal/model/address"
	"github.com/keelq/keelq/internal/model/auth"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
)

// Consumer gets or browses the messages of one queue or subscription.
type Consumer struct {
	session *Session
	getter  dispatch.Consumer
	alias   *object.Def
	guard   guard
	dynamic bool
	ready   monitor.Alarm // for Await
	stolen  error
}

func consumerOf(c *dispatch.Consumer) *Consumer { return c.Owner.(*Consumer) }

// OpenConsumer opens a local queue, an alias, or a new queue made from a model.
// It waits for the log only when that defines a queue.
func (s *Session) OpenConsumer(ctx context.Context, queueName string, options dispatch.Options) (*Consumer, error) {
	s.lock()
	defer s.unlock()
	a, err := s.hub.Catalog.Address(queueName)
	if err != nil {
		return nil, err
	}
	if a.Topic {
		return nil, address.NotAQueue(queueName)
	}
	right, may := auth.Get, makeOnUse
	if options.FromModel {
		may |= makeFromModel
	}
	if options.Browse {
		right, may = auth.Browse, 0
	} else if options.Existing {
		may = 0
	}
	t, err := s.resolveAt(ctx, a.QMgr, a.Name, right, may)
	if err != nil {
		return nil, err
	}
	if t.Queue == nil {
		return nil, reason.AliasBaseTypeError.Errorf("alias %s leads to topic '%s', which holds no messages; subscribe to the topic instead", queueName, t.Topic)
	}
	return s.openConsumer(t, options)
}

func (s *Session) openConsumer(t target, options dispatch.Options) (*Consumer, error) {
	if err := cmp.Or(s.mayOpen(), t.Queue.Usable()); err != nil {
		return nil, err
	}
	q := s.hub.Dispatcher.Queue(t.Queue.Def.ID)
	if owner := s.hub.owners[q.Def.ID]; owner != nil && owner != s && !options.Browse {
		return nil, reason.NotAuthorized.Errorf("%v is temporary, so only the connection that made it may get from it", q)
	}
	if err := s.hub.Ledger.MayTake(t.Queue, s.channel.id()); err != nil && !options.Browse {
		return nil, err
	}
	options.Exclusive = !options.Browse && (options.Exclusive || q.Exclusive || !q.Shareable)
	s.steal(q, options.Name)
	if err := s.mayShare(q, &options); err != nil {
		return nil, err
	}
	c := &Consumer{session: s, alias: t.Alias, guard: t.guard, dynamic: t.dynamic}
	if options.Notify == nil {
		c.ready = monitor.NewAlarm()
		options.Notify = c.ready.Ring
	}
	if c.getter.Owner = c; c.alias != nil {
		s.hub.viaAlias.add(c.alias.ID, c)
	}
	s.gets.Open(&c.getter, q, options)
	return c, nil
}

// mayShare takes exclusive use to be the connection's, so that its own gets never collide.
func (s *Session) mayShare(q *dispatch.Queue, options *dispatch.Options) error {
	if _, exclusive := q.Getters(); options.Browse || !options.Exclusive && exclusive == 0 {
		return nil
	}
	for _, other := range q.Consumers() {
		if !other.Options.Browse && (options.Exclusive || other.Options.Exclusive) && consumerOf(other).session != s {
			return reason.ObjectInUse.Errorf("%v takes one getter at a time, and %v has it open; try later, or see its SHARE and DEFSOPT", q, consumerOf(other).session)
		}
	}
	return nil
}

// Name is the queue's name after aliases and models.
func (c *Consumer) Name() string {
	c.session.lock()
	defer c.session.unlock()
	return c.getter.Queue.Def.Name
}

// Handle returns the handle of a delivery, given its message.
func (c *Consumer) Handle(d *dispatch.Delivery, msg *message.Message) dispatch.MessageHandle {
	return c.getter.Handle(d, msg)
}

// PutBack opens the consumer's queue for a message that it has removed and could not
// hand over. That needs no right to put, and is no resend.
func (c *Consumer) PutBack() (*Producer, error) {
	c.session.lock()
	defer c.session.unlock()
	p, err := c.session.openProducer(target{Target: catalog.Target{Queue: c.getter.Queue.Queue}, guard: c.guard})
	if err == nil {
		p.bypassWindow = true
	}
	return p, err
}

// SkippedGroup reports whether it has ever passed over a message because of its group.
func (c *Consumer) SkippedGroup() bool {
	c.session.lock()
	defer c.session.unlock()
	return c.getter.SkippedGroup()
}

// Pause says that the consumer wants nothing until its next Poll.
func (c *Consumer) Pause() {
	c.session.lock()
	defer c.session.unlock()
	c.getter.EndPause()
	c.getter.Pause()
}

// Close leaves the consumer's deliveries with the session, still to be settled.
func (c *Consumer) Close() {
	c.session.lock()
	defer c.session.unlock()
	c.close()
}

func (c *Consumer) close() {
	if c.getter.Closed() {
		return
	}
	if c.getter.Close(); c.alias != nil {
		c.session.hub.viaAlias.remove(c.alias.ID, c)
	}
	if q := c.getter.Queue; c.dynamic || q.Subscriber != nil && q.Temporary() && len(q.Consumers()) == 0 {
		c.session.hub.Editor.RemoveTemporary(q.Def.ID)
	}
}

func (c *Consumer) usable() error {
	q := c.getter.Queue
	switch {
	case c.session.err != nil:
		return c.session.err
	case c.stolen != nil:
		return c.stolen
	case c.getter.Closed():
		return reason.HandleError.Errorf("the consumer of %v has been closed; open a new one", q)
	}
	switch err := c.session.access.passes(&c.guard); {
	case err != nil:
		return err
	case q.GetInhibited:
		return inhibitedGet(q.Def)
	case c.alias != nil && c.alias.Text("GET") == "DISABLED":
		return inhibitedGet(c.alias)
	}
	return q.Usable()
}

func inhibitedGet(d *object.Def) error {
	return reason.GetInhibited.Errorf("gets from %s are disabled; allow them with ALTER %v('%s') GET(ENABLED)", d.Name, d.Kind, d.Name)
}
