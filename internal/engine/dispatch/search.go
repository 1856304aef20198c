package dispatch

import (
	"errors"
	"maps"

	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/segment"
	"github.com/keelq/keelq/internal/storage/state"
)

// ErrYield means that Find has looked for long enough in one hold of the lock.
var ErrYield = errors.New("the search must let others have the lock")

// ErrPageWanted means that Find needs the index page that WantedPage names.
var ErrPageWanted = errors.New("the search needs a page from the disk")

// maxLooks bounds the messages that one search passes over in one hold of the lock. Comparing
// the ids of slotsPerLook messages in a tail counts as one.
const maxLooks, slotsPerLook = 2048, 32

// search is how far a consumer has looked.
type search struct {
	// The consumer has been past the available messages below its cursor in each lane, so it
	// looks at a message once. It looks back only at what the queue's returns name.
	cursors     [record.LaneLimit]uint64
	back        map[record.Lane]*lookBack
	returnsRead uint64
	// The last index page, for persistent and for volatile lanes. Holding it means
	// progress even if the cache drops it at once.
	pages [2]page
	// refused messages are never offered to this consumer again.
	refused      map[record.Key]struct{}
	refusedKept  int   // at the last tidying
	skippedGroup bool  // ever
	nextDue      int64 // the first delivery time that it has passed over in a waiting lane
	looks        int
	wanted       PageRequest
}

// page answers for every sequence of run from `from` to its last entry, or to the
// end of the run if it has none.
type page struct {
	run     *state.Run
	from    uint64
	entries []segment.Entry
}

// Found is a message that may suit a consumer.
type Found struct {
	Key record.Key
	segment.Entry
}

// Find returns the first message whose index entry suits the consumer, by priority and then
// in commit order. After either of the errors above it goes on where it was.
func (c *Consumer) Find(now int64) (Found, bool, error) {
	q := c.Queue
	if q.Available() == 0 && !c.Options.Delayed && !q.Overdue {
		return Found{}, false, nil
	}
	if !c.readReturns() {
		return Found{}, false, ErrYield
	}
	for id := record.Lane(message.MaxPriority); id <= message.MaxPriority; id-- {
		if q.Lane(id) == nil && q.Lane(id|record.Volatile) == nil {
			continue
		}
		if found, ok, err := c.findIn(id, now); ok || err != nil {
			return found, ok, err
		}
	}
	if c.Options.Delayed {
		return c.findIn(record.Waiting, now)
	} else if q.Overdue {
		return c.findOverdue(now)
	}
	return Found{}, false, nil
}

// findIn merges a persistent lane with its volatile twin.
func (c *Consumer) findIn(id record.Lane, now int64) (Found, bool, error) {
	persistent, havePersistent, err := c.peek(c.Queue.Lane(id), now)
	if err != nil {
		return Found{}, false, err
	}
	volatile, haveVolatile, err := c.peek(c.Queue.Lane(id|record.Volatile), now)
	if haveVolatile && (!havePersistent || volatile.After < persistent.Seq) {
		return Found{record.Key{Lane: id | record.Volatile, Seq: volatile.Seq}, volatile}, true, nil
	}
	return Found{record.Key{Lane: id, Seq: persistent.Seq}, persistent}, havePersistent && err == nil, err
}

// findOverdue is Find for the waiting lanes of an Overdue queue. It goes back for those that
// it passed over as not yet due only from the end, so that it always gets there.
func (c *Consumer) findOverdue(now int64) (Found, bool, error) {
	found, ok, err := c.findIn(record.Waiting, now)
	if ok || err != nil || c.Options.Browse || c.nextDue == 0 || c.nextDue > now {
		return found, ok, err
	}
	c.nextDue, c.cursors[record.Waiting], c.cursors[record.Waiting|record.Volatile] = 0, 0, 0
	delete(c.back, record.Waiting)
	delete(c.back, record.Waiting|record.Volatile)
	return c.findIn(record.Waiting, now)
}

// tooEarly reports whether the consumer must pass over a waiting message for now.
func (c *Consumer) tooEarly(lane record.Lane, deliverAt, now int64) bool {
	if !lane.IsWaiting() || deliverAt <= now || c.Options.Delayed {
		return false
	}
	c.nextDue = state.Earlier(c.nextDue, deliverAt)
	return true
}

// peek moves on to the lane's first message whose index entry suits the consumer.
func (c *Consumer) peek(l *state.Lane, now int64) (segment.Entry, bool, error) {
	if l == nil {
		return segment.Entry{}, false, nil
	}
	if b := c.back[l.ID]; b != nil {
		if e, ok, err := c.peekBack(l, b, now); ok || err != nil {
			return e, ok, err
		}
	}
	var skip barred
	for cursor := &c.cursors[l.ID]; ; {
		first, last := c.Options.Handle.narrow(l.ID, *cursor)
		if c.Queue.Retries.binds(c) {
			first = c.Queue.Retries.holds.lanes[l.ID].pastHeld(l, first)
		}
		seq, ok := skip.nextFree(l, first)
		if !ok || seq > last {
			*cursor = l.Next()
			return segment.Entry{}, false, nil
		}
		*cursor = seq
		e, err := c.look(l, seq, slotsPerLook)
		switch {
		case err != nil:
			return segment.Entry{}, false, err
		case e.Seq != seq:
			*cursor = e.Seq
			continue
		case !c.suits(l.ID, &e, now):
		case c.mayHaveGroup(e.GroupHash):
			return e, true, nil
		default:
			backlog := c.Queue.joinBacklog(record.Key{Lane: l.ID, Seq: seq}, e.GroupHash)
			c.deferPart(l.ID, e.GroupHash, span{seq, backlog.last()})
			skip.add(backlog)
		}
		*cursor++
	}
}

// peekBack is peek below the cursor.
func (c *Consumer) peekBack(l *state.Lane, b *lookBack, now int64) (segment.Entry, bool, error) {
	for seq, ok := b.again.next(0); ok; seq, ok = b.again.next(0) {
		key := record.Key{Lane: l.ID, Seq: seq}
		switch e, err := c.look(l, seq, 1); {
		case err != nil:
			return segment.Entry{}, false, err
		case e.Seq != seq || !c.suits(l.ID, &e, now):
		case c.mayHaveGroup(e.GroupHash):
			return e, true, nil
		default:
			c.Queue.joinBacklog(key, e.GroupHash)
			c.deferPart(l.ID, e.GroupHash, span{seq, max(seq, b.walks[seq].last)})
			delete(b.walks, seq)
		}
		c.lookedBack(key)
	}
	return segment.Entry{}, false, nil
}

// suits leaves the message group aside.
func (c *Consumer) suits(lane record.Lane, e *segment.Entry, now int64) bool {
	key := record.Key{Lane: lane, Seq: e.Seq}
	if c.Queue.Retries.binds(c) && c.Queue.Retries.isHeld(key) {
		return false
	}
	_, refused := c.refused[key]
	expired := e.Deadline != 0 && e.Deadline <= now && !lane.IsWaiting()
	return !refused && !expired && c.Options.Handle.admits(lane, e.Seq) && !c.tooEarly(lane, e.Deadline, now)
}

// look returns the entry of seq if that is available and its ids suit, and otherwise one that has
// only a later Seq, before which none is. In a tail it goes no further than reach messages.
func (c *Consumer) look(l *state.Lane, seq uint64, reach int) (segment.Entry, error) {
	if c.looks++; c.looks%maxLooks == 0 {
		return segment.Entry{}, ErrYield
	}
	if !l.IsFree(seq) {
		return segment.Entry{Seq: seq + 1}, nil
	}
	if first, slots := l.Tail(); seq >= first {
		slots = slots[seq-first:]
		i := 0
		for i < min(reach, len(slots)) && !c.ids.hashes.Admits(slots[i].IDHash, slots[i].CorrelationHash) {
			i++
		}
		if i > 0 {
			return segment.Entry{Seq: seq + uint64(i)}, nil
		}
		return EntryOf(l.ID, seq, &slots[0]), nil
	}
	run := l.RunFrom(seq)
	entries, err := c.pageFrom(l, run, seq)
	if err != nil || len(entries) == 0 {
		return segment.Entry{Seq: run.Ref.Last + 1}, err
	}
	for i := range entries {
		if c.ids.hashes.Admits(entries[i].IDHash, entries[i].CorrelationHash) {
			return entries[i], nil
		}
	}
	return segment.Entry{Seq: entries[len(entries)-1].Seq + 1}, nil
}

// EntryOf is the index entry that a message in a tail would have.
func EntryOf(lane record.Lane, seq uint64, s *state.Slot) segment.Entry {
	return segment.Entry{
		Seq: seq, After: s.After, Deadline: state.Deadline(lane, &s.Meta), Size: s.Size,
		IDHash: s.IDHash, CorrelationHash: s.CorrelationHash, GroupHash: s.GroupHash,
	}
}

// PageRequest names a page of a run's index.
type PageRequest struct {
	Run  *state.Run
	From record.Key
	Want segment.Want
}

// WantedPage follows ErrPageWanted.
func (c *Consumer) WantedPage() PageRequest { return c.wanted }

// GivePage answers that request.
func (c *Consumer) GivePage(r PageRequest, entries []segment.Entry) {
	c.pages[r.From.Lane/record.Volatile] = page{r.Run, r.From.Seq, entries}
}

// pageFrom returns the run's next entries that may suit.
func (c *Consumer) pageFrom(l *state.Lane, run *state.Run, seq uint64) ([]segment.Entry, error) {
	held := &c.pages[l.ID/record.Volatile]
	if held.run == run && seq >= held.from {
		if rest := segment.EntriesFrom(held.entries, seq); len(rest) > 0 || len(held.entries) == 0 {
			return rest, nil
		}
	}
	entries, ok := c.Queue.dispatcher.hooks.CachedPage(&run.Ref, seq, c.ids.hashes)
	if !ok {
		c.wanted = PageRequest{run, record.Key{Lane: l.ID, Seq: seq}, c.ids.hashes}
		return nil, ErrPageWanted
	}
	*held = page{run, seq, entries}
	return segment.EntriesFrom(entries, seq), nil
}

// refuse keeps a message from this consumer for good.
func (c *Consumer) refuse(key record.Key) {
	if c.closed {
		return
	}
	if c.refused == nil {
		c.refused = map[record.Key]struct{}{}
	}
	if len(c.refused) >= 2*c.refusedKept+untidy {
		maps.DeleteFunc(c.refused, func(old record.Key, _ struct{}) bool { return !c.Queue.Has(old) })
		c.refusedKept = len(c.refused)
	}
	c.Wake() // it now belongs among those that choose
	c.refused[key] = struct{}{}
}

func HasExpired(msg *message.Message, now int64) bool { return msg.Expiry != 0 && msg.Expiry <= now }
