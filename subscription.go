package keelq

import (
	"context"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/frontend/backend"
	"github.com/keelq/keelq/internal/model/address"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/model/selector"
)

// SubscribeOptions are optional.
type SubscribeOptions struct {
	// Durable names a subscription that outlasts Close and restarts, and collects
	// messages until Unsubscribe. All who subscribe with one name share its messages.
	// Subscribing with another topic or selector replaces it, and is refused while it
	// holds messages or is open elsewhere.
	Durable string
	// Selector is a JMS selector that publications must suit.
	Selector string
}

// Subscription receives what is published on a topic. It is safe for concurrent use.
type Subscription struct {
	qm     *QueueManager
	topic  string
	life   context.Context // ends with Close
	close  func()
	cursor backend.Cursor
	turn   chan struct{} // holds a token while a call uses the cursor

	mu sync.Mutex
	// hurried counts the gets in line that will not wait for a message. While there
	// are any, nobody waits with the cursor.
	hurried int
	endTurn context.CancelFunc
}

// Subscribe starts collecting publications. A topic's levels are divided by "/";
// a level "+" matches any one, and "#" any number.
//
// A subscription that is not durable ends with its connection, and then answers
// [ErrConnectionBroken], since it may have missed something.
func (qm *QueueManager) Subscribe(ctx context.Context, topic string, o *SubscribeOptions) (*Subscription, error) {
	want, err := o.subscription(topic)
	if err != nil {
		return nil, err
	}
	s := &Subscription{qm: qm, topic: topic, turn: make(chan struct{}, 1), endTurn: func() {}}
	err = qm.do(ctx, func(ctx context.Context) (err error) {
		s.cursor, err = qm.conn.Subscribe(ctx, want)
		return err
	})
	if err != nil {
		return nil, err
	}
	life, end := context.WithCancelCause(context.Background())
	s.life, s.close = life, sync.OnceFunc(func() {
		end(errSubscriptionClosed)
		s.turn <- struct{}{} // for good
		s.cursor.Close()
	})
	return s, nil
}

func (o *SubscribeOptions) subscription(topic string) (s backend.Subscription, err error) {
	s.Topic = topic
	if err := checkTopic(topic); err != nil || o == nil {
		return s, err
	}
	if s.Name = o.Durable; s.Name != "" {
		if err := checkSubscriptionName(s.Name); err != nil {
			return s, err
		}
	}
	s.Selector, err = selector.Parse(o.Selector)
	return s, err
}

// Unsubscribe deletes a durable subscription with its messages. It is refused
// while the subscription is open.
func (qm *QueueManager) Unsubscribe(ctx context.Context, durable string) error {
	if err := checkSubscriptionName(durable); err != nil {
		return err
	}
	return qm.do(ctx, func(ctx context.Context) error { return qm.conn.Unsubscribe(ctx, durable) })
}

// Get is like [QueueManager.Get]. Its only option is [Wait].
func (s *Subscription) Get(ctx context.Context, options ...GetOption) (*Message, error) {
	return s.qm.get(ctx, func(ctx context.Context) (backend.Delivery, error) { return s.receive(ctx, options) })
}

// Close ends waiting gets with [ErrClosed]. It deletes a subscription that is not
// durable, with its messages.
func (s *Subscription) Close() { s.close() }

func (s *Subscription) receive(ctx context.Context, options []GetOption) (backend.Delivery, error) {
	o, err := readOptions("", options)
	switch {
	case err != nil:
		return nil, err
	case o.query != backend.Query{}:
		return nil, reason.OptionsError.Errorf("a get from a subscription takes only Wait; give a selector to Subscribe instead")
	case s.life.Err() != nil:
		return nil, errSubscriptionClosed
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(s.life, func() { cancel(errSubscriptionClosed) })()
	wait, stop := o.startWait()
	defer stop()
	for {
		if err := s.takeTurn(ctx, wait); err != nil {
			return nil, err
		}
		d, interrupted, err := s.look(ctx, wait)
		<-s.turn
		switch {
		case d != nil || err != nil && (!interrupted || reason.Of(err) != reason.ConnectionBroken):
			return d, err
		case !interrupted:
			return nil, noMessage("the subscription to", s.topic)
		}
	}
}

func (s *Subscription) takeTurn(ctx, wait context.Context) error {
	select {
	case s.turn <- struct{}{}:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-wait.Done():
	}
	s.hurry(1)
	defer s.hurry(-1)
	select {
	case s.turn <- struct{}{}:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (s *Subscription) hurry(n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.hurried += n; s.hurried > 0 {
		s.endTurn()
	}
}

func (s *Subscription) look(ctx, wait context.Context) (d backend.Delivery, interrupted bool, err error) {
	turn, endTurn := context.WithCancel(wait)
	defer endTurn()
	s.mu.Lock()
	if s.endTurn = endTurn; s.hurried > 0 {
		endTurn()
	}
	s.mu.Unlock()
	err = s.qm.handles.with(ctx, func(ctx context.Context) (err error) {
		d, err = s.cursor.Next(ctx, turn.Done())
		return err
	})
	return d, turn.Err() != nil && wait.Err() == nil, err
}

// Names are checked before they are sent, because over AMQP an empty one has
// another meaning and one that is not UTF-8 breaks the connection.
func checkDestination(to backend.Destination) error {
	if to.Topic || address.IsURI(to.Name) {
		return checkTopic(to.Name)
	}
	return object.CheckName(to.Name)
}

func checkTopic(topic string) error {
	const maxBytes = 10240
	if topic == "" || len(topic) > maxBytes || !utf8.ValidString(topic) {
		return reason.TopicStringError.Errorf("a topic string of %d bytes is not valid; use 1 to %d bytes of UTF-8", len(topic), maxBytes)
	}
	return nil
}

func checkSubscriptionName(name string) error {
	if strings.Contains(name, "|") {
		return reason.ObjectNameError.Errorf("the subscription name %q has a '|', which AMQP clients cannot send; choose another", name)
	}
	return object.CheckName(name)
}
