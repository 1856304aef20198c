package session

import (
	"cmp"
	"slices"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine/catalog"
	"github.com/keelq/keelq/internal/engine/dispatch"
	"github.com/keelq/keelq/internal/engine/traffic"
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
// A subscription takes the right to publish on its topic.
func (s *Session) OpenOrigin(o Origin) (*Producer, error) {
	s.lock()
	defer s.unlock()
	if o.QMgr != "" && o.QMgr != s.hub.Catalog.Name {
		return nil, reason.UnknownRemoteQMgr.Errorf("%.300q is on queue manager %.60q, and this is %s; move its dead letters there", o.Name, o.QMgr, s.hub.Catalog.Name)
	}
	// Letters that were stored without their origin's type have only its name.
	q := s.hub.Catalog.SubscriptionQueue(o.Name)
	if !o.Subscription && (q == nil || o.QMgr != "" || s.hub.Catalog.Def(object.QLocal, o.Name) != nil) {
		t, err := s.resolve(traffic.NoWait, o.Name, auth.Put, 0)
		if err != nil {
			return nil, err
		}
		return s.openProducer(t)
	}
	if q == nil || q.Temporary() || q.Subscriber.Destination != "" {
		return nil, reason.NoSubscription.Errorf("there is no durable subscription %.300q that holds messages; subscribe again, or move its dead letters to a queue", o.Name)
	}
	t := target{Target: catalog.Target{Queue: q}, guard: guardOf(s.access.topicNeed(auth.Publish, q.Subscriber.Topic))}
	if err := cmp.Or(s.mayOpen(), s.access.passes(&t.guard)); err != nil {
		return nil, err
	}
	return s.openProducer(t)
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
