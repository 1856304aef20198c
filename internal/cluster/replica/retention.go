package replica

import (
	"slices"

	"github.com/keelq/keelq/internal/storage/wal"
)

// maxIndexed bounds the entries that are kept for lagging members, at 8 bytes each in memory.
const maxIndexed = 8 << 20

var laggards = wal.Holder{Kind: wal.Replica, Name: "members that have not applied it"}

// retention decides how much log is kept for the members that lag.
type retention struct {
	store      *storage
	peers      *peers
	overBudget bool // entries have been dropped that a member may need
	// copying counts the snapshots being sent. Their receivers have until the tick
	// copiedUntil to be heard from.
	copying, copiedUntil int
}

// trim lets go of the entries that all members have, and of the oldest if they take
// too much disk. Every member does so, since any may be the next to lead.
func (r *retention) trim(ticks int, spare func(kept int64) int64) {
	s := r.store
	if ticks%electionTicks == 0 {
		s.age()
	}
	through := s.applied
	for _, m := range s.members.Members {
		switch has, known := r.peers.seen[m.ID]; {
		case m.ID == 0 || m.ID == r.peers.self:
		case known && has.Index >= s.base:
			through = min(through, has.Index)
		case r.peers.reachable(m.ID) || r.copying > 0 || ticks < r.copiedUntil:
			through = s.base // it will need all that follows its snapshot
		case r.peers.heard[m.ID].at.IsZero() && !r.overBudget:
			through = s.base // after a crash, it may be further on than was noted
		}
	}
	s.compact(max(through, s.last()-min(s.last(), maxIndexed)))

	if len(s.positions) > 0 {
		oldest := s.positions[0].Extent()
		if surplus := r.surplusExtents(oldest, spare); surplus > 0 {
			r.overBudget = true
			inSurplus, _ := slices.BinarySearch(s.positions, wal.ExtentStart(oldest+surplus))
			s.compact(s.base + uint64(inSurplus))
		}
	}
	r.hold()
}

// surplusExtents is how many from oldest on are more than may be kept behind the active log.
func (r *retention) surplusExtents(oldest uint64, spare func(kept int64) int64) uint64 {
	log := r.store.log
	kept := int64(log.End().Pos.Extent()-oldest)*log.ExtentBytes() - log.InUse()
	if kept <= 0 {
		return 0
	} else if over := kept - spare(kept); over > 0 {
		return uint64((over-1)/log.ExtentBytes() + 1)
	} else if log.Status().ExtentError != nil {
		return 1
	}
	return 0
}

func (r *retention) hold() {
	if s := r.store; len(s.positions) > 0 {
		s.log.Hold(laggards, s.positions[0])
	} else {
		s.log.Hold(laggards, s.log.End().Pos)
	}
}
