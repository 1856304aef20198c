package record

import (
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/keelq/keelq/internal/base/wire"
)

// ArchiveState is what an ArchiveNote says of the archive that it lies in, as of that place.
type ArchiveState struct {
	// Last is the last entry. Its Term and Sum are 0 if the archive lacks it.
	Last EntryID
	// Owners are the groups and the logs whose entries the archive has.
	Owners [][16]byte
	// Gap is the latest, if there has been one.
	Gap ArchiveGap
}

// EntryID tells an entry from any other of its index.
type EntryID struct {
	Index, Term uint64
	Sum         uint32 // of the payload
}

// ArchiveGap is a range of entries that nobody had any more, at a Time in Unix milliseconds.
type ArchiveGap struct {
	First, Last uint64
	Time        int64
}

// Append appends the stored form:
//
//	| index | term | checksum | gap: first, last, time | owners: id 16 |
func (s *ArchiveState) Append(b []byte) []byte {
	b = wire.AppendUvarints(b, s.Last.Index, s.Last.Term, uint64(s.Last.Sum), s.Gap.First, s.Gap.Last)
	b = wire.AppendUvarints(binary.AppendVarint(b, s.Gap.Time), uint64(len(s.Owners)))
	for _, id := range s.Owners {
		b = append(b, id[:]...)
	}
	return b
}

// ReadArchiveState reads what Append wrote.
func ReadArchiveState(payload []byte) (s ArchiveState, err error) {
	r := wire.NewReader(payload)
	s.Last, s.Gap = EntryID{r.Uvarint(), r.Uvarint(), uint32(r.Uvarint())}, ArchiveGap{r.Uvarint(), r.Uvarint(), r.Varint()}
	s.Owners = make([][16]byte, r.Count(16))
	for i := range s.Owners {
		copy(s.Owners[i][:], r.Take(16))
	}
	return s, r.End()
}

// IsOf reports whether the group or the log of that id is among the owners.
func (s *ArchiveState) IsOf(id [16]byte) bool { return slices.Contains(s.Owners, id) }

func (s *ArchiveState) String() string {
	text := fmt.Sprintf("%v after entry %d", ArchiveNote, s.Last.Index)
	if s.Gap.Last != 0 {
		text += fmt.Sprintf("; its latest gap is from entry %d to %d", s.Gap.First, s.Gap.Last)
	}
	return text
}
