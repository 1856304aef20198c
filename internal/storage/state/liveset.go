package state

import (
	"cmp"
	"encoding/binary"
	"math/bits"
	"slices"

	"github.com/keelq/keelq/internal/base/wire"
)

// chunk covers the 64 sequences from base<<6.
type chunk struct {
	base uint64
	live uint64 // never 0
	free uint64 // the live ones that nobody has locked
}

// liveSet says which of a lane's messages exist and which are locked, in three
// bits a message. A roaring bitmap allocates each time it goes from empty to
// one member, which a flowing queue does for every message.
type liveSet struct {
	chunks []chunk // ascending
}

func bit(seq uint64) uint64 { return 1 << (seq & 63) }

func (s *liveSet) search(seq uint64) (int, bool) {
	base := seq >> 6
	if len(s.chunks) == 0 || base <= s.chunks[0].base {
		return 0, len(s.chunks) > 0 && base == s.chunks[0].base
	}
	if i := base - s.chunks[0].base; i < uint64(len(s.chunks)) && s.chunks[i].base == base {
		return int(i), true
	}
	return slices.BinarySearchFunc(s.chunks, base, func(c chunk, base uint64) int { return cmp.Compare(c.base, base) })
}

// at returns the chunk of seq, or nil if seq is not live.
func (s *liveSet) at(seq uint64) *chunk {
	if i, ok := s.search(seq); ok && s.chunks[i].live&bit(seq) != 0 {
		return &s.chunks[i]
	}
	return nil
}

// add takes a sequence above all others.
func (s *liveSet) add(seq uint64) {
	if n := len(s.chunks); n == 0 || s.chunks[n-1].base != seq>>6 {
		s.chunks = append(s.chunks, chunk{base: seq >> 6})
	}
	c := &s.chunks[len(s.chunks)-1]
	c.live |= bit(seq)
	c.free |= bit(seq)
}

func (s *liveSet) remove(seq uint64) (wasLive, wasFree bool) {
	i, ok := s.search(seq)
	if !ok || s.chunks[i].live&bit(seq) == 0 {
		return false, false
	}
	c := &s.chunks[i]
	wasFree = c.free&bit(seq) != 0
	c.live &^= bit(seq)
	c.free &^= bit(seq)
	switch {
	case c.live != 0:
	case i < len(s.chunks)/2:
		copy(s.chunks[1:], s.chunks[:i])
		s.chunks = s.chunks[1:]
	default:
		s.chunks = slices.Delete(s.chunks, i, i+1)
	}
	return true, wasFree
}

// next returns the first sequence at or after from: any live one, or only a free one.
func (s *liveSet) next(from uint64, onlyFree bool) (uint64, bool) {
	return s.first(from, func(c *chunk) uint64 {
		if onlyFree {
			return c.free
		}
		return c.live
	})
}

// first returns the first sequence at or after from among those that pick chooses of each chunk.
func (s *liveSet) first(from uint64, pick func(*chunk) uint64) (uint64, bool) {
	for i, _ := s.search(from); i < len(s.chunks); i++ {
		c := &s.chunks[i]
		word := pick(c)
		if c.base == from>>6 {
			word &^= bit(from) - 1
		}
		if word != 0 {
			return c.base<<6 + uint64(bits.TrailingZeros64(word)), true
		}
	}
	return 0, false
}

// span is n consecutive chunks with the same members.
type span struct{ base, n, word uint64 }

// Frozen is a lane's live sequences at a cut. However deep a queue is, it takes
// three spans if its messages leave in order.
type Frozen struct{ spans []span }

func (s *liveSet) freeze() Frozen {
	var spans []span
	for _, c := range s.chunks {
		if n := len(spans) - 1; n >= 0 && spans[n].word == c.live && spans[n].base+spans[n].n == c.base {
			spans[n].n++
		} else {
			spans = append(spans, span{c.base, 1, c.live})
		}
	}
	return Frozen{spans}
}

func (f Frozen) thaw() liveSet {
	var total uint64
	for _, sp := range f.spans {
		total += sp.n
	}
	chunks := make([]chunk, 0, total)
	for _, sp := range f.spans {
		for i := range sp.n {
			chunks = append(chunks, chunk{sp.base + i, sp.word, sp.word})
		}
	}
	return liveSet{chunks}
}

// Has reports whether seq was live.
func (f Frozen) Has(seq uint64) bool {
	spans := f.reaching(seq)
	return len(spans) > 0 && spans[0].base <= seq>>6 && spans[0].word&bit(seq) != 0
}

// reaching leaves out the spans that end before the chunk of seq.
func (f Frozen) reaching(seq uint64) []span {
	i, _ := slices.BinarySearchFunc(f.spans, seq>>6, func(sp span, base uint64) int { return cmp.Compare(sp.base+sp.n-1, base) })
	return f.spans[i:]
}

// next returns the first live sequence at or after from.
func (f Frozen) next(from uint64) (uint64, bool) {
	for _, sp := range f.reaching(from) {
		base, word := max(sp.base, from>>6), sp.word
		if rest := word &^ (bit(from) - 1); base == from>>6 && rest != 0 {
			word = rest
		} else if base == from>>6 {
			base++
		}
		if base < sp.base+sp.n {
			return base<<6 + uint64(bits.TrailingZeros64(word)), true
		}
	}
	return 0, false
}

// lenFrom is the number of live sequences at or after from.
func (f Frozen) lenFrom(from uint64) (n uint64) {
	for _, sp := range f.reaching(from) {
		n += (sp.base + sp.n - max(sp.base, from>>6)) * uint64(bits.OnesCount64(sp.word))
		if sp.base <= from>>6 {
			n -= uint64(bits.OnesCount64(sp.word & (bit(from) - 1)))
		}
	}
	return n
}

// Len is the number of live sequences.
func (f Frozen) Len() uint64 { return f.lenFrom(0) }

// Append appends the stored form: a count, then for each span the gap from the
// one before, its length, and its word.
func (f Frozen) Append(b []byte) []byte {
	b = binary.AppendUvarint(b, uint64(len(f.spans)))
	var end uint64
	for _, sp := range f.spans {
		b = binary.AppendUvarint(binary.AppendUvarint(b, sp.base-end), sp.n)
		b = binary.LittleEndian.AppendUint64(b, sp.word)
		end = sp.base + sp.n
	}
	return b
}

// ReadFrozen reads what Append wrote.
func ReadFrozen(r *wire.Reader) Frozen {
	const maxBase = 1 << 58
	var f Frozen
	var end uint64
	for range r.Count(10) {
		gap, n, word := r.Uvarint(), r.Uvarint(), r.Uint64()
		if n == 0 || word == 0 || gap > maxBase || n > maxBase || end+gap+n > maxBase {
			r.Fail()
			return Frozen{}
		}
		f.spans = append(f.spans, span{end + gap, n, word})
		end += gap + n
	}
	return f
}
