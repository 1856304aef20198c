package catalog

import (
	"cmp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/model/selector"
)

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

// Subscriber is a SUB definition, parsed. A subscription is a queue, so it is logged,
// checkpointed and recovered like any other.
type Subscriber struct {
	Subscription
	Destination     string // a queue that takes its messages, if it does not hold them itself
	DestinationQMgr string
	Filter          *selector.Selector // nil if it takes all
	Session         uint64             // that made it, if it is not durable

	levels []string
	err    error // a stored selector that does not parse
}

const maxTopicBytes = 10240

var nameEscaper = strings.NewReplacer(`\`, `\\`, `:`, `\:`)

// ObjectName is the name that MQSC shows. Those that are not durable start with
// "::", which no escaped client id can.
func (s *Subscription) ObjectName() string {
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
	return "::" + DynamicName()
}

// Def is the definition that stands for it.
func (s *Subscription) Def() *object.Def {
	yes := map[bool]string{true: "YES", false: "NO"}
	return (&object.Def{Kind: object.Sub, Name: s.ObjectName()}).With(map[string]string{
		"TOPICSTR": s.Topic, "SELECTOR": s.Selector, "CLIENTID": s.ClientID,
		"SHARED": yes[s.Shared], "NOLOCAL": yes[s.NoLocal], "MAXMSGL": "104857600",
	})
}

func ReadSubscriber(d *object.Def) (*Subscriber, error) {
	s := &Subscriber{levels: strings.Split(d.Text("TOPICSTR"), "/"), Destination: d.Text("DEST"), DestinationQMgr: d.Text("DESTQMGR"), Subscription: Subscription{
		Topic: d.Text("TOPICSTR"), Selector: d.Text("SELECTOR"), ClientID: d.Text("CLIENTID"),
		Durable: !IsTemporary(d), Shared: d.Text("SHARED") == "YES", NoLocal: d.Text("NOLOCAL") == "YES",
	}}
	if strings.TrimSpace(s.Selector) != "" {
		s.Filter, s.err = selector.Parse(s.Selector)
	}
	return s, s.err
}

// SubscriptionQueue returns the subscription with that object name, or nil.
func (c *Catalog) SubscriptionQueue(name string) *Queue {
	if def := c.Def(object.Sub, name); def != nil {
		return c.queues[def.ID]
	}
	return nil
}

// MatchTopic reports whether a pattern, in which # and + are wildcards, covers topic.
func MatchTopic(pattern, topic string) bool {
	return matchTopic(strings.Split(pattern, "/"), strings.Split(topic, "/"))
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

func (c *Catalog) CheckTopic(topic string) error {
	if topic == "" || len(topic) > maxTopicBytes || !utf8.ValidString(topic) {
		return reason.TopicStringError.Errorf("a topic string of %d bytes is not valid; use 1 to %d bytes of UTF-8", len(topic), maxTopicBytes)
	}
	if IsDynamicName(topic) && c.Def(object.Topic, topic) == nil {
		return reason.UnknownObject.Errorf("temporary topic %s has been deleted", topic)
	}
	return nil
}

// placeOf is the topic string at and below which a topic object rules. The template has none.
func placeOf(d *object.Def) (topic string, ok bool) {
	if d.Kind != object.Topic {
		return "", false
	}
	topic = d.Text("TOPICSTR")
	return topic, topic != "" || d.Name == object.BaseTopic
}

// TopicAt returns the topic object that has that topic string, or nil.
func (c *Catalog) TopicAt(topic string) *object.Def { return cmp.Or(c.topics[topic]...) }

// DisabledBy returns the nearest topic object at or above topic that sets
// attribute, if it sets it to DISABLED.
func (c *Catalog) DisabledBy(topic, attribute string) *object.Def {
	for at := topic; ; at = at[:max(strings.LastIndexByte(at, '/'), 0)] {
		for _, d := range c.topics[at] {
			if value := d.Text(attribute); value == "DISABLED" {
				return d
			} else if value != "ASPARENT" {
				return nil
			}
		}
		if at == "" {
			return nil
		}
	}
}

func blocksWildcards(topic *object.Def) bool { return topic.Text("WILDCARD") == "BLOCK" }

// Audience says which subscriptions are given the publications on one topic string.
type Audience struct {
	levels []string
	// literal is how many levels a subscription must spell out: those of the nearest topic object
	// at or above the string that has WILDCARD(BLOCK).
	literal int
}

// AudienceOf is given the means to find the topic object that has a string, if there is one.
func AudienceOf(topic string, topicAt func(string) *object.Def) Audience {
	a := Audience{levels: strings.Split(topic, "/")}
	for at := topic; at != "" && a.literal == 0; at = at[:max(strings.LastIndexByte(at, '/'), 0)] {
		if def := topicAt(at); def != nil && blocksWildcards(def) {
			a.literal = strings.Count(at, "/") + 1
		}
	}
	return a
}

// Has reports whether a subscription to pattern is among them.
func (a Audience) Has(pattern string) bool { return a.has(strings.Split(pattern, "/")) }

func (a Audience) has(pattern []string) bool {
	return !slices.ContainsFunc(pattern[:min(a.literal, len(pattern))], isWildcard) && matchTopic(pattern, a.levels)
}

func isWildcard(level string) bool { return level == "#" || level == "+" }

// Routes lists those of a publication by that session and client, sorted by queue.
func (c *Catalog) Routes(topic string, session uint64, clientID string) ([]Route, error) {
	if err := c.CheckTopic(topic); err != nil {
		return nil, err
	}
	if d := c.DisabledBy(topic, "PUB"); d != nil {
		return nil, reason.PutInhibited.Errorf("publishing on '%s' is disabled; allow it with ALTER TOPIC('%s') PUB(ENABLED)", topic, d.Name)
	}
	audience, temporary := Audience{levels: strings.Split(topic, "/")}, IsDynamicName(topic)
	if c.blocking > 0 {
		audience = AudienceOf(topic, c.TopicAt)
	}
	candidates := c.subscriptions.candidates(audience.levels)
	routes := make([]Route, 0, len(candidates))
	for _, q := range candidates {
		s := q.Subscriber
		own := s.Session == session || s.ClientID != "" && s.ClientID == clientID
		// A wildcard does not reach into another connection's temporary topic.
		hidden := temporary && s.Topic != topic
		if q.deleted || s.NoLocal && own || hidden || !audience.has(s.levels) {
			continue
		}
		route, err := Route{Queue: q}, s.err
		if s.Destination != "" && err == nil {
			route, err = c.RouteTo(s.DestinationQMgr, s.Destination)
		}
		if err != nil {
			return nil, reason.Of(err).Errorf("%v cannot take publications: %w", q, err)
		}
		route.Filter = s.Filter
		routes = append(routes, route)
	}
	slices.SortFunc(routes, func(a, b Route) int {
		if a.Queue != b.Queue {
			return cmp.Compare(a.Queue.Def.ID, b.Queue.Def.ID)
		}
		return cmp.Or(strings.Compare(a.Remote.QMgr, b.Remote.QMgr), strings.Compare(a.Remote.Queue, b.Remote.Queue))
	})
	return routes, nil
}
