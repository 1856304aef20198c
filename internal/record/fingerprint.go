package record

import (
	"crypto/sha256"
	"encoding/binary"
)

// Fingerprint stands for a message id in a queue's duplicate window. It is part of
// the on-disk format.
type Fingerprint [16]byte

// FingerprintOf takes an id in its text form. When one publication puts several copies
// on a queue, nth numbers them from 0, so that they are no duplicates of each other.
func FingerprintOf(id string, nth int) Fingerprint {
	var buf [128]byte
	sum := sha256.Sum256(append(binary.AppendUvarint(buf[:0], uint64(nth)), id...))
	return Fingerprint(sum[:])
}
