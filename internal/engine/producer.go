package engine

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/address"
	"github.com/keelq/keelq/internal/model/auth"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/state"
)

// Producer puts messages on a queue, or publishes them on a topic.
type Producer struct {
	session *Session
	target
	closed, bypassWindow, mustKeep bool

	// What follows from the definitions, as of generation.
	generation uint64
	routeErr   error
	aliasRules putPolicy
	routes     []route
	selective  bool
}

// route is one queue that a message may go to, and the subscription that leads there.
type route struct {
	queue        *queue
	subscription *subscription
}

// OpenProducer opens a local queue, an alias, or what a URI names. It waits for the
// log only when that makes a queue on its first use.
func (s *Session) OpenProducer(ctx context.Context, to string) (*Producer, error) {
	s.m.mu.Lock()
	defer s.m.unlock()
	a, err := s.m.parseAddress(to)
	if err != nil {
		return nil, err
	}
	if a.Topic {
		return s.openPublisher(a)
	}
	t, err := s.resolve(ctx, a.Name, auth.Put, makeOnUse)
	if err != nil {
		return nil, err
	}
	t.overrides = a.Overrides
	return s.openProducer(t)
}

// OpenPublisher opens a topic string, or a topic's URI. A message put through it
// reaches all the matching subscriptions, or none of them.
func (s *Session) OpenPublisher(topic string) (*Producer, error) {
	a, err := address.Parse(topic, true)
	if err != nil {
		return nil, err
	}
	s.m.mu.Lock()
	defer s.m.unlock()
	return s.openPublisher(a)
}

func (s *Session) openPublisher(a address.Address) (*Producer, error) {
	if err := cmp.Or(s.mayOpen(), s.m.checkTopic(a.Name)); err != nil {
		return nil, err
	}
	t := target{topic: a.Name, overrides: a.Overrides, guard: guardOf(s.topicNeed(auth.Publish, a.Name))}
	if err := s.passes(&t.guard); err != nil {
		return nil, err
	}
	return s.openProducer(t)
}

func (s *Session) openProducer(t target) (*Producer, error) {
	p := &Producer{session: s, target: t}
	if q := t.queue; q != nil {
		if err := q.usable(); err != nil {
			return nil, err
		}
		if q.producers == nil {
			q.producers = map[*Producer]struct{}{}
		}
		q.producers[p] = struct{}{}
		p.routes = []route{{queue: q}}
	}
	s.producers[p] = struct{}{}
	return p, nil
}

// MadeQueue reports whether opening the producer made its queue.
func (p *Producer) MadeQueue() bool { return p.made }

// Queue is the definition of the queue or subscription after aliases; nil for a topic.
func (p *Producer) Queue() *object.Def {
	p.session.m.mu.Lock()
	defer p.session.m.unlock()
	if p.queue != nil {
		return p.queue.def
	}
	return nil
}

// MustKeep makes the producer refuse a publication that no durable subscription takes.
// It is for messages that are removed from somewhere else.
func (p *Producer) MustKeep() {
	p.session.m.mu.Lock()
	defer p.session.m.unlock()
	p.mustKeep = true
}

// Close leaves puts under way to finish.
func (p *Producer) Close() {
	p.session.m.mu.Lock()
	defer p.session.m.unlock()
	p.close()
}

func (p *Producer) close() {
	if p.closed {
		return
	}
	p.closed = true
	delete(p.session.producers, p)
	if p.queue != nil {
		delete(p.queue.producers, p)
	}
	p.session.m.broadcast()
}

// Put puts a message as a commit of its own. It blocks only until the message is
// admitted, which may take a while if the log or the queue is full; see NoWait.
// An error means that the message was not put, and done is not called. Otherwise
// done, if not nil, is called once: with nil when the message is durable and
// visible, or with reason.OutcomeUnknown if the log failed. A resend that the
// queue's duplicate window recognizes is confirmed in the same way.
//
// The puts of one session take effect in the order of their admission. The queue
// manager keeps msg.Content, and fills in PutTime if it is 0.
func (p *Producer) Put(ctx context.Context, msg *message.Message, done func(error)) error {
	return p.PutCounting(ctx, msg, nil, done)
}

// PutCounting is Put that, before it calls done, adds to *duplicates the number of
// queues whose windows took the message for a resend.
func (p *Producer) PutCounting(ctx context.Context, msg *message.Message, duplicates *int, done func(error)) error {
	m := p.session.m
	commit := newCommit(p.session, done)
	commit.began = time.Now()
	now := commit.began.UnixMilli()
	m.mu.Lock()
	defer m.unlock()
	a := admission{m: m}
	return a.await(ctx, func() error {
		var out prepared
		ops, err := p.prepare(&a, msg, now, commit.entry.Ops[:0], &out)
		if err != nil {
			return err
		}
		commit.entry.Ops, commit.entry.Time, commit.entry.Clock = ops, now, 0
		if out.remembered {
			commit.entry.Clock = m.windowClock()
		}
		logBytes := 0
		if commit.entry.Logged() {
			logBytes = commit.entry.Bound()
		}
		if err := a.roomForPuts(ops, logBytes); err != nil {
			return err
		}
		for i := range ops {
			commit.claims = append(commit.claims, m.claim(out.routes[i].queue, &ops[i], false))
			commit.claims[i].duplicates = duplicates
		}
		if out.resent != nil {
			commit.settled = m.countDuplicates(out.resent, duplicates)
		}
		m.append(commit)
		return nil
	})
}

// prepared is what goes with the ops of one put.
type prepared struct {
	routes     []route  // of each op
	resent     []*queue // that have had the message already, and so have no op
	remembered bool     // an op has Once
}

// prepare appends an op for each queue that msg goes to, if all of them can take
// it now. It may release the mutex, but not after its last check.
func (p *Producer) prepare(a *admission, msg *message.Message, now int64, ops []record.Op, out *prepared) ([]record.Op, error) {
	m := p.session.m
	routes, err := p.routesFor(msg)
	if p.guard.generation != m.generation && p.session.err == nil {
		err = cmp.Or(p.session.recheck(&p.guard), err)
	}
	switch limit := m.limits.maxBody; {
	case p.session.err != nil:
		return nil, p.session.err
	case p.closed:
		return nil, reason.HandleError.Errorf("the producer has been closed; open a new one")
	case err != nil:
		return nil, err
	case p.mustKeep && p.queue == nil && !slices.ContainsFunc(routes, func(r route) bool { return !r.queue.temporary() }):
		return nil, reason.NoSubscription.Errorf("no durable subscription to '%s' takes the message with the id %.300q, which would be lost; define one, or copy the messages instead", p.topic, msg.ID())
	case msg.PriorityOn(0) > message.MaxPriority:
		return nil, reason.PriorityError.Errorf("priority %d is out of range; use 0 to %d", msg.Priority, message.MaxPriority)
	case p.queue != nil && p.queue.maxBody <= limit && p.queue.tooLarge(msg.BodySize) != nil:
		return nil, p.queue.tooLarge(msg.BodySize)
	case int64(msg.BodySize) > limit || int64(len(msg.Content)) > limit+maxPropertyBytes:
		return nil, reason.MessageTooBigForQMgr.Errorf("a message of %d bytes is too large for queue manager %s, which takes %d; send less, or raise the limit with ALTER QMGR MAXMSGL(n)", msg.BodySize, m.cfg.Name, limit)
	}
	out.routes = routes
	if p.overrides != (address.Overrides{}) {
		msg = new(*msg)
		p.overrides.Apply(&msg.Meta, now)
	}
	for i, r := range routes {
		q := r.queue
		if err := q.takes(msg); err != nil {
			return nil, err
		}
		// Subscriptions that share a destination are next to each other.
		copies := 1
		for copies <= i && routes[i-copies].queue == q {
			copies++
		}
		policy := q.putPolicy
		if p.alias != nil {
			policy = p.aliasRules
			policy.maxLife = state.Earlier(policy.maxLife, q.maxLife)
		}
		ops = append(ops, q.putOp(msg, policy, now))
		last := len(ops) - 1
		if q.Window() != nil {
			if resend, err := p.isResend(q, &ops[last], copies-1, msg.Receipt); err != nil {
				return nil, err
			} else if resend {
				ops, out.resent = ops[:last], append(out.resent, q)
				out.routes = slices.Concat(out.routes[:last], out.routes[last+1:])
				continue
			}
		}
		if err := q.full(copies, len(msg.Content)); err != nil {
			if m.mayBeResend(ops[last]) {
				return nil, errNotYet
			}
			return nil, a.hold(q, err)
		}
		out.remembered = out.remembered || ops[last].Once != nil
	}
	return ops, nil
}

// takes checks all but room.
func (q *queue) takes(msg *message.Message) error {
	if err := q.usable(); err != nil {
		return err
	}
	if q.putInhibited {
		return inhibitedPut(q.def.Kind.String(), q.def.Name)
	}
	return q.tooLarge(msg.BodySize)
}

func inhibitedPut(kind, name string) error {
	return reason.PutInhibited.Errorf("puts to %s are disabled; allow them with ALTER %s('%s') PUT(ENABLED)", name, kind, name)
}

// putOp settles all that depends on the clock or a definition, so that the op
// means the same whenever it is applied.
func (q *queue) putOp(msg *message.Message, policy putPolicy, now int64) record.Op {
	op := record.Op{Kind: record.Put, Queue: q.def.ID, Message: *msg}
	meta := &op.Message.Meta
	meta.Receipt = message.NoReceipt
	if meta.PutTime == 0 {
		meta.PutTime = now
	}
	meta.Priority = meta.PriorityOn(policy.priority)
	if policy.maxLife > 0 {
		meta.Expiry = state.Earlier(meta.Expiry, now+policy.maxLife)
	}
	if meta.Persistence == message.AsQueue && policy.persistent {
		meta.Persistence = message.Persistent
	}
	// A subscriber still sees how the message was published.
	if meta.Persistence == message.AsQueue || q.temporary() && q.subscription == nil {
		meta.Persistence = message.NonPersistent
	}
	switch {
	case meta.DeliverAt > now:
		op.Lane = record.Waiting
	case q.fifo:
		op.Lane = record.Lane(q.priority)
	default:
		op.Lane = record.Lane(meta.Priority)
	}
	if meta.Persistence == message.NonPersistent || q.temporary() {
		op.Lane |= record.Volatile
	}
	return op
}

// routesFor releases the mutex while it evaluates selectors.
func (p *Producer) routesFor(msg *message.Message) ([]route, error) {
	m := p.session.m
	if p.queue != nil && p.alias == nil {
		return p.routes, nil
	}
	for {
		if p.generation != m.generation {
			p.reroute()
		}
		if p.routeErr != nil || !p.selective {
			return p.routes, p.routeErr
		}
		var chosen []route
		m.unlocked(func() {
			for _, r := range p.routes {
				if s := r.subscription.selector; s == nil || s.Matches(msg, 0) {
					chosen = append(chosen, r)
				}
			}
		})
		if p.generation == m.generation {
			return chosen, nil
		}
	}
}

// reroute follows changes to the alias's attributes and to subscriptions. An
// alias keeps the target that it had when it was opened.
func (p *Producer) reroute() {
	m := p.session.m
	p.generation, p.routeErr = m.generation, nil
	if p.queue == nil {
		p.routes, p.routeErr = m.subscribers(p.topic, p.session)
		p.selective = false
		for _, r := range p.routes {
			p.selective = p.selective || r.subscription.selector != nil
		}
	}
	if p.alias == nil {
		return
	}
	if o := m.state.Object(p.alias.ID); o != nil {
		p.alias = o.Def
	}
	if p.aliasRules = readPutPolicy(p.alias); p.aliasRules.putInhibited {
		p.routeErr = inhibitedPut(p.alias.Kind.String(), p.alias.Name)
	}
}

// arrived follows the applying of a put.
func (m *Manager) arrived(c *claim) {
	q := c.queue
	if w := q.Window(); w != nil && w.TakeDropped(c.id) {
		// The offer below stands, since a stored put of this entry may share the hash.
		m.countDuplicate(q, c.duplicates)
	} else {
		if c.once != nil {
			q.windowWork().receipts.forget(c.receiptKey)
		}
		q.puts++
		q.lastPut = m.now
		m.counters.Puts++
		m.countPut(c)
	}
	m.watchDeadline(q)
	m.checkDepth(q)
	if !c.lane.IsWaiting() {
		m.offer(q, c.id, c.correlation, c.group)
	}
}
