package errlog

import (
	"sync"
	"time"
)

// Sink takes entries without blocking, so it may be used while a lock is held.
type Sink interface {
	Report(Entry)
	// Rarely reports an entry unless one with the same subject was reported lately.
	Rarely(subject string, e Entry)
}

// RepeatInterval is how often a condition that persists is reported again.
const RepeatInterval = time.Minute

// maxWaiting bounds the entries that wait for a slow error log. Later ones are dropped.
const maxWaiting = 1024

// Queue is a Sink that passes its entries on, one at a time, on a goroutine of its own.
type Queue struct {
	entries chan Entry
	done    chan struct{}

	mu       sync.Mutex
	lastSaid map[string]time.Time
}

// NewQueue starts one, which must be closed.
func NewQueue(write func(Entry)) *Queue {
	q := &Queue{entries: make(chan Entry, maxWaiting), done: make(chan struct{}), lastSaid: map[string]time.Time{}}
	go func() {
		defer close(q.done)
		for e := <-q.entries; e.ID != ""; e = <-q.entries {
			write(e)
		}
	}()
	return q
}

func (q *Queue) Report(e Entry) {
	select {
	case q.entries <- e:
	default:
	}
}

func (q *Queue) Rarely(subject string, e Entry) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if last, ok := q.lastSaid[subject]; ok && time.Since(last) < RepeatInterval {
		return
	}
	if len(q.lastSaid) >= maxWaiting {
		clear(q.lastSaid)
	}
	q.lastSaid[subject] = time.Now()
	q.Report(e)
}

// Close waits until the entries so far have been passed on.
func (q *Queue) Close() {
	q.entries <- Entry{}
	<-q.done
}
