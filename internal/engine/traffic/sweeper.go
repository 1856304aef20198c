package traffic

import (
	"errors"
	"time"

	"github.com/keelq/keelq/internal/engine/dispatch"
	"github.com/keelq/keelq/internal/engine/monitor"
	"github.com/keelq/keelq/internal/engine/space"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/state"
)

// Sweeper is the goroutine that removes expired messages, and moves delayed ones to their
// priority's lane when their time comes. Each queue, run, index page and block of a tail knows
// its earliest deadline, so there is no timer for a message, and a sweep looks only where there
// is work. It also tries again the moves that have found no room.
type Sweeper struct {
	mover    *Mover
	alarm    monitor.Alarm
	stranded map[object.ID]*stranded
	overdue  map[object.ID]*overdue
}

// sweepGap is the least time between sweeps.
const sweepGap = 20 * time.Millisecond

// NewSweeper returns one that alarm wakes.
func NewSweeper(m *Mover, alarm monitor.Alarm) *Sweeper {
	return &Sweeper{mover: m, alarm: alarm, stranded: map[object.ID]*stranded{}, overdue: map[object.ID]*overdue{}}
}

// Emptied follows a queue's clearing or deletion.
func (s *Sweeper) Emptied(q *dispatch.Queue) {
	delete(s.stranded, q.Def.ID)
	delete(s.overdue, q.Def.ID)
	q.Cleared()
}

// Run returns once the queue manager has stopped.
func (s *Sweeper) Run() {
	mon, dispatcher := s.mover.Monitor, s.mover.Dispatcher
	var notBefore time.Time
	mon.Lock()
	defer mon.Unlock()
	for mon.Stopped() == nil {
		now, next := time.Now(), dispatcher.NextDeadline()
		// Deadlines are by the wall clock, which can jump, so no sleep is long.
		switch delay := max(time.Duration(min(next-now.UnixMilli(), 60_000))*time.Millisecond, notBefore.Sub(now)); {
		case next == 0:
			mon.Sleep(s.alarm, mon.Serving().Done(), time.Time{})
		case delay > 0:
			mon.Sleep(s.alarm, mon.Serving().Done(), now.Add(delay))
		default:
			for _, q := range dispatcher.TakeDue(now.UnixMilli()) {
				s.sweep(q, now.UnixMilli())
				mon.Yield()
			}
			notBefore = now.Add(sweepGap)
		}
	}
}

func sweepAt(q *dispatch.Queue, at time.Time) {
	q.Deadline = state.Earlier(q.Deadline, at.UnixMilli()+1)
	q.WatchDeadline()
}

func (s *Sweeper) sweep(q *dispatch.Queue, now int64) {
	q.Deadline = 0
	s.retryStranded(q)
	s.retryOverdue(q)
	failed := false
	for l := range q.Lanes() {
		if q.Overdue && l.ID.IsWaiting() {
			continue
		}
		pass := laneSweep{mover: s.mover, queue: q, lane: l, now: now}
		if err := pass.run(); lacksRoom(err) {
			s.becomeOverdue(q, err)
		} else if err != nil {
			q.Deadline = state.Earlier(q.Deadline, now)
			failed = failed || !errors.Is(err, monitor.ErrLookAgain)
		}
	}
	if failed {
		q.Deadline = time.Now().Add(space.RetryDelay).UnixMilli()
	}
	if o := s.overdue[q.Def.ID]; o != nil && q.Overdue {
		sweepAt(q, o.retryAt)
	}
	if st := s.stranded[q.Def.ID]; st != nil {
		sweepAt(q, st.retryAt)
	}
	q.WatchDeadline()
}
