package descriptors

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/base/reason"
)

const (
	// While another waits for its descriptor, a surplus connection has timeToBeTold. One to
	// the HTTP port has less to begin its request, or silent clients would keep health checks out.
	timeToBeTold   = time.Second
	timeToSpeak    = 100 * time.Millisecond
	reportInterval = time.Minute
)

// Budget counts the descriptors that one process's clients hold.
type Budget struct {
	member bool
	kept   int // besides the usual
	report func(errlog.Entry)
	limit  func() int

	mu        sync.Mutex
	listeners int
	admitted  [kinds]int
	surplus   [kinds][]*claim // the oldest first
	freed     chan struct{}   // if not nil, it is closed when a claim ends
	lastFull  time.Time
	reported  time.Time
}

// claim is one connection's descriptor.
type claim struct {
	budget *Budget
	kind   Kind
	since  time.Time
	hangUp func() error
	spoke  atomic.Bool

	admitted, ended bool // Budget.mu guards these
}

// NewBudget returns the budget of a process, which may be a member of a group.
func NewBudget(member bool, report func(errlog.Entry)) *Budget {
	return &Budget{member: member, report: report, limit: processLimit}
}

// Usage is the state of a Budget.
type Usage struct {
	Limit   int // of the process
	Clients int
	// Free is how many more clients of any kind there is room for.
	Free int
	// LastFull is when a client last found no room; zero if none has.
	LastFull time.Time
}

// Usage returns the state now.
func (b *Budget) Usage() Usage {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.usage(b.shares())
}

// KeepForMirror leaves a mirrored log what its second copy takes. It must come before any client.
func (b *Budget) KeepForMirror() { b.kept = mirrorUse }

func (b *Budget) shares() shares {
	s := divide(b.limit(), b.member)
	s.shared = max(s.shared-b.kept, 0)
	return s
}

func (b *Budget) usage(s shares) Usage {
	// A listener also holds the connection that waits in its Accept.
	u := Usage{Limit: s.limit, Free: s.shared - 2*b.listeners, LastFull: b.lastFull}
	for _, n := range b.admitted {
		u.Clients += n
		u.Free -= max(n-s.few, 0)
	}
	u.Free = max(u.Free, 0)
	return u
}

// admit makes c a client, if there is room.
func (b *Budget) admit(c *claim, s shares) bool {
	if !c.admitted && !c.ended && (b.admitted[c.kind] < s.few || b.usage(s).Free > 0) {
		b.leaveSurplus(c)
		c.admitted = true
		b.admitted[c.kind]++
	}
	return c.admitted
}

func (b *Budget) leaveSurplus(c *claim) {
	b.surplus[c.kind] = slices.DeleteFunc(b.surplus[c.kind], func(other *claim) bool { return other == c })
	if b.freed != nil {
		close(b.freed)
		b.freed = nil
	}
}

// take counts c in, as a client or else as surplus. It reports false if cancel was closed first.
func (b *Budget) take(c *claim, cancel <-chan struct{}) bool {
	for {
		oldest, freed := b.try(c)
		if oldest == nil {
			return true
		}
		var overdue <-chan time.Time
		if c.kind != Command { // a surplus command may be the operator's backup
			overdue = time.After(oldest.timeLeft())
		}
		select {
		case <-freed:
		case <-overdue:
			if oldest.timeLeft() <= 0 && oldest.end(true) {
				_ = oldest.hangUp()
			}
		case <-cancel:
			return false
		}
	}
}

// try returns nil if it has counted c in, and otherwise the claim that is the next to give way.
func (b *Budget) try(c *claim) (oldest *claim, freed <-chan struct{}) {
	b.mu.Lock()
	defer b.mu.Unlock()
	s := b.shares()
	if b.admit(c, s) {
		return nil, nil
	}
	b.noteFull(s)
	if len(b.surplus[c.kind]) < s.few {
		c.since = time.Now()
		b.surplus[c.kind] = append(b.surplus[c.kind], c)
		return nil, nil
	}
	if b.freed == nil {
		b.freed = make(chan struct{})
	}
	return b.surplus[c.kind][0], b.freed
}

func (b *Budget) noteFull(s shares) {
	if b.lastFull = time.Now(); time.Since(b.reported) < reportInterval {
		return
	}
	b.reported = b.lastFull
	// No accept waits for the error log's disk.
	go b.report(errlog.Entry{
		ID: "KLQ0360W", Text: fmt.Sprintf("Clients are being refused: the limit of %d open files has room for no more than the %d that are connected.", s.limit, b.usage(s).Clients),
		Explanation: "The rest is kept for the log, the queue files and the operator. Clients that are connected carry on.",
		Action:      "Raise the hard limit on open files: ulimit -n before keelq starts, LimitNOFILE under systemd, or prlimit --nofile while it runs.",
	})
}

func (c *claim) timeLeft() time.Duration {
	if c.kind == HTTP && !c.spoke.Load() {
		return timeToSpeak - time.Since(c.since)
	}
	return timeToBeTold - time.Since(c.since)
}

// end gives the descriptor back, and reports whether this call did.
func (c *claim) end(onlyIfSurplus bool) bool {
	b := c.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	if c.ended || onlyIfSurplus && c.admitted {
		return false
	}
	if c.ended = true; c.admitted {
		b.admitted[c.kind]--
	}
	b.leaveSurplus(c)
	return true
}

// refusal looks again, since room may have come free while the client introduced itself.
func (c *claim) refusal() error {
	b := c.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	s := b.shares()
	if b.admit(c, s) {
		return nil
	}
	return reason.ResourceProblem.Errorf("the queue manager has %d clients, which is all that its limit of %d open files has room for; close some, or raise that limit (ulimit -n), and try again", b.usage(s).Clients, s.limit)
}
