package replica

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/roster"
	"github.com/keelq/keelq/internal/storage/record"
)

// Serve answers one call from another member, and closes conn.
func (m *Member) Serve(conn net.Conn) {
	s := newStream(m.ctx, conn, idleElections*m.cfg.ElectionTimeout)
	defer s.close()
	var req request
	if s.readJSON(&req) != nil || s.writeChunk(nil) != nil {
		return
	}
	r, err := m.answer(&req, s)
	switch {
	case errors.Is(err, errAnswered):
		return
	case errors.Is(err, errNotLeader) || errors.Is(err, errBetweenRuns):
		r = reply{NotLeader: true, Leader: m.leaderAddress()}
	case err != nil:
		r = replyTo(err)
	}
	_ = s.writeJSON(r) // the caller notices
}

// errAnswered means that the reply has gone, and any later failure can only end the stream.
var errAnswered = errors.New("answered")

func (m *Member) answer(req *request, s *stream) (r reply, err error) {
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
		return r, errBetweenRuns
	case req.Op != opJoin && req.Group != group:
		return r, fmt.Errorf("member %s belongs to group %v, not %v; check --home and --peers", m.cfg.Node, group, req.Group)
	}
	ctx, cancel := context.WithTimeout(n.ctx, s.timeout)
	defer cancel()
	switch req.Op {
	case opJoin:
		return r, n.seat(ctx, req, func() error { return n.withFiles(s, n.sendSnapshot) })
	case opSnapshot:
		return r, n.withFiles(s, n.sendSnapshot)
	case opFetch:
		return r, n.withFiles(s, func(s *stream) error { return n.sendMessages(s, req.Wanted) })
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
		if fault := n.do(ctx, func() { r.Term = n.term; r.Name, err = n.resign(req.Peer.Name) }); fault != nil {
			err = fault
		}
	default:
		err = fmt.Errorf("member %s does not know the call %q; run the same release of keelq on all", n.cfg.Node, req.Op)
	}
	if errors.Is(err, context.Canceled) && n.ctx.Err() != nil {
		err = errBetweenRuns
	}
	return r, err
}

// withFiles keeps the Manager open during send, and ends the stream if it has to close.
func (n *node) withFiles(s *stream, send func(*stream) error) error {
	if err := n.do(n.ctx, func() { n.streams.Add(1) }); err != nil {
		return errBetweenRuns
	}
	defer n.streams.Done()
	defer context.AfterFunc(n.ctx, func() { _ = s.conn.Close() })()
	return send(s)
}

// sendMessages sends chunks of ImageData, an empty one, and a second reply with the outcome.
func (n *node) sendMessages(s *stream, w engine.Wanted) error {
	if s.writeJSON(reply{}) != nil {
		return errAnswered
	}
	var payload []byte
	index, err := n.manager.ReadLive(n.ctx, w, func(item *record.ImageItem) (err error) {
		if payload = item.Append(payload); len(payload) >= maxMessageBytes {
			err, payload = s.writeChunk(payload), payload[:0]
		}
		return err
	})
	outcome := reply{Index: index}
	if err != nil {
		outcome = replyTo(err)
	}
	if (len(payload) == 0 || s.writeChunk(payload) == nil) && s.writeChunk(nil) == nil {
		_ = s.writeJSON(outcome) // the caller notices
	}
	return errAnswered
}

// Fetch implements engine.Replicator.
func (n *node) Fetch(ctx context.Context, w engine.Wanted) (items []record.ImageItem, index uint64, err error) {
	receive := func(s *stream) error {
		for items = nil; ; {
			payload, err := s.readChunk(MaxFrame)
			if err == nil && len(payload) == 0 {
				outcome, err := s.readReply()
				index = outcome.Index
				return err
			}
			if err == nil {
				err = record.ReadImageData(record.Version, payload, func(item *record.ImageItem) { items = append(items, *item) })
			}
			if err != nil {
				return err
			}
		}
	}
	status, failures := n.Status(), errors.New("no other member could supply its messages")
	for _, reachable := range [...]bool{true, false} {
		for _, m := range status.Members {
			if m.Name == status.Node || m.Role == roster.Joining || m.Reachable != reachable {
				continue
			}
			if _, err = n.call(ctx, m.Address, request{Op: opFetch, Group: n.groupID(), Wanted: w}, receive); err == nil {
				return items, index, nil
			}
			failures = fmt.Errorf("%w; %s: %s", failures, m.Name, err.Error())
		}
	}
	return nil, 0, failures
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
		req.Group, err = m.groupID(), errBetweenRuns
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
		if ctx.Err() == nil && !errors.Is(err, errNotLeader) && !errors.Is(err, errBetweenRuns) || err == nil {
			return r, err
		}
		select {
		case <-time.After(m.cfg.ElectionTimeout / electionTicks):
		case <-ctx.Done():
			return r, reason.QMgrNotAvailable.Errorf("no active member of %s confirmed the change, which may yet take effect; see `keelq group status`, and try again", m.cfg.QMgr.Name)
		}
	}
}
