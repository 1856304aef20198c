package dispatch

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"github.com/keelq/keelq/internal/storage/record"
)

// A cursor only goes forward. What becomes available behind it is noted once, in the queue's
// returns, however many consumers there are. Each reads those at its next search, and then
// looks back at just what they name.

// returned is a message that has come back or, if group is not 0, the backlog in that lane of a
// message group that has become free.
type returned struct {
	lane  record.Lane
	group uint32
	seq   uint64
}

// skippedUnseen is the seq of a backlog that was held back, so that any consumer may have gone past it unawares.
const skippedUnseen = 1

// returns are those that some consumer may not have read.
type returns struct {
	notes []returnNote // ascending
	last  uint64       // the number of the latest
	kept  int          // at the last tidying
}

type returnNote struct {
	number uint64
	returned
}

// untidy is how many stale items a list or map may have for nothing.
const untidy = 64

// announce tells the getters that have gone past it.
func (q *Queue) announce(what returned) {
	if q.getters == 0 {
		return
	}
	r := &q.returns
	if len(r.notes) >= 2*r.kept+len(q.consumers)+untidy {
		q.tidyReturns()
	}
	r.last++
	r.notes = append(r.notes, returnNote{r.last, what})
}

// tidyReturns keeps the latest note of each thing that is still available, unless all have read it.
func (q *Queue) tidyReturns() {
	r := &q.returns
	read := r.last
	for _, c := range q.consumers {
		if !c.Options.Browse {
			read = min(read, c.returnsRead)
		}
	}
	unread := r.after(read)
	first := len(unread)
	later := map[returned]uint64{} // a bit for each of 64 sequences, which keeps it small
	for _, n := range slices.Backward(unread) {
		word, bit := returned{n.lane, n.group, n.seq >> 6}, uint64(1)<<(n.seq&63)
		if later[word]&bit == 0 && q.stillHas(n.returned) {
			later[word] |= bit
			first--
			unread[first] = n
		}
	}
	r.kept = len(unread) - first
	r.notes = append(make([]returnNote, 0, 2*r.kept+untidy), unread[first:]...)
}

func (q *Queue) stillHas(r returned) bool {
	if r.group != 0 {
		return q.backlog(r.lane, r.group) != nil
	}
	return q.Lane(r.lane).IsFree(r.seq)
}

func (r *returns) after(number uint64) []returnNote {
	i, _ := slices.BinarySearchFunc(r.notes, number+1, func(n returnNote, number uint64) int { return cmp.Compare(n.number, number) })
	return r.notes[i:]
}

// lookBack is what a consumer may still want below its cursor in one lane.
type lookBack struct {
	// again are the messages to look at.
	again seqSet
	// walks has those of them that are to be followed by more of their message group's backlog.
	// So a backlog costs one look if another consumer has taken the group meanwhile.
	walks map[uint64]walk
	// deferred is the part of each backlog that a consumer which filters has not judged, so
	// that it does not read again what it has turned down. It may be stale.
	deferred     map[uint32]span
	deferredKept int // at the last tidying
}

type walk struct {
	group uint32
	last  uint64
}

type span struct{ first, last uint64 }

func (c *Consumer) lookBackIn(lane record.Lane) *lookBack {
	b := c.back[lane]
	if b == nil {
		if c.back == nil {
			c.back = map[record.Lane]*lookBack{}
		}
		b = &lookBack{walks: map[uint64]walk{}, deferred: map[uint32]span{}}
		c.back[lane] = b
	}
	return b
}

// readReturns reports false if there are more than it may read in one hold of the lock.
func (c *Consumer) readReturns() (done bool) {
	r := &c.Queue.returns
	if c.returnsRead == r.last || c.Options.Browse {
		return true
	}
	for i, n := range r.after(c.returnsRead) {
		if i == maxLooks {
			return false
		}
		if c.returnsRead = n.number; n.group != 0 && n.seq == skippedUnseen {
			c.walkOn(n.lane, 0, walk{n.group, math.MaxUint64})
		} else if n.group != 0 {
			c.resume(n.lane, n.group)
		} else if n.seq < c.cursors[n.lane] && c.Queue.stillHas(n.returned) {
			c.lookBackIn(n.lane).again.add(n.seq)
		}
	}
	c.returnsRead = r.last
	return true
}

// resume has the consumer go through what it has deferred of a backlog.
func (c *Consumer) resume(lane record.Lane, group uint32) {
	if !c.skippedGroup {
		return
	}
	part := span{0, math.MaxUint64}
	if c.Filters() {
		deferred := c.lookBackIn(lane).deferred
		part = deferred[group]
		delete(deferred, group)
	}
	c.walkOn(lane, part.first, walk{group, part.last})
}

// walkOn has the consumer look back at the next member of a backlog.
func (c *Consumer) walkOn(lane record.Lane, from uint64, w walk) {
	backlog := c.Queue.backlog(lane, w.group)
	if backlog == nil {
		return
	}
	seq, ok := backlog.next(from)
	if !ok || seq > w.last || seq >= c.cursors[lane] {
		return
	}
	b := c.lookBackIn(lane)
	b.again.add(seq)
	b.walks[seq] = walk{w.group, max(w.last, b.walks[seq].last)}
}

// lookedBack moves on from a message below the cursor.
func (c *Consumer) lookedBack(key record.Key) {
	b := c.back[key.Lane]
	b.again.remove(key.Seq)
	if w, ok := b.walks[key.Seq]; ok {
		delete(b.walks, key.Seq)
		c.walkOn(key.Lane, key.Seq+1, w)
	}
}

// deferPart notes that the consumer passes over part of a backlog because another has the group.
func (c *Consumer) deferPart(lane record.Lane, group uint32, part span) {
	if c.skippedGroup = true; !c.Filters() {
		return
	}
	b := c.lookBackIn(lane)
	if earlier, ok := b.deferred[group]; ok {
		part = span{min(part.first, earlier.first), max(part.last, earlier.last)}
	} else if len(b.deferred) >= 2*b.deferredKept+untidy {
		maps.DeleteFunc(b.deferred, func(group uint32, _ span) bool { return c.Queue.backlog(lane, group) == nil })
		b.deferredKept = len(b.deferred)
	}
	b.deferred[group] = part
}
