package traffic

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/base/stats"
	"github.com/keelq/keelq/internal/engine/catalog"
	"github.com/keelq/keelq/internal/engine/dispatch"
	"github.com/keelq/keelq/internal/engine/meter"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
)

// Statistics counts the work on each queue, and puts each interval's counts on the statistics
// queue. A queue joins an interval with its first work in it, so ending one takes no walk of
// the queues, and there is no timer while all are idle.
type Statistics struct {
	mover  *Mover
	define func(context.Context, *object.Def) error

	period *meter.Period // nil unless this queue manager serves
	number uint64        // of that period
	length time.Duration
	statq  catalog.Switch // the queue manager's
	cancel func()         // of the timer that ends the period, if there is one
	// unwritten are the periods that have ended, oldest first.
	unwritten []*meter.Period
}

const (
	queuesPerMessage = 100
	// maxDeleted bounds the queues that a period remembers beyond those that exist.
	maxDeleted = 10_000
)

// NewStatistics takes a function that defines a queue unless its name is taken.
func NewStatistics(m *Mover, define func(context.Context, *object.Def) error) *Statistics {
	return &Statistics{mover: m, define: define}
}

// Start begins the first interval.
func (s *Statistics) Start(now time.Time) { s.period = &meter.Period{Start: now} }

// Stop writes the last, if that needs no wait. It releases the lock.
func (s *Statistics) Stop() {
	if s.period != nil {
		s.end()
		s.period = nil
		_ = s.write(NoWait) // reported
	}
}

// Configured follows a change to the queue manager. One of STATQ or STATINT begins an interval.
func (s *Statistics) Configured() {
	if l := &s.mover.Catalog.Limits; l.StatisticsInterval != s.length || l.Statistics != s.statq {
		s.endAndWriteLater()
		s.length, s.statq = l.StatisticsInterval, l.Statistics
	}
}

// Flush ends the interval now, and returns once its messages are on the queue.
func (s *Statistics) Flush(ctx context.Context) error {
	if err := s.mover.Pipeline.Refusal(); err != nil {
		return err
	}
	s.end()
	return s.write(ctx)
}

// Current is nil unless the queue has had work in the interval that is under way.
func (s *Statistics) Current(q *dispatch.Queue) *stats.QueueInterval {
	if i := q.Meter.Interval; i != nil && i.Number == s.number && s.period != nil {
		return new(i.Read(s.period))
	}
	return nil
}

func (s *Statistics) intervalOf(q *dispatch.Queue) *meter.Interval {
	if s.period == nil {
		return nil
	} else if i := q.Meter.Interval; i != nil && i.Number == s.number {
		return i
	}
	if queues, _ := s.mover.Catalog.Count(); len(s.period.Queues) >= queues+maxDeleted {
		s.endAndWriteLater()
	}
	p := s.period
	if len(p.Queues) == 0 {
		elapsed := time.Since(p.Start)
		p.Start = p.Start.Add(elapsed.Truncate(s.length)) // past the intervals that had no work
		s.cancel = s.mover.Monitor.After(s.length-elapsed%s.length, func() { _ = s.Flush(context.Background()) })
	}
	q.Meter.BeginInterval(q.Def, s.number)
	p.Queues = append(p.Queues, q.Meter.Interval)
	return q.Meter.Interval
}

func (s *Statistics) end() {
	p, now := s.period, time.Now()
	if p == nil {
		return
	}
	if p.End = now; len(p.Queues) > 0 {
		s.cancel()
		s.unwritten = append(s.unwritten, p)
	}
	s.period, s.number = &meter.Period{Start: now}, s.number+1
}

// endAndWriteLater keeps the lock.
func (s *Statistics) endAndWriteLater() {
	if s.end(); len(s.unwritten) > 0 {
		s.mover.Monitor.After(0, func() { _ = s.write(context.Background()) })
	}
}

// DefineQueue makes the statistics queue if there is none.
func (s *Statistics) DefineQueue(ctx context.Context) error {
	if s.mover.Catalog.Def(object.QLocal, object.StatisticsQueue) != nil {
		return nil
	}
	return s.define(ctx, object.NewStatisticsQueue())
}

// write puts the periods that have ended. What the queue cannot take is reported, and lost.
func (s *Statistics) write(ctx context.Context) (err error) {
	m, periods := s.mover, s.unwritten
	if s.unwritten = nil; len(periods) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, moveTimeout)
	defer cancel()
	undefined, putting := s.DefineQueue(ctx), 0
	settled := func(failure error) {
		if putting--; failure != nil {
			m.Meter.LostEvents++
			err = cmp.Or(err, undefined, failure)
		}
		m.Monitor.Broadcast()
	}
	for _, p := range periods {
		for queues := range slices.Chunk(p.Queues, queuesPerMessage) {
			var msg message.Message
			var failure error
			putting++
			if m.Monitor.Unlocked(func() { msg, failure = s.message(p, queues) }); failure == nil {
				failure = m.putOwn(ctx, object.StatisticsQueue, &msg, settled)
			}
			if failure != nil {
				settled(failure)
			}
		}
	}
	if s.period != nil { // or else the stop waits for them, once it has ended the sessions
		m.Monitor.WaitWhile(func() bool { return putting > 0 })
	}
	if err != nil && m.Monitor.Stopped() == nil {
		m.Errors.Rarely("statistics lost", errlog.Entry{
			ID: "KLQ0651W", Text: fmt.Sprintf("Queue statistics could not be put on %s: %v", object.StatisticsQueue, err),
			Explanation: "Those of this interval are lost. No other work is affected.",
			Action:      "Get or clear the messages on that queue, or switch STATQ off if nobody reads them.",
		})
		return fmt.Errorf("the statistics of this interval are lost: %w", err)
	}
	return err
}

// ibmQueue adds the fields that IBM's readers expect, and that keelq has no use for.
type ibmQueue struct {
	stats.QueueInterval
	CreationDate string              `json:"creationDate"`
	CreationTime string              `json:"creationTime"`
	Put1s        stats.ByPersistence `json:"put1s"`
	Put1sFailed  int                 `json:"put1sFailed"`
	NotQueued    int                 `json:"msgsNotQueued"`
}

const ibmTime = "15.04.05"

// message needs no lock.
func (s *Statistics) message(p *meter.Period, queues []*meter.Interval) (message.Message, error) {
	data := make([]ibmQueue, len(queues))
	for i, q := range queues {
		created := time.UnixMilli(q.Def.Created)
		data[i] = ibmQueue{QueueInterval: q.Read(p), CreationDate: created.Format(time.DateOnly), CreationTime: created.Format(ibmTime)}
	}
	return s.mover.eventMessage(object.StatisticsQueue, dispatch.Event{Name: "Statistics Queue", Value: 165}, dispatch.Event{Name: "None"}, map[string]any{
		"startDate": p.Start.Format(time.DateOnly), "startTime": p.Start.Format(ibmTime), "endDate": p.End.Format(time.DateOnly), "endTime": p.End.Format(ibmTime),
		"objectCount": len(data), "queueStatisticsData": data,
	})
}
