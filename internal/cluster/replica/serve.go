package replica

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"

	"github.com/keelq/keelq/internal/base/chans"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/cluster/stream"
	"github.com/keelq/keelq/internal/model/roster"
)

// Serve answers one call from another member, and closes conn.
func (m *Member) Serve(conn net.Conn) {
	s := stream.New(m.alive, conn, idleElections*m.cfg.ElectionTimeout)
	defer s.Close()
	var req request
	if s.ReadJSON(&req) != nil || s.WriteChunk(nil) != nil {
		return
	}
	r, err := m.answer(&req, s)
	switch {
	case errors.Is(err, errAnswered):
		return
	case errors.Is(err, errNotLeader) || errors.Is(err, errReopening):
		r = reply{NotLeader: true, Leader: m.leaderAddress()}
	case err != nil:
		r = replyTo(err)
	}
	_ = s.WriteJSON(r) // the caller notices
}

// errAnswered means that the reply has gone, and any later failure can only end the stream.
var errAnswered = errors.New("answered")

func (m *Member) answer(req *request, s *stream.Stream) (r reply, err error) {
	m.mu.Lock()
	n, holds, group := m.node, m.holds, m.group
	m.mu.Unlock()
	switch {
	case req.Version != protocolVersion:
		return r, versionError(req.Version)
	case req.QMgr != m.cfg.QMgr.Name:
		return r, fmt.Errorf("member %s belongs to queue manager %s, not %q; check the name and --peers", m.cfg.Node, m.cfg.QMgr.Name, req.QMgr)
	case req.Op == opDescribe:
		return reply{Name: m.cfg.Node, Holds: holds, Peers: m.cfg.Peers}, nil
	case n == nil:
		return r, errReopening
	case req.Op != opJoin && req.Group != group:
		return r, fmt.Errorf("member %s belongs to group %v, not %v; check --home and --peers", m.cfg.Node, group, req.Group)
	}
	ctx, cancel := context.WithTimeout(n.life.ctx, s.Timeout)
	defer cancel()
	switch req.Op {
	case opJoin:
		return r, n.seat(ctx, req, func() error { return n.life.withFiles(s, n.sendSnapshot) })
	case opSnapshot:
		return r, n.life.withFiles(s, n.sendSnapshot)
	case opFetch:
		return r, n.life.withFiles(s, func(s *stream.Stream) error { return sendMessages(n.life.ctx, s, n.manager, req.Wanted) })
	case opEntries:
		return r, n.sendEntries(s, req.Entries, group)
	}
	return n.command(ctx, req)
}

func (n *node) command(ctx context.Context, req *request) (r reply, err error) {
	switch req.Op {
	case opAdd:
		err = n.add(ctx, req.Peer)
	case opRemove:
		err = n.remove(ctx, req.Peer.Name)
	case opHandOver:
		if fault := n.life.do(ctx, func() { r.Term = n.term; r.Name, err = n.resign(req.Peer.Name) }); fault != nil {
			err = fault
		}
	default:
		err = fmt.Errorf("member %s does not know the call %q; run the same release of keelq on all", n.cfg.Node, req.Op)
	}
	if errors.Is(err, context.Canceled) && n.life.ctx.Err() != nil {
		err = errReopening
	}
	return r, err
}

// commandElections is how many election timeouts a command waits for a leader.
const commandElections = 10

// Add makes a seat for a new member, which is then started empty.
func (m *Member) Add(ctx context.Context, p roster.Peer) error {
	_, err := m.command(ctx, request{Op: opAdd, Peer: p})
	return err
}

// Remove takes a member out of the group. The active one hands over first.
func (m *Member) Remove(ctx context.Context, name string) error {
	known := slices.ContainsFunc(m.Status().Members, func(ms roster.MemberStatus) bool { return ms.Name == name })
	_, err := m.command(ctx, request{Op: opRemove, Peer: roster.Peer{Name: name}})
	if known && errors.Is(err, reason.UnknownObject) {
		return nil // an attempt whose reply was lost has done it
	}
	return err
}

// handOverTries bounds how often clients are cut off for one command.
const handOverTries = 3

// HandOver makes the member named, or else the fittest, the active one.
func (m *Member) HandOver(ctx context.Context, to string) error {
	for range handOverTries {
		heir, err := m.command(ctx, request{Op: opHandOver, Peer: roster.Peer{Name: to}})
		if err != nil {
			return err
		}
		winner, err := m.awaitWinner(ctx, heir.Name, heir.Term)
		if err != nil {
			return reason.ResourceProblem.Errorf("the active member has stepped down, but %s has not taken over; see `keelq group status`", heir.Name)
		} else if winner == heir.Name || to == "" {
			return nil
		}
	}
	return reason.ResourceProblem.Errorf("member %s was offered the lead %d times, and another took it each time; see its error log", to, handOverTries)
}

// awaitWinner returns the active member, once that is heir or of a later term.
func (m *Member) awaitWinner(ctx context.Context, heir string, term uint64) (winner string, err error) {
	ctx, cancel := context.WithTimeout(ctx, commandElections*m.cfg.ElectionTimeout)
	defer cancel()
	err = m.await(ctx, func() bool {
		winner = m.status.Active
		return winner == heir || winner != "" && m.status.Term > term
	})
	return winner, err
}

// command has the leader carry out a request.
func (m *Member) command(ctx context.Context, req request) (r reply, err error) {
	ctx, cancel := context.WithTimeout(ctx, commandElections*m.cfg.ElectionTimeout)
	defer cancel()
	for {
		m.mu.Lock()
		n := m.node
		m.mu.Unlock()
		req.Group, err = m.groupID(), errReopening
		if n != nil {
			r, err = n.command(ctx, &req)
		}
		if leader := m.leaderAddress(); errors.Is(err, errNotLeader) && leader != "" {
			r, err = m.call(ctx, leader, req, nil)
			if refused, ok := errors.AsType[*refusedError](err); ok {
				return r, refused.error
			} else if err != nil {
				err = errNotLeader
			}
		}
		if ctx.Err() == nil && !errors.Is(err, errNotLeader) && !errors.Is(err, errReopening) || err == nil {
			return r, err
		}
		if chans.Wait(ctx.Done(), m.cfg.ElectionTimeout/electionTicks) {
			return r, reason.QMgrNotAvailable.Errorf("no active member of %s confirmed the change, which may yet take effect; see `keelq group status`, and try again", m.cfg.QMgr.Name)
		}
	}
}
