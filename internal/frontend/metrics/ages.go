package metrics

import (
	"maps"
	"sync"
	"time"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/object"
)

// ageTimeout is how long a scrape waits for the disk. What is read after that
// serves the next.
const ageTimeout = time.Second

// ages finds when each queue's oldest message was put. That may take a read of the
// disk, so it is remembered until a message leaves the queue.
type ages struct {
	m       *engine.Manager
	reading chan struct{} // held by the one goroutine that reads

	mu    sync.Mutex
	known map[object.ID]oldest
}

type oldest struct {
	put time.Time
	// departures changes when a message leaves in any way, and only then.
	departures int64
}

func newAges(m *engine.Manager) *ages {
	return &ages{m: m, reading: make(chan struct{}, 1), known: map[object.ID]oldest{}}
}

func departures(q *engine.QueueSample) int64 { return int64(q.Puts) - q.Depth }

// of returns a time for each queue: zero if it is empty, or the disk did not answer.
func (a *ages) of(queues []engine.QueueSample) []time.Time {
	timeout := time.NewTimer(ageTimeout)
	defer timeout.Stop()
	select {
	case a.reading <- struct{}{}:
		done := make(chan struct{})
		go func() {
			a.read(queues)
			<-a.reading
			close(done)
		}()
		select {
		case <-done:
		case <-timeout.C:
		}
	case <-timeout.C:
	}
	times := make([]time.Time, len(queues))
	for i := range queues {
		times[i], _ = a.lookUp(&queues[i])
	}
	return times
}

func (a *ages) lookUp(q *engine.QueueSample) (time.Time, bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if o, ok := a.known[q.Def.ID]; ok && q.Depth > 0 && o.departures == departures(q) {
		return o.put, true
	}
	return time.Time{}, false
}

func (a *ages) read(queues []engine.QueueSample) {
	holding := map[object.ID]bool{}
	for i := range queues {
		q := &queues[i]
		if q.Depth == 0 {
			continue
		}
		holding[q.Def.ID] = true
		if _, ok := a.lookUp(q); ok {
			continue
		}
		// Damage that the read meets is reported by the queue manager.
		if put, err := a.m.OldestPut(q.Def.ID); err == nil && !put.IsZero() {
			a.mu.Lock()
			a.known[q.Def.ID] = oldest{put, departures(q)}
			a.mu.Unlock()
		}
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	maps.DeleteFunc(a.known, func(id object.ID, _ oldest) bool { return !holding[id] })
}
