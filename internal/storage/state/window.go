package state

import (
	"encoding/binary"
	"slices"
	"sort"

	"github.com/keelq/keelq/internal/base/wire"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/record"
)

// Window is a queue's duplicate window: the ids that were put on it lately.
//
// Apply decides what is a duplicate, so of two puts on their way together the one
// that commits first is stored. The other still uses up a sequence, which lets the
// log's readers number puts without knowing the window.
type Window struct {
	span  int64 // milliseconds
	limit int
	// Non-persistent puts are not logged, so their ids are kept apart, where they
	// have no say in the fate of a persistent one.
	durable, volatile idSet

	// dropped counts, by IDHash, the duplicates of the entry numbered droppedBy.
	dropped   map[uint32]int
	droppedBy uint64
}

// Holds reports whether a put to that lane at that time would be a duplicate.
func (w *Window) Holds(id *record.Fingerprint, lane record.Lane, clock int64) bool {
	return w.durable.hasAfter(id, clock-w.span) || lane.IsVolatile() && w.volatile.hasAfter(id, clock-w.span)
}

// Latest returns the last put with that one's id, among those that Holds looks at.
func (w *Window) Latest(put *record.Fingerprint, lane record.Lane, clock int64) (record.Fingerprint, bool) {
	if latest, ok := w.volatile.latestWith(put, clock-w.span); ok && lane.IsVolatile() {
		return latest, true
	}
	return w.durable.latestWith(put, clock-w.span)
}

// HasWindows reports whether any queue has a duplicate window.
func (s *State) HasWindows() bool { return len(s.windows) > 0 }

// Len is the number of ids in the window at that time.
func (w *Window) Len(clock int64) int {
	return w.durable.countAfter(clock-w.span) + w.volatile.countAfter(clock-w.span)
}

// TakeDropped reports, once for each, whether the entry that last put on the queue
// had a duplicate with that IDHash.
func (w *Window) TakeDropped(idHash uint32) bool {
	if w.dropped[idHash] == 0 {
		return false
	}
	w.dropped[idHash]--
	return true
}

// repeats reports whether a put is a duplicate, and otherwise remembers its id.
func (s *State) repeats(w *Window, op *record.Op, clock int64) bool {
	if w.droppedBy != s.applied {
		w.dropped, w.droppedBy = nil, s.applied
	}
	if op.Once == nil {
		return false
	}
	if w.Holds(op.Once, op.Lane, clock) {
		if w.dropped == nil {
			w.dropped = map[uint32]int{}
		}
		w.dropped[op.Message.IDHash]++
		return true
	}
	if op.Lane.IsVolatile() {
		w.volatile.add(*op.Once, clock, w)
		return false
	}
	before := len(w.durable.times)
	w.durable.add(*op.Once, clock, w)
	s.IDs += int64(len(w.durable.times) - before)
	s.Clock = max(s.Clock, clock)
	return false
}

// forgetNoted takes those that an entry notes, which are the oldest.
func (s *State) forgetNoted(noted []record.Place) {
	for _, at := range noted {
		if len(s.Dropped) > 0 && s.Dropped[0] == at {
			s.Dropped = s.Dropped[1:]
		}
	}
}

// HasOldIDs reports whether a commit with only that clock would free any logged id.
func (s *State) HasOldIDs(clock int64) bool {
	for _, w := range s.windows {
		if len(w.durable.times) > 0 && w.durable.blocks[0][0].time <= clock-w.span {
			return true
		}
	}
	return false
}

func (s *State) forgetOldIDs(clock int64) {
	s.Clock = max(s.Clock, clock)
	for id, w := range s.windows {
		s.preserve(s.objects[id])
		s.IDs -= w.durable.trim(clock-w.span, w.limit)
		w.volatile.trim(clock-w.span, w.limit)
	}
}

// setWindow follows a queue's definition.
func (s *State) setWindow(q *Queue, d *object.Def) {
	seconds := d.Int("DUPWINDOW")
	if seconds <= 0 {
		s.closeWindow(q, d.ID)
		return
	}
	if q.window == nil {
		q.window = &Window{}
		s.windows[d.ID] = q.window
	}
	w := q.window
	w.span, w.limit = seconds*1000, int(max(d.Int("DUPIDS"), 1))
	s.IDs -= w.durable.trim(0, w.limit)
	w.volatile.trim(0, w.limit)
}

func (s *State) closeWindow(q *Queue, id object.ID) {
	if q.window != nil {
		s.IDs -= int64(len(q.window.durable.times))
		q.window = nil
		delete(s.windows, id)
	}
}

// idSet holds ids in the order of their times.
type idSet struct {
	// No block is empty, and no id in one is ever overwritten, so cuts share them.
	blocks [][]timedID
	times  map[record.Fingerprint]int64
	// latest has, for each id part, the rest of the last fingerprint with it.
	latest map[uint64][8]byte
}

func (s *idSet) latestWith(put *record.Fingerprint, after int64) (record.Fingerprint, bool) {
	latest := *put
	rest, ok := s.latest[put.ID()]
	copy(latest[8:], rest[:])
	return latest, ok && s.hasAfter(&latest, after)
}

type timedID struct {
	id   record.Fingerprint
	time int64
}

const idsInBlock = 1024

func (s *idSet) hasAfter(id *record.Fingerprint, after int64) bool {
	time, ok := s.times[*id]
	return ok && time > after
}

func (s *idSet) countAfter(after int64) (n int) {
	for _, block := range slices.Backward(s.blocks) {
		if block[0].time <= after {
			return n + len(block) - sort.Search(len(block), func(i int) bool { return block[i].time > after })
		}
		n += len(block)
	}
	return n
}

// add takes an id that is absent, or too old to count.
func (s *idSet) add(id record.Fingerprint, clock int64, w *Window) {
	s.trim(clock-w.span, w.limit-1)
	if n := len(s.blocks); n > 0 {
		last := s.blocks[n-1]
		clock = max(clock, last[len(last)-1].time)
	}
	s.push(timedID{id, clock})
}

func (s *idSet) push(t timedID) {
	if s.times == nil {
		s.times, s.latest = map[record.Fingerprint]int64{}, map[uint64][8]byte{}
	}
	s.times[t.id], s.latest[t.id.ID()] = t.time, [8]byte(t.id[8:])
	switch n := len(s.blocks); {
	case n == 0:
		s.blocks = append(s.blocks, nil)
	case len(s.blocks[n-1]) >= idsInBlock:
		s.blocks = append(s.blocks, make([]timedID, 0, idsInBlock))
	}
	last := &s.blocks[len(s.blocks)-1]
	*last = append(*last, t)
}

// trim keeps at most limit ids, all later than after, and returns how many it removed.
func (s *idSet) trim(after int64, limit int) int64 {
	before := len(s.times)
	if n := len(s.blocks); n > 0 && s.blocks[n-1][len(s.blocks[n-1])-1].time <= after {
		*s = idSet{} // a map never shrinks
	}
	for len(s.times) > 0 && (len(s.times) > limit || s.blocks[0][0].time <= after) {
		oldest := s.blocks[0][0].id
		if delete(s.times, oldest); s.latest[oldest.ID()] == [8]byte(oldest[8:]) {
			delete(s.latest, oldest.ID())
		}
		if s.blocks[0] = s.blocks[0][1:]; len(s.blocks[0]) == 0 {
			s.blocks[0], s.blocks = nil, s.blocks[1:]
		}
	}
	return int64(before - len(s.times))
}

// FrozenIDs are the logged ids of a window at a cut, oldest first.
type FrozenIDs struct{ blocks [][]timedID }

// IDSize bounds what an id takes when stored, since no two in a window are more
// than its longest span apart.
const IDSize = len(record.Fingerprint{}) + 6

func (w *Window) freeze() FrozenIDs {
	if w == nil || len(w.durable.blocks) == 0 {
		return FrozenIDs{}
	}
	return FrozenIDs{slices.Clone(w.durable.blocks)}
}

func (s *State) thawIDs(w *Window, f FrozenIDs) {
	if w == nil || len(f.blocks) == 0 {
		return
	}
	w.durable.times, w.durable.latest = make(map[record.Fingerprint]int64, f.Len()), make(map[uint64][8]byte, f.Len())
	for _, block := range f.blocks {
		for _, t := range block {
			w.durable.push(t)
		}
	}
	s.IDs += int64(len(w.durable.times))
}

// Len is the number of ids.
func (f FrozenIDs) Len() (n int) {
	for _, block := range f.blocks {
		n += len(block)
	}
	return n
}

// Append appends a count, then each fingerprint and the time since the one before,
// or for the first since 0.
func (f FrozenIDs) Append(b []byte) []byte {
	n := f.Len()
	b = binary.AppendUvarint(slices.Grow(b, n*IDSize), uint64(n))
	var previous int64
	for _, block := range f.blocks {
		for i := range block {
			b = binary.AppendUvarint(append(b, block[i].id[:]...), uint64(block[i].time-previous))
			previous = block[i].time
		}
	}
	return b
}

// ReadFrozenIDs reads what Append wrote.
func ReadFrozenIDs(r *wire.Reader) FrozenIDs {
	const size = len(record.Fingerprint{})
	ids := make([]timedID, r.Count(size+1))
	if len(ids) == 0 {
		return FrozenIDs{}
	}
	var time int64
	for i := range ids {
		copy(ids[i].id[:], r.Take(uint64(size)))
		time += int64(r.Uvarint())
		ids[i].time = time
	}
	return FrozenIDs{[][]timedID{ids}}
}
