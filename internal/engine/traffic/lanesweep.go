package traffic

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/keelq/keelq/internal/engine/dispatch"
	"github.com/keelq/keelq/internal/engine/space"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/segment"
	"github.com/keelq/keelq/internal/storage/state"
)

// laneSweep is one pass over one lane.
type laneSweep struct {
	mover *Mover
	queue *dispatch.Queue
	lane  *state.Lane
	now   int64
	due   []*dispatch.Delivery // locked
	// moving counts the entries that promote has appended, until they are applied.
	moving int
}

// sweepStep bounds the messages that a sweep considers in one hold of the lock, and a batch.
const sweepStep = 4096

func (s *laneSweep) unlock() {
	for _, d := range s.due {
		d.Unlock()
	}
}

func (s *laneSweep) run() (err error) {
	defer s.unlock()
	q, l := s.queue, s.lane
	// By sequence, so that messages which a checkpoint moves meanwhile keep their turn.
	for from := uint64(0); err == nil; {
		if err = cmp.Or(s.mover.Monitor.Stopped(), q.Usable()); err != nil {
			break
		}
		if run := l.RunFrom(from); run != nil {
			from, err = run.Ref.Last+1, s.sweepRun(run)
			q.Deadline = state.Earlier(q.Deadline, run.Deadline)
			continue
		}
		more := s.collectTail()
		if !more || s.batchFull() {
			err = s.flush()
		}
		if !more {
			break
		}
		s.mover.Monitor.Yield()
		from = 0
	}
	q.Deadline = state.Earlier(q.Deadline, l.TailDeadline())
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
	s.due = append(s.due, s.queue.Seize(dispatch.Found{Key: record.Key{Lane: s.lane.ID, Seq: e.Seq}, Entry: *e}))
	return 0
}

func (s *laneSweep) batchFull() bool {
	return len(s.due) >= min(s.mover.Budget.Log.OpsPerEntry(), sweepStep)
}

func (s *laneSweep) collectTail() (more bool) {
	considered := 0
	for seq, slot := range s.lane.NearlyDue(s.now) {
		if considered++; considered > sweepStep || s.batchFull() {
			return true
		}
		e := dispatch.EntryOf(s.lane.ID, seq, slot)
		s.consider(&e)
	}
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
	reader, q := s.mover.Reader, s.queue.Queue
	pages, err := reader.Pages(q, run, s.lane.ID)
	if err != nil {
		return nil, 0, err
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
			entries, err := reader.Page(q, run, record.Key{Lane: s.lane.ID, Seq: p.First}, segment.Want{})
			if err != nil {
				return nil, 0, err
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
	m, wait := s.mover, s.batchFull()
	for len(s.due) > 0 && m.Monitor.Stopped() == nil {
		c, n := m.NewCommit(nil, nil), min(len(s.due), m.Budget.Log.OpsPerEntry())
		c.remove(record.Expired, s.due[:n]...)
		s.due = s.due[n:]
		if !wait {
			m.Pipeline.Submit(&c.Entry)
		} else if err := m.Pipeline.SubmitAndWait(&c.Entry); err != nil {
			return err
		}
	}
	return m.Monitor.Stopped()
}

// promote puts delayed messages again, in order of their delivery time.
func (s *laneSweep) promote() error {
	m, q := s.mover, s.queue.Queue
	slices.SortStableFunc(s.due, func(a, b *dispatch.Delivery) int { return cmp.Compare(a.Deadline(), b.Deadline()) })
	for len(s.due) > 0 {
		c := m.NewCommit(nil, nil)
		n, size := 0, 0
		for ; n < len(s.due) && (n == 0 || size+int(s.due[n].Size()) < m.Budget.Log.Piece()); n++ {
			d := s.due[n]
			msg, err := m.Reader.Message(q, d.Key())
			if err != nil {
				return err
			}
			c.putAgain(record.CameDue, d, &msg, s.now)
			size += int(d.Size()) + record.PutSize + 2*record.NonPutSize
		}
		c.Settled = func(error) { s.moving-- }
		r := space.Request{Purpose: space.Requeue}
		s.moving++
		if err := m.Pipeline.Await(context.Background(), &r, time.Now(), func() error { return m.move(&r, c, q) }); err != nil {
			s.moving--
			// Or consumers could get the rest where they lie, ahead of those on their way.
			m.Monitor.WaitWhile(func() bool { return s.moving > 0 })
			return err
		}
		s.due = s.due[n:]
	}
	return nil
}
