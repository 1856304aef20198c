package replay

import (
	"cmp"
	"slices"

	"github.com/keelq/keelq/internal/storage/wal"
)

// Cutbacks are the entries of a member's log that have an index for the second time. Each
// supersedes the earlier one of that index, and all after it. They ascend in position and index.
type Cutbacks []Cutback

// Cutback is where such an entry lies, and its index.
type Cutback struct {
	Pos   wal.Pos
	Index uint64
}

// Add takes the next, in the order of the log.
func (c *Cutbacks) Add(rec *wal.Record) {
	*c = append(slices.DeleteFunc(*c, func(earlier Cutback) bool { return earlier.Index >= rec.Index }), Cutback{rec.Pos, rec.Index})
}

// Supersede reports whether the entry never took effect.
func (c Cutbacks) Supersede(rec *wal.Record) bool {
	i, _ := slices.BinarySearchFunc(c, rec.Pos+1, func(c Cutback, pos wal.Pos) int { return cmp.Compare(c.Pos, pos) })
	return i < len(c) && c[i].Index <= rec.Index
}
