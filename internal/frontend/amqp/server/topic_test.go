package server

import (
	"slices"
	"testing"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/frontend/amqp/frame"
	"github.com/keelq/keelq/internal/model/codec"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
)

func topic(name string, capabilities ...symbol) *frame.Source {
	return &frame.Source{Address: name, Capabilities: append(capabilities, "topic")}
}

func durable(name string, capabilities ...symbol) *frame.Source {
	s := topic(name, capabilities...)
	s.Durable, s.ExpiryPolicy, s.DistributionMode = frame.DurableUnsettledState, frame.ExpiryNever, frame.DistributionCopy
	return s
}

func TestAddressesOfTopics(t *testing.T) {
	r := newRig(t)
	p := r.peer()
	all := p.consumerOf("", &frame.Source{Address: "topic://news/#"})
	others := topic("news/+")
	others.Filters = []frame.Filter{frame.NoLocalFilter()}
	notMine := p.consumerOf("", others)

	p.put(p.producer("topic://news/a"), "prefix")
	p.put(p.producerTo(&frame.Target{Address: "news/b", Capabilities: []symbol{"topic"}}), "capability")
	p.put(p.producer("news/c"), "a queue")
	relayed := message.Fields{Body: []byte("relayed"), To: "news/d", Annotations: map[string]any{"x-opt-jms-dest": int8(1)}}
	p.call(p.transfer(p.producer(""), encoded(relayed), nil), frame.Accepted)
	stranger := r.peerWith(&frame.Open{ContainerID: "other"})
	stranger.put(stranger.producer("topic://news/e"), "theirs")

	p.drain(all, 9, "prefix", "capability", "relayed", "theirs")
	p.drain(notMine, 9, "theirs")
	r.holds("news/c", "a queue")
}

func TestDurableSubscription(t *testing.T) {
	r := newRig(t)
	p := r.peer()
	p.leave(p.consumerOf("sub", durable("t")), false)
	p.put(p.producer("topic://t"), "a")
	p.close()
	r.powerCut()

	p = r.peer()
	from := p.consumerOf("sub", durable("t"))
	p.drain(from, 9, "a")
	twin := r.peer()
	twin.refusedLink(&frame.Attach{Name: "sub", Role: frame.Receiver, Source: durable("u")}, frame.ResourceLocked, reason.SubscriptionInUse)
	twin.is(twin.detach(twin.consumerOf("sub", nil), true), frame.ResourceLocked, reason.SubscriptionInUse)
	p.leave(from, false)

	// A link with no source resumes it.
	from = p.consumerOf("sub", nil)
	p.drain(from, 9, "a")
	p.leave(from, false)

	// Another topic replaces it, with its messages, only for JMS.
	p.refusedLink(&frame.Attach{Name: "sub", Role: frame.Receiver, Source: durable("u")}, frame.ResourceLocked, reason.SubscriptionInUse)
	jms := r.peerWith(&frame.Open{ContainerID: "peer", Properties: qpidJMS.Properties})
	from = jms.consumerOf("sub", durable("u"))
	jms.drain(from, 9)
	jms.leave(from, false)

	lookup := p.attach(&frame.Attach{Name: "sub", Role: frame.Receiver})
	if s := lookup.Source; s == nil || s.Address != "u" || p.detach(lookup.Handle, true) != nil {
		t.Fatalf("got %+v, and it could not be deleted", s)
	}
	p.refusedLink(&frame.Attach{Name: "sub", Role: frame.Receiver}, frame.NotFound, reason.NoSubscription)
}

func TestSharedSubscriptions(t *testing.T) {
	r := newRig(t)
	p, q := r.peer(), r.peerWith(&frame.Open{ContainerID: "other"})
	first := p.consumerOf("s|global", durable("t", capShared, capGlobal))
	second := q.consumerOf("s|global2", durable("t", capShared, capGlobal))
	volatile := p.consumerOf("s|global-volatile1", topic("t", capShared, capGlobal))
	ownClient := q.consumerOf("s", durable("t", capShared))
	p.put(p.producer("topic://t"), "a", "b")
	p.drain(first, 1, "a")
	q.drain(second, 9, "b")
	p.drain(volatile, 9, "a", "b")
	q.drain(ownClient, 9, "a", "b")

	subscriptions := func() (names []string) {
		for _, d := range r.Objects(object.Sub) {
			if d.Text("TOPICSTR") == "t" {
				names = append(names, d.Name)
			}
		}
		return names
	}
	p.leave(volatile, true)
	q.leave(ownClient, true)
	p.leave(first, false)
	q.leave(second, false)
	if left := subscriptions(); !slices.Equal(left, []string{"s"}) {
		t.Fatalf("subscriptions: %v", left)
	}
	p.leave(p.attach(&frame.Attach{Name: "s|global", Role: frame.Receiver, DesiredCapabilities: []symbol{capShared, capGlobal}}).Handle, true)
	if left := subscriptions(); len(left) != 0 {
		t.Fatalf("subscriptions: %v", left)
	}
}

func TestTemporaryNodeEndsWithItsLink(t *testing.T) {
	for _, capability := range []symbol{"temporary-queue", "temporary-topic"} {
		r := newRig(t)
		p, other := r.peer(), r.peer()
		made := p.attach(&frame.Attach{Target: &frame.Target{Dynamic: true, Capabilities: []symbol{capability}}})
		next[*frame.Flow](p)
		source := &frame.Source{Address: made.Target.Address, Capabilities: []symbol{capability}}
		p.leave(p.consumerOf("", source), true)
		from := p.consumerOf("", source)
		other.put(other.producer(source.Address), "a")
		p.put(made.Handle, "b")
		p.drain(from, 9, "a", "b")
		other.refusedLink(&frame.Attach{Role: frame.Receiver, Source: source}, frame.ResourceLocked, reason.NotAuthorized)
		p.leave(made.Handle, true)
		other.refusedLink(&frame.Attach{Target: &frame.Target{Address: source.Address}}, frame.NotFound, reason.UnknownObject)
	}
}

func TestMalformedNodePropertiesAreRefused(t *testing.T) {
	p := newRig(t).peer()
	for _, key := range []symbol{"lifetime-policy", "supported-dist-modes"} {
		target := &frame.Target{Dynamic: true, DynamicNodeProperties: codec.Map{pair(key, "text")}}
		p.refusedLink(&frame.Attach{Target: target}, frame.InvalidField, reason.OptionsError)
	}
}

func TestAcceptanceMayCrossTheEndOfATemporaryQueue(t *testing.T) {
	p := newRig(t).peer()
	subscriber := p.consumerOf("", topic("t"))
	p.put(p.producer("topic://t"), "a")
	id := p.drain(subscriber, 1, "a")[0]
	p.write(settling(id, id, accepted), &frame.Detach{Handle: subscriber, Closed: true})
	next[*frame.Detach](p)

	made := p.attach(&frame.Attach{Target: &frame.Target{Dynamic: true}})
	p.put(made.Handle, "b")
	id = p.drain(p.consumer(made.Target.Address, 0), 1, "b")[0]
	p.leave(made.Handle, true)
	p.write(settling(id, id, accepted))
	p.close()
}
