package engine

import (
	"cmp"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/auth"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
)

const sourceSubscription = "subscription"

// Origin is the queue or subscription from which the queue manager moved a dead
// letter. It has no Name if the message is not one.
type Origin struct {
	Name         string
	Subscription bool
}

// OriginOf reads a dead letter's annotations.
func OriginOf(msg *message.Message) Origin {
	name, kind := msg.Annotation(AnnotationSourceQueue), msg.Annotation(AnnotationSourceType)
	text, _ := name.Any().(string)
	return Origin{text, kind.Any() == sourceSubscription}
}

// Revived returns a dead letter as it was before it was moved.
func Revived(msg *message.Message) message.Message {
	return msg.Annotated(map[string]any{AnnotationSourceQueue: nil, AnnotationSourceType: nil, AnnotationReason: nil, AnnotationBackouts: nil})
}

// OpenOrigin opens where a dead letter came from, and never makes it. A subscription
// takes the right to publish on its topic, since anyone can write an annotation.
func (s *Session) OpenOrigin(o Origin) (*Producer, error) {
	m := s.m
	m.mu.Lock()
	defer m.unlock()
	// Letters that were stored without their origin's type have only its name.
	q := m.subscriptionQueue(o.Name)
	if !o.Subscription && (q == nil || m.state.Lookup(object.QLocal, o.Name) != nil) {
		t, err := s.resolve(NoWait, o.Name, auth.Put, 0)
		if err != nil {
			return nil, err
		}
		return s.openProducer(t)
	}
	if q == nil || q.temporary() || q.subscription.destination != "" {
		return nil, reason.NoSubscription.Errorf("there is no durable subscription %.300q that holds messages; subscribe again, or move its dead letters to a queue", o.Name)
	}
	t := target{queue: q, guard: guardOf(s.topicNeed(auth.Publish, q.subscription.Topic))}
	if err := cmp.Or(s.mayOpen(), s.passes(&t.guard)); err != nil {
		return nil, err
	}
	return s.openProducer(t)
}

// PutBack opens the consumer's queue for a message that it has removed and could not
// hand over. That needs no right to put, and is no resend.
func (c *Consumer) PutBack() (*Producer, error) {
	c.session.m.mu.Lock()
	defer c.session.m.unlock()
	p, err := c.session.openProducer(target{queue: c.queue, guard: c.guard})
	if err == nil {
		p.bypassWindow = true
	}
	return p, err
}
