// Package catalog knows what is defined: it parses definitions into settings, resolves
// names, routes publications, and says whether a queue can be used. It does no I/O
// and reads no clock.
package catalog

import (
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/chlauth"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/state"
)

// Catalog follows the definitions in a state, which it only reads.
type Catalog struct {
	// Name is the queue manager's.
	Name   string
	Limits Limits
	// Rules may be read without the lock.
	Rules chlauth.Index

	state      *state.State
	queues     map[object.ID]*Queue
	damaged    map[object.ID]*Queue
	generation uint64

	// These spare every question a look at all objects. Only index and unindex change them.
	byKind        map[object.Kind]map[object.ID]*object.Def
	topics        map[string][]*object.Def // by topic string; "" has the base topic alone
	blocking      int                      // how many of those have WILDCARD(BLOCK)
	subscriptions topicTree
	backoutNames  map[string]int // how many queues have each BOQNAME
	streamNames   nameCounts     // of STREAMQ
	remoteNames   nameCounts     // how often definitions give each name to what is elsewhere, or leads there
	backouts      backoutQueues
	windowIDs     int64
	xmitQs        int
}

// Limits are the queue manager's own attributes, parsed.
type Limits struct {
	MaxBody            int64
	MaxUncommitted     int
	MaxHandles         int
	DeadLetterQueue    string
	DefaultXmitQ       string
	MaxHops            int
	DepthEvents        bool
	TransactionTimeout time.Duration

	Statistics, Monitoring Switch
	StatisticsInterval     time.Duration
}

func readLimits(d *object.Def) Limits {
	return Limits{
		MaxBody: d.Int("MAXMSGL"), MaxUncommitted: int(d.Int("MAXUMSGS")), MaxHandles: int(d.Int("MAXHANDS")),
		DeadLetterQueue: d.Text("DEADQ"), DepthEvents: d.Text("PERFMEV") == "ENABLED",
		DefaultXmitQ: d.Text("DEFXMITQ"), MaxHops: int(d.Int("MAXHOPS")),
		TransactionTimeout: time.Duration(max(d.Int("UOWTIMEOUT"), 0)) * time.Second,
		Statistics:         readSwitch(d, "STATQ"), Monitoring: readSwitch(d, "MONQ"), StatisticsInterval: time.Duration(d.Int("STATINT")) * time.Second,
	}
}

// New returns an empty catalog, which must be told of each of the state's definitions.
func New(name string, s *state.State) *Catalog {
	return &Catalog{
		Name: name, state: s, queues: map[object.ID]*Queue{}, damaged: map[object.ID]*Queue{},
		byKind: map[object.Kind]map[object.ID]*object.Def{}, topics: map[string][]*object.Def{}, backoutNames: map[string]int{},
		remoteNames: nameCounts{}, streamNames: nameCounts{},
	}
}

// IsTemporary reports whether the object is one that is never logged.
func IsTemporary(d *object.Def) bool { return d.ID&record.Temporary != 0 }

// Defined follows the applying of a definition. It returns the object's queue, if it has one.
func (c *Catalog) Defined(def *object.Def) *Queue {
	if def.Kind != object.QLocal || !IsTemporary(def) {
		c.generation++
	}
	c.unindex(c.byKind[def.Kind][def.ID])
	q := c.queues[def.ID]
	switch def.Kind {
	case object.QMgr:
		c.Limits = readLimits(def)
	case object.QLocal, object.Sub:
		if q == nil {
			q = &Queue{Queue: c.state.Object(def.ID).Queue}
			c.queues[def.ID] = q
		}
		q.Def, q.Settings = def, readSettings(def)
		if def.Kind == object.Sub {
			q.Subscriber, _ = ReadSubscriber(def) // the error is kept, and fails publications
		}
	}
	c.index(def)
	c.Rules.Define(def)
	return q
}

// Deleted follows the applying of a deletion.
func (c *Catalog) Deleted(id object.ID) {
	q := c.queues[id]
	if q == nil || q.Subscriber != nil || !q.Temporary() {
		c.generation++
	}
	c.Rules.Delete(id)
	for _, defs := range c.byKind {
		c.unindex(defs[id])
	}
	if q != nil {
		q.deleted = true
		c.SetDamage(q, nil)
	}
	delete(c.queues, id)
}

func (c *Catalog) index(def *object.Def) {
	if c.byKind[def.Kind] == nil {
		c.byKind[def.Kind] = map[object.ID]*object.Def{}
	}
	c.byKind[def.Kind][def.ID] = def
	c.countRoutes(def, 1)
	if topic, ok := placeOf(def); ok {
		if c.topics[topic] = append(c.topics[topic], def); blocksWildcards(def) {
			c.blocking++
		}
	}
	if q := c.queues[def.ID]; q != nil {
		c.windowIDs += q.WindowIDs
		if c.backoutNames[q.BackoutQueue]++; q.Subscriber != nil {
			c.subscriptions.add(q)
		}
	}
}

// unindex undoes index, while the queue still has that definition's settings. def may be nil.
func (c *Catalog) unindex(def *object.Def) {
	if def == nil {
		return
	}
	delete(c.byKind[def.Kind], def.ID)
	c.countRoutes(def, -1)
	if topic, ok := placeOf(def); ok {
		if c.topics[topic] = slices.DeleteFunc(c.topics[topic], func(d *object.Def) bool { return d == def }); len(c.topics[topic]) == 0 {
			delete(c.topics, topic)
		}
		if blocksWildcards(def) {
			c.blocking--
		}
	}
	if q := c.queues[def.ID]; q != nil {
		c.windowIDs -= q.WindowIDs
		if c.backoutNames[q.BackoutQueue]--; c.backoutNames[q.BackoutQueue] == 0 {
			delete(c.backoutNames, q.BackoutQueue)
		}
		if q.Subscriber != nil {
			c.subscriptions.remove(q)
		}
	}
}

// SetDeleting takes a queue out of use while its deletion is being logged.
func (c *Catalog) SetDeleting(q *Queue, deleting bool) {
	q.deleted = deleting
	c.generation++
}

// SetDamage takes a queue out of use with that error, or with nil puts it back.
func (c *Catalog) SetDamage(q *Queue, damage error) {
	if q.damage = damage; damage != nil {
		c.damaged[q.Def.ID] = q
	} else {
		delete(c.damaged, q.Def.ID)
	}
}

// Generation counts the changes of definitions that can alter a route or a right.
func (c *Catalog) Generation() uint64 { return c.generation }

// Queue returns nil unless the object holds messages.
func (c *Catalog) Queue(id object.ID) *Queue { return c.queues[id] }

// Queues yields the local queues and subscriptions, in no order.
func (c *Catalog) Queues() iter.Seq[*Queue] { return maps.Values(c.queues) }

// Defs yields the definitions of one kind, in no order.
func (c *Catalog) Defs(kind object.Kind) iter.Seq[*object.Def] { return maps.Values(c.byKind[kind]) }

// WindowIDs is the most that all duplicate windows together may hold.
func (c *Catalog) WindowIDs() int64 { return c.windowIDs }

// FullWait is for how long a queue holds senders when it is full.
func (c *Catalog) FullWait(id object.ID) time.Duration {
	if q := c.queues[id]; q != nil {
		return q.FullWait
	}
	return 0
}

// Count is the number of queues, and of those that are damaged.
func (c *Catalog) Count() (queues, damaged int) { return len(c.queues), len(c.damaged) }

func (c *Catalog) Damaged() iter.Seq[*Queue] { return maps.Values(c.damaged) }

// DamagedNames is sorted.
func (c *Catalog) DamagedNames() (names []string) {
	for _, q := range c.damaged {
		names = append(names, q.Def.Name)
	}
	slices.Sort(names)
	return names
}

// Def returns the definition with that name among all kinds that share kind's names, or nil.
func (c *Catalog) Def(kind object.Kind, name string) *object.Def {
	if o := c.state.Lookup(kind, name); o != nil {
		return o.Def
	}
	return nil
}

// DefOf returns the definition with that id, or nil.
func (c *Catalog) DefOf(id object.ID) *object.Def {
	if o := c.state.Object(id); o != nil {
		return o.Def
	}
	return nil
}

// Find is Def for an object that must be of that very kind.
func (c *Catalog) Find(kind object.Kind, name string) (*object.Def, error) {
	if def := c.Def(kind, name); def != nil && def.Kind == kind {
		return def, nil
	}
	return nil, reason.UnknownObject.Errorf("%v %s does not exist on %s; check the name and its case", kind, name, c.Name)
}
