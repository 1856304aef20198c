package replica

import (
	"encoding/binary"
	"slices"
	"time"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/keelq/keelq/internal/model/roster"
)

// Raft needs up to two election timeouts to tell a leader that it has lost its
// majority, and the others only one to replace it. So the Manager delivers only while
// it has a lease: a member that has had a heartbeat votes for no other during an
// election timeout. No durable promise rests on that, or on any clock.
type lease struct {
	epoch time.Time
	// answered has, by member, when the last heartbeat that it answered in this term was sent.
	answered map[uint64]time.Duration
	until    time.Time
}

// leaseTicks allows for a follower's first ticks coming at once, and for clocks that differ in rate.
const leaseTicks = electionTicks - 3

func (m *Member) leaseTime() time.Duration { return m.cfg.ElectionTimeout * leaseTicks / electionTicks }

// stamp puts the time in a heartbeat's context, which the follower sends back.
func (l *lease) stamp(m *pb.Message) {
	m.Context = binary.AppendUvarint(nil, uint64(time.Since(l.epoch)))
}

// answeredHeartbeat takes the stamp off again, since Raft has its own use for contexts.
func (n *node) answeredHeartbeat(m *pb.Message) {
	sent, _ := binary.Uvarint(m.Context)
	if m.Context = nil; n.lead == n.self && m.GetTerm() == n.term {
		n.lease.answered[m.GetFrom()] = max(n.lease.answered[m.GetFrom()], time.Duration(sent))
		if n.lease.renew(n.store.members, n.self, n.leaseTime()) {
			n.manager.Member().Lease(n.lease.until)
			n.activate()
		}
	}
}

// renew counts from the last heartbeat that a majority has answered, if there is one.
func (l *lease) renew(members *roster.Membership, self uint64, length time.Duration) bool {
	var times []time.Duration
	for _, m := range members.Members {
		if m.ID == self {
			times = append(times, time.Since(l.epoch))
		} else if m.Voter {
			times = append(times, l.answered[m.ID])
		}
	}
	slices.Sort(times)
	byMajority := times[(len(times)-1)/2]
	if byMajority > 0 {
		l.until = l.epoch.Add(byMajority + length)
	}
	return byMajority > 0
}
