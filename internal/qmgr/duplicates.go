package qmgr

import (
	"slices"
	"time"

	"github.com/keelq/keelq/internal/reason"
	"github.com/keelq/keelq/internal/record"
	"github.com/keelq/keelq/internal/state"
)

// A put to a queue with a duplicate window is looked at twice. If its id is in the
// window when it is admitted, the first put has taken effect, and this one is left
// out: it needs no room, and nothing is logged. Otherwise it carries its id's
// fingerprint, and state.Apply drops it if another has committed first.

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

// isResend reports whether the window holds the id of op, which is the nth copy of its
// message for q. If not, it marks op to be remembered.
func (p *Producer) isResend(q *queue, op *record.Op, nth int) bool {
	id := ""
	if op.Message.IDHash != 0 && !p.bypassWindow {
		id = op.Message.ID()
	}
	if id == "" {
		return false
	}
	op.Once = new(record.FingerprintOf(id, nth))
	return q.Window().Holds(op.Once, op.Lane, p.session.m.windowClock())
}

// countDuplicates returns what a commit does about the resends that were left out of it.
func (m *Manager) countDuplicates(queues []*queue) func(error) {
	return func(err error) {
		for _, q := range queues {
			if err == nil {
				m.countDuplicate(q)
			}
		}
	}
}

func (m *Manager) countDuplicate(q *queue) {
	q.duplicates++
	m.counters.Duplicates++
}

// mayBeResend reports whether a put with the id of one of ops may be in the
// pipeline. The room that they lack may then be held by their own first put.
func (m *Manager) mayBeResend(ops ...record.Op) bool {
	for i := range ops {
		op := &ops[i]
		same := func(c claim) bool { return c.id == op.Message.IDHash && c.queue.def.ID == op.Queue }
		puts := func(p *pending) bool { return slices.ContainsFunc(p.claims, same) }
		if op.Once != nil && (slices.ContainsFunc(m.pipeline.writing, puts) || slices.ContainsFunc(m.pipeline.stalled, puts)) {
			return true
		}
	}
	return false
}

// roomForPuts is room for a client's puts, whose ids may need some too.
func (a *admission) roomForPuts(ops []record.Op, logBytes int) error {
	m := a.m
	var ids int64
	for i := range ops {
		if ops[i].Once != nil && !ops[i].Lane.IsVolatile() {
			ids++
		}
	}
	var err error
	if ids > 0 {
		err = m.idRoom(ids)
	}
	if err == nil {
		err = a.room(ops, logBytes)
	}
	if err != nil && err != errNotYet && (m.mayBeResend(ops...) || m.forgetOldIDs()) { //nolint:errorlint // never wrapped
		return errNotYet
	}
	return err
}

// idBytes bounds what the windows take in a manifest, once all that is admitted has committed.
func (m *Manager) idBytes() int64 { return (m.state.IDs + m.claimed.ids) * int64(state.IDSize) }

// idRoom keeps the promise of diskSpace for ids, which go to the manifest.
func (m *Manager) idRoom(more int64) error {
	switch fits, refused := m.store.RoomForIDs(m.state.IDs + m.claimed.ids + more); {
	case fits:
		return nil
	case m.diskSpace.full != nil:
		return m.diskSpace.full
	case refused && time.Since(m.keeper.last) < retryDelay:
		return reason.QueueSpace.Errorf("the disk that holds %s has no room for more ids in the duplicate windows; free some space or lower DUPIDS, and puts resume by themselves", m.cfg.DataDir)
	case m.keeper.running:
		return errNotYet
	}
	return m.awaitCheckpoint()
}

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
