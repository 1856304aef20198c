package traffic

import (
	"github.com/keelq/keelq/internal/base/stats"
	"github.com/keelq/keelq/internal/engine/dispatch"
	"github.com/keelq/keelq/internal/engine/meter"
	"github.com/keelq/keelq/internal/engine/txn"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/record"
)

// This is what Statistics counts. Puts and gets count once they have been applied, so work
// that is rolled back never does. Where STATQ and MONQ are off, each method only looks at them.

// kindOf is an index of stats.ByPersistence.
func kindOf(lane record.Lane) int {
	if lane.IsVolatile() {
		return 0
	}
	return 1
}

func (s *Statistics) timed(q *dispatch.Queue) bool {
	return s.mover.Catalog.Monitoring(q.Queue).On() || s.mover.Catalog.HasStatistics(q.Queue)
}

// counts gives nil unless STATQ is on for the queue.
func (s *Statistics) counts(q *dispatch.Queue) *meter.Interval {
	if !s.mover.Catalog.HasStatistics(q.Queue) {
		return nil
	}
	return s.intervalOf(q)
}

// Carrying comes before the put of a message that has a put time already.
func (s *Statistics) Carrying(op *record.Op, now int64) {
	q := s.mover.Dispatcher.Queue(op.Queue)
	if q == nil || !s.timed(q) {
		return
	}
	next, first := record.Key{Lane: op.Lane}, uint64(0)
	if l := q.Lane(op.Lane); l != nil {
		next.Seq = l.Next()
		if seq, ok := l.NextLive(0); ok {
			first = seq
		} else {
			first = next.Seq
		}
	}
	q.Meter.Arrivals.Note(next, first, now)
}

// Taken follows a message's being read for a get or a move. Its time on the queue runs from
// when it could first be got there.
func (s *Statistics) Taken(d *dispatch.Delivery, msg *message.Message) {
	if q := d.Queue(); s.timed(q) {
		d.Stay = &meter.Stay{Since: max(msg.PutTime, msg.DeliverAt, q.Meter.Arrivals.Earliest(d.Key())), BodySize: msg.BodySize}
	}
}

func (s *Statistics) Browsed(q *dispatch.Queue, key record.Key, msg *message.Message) {
	s.mover.Meter.Browses[kindOf(key.Lane)]++
	if i := s.counts(q); i != nil {
		i.Browses[kindOf(key.Lane)]++
		i.BrowseBytes[kindOf(key.Lane)] += uint64(msg.BodySize)
	}
}

// PutFailed follows a refusal.
func (s *Statistics) PutFailed(id object.ID) {
	if q := s.mover.Dispatcher.Queue(id); q != nil {
		if i := s.counts(q); i != nil {
			i.PutsFailed++
		}
	}
}

// GetFailed follows a refusal. Finding no message is none: AMQP's consumers never ask for one.
func (s *Statistics) GetFailed(q *dispatch.Queue, browse bool) {
	if i := s.counts(q); i != nil && browse {
		i.BrowsesFailed++
	} else if i != nil {
		i.GetsFailed++
	}
}

// Purged follows a queue's clearing or deletion.
func (s *Statistics) Purged(q *dispatch.Queue) {
	if q.Meter.Depth > 0 {
		if i := s.counts(q); i != nil {
			i.Purged += uint64(q.Meter.Depth)
			i.NoteDepth(0)
		}
	}
	q.Meter.Depth, q.Meter.Arrivals = 0, nil
}

// put takes nil for a queue that has been deleted meanwhile.
func (s *Statistics) put(q *dispatch.Queue, c *txn.Claim, now int64) {
	if s.mover.Meter.CountPut(c.Size, !c.Lane.IsVolatile()); q == nil {
		return
	}
	if i := s.counts(q); i != nil {
		i.Puts[kindOf(c.Lane)]++
		i.PutBytes[kindOf(c.Lane)] += uint64(c.BodySize)
		i.NoteDepth(q.Depth)
	}
	q.Meter.CountPut(c.Size, now)
	q.Meter.NoteDepth(q.Depth)
}

func (s *Statistics) got(d *dispatch.Delivery, now int64) {
	m, q, kind := s.mover, d.Queue(), kindOf(d.Key().Lane)
	m.Meter.Gets, m.Meter.PersistentGets = m.Meter.Gets+1, m.Meter.PersistentGets+uint64(kind)
	if i := s.counts(q); i != nil {
		i.CountGet(kind, d.Stay, now)
		i.NoteDepth(q.Depth)
	}
	if d.Stay == nil || !m.Catalog.Monitoring(q.Queue).On() {
		q.Meter.Waits = nil // or it would be out of date when MONQ is next on
	} else {
		if q.Meter.Waits == nil {
			q.Meter.Waits = &stats.Means{}
		}
		q.Meter.Waits.Add(d.Stay.Until(now))
	}
	q.Meter.Gets, q.Meter.LastGet = q.Meter.Gets+1, now
	q.Meter.NoteDepth(q.Depth)
}

func (s *Statistics) expired(q *dispatch.Queue) {
	s.mover.Meter.Expired++
	if i := s.counts(q); i != nil {
		i.Expired++
		i.NoteDepth(q.Depth)
	}
	q.Meter.NoteDepth(q.Depth)
}
