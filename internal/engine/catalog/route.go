package catalog

import (
	"math"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/model/selector"
	"github.com/keelq/keelq/internal/storage/state"
)

// Route is one queue that a message goes to, if it passes the filter.
type Route struct {
	Queue  *Queue
	Filter *selector.Selector
	// Remote is where it goes from there, if that is a transmission queue.
	Remote Destination
	Via    Via
}

// Via is what the aliases and remote queues before a queue have to say about a put.
// The zero value stands for none.
type Via struct {
	policy PutPolicy
	any    bool
}

// ViaOf refuses a path on which puts are disabled.
func ViaOf(path []*object.Def) (v Via, err error) {
	for _, def := range path {
		policy := ReadPutPolicy(def)
		if policy.PutInhibited {
			return v, PutInhibited(def)
		}
		v = Via{v.Before(policy), true}
	}
	return v, nil
}

// Before returns the policy of the whole path: the first object's defaults, and the shortest life.
func (v Via) Before(last PutPolicy) PutPolicy {
	if !v.any {
		return last
	}
	v.policy.MaxLife = state.Earlier(v.policy.MaxLife, last.MaxLife)
	return v.policy
}

// Policy is that of a put by this route.
func (r *Route) Policy() PutPolicy { return r.Via.Before(r.Queue.PutPolicy) }

// RouteTo finds the queue, here or on the way to another queue manager, that the queue manager's own puts to name go to.
func (c *Catalog) RouteTo(qmgr, name string) (r Route, err error) {
	t, err := c.ResolveAt(qmgr, name)
	switch r.Queue, r.Remote = t.Queue, t.Remote; {
	case err != nil:
	case t.Queue == nil:
		err = reason.ObjectTypeError.Errorf("%s is not a local or remote queue, or an alias of one", name)
	case !t.Remote.IsZero():
		r.Via, err = ViaOf(t.Path)
	}
	return r, err
}

// Streams lists the routes of the copies that a queue's STREAMQ asks for.
func (c *Catalog) Streams(from *Queue) ([]Route, error) {
	if s := from.streams; s == nil || s.generation != c.generation || s.name != from.StreamQueue {
		routes, err := c.findStreams(from.StreamQueue)
		from.streams = &streams{c.generation, from.StreamQueue, routes, err}
	}
	return from.streams.routes, from.streams.err
}

// streams are the routes to name, as of generation.
type streams struct {
	generation uint64
	name       string
	routes     []Route
	err        error
}

// noSession is the publisher of copies, which are no subscriber's own.
const noSession = math.MaxUint64

func (c *Catalog) findStreams(name string) (routes []Route, err error) {
	t, err := c.Resolve(name)
	if err != nil {
		return nil, err
	} else if t.Model != nil {
		return nil, reason.ObjectTypeError.Errorf("%s is a model queue, which holds no messages; name a local, alias or remote queue", name)
	}
	via, err := ViaOf(t.Path)
	if err != nil {
		return nil, err
	} else if t.Queue != nil {
		return []Route{{Queue: t.Queue, Remote: t.Remote, Via: via}}, nil
	}
	routes, err = c.Routes(t.Topic, noSession, "")
	for i := range routes {
		routes[i].Via = Via{via.Before(routes[i].Via.policy), true}
	}
	return routes, err
}

// TakesCopies refuses a route by which a streaming queue's copy would have to be copied again,
// or would lie on a transmission queue with nowhere to go.
func (r *Route) TakesCopies() error {
	switch q := r.Queue; {
	case q.Transmits && r.Remote.IsZero():
		return reason.ObjectTypeError.Errorf("%v is a transmission queue; stream to a QREMOTE instead", q)
	case q.StreamQueue != "":
		return reason.ObjectTypeError.Errorf("%v has a STREAMQ of its own, and a copy is never copied again; for several copies, stream to an alias of a topic", q)
	}
	return nil
}

// IsStreamedTo reports whether some queue or model has that name as its STREAMQ.
func (c *Catalog) IsStreamedTo(name string) bool { return c.streamNames[name] > 0 }

func (c *Catalog) isRemote(name string) bool {
	t, _ := c.Resolve(name)
	return !t.Remote.IsZero()
}

// RouteFault says why the messages that a definition sends on would not get there, whatever room there is.
func (c *Catalog) RouteFault(def *object.Def) (err error) {
	var t Target
	switch q := c.queues[def.ID]; {
	case def.Kind == object.QMgr && c.isRemote(c.Limits.DeadLetterQueue):
		_, err = c.DeadLetterQueue()
	case def.Kind == object.QMgr && c.Limits.DefaultXmitQ != "":
		err = c.transmitByDefault(&t, Destination{QMgr: "other queue managers"})
	case def.Kind == object.QRemote && c.IsSelf(def.Text("RQMNAME")): // an alias of this queue manager, or a reply alias
	case def.Kind == object.QRemote && def.Text("RNAME") == "":
		err = c.leave(&t, Destination{QMgr: def.Name})
	case def.Kind == object.QRemote:
		err = c.followRemote(&t, def)
	case q == nil:
	case q.Subscriber != nil && q.Subscriber.Destination != "" && def.Name != object.DefaultSub:
		_, err = c.RouteTo(q.Subscriber.DestinationQMgr, q.Subscriber.Destination)
	case q.StreamQueue != "" && def.Name != object.DefaultLocalQueue:
		var routes []Route
		routes, err = c.Streams(q)
		for i := 0; i < len(routes) && err == nil; i++ {
			err = routes[i].TakesCopies()
		}
	}
	return err
}
