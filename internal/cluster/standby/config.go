// Package standby runs one site of a queue manager that has standbys: the source, which
// serves and feeds them its committed entries, or a standby, which applies those.
//
// Which site serves is a part of the state, and one log entry changes it. So a switch is atomic,
// and a restart finds the role in the files, whatever its flags. To change its role, a site
// closes the queue manager and opens it again.
//
// docs/internals/standby.md gives the reasons, and the protocol.
package standby

import (
	"context"
	"net"
	"time"

	"github.com/keelq/keelq/internal/cluster/replica"
	"github.com/keelq/keelq/internal/engine"
)

// Config describes a site.
type Config struct {
	QMgr engine.Config
	// Name tells this site from the others, for people.
	Name string
	// Follow has the addresses of other sites, which Dial reaches. It follows the one that serves,
	// or if it serves itself tells them so.
	Follow []string
	Dial   func(ctx context.Context, address string) (net.Conn, error)
	// Bind, if not empty, is where its owner accepts the connections that it passes to Serve.
	Bind string
	// Wary keeps a queue manager that holds the tenure from serving until it has heard from
	// another site. It is for one that has newly been told to follow.
	Wary bool
	// Group, if not nil, runs it as a member for as long as its group holds the tenure.
	Group Group
	// Changed, if not nil, is called when Manager or Status may have changed. It must not block.
	Changed func()
}

// Group is the group that a site is set up to be a member of.
type Group interface {
	// Start is replica.Start, with those two fields of its Config. stop follows the member's end.
	Start(qmgr engine.Config, changed func()) (member *replica.Member, stop func(), err error)
	// OthersAreEmpty is replica.OthersAreEmpty.
	OthersAreEmpty(context.Context) bool
}

const (
	// heartbeat is the longest that either end of a link says nothing, and silence what ends the link.
	heartbeat, silence = 400 * time.Millisecond, 5 * time.Second
	// patience is for the other end's disk: a checkpoint for a snapshot, or room for more entries.
	patience = 2 * time.Minute
	// pace gathers entries, and their confirmations, into batches, which spares the source's processor and the standby's disk.
	pace = 25 * time.Millisecond

	// An address is dialled every redial while that may lead somewhere, and otherwise every retell.
	redial, retell = 250 * time.Millisecond, time.Second
	greetingTime   = 3 * time.Second
	// listeningTime is how long a start waits before it serves, for a site that has been
	// promoted meanwhile to say so.
	listeningTime = time.Second

	// switchTime bounds each wait of a planned switch in which nothing moves.
	switchTime = 10 * time.Second
	// farewellTime is how long a source that stops waits for its standbys to have everything.
	farewellTime = 2 * time.Second
)
