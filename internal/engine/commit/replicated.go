package commit

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/keelq/keelq/internal/base/invariant"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/model/roster"
	"github.com/keelq/keelq/internal/storage/checkpoint"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/state"
	"github.com/keelq/keelq/internal/storage/wal"
)

// Replicator stands between a group's member and its log: it alone appends, and
// it calls Commit with what a majority has. The queue manager opens as a replica, which
// applies entries and takes checkpoints, and may be made active once.
type Replicator interface {
	// Replay reads the log in place of the queue manager, which is at the manifest's cut.
	// It returns the index of the last entry.
	Replay(log *wal.Log, manifest *checkpoint.Manifest) (last uint64, err error)
	// Durable and RoomChanged are the log's hooks.
	Durable(positions []wal.Pos, resume wal.Cursor)
	RoomChanged()
	// Propose takes an entry whose cost has been promised by the log. It is called
	// with the lock held, and keeps the parts but not their list.
	Propose(t record.Type, parts [][]byte)
	// AppendLocal writes an unnumbered record, whose cost has been promised, to this member's
	// log alone, and waits until it is durable. After an error it may still use the payload.
	AppendLocal(ctx context.Context, t record.Type, payload []byte) (wal.Pos, error)
	// Advance is that of the log.
	Advance() error
	// Fetch asks the other members, in turn, for what ReadLive gives.
	Fetch(ctx context.Context, w Wanted) (items []record.ImageItem, index uint64, err error)
	// FetchEntries passes take those that the other members have, for as long as they follow
	// each other. Its error is that of take or ctx.
	FetchEntries(ctx context.Context, w WantedEntries, take func(*wal.Record) error) (Fetched, error)
	// Status does no I/O, and never waits for the queue manager.
	Status() roster.Status
}

// Wanted is a range of a lane, as it was after entry Index or any later one. A message has
// the same key on every member, although their files differ.
type Wanted struct {
	Queue       object.ID
	Lane        record.Lane
	First, Last uint64
	Index       uint64
}

// WantedEntries are the committed ones above After, up to Through.
type WantedEntries struct {
	After, Through uint64
	// Archived has members look in their archives, besides their logs.
	Archived bool
}

// Fetched says why not all of them came.
type Fetched struct {
	// Later is the first of the rest that any member has, or 0.
	Later uint64
	// Unanswered names the members that may have more.
	Unanswered error
}

// Replicated is the Log of a group's member.
type Replicated struct {
	replicator  Replicator
	pipeline    *Pipeline
	begin       wal.Cursor
	lastAtStart uint64

	active    bool
	hardState *roster.HardState // for the next manifest
	history   history
	// leaseEnd is until when the active member can be sure that there is no other.
	leaseEnd    time.Time
	leaseMissed bool // someone is waiting for a later one
	roomIsNews  atomic.Bool

	followed  Entry // reused
	positions []wal.Pos
}

func NewReplicated(r Replicator) *Replicated { return &Replicated{replicator: r} }

func (*Replicated) Check(manifest *checkpoint.Manifest) error {
	if manifest.Cut.Members == nil {
		return errors.New("its manifest has no list of members; start it again")
	}
	return nil
}

// Replay applies nothing, since only the group knows which entries are committed.
func (r *Replicated) Replay(log *wal.Log, manifest *checkpoint.Manifest, _ *state.State, _ func(*wal.Record) error) (err error) {
	r.begin, r.hardState, r.history = manifest.Resume, manifest.HardState, newHistory(manifest)
	r.lastAtStart, err = r.replicator.Replay(log, manifest)
	return err
}

func (r *Replicated) LastAtStart() uint64 { return r.lastAtStart }

func (r *Replicated) attach(p *Pipeline) wal.Cursor {
	r.pipeline = p
	return r.begin
}

func (r *Replicated) append(e *Entry, parts [][]byte) {
	r.pipeline.parts.WAL.Promise(e.cost)
	r.replicator.Propose(e.Type, parts)
}

// appendUnnumbered goes past the pipeline, which on a replica is not in use, and waits.
func (r *Replicated) appendUnnumbered(e *Entry) {
	p, payload := r.pipeline, e.unnumbered[0]
	cost := p.parts.WAL.Cost(len(payload))
	p.parts.WAL.Promise(cost)
	p.besideCost += cost
	var err error
	p.parts.Monitor.Unlocked(func() { e.pos, err = r.replicator.AppendLocal(p.parts.Monitor.Serving(), e.Type, payload) })
	p.besideCost -= cost
	p.finish(e, err)
	p.RoomChanged()
}

// borrow is refused, since entries reach a member's log through its Replicator.
func (*Replicated) borrow() bool { return false }

func (r *Replicated) Durable(positions []wal.Pos, resume wal.Cursor) {
	r.replicator.Durable(positions, resume)
	parts := &r.pipeline.parts
	parts.Monitor.Lock()
	defer parts.Monitor.Unlock()
	r.pipeline.written = resume.Pos
	bytes, took := parts.WAL.LastWrite()
	parts.Meter.CountLogWrite(bytes, took, int64(len(positions)), time.Now())
}

func (r *Replicated) RoomChanged() {
	r.replicator.RoomChanged()
	r.pipeline.parts.Monitor.Lock()
	defer r.pipeline.parts.Monitor.Unlock()
	r.pipeline.RoomChanged()
}

// Commit applies the next entries, which a majority has synced and this member's log
// holds. A replay from resume meets all that follow, and hardState is at least as new as
// any before it. The payloads are not kept.
func (r *Replicated) Commit(records []wal.Record, resume wal.Cursor, hardState *roster.HardState) error {
	p, s := r.pipeline, r.pipeline.parts.State
	if err := p.parts.Monitor.Failure(); err != nil {
		return err
	}
	r.positions = r.positions[:0]
	for i := range records {
		r.history.add(&records[i])
		// While it is active, all entries but the group's own are those of the pipeline.
		if rec := &records[i]; r.active && record.Type(rec.Type) != record.Regroup {
			r.positions = append(r.positions, rec.Pos)
			continue
		} else if len(r.positions) > 0 { // first, since the state names a purge by its entry's index
			p.applyWritten(r.positions, time.Now())
			r.positions = r.positions[:0]
		}
		if err := r.follow(&records[i]); err != nil {
			p.parts.Fail(err)
			return p.parts.Monitor.Failure()
		}
	}
	p.applyWritten(r.positions, time.Now())
	if n := len(records); n > 0 {
		if s.Term = records[n-1].Term; s.Index != records[n-1].Index {
			panic(fmt.Sprintf("commit: entry %d was applied as entry %d", records[n-1].Index, s.Index))
		}
	}
	r.hardState = hardState
	p.parts.Budget.Group.Applied()
	p.advance(resume)
	return nil
}

func (r *Replicated) follow(rec *wal.Record) error {
	if index := r.pipeline.parts.State.Index; invariant.Enabled {
		invariant.Check(rec.Index == index+1, "entry %d is applied after entry %d", rec.Index, index)
	}
	e := &r.followed
	if err := e.Decode(record.Type(rec.Type), rec.Version, rec.Payload); err != nil {
		return fmt.Errorf("entry %d, from the active member: %w", rec.Index, err)
	}
	e.pos, e.size, e.cost = rec.Pos, int64(len(rec.Payload)), 1
	r.pipeline.Apply(e)
	clear(e.Ops)
	return nil
}

// SetActive says whether entries come from this member's pipeline.
func (r *Replicated) SetActive(active bool) { r.active = active }

func (r *Replicated) SetHardState(h *roster.HardState) { r.hardState = h }

func (r *Replicated) Following() bool { return !r.active }

// Lease says until when no other member can have become active, and reports whether anyone was waiting for that.
func (r *Replicated) Lease(until time.Time) (awaited bool) {
	awaited, r.leaseEnd, r.leaseMissed = r.leaseMissed, until, false
	return awaited
}

func (r *Replicated) Leased() bool {
	leased := time.Now().Before(r.leaseEnd)
	r.leaseMissed = r.leaseMissed || !leased
	return leased
}

func (r *Replicated) Group() *roster.Status { return new(r.replicator.Status()) }

func (r *Replicated) AnnounceRoom() {
	r.roomIsNews.Store(true)
	r.replicator.RoomChanged()
}

// RoomIsNews reports that, once. It needs no lock.
func (r *Replicated) RoomIsNews() bool { return r.roomIsNews.Load() && r.roomIsNews.Swap(false) }

func (r *Replicated) Describe(m *checkpoint.Manifest) {
	m.HardState, m.History, m.Lineage = r.hardState, r.history.at(m.Cut.Index), r.history.lineage
}

// SavesAtStop is false, since another member may serve meanwhile.
func (*Replicated) SavesAtStop(*object.Def) bool { return false }

func (r *Replicated) Advance() error { return r.replicator.Advance() }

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
