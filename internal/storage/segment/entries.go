package segment

import (
	"cmp"
	"slices"
)

// EntriesFrom returns the part of a page that begins at or after seq.
func EntriesFrom(entries []Entry, seq uint64) []Entry {
	if len(entries) > 0 && seq >= entries[0].Seq {
		if i := seq - entries[0].Seq; i < uint64(len(entries)) && entries[i].Seq == seq {
			return entries[i:]
		}
	}
	i, _ := slices.BinarySearchFunc(entries, seq, func(e Entry, seq uint64) int { return cmp.Compare(e.Seq, seq) })
	return entries[i:]
}
