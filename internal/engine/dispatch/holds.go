package dispatch

import (
	"container/heap"
	"time"

	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/state"
)

// On a queue with a BODELAY, a message that fails is held back. It stays unlocked in its place,
// so expiry, browsers and operators find it as ever, and applications pass over it and its
// message group. Messages with the same backout count wait equally long, so each count has a line
// in the order of failure. One timer serves the heads of the lines, and an ALTER touches no message.
const (
	// holdLines is enough for a millisecond to double to the longest BODELAYMX.
	holdLines = 32
	// maxReleases bounds the messages that are released in one hold of the lock.
	maxReleases = 256
)

// holds are a queue's messages that are held back.
type holds struct {
	queue  *Queue
	clock  holdClock
	count  int64
	lanes  [record.LaneLimit]heldLane
	groups map[uint32]int // how many of each message group are held
	// lines may also have messages that have since left, or failed again.
	lines [holdLines]holdLine
	// suspectedAt has the times of the holds that the log knows nothing of.
	suspectedAt map[record.Key]int64

	wakeAt int64 // by the hold clock; 0 with no timer
	cancel func()
}

type heldMessage struct {
	key          record.Key
	failedAt     int64
	group, count uint32
}

// holdLine is a heap with the earliest failure first, since a takeover has no time to sort a million.
type holdLine []heldMessage

func (l *holdLine) Len() int      { return len(*l) }
func (l *holdLine) Swap(i, j int) { (*l)[i], (*l)[j] = (*l)[j], (*l)[i] }
func (l *holdLine) Push(m any)    { *l = append(*l, m.(heldMessage)) }

func (l *holdLine) Less(i, j int) bool {
	a, b := &(*l)[i], &(*l)[j]
	return a.failedAt < b.failedAt || a.failedAt == b.failedAt && a.key.Seq < b.key.Seq
}

func (l *holdLine) Pop() any {
	m := (*l)[len(*l)-1]
	if *l = (*l)[:len(*l)-1]; len(*l) == 0 {
		*l = nil
	}
	return m
}

// heldLane is what applications skip, 64 messages at a time.
type heldLane struct {
	held seqSet
	// behind is the union of the backlogs of the message groups that are held.
	behind  seqSet
	skipped int64 // the members of both
	// open is at or before the first available message that is in neither.
	open uint64
}

// pastHeld returns the first sequence from there on that may be available and is not skipped.
func (h *heldLane) pastHeld(l *state.Lane, from uint64) uint64 {
	start := max(from, h.open)
	held, behind := h.held.from(start), h.behind.from(start)
	seq, ok := l.NextFreeExcept(start, func(base uint64) uint64 { return held.advance(base) | behind.advance(base) })
	if !ok {
		seq = l.Next()
	}
	if from <= h.open {
		h.open = seq
	}
	return seq
}

func (h *heldLane) reopen(seq uint64) { h.open = min(h.open, seq) }

// setBehind follows a change to the backlog of a group that is held.
func (h *heldLane) setBehind(seq uint64, behind bool) {
	if was := h.behind.has(seq); behind && !was {
		h.behind.add(seq)
		h.skipped++
	} else if was && !behind {
		h.behind.remove(seq)
		h.skipped--
	}
}

func lineOf(count uint32) int { return int(min(max(count, 1), holdLines)) - 1 }

func (h *holds) delay(line int) int64 {
	return min(h.queue.BackoutDelay<<line, h.queue.MaxBackoutDelay)
}

// dueAt is for the head of a line.
func (h *holds) dueAt(line int) int64 {
	if h.queue.BackoutDelay == 0 {
		return h.lines[line][0].failedAt - 1 // which was rounded up
	}
	return h.lines[line][0].failedAt + h.delay(line)
}

func (h *holds) add(m heldMessage) {
	q, line, held := h.queue, &h.lines[lineOf(m.count)], &h.lanes[m.key.Lane].held
	*line = append(*line, m)
	if heap.Fix(line, len(*line)-1); held.has(m.key.Seq) {
		return
	}
	h.count++
	h.lanes[m.key.Lane].skipped++
	if held.add(m.key.Seq); m.group == 0 {
		return
	}
	if h.groups[m.group]++; h.groups[m.group] > 1 {
		return
	}
	for l := range q.Lanes() {
		if backlog := q.backlog(l.ID, m.group); backlog != nil {
			h.lanes[l.ID].behind.addAll(*backlog)
			h.lanes[l.ID].skipped += backlog.size()
		}
	}
	if g := q.groups[m.group]; g != nil && g.unsettled == 0 {
		q.freeGroup(g) // or its consumer would keep it from an operator's move
	}
}

// release takes a message that is held.
func (h *holds) release(key record.Key, group uint32) {
	h.lanes[key.Lane].held.remove(key.Seq)
	h.lanes[key.Lane].skipped--
	delete(h.suspectedAt, key)
	if h.count--; h.count == 0 {
		h.lines = [holdLines]holdLine{}
	}
	if h.lanes[key.Lane].reopen(key.Seq); group == 0 {
		return
	}
	if h.groups[group]--; h.groups[group] == 0 {
		delete(h.groups, group)
		h.releaseGroup(group)
	}
}

func (h *holds) releaseGroup(hash uint32) {
	q := h.queue
	for l := range q.Lanes() {
		if backlog := q.backlog(l.ID, hash); backlog != nil {
			first, _ := backlog.next(0)
			h.lanes[l.ID].behind.removeAll(*backlog)
			h.lanes[l.ID].skipped -= backlog.size()
			h.lanes[l.ID].reopen(first)
			q.announce(returned{lane: l.ID, group: hash, seq: skippedUnseen})
			h.wakeChoosers()
		}
	}
	q.offerToOne(hash)
}

// wakeChoosers also wakes all that want an id, since only the index has those.
func (h *holds) wakeChoosers() {
	h.queue.choosing.wakeAll()
	h.queue.seeking.wakeAll()
	h.queue.wakeStandingBy()
}

// setTimer sees to it that the timer comes in time for the first that is due.
func (h *holds) setTimer() {
	if h.count == 0 {
		return
	}
	now := h.clock.now()
	at := now + clockCheck
	for i := range h.lines {
		if len(h.lines[i]) > 0 {
			at = min(at, h.dueAt(i))
		}
	}
	if h.wakeAt == 0 || at < h.wakeAt {
		h.stopTimer()
		h.wakeAt, h.cancel = at, h.queue.dispatcher.hooks.After(time.Duration(at-now)*time.Millisecond, h.releaseDue)
	}
}

func (h *holds) stopTimer() {
	if h.wakeAt != 0 {
		h.cancel()
		h.wakeAt = 0
	}
}

func (h *holds) releaseDue() {
	q, now, left := h.queue, h.clock.now(), maxReleases
	h.stopTimer()
	for i := range h.lines {
		for line := &h.lines[i]; left > 0 && len(*line) > 0 && h.dueAt(i) <= now; left-- {
			m := heap.Pop(line).(heldMessage)
			if failedSince := max(q.Backouts(m.key), q.counting[m.key].backouts) > m.count; !failedSince && q.Retries.isHeld(m.key) {
				h.release(m.key, m.group)
				q.announce(returned{lane: m.key.Lane, seq: m.key.Seq})
				q.offerToOne(m.group)
			}
		}
	}
	if left < maxReleases {
		if h.wakeChoosers(); q.Observer != nil {
			q.Observer.CameBack(q)
		}
	}
	if h.count > 0 && q.BackoutDelay > 0 {
		h.clock.check()
	}
	h.setTimer()
}

func (h *holds) inherit(failures map[record.Key]state.Failure) {
	now := h.clock.now()
	for key, f := range failures {
		if f.At+h.delay(lineOf(f.Count)) > now {
			h.add(heldMessage{key, f.At, f.Group, f.Count})
		}
	}
	h.releaseDue()
}
