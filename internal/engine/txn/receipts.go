package txn

import (
	"hash/maphash"

	"github.com/keelq/keelq/internal/engine/catalog"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/record"
)

// maxReceipts is how many gets a connection, or a queue with a duplicate window,
// remembers at least. It is above the 10,000 that a consumer may have unsettled.
const maxReceipts = 1 << 15

// Receipts are those of recent gets, by message id.
type Receipts struct{ recent, older map[uint64]message.Receipt }

var receiptSeed = maphash.MakeSeed()

func receiptKey(msg *message.Message) uint64 {
	return maphash.String(receiptSeed, message.IDKey(msg.ID()))
}

func (r *Receipts) add(key uint64, receipt message.Receipt) {
	if r.recent == nil || len(r.recent) == maxReceipts {
		r.recent, r.older = map[uint64]message.Receipt{}, r.recent
	}
	r.recent[key] = receipt
}

func (r *Receipts) of(key uint64) message.Receipt {
	if receipt, ok := r.recent[key]; ok {
		return receipt
	}
	return r.older[key]
}

// Of returns the receipt of the last get of a message with that one's id, or NoReceipt.
func (r *Receipts) Of(msg *message.Message) message.Receipt {
	if r.recent == nil || msg.IDHash == 0 {
		return message.NoReceipt
	}
	return r.of(receiptKey(msg))
}

func (r *Receipts) forget(key uint64) {
	delete(r.recent, key)
	delete(r.older, key)
}

// receiptOf differs for any two of 2^27 messages in a row on one queue.
func receiptOf(id object.ID, key record.Key) message.Receipt {
	const spread = 0x9E3779B97F4A7C15
	queue := uint32(uint64(id) * spread >> 32)
	return max(message.Receipt(queue+uint32(key.Seq)<<5+uint32(key.Lane)), message.FirstReceipt)
}

// GiveReceipt notes a get among its connection's receipts, for a later put of the same
// message to a queue with a duplicate window, which may be on another queue manager.
func (t *Table) GiveReceipt(getters *Receipts, queue object.ID, key record.Key, msg *message.Message) {
	if msg.IDHash == 0 || !t.state.HasWindows() && !t.catalog.HasXmitQs() {
		return
	}
	q := t.queues[queue]
	if q != nil && catalog.InTransit(q.Queue, msg) {
		return // its header has the receipt that counts
	}
	id := receiptKey(msg)
	msg.Receipt = receiptOf(queue, key)
	getters.add(id, msg.Receipt)
	if q != nil && q.Window() != nil {
		q.windowWork().receipts.add(id, msg.Receipt)
	}
}

// receiptFor returns that of the get which a put to q follows, or NoReceipt. used
// reports whether a put with that receipt has been stored.
func (r *Receipts) receiptFor(q *Queue, op *record.Op, given message.Receipt, used func(message.Receipt) bool) (receipt message.Receipt) {
	id := receiptKey(&op.Message)
	switch given {
	case message.NoReceipt:
		receipt = r.of(id)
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
		r.add(id, anyones) // for a resend of this put
	}
	return anyones
}
