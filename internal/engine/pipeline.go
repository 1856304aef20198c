package engine

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/wal"
)

// pipeline holds the entries between their checks and their effect.
type pipeline struct {
	encoder record.Encoder
	// writing is in log order and starts with a logged entry. Unlogged entries
	// stand in it only to keep their place behind their session's earlier ones.
	writing []*pending
	// stalled entries wait for room in the log. They are never puts, which wait
	// before they become entries.
	stalled []*pending

	lastIndex uint64     // state.Index <= lastIndex
	resume    wal.Cursor // a replay from here meets every entry above state.Index
	bytes     int64      // payloads in writing
	cost      int64      // log space counted for them
}

func (p *pipeline) busy() bool { return len(p.writing)+len(p.stalled) > 0 }

// pending is an entry, and what to do when its fate is known.
type pending struct {
	entry    record.Entry
	session  *Session // nil for the queue manager's own work
	claims   []claim
	removing []*Delivery
	settled  func(error) // runs with the mutex held
	done     func(error) // runs without

	// local is the payload of a record that is no entry, and pos where it came to lie.
	local [][]byte
	pos   wal.Pos

	size, cost int64     // cost is not 0 once it is in the log
	began      time.Time // when it was asked for
	reserved   int64     // room in the log that was kept for it

	// Most entries have one op, and then need no other allocation.
	oneOp       [1]record.Op
	oneClaim    [1]claim
	oneDelivery [1]*Delivery
}

func newCommit(s *Session, done func(error)) *pending {
	p := &pending{session: s, done: done}
	p.entry = record.Entry{Type: record.Commit, Ops: p.oneOp[:0]}
	p.claims, p.removing = p.oneClaim[:0], p.oneDelivery[:0]
	return p
}

// submit sends an entry on its way without blocking. If the log has no room,
// the entry waits for it.
func (m *Manager) submit(p *pending) {
	pl := &m.pipeline
	if d := p.entry.Def; d != nil && m.state.Object(d.ID) == nil {
		if err := m.stateFits(2 * int64(p.entry.Bound())); err != nil {
			m.finish(p, err)
			return
		}
	}
	switch logged := p.entry.Logged(); {
	case m.failure != nil || m.group.following:
		m.append(p) // which refuses it
	case !logged && (p.session == nil || p.session.pendingEntries == 0):
		m.apply(p)
	case p.reserved > 0 && !slices.ContainsFunc(pl.stalled, p.follows):
		m.append(p)
	case len(pl.stalled) > 0 || logged && m.room() < m.roomNeeded(p):
		p.enter()
		p.began, pl.stalled = time.Now(), append(pl.stalled, p)
		m.unstall()
	default:
		m.append(p)
	}
}

// follows reports whether p's puts must come after those of an earlier entry.
func (p *pending) follows(earlier *pending) bool {
	return earlier.session == p.session && len(earlier.claims) > 0
}

func (p *pending) enter() {
	if p.session != nil {
		p.session.pendingEntries++
	}
}

func (p *pending) leave() {
	if p.session != nil {
		p.session.pendingEntries--
	}
}

// roomNeeded is for an entry that may use the margin kept from puts, but not
// the room kept for ending transactions.
func (m *Manager) roomNeeded(p *pending) int64 {
	need := m.log.Cost(p.entry.Bound()) + m.logSpace.reserved + m.syncpointReserve(0)
	q := m.queues[p.entry.Object]
	if m.cfg.linear() && len(m.damaged) > 0 && (q == nil || q.damage == nil) {
		// Only clearing a damaged queue makes its image let go of the log, so leave room
		// for that, and for a restart before it.
		need += int64(min(len(m.damaged), maxDamagedClears)+2) * m.log.Cost(record.HeadSize)
	}
	if q != nil && (q.Stored.Messages > 0 || q.damage != nil) {
		return need // a clear or a deletion frees a whole queue, so it may have the very last
	}
	return need + m.logSpace.forJoiningGets
}

// maxDamagedClears keeps many damaged queues from taking the room of gets.
const maxDamagedClears = 4

// append gives the log an entry that it is known to have room for.
func (m *Manager) append(p *pending) {
	pl := &m.pipeline
	if m.failure != nil || m.group.following {
		m.finish(p, cmp.Or(m.failure, m.refusal()))
		return
	}
	m.logSpace.reserved -= p.reserved
	if p.entry.Logged() {
		if p.entry.Time == 0 {
			p.stamp()
		}
		if p.session != nil {
			m.carrySeen(p)
		}
		header, parts, size := wal.Header{Type: uint8(p.entry.Type), Version: record.Version}, p.local, 0
		if parts != nil {
			size = len(parts[0])
		} else {
			pl.lastIndex++
			header.Index, header.Term = pl.lastIndex, m.state.Term
			parts, size = pl.encoder.Encode(&p.entry)
		}
		p.size, p.cost = int64(size), m.log.Cost(size)
		pl.bytes += p.size
		pl.cost += p.cost
		if m.cfg.replicated() {
			m.log.Promise(p.cost)
			m.cfg.Replicator.Propose(p.entry.Type, parts)
		} else {
			m.log.Append(header, parts...)
		}
	} else if len(pl.writing) == 0 || p.session == nil || p.session.pendingEntries == 0 {
		m.apply(p)
		return
	}
	p.enter()
	pl.writing = append(pl.writing, p)
}

// unstall appends the stalled entries that now fit, and fails those that never will.
func (m *Manager) unstall() {
	pl := &m.pipeline
	for len(pl.stalled) > 0 {
		p := pl.stalled[0]
		var err error
		if p.entry.Logged() && p.reserved == 0 {
			if err = m.logRoom(m.roomNeeded(p)); err == errNotYet { //nolint:errorlint // never wrapped
				return
			}
		}
		pl.stalled[0], pl.stalled = nil, pl.stalled[1:]
		m.stats.roomWait.Add(time.Since(p.began))
		p.leave()
		if err != nil {
			m.finish(p, err)
		} else {
			m.append(p)
		}
	}
}

// onDurable is called by the log, without the mutex, after each sync.
func (m *Manager) onDurable(positions []wal.Pos, resume wal.Cursor) {
	m.mu.Lock()
	defer m.unlock()
	if m.failure != nil {
		return
	}
	now := time.Now()
	m.countLogWrite(m.countCommits(len(positions), now), now)
	m.applyWritten(positions)
	m.resumeAt(resume)
}

// applyWritten applies the records at the head of the pipeline, which lie at positions.
func (m *Manager) applyWritten(positions []wal.Pos) {
	pl := &m.pipeline
	// Applying can append, so the slice is read afresh each time.
	n := 0
	for ; n < len(pl.writing) && (len(positions) > 0 || pl.writing[n].cost == 0); n++ {
		p := pl.writing[n]
		if p.cost > 0 {
			p.pos, positions = positions[0], positions[1:]
			pl.bytes -= p.size
			pl.cost -= p.cost
		}
		if p.cost > 0 && p.local == nil {
			m.state.Index++
			m.keeper.records += max(1, len(p.entry.Ops))
		}
		p.leave()
		m.apply(p)
	}
	pl.writing = slices.Delete(pl.writing, 0, n)
}

// resumeAt follows the applying of a batch.
func (m *Manager) resumeAt(resume wal.Cursor) {
	pl := &m.pipeline
	if resume.Pos.Extent() != pl.resume.Pos.Extent() {
		signal(m.media.kick)
	}
	pl.resume = resume
	m.unstall()
	if m.checkpointWanted() {
		signal(m.keeper.kick)
	}
	m.broadcast()
}

func (m *Manager) apply(p *pending) {
	if m.now = p.entry.Time; m.now == 0 {
		m.now = time.Now().UnixMilli()
	}
	m.state.Apply(&p.entry, p.pos)
	switch p.entry.Type {
	case record.Define:
		m.keeper.manifestBytes += p.size
		m.defined(p.entry.Def)
		if p.entry.Def.Kind == object.QMgr {
			m.announceLog()
		}
	case record.Delete:
		m.deleted(p.entry.Object)
	}
	if m.state.Vacated > 0 && m.keeper.dueAt.IsZero() {
		m.scheduleCheckpoint(reclaimDelay)
	}
	m.finish(p, nil)
	if p.cost == 0 {
		m.broadcast()
	}
}

// finish follows an entry's taking effect, or its failing to.
func (m *Manager) finish(p *pending, err error) {
	for i := range p.claims {
		c := &p.claims[i]
		m.unclaim(c)
		if err == nil {
			m.arrived(c)
		}
	}
	for _, d := range p.removing {
		if err == nil {
			m.departed(d)
		} else {
			d.flag()
			m.unlockMessage(d)
		}
	}
	if p.settled != nil {
		p.settled(err)
	}
	m.later(call{done: p.done, err: err})
}

func (m *Manager) abandonPipeline(unknown, refused error) {
	pl := &m.pipeline
	writing, stalled := pl.writing, pl.stalled
	pl.writing, pl.stalled, pl.bytes, pl.cost = nil, nil, 0, 0
	for _, p := range writing {
		m.finish(p, unknown)
	}
	for _, p := range stalled {
		m.finish(p, refused)
	}
}

// commitAndWait submits an entry and releases the mutex until its fate is known.
func (m *Manager) commitAndWait(p *pending, send func(*pending)) (err error) {
	result := make(chan error, 1)
	p.done = func(err error) { result <- err }
	send(p)
	m.unlocked(func() { err = <-result })
	return err
}

// The log calls these without the mutex.

func (m *Manager) onLogFailed(err error) {
	m.mu.Lock()
	defer m.unlock()
	m.fail(err)
}

func (m *Manager) onRoomChanged() {
	if m.cfg.replicated() {
		m.cfg.Replicator.RoomChanged()
	}
	m.mu.Lock()
	defer m.unlock()
	m.unstall()
	m.broadcast()
}

func (m *Manager) onExtentRestored(path string) {
	m.report(errlog.Entry{
		ID: "KLQ0021W", Text: "Log extent " + path + " had been deleted or replaced. It has been put back.",
		Explanation: "A crash in between might have lost confirmed work.",
		Action:      "Find what deleted it. Only extents before MEDIALOG may be removed, and only under manual management.",
	})
}

func (m *Manager) onSlowWrite(took time.Duration) {
	m.mu.Lock()
	defer m.unlock()
	m.reportRarely("slow write", errlog.Entry{
		ID: "AMQ6729W", Text: fmt.Sprintf("A write to the recovery log took %v.", took.Round(time.Millisecond)),
		Explanation: "Every persistent put, get and commit waits for the log.",
		Action:      "Check the disk that holds " + m.cfg.LogDir + ", and what else is using it.",
	})
}
