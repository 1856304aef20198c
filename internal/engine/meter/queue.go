package meter

import (
	"time"

	"github.com/keelq/keelq/internal/base/stats"
	"github.com/keelq/keelq/internal/model/object"
)

// Queue has the measurements of one queue. It is small, since there may be many.
type Queue struct {
	Puts, Gets, Duplicates uint64
	Uncopied               uint64 // copies for its STREAMQ that could not be made
	LastUncopied           int64  // as LastPut
	LastPut, LastGet       int64  // Unix milliseconds; 0 if there has been none
	Sizes                  stats.Sizes
	PeakBytes              int64 // the most that an image of it would have taken
	// Depth is as last noted, and so, just after a change, the depth before it.
	Depth int64

	// These are nil until MONQ or STATQ has had something to count.
	Waits    *stats.Means // microseconds that messages spent on it
	Interval *Interval    // the latest in which the queue had work
	Arrivals Arrivals

	// Of the last Reset: its time, the counts then, and the greatest depth since.
	resetAt              int64
	resetPuts, resetGets uint64
	highDepth            int64
}

// CountPut counts one that is new to the queue.
func (q *Queue) CountPut(size uint32, now int64) {
	q.Sizes.Add(size)
	q.Puts, q.LastPut = q.Puts+1, now
}

func (q *Queue) NoteDepth(depth int64) { q.Depth, q.highDepth = depth, max(q.highDepth, depth) }

// Reset reports on the time since the last, and begins anew. Puts and Gets go on growing.
func (q *Queue) Reset(depth, now int64) stats.QueueReset {
	r := stats.QueueReset{
		Since: time.Duration(max(now-q.resetAt, 0)) * time.Millisecond, HighDepth: max(q.highDepth, depth), Puts: q.Puts - q.resetPuts, Gets: q.Gets - q.resetGets,
	}
	q.resetAt, q.resetPuts, q.resetGets, q.Depth, q.highDepth = now, q.Puts, q.Gets, depth, depth
	return r
}

// Stay is what the get of a message will be counted with.
type Stay struct {
	Since    int64 // Unix milliseconds
	BodySize uint32
}

// Until is its length in microseconds.
func (s *Stay) Until(now int64) float64 { return float64(max(now-s.Since, 0)) * 1000 }

// Period is one interval of the whole queue manager. Once it has an End, nothing in it changes.
type Period struct {
	Start, End time.Time
	Queues     []*Interval
}

// Interval is one queue's part in a Period.
type Interval struct {
	stats.QueueCounts
	Def *object.Def
	// Number tells the Period, which a pointer would keep in memory for as long as the queue is idle.
	Number uint64

	minDepth, maxDepth int64
	waited             [2]float64 // microseconds, by the gets that are timed
	timed              stats.ByPersistence
	earlier            stats.QueueCounts // of all its intervals before
}

// BeginInterval replaces the queue's Interval.
func (q *Queue) BeginInterval(def *object.Def, number uint64) {
	next := &Interval{Def: def, Number: number, minDepth: q.Depth, maxDepth: q.Depth}
	if q.Interval != nil {
		next.earlier = q.Interval.Totals()
	}
	q.Interval = next
}

// Totals are since the start, for as long as STATQ has been on.
func (i *Interval) Totals() stats.QueueCounts { return i.earlier.Plus(&i.QueueCounts) }

func (i *Interval) NoteDepth(depth int64) {
	i.minDepth, i.maxDepth = min(i.minDepth, depth), max(i.maxDepth, depth)
}

// CountGet takes an index of stats.ByPersistence. stay is nil for a message that was delivered
// before statistics were switched on.
func (i *Interval) CountGet(kind int, stay *Stay, now int64) {
	if i.Gets[kind]++; stay != nil {
		i.GetBytes[kind] += uint64(stay.BodySize)
		i.waited[kind] += stay.Until(now)
		i.timed[kind]++
	}
}

func (i *Interval) Read(p *Period) stats.QueueInterval {
	r := stats.QueueInterval{Queue: i.Def.Name, Type: "Local", Start: p.Start, End: p.End, QueueCounts: i.QueueCounts, MinDepth: i.minDepth, MaxDepth: i.maxDepth}
	if i.Def.Kind == object.Sub {
		r.Type = "Subscription"
	}
	for kind, n := range i.timed {
		r.AverageTime[kind] = uint64(i.waited[kind] / float64(max(n, 1)))
	}
	return r
}
