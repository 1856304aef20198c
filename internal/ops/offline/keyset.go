package offline

import (
	"math/bits"

	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/record"
)

// keySet is a set of messages, in about a byte each where sequences are close together.
type keySet map[object.ID]map[record.Key]uint64

func word(key record.Key) (record.Key, uint64) {
	return record.Key{Lane: key.Lane, Seq: key.Seq / 64}, 1 << (key.Seq % 64)
}

func (s keySet) add(queue object.ID, key record.Key) {
	if s[queue] == nil {
		s[queue] = map[record.Key]uint64{}
	}
	at, bit := word(key)
	s[queue][at] |= bit
}

func (s keySet) has(queue object.ID, key record.Key) bool {
	at, bit := word(key)
	return s[queue][at]&bit != 0
}

func (s keySet) remove(queue object.ID, key record.Key) {
	if at, bit := word(key); s.has(queue, key) {
		s[queue][at] &^= bit
	}
}

func (s keySet) count(queue object.ID) (n int64) {
	for _, w := range s[queue] {
		n += int64(bits.OnesCount64(w))
	}
	return n
}
