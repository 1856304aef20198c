package replica

import (
	"errors"
	"fmt"
	"maps"
	"time"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
	"go.etcd.io/raft/v3/tracker"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/base/wire"
	"github.com/keelq/keelq/internal/model/roster"
)

// damagedElections is how many election timeouts a member with a damaged queue
// leaves to the others, before it stands itself.
const damagedElections = 5

func (n *node) send(m *pb.Message) {
	to := m.GetTo()
	switch m.GetType() {
	case pb.MsgApp:
		if len(m.Entries) == 0 && !n.probing[to] {
			return // it brings only the commit index, as the next heartbeat will
		}
		delete(n.probing, to)
		if len(m.Entries) == 1 && len(m.Entries[0].Data) > maxMessageBytes && n.isProbed(to) {
			m.Entries = nil // a probe is repeated with every heartbeat
		}
	case pb.MsgHeartbeat:
		n.lease.stamp(m)
	case pb.MsgSnap:
		n.raft.ReportSnapshot(to, raft.SnapshotFailure) // so it is repeated until the member has caught up
	case pb.MsgPreVote:
		if n.watch.damaged && n.leaderless < damagedElections*electionTicks {
			return
		}
	case pb.MsgVote:
		// The others' votes would be enough for Raft. This member would then lead a term
		// that a power cut could make it forget, with a disk that may take no write.
		if term := m.GetTerm(); n.store.hardState.Term < term {
			if n.hardState.Term < term {
				n.writeHardState(term, n.self)
			}
			n.writer.answerAfter([]*pb.Message{m})
			return
		}
	default:
	}
	e, address := n.peers.envelope(to), n.peers.address(to)
	if address == "" || !n.cfg.Network.Send(address, m.GetType() == pb.MsgApp, encodeMessage(&e, m)) {
		n.raft.ReportUnreachable(to)
		return
	}
	size := 0
	for _, sent := range m.Entries {
		size += len(sent.Data)
	}
	n.sentBytes[to] += uint64(size)
}

func (n *node) isProbed(id uint64) (probed bool) {
	n.raft.WithProgress(func(other uint64, _ raft.ProgressType, p tracker.Progress) {
		probed = probed || other == id && p.State == tracker.StateProbe
	})
	return probed
}

func (n *node) receive(frame []byte) {
	r := wire.NewReader(frame)
	e, err := readEnvelope(&r)
	if err == nil && e.isPing {
		var p ping
		if p, err = readPing(&r); err == nil {
			n.pinged(&e, &p)
		}
	} else if err == nil {
		var m *pb.Message
		if m, err = readMessage(&e, &r); err == nil && n.accepts(&e) {
			n.step(m)
		}
	}
	if err != nil {
		n.reportOnce("frame", errlog.Entry{ID: "KLQ0505E", Text: "A message from another member was dropped: " + err.Error(), Action: "Run the same release on all members."})
	}
}

// accepts checks that a frame is meant for these very data, and that they are no
// older than the sender knows them to have been.
func (n *node) accepts(e *envelope) bool {
	if e.group != n.store.members.Group || e.to != n.self || e.from == 0 || e.from == n.self || raft.IsLocalMsgTarget(e.from) || n.store.fault != nil {
		return false
	}
	if n.store.isOlderThan(e.yours) {
		n.refuseOldCopy(e.from, e.yours)
		return false
	}
	if _, known := n.store.members.WithID(e.from); known {
		n.peers.seen[e.from] = n.peers.seen[e.from].Max(e.mine)
	}
	h := n.peers.heard[e.from]
	if !n.peers.reachable(e.from) {
		h.maxLevel = 0 // it may have come back as an earlier release, and its ping may be lost
	}
	h.at, h.index = time.Now(), max(h.index, e.mine.Index)
	n.peers.heard[e.from] = h
	return true
}

func (s *storage) isOlderThan(had roster.Mark) bool {
	return had.Term > s.hardState.Term || had.Index > s.last()
}

// refuseOldCopy leaves the mark for the last checkpoint. The next start may meet
// only members that never saw it, and must not make a majority with them.
func (n *node) refuseOldCopy(witness uint64, had roster.Mark) {
	marked := *n.store.hardState
	marked.Seen = maps.Clone(n.peers.seen)
	marked.Seen[n.self] = had
	_ = n.manager.Member().Commit(nil, n.writer.resume, &marked) // its Close returns the same error
	other, _ := n.store.members.WithID(witness)
	n.store.fault = n.oldCopy("member "+other.Name, had)
}

// ErrOldCopy matches the error of a member that has gone back in time.
var ErrOldCopy = errors.New("its data are older than the group has known them to be")

func (n *node) oldCopy(witness string, had roster.Mark) error {
	return n.refusalFor(fmt.Errorf("%w, so they were restored from a backup or have lost their end (its log ends at entry %d, in term %d; %s saw entry %d, term %d)",
		ErrOldCopy, n.store.last(), n.store.hardState.Term, witness, had.Index, had.Term), rejoinAdvice)
}

func (n *node) step(m *pb.Message) {
	switch m.GetType() {
	case pb.MsgHeartbeat:
		// The leader calls committed only what this member has told it is durable here.
		if m.GetCommit() > n.store.last() {
			n.refuseOldCopy(m.GetFrom(), roster.Mark{Term: m.GetTerm(), Index: m.GetCommit()})
			return
		} else if m.GetTerm() >= n.term {
			n.leaseGiven = time.Now()
		}
	case pb.MsgPreVote, pb.MsgVote:
		// Raft itself holds back only while it knows its leader, which a restart forgets.
		// A request with a context comes of a hand-over.
		if n.lead == raft.None && len(m.Context) == 0 && time.Since(n.leaseGiven) < n.leaseTime() {
			return
		}
	case pb.MsgHeartbeatResp:
		n.answeredHeartbeat(m)
		n.probing[m.GetFrom()] = true
	case pb.MsgAppResp:
		n.probing[m.GetFrom()] = n.probing[m.GetFrom()] || m.GetReject()
	case pb.MsgTimeoutNow:
		if n.leaving {
			return
		}
	case pb.MsgSnap:
		if !n.store.has(m.GetIndex(), m.GetLogTerm()) {
			n.fetchSnapshot(m.GetFrom())
			return
		}
		// Raft never gets a snapshot to restore. This says the same, and is answered
		// with how far the member has come.
		m.Type, m.Commit = pb.MsgApp.Enum(), m.Index
	default:
	}
	if m.GetType() == pb.MsgApp && n.contradicts(m) {
		return
	}
	_ = n.raft.Step(m) // it fails only for an answer from a member that has been removed
}

// contradicts ends the member if it has applied another entry than one that the leader
// calls committed. Raft takes that to be impossible, and would neither repair nor report it.
func (n *node) contradicts(m *pb.Message) bool {
	index := m.GetIndex()
	if index > min(n.store.applied, m.GetCommit()) {
		return false
	}
	own, err := n.store.Term(index)
	if err != nil || own == m.GetLogTerm() {
		return false
	}
	other, _ := n.store.members.WithID(m.GetFrom())
	n.store.fault = n.otherHistory(fmt.Sprintf("it has applied another entry %d (of term %d) than member %s has (of term %d)", index, own, other.Name, m.GetLogTerm()))
	return true
}
