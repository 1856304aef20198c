// Package replica runs one member of a replicated queue manager, on etcd's Raft.
//
// The recovery log is Raft's storage, and checkpoints are its snapshots.
//
// A member opens the queue manager as a replica, and may later make it active. When it
// loses the lead, or has to take a copy from another member, it closes the queue manager
// and opens the files afresh, so nothing is ever undone in memory. The time from one
// opening to its closing is an incarnation.
package replica

import (
	"context"
	"net"
	"time"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/roster"
)

// Config describes a member.
type Config struct {
	QMgr engine.Config
	Node string
	// Peers, this member included, found a group or find it. From then on the
	// group's own list counts.
	Peers   []roster.Peer
	Network Network
	// Ports, if not nil, says where this member serves clients, for the others to pass on.
	Ports func() (amqp, http string)
	// Changed, if not nil, is called when Status may have another Role, Active or
	// Waiting. It must not block or call the member.
	Changed func()
	// ElectionTimeout is the least silence after which the members choose another
	// active one; the most is twice that. 0 means DefaultElectionTimeout.
	ElectionTimeout time.Duration
	// MaxLevel is the highest format level that the member offers to its group, so that
	// tests can have it stand for an earlier release. 0 means record.MaxLevel.
	MaxLevel int
}

// DefaultElectionTimeout leaves time for a second election within 3 s.
const DefaultElectionTimeout = 700 * time.Millisecond

// Network reaches the other members. Whoever owns it passes what arrives to
// Member.Receive and Member.Serve, from authenticated members only.
type Network interface {
	// Send queues one frame, the parts joined, and never blocks. It keeps the parts,
	// which nobody changes. Frames may be lost, but not damaged. Bulk frames, of up
	// to MaxFrame bytes, do not hold up the others. It reports false if it knows
	// that the frame will not arrive.
	Send(address string, bulk bool, parts [][]byte) bool
	// Dial opens a stream, which Member.Serve gets at the other end.
	Dial(ctx context.Context, address string) (net.Conn, error)
}

// MaxFrame bounds a frame: the largest log record, and its envelope.
const MaxFrame = 130 << 20
