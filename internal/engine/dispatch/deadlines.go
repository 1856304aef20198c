package dispatch

import (
	"container/heap"

	"github.com/keelq/keelq/internal/base/invariant"
)

// watch is a queue's place among the deadlines.
type watch struct {
	at    int64 // at or before its Deadline; 0 if it is not among them
	index int
}

// deadlines is a heap of the queues that have one, so that the others cost a sweep nothing.
type deadlines []*Queue

func (h *deadlines) Len() int           { return len(*h) }
func (h *deadlines) Less(i, j int) bool { return (*h)[i].watch.at < (*h)[j].watch.at }

func (h *deadlines) Swap(i, j int) {
	s := *h
	s[i], s[j] = s[j], s[i]
	s[i].watch.index, s[j].watch.index = i, j
}

func (h *deadlines) Push(q any) {
	q.(*Queue).watch.index, *h = len(*h), append(*h, q.(*Queue))
}

func (h *deadlines) Pop() any {
	last := len(*h) - 1
	q := (*h)[last]
	q.watch, (*h)[last], *h = watch{}, nil, (*h)[:last]
	return q
}

// NextDeadline is when a message may next expire or fall due, in Unix milliseconds; 0 for never.
func (d *Dispatcher) NextDeadline() int64 {
	if len(d.deadlines) == 0 {
		return 0
	}
	return d.deadlines[0].watch.at
}

// TakeDue returns the queues whose deadlines have come. Each must be watched again.
func (d *Dispatcher) TakeDue(now int64) (due []*Queue) {
	if invariant.Enabled {
		for _, q := range d.queues {
			invariant.Check(q.isWatched(), "%v has a deadline of %d, and is watched for %d", q, q.Deadline, q.watch.at)
		}
	}
	for len(d.deadlines) > 0 && d.NextDeadline() <= now {
		if q := heap.Pop(&d.deadlines).(*Queue); q.Deadline != 0 && q.Deadline <= now {
			due = append(due, q)
		} else {
			q.WatchDeadline()
		}
	}
	return due
}

func (q *Queue) isWatched() bool {
	return q.Deadline == 0 || q.watch.at != 0 && q.watch.at <= q.Deadline
}

// WatchDeadline follows anything that may have made the queue's Deadline earlier.
func (q *Queue) WatchDeadline() {
	d := q.dispatcher
	if q.isWatched() || d.queues[q.Def.ID] != q {
		return
	}
	q.unwatch()
	q.watch.at = q.Deadline
	if heap.Push(&d.deadlines, q); q.watch.index == 0 {
		d.hooks.DeadlineMoved()
	}
}

func (q *Queue) unwatch() {
	if q.watch.at != 0 {
		heap.Remove(&q.dispatcher.deadlines, q.watch.index)
	}
}
