package replica

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/tracker"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/model/roster"
)

// errDeposed ends an incarnation, so that the next begins as a replica.
var errDeposed = errors.New("the member has lost the lead")

// stalledElections is how many election timeouts a write of the leader's may take.
// The others could commit without it, but it could confirm nothing.
const stalledElections = 15

func (n *node) leadChanged() {
	n.leadsIn, n.regrouping = 0, false
	if n.lead == n.self {
		for _, m := range n.store.members.Members {
			n.probing[m.ID] = true
		}
	}
	if n.servesIn != 0 {
		n.stepDown()
	}
	if leader, ok := n.store.members.WithID(n.lead); ok && n.lead != n.self {
		n.reportOnce("lead", errlog.Entry{ID: "KLQ0501I", Text: fmt.Sprintf("Member %s follows %s, in term %d.", n.cfg.Node, leader.Name, n.term)})
	}
	n.announce()
}

// activate has the Manager serve, once it holds all that any earlier leader confirmed.
func (n *node) activate() {
	if n.leadsIn == 0 || n.servesIn != 0 || n.leaving || n.store.members.Forming || n.store.fault != nil || time.Now().After(n.lease.until) || !n.manager.Member().Activate() {
		return
	}
	n.servesIn = n.term
	n.report(errlog.Entry{
		ID: "KLQ0500I", Text: fmt.Sprintf("Member %s is now the active one, in term %d, from entry %d.", n.cfg.Node, n.term, n.store.applied),
		Explanation: "All confirmed persistent work is here. Transactions that were open on the member before it have been rolled back, and its non-persistent messages and temporary queues are gone.",
	})
	n.setActive(true)
	n.announce()
	n.tellAll()
}

// stepDown stops serving at once, without knowing the outcome of commits under way.
func (n *node) stepDown() {
	if !n.leaving {
		n.report(errlog.Entry{
			ID: "KLQ0502W", Text: fmt.Sprintf("Member %s is no longer the active one: it has lost touch with the majority, or they have chosen another.", n.cfg.Node),
			Explanation: "Its clients were disconnected, their open transactions rolled back, and its non-persistent messages discarded. Commits that were waiting have an unknown outcome.",
			Action:      "None if another member has taken over. Otherwise check the members and the network between them, with `keelq group status`.",
		})
	}
	n.depose(n.notActive())
	n.life.exit(errDeposed)
}

func (n *node) depose(why error) {
	n.leaving = true
	n.setActive(false)
	n.manager.Member().Depose(why)
}

func (n *node) leaveIfStalled() {
	took := time.Since(n.writer.movedAt)
	if n.lead != n.self || n.leaving || n.writer.idle() || took < stalledElections*n.cfg.ElectionTimeout {
		return
	}
	n.report(errlog.Entry{
		ID: "KLQ0503W", Text: fmt.Sprintf("Member %s gives up the lead, since its log has taken no write for %v.", n.cfg.Node, took.Round(time.Second)),
		Action: "Check the disk that holds " + n.cfg.QMgr.LogDir + ".",
	})
	n.depose(n.notActive())
	n.life.exit(errDeposed)
}

// leaveIfFull hands over from a full disk, if the others could take puts without this member.
func (n *node) leaveIfFull() {
	if !n.watch.full || n.role() != roster.Active {
		return
	}
	members, match, fit := n.store.members, n.matches(), 0
	for _, m := range members.Members {
		if m.ID != n.self && n.peers.keepsUp(m, match) && !n.peers.heard[m.ID].full {
			fit++
		}
	}
	if fit > members.Voters()/2 {
		_, _ = n.resign("") // failing that, it goes on refusing puts
	}
}

// leaveIfOverrun hands over from a member that was not among the majority with room.
// It could not free its log, and would have to refuse gets.
func (n *node) leaveIfOverrun() {
	if !n.watch.full || n.role() != roster.Active || !n.manager.Member().Room().Overrun {
		return
	}
	if next, err := n.peers.successor("", n.matches()); err == nil {
		if h := n.peers.heard[next.ID]; h.room != nil && !h.overrun() {
			_, _ = n.resign(next.Name) // it has just been found fit
		}
	}
}

func (n *node) matches() matches {
	match := matches{}
	n.raft.WithProgress(func(id uint64, _ raft.ProgressType, p tracker.Progress) { match[id] = p.Match })
	return match
}

// handOver lets the commits under way finish, and has another member elected at
// once. It runs outside the loop, which is needed for both.
func (n *node) handOver(to string, why error) {
	ctx, cancel := context.WithTimeout(n.life.ctx, 3*n.cfg.ElectionTimeout)
	defer cancel()
	n.setActive(false)
	// Without a majority, or with a stalled disk, they would never finish.
	defer context.AfterFunc(ctx, func() { n.manager.Member().Depose(why) })()
	n.manager.Member().Resign(why)

	var next roster.Member
	_ = n.life.do(ctx, func() { // if that fails, the others elect by themselves
		if n.depose(why); n.lead == n.self {
			next, _ = n.peers.successor(to, n.matches())
		}
		if next.ID != 0 {
			n.heir = next.ID
			n.raft.TransferLeader(n.heir)
			n.report(errlog.Entry{ID: "KLQ0504I", Text: fmt.Sprintf("Member %s hands over to %s.", n.cfg.Node, next.Name)})
		}
	})
	if next.ID != 0 {
		n.awaitSuccessor()
	}
}

// pressHandOver repeats what Raft says only once. The message may be lost, or come
// before the heartbeat that tells the heir that it has a vote.
func (n *node) pressHandOver() {
	n.raft.Tick()
	if n.ticks%heartbeatTicks == 0 {
		n.raft.TransferLeader(n.self) // which calls off the one under way
		n.raft.TransferLeader(n.heir)
	}
}

// awaitSuccessor keeps the node running for a moment, since its vote may be needed.
func (n *node) awaitSuccessor() {
	ctx, cancel := context.WithTimeout(n.life.ctx, n.cfg.ElectionTimeout)
	defer cancel()
	_ = n.life.await(ctx, func() (bool, error) { return n.lead != raft.None && n.lead != n.self, nil }) // it is only a courtesy
}
