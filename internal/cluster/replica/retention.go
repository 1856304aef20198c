package replica

import (
	"slices"

	"github.com/keelq/keelq/internal/storage/wal"
)

// maxIndexed bounds the entries that are kept for lagging members, at 8 bytes each in memory.
const maxIndexed = 8 << 20

var laggards = wal.Holder{Kind: wal.Replica, Name: "members that have not applied it"}

// trimLog lets go of the entries that all members have, and of the oldest if they take
// too much disk. Every member does so, since any may be the next to lead.
func (n *node) trimLog() {
	s := n.store
	if n.ticks%electionTicks == 0 {
		s.large.age()
	}
	through := s.applied
	for _, m := range s.members.Members {
		switch has, known := n.watch.seen[m.ID]; {
		case m.ID == 0 || m.ID == n.self:
		case known && has.Index >= s.base:
			through = min(through, has.Index)
		case n.reachable(m.ID) || n.watch.copying > 0 || n.ticks < n.watch.copiedUntil:
			through = s.base // it will need all that follows its snapshot
		case n.heard[m.ID].at.IsZero() && !n.watch.overBudget:
			through = s.base // after a crash, it may be further on than was noted
		}
	}
	s.compact(max(through, s.last()-min(s.last(), maxIndexed)))

	if len(s.positions) > 0 {
		oldest := s.positions[0].Extent()
		if surplus := n.surplusExtents(oldest); surplus > 0 {
			n.watch.overBudget = true
			inSurplus, _ := slices.BinarySearch(s.positions, wal.ExtentStart(oldest+surplus))
			s.compact(s.base + uint64(inSurplus))
		}
	}
	n.holdLog()
}

// surplusExtents is how many from oldest on are more than may be kept behind the active log.
func (n *node) surplusExtents(oldest uint64) uint64 {
	log := n.writer.log
	kept := int64(log.End().Pos.Extent()-oldest)*log.ExtentBytes() - log.InUse()
	if kept <= 0 {
		return 0
	} else if over := kept - n.manager.SpareLog(kept); over > 0 {
		return uint64((over-1)/log.ExtentBytes() + 1)
	} else if log.Status().ExtentError != nil {
		return 1
	}
	return 0
}

func (n *node) holdLog() {
	if s := n.store; len(s.positions) > 0 {
		n.writer.log.Hold(laggards, s.positions[0])
	} else {
		n.writer.log.Hold(laggards, n.writer.log.End().Pos)
	}
}
