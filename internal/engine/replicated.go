package engine

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/roster"
	"github.com/keelq/keelq/internal/storage/checkpoint"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/wal"
)

// Replicator stands between a group's member and its log: it alone appends, and
// it calls Commit with what a majority has. The Manager opens as a replica, which
// applies entries and takes checkpoints, and may be made active once.
type Replicator interface {
	// Replay reads the log in place of the queue manager, which is at the manifest's cut.
	Replay(log *wal.Log, manifest *checkpoint.Manifest) error
	// Durable and RoomChanged are the log's hooks.
	Durable(positions []wal.Pos, resume wal.Cursor)
	RoomChanged()
	// Propose takes an entry whose cost has been promised by the log. It is called
	// with the mutex held, and keeps the parts but not their list.
	Propose(t record.Type, parts [][]byte)
	// Fetch asks the other members, in turn, for what ReadLive gives.
	Fetch(ctx context.Context, w Wanted) (items []record.ImageItem, index uint64, err error)
	// Status does no I/O, and never waits for the queue manager.
	Status() roster.Status
}

// membership is a Manager's part in a group.
type membership struct {
	following  bool
	hardState  *roster.HardState // for the next manifest
	overdraw   bool              // the Replicator is waiting for room
	othersFull error
	room       groupRoom
	history    history
	// closeAs, if not nil, is what the last checkpoint is to say of the group.
	closeAs *closeAs

	followed  pending // reused
	positions []wal.Pos
}

type closeAs struct {
	members   *roster.Membership
	hardState *roster.HardState
}

func (c *Config) replicated() bool { return c.Replicator != nil }

// NewLog describes the log that cfg asks for, for whoever makes one beside it.
func (c Config) NewLog(storeID [16]byte) (wal.Config, checkpoint.LogShape) {
	c = c.withDefaults()
	return c.log(storeID), c.shape()
}

// Group describes the group of which this is a member, or is nil. It does no I/O.
func (m *Manager) Group() *roster.Status {
	if !m.cfg.replicated() {
		return nil
	}
	return new(m.cfg.Replicator.Status())
}

// checkMembership keeps a member's data from being served alone, beside its group.
func (m *Manager) checkMembership(manifest *checkpoint.Manifest) error {
	switch members := manifest.Cut.Members; {
	case members == nil && m.cfg.replicated():
		return errors.New("its manifest has no list of members; start it again")
	case members != nil && !m.cfg.replicated() && manifest.HardState.Self == 0:
		return errors.New("`keelq group dissolve` was begun on its data, and has not finished; run that again")
	case members != nil && !m.cfg.replicated():
		self, _ := members.WithID(manifest.HardState.Self)
		return fmt.Errorf("it is member %s of a replicated group, and cannot run alone; start it with --node %[1]s and --peers, or, if the group is lost for good, use `keelq group dissolve`", self.Name)
	}
	m.group = membership{following: m.cfg.replicated(), hardState: manifest.HardState}
	if m.cfg.replicated() {
		m.group.history, m.group.room.marks = newHistory(manifest), []putMark{{index: manifest.Cut.Index}}
	}
	return nil
}

// refusal says why no client or command is served now, if that is so.
func (m *Manager) refusal() error {
	if m.stopped != nil || !m.group.following {
		return m.stopped
	}
	s := m.cfg.Replicator.Status()
	return NotActive(m.cfg.Name, &s)
}

// NotActive is how a member that is not the active one answers clients and commands.
func NotActive(name string, s *roster.Status) error {
	active, known := s.ActiveMember()
	if !known || active.Name == s.Node {
		why := "try again shortly"
		if s.Waiting != "" {
			why = s.Waiting
		}
		return reason.QMgrNotAvailable.Errorf("member %s of queue manager %s is not active, and knows of none that is: %s", s.Node, name, why)
	}
	where := ""
	if active.AMQP != "" {
		where = ", at " + active.AMQP
	}
	return reason.QMgrNotAvailable.Errorf("member %s of queue manager %s is a %s; use the active member, %s%s", s.Node, name, s.Role, active.Name, where)
}

// Commit applies the next entries, which a majority has synced and this member's log
// holds. A replay from resume meets all that follow, and standing is at least as
// new as any before it. The payloads are not kept.
func (m *Manager) Commit(records []wal.Record, resume wal.Cursor, hardState *roster.HardState) error {
	m.mu.Lock()
	defer m.unlock()
	if m.failure != nil {
		return m.failure
	}
	g := &m.group
	g.positions = g.positions[:0]
	for i := range records {
		g.history.add(&records[i])
		// While it is active, all entries but the group's own are those of the pipeline.
		if rec := &records[i]; !g.following && record.Type(rec.Type) != record.Regroup {
			g.positions = append(g.positions, rec.Pos)
		} else if err := m.follow(rec); err != nil {
			m.fail(err)
			return m.failure
		}
	}
	m.countCommits(len(g.positions), time.Now())
	m.applyWritten(g.positions)
	if n := len(records); n > 0 {
		if m.state.Term = records[n-1].Term; m.state.Index != records[n-1].Index {
			panic(fmt.Sprintf("qmgr: entry %d was applied as entry %d", records[n-1].Index, m.state.Index))
		}
	}
	g.hardState = hardState
	m.markPuts()
	m.resumeAt(resume)
	return nil
}

func (m *Manager) follow(rec *wal.Record) error {
	p := &m.group.followed
	if err := p.entry.Decode(record.Type(rec.Type), rec.Version, rec.Payload); err != nil {
		return fmt.Errorf("entry %d, from the active member: %w", rec.Index, err)
	}
	p.pos, p.size, p.cost = rec.Pos, int64(len(rec.Payload)), 1
	m.state.Index++
	m.keeper.records += max(1, len(p.entry.Ops))
	m.apply(p)
	clear(p.entry.Ops)
	if p.entry.Type != record.Clear {
		return nil
	}
	if q := m.queues[p.entry.Object]; q != nil {
		m.cleared(q)
	}
	return nil
}

// onReplicatedWrite is called by the log, without the mutex, after each sync.
func (m *Manager) onReplicatedWrite(positions []wal.Pos, resume wal.Cursor) {
	m.cfg.Replicator.Durable(positions, resume)
	m.mu.Lock()
	defer m.unlock()
	m.countLogWrite(int64(len(positions)), time.Now())
}

// Activate begins to serve. All entries of earlier terms, and the Takeover that
// ended their transactions, must have been applied.
func (m *Manager) Activate() bool {
	m.mu.Lock()
	defer m.unlock()
	if m.stopped != nil {
		return false
	}
	m.group.following, m.group.room.expected = false, 0
	m.state.ResidentBudget, m.lastTx = m.cfg.TailMemory, m.state.LastTx
	for _, q := range m.queues {
		m.watchDeadline(q)
	}
	m.inheritSeen()
	m.workers.Go(m.sweep)
	return true
}

// Resign ends all sessions, and waits until the commits under way have ended, or Depose is called.
func (m *Manager) Resign(why error) {
	m.mu.Lock()
	defer m.unlock()
	m.drain(why)
}

// Depose ends all sessions, and leaves the commits under way with an unknown
// outcome. The Manager goes on applying entries, but never serves again.
func (m *Manager) Depose(why error) {
	m.mu.Lock()
	defer m.unlock()
	m.group.following = true
	m.abandonPipeline(reason.OutcomeUnknown.Errorf("this commit may or may not have happened: %w", why), why)
	m.stop(why)
	m.broadcast()
}

// NeedRoom has the log make that much room, beyond its secondaries if nothing else
// helps: what the active member has admitted, a replica cannot refuse.
func (m *Manager) NeedRoom(need int64) {
	m.mu.Lock()
	defer m.unlock()
	// The keeper counts on the pipeline to give room back, which waits behind this record.
	m.group.overdraw = m.logRoom(need+m.pipeline.cost) == errNotYet //nolint:errorlint // never wrapped
}

// SpareLog is how much log may be kept for members that lag, given how much is.
// Beyond the size of the queues, a snapshot is cheaper.
func (m *Manager) SpareLog(kept int64) int64 {
	m.mu.Lock()
	defer m.unlock()
	if m.diskSpace.full != nil {
		return 0
	}
	return min(max(2*m.logSpace.primary, m.state.Stored.Bytes), (m.diskSpace.log.Free+kept)/4)
}

// Health reports whether any queue is damaged, and whether the disk is full. While
// othersFull is not nil it answers puts, which would stall the members that it names.
func (m *Manager) Health(othersFull error) (damaged, full bool) {
	m.mu.Lock()
	defer m.unlock()
	if m.group.othersFull = othersFull; othersFull != nil {
		m.broadcast()
	}
	return len(m.damaged) > 0, m.diskSpace.full != nil
}

// CloseAs is Close, after which the files are those of a member with that standing,
// or of a standalone queue manager if members is nil. No entry may be unapplied.
func (m *Manager) CloseAs(ctx context.Context, members *roster.Membership, hardState *roster.HardState) error {
	m.mu.Lock()
	m.group.closeAs = &closeAs{members, hardState}
	m.unlock()
	return m.Close(ctx)
}
