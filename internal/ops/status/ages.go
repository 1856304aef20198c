package status

import (
	"maps"
	"sync"
	"time"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/object"
)

// ageTimeout is how long a status waits for the disk to give the ages of messages.
const ageTimeout = time.Second

// Ages finds when the oldest message of a queue was put, which may take a read of the disk.
// It gives up on a stalled disk, and leaves at most one read waiting for it. Damage that
// a read meets is reported by the queue manager.
type Ages struct {
	m       *engine.Manager
	reading chan struct{} // held by the one goroutine that reads

	mu    sync.Mutex
	known map[object.ID]oldest
}

type oldest struct {
	put        time.Time
	departures int64
}

// departures changes when a message leaves in any way, and only then.
func departures(q *Queue) int64 { return int64(q.Puts) - q.Depth }

// NewAges returns one that is safe for concurrent use.
func NewAges(m *engine.Manager) *Ages {
	return &Ages{m: m, reading: make(chan struct{}, 1), known: map[object.ID]oldest{}}
}

// inTime reports whether read has finished. If not, it may still do so.
func (a *Ages) inTime(read func()) bool {
	timeout, done := time.After(ageTimeout), make(chan struct{})
	select {
	case a.reading <- struct{}{}:
	case <-timeout:
		return false
	}
	go func() {
		read()
		<-a.reading
		close(done)
	}()
	select {
	case <-done:
		return true
	case <-timeout:
		return false
	}
}

// Read looks at one queue afresh. The time is zero if the queue is empty or cannot be read.
func (a *Ages) Read(id object.ID) (put time.Time, stalled bool) {
	var found time.Time
	if !a.inTime(func() { found, _ = a.m.OldestPut(id) }) {
		return time.Time{}, true
	}
	return found, false
}

// Poll is for those who ask again and again about all queues. It remembers each time until
// a message leaves the queue, so what is read too late for one call serves the next.
func (a *Ages) Poll(queues []Queue) []time.Time {
	a.inTime(func() { a.refresh(queues) })
	times := make([]time.Time, len(queues))
	for i := range queues {
		times[i] = a.remembered(&queues[i])
	}
	return times
}

func (a *Ages) remembered(q *Queue) time.Time {
	a.mu.Lock()
	defer a.mu.Unlock()
	if o := a.known[q.Def.ID]; q.Depth > 0 && o.departures == departures(q) {
		return o.put
	}
	return time.Time{}
}

func (a *Ages) refresh(queues []Queue) {
	holding := map[object.ID]bool{}
	for i := range queues {
		q := &queues[i]
		if holding[q.Def.ID] = q.Depth > 0; q.Depth > 0 && a.remembered(q).IsZero() {
			put, _ := a.m.OldestPut(q.Def.ID)
			a.mu.Lock()
			a.known[q.Def.ID] = oldest{put, departures(q)}
			a.mu.Unlock()
		}
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	maps.DeleteFunc(a.known, func(id object.ID, _ oldest) bool { return !holding[id] })
}
