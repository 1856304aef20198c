package replica

import (
	"context"
	"errors"
	"io"
	"log"
	"maps"
	"sync"
	"time"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"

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
	maxInflightBytes = 16 << 20 // to each member, which bounds what waits there for its log
)

// node is Raft for one run. It is the Manager's engine.Replicator. One goroutine, in
// loop, owns all but the mailbox.
type node struct {
	*Member
	manager *engine.Manager
	raft    *raft.RawNode
	store   *storage
	writer  writer
	self    uint64
	// standing is the latest, and store.standing the latest that is durable.
	hardState *roster.HardState

	mailbox mailbox
	tasks   chan func()
	// ctx ends when the loop is to. exits has the first reason for the run to end.
	ctx    context.Context
	cancel context.CancelFunc
	exits  chan error
	ended  chan struct{}
	// streams counts those who use the Manager's files.
	streams sync.WaitGroup

	lead       uint64
	term       uint64
	leadsIn    uint64        // the term whose Takeover it has applied as the leader; 0 if it does not lead
	servesIn   uint64        // the term in which the Manager was made active; 0 if it was not
	leaving    bool          // it takes part in no more elections, except as a voter
	heir       uint64        // to whom it is handing over
	regrouping bool          // it has proposed a change of members that is not yet applied
	progressed chan struct{} // closed by announce
	fetching   bool
	ticks      int
	leaderless int // ticks since there was a leader
	// probing has the members to whom an append without entries is worth sending.
	probing map[uint64]bool
	watch   watch
	lease   lease

	records  []wal.Record
	proposed []byte
}

// mailbox is what other goroutines leave for the loop.
type mailbox struct {
	mu        sync.Mutex
	proposals proposals
	awaited   int // how many proposals are worth waking for
	synced    []synced
	wake      chan struct{}
}

// proposals are entries' parts, each entry ending where ends says.
type proposals struct {
	types []record.Type
	parts [][]byte
	ends  []int
}

func newNode(m *Member) *node {
	n := &node{
		Member: m, mailbox: mailbox{wake: make(chan struct{}, 1)}, tasks: make(chan func()), exits: make(chan error, 1),
		ended: make(chan struct{}), progressed: make(chan struct{}), probing: map[uint64]bool{}, watch: watch{joining: map[string]*joining{}},
		lease: lease{epoch: time.Now(), answered: map[uint64]time.Duration{}},
	}
	n.ctx, n.cancel = context.WithCancel(context.Background())
	return n
}

// Replay implements engine.Replicator.
func (n *node) Replay(log *wal.Log, manifest *checkpoint.Manifest) (err error) {
	if n.store, err = replay(log, manifest); err != nil {
		return err
	}
	n.writer = writer{log: log, store: n.store, resume: manifest.Resume}
	n.hardState, n.self = n.store.hardState, n.store.hardState.Self
	n.watch.seen = maps.Clone(n.hardState.Seen)
	n.holdLog()
	n.writer.cursors = []cursor{{log.End(), n.store.last()}}
	n.publish()
	return nil
}

// Durable implements engine.Replicator.
func (n *node) Durable(positions []wal.Pos, resume wal.Cursor) {
	box := &n.mailbox
	box.mu.Lock()
	box.synced = append(box.synced, synced{append([]wal.Pos(nil), positions...), resume})
	box.mu.Unlock()
	n.RoomChanged()
}

// RoomChanged implements engine.Replicator.
func (n *node) RoomChanged() {
	select {
	case n.mailbox.wake <- struct{}{}:
	default:
	}
}

// Propose implements engine.Replicator.
func (n *node) Propose(t record.Type, parts [][]byte) {
	box := &n.mailbox
	box.mu.Lock()
	p := &box.proposals
	p.types, p.parts = append(p.types, t), append(p.parts, parts...)
	p.ends = append(p.ends, len(p.parts))
	wake := len(p.ends) == max(1, box.awaited)
	box.mu.Unlock()
	if wake {
		n.RoomChanged()
	}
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
		close(n.ended)
		return err
	}
	n.term = n.hardState.Term
	go n.loop()
	return nil
}

// stop returns once nothing uses the Manager or the log any more.
func (n *node) stop() {
	n.cancel()
	<-n.ended
	n.streams.Wait()
}

// exit asks for the run to end. The loop goes on until stop.
func (n *node) exit(why error) {
	select {
	case n.exits <- why:
	default:
	}
}

var errBetweenRuns = errors.New("the member is restarting its part in the group; try again")

// do runs fn in the loop, and waits for it.
func (n *node) do(ctx context.Context, fn func()) error {
	done := make(chan struct{})
	select {
	case n.tasks <- func() { defer close(done); fn() }:
		<-done
		return nil
	case <-n.ended:
		return errBetweenRuns
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// await runs try in the loop, and again after each change of leader or members, until it is done.
func (n *node) await(ctx context.Context, try func() (done bool, err error)) (err error) {
	for {
		var done bool
		var progressed <-chan struct{}
		if fault := n.do(ctx, func() { done, err = try(); progressed = n.progressed }); fault != nil {
			return fault
		} else if done || err != nil {
			return err
		}
		select {
		case <-progressed:
		case <-n.ended:
		case <-ctx.Done():
		}
	}
}

func (n *node) announce() {
	close(n.progressed)
	n.progressed = make(chan struct{})
	n.publish()
}

func (n *node) loop() {
	defer close(n.ended)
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
		case <-n.mailbox.wake:
		case <-ticker.C:
			n.tick()
		case task := <-n.tasks:
			task()
		case <-n.ctx.Done():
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
	last.Seen = n.watch.seen
	if n.store.fault == nil {
		_ = n.manager.Commit(nil, n.writer.resume, &last) // its Close returns the same error
	}
}

// work does all that can be done now. It reports false if the node cannot go on.
func (n *node) work() bool {
	box := &n.mailbox
	box.mu.Lock()
	reports := box.synced
	box.synced = nil
	box.mu.Unlock()
	for _, report := range reports {
		n.answer(n.writer.durable(report))
	}
	for n.propose(); n.store.fault == nil && n.raft.HasReady(); n.propose() {
		n.ready(n.raft.Ready())
	}
	if n.store.fault == nil && n.writer.advance() {
		n.commit(nil)
	}
	if n.store.fault != nil {
		n.exit(n.store.fault)
		return false
	}
	n.appendToLog()
	if n.manager.RoomIsNews() {
		n.tellAll()
	}
	return true
}

func (n *node) appendToLog() {
	if need := n.writer.append(); need > 0 {
		n.manager.NeedRoom(need)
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
	box := &n.mailbox
	box.mu.Lock()
	p := box.proposals
	box.awaited = int(n.store.last() - n.store.applied)
	due := len(p.ends) >= max(1, box.awaited)
	if due {
		box.proposals = proposals{make([]record.Type, 0, len(p.types)), make([][]byte, 0, len(p.parts)), make([]int, 0, len(p.ends))}
	}
	box.mu.Unlock()
	if !due {
		return
	}
	// Raft copies what it is given, so the buffer is used again.
	entries, list, b, from := make([]pb.Entry, len(p.ends)), make([]*pb.Entry, len(p.ends)), n.proposed[:0], 0
	for i, end := range p.ends {
		start := len(b)
		b = append(b, byte(p.types[i]), record.Version)
		for _, part := range p.parts[from:end] {
			b = append(b, part...)
		}
		entries[i].Data, list[i], from = b[start:], &entries[i], end
	}
	if cap(b) <= maxMessageBytes {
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
	n.hardState = &roster.HardState{Self: n.self, Term: term, Vote: vote, Seen: maps.Clone(n.watch.seen)}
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
	for _, e := range entries {
		rec := mustRecord(e)
		rec.Pos = s.position(rec.Index)
		records = append(records, rec)
		switch record.Type(rec.Type) {
		case record.Takeover:
			if n.lead == n.self && rec.Term == n.term {
				n.leadsIn = n.term
			}
		case record.Regroup:
			if s.fault = n.regrouped(&rec); s.fault != nil {
				return
			}
		}
	}
	s.applied = records[len(records)-1].Index
	n.writer.log.SetCommitted(max(s.applied, s.committed))
	n.writer.advance()
	n.commit(records)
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
	n.store.fault = n.manager.Commit(records, n.writer.resume, n.store.hardState)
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
	n.trimLog()
	if n.ticks%pingTicks == 0 {
		n.ping()
		n.tendMembers()
		n.leaveIfStalled()
		n.leaveIfFull()
		n.leaveIfOverrun()
	}
}
