package bench

import (
	"crypto/rand"
	"encoding/binary"
	"hash/crc32"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
)

// MinSize is the size of a body with no filling:
//
//	| crc 4 | sender 4 | number 8 | sent 8 | random filling |
//
// The checksum covers the rest and starts from the run's own seed, so a message
// of another run fails it too.
const MinSize = 24

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// stamp is what a body says of itself.
type stamp struct {
	sender int
	number uint64
	sent   time.Duration // since the run began
}

// ledger checks that each message arrives once, and intact.
type ledger struct {
	seed     uint32
	size     int
	arrivals atomic.Uint64

	mu   sync.Mutex
	seen [][]uint64 // a bit for each message of each sender
}

func (l *ledger) newBody() []byte {
	body := make([]byte, l.size)
	rand.Read(body)
	return body
}

func (l *ledger) seal(body []byte, s stamp) {
	binary.BigEndian.PutUint32(body[4:], uint32(s.sender))
	binary.BigEndian.PutUint64(body[8:], s.number)
	binary.BigEndian.PutUint64(body[16:], uint64(s.sent))
	binary.BigEndian.PutUint32(body, crc32.Update(l.seed, castagnoli, body[4:]))
}

// admit records an arrival.
func (l *ledger) admit(body []byte) (stamp, error) {
	if len(body) != l.size || binary.BigEndian.Uint32(body) != crc32.Update(l.seed, castagnoli, body[4:]) {
		return stamp{}, reason.MessageError.Errorf("a message of %d bytes is damaged, or is not from this run; check the broker and its disk", len(body))
	}
	s := stamp{int(binary.BigEndian.Uint32(body[4:])), binary.BigEndian.Uint64(body[8:]), time.Duration(binary.BigEndian.Uint64(body[16:]))}
	word, bit := s.number/64, uint64(1)<<(s.number%64)

	l.mu.Lock()
	defer l.mu.Unlock()
	for uint64(len(l.seen[s.sender])) <= word {
		l.seen[s.sender] = append(l.seen[s.sender], 0)
	}
	if l.seen[s.sender][word]&bit != 0 {
		return s, reason.MessageError.Errorf("message %d of sender %d arrived twice; see the broker's log", s.number, s.sender)
	}
	l.seen[s.sender][word] |= bit
	l.arrivals.Add(1)
	return s, nil
}
