package dispatch

import (
	"cmp"
	"iter"
	"maps"
	"slices"

	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/model/selector"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/segment"
)

// Options say which messages a Consumer wants, and how.
type Options struct {
	// Browse shows each available message once, held back or not, and leaves it there.
	Browse bool
	// Delayed also offers, after all others, those whose delivery time has not come. Nor
	// does it wait for one that has failed.
	Delayed bool
	// Existing refuses a queue that is not there yet, as Browse does.
	Existing bool
	// FromModel lets the name be a model's. The caller must pass on the new queue's Name.
	FromModel bool
	// Exclusive keeps other getters off the queue.
	Exclusive bool
	// Unseen says that each message is removed before any application sees it, so none is slowed.
	Unseen bool
	// Apart says that the session's other consumers serve other applications, so that a
	// suspect which this one holds does not keep messages from them.
	Apart bool
	// Name, if not empty, lets the same client take the consumer over from another connection.
	Name string
	// Default, if not nil, is the outcome of deliveries that are rolled back or never
	// settled, in place of a failure.
	Default *Outcome

	MessageID, CorrelationID string // in any of their spellings
	Selector                 *selector.Selector
	Handle                   MessageHandle

	// Affinity lets consumers that follow each other, as in one transaction, share
	// their message groups. It must be comparable.
	Affinity any
	// Notify is called once after each Poll that found nothing, when another is
	// worth trying. Leave it nil to use Await or Receive.
	Notify func()
}

// Client is what one connection has been handed. Its zero value is ready for use.
type Client struct {
	// Who is what the log says of it.
	Who *record.Who

	consumers map[*Consumer]struct{}
	held      map[*Delivery]struct{} // outside transactions
	trial     trial
}

// Consumer is one getter's or browser's place on a queue.
type Consumer struct {
	// Owner is for whoever has opened it.
	Owner   any
	Queue   *Queue
	Options Options

	client  *Client
	queueID object.ID // for use without the lock
	ids     wantedIDs

	trial     *trial // the client's, or ownTrial
	ownTrial  trial
	unsettled int

	index  int // among the queue's consumers
	closed bool
	groups map[*messageGroup]struct{}
	// pauseWait is nil unless its next message is slowed.
	pauseWait *pauseWait
	place
	hasTurn bool // it has been woken for a message, and has not looked yet
	search
}

// Open makes c, which must be new, one of the queue's consumers. Notify must not be nil.
func (cl *Client) Open(c *Consumer, q *Queue, options Options) {
	c.client, c.Queue, c.queueID, c.Options, c.ids = cl, q, q.Def.ID, options, idsWantedBy(&options)
	if c.trial = &cl.trial; options.Apart {
		c.trial = &c.ownTrial
	}
	if options.Affinity == nil {
		c.Options.Affinity = c
	}
	if cl.consumers == nil {
		cl.consumers, cl.held = map[*Consumer]struct{}{}, map[*Delivery]struct{}{}
	}
	c.index, q.consumers, c.returnsRead = len(q.consumers), append(q.consumers, c), q.returns.last
	cl.consumers[c] = struct{}{}
	c.count(1)
	c.enrol()
}

func (c *Consumer) count(n int) {
	q := c.Queue
	if !c.Options.Browse {
		q.getters += n
	}
	if c.Shows() {
		q.showing += n
	}
	if c.Options.Exclusive {
		q.exclusive += n
	}
	if c.Options.Selector != nil {
		q.selecting += n
	}
	tellChanged(q)
}

// Consumers yields those that are open.
func (cl *Client) Consumers() iter.Seq[*Consumer] { return maps.Keys(cl.consumers) }

// Held yields the deliveries that the client has outside transactions.
func (cl *Client) Held() iter.Seq[*Delivery] { return maps.Keys(cl.held) }

// TakeHeld returns them all, for the caller to Abandon.
func (cl *Client) TakeHeld() []*Delivery {
	all := slices.AppendSeq(make([]*Delivery, 0, len(cl.held)), cl.Held())
	clear(cl.held)
	return all
}

// Count is the number of open consumers, and of deliveries outside transactions.
func (cl *Client) Count() (consumers, held int) { return len(cl.consumers), len(cl.held) }

// Close leaves the consumer's deliveries with its client, still to be settled.
func (c *Consumer) Close() {
	q := c.Queue
	c.closed = true
	c.EndPause()
	c.Pause()
	last := len(q.consumers) - 1
	q.consumers[c.index], q.consumers[last].index = q.consumers[last], c.index
	q.consumers = slices.Delete(q.consumers, last, last+1)
	delete(c.client.consumers, c)
	if c.count(-1); q.getters == 0 {
		q.returns = returns{last: q.returns.last}
	}
	c.withdraw()
	c.releaseGroups()
	q.watchIdle()
}

func (c *Consumer) Closed() bool { return c.closed }

// choosy consumers may turn a message down, so they cannot stand in for others.
func (c *Consumer) choosy() bool { return c.Options.Browse || c.Filters() || len(c.refused) > 0 }

// nameTheMessage reports whether they do, so that neither message groups nor holds bind.
func (o *Options) nameTheMessage() bool {
	return o.MessageID != "" || o.Handle.key.Seq != 0
}

// Filters reports whether a message must pass Matches.
func (c *Consumer) Filters() bool {
	return c.Options.Selector != nil || c.ids.message != nil || c.ids.correlation != nil || c.Options.Handle.key.Seq != 0
}

// Matches needs no lock.
func (c *Consumer) Matches(msg *message.Message, backouts uint32) bool {
	handle := &c.Options.Handle
	return (handle.key.Seq == 0 || handle.check == handleCheck(c.queueID, msg)) &&
		(c.ids.message == nil || msg.HasID(message.StandardID, c.ids.message)) &&
		(c.ids.correlation == nil || msg.HasID(message.StandardCorrelationID, c.ids.correlation)) &&
		c.Options.Selector.Matches(msg, msg.DeliveryCount(backouts))
}

// Shows is true of a getter that lets an application see what is still on the queue.
func (c *Consumer) Shows() bool { return !c.Options.Browse && !c.Options.Unseen }

// IsAt reports whether the message that Find has returned is still the consumer's next in its
// lane, as no earlier one has come back.
func (c *Consumer) IsAt(key record.Key) bool {
	if !c.readReturns() {
		return false
	} else if b := c.back[key.Lane]; b != nil {
		first, ok := b.again.next(0)
		return !ok || first == key.Seq
	}
	return true
}

// Pass moves on from the message that Find has returned. If that has come back since, it is found again.
func (c *Consumer) Pass(key record.Key) {
	if key.Seq < c.cursors[key.Lane] {
		c.lookedBack(key)
	} else {
		c.cursors[key.Lane] = key.Seq + 1
	}
}

// Browse moves on from a message, and returns a delivery that locks nothing.
func (c *Consumer) Browse(key record.Key, backouts uint32) *Delivery {
	c.Pass(key)
	return &Delivery{Backouts: backouts, client: c.client, indexed: indexed{key: key, deadline: c.Queue.Retries.heldUntil(key)}, state: settled}
}

// HeldUntil is when a browsed message is due again, in Unix milliseconds; 0 unless it is held back.
func (d *Delivery) HeldUntil() int64 {
	if d.queue != nil {
		return 0
	}
	return d.deadline
}

// Obstacle is why a consumer cannot take the message that it has found.
type Obstacle uint8

const (
	None     Obstacle = iota
	Taken             // another has it, or its message group
	OnTrial           // the client must first settle what it holds
	Counting          // a backout count is shown only once it is durable, so it never goes down
	Pausing           // it keeps failing, and is slowed
)

// Obstacle comes before Take.
func (c *Consumer) Obstacle(found Found) Obstacle {
	switch q, key := c.Queue, found.Key; {
	case !c.mayHaveGroup(found.GroupHash) || !q.Lane(key.Lane).IsFree(key.Seq) || c.Queue.Retries.binds(c) && q.Retries.isHeld(key):
		return Taken
	case c.awaitsTrial(key):
		return OnTrial
	case q.counting[key].entries > 0:
		return Counting
	case q.Retries.pauses != nil:
		return q.Retries.pauses.obstacle(c, found)
	}
	return None
}

// Take locks the message in its place. Deliver or Unlock must follow.
func (c *Consumer) Take(found Found) *Delivery {
	d := &Delivery{client: c.client, consumer: c, queue: c.Queue, indexed: indexedAs(found)}
	d.lock()
	c.Queue.delivered++
	c.claimGroup(d)
	c.handOut(d)
	return d
}

// Deliver hands it to the client, once its content has been read.
func (c *Consumer) Deliver(d *Delivery, msg *message.Message) {
	q := c.Queue
	d.Backouts, msg.Redelivered = q.Backouts(d.key), q.MayHaveBeenSeen(d.key)
	d.First = q.seen.noteDelivery(d.key) && !msg.Redelivered
	c.client.held[d] = struct{}{}
}

// wantedIDs are the ids that a consumer's messages must have; nil is any.
type wantedIDs struct {
	message, correlation message.Spellings
	hashes               segment.Want
}

func idsWantedBy(o *Options) (w wantedIDs) {
	selectedID, selectedCorrelationID := o.Selector.Equality()
	if id := cmp.Or(o.MessageID, selectedID); id != "" {
		w.message = message.SpellingsOf(id)
	}
	if id := cmp.Or(o.CorrelationID, selectedCorrelationID); id != "" {
		w.correlation = message.SpellingsOf(id)
	}
	w.hashes = segment.Want{IDHashes: w.message.Hashes(), CorrelationHashes: w.correlation.Hashes()}
	return w
}
