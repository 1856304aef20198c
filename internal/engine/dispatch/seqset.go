package dispatch

import (
	"cmp"
	"math/bits"
	"slices"
)

// seqSet is a set of sequences of one lane, in ascending words. Its ends are the cheapest to change.
type seqSet []seqWord

// seqWord covers the 64 sequences from base<<6.
type seqWord struct {
	base    uint64
	members uint64 // never 0
}

func (s seqSet) search(base uint64) (int, bool) {
	if len(s) > 0 {
		if i := base - s[0].base; i < uint64(len(s)) && s[i].base == base {
			return int(i), true
		}
	}
	return slices.BinarySearchFunc(s, base, func(w seqWord, base uint64) int { return cmp.Compare(w.base, base) })
}

// word returns the members among the 64 sequences from base<<6.
func (s seqSet) word(base uint64) uint64 {
	if i, ok := s.search(base); ok {
		return s[i].members
	}
	return 0
}

func (s *seqSet) add(seq uint64) {
	i, ok := s.search(seq >> 6)
	if !ok {
		*s = slices.Insert(*s, i, seqWord{base: seq >> 6})
	}
	(*s)[i].members |= 1 << (seq & 63)
}

func (s *seqSet) remove(seq uint64) {
	i, ok := s.search(seq >> 6)
	if !ok {
		return
	}
	switch (*s)[i].members &^= 1 << (seq & 63); {
	case (*s)[i].members != 0:
	case i == 0:
		*s = (*s)[1:]
	default:
		*s = slices.Delete(*s, i, i+1)
	}
}

// next returns the first member at or after from.
func (s seqSet) next(from uint64) (uint64, bool) {
	i, _ := s.search(from >> 6)
	for _, w := range s[i:] {
		if w.base == from>>6 {
			w.members &^= 1<<(from&63) - 1
		}
		if w.members != 0 {
			return w.base<<6 + uint64(bits.TrailingZeros64(w.members)), true
		}
	}
	return 0, false
}

// last is for a set that is not empty.
func (s seqSet) last() uint64 {
	w := s[len(s)-1]
	return w.base<<6 + uint64(bits.Len64(w.members)-1)
}

func (s seqSet) has(seq uint64) bool { return s.word(seq>>6)&(1<<(seq&63)) != 0 }

// from returns the words that reach seq, for advance.
func (s seqSet) from(seq uint64) seqSet {
	i, _ := s.search(seq >> 6)
	return s[i:]
}

// advance is word for ascending bases. It drops the words that it has gone past.
func (s *seqSet) advance(base uint64) uint64 {
	for len(*s) > 0 && (*s)[0].base < base {
		*s = (*s)[1:]
	}
	if len(*s) > 0 && (*s)[0].base == base {
		return (*s)[0].members
	}
	return 0
}

func (s *seqSet) addAll(other seqSet) {
	for _, w := range other {
		if i, ok := s.search(w.base); ok {
			(*s)[i].members |= w.members
		} else {
			*s = slices.Insert(*s, i, w)
		}
	}
}

func (s *seqSet) removeAll(other seqSet) {
	emptied := false
	for _, w := range other {
		if i, ok := s.search(w.base); ok {
			(*s)[i].members &^= w.members
			emptied = emptied || (*s)[i].members == 0
		}
	}
	if emptied {
		*s = slices.DeleteFunc(*s, func(w seqWord) bool { return w.members == 0 })
	}
}

func (s seqSet) size() (n int64) {
	for _, w := range s {
		n += int64(bits.OnesCount64(w.members))
	}
	return n
}
