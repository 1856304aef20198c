package engine

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/address"
	"github.com/keelq/keelq/internal/model/auth"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/model/selector"
)

// topics holds what decides where a publication goes. A subscription is a queue,
// so it is logged, checkpointed and recovered like any other.
type topics struct {
	subscriptions map[object.ID]*queue
	objects       map[object.ID]*object.Def
}

// subscription is a SUB definition, parsed.
type subscription struct {
	Subscription
	levels      []string
	destination string // a queue that takes its messages, if it does not hold them itself
	selector    *selector.Selector
	err         error    // a stored selector that does not parse
	session     *Session // that made it, if it is not durable
}

// Subscription says which publications a subscriber wants.
type Subscription struct {
	// Topic has levels divided by "/". A level "+" matches any one, and "#" any number.
	Topic    string
	Selector string
	// Name and ClientID identify a subscription that is durable or shared.
	Name, ClientID string
	// A Durable one collects messages while nobody is connected. A Shared one
	// divides them among its consumers. A NoLocal one leaves out its own client's.
	Durable, Shared, NoLocal bool
	// Replaces discards the messages of an idle one of that name that differs, as JMS demands.
	Replaces bool
}

const maxTopicBytes = 10240

var nameEscaper = strings.NewReplacer(`\`, `\\`, `:`, `\:`)

// objectName is the name that MQSC shows. Those that are not durable start with
// "::", which no escaped client id can.
func (s *Subscription) objectName() string {
	name := nameEscaper.Replace(s.Name)
	if s.ClientID != "" {
		name = nameEscaper.Replace(s.ClientID) + ":" + name
	}
	if s.Durable {
		return name
	}
	if s.Shared {
		return "::" + name
	}
	return "::" + dynamicName()
}

func (s *Subscription) def() *object.Def {
	yes := map[bool]string{true: "YES", false: "NO"}
	return (&object.Def{Kind: object.Sub, Name: s.objectName()}).With(map[string]string{
		"TOPICSTR": s.Topic, "SELECTOR": s.Selector, "CLIENTID": s.ClientID,
		"SHARED": yes[s.Shared], "NOLOCAL": yes[s.NoLocal], "MAXMSGL": "104857600",
	})
}

func readSubscription(d *object.Def) (*subscription, error) {
	s := &subscription{levels: strings.Split(d.Text("TOPICSTR"), "/"), destination: d.Text("DEST"), Subscription: Subscription{
		Topic: d.Text("TOPICSTR"), Selector: d.Text("SELECTOR"), ClientID: d.Text("CLIENTID"),
		Durable: !IsTemporary(d), Shared: d.Text("SHARED") == "YES", NoLocal: d.Text("NOLOCAL") == "YES",
	}}
	if strings.TrimSpace(s.Selector) != "" {
		s.selector, s.err = selector.Parse(s.Selector)
	}
	return s, s.err
}

func (m *Manager) subscribed(q *queue) {
	q.subscription, _ = readSubscription(q.def) // the error is kept, and fails publications
	m.topics.subscriptions[q.def.ID] = q
}

// matchTopic takes time in proportion to the product of the two lengths at most.
func matchTopic(pattern, topic []string) bool {
	p, t, lastHash, resume := 0, 0, -1, 0
	for t < len(topic) {
		switch {
		case p < len(pattern) && pattern[p] == "#":
			lastHash, resume = p, t
			p++
		case p < len(pattern) && (pattern[p] == "+" || pattern[p] == topic[t]):
			p, t = p+1, t+1
		case lastHash >= 0:
			resume++
			p, t = lastHash+1, resume
		default:
			return false
		}
	}
	return !slices.ContainsFunc(pattern[p:], func(level string) bool { return level != "#" })
}

func (m *Manager) checkTopic(topic string) error {
	if topic == "" || len(topic) > maxTopicBytes || !utf8.ValidString(topic) {
		return reason.TopicStringError.Errorf("a topic string of %d bytes is not valid; use 1 to %d bytes of UTF-8", len(topic), maxTopicBytes)
	}
	if isDynamicName(topic) && m.state.Lookup(object.Topic, topic) == nil {
		return reason.UnknownObject.Errorf("temporary topic %s has been deleted", topic)
	}
	return nil
}

// disabledBy returns the nearest topic object at or above topic that sets
// attribute, if it sets it to DISABLED.
func (m *Manager) disabledBy(topic, attribute string) *object.Def {
	var nearest *object.Def
	for _, d := range m.topics.objects {
		at := d.Text("TOPICSTR")
		above := at == topic || strings.HasPrefix(topic, at+"/") || at == "" && d.Name == "SYSTEM.BASE.TOPIC"
		if above && d.Text(attribute) != "ASPARENT" && (nearest == nil || len(at) > len(nearest.Text("TOPICSTR"))) {
			nearest = d
		}
	}
	if nearest != nil && nearest.Text(attribute) == "DISABLED" {
		return nearest
	}
	return nil
}

// subscribers lists the routes of a publication by from, sorted by queue.
func (m *Manager) subscribers(topic string, from *Session) ([]route, error) {
	if err := m.checkTopic(topic); err != nil {
		return nil, err
	}
	if d := m.disabledBy(topic, "PUB"); d != nil {
		return nil, reason.PutInhibited.Errorf("publishing on '%s' is disabled; allow it with ALTER TOPIC('%s') PUB(ENABLED)", topic, d.Name)
	}
	var routes []route
	levels := strings.Split(topic, "/")
	for _, q := range m.topics.subscriptions {
		s := q.subscription
		local := s.session == from || s.ClientID != "" && s.ClientID == from.client.ClientID
		// A wildcard does not reach into another connection's temporary topic.
		hidden := isDynamicName(topic) && s.Topic != topic
		if q.deleted || s.NoLocal && local || hidden || !matchTopic(s.levels, levels) {
			continue
		}
		to, err := q, s.err
		if s.destination != "" && err == nil {
			to, err = m.localQueue(s.destination)
		}
		if err != nil {
			return nil, reason.Of(err).Errorf("%v cannot take publications: %w", q, err)
		}
		routes = append(routes, route{to, s})
	}
	slices.SortFunc(routes, func(a, b route) int { return cmp.Compare(a.queue.def.ID, b.queue.def.ID) })
	return routes, nil
}

// Subscribe opens a subscription, making it if need be. One of the same name that
// differs is replaced if it is idle and empty, and refused if not. It
// waits for the log only for a durable one.
func (s *Session) Subscribe(ctx context.Context, want Subscription, options ConsumerOptions) (c *Consumer, err error) {
	a, err := address.Parse(want.Topic, true)
	if err != nil {
		return nil, err
	}
	asWritten := want.Topic
	want.Topic = a.Name
	def := want.def().With(map[string]string{"SUBUSER": s.subject.User})
	if _, err := readSubscription(def); err != nil {
		return nil, err
	}
	if err := object.CheckName(def.Name); err != nil {
		return nil, err
	}
	m := s.m
	m.mu.Lock()
	defer m.unlock()
	if !want.Durable {
		return s.subscribe(want, def, options)
	}
	err = m.changeDefinitions(ctx, func() (err error) {
		if err = s.respell(def.Name, asWritten, want.Topic); err == nil {
			c, err = s.subscribe(want, def, options)
		}
		return err
	})
	return c, err
}

// respell corrects a durable subscription that was stored with the text of its URI for
// a topic string. Otherwise it would count as another, and lose its messages.
func (s *Session) respell(name, uri, topic string) error {
	q := s.m.subscriptionQueue(name)
	if q == nil || q.subscription.Topic == topic || q.subscription.Topic != uri && "topic://"+q.subscription.Topic != uri {
		return nil
	}
	if err := cmp.Or(s.mayUse(q), s.authorize(s.topicNeed(auth.Subscribe, topic))); err != nil {
		return err
	}
	return s.m.define(q.def, q.def.With(map[string]string{"TOPICSTR": topic}))
}

func (s *Session) subscribe(want Subscription, def *object.Def, options ConsumerOptions) (*Consumer, error) {
	m := s.m
	if err := cmp.Or(s.mayOpen(), m.checkTopic(want.Topic)); err != nil {
		return nil, err
	}
	if err := s.authorize(s.topicNeed(auth.Subscribe, want.Topic)); err != nil {
		return nil, err
	}
	if d := m.disabledBy(want.Topic, "SUB"); d != nil {
		return nil, reason.GetInhibited.Errorf("subscribing to '%s' is disabled; allow it with ALTER TOPIC('%s') SUB(ENABLED)", want.Topic, d.Name)
	}
	if o := m.state.Lookup(object.Topic, want.Topic); o != nil && IsTemporary(o.Def) && (!s.owns(o.Def) || want.Durable) {
		return nil, reason.NotAuthorized.Errorf("topic %s is temporary, so only the connection that made it may subscribe, and not durably", want.Topic)
	}
	q := m.subscriptionQueue(def.Name)
	if q != nil {
		if err := s.mayUse(q); err != nil {
			return nil, err
		}
		have := q.subscription
		same := have.Topic == want.Topic && have.Selector == want.Selector && have.NoLocal == want.NoLocal
		if have.Shared != want.Shared {
			return nil, reason.SubscriptionInUse.Errorf("%v exists, but with SHARED(%s); use another name, or unsubscribe first", q, q.def.Text("SHARED"))
		}
		if same {
			s.steal(q, options.Name)
		}
		if len(q.consumers) > 0 && (!same || !want.Shared) {
			return nil, reason.SubscriptionInUse.Errorf("%v is in use by %v; close that consumer first", q, q.consumers[0].session)
		}
		if !same && q.Depth > 0 && !want.Replaces {
			return nil, reason.SubscriptionInUse.Errorf("%v has another topic, selector or no-local, and still holds messages (%d); subscribe as before and get them, or unsubscribe first", q, q.Depth)
		}
		if !same {
			if err := s.endSubscription(q, "replaced it by one with another topic or selector"); err != nil {
				return nil, err
			}
			q = nil
		}
	}
	if q == nil {
		if !want.Durable {
			m.defineTemporary(def)
			m.queues[def.ID].subscription.session = s
		} else if err := m.define(nil, def); err != nil {
			return nil, err
		}
		q = m.queues[def.ID]
	}
	g := s.subscriptionGuard(q)
	if name := q.subscription.destination; name != "" {
		var err error
		if q, err = m.localQueue(name); err != nil {
			return nil, err
		}
	}
	return s.openConsumer(target{queue: q, guard: g}, options)
}

func (m *Manager) subscriptionQueue(name string) *queue {
	if o := m.state.Lookup(object.Sub, name); o != nil {
		return m.queues[o.Def.ID]
	}
	return nil
}

func (s *Session) mayUse(q *queue) error {
	g := s.subscriptionGuard(q)
	return s.recheck(&g)
}

func (s *Session) durableSubscription(clientID, name string) (*queue, error) {
	id := Subscription{ClientID: clientID, Name: name, Durable: true}
	if q := s.m.subscriptionQueue(id.objectName()); q != nil {
		return q, s.mayUse(q)
	}
	return nil, reason.NoSubscription.Errorf("there is no durable subscription %s; DISPLAY SUB(*) lists them", id.objectName())
}

// Subscription describes a durable subscription, or answers reason.NoSubscription.
func (s *Session) Subscription(clientID, name string) (Subscription, error) {
	s.m.mu.Lock()
	defer s.m.unlock()
	q, err := s.durableSubscription(clientID, name)
	if err != nil {
		return Subscription{}, err
	}
	found := q.subscription.Subscription
	found.Name = name
	return found, nil
}

// Unsubscribe deletes a durable subscription that has no consumer, with its messages.
func (s *Session) Unsubscribe(ctx context.Context, clientID, name string) error {
	m := s.m
	m.mu.Lock()
	defer m.unlock()
	return m.changeDefinitions(ctx, func() error {
		q, err := s.durableSubscription(clientID, name)
		if err = cmp.Or(s.err, err); err != nil {
			return err
		}
		if len(q.consumers) > 0 {
			return reason.SubscriptionInUse.Errorf("%v is in use by %v; close that consumer first", q, q.consumers[0].session)
		}
		return s.endSubscription(q, "unsubscribed")
	})
}

// endSubscription leaves a trace of the messages that go with it.
func (s *Session) endSubscription(q *queue, how string) error {
	depth := q.Depth
	err := s.m.delete(q.def)
	if err == nil && depth > 0 {
		s.m.report(errlog.Entry{
			ID: "KLQ0311W", Text: fmt.Sprintf("%d messages were discarded with %v, when %v %s.", depth, q, s, how),
			Explanation: "A client does that by closing a durable link, or by attaching it with another topic or selector.",
			Action:      "If that was not meant, have the application close only its connection, and give each subscription a name of its own.",
		})
	}
	return err
}
