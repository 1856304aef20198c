package state

import (
	"cmp"
	"iter"
	"slices"
)

// tailBlock is how many sequences of a tail share a deadline, as those of an index page do.
const tailBlock = 256

// blockDeadline is at or before that of every unlocked message in a block of the tail.
type blockDeadline struct {
	first uint64 // a multiple of tailBlock
	at    int64  // 0 if none has one any more
}

// noteDeadline is for a message of the tail that has been put or unlocked.
func (l *Lane) noteDeadline(seq uint64, deadline int64) {
	first := seq - seq%tailBlock
	i, ok := slices.BinarySearchFunc(l.deadlines, first, func(b blockDeadline, first uint64) int { return cmp.Compare(b.first, first) })
	if ok {
		l.deadlines[i].at = Earlier(l.deadlines[i].at, deadline)
		return
	}
	l.deadlines = slices.Insert(l.deadlines, i, blockDeadline{first, deadline})
	for tail, _ := l.Tail(); l.deadlines[0].first+tailBlock <= tail; {
		l.deadlines = l.deadlines[1:]
	}
}

// TailDeadline is to the tail what Run.Deadline is to a run.
func (l *Lane) TailDeadline() (earliest int64) {
	for _, b := range l.deadlines {
		earliest = Earlier(earliest, b.at)
	}
	return earliest
}

// NearlyDue yields the tail's unlocked messages that are due, among a few of their neighbours.
// The caller must lock those that are due, or stop, and may change nothing else.
func (l *Lane) NearlyDue(now int64) iter.Seq2[uint64, *Slot] {
	return func(yield func(uint64, *Slot) bool) {
		tail, slots := l.Tail()
		for i, b := range l.deadlines {
			if b.at == 0 || b.at > now {
				continue
			}
			var later int64
			for seq := max(b.first, tail); seq < min(b.first+tailBlock, l.next); seq++ {
				if !l.IsFree(seq) {
					continue
				} else if !yield(seq, &slots[seq-tail]) {
					return
				} else if deadline := Deadline(l.ID, &slots[seq-tail].Meta); deadline > now {
					later = Earlier(later, deadline)
				}
			}
			l.deadlines[i].at = later
		}
	}
}
