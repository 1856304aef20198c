package roster

import (
	"maps"
	"slices"

	"github.com/keelq/keelq/internal/base/wire"
)

// HardState is what one member must not forget, besides its entries.
type HardState struct {
	Self       uint64 // 0 while the member is being made standalone
	Term, Vote uint64
	// Seen is how far each other member is known to have come. One that finds
	// itself behind that has been restored from a copy, and keeps the mark under its own id.
	Seen map[uint64]Mark
}

// Mark is a term, and a committed index, that a member has on its disk. Neither ever falls.
type Mark struct{ Term, Index uint64 }

// Max takes the higher of each.
func (m Mark) Max(other Mark) Mark { return Mark{max(m.Term, other.Term), max(m.Index, other.Index)} }

// Append appends the stored form:
//
//	| self | term | vote | count | id, term, index ... |
func (s *HardState) Append(b []byte) []byte {
	b = wire.AppendUvarints(b, s.Self, s.Term, s.Vote, uint64(len(s.Seen)))
	for _, id := range slices.Sorted(maps.Keys(s.Seen)) {
		b = wire.AppendUvarints(b, id, s.Seen[id].Term, s.Seen[id].Index)
	}
	return b
}

// ReadHardState reads what Append wrote.
func ReadHardState(r *wire.Reader) *HardState {
	s := &HardState{Self: r.Uvarint(), Term: r.Uvarint(), Vote: r.Uvarint(), Seen: map[uint64]Mark{}}
	for range r.Count(3) {
		id := r.Uvarint()
		s.Seen[id] = Mark{r.Uvarint(), r.Uvarint()}
	}
	return s
}
