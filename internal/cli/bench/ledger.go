package bench

import (
	"crypto/rand"
	"encoding/binary"
	"hash/crc32"
	"sync"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
)

// MinSize is the size of a body with no filling:
//
//	| crc 4 | sender 4 | number 8 | sent 8 | random filling |
//
// The checksum starts from the run's own seed, so a message of another run fails it
// too. It covers the filling and then the stamp, so a sender reads its filling only once.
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
	seed uint32
	size int

	mu   sync.Mutex
	seen [][]uint64 // a bit for each message of each sender
}

// blank is a body that can be stamped and sent again and again.
type blank struct {
	body       []byte
	fillingSum uint32
}

func (l *ledger) newBlank() blank {
	body := make([]byte, l.size)
	rand.Read(body)
	return blank{body, l.fillingSum(body)}
}

func (l *ledger) fillingSum(body []byte) uint32 {
	return crc32.Update(l.seed, castagnoli, body[MinSize:])
}

func (b blank) checksum() uint32 { return crc32.Update(b.fillingSum, castagnoli, b.body[4:MinSize]) }

func (b blank) seal(s stamp) {
	body := b.body
	binary.BigEndian.PutUint32(body[4:], uint32(s.sender))
	binary.BigEndian.PutUint64(body[8:], s.number)
	binary.BigEndian.PutUint64(body[16:], uint64(s.sent))
	binary.BigEndian.PutUint32(body, b.checksum())
}

// admit records an arrival.
func (l *ledger) admit(body []byte) (stamp, error) {
	if len(body) != l.size || binary.BigEndian.Uint32(body) != (blank{body, l.fillingSum(body)}).checksum() {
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
	return s, nil
}
