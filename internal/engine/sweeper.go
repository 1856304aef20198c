package engine

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/segment"
	"github.com/keelq/keelq/internal/storage/state"
)

// sweeper is the goroutine that removes expired messages, and moves delayed ones
// to their priority's lane when their time comes. Each queue, run and index page
// knows its earliest deadline, so there is no timer for a message, and a sweep
// reads only pages that have work in them.
type sweeper struct {
	kick chan struct{}
	next int64 // at or before every queue's Deadline; 0 if none has one
}

// sweepGap is the least time between sweeps.
const sweepGap = 20 * time.Millisecond

func (m *Manager) watchDeadline(q *queue) {
	if s := &m.sweeper; q.Deadline != 0 && (s.next == 0 || q.Deadline < s.next) {
		s.next = q.Deadline
		signal(s.kick)
	}
}

func (m *Manager) sweepAt(q *queue, at time.Time) {
	q.Deadline = state.Earlier(q.Deadline, at.UnixMilli()+1)
	m.watchDeadline(q)
}

func (m *Manager) sweep() {
	s := &m.sweeper
	timer := time.NewTimer(0)
	defer timer.Stop()
	var notBefore time.Time
	m.mu.Lock()
	defer m.unlock()
	for m.stopped == nil {
		now := time.Now()
		// Deadlines are by the wall clock, which can jump, so no sleep is long.
		delay := max(time.Duration(min(s.next-now.UnixMilli(), 60_000))*time.Millisecond, notBefore.Sub(now))
		if s.next != 0 && delay <= 0 {
			m.sweepQueues(now.UnixMilli())
			notBefore = now.Add(sweepGap)
			continue
		}
		if timer.Stop(); s.next != 0 {
			timer.Reset(delay)
		}
		m.unlocked(func() {
			select {
			case <-s.kick:
			case <-timer.C:
			case <-m.quit:
			}
		})
	}
}

func (m *Manager) sweepQueues(now int64) {
	var due []*queue
	m.sweeper.next = 0
	for _, q := range m.queues {
		if q.Deadline != 0 && q.Deadline <= now {
			due = append(due, q)
		} else {
			m.sweeper.next = state.Earlier(m.sweeper.next, q.Deadline)
		}
	}
	for _, q := range due {
		m.sweepQueue(q, now)
	}
}

func (m *Manager) sweepQueue(q *queue, now int64) {
	q.Deadline = 0
	if len(q.stranded.messages) > 0 {
		m.tendStranded(q)
	}
	if q.overdue.active {
		m.tendOverdue(q)
	}
	failed := false
	for l := range q.Lanes() {
		if q.overdue.active && l.ID.IsWaiting() {
			continue
		}
		s := laneSweep{m: m, queue: q, lane: l, now: now}
		if err := s.run(); lacksRoom(err) {
			m.becomeOverdue(q, err)
		} else if err != nil {
			q.Deadline = state.Earlier(q.Deadline, now)
			failed = failed || !errors.Is(err, errLookAgain)
		}
	}
	if failed {
		q.Deadline = time.Now().Add(retryDelay).UnixMilli()
	}
	if q.overdue.active {
		m.sweepAt(q, q.overdue.retryAt)
	}
	if len(q.stranded.messages) > 0 {
		m.sweepAt(q, q.stranded.retryAt)
	}
	m.watchDeadline(q)
}

// laneSweep is one pass over one lane.
type laneSweep struct {
	m     *Manager
	queue *queue
	lane  *state.Lane
	now   int64
	due   []*Delivery // locked
	// moving counts the entries that promote has appended, until they are applied.
	moving int
}

func (s *laneSweep) unlock() {
	for _, d := range s.due {
		s.m.unlockMessage(d)
	}
}

func (s *laneSweep) run() (err error) {
	defer s.unlock()
	q, l := s.queue, s.lane
	// By sequence, so that messages which a checkpoint moves meanwhile keep their turn.
	for from := uint64(0); err == nil; {
		if err = cmp.Or(s.m.stopped, q.usable()); err != nil {
			break
		}
		if run := l.RunFrom(from); run != nil {
			from, err = run.Ref.Last+1, s.sweepRun(run)
			q.Deadline = state.Earlier(q.Deadline, run.Deadline)
			continue
		}
		more := s.collectTail()
		if err = s.flush(); !more {
			break
		}
		from = 0
	}
	q.Deadline = state.Earlier(q.Deadline, l.TailDeadline)
	return err
}

// consider locks the message if it is due, and otherwise returns its deadline.
func (s *laneSweep) consider(e *segment.Entry) (later int64) {
	if e.Deadline == 0 || !s.lane.IsFree(e.Seq) {
		return 0
	}
	if e.Deadline > s.now {
		return e.Deadline
	}
	key := record.Key{Lane: s.lane.ID, Seq: e.Seq}
	s.queue.Lock(key)
	s.due = append(s.due, &Delivery{queue: s.queue, key: key, size: e.Size, deadline: e.Deadline, state: leaving})
	return 0
}

func (s *laneSweep) batchFull() bool { return len(s.due) >= min(s.m.opsPerEntry(), 4096) }

func (s *laneSweep) collectTail() (more bool) {
	l := s.lane
	if l.TailDeadline == 0 || l.TailDeadline > s.now {
		return false
	}
	var next int64
	first, slots := l.Tail()
	for seq, ok := l.NextFree(first); ok; seq, ok = l.NextFree(seq + 1) {
		if s.batchFull() {
			return true
		}
		slot := &slots[seq-first]
		next = state.Earlier(next, s.consider(&segment.Entry{Seq: seq, Size: slot.Size, Deadline: state.Deadline(l.ID, &slot.Meta)}))
	}
	l.TailDeadline = next
	return false
}

func (s *laneSweep) sweepRun(run *state.Run) (err error) {
	if run.Deadline == 0 || run.Deadline > s.now {
		return nil
	}
	// A message unlocked during the sweep sets run.Deadline again, which shows
	// that the pages' deadlines can no longer be trusted.
	deadlines := run.PageDeadlines
	run.Deadline, run.PageDeadlines = 0, nil
	var next int64
	if deadlines, next, err = s.sweepPages(run, deadlines); err != nil {
		run.Deadline = s.now
		return err
	}
	if run.Deadline == 0 {
		run.PageDeadlines = deadlines
	}
	run.Deadline = state.Earlier(run.Deadline, next)
	return nil
}

func (s *laneSweep) sweepPages(run *state.Run, deadlines []int64) (_ []int64, next int64, err error) {
	m := s.m
	var pages []segment.PageInfo
	if m.unlocked(func() { pages, err = m.segments.Pages(&run.Ref) }); err != nil {
		return nil, 0, s.readFailed(run, err)
	}
	if deadlines == nil {
		for _, p := range pages {
			deadlines = append(deadlines, p.MinDeadline)
		}
	}
	for i, p := range pages {
		if seq, ok := s.lane.NextLive(p.First); !ok || seq > p.Last {
			deadlines[i] = 0
		}
		if deadlines[i] != 0 && deadlines[i] <= s.now {
			var entries []segment.Entry
			if m.unlocked(func() { entries, err = m.segments.Page(&run.Ref, p.First, segment.Want{}) }); err != nil {
				return nil, 0, s.readFailed(run, err)
			}
			deadlines[i] = 0
			for j := range entries {
				deadlines[i] = state.Earlier(deadlines[i], s.consider(&entries[j]))
			}
		}
		next = state.Earlier(next, deadlines[i])
		if s.batchFull() {
			if err := s.flush(); err != nil {
				return nil, 0, err
			}
		}
	}
	return deadlines, next, nil
}

// readFailed ignores the failure if a checkpoint has replaced the run, whose
// successor brings its own deadline.
func (s *laneSweep) readFailed(run *state.Run, err error) error {
	if s.lane.RunFrom(run.Ref.First) != run {
		return errLookAgain
	}
	return s.m.readFailed(s.queue, err)
}

// flush deals with the messages collected.
func (s *laneSweep) flush() error {
	if s.lane.ID.IsWaiting() {
		return s.promote()
	}
	return s.expire()
}

// expire waits for the log only if it has a full batch, so that many queues with a
// few each share a write.
func (s *laneSweep) expire() error {
	m, wait := s.m, s.batchFull()
	for len(s.due) > 0 && m.stopped == nil {
		commit := newCommit(nil, nil)
		n := min(len(s.due), m.opsPerEntry())
		commit.removing, s.due = s.due[:n:n], s.due[n:]
		for _, d := range commit.removing {
			commit.entry.Ops = append(commit.entry.Ops, d.removeOp())
		}
		commit.settled = func(err error) {
			if err == nil {
				m.counters.Expired += uint64(n)
			}
		}
		if !wait {
			m.submit(commit)
		} else if err := m.commitAndWait(commit, m.submit); err != nil {
			return err
		}
	}
	return m.stopped
}

// promote puts delayed messages again, in order of their delivery time.
func (s *laneSweep) promote() error {
	m, q := s.m, s.queue
	slices.SortStableFunc(s.due, func(a, b *Delivery) int { return cmp.Compare(a.deadline, b.deadline) })
	for len(s.due) > 0 {
		commit := newCommit(nil, nil)
		n, size := 0, 0
		for ; n < len(s.due) && (n == 0 || size+int(s.due[n].size) < m.logSpace.piece); n++ {
			d := s.due[n]
			msg, err := m.read(q, d.key)
			if err != nil {
				return err
			}
			put := q.putOp(&msg, putPolicy{}, s.now)
			commit.entry.Ops = record.AppendBackouts(append(commit.entry.Ops, d.removeOp(), put), q.Backouts(d.key), q.mayHaveBeenSeen(d.key))
			size += int(d.size) + record.PutSize + 2*record.NonPutSize
		}
		commit.removing = s.due[:n:n]
		commit.settled = func(error) { s.moving-- }
		a := admission{m: m, moving: true, sameQueue: true}
		s.moving++
		if err := a.await(context.Background(), func() error { return a.admitMove(commit, q) }); err != nil {
			// Or consumers could get the rest where they lie, ahead of those on their way.
			for s.moving--; s.moving > 0; {
				_ = m.wait(context.Background(), nil) // the log ends the wait, by writing or by failing
			}
			return err
		}
		s.due = s.due[n:]
	}
	return nil
}
