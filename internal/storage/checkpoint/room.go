package checkpoint

import (
	"github.com/keelq/keelq/internal/base/wire"
	"github.com/keelq/keelq/internal/storage/state"
)

// What a manifest can grow by, with no new definition.
const (
	// CountSize is for each message: its backout count, and its share of the live set
	// if those around it leave first.
	CountSize = 10
	// HoldSize is for each message of a queue with a BODELAY: when it failed.
	HoldSize = 16
	// RunSize is for each lane that has messages to write.
	RunSize = 80
	// QueueSize is for each queue: its media image.
	QueueSize = 48
	// ManifestSlack is for all that is too small or too rare to count.
	ManifestSlack = 256 << 10
)

// ManifestRoom describes the manifest that was published last.
type ManifestRoom struct {
	// Length is the most that the next one can take with no free disk.
	Length int64
	// Counts is the part of ManifestSize that is backout counts and holds.
	Counts int64
}

// ManifestRoom may be asked for after Publish.
func (s *Store) ManifestRoom() ManifestRoom { return s.copies.room }

// ClaimManifest has Publish make each copy at least that long, if the disk has the
// space, and shorten one that is over twice as long. The first Publish shortens none.
func (s *Store) ClaimManifest(length int64) { s.copies.claim = length }

// countBytes may give too few, which claims more room. Encoding them would sort them all again.
func countBytes(cut *state.Cut) (n int64) {
	var b []byte
	for i := range cut.Objects {
		oc := &cut.Objects[i]
		for key, count := range oc.Backouts {
			b = wire.AppendUvarints(b[:0], key.Seq, uint64(count))
			n += 1 + int64(len(b))
		}
		if oc.Holds != nil {
			n += int64(len(oc.Holds.Failures)) * leastHoldSize
		}
	}
	return n
}

// leastHoldSize has six bytes for a time, as any since 1971 takes.
const leastHoldSize = 12
