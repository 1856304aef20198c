package state

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/keelq/keelq/internal/base/invariant"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/segment"
	"github.com/keelq/keelq/internal/storage/wal"
)

// Slot is a message that no checkpoint has written to a queue file yet.
type Slot struct {
	// Content is nil when the memory budget was spent; it is then op number Op
	// of the log entry at Pos.
	message.Message
	Pos  wal.Pos
	Op   uint32
	Size uint32 // of the content
	// After places a volatile message: it follows this persistent sequence.
	After uint64
}

// Resident reports whether the content is in memory.
func (s *Slot) Resident() bool { return len(s.Content) == int(s.Size) }

// ReadPut returns the message of the entry at pos, given the number of its op.
type ReadPut func(pos wal.Pos, op uint32) (message.Message, error)

// Load returns the message with its content, which it reads from the log if need be.
func (s *Slot) Load(read ReadPut) (message.Message, error) {
	if s.Resident() {
		return s.Message, nil
	}
	m, err := read(s.Pos, s.Op)
	if err != nil {
		return message.Message{}, err
	}
	if m.Meta != s.Meta {
		return message.Message{}, fmt.Errorf("log extent %s, offset %d, holds another message than was put there: %w",
			wal.ExtentName(s.Pos.Extent()), s.Pos.Offset(), wal.ErrDamaged)
	}
	return m, nil
}

func (at Source) slot(put *record.Op) Slot {
	return Slot{Message: put.Message, Pos: at.Pos, Op: at.Number, Size: at.Size}
}

// Load is Slot.Load for a put.
func (op *LoggedOp) Load(read ReadPut) (message.Message, error) {
	slot := op.At.slot(&op.Op)
	return slot.Load(read)
}

// Run is a range of a lane's messages in a queue file.
type Run struct {
	Ref       segment.Ref
	Live      uint32
	LiveBytes int64
	// Deadline is at or before that of every unlocked live message; 0 if none has one.
	Deadline int64
	// PageDeadlines narrows Deadline down to index pages; nil if not worked out.
	PageDeadlines []int64
}

// NewRun describes a run all of whose messages are live.
func NewRun(ref segment.Ref) Run {
	return Run{Ref: ref, Live: ref.Count, LiveBytes: ref.Bytes, Deadline: ref.MinDeadline}
}

// firstSeq is the sequence of a lane's first put.
const firstSeq = 1

// Lane is an ordered stream of messages: the older ones in runs, the rest in the tail.
type Lane struct {
	ID   record.Lane
	next uint64 // the sequence that the next put gets
	seen uint64 // the messages below it may have been delivered; it may be above next
	live liveSet
	free int64  // how many of those are not locked
	runs []*Run // ascending, disjoint, below the tail; each has a live message
	tail []Slot // every sequence from next-len(tail) on; the first is live
	// deadlines are those of the tail's blocks, ascending. A block with none may be left out.
	deadlines []blockDeadline

	// While a checkpoint is being written, frozenAt is next at its cut, and
	// removed lists what has left from below there since.
	frozenAt uint64
	removed  []removal
	// tailShared is set if the cut was given the tail's array, until the lane has another.
	tailShared bool
}

type removal struct {
	seq  uint64
	size uint32
}

// Deadline is when a message in this lane needs attention, or 0.
func Deadline(lane record.Lane, m *message.Meta) int64 {
	if lane.IsWaiting() {
		return m.DeliverAt
	}
	return m.Expiry
}

// Earlier is the sooner of two deadlines, where 0 is never.
func Earlier(a, b int64) int64 {
	if a == 0 || (b != 0 && b < a) {
		return b
	}
	return a
}

// Next is the sequence that the next put gets.
func (l *Lane) Next() uint64 { return l.next }

// Seen is the sequence below which messages may have been delivered.
func (l *Lane) Seen() uint64 { return l.seen }

// Free counts the messages that are not locked.
func (l *Lane) Free() int64 { return l.free }

// NextFree returns the first unlocked message at or after from.
func (l *Lane) NextFree(from uint64) (uint64, bool) { return l.live.next(from, true) }

// NextFreeExcept is NextFree without the members of skip(base), a bit for each of the 64 sequences from base<<6.
func (l *Lane) NextFreeExcept(from uint64, skip func(base uint64) uint64) (uint64, bool) {
	return l.live.first(from, func(c *chunk) uint64 {
		if c.free == 0 {
			return 0
		}
		return c.free &^ skip(c.base)
	})
}

// NextLive returns the first message at or after from, locked or not.
func (l *Lane) NextLive(from uint64) (uint64, bool) { return l.live.next(from, false) }

// IsFree reports whether the message exists and is not locked.
func (l *Lane) IsFree(seq uint64) bool {
	c := l.live.at(seq)
	return c != nil && c.free&bit(seq) != 0
}

// Tail returns the slots, dead ones too, and the sequence of the first.
func (l *Lane) Tail() (first uint64, slots []Slot) {
	return l.next - uint64(len(l.tail)), l.tail
}

// Runs returns the lane's runs, which the caller must not reorder.
func (l *Lane) Runs() []*Run { return l.runs }

// RunFrom returns the first run that reaches seq, or nil.
func (l *Lane) RunFrom(seq uint64) *Run {
	if i := l.runIndex(seq); i < len(l.runs) {
		return l.runs[i]
	}
	return nil
}

func (l *Lane) runIndex(seq uint64) int {
	i, _ := slices.BinarySearchFunc(l.runs, seq, func(r *Run, seq uint64) int { return cmp.Compare(r.Ref.Last, seq) })
	return i
}

// Members returns the lane's live sequences as they are now.
func (l *Lane) Members() Frozen { return l.live.freeze() }

// Replace puts a rebuilt run in the place of the one at old, if that still has
// messages. No cut may be frozen.
func (l *Lane) Replace(old, rebuilt segment.Ref) {
	if invariant.Enabled {
		invariant.Check(l.frozenAt == 0, "run %+v is replaced while a cut is frozen", old)
	}
	if i := l.runIndex(old.First); i < len(l.runs) && l.runs[i].Ref == old {
		run := NewRun(rebuilt)
		run.Live, run.LiveBytes = l.runs[i].Live, l.runs[i].LiveBytes
		l.runs[i] = &run
	}
}

// Locate returns where a live message is: in a slot or else in a run.
func (l *Lane) Locate(seq uint64) (*Slot, *Run) {
	if first, slots := l.Tail(); seq >= first {
		return &slots[seq-first], nil
	}
	return nil, l.RunFrom(seq)
}

// leaveRun accounts for a message that has left a run.
func (l *Lane) leaveRun(i int, size uint32) {
	run := l.runs[i]
	run.Live--
	run.LiveBytes -= int64(size)
	if run.Live == 0 {
		if invariant.Enabled {
			invariant.Check(run.LiveBytes == 0, "run %+v is empty, and counts %d live bytes", run.Ref, run.LiveBytes)
		}
		l.runs = slices.Delete(l.runs, i, i+1)
	}
}

// trimTail drops the dead slots at the front, and returns how many.
func (l *Lane) trimTail() int {
	first, slots := l.Tail()
	seq, ok := l.NextLive(first)
	if !ok && first >= l.frozenAt { // or else a cut shares the slots, and they cannot be reused
		l.tail = l.tail[:0]
		return len(slots)
	} else if !ok {
		seq = l.next
	}
	l.tail = l.tail[seq-first:]
	return int(seq - first)
}
