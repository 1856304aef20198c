package server

import (
	"context"
	"slices"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/frontend/amqp/frame"
	"github.com/keelq/keelq/internal/model/address"
	"github.com/keelq/keelq/internal/model/codec"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
)

// nodeKind is what a client has said about an address.
type nodeKind uint8

const (
	anyNode nodeKind = iota
	queueNode
	topicNode
)

func kindOf(capabilities []symbol) nodeKind {
	switch has := func(s symbol) bool { return slices.Contains(capabilities, s) }; {
	case has("topic") || has("temporary-topic"):
		return topicNode
	case has("queue") || has("temporary-queue"):
		return queueNode
	}
	return anyNode
}

// kindOfDestination reads what JMS says about a message's own address.
func kindOfDestination(msg *message.Message) nodeKind {
	switch topic, stated := msg.JMSTopic(message.JMSToAnnotation); {
	case topic:
		return topicNode
	case stated:
		return queueNode
	}
	return anyNode
}

// node is the address of a queue or a topic, as the client wrote it.
type node struct {
	name  string
	topic bool
}

// resolve needs no turn. The queue manager refuses a bad address when it is opened.
func (c *conn) resolve(text string, kind nodeKind) node {
	m := c.server.manager
	if kind == topicNode {
		return node{text, true}
	}
	if address.IsTopicURI(text) {
		a, _ := m.Address(text)
		return node{text, a.Topic}
	}
	d := m.Object(object.Topic, text)
	return node{text, kind == anyNode && d != nil && engine.IsTemporary(d)}
}

// openProducer needs no turn.
func (c *conn) openProducer(ctx context.Context, n node) (*engine.Producer, error) {
	if n.topic {
		return c.engine.OpenPublisher(n.name)
	}
	return c.engine.OpenProducer(ctx, n.name)
}

// destination is where the anonymous relay sends msg. It needs no turn.
func (c *conn) destination(msg *message.Message) (node, error) {
	to := msg.To()
	if to == "" {
		return node{}, reason.UnknownObject.Errorf("neither the link nor the message has an address; set the message's 'to' property")
	}
	return c.resolve(to, kindOfDestination(msg)), nil
}

// createDynamic makes the temporary queue or topic that ends with the link.
func (l *link) createDynamic(kind nodeKind, properties codec.Map) (n node, err error) {
	if !wellFormedNodeProperties(properties) {
		return n, reason.OptionsError.Errorf("the dynamic-node-properties of link %q are malformed; give lifetime-policy as a described list, and supported-dist-modes as symbols", l.name)
	}
	if err := l.checkLifetime(properties); err != nil {
		return n, err
	}
	if n.topic = kind == topicNode; n.topic {
		n.name, err = l.conn.engine.CreateTemporaryTopic()
	} else {
		n.name, err = l.conn.engine.CreateTemporaryQueue()
	}
	l.dynamic = n.name
	return n, err
}

func wellFormedNodeProperties(properties codec.Map) bool {
	switch properties.Get("lifetime-policy").(type) {
	case nil, codec.Described:
	default:
		return false
	}
	switch modes := properties.Get("supported-dist-modes").(type) {
	case nil, symbol:
		return true
	case codec.Array:
		return modes.Kind == codec.KindSymbol
	}
	return false
}

// lockedIfTemporary tells another connection's temporary node from a lack of rights.
func (c *conn) lockedIfTemporary(n node, err error) error {
	if reason.Of(err) != reason.NotAuthorized {
		return err
	}
	kind := object.QLocal
	if n.topic {
		kind = object.Topic
	}
	e := amqpError(err)
	if d := c.server.manager.Object(kind, n.name); d != nil && engine.IsTemporary(d) {
		e.Condition = frame.ResourceLocked
	}
	return e
}

// addressOf is the address to answer with: the client's own, unless that was a
// model's, and opened is the queue that was made from it.
func (c *conn) addressOf(asked string, n node, opened func() string) string {
	a, _ := c.server.manager.Address(n.name) // it has been opened
	if d := c.server.manager.Object(object.QLocal, a.Name); d != nil && d.Kind == object.QModel {
		return opened()
	}
	return asked
}
