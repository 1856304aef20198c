package standby

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keelq/keelq/internal/base/chans"
	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/cluster/replica"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/object"
)

// incarnation is the time from one opening of the queue manager to its closing.
type incarnation struct {
	manager *engine.Manager
	sites   engine.Sites
	member  *replica.Member // nil unless it is one's
	// holdsTenure is as it was at the opening.
	holdsTenure bool
	// yielded is set once it has given that up in a way that only a checkpoint records.
	yielded, handingOver atomic.Bool

	// ctx ends before the Manager is closed, which waits for users.
	ctx    context.Context
	cancel context.CancelFunc
	users  sync.WaitGroup
	exits  chan ending
	// appending is a semaphore, for whoever gives a standby's log entries.
	appending chan struct{}

	followers
}

// ending is why an incarnation is to end. The zero value asks for the next.
type ending struct {
	copy *received // which is to replace the files
	err  error
}

func (n *Node) begin(manager *engine.Manager, member *replica.Member) *incarnation {
	sites := manager.Sites()
	at := sites.Applied()
	in := &incarnation{
		manager: manager, sites: sites, member: member, holdsTenure: at.History.Serves(),
		exits: make(chan ending, 1), appending: make(chan struct{}, 1), followers: followers{byName: map[string]*follower{}},
	}
	in.ctx, in.cancel = context.WithCancel(context.Background())
	in.users.Go(func() { n.tend(in) })
	if in.holdsTenure && !n.last.History.Serves() {
		in.users.Go(func() { n.scheduleImages(in) })
	}
	n.update(func() {
		mayBeOverruled := in.holdsTenure && at.History != nil
		if n.wary = n.wary && mayBeOverruled; !n.started && mayBeOverruled {
			n.listening = true
			n.workers.Go(func() {
				chans.Wait(n.alive.Done(), listeningTime)
				n.update(func() { n.listening = false })
			})
		}
		n.open, n.started = in, true
	})
	if h := at.History; h != nil && h.Superseded != nil {
		n.errors.Report(errlog.Entry{
			ID: "KLQ0625E", Text: "Queue manager " + manager.Name() + " serves nobody here: " + supersession(h.Superseded) + ".",
			Explanation: "Messages that were put here since are only here. Those that were got here since are delivered again there.",
			Action:      "Save them with `keelq standby export`, then make this site a standby with `keelq standby rejoin`.",
		})
	}
	return in
}

// end returns once nothing of this package uses the Manager any more.
func (n *Node) end(in *incarnation) {
	last := in.sites.Applied()
	n.update(func() { n.open, n.last = nil, last })
	in.cancel()
	in.users.Wait()
}

// use keeps the present incarnation, if there is one, from ending until users.Done.
func (n *Node) use() *incarnation {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.open != nil {
		n.open.users.Add(1)
	}
	return n.open
}

// isSource reports whether entries are committed here now.
func (in *incarnation) isSource() bool {
	if in.member != nil {
		if manager, active := in.member.Manager(); !active || manager != in.manager {
			return false
		}
	}
	return in.holdsTenure && !chans.Closed(in.manager.Done())
}

// exit asks for an incarnation that is no member's to end. The first reason counts.
func (in *incarnation) exit(why ending) {
	select {
	case in.exits <- why:
	default:
	}
}

// reopen has the queue manager stop serving, runs last, and asks for the next incarnation.
func (in *incarnation) reopen(why error, last func()) {
	if in.member != nil {
		in.member.Reopen(in.manager, last)
		return
	}
	in.sites.Drain(why)
	last()
	in.exit(ending{})
}

func (in *incarnation) awaitEnd(alive context.Context) ending {
	for stopped := in.manager.Done(); ; stopped = nil {
		select {
		case why := <-in.exits:
			return why
		case <-alive.Done():
			return ending{}
		case <-stopped:
			if in.manager.Err() != nil {
				return ending{}
			} // otherwise whoever has drained it calls exit
		}
	}
}

// tend is an incarnation's housekeeping.
func (n *Node) tend(in *incarnation) {
	for ended := false; !ended; ended = chans.Wait(in.ctx.Done(), redial) {
		if n.cfg.Bind != "" && in.isSource() {
			if err := in.sites.Found(n.cfg.Name); err != nil && in.isSource() {
				n.errors.Rarely("found", errlog.Entry{ID: "KLQ0622W", Text: "No standby can follow yet: " + err.Error()})
			}
		}
		n.keepLog(in)
	}
}

// scheduleImages follows a promotion. Until then a linear log has kept to such a schedule by itself.
func (n *Node) scheduleImages(in *incarnation) {
	cfg := &n.cfg.QMgr
	if !cfg.Shape().Linear || engine.HasImageSchedule(in.manager.Object(object.QMgr, "")) {
		return
	}
	// If this fails, the doctor says that there is no schedule.
	_ = in.manager.Define(in.ctx, object.QMgr, "", func(old *object.Def) (map[string]string, error) {
		return old.With(engine.ImageSchedule(cfg.ImageLogMB())).Attrs, nil
	})
}

// await reports whether holds has come true before ctx has ended.
func await(ctx context.Context, holds func() bool) bool {
	const poll = 5 * time.Millisecond
	for !holds() {
		if chans.Wait(ctx.Done(), poll) {
			return false
		}
	}
	return true
}
