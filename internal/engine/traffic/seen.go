package traffic

import (
	"fmt"
	"time"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/engine/dispatch"
	"github.com/keelq/keelq/internal/engine/space"
	"github.com/keelq/keelq/internal/storage/record"
)

// Package dispatch says what seen marks are for. This file gets them into the log.

// MarkSeen reports whether the message may be shown to an application now, and logs the
// mark for it and those that follow.
func (m *Mover) MarkSeen(q *dispatch.Queue, key record.Key) bool {
	if q.MarkIsNear(key) {
		if change, changed := q.MarkAhead(key, m.hasRoomForMarks(0), time.Now()); changed {
			m.limitWaitForRoom(m.submitSeen(change), change)
		}
	}
	return q.IsMarked(key)
}

// limitWaitForRoom lets deliveries go on without a mark for which the log makes no room,
// since they are what drains the queue.
func (m *Mover) limitWaitForRoom(c *Commit, change dispatch.SeenChange) {
	if !m.Pipeline.IsStalled(&c.Entry) {
		return
	}
	m.Monitor.After(space.RetryDelay, func() {
		if m.Pipeline.IsStalled(&c.Entry) {
			change.Allow()
			m.warnUnmarked(change.Queue())
		}
	})
}

func (m *Mover) warnUnmarked(q *dispatch.Queue) {
	if m.Monitor.Failure() == nil && m.Pipeline.Refusal() == nil {
		m.Errors.Rarely("unmarked "+q.Def.Name, errlog.Entry{
			ID: "KLQ0310W", Text: fmt.Sprintf("The recovery log has no room to note which messages of %v are being delivered.", q),
			Explanation: "Deliveries go on, since they drain the queue. After a crash, some of them could come again without being flagged as redelivered.",
			Action:      "Make room in the log; the entries around this one say how.",
		})
	}
}

// RetractSeen takes back the marks of a queue that has no deliveries out.
func (m *Mover) RetractSeen(q *dispatch.Queue) {
	if changes := q.RetractSeen(m.hasRoomForMarks(0)); len(changes) > 0 {
		m.submitSeen(changes...)
	}
}

// hasRoomForMarks reports whether the log can spare an entry of that size with all of a queue's marks.
func (m *Mover) hasRoomForMarks(size int) bool {
	return m.Budget.Log.HasSpare(size + record.HeadSize + int(record.LaneLimit)*record.NonPutSize)
}

func (m *Mover) submitSeen(changes ...dispatch.SeenChange) *Commit {
	c := m.NewCommit(nil, nil)
	c.Time = time.Now().UnixMilli() // which keeps it out of the statistics of commits
	for _, change := range changes {
		c.addSeen(change)
	}
	m.Pipeline.Submit(&c.Entry)
	return c
}

func (c *Commit) addSeen(change dispatch.SeenChange) {
	c.Ops, c.seen = append(c.Ops, change.Op()), append(c.seen, change)
}

// Logging lets a client's commit take along the marks that will soon be needed: those of
// the queue that it puts to, and of the one that it gets from.
func (c *Commit) Logging() {
	if len(c.claims) > 0 {
		if q := c.mover.Dispatcher.Queue(c.claims[0].Queue.Def.ID); q != nil {
			c.carrySeen(q, c.claims[0].Lane)
		}
	}
	if len(c.removing) > 0 {
		c.carrySeen(c.removing[0].Queue(), c.removing[0].Key().Lane)
	}
}

func (c *Commit) carrySeen(q *dispatch.Queue, lane record.Lane) {
	if next, soon := q.SoonUnmarked(lane); soon && c.mover.hasRoomForMarks(c.Bound()) {
		change, _ := q.MarkAhead(next, true, time.Now())
		c.addSeen(change)
	}
}
