package replica

import (
	"cmp"
	"maps"
	"strings"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/roster"
)

// peers is what a member knows of the others, and what follows from that. It does no I/O.
type peers struct {
	store   *storage
	self    uint64
	silence time.Duration // after which a member counts as unreachable
	heard   map[uint64]heard
	seen    map[uint64]roster.Mark // how far each is known to have come
	// committed is the group's committed index at each of the last rounds of pings, newest first.
	committed [7]uint64
}

// heard is the last news of another member.
type heard struct {
	ping
	at    time.Time
	index uint64
	// strayed says that it has applied other entries than this member.
	strayed bool
}

// matches is how far each member's log is known to agree with the leader's.
type matches map[uint64]uint64

// nextRound forgets the members that have left, and reports whether anything has been committed since the last.
func (p *peers) nextRound() (moved bool) {
	maps.DeleteFunc(p.seen, func(id uint64, _ roster.Mark) bool { _, ok := p.store.members.WithID(id); return !ok })
	maps.DeleteFunc(p.heard, func(id uint64, _ heard) bool { _, ok := p.store.members.WithID(id); return !ok && !p.reachable(id) })
	copy(p.committed[1:], p.committed[:])
	p.committed[0] = p.highest()
	return p.committed[0] != p.committed[1]
}

// settled is what a member that keeps up has had time to receive.
func (p *peers) settled() uint64 { return p.committed[len(p.committed)-1] }

// keepsUp also goes by what a member has applied, since Raft hears of a snapshot only at its next probe.
func (p *peers) keepsUp(m roster.Member, match matches) bool {
	return m.Voter && p.reachable(m.ID) && max(match[m.ID], p.heard[m.ID].index, p.seen[m.ID].Index) >= p.settled()
}

func (p *peers) reachable(id uint64) bool {
	return id == p.self || id != 0 && time.Since(p.heard[id].at) < p.silence
}

// address prefers where a member last said it is, which the membership follows later.
func (p *peers) address(id uint64) string {
	if h, ok := p.heard[id]; ok && h.Address != "" {
		return h.Address
	}
	m, _ := p.store.members.WithID(id)
	return m.Address
}

func (p *peers) envelope(to uint64) envelope {
	s := p.store
	return envelope{group: s.members.Group, from: p.self, to: to, mine: roster.Mark{Term: s.hardState.Term, Index: s.applied}, yours: p.seen[to]}
}

func (p *peers) highest() uint64 {
	index := p.store.applied
	for _, m := range p.store.members.Members {
		index = max(index, p.seen[m.ID].Index)
	}
	return index
}

// othersFull is why puts must be refused, if without the members whose disks are full
// there is no majority. Their reserves then still let the queues be drained.
func (p *peers) othersFull() error {
	var full []string
	roomy := 0
	for _, m := range p.store.members.Members {
		switch {
		case !m.Voter || !p.reachable(m.ID):
		case m.ID != p.self && p.heard[m.ID].full:
			full = append(full, m.Name)
		default:
			roomy++
		}
	}
	if len(full) == 0 || roomy > p.store.members.Voters()/2 {
		return nil
	}
	return reason.QueueSpace.Errorf("the disk of member %s is full, and there is no majority without; get messages or free some space there, and puts resume by themselves", strings.Join(full, " and of "))
}

// rooms returns what the voters in touch have last said of their reserves, and how many must have room.
// One of a release that does not say is taken to have room until its disk is full.
func (p *peers) rooms() (rooms map[string]engine.Room, needed int) {
	members := p.store.members
	rooms, needed = map[string]engine.Room{}, members.Voters()/2
	for _, m := range members.Members {
		switch h := p.heard[m.ID]; {
		case !m.Voter || m.ID == p.self || !p.reachable(m.ID):
		case h.room != nil:
			rooms[m.Name] = *h.room
		default:
			needed--
		}
	}
	return rooms, needed
}

func (p *peers) keepsMajority(next *roster.Membership, match matches) error {
	fit := 0
	for _, m := range next.Members {
		if p.keepsUp(m, match) {
			fit++
		}
	}
	if fit <= next.Voters()/2 {
		return reason.ResourceProblem.Errorf("after that change only %d of %d voting members would be in sync, and the group would stop; start the others first, or let them catch up", fit, next.Voters())
	}
	return nil
}

// successor returns the member named, or else the fittest, if that could take over now.
func (p *peers) successor(name string, match matches) (best roster.Member, err error) {
	members := p.store.members
	if _, ok := members.Named(name); name != "" && !ok {
		return best, noSuchMember(name)
	}
	health := func(m roster.Member) int {
		if h := p.heard[m.ID]; h.overrun() {
			return 0
		} else if h.damaged || h.full {
			return 1
		}
		return 2
	}
	// Of two that are as healthy, the later release knows more of what this one has logged.
	fitter := func(a, b roster.Member) bool {
		return cmp.Or(cmp.Compare(health(a), health(b)), cmp.Compare(p.heard[a.ID].maxLevel, p.heard[b.ID].maxLevel), cmp.Compare(match[a.ID], match[b.ID])) > 0
	}
	for _, m := range members.Members {
		fit := m.ID != p.self && p.keepsUp(m, match)
		if fit && (name == "" || m.Name == name) && (best.ID == 0 || fitter(m, best)) {
			best = m
		}
	}
	if best.ID != 0 {
		return best, nil
	} else if name != "" {
		return best, reason.ResourceProblem.Errorf("member %s is unreachable or behind, so it cannot take over; see `keelq group status`", name)
	}
	return best, reason.ResourceProblem.Errorf("no other member is reachable and in sync, so none can take over; see `keelq group status`")
}

// stuck names the members that answer, and sync nothing.
func (p *peers) stuck(match matches) string {
	var names []string
	for _, m := range p.store.members.Members {
		if m.Voter && match[m.ID] <= p.store.applied {
			names = append(names, m.Name)
		}
	}
	return "commits are waiting for a majority to sync them; check the error logs and disks of " + strings.Join(names, ", ")
}
