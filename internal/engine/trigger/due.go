package trigger

import (
	"time"

	"github.com/keelq/keelq/internal/engine/dispatch"
	"github.com/keelq/keelq/internal/model/object"
	model "github.com/keelq/keelq/internal/model/trigger"
)

// retryDelay is for room that comes without a sign, as on a disk.
const retryDelay = time.Second

// Due is a trigger that has been decided. Written or Refused must follow.
type Due struct {
	Message   model.Message
	Queue     object.ID
	InitQueue *dispatch.Queue
	// Last says that the queue is to have NOTRIGGER. A transmission queue never is, since no channel would set TRIGGER again.
	Last bool

	queue           *queue
	forPut, isAgain bool
}

// offer gives an initiation queue a turn, if it can use one.
func (t *Table) offer(in *initQueue) {
	if !in.isReady && !in.full && len(in.line) > 0 {
		in.isReady, t.ready = true, append(t.ready, in)
		t.hooks.Due()
	}
}

func (t *Table) hasRoom(in *initQueue) {
	if in.full {
		in.full = false
		in.endRetry()
		t.offer(in)
	}
}

// Busy reports whether Next has a queue to look at.
func (t *Table) Busy() bool { return len(t.ready) > 0 }

// Next looks at one queue while the table is Busy, and returns nil unless that is due a
// trigger. Initiation queues take turns, and so do the queues of each.
func (t *Table) Next(now int64) *Due {
	in := t.ready[0]
	if t.ready, in.isReady = t.ready[1:], false; in.full {
		return nil
	}
	q := in.line[0]
	in.line[0], in.line, q.inLine = nil, in.line[1:], false
	defer t.offer(in)
	if !q.wants() {
		return nil
	}
	if pause := q.pause(now); pause > 0 {
		q.resume()
		q.endPause = t.hooks.After(pause, func() { t.review(q) })
		return nil
	}
	d := &Due{
		Message: model.For(t.catalog.Name, q.of.Def, t.catalog.Def(object.Process, q.process)), Queue: q.of.Def.ID, InitQueue: in.queue,
		Last: q.kind == depth && !q.transmits, queue: q, forPut: q.owed > 0, isAgain: q.again,
	}
	if d.forPut {
		q.owed--
	}
	if !d.forPut || q.kind != every {
		q.fruitless++
	}
	q.announced, q.again, q.last = true, false, now
	return d
}

// Written follows the put of a trigger message.
func (t *Table) Written(d *Due) {
	d.queue.written++
	d.queue.spent = false
	t.observe(d.queue.of)
	t.review(d.queue)
}

// Refused leaves the trigger owed, until its initiation queue may have room.
func (t *Table) Refused(d *Due) {
	q, in := d.queue, d.queue.to
	if d.forPut && q.on {
		q.owed++
	}
	q.announced, q.again, q.fruitless = false, d.isAgain && t.queues[d.Queue] == q, max(q.fruitless-1, 0)
	if !in.full {
		in.full, in.endRetry = true, t.hooks.After(retryDelay, func() { t.hasRoom(in) })
	}
	t.observe(q.of)
	t.review(q)
}
