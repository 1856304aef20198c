package engine

import (
	"hash/maphash"

	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/storage/record"
)

// maxReceipts is how many gets a connection, or a queue with a duplicate window,
// remembers at least. It is above the 10,000 that a consumer may have unsettled.
const maxReceipts = 1 << 15

// receipts are those of recent gets, by message id.
type receipts struct{ recent, older map[uint64]message.Receipt }

var receiptSeed = maphash.MakeSeed()

func receiptKey(msg *message.Message) uint64 {
	return maphash.String(receiptSeed, message.IDKey(msg.ID()))
}

func (r *receipts) add(key uint64, receipt message.Receipt) {
	if r.recent == nil || len(r.recent) == maxReceipts {
		r.recent, r.older = map[uint64]message.Receipt{}, r.recent
	}
	r.recent[key] = receipt
}

func (r *receipts) of(key uint64) message.Receipt {
	if receipt, ok := r.recent[key]; ok {
		return receipt
	}
	return r.older[key]
}

func (r *receipts) forget(key uint64) {
	delete(r.recent, key)
	delete(r.older, key)
}

// receiptOf differs for any two of 2^27 messages in a row on one queue.
func receiptOf(q *queue, key record.Key) message.Receipt {
	const spread = 0x9E3779B97F4A7C15
	queue := uint32(uint64(q.def.ID) * spread >> 32)
	return max(message.Receipt(queue+uint32(key.Seq)<<5+uint32(key.Lane)), message.FirstReceipt)
}

// giveReceipt notes a get, for a later put of the same message to a queue with a
// duplicate window.
func (s *Session) giveReceipt(q *queue, key record.Key, msg *message.Message) {
	if msg.IDHash == 0 || !s.m.state.HasWindows() {
		return
	}
	id := receiptKey(msg)
	msg.Receipt = receiptOf(q, key)
	s.receipts.add(id, msg.Receipt)
	if q.Window() != nil {
		q.windowWork().receipts.add(id, msg.Receipt)
	}
}

// receiptFor returns that of the get which a put to q follows, or NoReceipt. used
// reports whether a put with that receipt has been stored.
func (s *Session) receiptFor(q *queue, op *record.Op, given message.Receipt, used func(message.Receipt) bool) (receipt message.Receipt) {
	id := receiptKey(&op.Message)
	switch given {
	case message.NoReceipt:
		receipt = s.receipts.of(id)
	case message.Resent:
	default:
		return given
	}
	// A delayed message is got only after its time, so one that is still to come is no
	// resend if the last has been got, by whomever.
	anyones := q.windowWork().receipts.of(id)
	if anyones == message.NoReceipt || !op.Lane.IsWaiting() || receipt != message.NoReceipt && !used(receipt) {
		return receipt
	}
	if receipt != message.NoReceipt {
		s.receipts.add(id, anyones) // for a resend of this put
	}
	return anyones
}
