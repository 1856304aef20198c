package offline

import (
	"crypto/sha256"
	"encoding/binary"

	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
)

// maxTwins bounds the messages that twins remembers. Those beyond are exported twice.
const maxTwins = 2 << 20

// twins counts exported messages whose puts are still in the log, so that those are
// not exported again. It leaves out any that may have been put before the log begins,
// or one of them could stand for another with the same bytes. A nil *twins counts none.
type twins struct {
	logBegan int64
	counts   map[[16]byte]uint32
}

func newTwins(logBegan int64) *twins { return &twins{logBegan, map[[16]byte]uint32{}} }

func fingerprint(queue object.ID, m *message.Message) [16]byte {
	h := sha256.New()
	h.Write(m.Append(binary.AppendUvarint(nil, uint64(queue))))
	h.Write(m.Content)
	return [16]byte(h.Sum(nil))
}

func (t *twins) add(queue object.ID, m *message.Message) {
	if t != nil && m.PutTime > t.logBegan && len(t.counts) < maxTwins {
		t.counts[fingerprint(queue, m)]++
	}
}

// take reports whether such a message has been counted, and uses that count up.
func (t *twins) take(queue object.ID, m *message.Message) bool {
	if t == nil {
		return false
	}
	key := fingerprint(queue, m)
	if t.counts[key] == 0 {
		return false
	}
	t.counts[key]--
	return true
}
