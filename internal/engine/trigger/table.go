// Package trigger decides when a queue is due a trigger message. It remembers a few numbers for
// each queue and no message, so what finds no room stays owed at no cost, and after a restart
// all that matters follows from the queues themselves.
//
// It is given the time, does no I/O and never releases the lock.
package trigger

import (
	"slices"
	"time"

	"github.com/keelq/keelq/internal/engine/catalog"
	"github.com/keelq/keelq/internal/engine/dispatch"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	model "github.com/keelq/keelq/internal/model/trigger"
	"github.com/keelq/keelq/internal/storage/record"
)

// Hooks are all that a Table does to the rest of the engine. None blocks.
type Hooks struct {
	// Due says that Next may have something.
	Due func()
	// Undo says that the queue with that id has become Spent.
	Undo func(object.ID)
	// After calls fn under the lock, after a delay.
	After func(delay time.Duration, fn func()) (cancel func())
}

// Table is the Observer of the queues that have TRIGGER, and of their initiation queues. Nobody
// opens those on a replica or a standby, so there it decides nothing.
type Table struct {
	catalog    *catalog.Catalog
	dispatcher *dispatch.Dispatcher
	hooks      Hooks
	interval   int64 // TRIGINT
	queues     map[object.ID]*queue
	initQueues map[string]*initQueue
	byProcess  map[string]map[*queue]struct{}
	names      map[object.ID]string // of processes and initiation queues, since a deletion gives only an id
	ready      []*initQueue         // those that have a line and are not full, in turn
}

// initQueue is a name that is some queue's INITQ.
type initQueue struct {
	name   string
	queue  *dispatch.Queue     // nil unless a local queue has the name
	serves map[uint32][]*queue // by the hash of their trigger messages' correlation id
	// obstacle is its own part of theirs, at the last review.
	obstacle model.Obstacle
	line     []*queue // that may want a trigger
	isReady  bool
	full     bool   // it has refused one
	endRetry func() // cancels the timer, while it is full
}

func New(c *catalog.Catalog, d *dispatch.Dispatcher, hooks Hooks) *Table {
	return &Table{
		catalog: c, dispatcher: d, hooks: hooks, queues: map[object.ID]*queue{}, initQueues: map[string]*initQueue{},
		byProcess: map[string]map[*queue]struct{}{}, names: map[object.ID]string{},
	}
}

func hashOf(q *queue) uint32 { return message.Hash(model.CorrelationID(q.of.Def.Name)) }

// Defined follows the applying of any definition, once the dispatcher knows of it.
func (t *Table) Defined(def *object.Def) {
	switch def.Kind {
	case object.QMgr:
		t.interval = def.Int("TRIGINT")
	case object.Process:
		t.names[def.ID] = def.Name
		t.processChanged(def.Name)
	case object.QLocal:
		q := t.dispatcher.Queue(def.ID)
		if in := t.initQueues[def.Name]; in != nil {
			in.queue, t.names[def.ID] = q, def.Name
			t.hasRoom(in)
		}
		t.configure(q)
		t.observe(q)
		t.Changed(q)
	}
}

// processChanged tries at once what has been failing, since the change may be its cure.
func (t *Table) processChanged(name string) {
	for q := range t.byProcess[name] {
		q.forgive()
		t.review(q)
	}
}

func (t *Table) index(q *queue) {
	if t.byProcess[q.process] == nil {
		t.byProcess[q.process] = map[*queue]struct{}{}
	}
	t.byProcess[q.process][q] = struct{}{}
}

func (t *Table) unindex(q *queue) {
	if delete(t.byProcess[q.process], q); len(t.byProcess[q.process]) == 0 {
		delete(t.byProcess, q.process)
	}
}

func (t *Table) configure(of *dispatch.Queue) {
	q, on := t.queues[of.Def.ID], of.Def.Text("TRIGGER") == "YES"
	if !on && of.Def.Text("INITQ") == "" {
		t.remove(q)
		return
	}
	s := readSettings(of.Def)
	if q == nil || q.initQueue != s.initQueue {
		t.remove(q)
		q = &queue{of: of, settings: s, to: t.initQueue(s.initQueue)}
		t.queues[of.Def.ID], q.to.serves[hashOf(q)] = q, append(q.to.serves[hashOf(q)], q)
		t.index(q)
	}
	if q.on == on && q.settings == s {
		return
	}
	// A program may set TRIGGER each time that it ends, so that alone ends no pause.
	if q.settings != s {
		q.forgive()
	}
	if !on || q.kind != s.kind {
		q.owed = 0
	}
	t.unindex(q)
	q.on, q.settings, q.again, q.spent = on, s, false, false
	t.index(q)
	q.clear = t.obstacle(q) == ""
	q.announceAgain()
}

func (t *Table) initQueue(name string) *initQueue {
	in := t.initQueues[name]
	if in == nil {
		in = &initQueue{name: name, serves: map[uint32][]*queue{}}
		t.initQueues[name] = in
		if def := t.catalog.Def(object.QLocal, name); def != nil {
			in.queue, t.names[def.ID] = t.dispatcher.Queue(def.ID), name
		}
		in.obstacle = in.look()
		t.observe(in.queue)
	}
	return in
}

// remove leaves it in any line, where it wants nothing. q may be nil.
func (t *Table) remove(q *queue) {
	if q == nil {
		return
	}
	q.resume()
	q.on, q.again, q.clear = false, false, false
	delete(t.queues, q.of.Def.ID)
	t.unindex(q)
	in, hash := q.to, hashOf(q)
	if in.serves[hash] = slices.DeleteFunc(in.serves[hash], func(other *queue) bool { return other == q }); len(in.serves[hash]) == 0 {
		delete(in.serves, hash)
	}
	if len(in.serves) == 0 {
		delete(t.initQueues, in.name)
		t.observe(in.queue)
	}
}

// observe keeps the table out of the way of all other queues. of may be nil.
func (t *Table) observe(of *dispatch.Queue) {
	if of == nil {
		return
	}
	if q := t.queues[of.Def.ID]; q != nil && (q.on || q.again) || t.asInitQueue(of) != nil {
		of.Observer = t
	} else {
		of.Observer = nil
	}
}

func (t *Table) asInitQueue(of *dispatch.Queue) *initQueue {
	if in := t.initQueues[of.Def.Name]; in != nil && in.queue == of {
		return in
	}
	return nil
}

// Deleted follows the applying of a deletion, once the catalog knows of it.
func (t *Table) Deleted(id object.ID) {
	t.remove(t.queues[id])
	name, known := t.names[id]
	if delete(t.names, id); !known {
		return
	} else if in := t.initQueues[name]; in != nil && in.queue != nil && in.queue.Def.ID == id {
		in.queue = nil
		t.reviewInitQueue(in)
	} else {
		t.processChanged(name)
	}
}

// look returns what keeps it from taking any queue's triggers.
func (in *initQueue) look() model.Obstacle {
	q := in.queue
	if q == nil || q.Def.Text("USAGE") == "XMITQ" {
		return model.NoInitQueue
	} else if q.PutInhibited || q.GetInhibited || q.Usable() != nil {
		return model.InitQueueShut
	} else if getters, _ := q.Getters(); getters == 0 {
		return model.NoMonitor
	}
	return ""
}

func (t *Table) obstacle(q *queue) model.Obstacle {
	switch {
	case !q.on && !q.again || q.kind == none || q.inhibited || q.of.Damage() != nil:
		return model.Off
	case (q.process != "" || !q.transmits) && t.catalog.Def(object.Process, q.process) == nil:
		return model.NoProcess
	}
	return q.to.obstacle
}

// review follows anything that may have changed what the queue wants.
func (t *Table) review(q *queue) {
	wasClear := q.clear
	if q.clear = t.obstacle(q) == ""; q.clear && !wasClear {
		q.announceAgain()
		q.announced = q.queued > 0 // or a monitor that opens its queue for each get would fill it
	}
	idle := q.idle()
	if q.hadEnough = q.enough(); !idle || !q.hadEnough {
		q.announced = false
	}
	if q.of.Depth == 0 || idle && !q.hadEnough {
		q.leftOver = false
	}
	q.again = q.again && q.of.Depth > 0
	if !q.inLine && q.wants() {
		q.inLine, q.to.line = true, append(q.to.line, q)
		t.offer(q.to)
	}
}

func (t *Table) reviewInitQueue(in *initQueue) {
	obstacle := in.look()
	if obstacle == in.obstacle {
		return
	}
	unmonitored := in.obstacle == model.NoMonitor || obstacle == model.NoMonitor
	in.obstacle = obstacle
	for _, queues := range in.serves {
		for _, q := range queues {
			// A monitor may open its queue for each get, so that leaves the shortest pause.
			fruitless := min(q.fruitless, 1)
			if q.forgive(); unmonitored {
				q.fruitless = fruitless
			}
			if in.queue == nil || in.queue.Depth == 0 { // it may have been cleared, which needs it closed
				q.queued = 0
			}
			t.review(q)
		}
	}
}

// Status is nil for a queue without TRIGGER.
func (t *Table) Status(id object.ID) *model.Status {
	q := t.queues[id]
	if q == nil || !q.on && !q.again {
		return nil
	}
	s := &model.Status{InitQueue: q.initQueue, Process: q.process, Obstacle: t.obstacle(q), Waiting: q.idle() && q.enough(), Written: q.written}
	if q.to.full && q.wants() {
		s.Owed = max(q.owed, 1)
	}
	if q.of.Meter.Gets == q.gets {
		s.Fruitless, s.Failed = q.fruitless, q.failed
	}
	return s
}

// Failed says that a monitor could not act on one of the queue's triggers, so it is owed another.
func (t *Table) Failed(id object.ID) {
	if q := t.queues[id]; q != nil {
		q.failed, q.fruitless = true, max(q.fruitless, 1)
		if q.again = !q.on && q.kind == depth && !q.transmits; q.again && !q.spent {
			q.spent = true
			t.hooks.Undo(id)
		}
		q.clear = t.obstacle(q) == ""
		q.announceAgain()
		t.observe(q.of)
		t.review(q)
	}
}

// Spent reports whether a trigger of DEPTH has failed, and has left the queue with NOTRIGGER.
func (t *Table) Spent(id object.ID) bool { return t.queues[id] != nil && t.queues[id].spent }

// triggeredBy returns the queues whose trigger message this may be.
func (t *Table) triggeredBy(on *dispatch.Queue, lane record.Lane, correlationHash uint32) []*queue {
	if in := t.asInitQueue(on); in != nil && !lane.IsWaiting() {
		return in.serves[correlationHash]
	}
	return nil
}

// Arrived implements dispatch.Observer. A trigger message itself earns no trigger, so an
// initiation queue that has TRIGGER cannot feed itself.
func (t *Table) Arrived(of *dispatch.Queue, lane record.Lane, correlationHash uint32, why record.Cause, now int64) {
	triggered := t.triggeredBy(of, lane, correlationHash)
	for _, q := range triggered {
		q.queued++
	}
	if q := t.queues[of.Def.ID]; q != nil && len(triggered) == 0 && !lane.IsWaiting() && uint8(lane&^record.Volatile) >= q.priority {
		q.arrived(why, now, t.interval)
		t.review(q)
	}
}

// Left implements dispatch.Observer.
func (t *Table) Left(of *dispatch.Queue, lane record.Lane, correlationHash uint32, why record.Cause) {
	for _, q := range t.triggeredBy(of, lane, correlationHash) {
		if q.queued = max(q.queued-1, 0); why == record.Expired || why == record.DeadLettered || why == record.Moved {
			t.Failed(q.of.Def.ID)
		}
		t.review(q)
	}
	if in := t.asInitQueue(of); in != nil {
		t.hasRoom(in)
	}
	t.Changed(of)
}

// CameBack implements dispatch.Observer.
func (t *Table) CameBack(of *dispatch.Queue) {
	if q := t.queues[of.Def.ID]; q != nil {
		q.leftOver = true
		t.review(q)
	}
}

// Changed implements dispatch.Observer.
func (t *Table) Changed(of *dispatch.Queue) {
	if in := t.asInitQueue(of); in != nil {
		t.reviewInitQueue(in)
	}
	if q := t.queues[of.Def.ID]; q != nil {
		q.leftOver = q.leftOver || q.of.Overdue
		t.review(q)
	}
}
