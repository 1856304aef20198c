package engine

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/address"
	"github.com/keelq/keelq/internal/model/auth"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/model/selector"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/segment"
)

// ConsumerOptions say which messages a Consumer wants, and how.
type ConsumerOptions struct {
	// Browse shows each available message once, and leaves it there.
	Browse bool
	// Delayed also offers, after all others, those whose delivery time has not come.
	Delayed bool
	// Existing refuses a queue that is not there yet, as Browse does.
	Existing bool
	// FromModel lets the name be a model's. The caller must pass on the new queue's Name.
	FromModel bool
	// Exclusive keeps other getters off the queue.
	Exclusive bool
	// Unseen says that each message is removed before any application sees it.
	Unseen bool
	// Apart says that the session's other consumers serve other applications, so that a
	// suspect which this one holds does not keep messages from them.
	Apart bool
	// Name, if not empty, lets the same client take the consumer over from another connection.
	Name string
	// Default, if not nil, is the outcome of deliveries that are rolled back or never
	// settled, in place of a failure.
	Default *Outcome

	MessageID, CorrelationID string // in any of their spellings
	Selector                 *selector.Selector
	Handle                   MessageHandle

	// Affinity lets consumers that follow each other, as in one transaction, share
	// their message groups. It must be comparable.
	Affinity any
	// Notify is called once after each Next that found nothing, when another is
	// worth trying. Leave it nil to use Receive.
	Notify func()
}

func (o *ConsumerOptions) right() auth.Rights {
	if o.Browse {
		return auth.Browse
	}
	return auth.Get
}

func (o *ConsumerOptions) making() making {
	switch {
	case o.Browse || o.Existing:
		return 0
	case o.FromModel:
		return makeOnUse | makeFromModel
	}
	return makeOnUse
}

// Consumer gets or browses the messages of one queue or subscription.
type Consumer struct {
	session *Session
	queue   *queue
	queueID object.ID // for use without the mutex
	alias   *object.Def
	guard   guard
	options ConsumerOptions
	ids     wantedIDs
	dynamic bool
	notify  func()
	ready   chan struct{} // for Receive

	trial     *trial // the session's, or ownTrial
	ownTrial  trial
	unsettled int
	stolen    error

	closed, armed, hasGroups bool
	standsBy                 bool // it is armed, though there is a message for it
	search
}

// OpenConsumer opens a local queue, an alias, or a new queue made from a model.
// It waits for the log only when that defines a queue.
func (s *Session) OpenConsumer(ctx context.Context, queueName string, options ConsumerOptions) (*Consumer, error) {
	s.m.mu.Lock()
	defer s.m.unlock()
	a, err := s.m.parseAddress(queueName)
	if err != nil {
		return nil, err
	}
	if a.Topic {
		return nil, address.NotAQueue(queueName)
	}
	t, err := s.resolve(ctx, a.Name, options.right(), options.making())
	if err != nil {
		return nil, err
	}
	if t.queue == nil {
		return nil, reason.AliasBaseTypeError.Errorf("alias %s leads to topic '%s', which holds no messages; subscribe to the topic instead", queueName, t.topic)
	}
	return s.openConsumer(t, options)
}

func (s *Session) openConsumer(t target, options ConsumerOptions) (*Consumer, error) {
	q := t.queue
	if err := cmp.Or(s.mayOpen(), q.usable()); err != nil {
		return nil, err
	}
	if owner := s.m.owners[q.def.ID]; owner != nil && owner != s && !options.Browse {
		return nil, reason.NotAuthorized.Errorf("%v is temporary, so only the connection that made it may get from it", q)
	}
	options.Exclusive = !options.Browse && (options.Exclusive || q.exclusive || !q.shareable)
	s.steal(q, options.Name)
	// Exclusive use is the connection's, so that its own gets never collide.
	for _, other := range q.consumers {
		if !options.Browse && !other.options.Browse && other.session != s && (options.Exclusive || other.options.Exclusive) {
			return nil, reason.ObjectInUse.Errorf("%v takes one getter at a time, and %v has it open; try later, or see its SHARE and DEFSOPT", q, other.session)
		}
	}
	c := &Consumer{session: s, queue: q, queueID: q.def.ID, alias: t.alias, guard: t.guard, dynamic: t.dynamic, options: options, notify: options.Notify}
	c.ids = idsWantedBy(&options)
	if c.trial = &s.trial; options.Apart {
		c.trial = &c.ownTrial
	}
	if options.Affinity == nil {
		c.options.Affinity = c
	}
	if c.notify == nil {
		c.ready = make(chan struct{}, 1)
		c.notify = func() { signal(c.ready) }
	}
	q.consumers = append(q.consumers, c)
	s.consumers[c] = struct{}{}
	return c, nil
}

// Name is the queue's name after aliases and models.
func (c *Consumer) Name() string {
	c.session.m.mu.Lock()
	defer c.session.m.unlock()
	return c.queue.def.Name
}

// Close leaves the consumer's deliveries with the session, still to be settled.
func (c *Consumer) Close() {
	c.session.m.mu.Lock()
	defer c.session.m.unlock()
	c.close()
}

func (c *Consumer) close() {
	if c.closed {
		return
	}
	m, q := c.session.m, c.queue
	c.closed = true
	c.pause()
	q.consumers = without(q.consumers, c)
	delete(c.session.consumers, c)
	m.releaseGroups(c)
	m.watchIdle(q)
	if c.dynamic || q.subscription != nil && q.temporary() && len(q.consumers) == 0 {
		m.deleteTemporary(q.def.ID)
	}
}

func without(list []*Consumer, c *Consumer) []*Consumer {
	if i := slices.Index(list, c); i >= 0 {
		return slices.Delete(list, i, i+1)
	}
	return list
}

// Receive is Await with patience that never ends.
func (c *Consumer) Receive(ctx context.Context) (*Delivery, message.Message, error) {
	return c.Await(ctx, nil)
}

// Await is Poll that waits for a message to arrive, and gives a nil Delivery once
// patience is closed. One that is there already is waited for as long as ctx lasts.
func (c *Consumer) Await(ctx context.Context, patience <-chan struct{}) (*Delivery, message.Message, error) {
	for {
		d, msg, err := c.Poll(ctx)
		if d != nil || err != nil {
			return d, msg, err
		}
		select {
		case <-c.ready:
			continue
		case <-patience:
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
		c.Pause()
		return nil, message.Message{}, err
	}
}

// Next is Poll with no deadline.
func (c *Consumer) Next() (*Delivery, message.Message, error) { return c.Poll(context.Background()) }

// Poll returns the first message that the consumer wants, by priority and then
// in commit order, and locks it in its place. It does not wait for a message to
// arrive: a nil Delivery means that there is none now, in memory or on disk, or none
// until the client has settled what it holds. It may read the disk, and until ctx ends
// it waits for the log, or for a group's lease. Notify follows a nil Delivery, the
// end of ctx and a reason.GetInhibited.
//
// A consumer that has been notified must call Poll, Pause or Close, since the
// others that wait have not been told.
func (c *Consumer) Poll(ctx context.Context) (*Delivery, message.Message, error) {
	m, q := c.session.m, c.queue
	m.mu.Lock()
	defer m.unlock()
	for {
		if err := c.usable(); err != nil {
			if errors.Is(err, reason.GetInhibited) {
				c.arm()
			} else if errors.Is(err, reason.NotAuthorized) {
				c.pause()
			}
			return nil, message.Message{}, err
		}
		d, msg, err := c.look()
		switch {
		case errors.Is(err, errLookAgain):
			continue
		case errors.Is(err, errNotYet):
			if ctx.Err() == nil {
				c.pause() // the broadcast tells it
				_ = m.wait(ctx, nil)
				continue
			}
			c.standBy()
			return nil, msg, context.Cause(ctx)
		case errors.Is(err, errOnTrial):
			c.standBy()
			return nil, msg, nil
		case d == nil && err == nil:
			c.arm()
			return nil, msg, nil
		}
		c.disarm()
		if q.Available() > 0 && !c.options.Browse {
			m.wakeOne(q)
		}
		return d, msg, err
	}
}

func (c *Consumer) look() (*Delivery, message.Message, error) {
	if !c.session.m.leased() {
		return nil, message.Message{}, errNotYet
	}
	found, ok, err := c.find(time.Now().UnixMilli())
	if !ok || err != nil {
		return nil, message.Message{}, err
	}
	return c.take(found)
}

func (c *Consumer) usable() error {
	switch q := c.queue; {
	case c.session.err != nil:
		return c.session.err
	case c.stolen != nil:
		return c.stolen
	case c.closed:
		return reason.HandleError.Errorf("the consumer of %v has been closed; open a new one", q)
	}
	if err := c.session.passes(&c.guard); err != nil {
		return err
	}
	switch q := c.queue; {
	case q.getInhibited:
		return inhibitedGet(q.def)
	case c.alias != nil && c.alias.Text("GET") == "DISABLED":
		return inhibitedGet(c.alias)
	}
	return c.queue.usable()
}

func inhibitedGet(d *object.Def) error {
	return reason.GetInhibited.Errorf("gets from %s are disabled; allow them with ALTER %v('%s') GET(ENABLED)", d.Name, d.Kind, d.Name)
}

// choosy consumers may turn a message down, so they cannot stand in for others.
func (c *Consumer) choosy() bool { return c.options.Browse || c.filters() || len(c.refused) > 0 }

func (c *Consumer) filters() bool {
	return c.options.Selector != nil || c.ids.message != nil || c.ids.correlation != nil || c.options.Handle.key.Seq != 0
}

func (c *Consumer) matches(msg *message.Message, backouts uint32) bool {
	return c.admits(msg) && c.ids.match(msg) && c.options.Selector.Matches(msg, backouts)
}

// take delivers what find has found, unless it proves unwanted or is gone.
func (c *Consumer) take(found candidate) (d *Delivery, msg message.Message, err error) {
	m, q, key := c.session.m, c.queue, found.key
	// One who may turn the message down reads it unlocked, so as not to hide it from others.
	overdue := key.Lane.IsWaiting() && !c.options.Delayed
	readFirst := c.options.Browse || c.filters() || overdue
	if readFirst {
		if msg, err = m.read(q, key); err != nil {
			return nil, msg, err
		}
		wanted, backouts := !overdue || !hasExpired(&msg, time.Now().UnixMilli()), q.Backouts(key)
		msg.Redelivered = q.mayHaveBeenSeen(key)
		if wanted && c.filters() {
			m.unlocked(func() { wanted = c.matches(&msg, msg.DeliveryCount(backouts)) })
		}
		if c.cursors[key.Lane] != key.Seq || c.usable() != nil {
			return nil, msg, errLookAgain // an earlier message has come back meanwhile
		}
		if !wanted || c.options.Browse {
			c.cursors[key.Lane]++
		}
		if !wanted {
			return nil, msg, errLookAgain
		}
		if c.options.Browse {
			return &Delivery{Backouts: backouts, session: c.session, key: key, state: settled}, msg, nil
		}
	}
	if err := c.mayTake(found); err != nil {
		return nil, message.Message{}, err
	}
	q.Lock(key)
	d = &Delivery{session: c.session, consumer: c, queue: q, key: key, size: found.Size, deadline: found.Deadline}
	q.delivered++
	c.claimGroup(d, found.GroupHash)
	c.handOut(d)
	if !readFirst {
		msg, err = m.read(q, key)
	}
	if err = cmp.Or(c.usable(), err); err != nil {
		m.unlockMessage(d)
		return nil, message.Message{}, err
	}
	d.Backouts, msg.Redelivered = q.Backouts(key), q.mayHaveBeenSeen(key)
	d.First = q.seen.noteDelivery(key) && !msg.Redelivered
	c.session.held[d] = struct{}{}
	c.session.giveReceipt(q, key, &msg)
	return d, msg, nil
}

// errOnTrial means that the client must first settle what it holds.
var errOnTrial = errors.New("suspects are delivered one at a time")

// mayTake gives errNotYet while the log has something to write first.
func (c *Consumer) mayTake(found candidate) error {
	m, q, key := c.session.m, c.queue, found.key
	switch {
	case !c.mayHaveGroup(found.GroupHash) || !q.Lane(key.Lane).IsFree(key.Seq):
		return errLookAgain
	case c.awaitsTrial(key):
		return errOnTrial
	case q.hardening[key] > 0: // a count is shown only once it is durable, so it never goes down
		return errNotYet
	case c.shows() && !m.markedSeen(q, key):
		return errNotYet
	}
	return nil
}

// read returns a message with its content, releasing the mutex if that is on disk.
// A checkpoint may move it meanwhile, so a failure counts only if none has.
func (m *Manager) read(q *queue, key record.Key) (msg message.Message, err error) {
	for q.Has(key) {
		slot, run := q.Lane(key.Lane).Locate(key.Seq)
		if run != nil {
			m.unlocked(func() { msg, err = m.readRun(&run.Ref, key.Seq) })
		} else if slot.Resident() {
			return slot.Message, nil
		} else {
			logged := *slot
			m.unlocked(func() { msg, err = m.logReader.Message(&logged) })
		}
		if err == nil {
			return msg, nil
		}
		if q.Has(key) {
			if _, now := q.Lane(key.Lane).Locate(key.Seq); now == run {
				if err = m.readFailed(q, err); !errors.Is(err, errLookAgain) {
					return msg, err
				}
			}
		}
	}
	return msg, errLookAgain
}

// readRun needs no mutex.
func (m *Manager) readRun(ref *segment.Ref, seq uint64) (message.Message, error) {
	entries, err := m.segments.Page(ref, seq, segment.Want{})
	if err != nil {
		return message.Message{}, err
	}
	entries = entriesFrom(entries, seq)
	if len(entries) == 0 || entries[0].Seq != seq {
		panic("qmgr: a live message is missing from its run")
	}
	return m.segments.Read(ref, entries[0])
}
