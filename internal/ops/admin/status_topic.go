package admin

import (
	"maps"
	"slices"
	"strings"

	"github.com/keelq/keelq/internal/engine/catalog"
	"github.com/keelq/keelq/internal/model/auth"
	"github.com/keelq/keelq/internal/model/object"
)

// topicTree is the topic strings that something names, with all those above them.
type topicTree struct {
	nodes map[string]*topicNode
	wild  []*object.Def // the subscriptions that have a wildcard
}

type topicNode struct {
	tree       *topicTree
	topic      string
	admin      *object.Def
	subs       []*object.Def // to exactly this string
	publishers []uint64      // their connections
}

func parentTopic(topic string) string { return topic[:max(strings.LastIndexByte(topic, '/'), 0)] }

func (t *topicTree) node(topic string) *topicNode {
	for at := topic; t.nodes[at] == nil; at = parentTopic(at) {
		t.nodes[at] = &topicNode{tree: t, topic: at}
	}
	return t.nodes[topic]
}

func (a Reports) topicTree() *topicTree {
	t := &topicTree{nodes: map[string]*topicNode{}}
	for _, def := range a.m.Objects(object.Topic) {
		if topic := def.Text("TOPICSTR"); topic != "" || def.Name == object.BaseTopic {
			t.node(topic).admin = def
		}
	}
	for _, def := range a.m.Objects(object.Sub) {
		topic := def.Text("TOPICSTR")
		levels := strings.Split(topic, "/")
		if i := slices.IndexFunc(levels, func(level string) bool { return level == "#" || level == "+" }); i >= 0 {
			t.node(strings.Join(levels[:i], "/"))
			t.wild = append(t.wild, def)
		} else if topic != "" { // the template has none
			n := t.node(topic)
			n.subs = append(n.subs, def)
		}
	}
	for _, c := range a.view().Connections() {
		for _, h := range c.Handles {
			if h.Output && h.Object == 0 {
				n := t.node(h.Name)
				n.publishers = append(n.publishers, c.ID)
			}
		}
	}
	return t
}

// subscriptions are those that are given its publications.
func (n *topicNode) subscriptions() []*object.Def {
	subs, audience := slices.Clone(n.subs), catalog.AudienceOf(n.topic, func(at string) *object.Def { return n.tree.nodes[at].admin })
	for _, def := range n.tree.wild {
		if audience.Has(def.Text("TOPICSTR")) {
			subs = append(subs, def)
		}
	}
	return subs
}

// inherited is PUB or SUB, from the nearest topic object that sets it.
func (n *topicNode) inherited(attr string) string {
	for ; n.admin == nil || n.admin.Text(attr) == "ASPARENT"; n = n.tree.nodes[parentTopic(n.topic)] {
		if n.topic == "" {
			return "ENABLED"
		}
	}
	return n.admin.Text(attr)
}

var topicColumns = columns[*topicNode]{
	textColumn("ADMIN", "The topic object that has this string, if there is one", func(n *topicNode) string {
		if n.admin == nil {
			return ""
		}
		return n.admin.Name
	}),
	textColumn("PUB", "ENABLED or DISABLED, after the topic objects above it", func(n *topicNode) string { return n.inherited("PUB") }),
	textColumn("SUB", "Likewise", func(n *topicNode) string { return n.inherited("SUB") }),
	numberColumn("PUBCOUNT", "Handles open for publishing on it", func(n *topicNode) int { return len(n.publishers) }),
	numberColumn("SUBCOUNT", "Subscriptions that are given its publications", func(n *topicNode) int { return len(n.subscriptions()) }),
	textColumn("RETAINED", "Always NO", func(*topicNode) string { return "NO" }),
}

var (
	publisherColumns  = columns[uint64]{textColumn("ACTCONN", "With TYPE(PUB): the publisher's connection", hexID)}
	subscriberColumns = slices.DeleteFunc(slices.Clone(subColumns), func(c column[*queueRow]) bool {
		return !slices.Contains([]string{"DURABLE", "LMSGDATE", "LMSGTIME", "NUMMSGS", "SUBID", "SUBUSER"}, c.Name)
	})
	pubSubColumns = columns[*topicTree]{
		textColumn("STATUS", "Always ACTIVE", func(*topicTree) string { return "ACTIVE" }),
		numberColumn("SUBCOUNT", "Subscriptions", func(t *topicTree) int {
			count := len(t.wild)
			for _, n := range t.nodes {
				count += len(n.subs)
			}
			return count
		}),
		numberColumn("TPCOUNT", "Topic strings that DISPLAY TPSTATUS has", func(t *topicTree) int { return len(t.nodes) }),
	}
)

// The fields of TopicStatus, TopicPublishers, TopicSubscribers and PubSub.
var (
	TopicStatusFields     = topicColumns.fields()
	TopicPublisherFields  = publisherColumns.fields()
	TopicSubscriberFields = subscriberColumns.fields()
	PubSubFields          = pubSubColumns.fields()
)

// listTopics takes q's name as a topic string, in which # and + are wildcards.
func (a Reports) listTopics(q Query, fields Fields, need auth.Need, fill func(*listing, *topicNode)) ([]Object, error) {
	return a.list(q, fields, need, func(l *listing) error {
		t := a.topicTree()
		if t.nodes[q.Name] != nil || !strings.ContainsAny(q.Name, "#+") {
			if err := a.require(auth.OnTopicString(auth.Display, q.Name)); err != nil {
				return err
			}
		}
		for _, topic := range slices.Sorted(maps.Keys(t.nodes)) {
			if catalog.MatchTopic(q.Name, topic) && a.allows(auth.OnTopicString(auth.Display, topic)) {
				fill(l, t.nodes[topic])
			}
		}
		return nil
	})
}

// TopicStatus has a row for each topic string that a topic object, a subscription or a publisher names, or that is above one.
func (a Reports) TopicStatus(q Query) ([]Object, error) {
	return a.listTopics(q, TopicStatusFields, operationNeeds[OpConnect], func(l *listing, n *topicNode) {
		l.add(Object{Type: "TOPICSTR", Name: n.topic}, topicColumns.of(n))
	})
}

// TopicPublishers has a row for each handle that is open on those strings, for whoever may list connections.
func (a Reports) TopicPublishers(q Query) ([]Object, error) {
	return a.listTopics(q, TopicPublisherFields, auth.OnQMgr(auth.Display), func(l *listing, n *topicNode) {
		for _, id := range n.publishers {
			l.add(Object{Type: "TOPICSTR", Name: n.topic}, publisherColumns.of(id))
		}
	})
}

// TopicSubscribers has a row for each of their subscriptions.
func (a Reports) TopicSubscribers(q Query) ([]Object, error) {
	return a.listTopics(q, TopicSubscriberFields, operationNeeds[OpConnect], func(l *listing, n *topicNode) {
		for _, def := range n.subscriptions() {
			if queue, exists := a.view().Queue(def.ID); exists && a.sees(def) {
				l.add(Object{Type: "TOPICSTR", Name: n.topic}, subscriberColumns.of(&queueRow{Queue: queue}))
			}
		}
	})
}

// PubSub describes publish and subscribe as a whole, in one row.
func (a Reports) PubSub(q Query) ([]Object, error) {
	return a.list(q, PubSubFields, operationNeeds[OpStatus], func(l *listing) error {
		l.add(Object{Type: "LOCAL", Name: a.Name()}, pubSubColumns.of(a.topicTree()))
		return nil
	})
}
