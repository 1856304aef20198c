package engine

import (
	"cmp"
	"errors"
	"slices"

	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/segment"
	"github.com/keelq/keelq/internal/storage/state"
)

// errLookAgain means that the mutex was released, and what had been found may be stale.
var errLookAgain = errors.New("the message is no longer there")

// maxLooks bounds the messages that one search passes over in one hold of the mutex.
const maxLooks = 2048

// search is how far a consumer has looked.
type search struct {
	// The consumer wants none of the available messages below its cursor in each
	// lane, so it looks at a message once. One that comes back moves the cursor down.
	cursors [record.LaneLimit]uint64
	// The last index page, for persistent and for volatile lanes. Holding it means
	// progress even if the cache drops it at once.
	pages [2]page
	// refused messages are never offered to this consumer again.
	refused      map[record.Key]struct{}
	skippedGroup bool
	nextDue      int64 // the first delivery time that it has passed over in a waiting lane
	looks        int
}

// page answers for every sequence of run from `from` to its last entry, or to the
// end of the run if it has none.
type page struct {
	run     *state.Run
	from    uint64
	entries []segment.Entry
}

type candidate struct {
	key record.Key
	segment.Entry
}

func (c *Consumer) find(now int64) (candidate, bool, error) {
	q := c.queue
	if q.Available() == 0 && !c.options.Delayed && !q.overdue.active {
		return candidate{}, false, nil
	}
	for id := record.Lane(message.MaxPriority); id <= message.MaxPriority; id-- {
		if q.Lane(id) == nil && q.Lane(id|record.Volatile) == nil {
			continue
		}
		if found, ok, err := c.findIn(id, now); ok || err != nil {
			return found, ok, err
		}
	}
	if c.options.Delayed {
		return c.findIn(record.Waiting, now)
	} else if q.overdue.active {
		return c.findOverdue(now)
	}
	return candidate{}, false, nil
}

// findIn merges a persistent lane with its volatile twin.
func (c *Consumer) findIn(id record.Lane, now int64) (candidate, bool, error) {
	persistent, havePersistent, err := c.peek(c.queue.Lane(id), now)
	if err != nil {
		return candidate{}, false, err
	}
	volatile, haveVolatile, err := c.peek(c.queue.Lane(id|record.Volatile), now)
	if haveVolatile && (!havePersistent || volatile.After < persistent.Seq) {
		return candidate{record.Key{Lane: id | record.Volatile, Seq: volatile.Seq}, volatile}, true, nil
	}
	return candidate{record.Key{Lane: id, Seq: persistent.Seq}, persistent}, havePersistent && err == nil, err
}

// peek moves the lane's cursor to the first message whose index entry suits the consumer.
func (c *Consumer) peek(l *state.Lane, now int64) (segment.Entry, bool, error) {
	if l == nil {
		return segment.Entry{}, false, nil
	}
	cursor := &c.cursors[l.ID]
	for {
		first, last := c.options.Handle.narrow(l.ID, *cursor)
		seq, ok := l.NextFree(first)
		if !ok || seq > last {
			*cursor = l.Next()
			return segment.Entry{}, false, nil
		}
		*cursor = seq
		if c.looks++; c.looks%maxLooks == 0 {
			c.session.m.unlocked(func() {})
			return segment.Entry{}, false, errLookAgain
		}
		e, err := c.entryFrom(l, seq)
		if err != nil {
			return segment.Entry{}, false, err
		}
		if e.Seq != seq {
			*cursor = e.Seq
			continue
		}
		_, refused := c.refused[record.Key{Lane: l.ID, Seq: seq}]
		expired := e.Deadline != 0 && e.Deadline <= now && !l.ID.IsWaiting()
		if !refused && !expired && !c.tooEarly(l.ID, e.Deadline, now) && c.mayHaveGroup(e.GroupHash) {
			return e, true, nil
		}
		*cursor++
	}
}

func (c *Consumer) wants(id, correlation uint32) bool {
	return c.ids.hashes.Admits(id, correlation)
}

// entryFrom returns the entry of seq if its ids suit, and otherwise one that has
// only a later Seq, before which none does.
func (c *Consumer) entryFrom(l *state.Lane, seq uint64) (segment.Entry, error) {
	if first, slots := l.Tail(); seq >= first {
		slots = slots[seq-first:]
		i := 0
		for i < len(slots) && !c.wants(slots[i].IDHash, slots[i].CorrelationHash) {
			i++
		}
		if i > 0 {
			return segment.Entry{Seq: seq + uint64(i)}, nil
		}
		return entryOf(l.ID, seq, &slots[0]), nil
	}
	run := l.RunFrom(seq)
	entries, err := c.pageFrom(l, run, seq)
	if err != nil || len(entries) == 0 {
		return segment.Entry{Seq: run.Ref.Last + 1}, err
	}
	for i := range entries {
		if c.wants(entries[i].IDHash, entries[i].CorrelationHash) {
			return entries[i], nil
		}
	}
	return segment.Entry{Seq: entries[len(entries)-1].Seq + 1}, nil
}

func entryOf(lane record.Lane, seq uint64, s *state.Slot) segment.Entry {
	return segment.Entry{
		Seq: seq, After: s.After, Deadline: state.Deadline(lane, &s.Meta), Size: s.Size,
		IDHash: s.IDHash, CorrelationHash: s.CorrelationHash, GroupHash: s.GroupHash,
	}
}

// pageFrom returns the run's next entries that may suit. If they are not in memory
// it reads them and gives errLookAgain.
func (c *Consumer) pageFrom(l *state.Lane, run *state.Run, seq uint64) ([]segment.Entry, error) {
	m, held := c.session.m, &c.pages[l.ID/record.Volatile]
	if held.run == run && seq >= held.from {
		if rest := entriesFrom(held.entries, seq); len(rest) > 0 || len(held.entries) == 0 {
			return rest, nil
		}
	}
	entries, ok := m.segments.CachedPage(&run.Ref, seq, c.ids.hashes)
	if ok {
		*held = page{run, seq, entries}
		return entriesFrom(entries, seq), nil
	}
	var err error
	m.unlocked(func() { entries, err = m.segments.Page(&run.Ref, seq, c.ids.hashes) })
	if err == nil {
		*held = page{run, seq, entries}
	} else if l.RunFrom(seq) == run {
		return nil, m.readFailed(c.queue, err)
	}
	return nil, errLookAgain
}

func entriesFrom(entries []segment.Entry, seq uint64) []segment.Entry {
	if len(entries) > 0 && seq >= entries[0].Seq {
		if i := seq - entries[0].Seq; i < uint64(len(entries)) && entries[i].Seq == seq {
			return entries[i:]
		}
	}
	i, _ := slices.BinarySearchFunc(entries, seq, func(e segment.Entry, seq uint64) int { return cmp.Compare(e.Seq, seq) })
	return entries[i:]
}

// refuse keeps a message from this consumer for good.
func (c *Consumer) refuse(key record.Key) {
	if c.closed {
		return
	}
	if c.refused == nil {
		c.refused = map[record.Key]struct{}{}
	}
	if n := len(c.refused); n >= 64 && n&(n-1) == 0 {
		for old := range c.refused {
			if !c.queue.Has(old) {
				delete(c.refused, old)
			}
		}
	}
	c.session.m.wake(c) // it now belongs among those that choose
	c.refused[key] = struct{}{}
}
