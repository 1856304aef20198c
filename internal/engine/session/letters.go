package session

import (
	"slices"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine/catalog"
	"github.com/keelq/keelq/internal/engine/dispatch"
	"github.com/keelq/keelq/internal/engine/txn"
	"github.com/keelq/keelq/internal/model/auth"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
)

// OpenDeadLetterQueue opens DEADQ, or else SYSTEM.DEAD.LETTER.QUEUE, on the queue manager's own
// authority and past any duplicate window. It never makes the queue.
func (s *Session) OpenDeadLetterQueue() (*Producer, error) {
	s.lock()
	defer s.unlock()
	if err := s.mayOpen(); err != nil {
		return nil, err
	}
	q, err := s.hub.Catalog.DeadLetterQueue()
	if err != nil {
		return nil, err
	}
	p, err := s.openProducer(target{Target: catalog.Target{Queue: q}})
	if err == nil {
		p.bypassWindow = true
	}
	return p, err
}

// Origin is where a dead letter is to go. It has no Name if there is no such place.
type Origin struct {
	Name, QMgr   string
	Subscription bool
}

// OriginOf returns where a letter was meant to be.
func OriginOf(l *message.DeadLetter) Origin {
	if l.Subscription {
		return Origin{l.Source, l.DestQMgr, true}
	}
	return Origin{Name: l.DestQueue, QMgr: l.DestQMgr}
}

// OpenOrigin opens it with the session's rights, since anyone can write a letter, and never makes it.
func (s *Session) OpenOrigin(o Origin) (*Producer, error) {
	s.lock()
	defer s.unlock()
	if err := s.mayOpen(); err != nil {
		return nil, err
	}
	t, err := s.findOrigin(o)
	if err != nil {
		return nil, err
	}
	return s.openProducer(t)
}

// findOrigin checks the right to put to a queue even if that is not there. A subscription
// takes the right to publish on its topic.
func (s *Session) findOrigin(o Origin) (target, error) {
	c := s.hub.Catalog
	q := c.SubscriptionQueue(o.Name)
	// A letter of format 1 has only a name.
	if !o.Subscription && (q == nil || o.QMgr != "" || c.Def(object.QLocal, o.Name) != nil) {
		if c.IsSelf(o.QMgr) {
			o.QMgr = ""
		}
		return s.locate(o.QMgr, o.Name, auth.Put)
	}
	if _, here := c.Gates(o.QMgr); q == nil || q.Temporary() || q.Subscriber.Destination != "" || !here {
		missing := reason.NoSubscription.Errorf("%s has no durable subscription %.300q that holds messages; subscribe again, or move its dead letters to a queue", c.Name, o.Name)
		if !here {
			missing = reason.UnknownRemoteQMgr.Errorf("subscription %.300q is on queue manager %.60q, and this is %s; send its dead letters back there", o.Name, o.QMgr, c.Name)
		}
		return target{}, missing
	}
	t := target{Target: catalog.Target{Queue: q}, guard: guardOf(s.access.topicNeed(auth.Publish, q.Subscriber.Topic))}
	err := s.access.passes(&t.guard)
	return t, err
}

// checkLetter keeps a client from having a message sent, by whoever handles a backout queue,
// to where the client may not put it itself.
func (p *Producer) checkLetter(msg *message.Message, queues []*txn.Queue) error {
	s := p.session
	if s.access.subject.User == "" || p.to.guard.needs[0].AnyOf&(auth.Put|auth.Publish) == 0 { // it has all rights, or the put is not its own
		return nil
	}
	i := slices.IndexFunc(queues, func(q *txn.Queue) bool { return s.hub.Catalog.IsBackoutQueue(q.Def.ID) })
	if i < 0 {
		return nil
	}
	l, _ := msg.DeadLetter()
	earlier, _ := msg.EarlierLetter()
	for _, o := range [...]Origin{OriginOf(&l), OriginOf(&earlier)} {
		if o.Name == "" {
			continue
		}
		if _, err := s.findOrigin(o); reason.Of(err) == reason.NotAuthorized || err != nil && o.Subscription { // which may be made later
			return reason.NotAuthorized.Errorf("the message says that it is a dead letter for %.300q, and could be sent there from %v, but %s", o.Name, queues[i].Queue, reason.Text(err))
		}
	}
	return nil
}

// Explain gives the consumer's reason for the return that follows. A message that then
// becomes a dead letter carries it.
func (s *Session) Explain(deliveries []*dispatch.Delivery, words string) {
	if words == "" {
		return
	}
	clipped := new(message.ClipWords(words))
	s.lock()
	defer s.unlock()
	for _, d := range deliveries {
		if s.gets.Holds(d) {
			d.Words = clipped
		}
	}
}

// RollbackBlaming is Rollback for a client that knows which message is at fault. That one has
// failed or is rejected, and the others return without a count.
func (tx *Tx) RollbackBlaming(b message.Blame) {
	words, outcome := new(message.ClipWords(b.Words)), dispatch.Failed
	if b.Reject {
		outcome = dispatch.Rejected
	}
	s, m := tx.session, tx.session.hub.Mover
	s.lock()
	defer s.unlock()
	gets := tx.discard(errTxEnded)
	if tx.err = errTxEnded; b.Get < 0 || b.Get >= len(gets) {
		m.MovePoison(m.Record(dispatch.Abandon(gets, dispatch.RolledBack)))
		return
	}
	culprit := gets[b.Get]
	culprit.Words = words
	poison := m.Record(dispatch.GiveBack([]*dispatch.Delivery{culprit}, outcome, true))
	others := slices.Delete(gets, b.Get, b.Get+1)
	for _, d := range others {
		d.Flag()
	}
	m.Record(dispatch.GiveBack(others, dispatch.Released, false))
	m.MovePoison(poison)
}
