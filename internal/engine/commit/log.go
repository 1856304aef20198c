package commit

import (
	"errors"
	"fmt"
	"time"

	"github.com/keelq/keelq/internal/engine/catalog"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/model/roster"
	"github.com/keelq/keelq/internal/storage/checkpoint"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/replay"
	"github.com/keelq/keelq/internal/storage/state"
	"github.com/keelq/keelq/internal/storage/wal"
)

// Log is where entries become durable: a Standalone queue manager's own recovery log, or
// those of the majority of a Replicated one. The rest of the engine cannot tell which.
type Log interface {
	// Check refuses a manifest that is for the other kind.
	Check(*checkpoint.Manifest) error
	// Replay brings a state that is at the manifest's cut up to date. It passes progress each
	// record that it applies.
	Replay(log *wal.Log, manifest *checkpoint.Manifest, s *state.State, progress func(*wal.Record) error) error
	// Durable and RoomChanged are the hooks of the recovery log. They are called without the lock.
	Durable(positions []wal.Pos, resume wal.Cursor)
	RoomChanged()

	// Following is true while entries come from another member or site, so that none may be submitted.
	Following() bool
	// LastAtStart is the last entry that a member's log had when it started, and otherwise 0. Before
	// that start it may have applied any up to there, and have forgotten that they are committed.
	LastAtStart() uint64
	// Leased is false while another member may have become active. All that does not go
	// through the log then waits: deliveries, and non-persistent puts.
	Leased() bool
	// Group describes the group, or is nil. It needs no lock.
	Group() *roster.Status
	// AnnounceRoom has the other members told this one's space.Room.
	AnnounceRoom()

	// Describe adds to a manifest what the log must remember.
	Describe(*checkpoint.Manifest)
	// SetHardState overrides what the next manifest says of this member.
	SetHardState(*roster.HardState)
	// SavesAtStop picks the queues whose non-persistent messages a clean stop saves.
	SavesAtStop(*object.Def) bool
	// Advance gives up the rest of the current extent. It is called without the lock.
	Advance() error

	// attach returns where the pipeline begins.
	attach(*Pipeline) wal.Cursor
	append(e *Entry, parts [][]byte)
	appendUnnumbered(*Entry)
	borrow() bool
}

// Standalone is the Log of a queue manager that is not replicated. Its zero value is ready for use.
type Standalone struct {
	pipeline  *Pipeline
	lastIndex uint64            // State.Index <= lastIndex
	hardState *roster.HardState // nil unless it is founding a group
	following bool              // it was opened as a standby, and stays one until it is closed
}

// Check keeps a member's data from being served alone, beside its group.
func (*Standalone) Check(manifest *checkpoint.Manifest) error {
	switch members := manifest.Cut.Members; {
	case members == nil:
		return nil
	case manifest.HardState.Self == 0:
		return errors.New("`keelq group dissolve` was begun on its data, and has not finished; run that again")
	default:
		self, _ := members.WithID(manifest.HardState.Self)
		return fmt.Errorf("it is member %s of a replicated group, and cannot run alone; start it with --node %[1]s and --peers, or, if the group is lost for good, use `keelq group dissolve`", self.Name)
	}
}

func (*Standalone) Replay(log *wal.Log, manifest *checkpoint.Manifest, s *state.State, progress func(*wal.Record) error) error {
	return log.Replay(manifest.Resume, replay.After(log, manifest.Cut.Index, func(rec *wal.Record, e *record.Entry) error {
		s.Index, s.Term = rec.Index, rec.Term
		s.Apply(e, rec.Pos)
		return progress(rec)
	}))
}

func (s *Standalone) attach(p *Pipeline) wal.Cursor {
	s.pipeline, s.lastIndex, s.following = p, p.parts.State.Index, !p.parts.State.Sites.Serves()
	p.parts.WAL.SetCommitted(wal.AllCommitted)
	return p.parts.WAL.End()
}

func (s *Standalone) append(e *Entry, parts [][]byte) {
	header := wal.Header{Type: uint8(e.Type), Version: record.Version}
	if e.unnumbered == nil {
		s.lastIndex++
		header.Index, header.Term = s.lastIndex, s.pipeline.parts.State.Term
	}
	if e.copied != nil {
		header = e.copied.Header
	}
	s.pipeline.parts.WAL.Append(header, parts...)
}

func (s *Standalone) appendUnnumbered(e *Entry) { s.pipeline.Append(e) }

func (s *Standalone) borrow() bool { return s.pipeline.parts.WAL.Borrow() }

func (s *Standalone) Durable(positions []wal.Pos, resume wal.Cursor) {
	p := s.pipeline
	p.parts.Monitor.Lock()
	defer p.parts.Monitor.Unlock()
	if p.parts.Monitor.Failure() != nil {
		return
	}
	now := time.Now()
	bytes, took := p.parts.WAL.LastWrite()
	p.parts.Meter.CountLogWrite(bytes, took, p.applyWritten(positions, now), now)
	p.advance(resume)
}

func (s *Standalone) RoomChanged() {
	s.pipeline.parts.Monitor.Lock()
	defer s.pipeline.parts.Monitor.Unlock()
	s.pipeline.RoomChanged()
}

func (s *Standalone) Following() bool     { return s.following }
func (*Standalone) LastAtStart() uint64   { return 0 }
func (*Standalone) Leased() bool          { return true }
func (*Standalone) Group() *roster.Status { return nil }
func (*Standalone) AnnounceRoom()         {}

func (s *Standalone) Describe(m *checkpoint.Manifest)  { m.HardState = s.hardState }
func (s *Standalone) SetHardState(h *roster.HardState) { s.hardState = h }

// SavesAtStop is false once another site serves.
func (s *Standalone) SavesAtStop(d *object.Def) bool {
	return (s.pipeline == nil || s.pipeline.parts.State.Sites.Serves()) && d.Kind == object.QLocal && !catalog.IsTemporary(d) && d.Text("NPMCLASS") == "HIGH"
}

func (s *Standalone) Advance() error { return s.pipeline.parts.WAL.Advance() }
