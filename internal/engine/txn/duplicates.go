package txn

import (
	"strings"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/storage/record"
)

// A put to a queue with a duplicate window is looked at twice. If its id is in the
// window when it is admitted, the first put has taken effect, and this one is left
// out: it needs no room, and is only noted if there is some. Otherwise it carries its id's
// fingerprint, and state.Apply drops it if another has committed first.
//
// A put with a known id is a resend only if it has the same body, and does not follow
// a later get of that message. Another body is refused. What was got is stored again,
// once for each get; see receipts.go.

// WindowClock is the wall clock at the start plus the time since, so that setting the
// clock ages no window. It goes on from the state's if that is later, as it is after a
// restart with the clock set back, or a takeover from a host that ran ahead.
func (t *Table) WindowClock(now time.Time) int64 {
	// A caller may have read now before it had the lock. That must not pass for a clock set back.
	t.elapsed = max(t.elapsed, now.Sub(t.meter.Started))
	clock := t.meter.Started.UnixMilli() + t.elapsed.Milliseconds()
	t.clockLead = max(t.clockLead, t.state.Clock-clock)
	return clock + t.clockLead
}

// window is what a queue's duplicate window needs besides the state.
type window struct {
	// admitted are the puts that are not in the window yet, by id.
	admitted map[uint64]admittedPuts
	// receipts are those of the ids that have been got since they were last put.
	receipts Receipts
}

type admittedPuts struct {
	latest record.Fingerprint
	count  int64
}

func (q *Queue) windowWork() *window {
	if q.window == nil {
		q.window = &window{admitted: map[uint64]admittedPuts{}}
	}
	return q.window
}

// count adds or, with n of -1, removes an admitted put.
func (w *window) count(put *record.Fingerprint, n int64) {
	a := w.admitted[put.ID()]
	if a.count += n; n > 0 {
		a.latest = *put
	}
	if w.admitted[put.ID()] = a; a.count == 0 {
		delete(w.admitted, put.ID())
	}
}

// Resend is a put that its queue has had already.
type Resend struct {
	Queue *Queue
	// Note is nil unless the put would have been logged.
	Note *record.Resend
}

// ResendOf describes the put of op, of which it keeps nothing.
func (q *Queue) ResendOf(op *record.Op) Resend {
	if op.Lane.IsVolatile() {
		return Resend{Queue: q}
	}
	id, correlationID := strings.Clone(record.Clip(op.Message.ID())), strings.Clone(record.Clip(op.Message.CorrelationID()))
	return Resend{q, &record.Resend{Queue: op.Queue, ID: id, CorrelationID: correlationID}}
}

// IsResend reports whether the window holds the put of op, which is the nth copy of its
// message for q. If not, it marks op to be remembered. body is the message's BodySum, given
// the receipt that came with it, and senders are those of its connection.
func (q *Queue) IsResend(op *record.Op, nth int, body uint32, given message.Receipt, senders *Receipts, clock int64) (bool, error) {
	if op.Message.IDHash == 0 {
		return false, nil
	}
	w, text := q.Window(), op.Message.ID()
	earlier, known := q.lastPutOf(text, nth, op.Lane, clock)
	receipt := senders.receiptFor(q, op, given, func(r message.Receipt) bool {
		with := earlier.With(body, r)
		return known && r == earlier.Receipt() || w.Holds(&with, op.Lane, clock)
	})
	put := earlier.With(body, receipt)
	op.Once = &put
	// A window may have been stored with ids alone, as they were spelt.
	if alone := record.FingerprintOf(text, nth); w.Holds(&put, op.Lane, clock) || receipt == message.NoReceipt && w.Holds(&alone, op.Lane, clock) {
		return true, nil
	}
	switch {
	case !known, receipt != message.NoReceipt && receipt != earlier.Receipt():
		return false, nil
	case earlier.Body() != put.Body():
		return false, reason.MessageIDError.Errorf("%v has had a message with the id %.300q and another body within its DUPWINDOW; give each message an id of its own", q, text)
	}
	put = earlier // whose sender may have had a receipt, on a connection that has ended
	return w.Holds(&put, op.Lane, clock), nil
}

// lastPutOf returns the fingerprint of the last put with any spelling of an id, which
// may still be on its way. If there is none, it returns the id's own.
func (q *Queue) lastPutOf(id string, nth int, lane record.Lane, clock int64) (_ record.Fingerprint, known bool) {
	own := record.FingerprintOf(message.IDKey(id), nth)
	for i, spelling := range message.SpellingsOf(id) {
		put := own
		if i > 0 && message.IDKey(spelling) != spelling {
			continue
		} else if i > 0 {
			put = record.FingerprintOf(spelling, nth)
		}
		if a, ok := q.windowWork().admitted[put.ID()]; ok {
			return a.latest, true
		}
		if latest, ok := q.Window().Latest(&put, lane, clock); ok {
			return latest, true
		}
	}
	return own, false
}
