package roster

import (
	"slices"

	"github.com/keelq/keelq/internal/base/wire"
)

// Lineage is the latest takeovers that a member has applied, oldest first. Two
// histories can part only at a takeover, so it tells them apart long after the log
// has gone. A Lineage is never changed in place.
type Lineage []Reign

// Reign is the start of one active member's entries.
type Reign struct {
	Takeover uint64 // its index
	// Sum is the history's checksum one entry later, since a takeover has no content.
	Sum uint32
}

const maxReigns = 256

// After returns the lineage once an entry has been applied, which made the history's checksum sum.
func (l Lineage) After(index uint64, isTakeover bool, sum uint32) Lineage {
	if n := len(l); n > 0 && l[n-1].Takeover+1 == index {
		l = slices.Clone(l)
		l[n-1].Sum = sum
	}
	if isTakeover {
		l = append(slices.Clip(l[max(0, len(l)+1-maxReigns):]), Reign{Takeover: index})
	}
	return l
}

// Contradicts reports whether the two differ in what both remember of the entries up to applied.
func (l Lineage) Contradicts(other Lineage, applied uint64) bool {
	if len(l) == 0 || len(other) == 0 {
		return false
	}
	from := max(l[0].Takeover, other[0].Takeover)
	outside := func(r Reign) bool { return r.Takeover < from || r.Takeover > applied }
	return !slices.EqualFunc(slices.DeleteFunc(slices.Clone(l), outside), slices.DeleteFunc(slices.Clone(other), outside), func(a, b Reign) bool {
		return a.Takeover == b.Takeover && (a.Sum == b.Sum || a.Takeover == applied)
	})
}

// Append encodes it as a list of (takeover, sum).
func (l Lineage) Append(b []byte) []byte {
	b = wire.AppendUvarints(b, uint64(len(l)))
	for _, r := range l {
		b = wire.AppendUvarints(b, r.Takeover, uint64(r.Sum))
	}
	return b
}

// ReadLineage is the reverse of Append.
func ReadLineage(r *wire.Reader) (l Lineage) {
	for range r.Count(2) {
		l = append(l, Reign{r.Uvarint(), uint32(r.Uvarint())})
	}
	return l
}
