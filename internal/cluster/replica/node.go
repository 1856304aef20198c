package replica

import (
	"cmp"
	"io"
	"log"
	"maps"
	"sync"
	"time"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/keelq/keelq/internal/base/bulk"
	"github.com/keelq/keelq/internal/base/stats"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/roster"
	"github.com/keelq/keelq/internal/storage/checkpoint"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/wal"
)

const (
	electionTicks  = 20
	heartbeatTicks = 2
	pingTicks      = 4

	maxMessageBytes  = 1 << 20
	maxInflight      = 256
	maxInflightBytes = 8 << 20 // to each member, which bounds what waits there for its log
)

// node is Raft for one incarnation. It is the Manager's engine.Replicator. One goroutine,
// in loop, owns all but the mailbox.
type node struct {
	*Member
	mailbox
	life    *incarnation
	manager *engine.Manager
	raft    *raft.RawNode
	store   *storage
	writer  writer
	// advancing is held while the log gives up room, which nothing may be appended into.
	advancing sync.Mutex
	self      uint64
	// hardState is the latest, and store.hardState the latest that is durable.
	hardState *roster.HardState

	lead       uint64
	term       uint64
	leadsIn    uint64 // the term whose Takeover it has applied as the leader; 0 if it does not lead
	servesIn   uint64 // the term in which the Manager was made active; 0 if it was not
	leaving    bool   // it takes part in no more elections, except as a voter
	heir       uint64 // to whom it is handing over
	regrouping bool   // it has proposed a change of members that is not yet applied
	fetching   bool
	ticks      int
	leaderless int // ticks since there was a leader
	// sentBytes counts the entries that each member has been sent.
	sentBytes map[uint64]uint64
	backlogs  map[string]stats.Means // by member
	// probing has the members to whom an append without entries is worth sending.
	probing   map[uint64]bool
	peers     peers
	watch     watch
	retention retention
	lease     lease

	records   []wal.Record
	proposed  []byte
	oversized []*[]byte // what the stand-ins of the last proposal stand for
}

func newNode(m *Member) *node {
	return &node{
		Member: m, mailbox: mailbox{wake: make(chan struct{}, 1)}, life: newIncarnation(), probing: map[uint64]bool{},
		sentBytes: map[uint64]uint64{}, backlogs: map[string]stats.Means{},
		watch: watch{joining: map[string]*joining{}}, lease: lease{epoch: time.Now(), answered: map[uint64]time.Duration{}},
	}
}

// Replay implements engine.Replicator.
func (n *node) Replay(log *wal.Log, manifest *checkpoint.Manifest) (last uint64, err error) {
	if n.store, err = replay(log, manifest); err != nil {
		return 0, err
	}
	n.store.readers = &n.life.streams
	n.writer = writer{log: log, store: n.store, resume: manifest.Resume}
	n.hardState, n.self = n.store.hardState, n.store.hardState.Self
	n.peers = peers{store: n.store, self: n.self, silence: 2 * n.cfg.ElectionTimeout, heard: n.lastHeard, seen: maps.Clone(n.hardState.Seen)}
	n.retention = retention{store: n.store, peers: &n.peers}
	n.retention.hold()
	n.writer.cursors = []cursor{{log.End(), n.store.last()}}
	n.publish()
	return n.store.last(), nil
}

func (n *node) start(manager *engine.Manager) (err error) {
	n.manager = manager
	n.raft, err = raft.NewRawNode(&raft.Config{
		ID: n.self, Storage: n.store, Applied: n.store.applied, AsyncStorageWrites: true,
		ElectionTick: electionTicks, HeartbeatTick: heartbeatTicks, PreVote: true, CheckQuorum: true,
		MaxSizePerMsg: maxMessageBytes, MaxInflightMsgs: maxInflight, MaxInflightBytes: maxInflightBytes,
		DisableProposalForwarding: true, StepDownOnRemoval: true,
		// Raft would turn a refused change into an empty entry, which is a Takeover. See mayRegroup.
		DisableConfChangeValidation: true,
		Logger:                      &raft.DefaultLogger{Logger: log.New(io.Discard, "", 0)},
	})
	if err != nil {
		close(n.life.ended)
		return err
	}
	n.term = n.hardState.Term
	go n.loop()
	return nil
}

func (n *node) announce() {
	close(n.life.progressed)
	n.life.progressed = make(chan struct{})
	n.publish()
}

func (n *node) loop() {
	defer close(n.life.ended)
	defer n.retire()
	ticker := time.NewTicker(n.cfg.ElectionTimeout / electionTicks)
	defer ticker.Stop()
	if self, _ := n.store.members.WithID(n.self); self.Voter && n.store.members.Voters() == 1 {
		_ = n.raft.Campaign() // it only fails for a member that has no vote
	}
	n.ping()
	for n.work() {
		select {
		case frame := <-n.inbox:
			n.receive(frame)
		case <-n.wake:
		case <-ticker.C:
			n.tick()
		case task := <-n.life.tasks:
			task()
		case <-n.life.ctx.Done():
			return
		}
		for range len(n.inbox) {
			n.receive(<-n.inbox)
		}
	}
}

// retire leaves the Manager ready for its last checkpoint.
func (n *node) retire() {
	n.depose(n.stopping())
	last := *n.store.hardState
	last.Seen = n.peers.seen
	if n.store.fault == nil {
		_ = n.manager.Member().Commit(nil, n.writer.resume, &last) // its Close returns the same error
	}
}

// work does all that can be done now. It reports false if the node cannot go on.
func (n *node) work() bool {
	for _, report := range n.takeSynced() {
		n.answer(n.writer.durable(report))
	}
	for n.propose(); n.store.fault == nil && n.raft.HasReady(); n.propose() {
		n.ready(n.raft.Ready())
	}
	if n.store.fault == nil && n.writer.advance() {
		n.commit(nil)
	}
	if n.store.fault != nil {
		n.life.exit(n.store.fault)
		return false
	}
	n.appendToLog()
	if n.manager.Member().RoomIsNews() {
		n.tellAll()
	}
	return true
}

func (n *node) appendToLog() {
	if !n.advancing.TryLock() {
		return
	}
	n.writer.pushAhead(n.takeLocals())
	need := n.writer.append()
	if n.advancing.Unlock(); need > 0 {
		n.manager.Member().NeedRoom(need)
		if answers := n.writer.answerInPart(); len(answers) > 0 {
			n.answer(answers)
			n.RoomChanged() // Raft may have entries to apply now
		}
	}
}

// propose takes all that arrived during the last write, as the log's own writer does.
// A batch costs every member a sync, so it follows entries that are still on their
// way only if it is at least as many.
func (n *node) propose() {
	if !n.writer.idle() || n.store.fault != nil {
		return
	}
	p := n.takeProposals(int(n.store.last() - n.store.applied))
	if len(p.ends) == 0 {
		return
	}
	// Raft copies what it is given, so the buffer is used again.
	entries, list, b, from := make([]pb.Entry, len(p.ends)), make([]*pb.Entry, len(p.ends)), n.proposed[:0], 0
	b = bulk.Grow(b, bulk.Size(p.parts)+entryPrefix*len(p.ends))
	for i, end := range p.ends {
		if list[i] = &entries[i]; from == end {
			entries[i].Data = standIn[:]
			continue
		}
		start := len(b)
		b = bulk.Append(append(b, byte(p.types[i]), record.Version), p.parts[from:end]...)
		entries[i].Data, from = b[start:], end
	}
	if n.oversized = p.oversized; cap(b) <= maxMessageBytes {
		n.proposed = b
	}
	if n.leadsIn != n.servesIn || n.raft.BasicStatus().GetTerm() != n.servesIn || n.submit(list...) != nil {
		n.stepDown()
	}
}

func (n *node) submit(entries ...*pb.Entry) error {
	return n.raft.Step(&pb.Message{Type: pb.MsgProp.Enum(), From: new(n.self), Entries: entries})
}

func (n *node) ready(rd raft.Ready) {
	if n.store.fault != nil {
		return
	}
	if n.oversized != nil {
		n.replaceStandIns(rd.Messages)
	}
	lead, term := n.lead, n.term
	if rd.SoftState != nil {
		lead = rd.Lead
	}
	if !raft.IsEmptyHardState(rd.HardState) {
		term = rd.GetTerm()
	}
	if lead != n.lead || term != n.term {
		n.lead, n.term, n.lease.until = lead, term, time.Time{}
		clear(n.lease.answered)
		n.leadChanged()
	}
	for _, m := range rd.Messages {
		switch {
		case n.store.fault != nil:
		case m.GetTo() == raft.LocalAppendThread:
			n.enqueue(m)
		case m.GetTo() == raft.LocalApplyThread:
			n.apply(m.Entries)
			n.answer(m.Responses)
			n.activate()
		default:
			n.send(m)
		}
	}
}

// enqueue takes Raft's request to write. The term goes first, so that no entry is on
// disk without it.
func (n *node) enqueue(m *pb.Message) {
	if m.Term != nil && (m.GetTerm() != n.hardState.Term || m.GetVote() != n.hardState.Vote) {
		n.writeHardState(m.GetTerm(), m.GetVote())
	}
	for _, e := range m.Entries {
		own := e.GetTerm() == n.servesIn && e.GetType() == pb.EntryNormal
		n.writer.push(write{entry: e, promised: own})
	}
	n.answer(n.writer.answerAfter(m.Responses))
	n.appendToLog()
}

func (n *node) writeHardState(term, vote uint64) {
	n.hardState = &roster.HardState{Self: n.self, Term: term, Vote: vote, Seen: maps.Clone(n.peers.seen)}
	n.writer.push(write{hardState: n.hardState})
}

func (n *node) answer(answers []*pb.Message) {
	for _, m := range answers {
		if m.GetTo() == n.self {
			_ = n.raft.Step(m) // it fails only once this member has been removed
		} else {
			n.send(m)
		}
	}
}

func (n *node) apply(entries []*pb.Entry) {
	s, members := n.store, n.store.members
	records := n.records[:0]
	switched := false
	for i := 0; i < len(entries) && !switched; i++ {
		rec := mustRecord(entries[i])
		rec.Pos = s.position(rec.Index)
		records = append(records, rec)
		switch record.Type(rec.Type) {
		case record.Takeover:
			if n.lead == n.self && rec.Term == n.term {
				n.leadsIn = n.term
			}
		case record.Epoch:
			switched = handsOver(&rec)
		case record.Regroup:
			if s.fault = n.regrouped(&rec); s.fault != nil {
				return
			}
		}
	}
	s.applied = records[len(records)-1].Index
	n.writer.log.SetCommitted(max(s.applied, s.committed))
	n.writer.advance()
	if n.commit(records); switched {
		s.fault = cmp.Or(s.fault, ErrSwitched)
	}
	clear(records)
	n.records = records
	s.forgetRecent()
	if s.members != members {
		// Any write records that the change is committed. A restart that forgot so could
		// wait for ever for a majority of the members before it.
		n.writeHardState(n.hardState.Term, n.hardState.Vote)
		n.announce()
	}
}

func (n *node) commit(records []wal.Record) {
	n.store.fault = n.manager.Member().Commit(records, n.writer.resume, n.store.hardState)
}

func (n *node) tick() {
	n.ticks++
	if n.leaderless++; n.lead != raft.None {
		n.leaderless = 0
	}
	if !n.leaving {
		n.raft.Tick()
	} else if n.heir != 0 && n.lead == n.self {
		n.pressHandOver()
	}
	n.retention.trim(n.ticks, n.manager.Member().SpareLog)
	if n.ticks%pingTicks == 0 {
		n.ping()
		n.tendMembers()
		n.scheduleImages()
		n.leaveIfStalled()
		n.leaveIfFull()
		n.leaveIfOverrun()
	}
}
