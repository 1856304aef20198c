package replica

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/roster"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/wal"
)

var errNotLeader = errors.New("this member does not lead its group")

func noSuchMember(name string) error {
	return reason.UnknownObject.Errorf("the group has no member called %q; `keelq group status` lists them", name)
}

// mayRegroup keeps to Raft's rule: one change at a time, and none before the
// leader has applied all that came before its term.
func (n *node) mayRegroup() bool {
	return n.leadsIn != 0 && !n.regrouping && !n.leaving && n.raft.BasicStatus().GetTerm() == n.leadsIn
}

func (n *node) proposeRegroup(next *roster.Membership) error {
	var encoder record.Encoder
	parts, _ := encoder.Encode(&record.Entry{Type: record.Regroup, Time: time.Now().UnixMilli(), Members: next})
	if n.submit(entryOf(&wal.Record{Header: wal.Header{Type: uint8(record.Regroup), Version: uint8(record.LevelOf(next))}, Payload: parts[0]})) != nil {
		return errNotLeader
	}
	n.regrouping = true
	return nil
}

// regrouped applies a change to Raft.
func (n *node) regrouped(rec *wal.Record) error {
	var e record.Entry
	if err := e.Decode(record.Regroup, rec.Version, rec.Payload); err != nil {
		return fmt.Errorf("entry %d: %w", rec.Index, err)
	}
	before, after := n.store.members, e.Members
	if _, stays := after.WithID(n.self); !stays {
		return n.removed()
	}
	n.store.members = after
	if change := confChange(before, after); change != nil {
		n.raft.ApplyConfChange(change)
	}
	if rec.Term == n.leadsIn {
		n.regrouping = false
	}
	if after.Level > before.Level {
		n.report(errlog.Entry{
			ID: "KLQ0520I", Text: fmt.Sprintf("The group has moved up to format level %d, which every member can read.", after.Level),
			Explanation: "A release that cannot read that level is refused from now on.",
		})
	} else if rec.Term == n.leadsIn {
		n.report(errlog.Entry{ID: "KLQ0509I", Text: describeChange(before, after)})
	}
	return nil
}

func describeChange(before, after *roster.Membership) string {
	for _, m := range after.Members {
		switch was, existed := before.Named(m.Name); {
		case !existed:
			return fmt.Sprintf("The group has a new seat, for member %s at %s.", m.Name, m.Address)
		case m.ID == 0 && was.ID != 0:
			return fmt.Sprintf("Member %s has come back without its data, and has lost its vote.", m.Name)
		case m.ID != was.ID:
			return fmt.Sprintf("Member %s, at %s, has joined as a learner.", m.Name, m.Address)
		case m.Voter != was.Voter:
			return fmt.Sprintf("Member %s has caught up, and now votes.", m.Name)
		case m.Address != was.Address:
			return fmt.Sprintf("Member %s has moved to %s.", m.Name, m.Address)
		}
	}
	for _, m := range before.Members {
		if _, stays := after.Named(m.Name); !stays {
			return fmt.Sprintf("Member %s has been removed from the group.", m.Name)
		}
	}
	return "The group's members are unchanged."
}

// tendMembers has the leader give a vote to a learner that has caught up, note a member's
// new address, and raise the format level. That is a change of members like the others,
// so nobody can join between the asking and the raising.
func (n *node) tendMembers() {
	if !n.mayRegroup() {
		return
	}
	members, match := n.store.members, n.matches()
	for _, m := range members.Members {
		now := m
		if m.ID == n.self {
			now.Address = n.own.Address
		} else if n.peers.reachable(m.ID) {
			now.Address = n.peers.address(m.ID)
			now.Voter = m.Voter || match[m.ID] > 0 && match[m.ID] >= n.peers.committed[1] && !n.peers.heard[m.ID].damaged
		}
		if now != m {
			_ = n.proposeRegroup(members.With(now)) // the next leader sees to it
			return
		}
	}
	if level, heldBackBy := new(n.status()).NextLevel(); level != 0 && len(heldBackBy) == 0 {
		_ = n.proposeRegroup(members.AtLevel(level)) // likewise
	}
}

// regroup proposes what step returns, until that is nil.
func (n *node) regroup(ctx context.Context, step func(*roster.Membership) (*roster.Membership, error)) error {
	return n.life.await(ctx, func() (done bool, err error) {
		if n.lead != n.self || n.leaving {
			return false, errNotLeader
		} else if !n.mayRegroup() {
			return false, nil
		}
		next, err := step(n.store.members)
		if next == nil || err != nil {
			return true, err
		}
		return false, n.proposeRegroup(next)
	})
}

func (n *node) add(ctx context.Context, p roster.Peer) error {
	if err := p.Check(); err != nil {
		return reason.OptionsError.Errorf("%w", err)
	}
	return n.regroup(ctx, func(members *roster.Membership) (*roster.Membership, error) {
		for _, m := range members.Members {
			if m.Peer == p {
				return nil, nil
			} else if m.Name == p.Name || m.Address == p.Address {
				return nil, reason.ObjectExists.Errorf("the group has member %s at %s already; choose another name and address, or, to replace that one, just start an empty member under its name", m.Name, m.Address)
			}
		}
		if len(members.Members) == roster.MaxMembers {
			return nil, reason.OptionsError.Errorf("the group has %d members, which is the limit; remove one first", roster.MaxMembers)
		}
		return members.With(roster.Member{Peer: p}), nil
	})
}

func (n *node) remove(ctx context.Context, name string) error {
	proposed := false
	return n.regroup(ctx, func(members *roster.Membership) (*roster.Membership, error) {
		m, ok := members.Named(name)
		switch {
		case !ok && proposed:
			return nil, nil
		case !ok:
			return nil, noSuchMember(name)
		}
		next := members.Without(name)
		if next.Voters() < 2 && (m.Voter || !next.Forming) {
			return nil, reason.OptionsError.Errorf("without %s only one member would hold the messages; add another first, or stop all and use `keelq group dissolve`", name)
		} else if err := n.peers.keepsMajority(next, n.matches()); err != nil {
			return nil, err
		} else if m.ID == n.self {
			_, err := n.resign("")
			return nil, cmp.Or(err, errNotLeader) // the caller tries again, with the next leader
		}
		proposed = true
		return next, nil
	})
}

// joining is a seat's last taker, which nobody hears from until it has its copy in place.
type joining struct {
	calls int
	until int // the tick, once no call is being served
}

// seat serves a join call. The seat is no other caller's meanwhile, nor shortly after.
func (n *node) seat(ctx context.Context, req *request, send func() error) error {
	p := req.Peer
	var j *joining
	defer func() {
		_ = n.life.do(n.life.ctx, func() { // or the incarnation is over
			if j != nil {
				j.calls, j.until = j.calls-1, n.ticks+2*electionTicks
			}
		})
	}()
	err := n.admit(ctx, req, func() {
		if n.watch.joining[p.Name] == nil {
			n.watch.joining[p.Name] = &joining{}
		}
		if j == nil {
			j = n.watch.joining[p.Name]
			j.calls++
		}
	})
	if err != nil {
		return err
	}
	return send()
}

// admit gives a seat to a member that has none of the group's data, and calls taken
// in the loop. The seat's earlier data lose their vote first.
func (n *node) admit(ctx context.Context, req *request, taken func()) error {
	p, id, maxLevel := req.Peer, req.ID, max(req.MaxLevel, 1)
	if err := p.Check(); err != nil {
		return err
	}
	return n.regroup(ctx, func(members *roster.Membership) (*roster.Membership, error) {
		m, ok := members.Named(p.Name)
		j := n.watch.joining[p.Name]
		switch _, inUse := members.WithID(id); {
		case maxLevel < members.Level:
			return nil, fmt.Errorf("the group is at format level %d, and the keelq of member %s reads up to %d; upgrade it to the release that the others run", members.Level, p.Name, maxLevel)
		case !ok:
			return nil, fmt.Errorf("the group has no seat for it; on any member, run `keelq group add %s=%s`", p.Name, p.Address)
		case m.ID == id:
			taken()
			return nil, nil
		case inUse || id == 0:
			return nil, errors.New("its id is in use; start it again")
		case m.ID == 0:
			taken()
			return members.With(roster.Member{Peer: p, ID: id}), nil
		case n.peers.reachable(m.ID) || n.ticks < 2*electionTicks || j != nil && (j.calls > 0 || n.ticks < j.until):
			return nil, fmt.Errorf("a member called %s, at %s, was running a moment ago; if it still is, give this one another name", m.Name, n.peers.address(m.ID))
		}
		next := members.With(roster.Member{Peer: m.Peer})
		return next, n.peers.keepsMajority(next, n.matches())
	})
}

// resign begins to hand over, and returns to whom.
func (n *node) resign(to string) (string, error) {
	if n.lead != n.self || n.leaving {
		return "", errNotLeader
	} else if to == n.cfg.Node {
		return to, nil
	}
	next, err := n.peers.successor(to, n.matches())
	if err == nil {
		n.life.exit(&resignation{next.Name})
	}
	return next.Name, err
}

// resignation ends an incarnation by handing over.
type resignation struct{ to string }

func (r *resignation) Error() string { return "handing over to " + r.to }
