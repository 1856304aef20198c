package engine

import (
	"slices"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/state"
)

// A put to a queue with a duplicate window is looked at twice. If its id is in the
// window when it is admitted, the first put has taken effect, and this one is left
// out: it needs no room, and nothing is logged. Otherwise it carries its id's
// fingerprint, and state.Apply drops it if another has committed first.
//
// A put with a known id is a resend only if it has the same body, and does not follow
// a later get of that message. Another body is refused. What was got is stored again,
// once for each get; see receipts.go.

// duplicates is what the windows need besides the state.
type duplicates struct {
	clockLead  int64
	forgetting bool // an entry that frees old ids is on its way
	forgotAt   time.Time
}

// windowClock is the wall clock at the start plus the time since, so that setting
// the clock ages no window. It goes on from the state's if that is later, as it is
// after a restart with the clock set back, or a takeover from a host that ran ahead.
func (m *Manager) windowClock() int64 {
	now := m.started.UnixMilli() + time.Since(m.started).Milliseconds()
	m.duplicates.clockLead = max(m.duplicates.clockLead, m.state.Clock-now)
	return now + m.duplicates.clockLead
}

// BypassWindow makes the producer store every message, and leave duplicate windows
// as they are. It is for messages that are being moved rather than sent.
func (p *Producer) BypassWindow() {
	p.session.m.mu.Lock()
	defer p.session.m.unlock()
	p.bypassWindow = true
}

// windowWork is what a queue's window needs besides the state.
type windowWork struct {
	// admitted are the puts that are not in the window yet, by id.
	admitted map[uint64]admittedPuts
	// receipts are those of the ids that have been got since they were last put.
	receipts receipts
}

type admittedPuts struct {
	latest record.Fingerprint
	count  int64
}

func (q *queue) windowWork() *windowWork {
	if q.window == nil {
		q.window = &windowWork{admitted: map[uint64]admittedPuts{}}
	}
	return q.window
}

// count adds or, with n of -1, removes an admitted put.
func (w *windowWork) count(put *record.Fingerprint, n int64) {
	a := w.admitted[put.ID()]
	if a.count += n; n > 0 {
		a.latest = *put
	}
	if w.admitted[put.ID()] = a; a.count == 0 {
		delete(w.admitted, put.ID())
	}
}

// isResend reports whether the window holds the put of op, which is the nth copy of its
// message for q. If not, it marks op to be remembered.
func (p *Producer) isResend(q *queue, op *record.Op, nth int, given message.Receipt) (bool, error) {
	if op.Message.IDHash == 0 || p.bypassWindow {
		return false, nil
	}
	text := op.Message.ID()
	w, clock, body := q.Window(), p.session.m.windowClock(), op.Message.BodySum()
	earlier, known := q.lastPutOf(text, nth, op.Lane, clock)
	receipt := p.session.receiptFor(q, op, given, func(r message.Receipt) bool {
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
func (q *queue) lastPutOf(id string, nth int, lane record.Lane, clock int64) (_ record.Fingerprint, known bool) {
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

// countDuplicates returns what a commit does about the resends that were left out of it.
func (m *Manager) countDuplicates(queues []*queue, tally *int) func(error) {
	return func(err error) {
		for _, q := range queues {
			if err == nil {
				m.countDuplicate(q, tally)
			}
		}
	}
}

func (m *Manager) countDuplicate(q *queue, tally *int) {
	if tally != nil {
		*tally++
	}
	q.duplicates++
	m.counters.Duplicates++
}

// mayBeResend reports whether a put with the id of one of ops may be in the
// pipeline. The room that they lack may then be held by their own first put.
func (m *Manager) mayBeResend(ops ...record.Op) bool {
	for i := range ops {
		op := &ops[i]
		same := func(c claim) bool { return c.once != nil && c.once.ID() == op.Once.ID() && c.queue.def.ID == op.Queue }
		puts := func(p *pending) bool { return slices.ContainsFunc(p.claims, same) }
		if op.Once != nil && (slices.ContainsFunc(m.pipeline.writing, puts) || slices.ContainsFunc(m.pipeline.stalled, puts)) {
			return true
		}
	}
	return false
}

// roomForPuts is room for a client's puts, which may be resends or wait only for old ids to leave.
func (a *admission) roomForPuts(ops []record.Op, logBytes int) error {
	m := a.m
	err := a.room(ops, logBytes)
	if err != nil && err != errNotYet && (m.mayBeResend(ops...) || m.forgetOldIDs()) { //nolint:errorlint // never wrapped
		return errNotYet
	}
	return err
}

// idBytes bounds what the windows take in a manifest, once all that is admitted has committed.
func (m *Manager) idBytes() int64 { return (m.state.IDs + m.claimed.ids) * int64(state.IDSize) }

// forgetOldIDs frees the room of ids that have left their windows, which otherwise
// waits for the next put to each queue. It reports whether that is under way.
// Ids leave all the time, and each entry costs a write: so refused puts get one a
// second, and leave half of the margin to gets.
func (m *Manager) forgetOldIDs() bool {
	d := &m.duplicates
	if d.forgetting || m.state.IDs == 0 || m.stopped != nil || time.Since(d.forgotAt) < retryDelay {
		return d.forgetting
	}
	forget := &pending{entry: record.Entry{Type: record.Commit, Clock: m.windowClock()}}
	if len(m.pipeline.stalled) > 0 || m.room() < m.roomNeeded(forget)+m.logSpace.margin/2 || !m.state.HasOldIDs(forget.entry.Clock) {
		return false
	}
	d.forgetting, forget.settled = true, func(error) { d.forgetting, d.forgotAt = false, time.Now() }
	m.append(forget)
	return d.forgetting
}
