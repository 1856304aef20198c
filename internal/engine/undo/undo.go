// Package undo puts back the messages that a clear or a deletion removed. The state says which
// those were, and the caller finds their contents in the log. Each commit also says how far the
// undo has come, so it may be interrupted anywhere, or be run twice at once.
package undo

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine/catalog"
	"github.com/keelq/keelq/internal/engine/define"
	"github.com/keelq/keelq/internal/engine/monitor"
	"github.com/keelq/keelq/internal/engine/recovery"
	"github.com/keelq/keelq/internal/engine/space"
	"github.com/keelq/keelq/internal/engine/traffic"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/media"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/state"
)

// Commands take the lock themselves.
type Commands struct {
	Monitor  *monitor.Monitor
	State    *state.State     // read only
	Catalog  *catalog.Catalog // likewise
	Budget   *space.Budget
	Mover    *traffic.Mover
	Editor   *define.Editor
	Recovery *recovery.Recovery
}

func (c *Commands) lock() func() {
	c.Monitor.Lock()
	return c.Monitor.Unlock
}

// At returns the purge that the entry of that index made, or nil.
func (c *Commands) At(index uint64) *state.Purge {
	defer c.lock()()
	return c.State.Purges.At(index)
}

// Of returns the purges of the queues that have had that name, oldest first.
func (c *Commands) Of(name string) ([]*state.Purge, error) {
	defer c.lock()()
	return c.State.Purges.Of(name), c.Mover.Pipeline.Refusal()
}

// Index is that of the last entry that has taken effect.
func (c *Commands) Index() uint64 {
	defer c.lock()()
	return c.State.Index
}

// HoldLog is that of package recovery.
func (c *Commands) HoldLog(name string) (release func(), shared bool) {
	defer c.lock()()
	unlocked, shared := c.Recovery.HoldLog(name)
	return func() {
		defer c.lock()()
		unlocked()
	}, shared
}

// Job is one run of an undo, for one goroutine.
type Job struct {
	// Purge is as it was when the job began.
	*state.Purge
	// Image is that which the queue had at the purge, or nil if this member's log does not go back so far.
	Image *media.Image
	// Defined says that the job has defined the queue again. Restored counts the messages that
	// it has put back, and Expired those whose time had run out.
	Defined           bool
	Restored, Expired int64

	c      *Commands
	newest uint64 // the index of the name's last purge
	queue  object.ID
	added  state.Sequences // all below have been
	// The next commit.
	items []record.ImageItem
	bytes int
	piece int
}

// maxBatch bounds the messages that one commit applies.
const maxBatch = 4096

// Begin changes nothing.
func (c *Commands) Begin(p *state.Purge) *Job {
	defer c.lock()()
	return &Job{Purge: p, Image: c.Recovery.PurgedImage(p.Index), c: c, newest: c.newest(p.Name), piece: c.Budget.Log.Piece()}
}

func (c *Commands) newest(name string) (index uint64) {
	for _, p := range c.State.Purges.Of(name) {
		index = p.Index
	}
	return index
}

// Check refuses unless the queue could take that much now. It reports whether it would have to be defined again.
func (j *Job) Check(total state.Total) (missing bool, err error) {
	defer j.c.lock()()
	q, err := j.target()
	if q != nil {
		err = j.c.Mover.TakesBack(q, total)
	}
	return q == nil, err
}

// target returns nil if the queue is to be defined again.
func (j *Job) target() (*catalog.Queue, error) {
	switch def := j.c.Catalog.Def(object.QLocal, j.Name); {
	case j.c.newest(j.Name) != j.newest || j.queue != 0 && (def == nil || def.ID != j.queue):
		return nil, reason.ObjectInUse.Errorf("queue %s has been cleared or deleted again since the undo began; see what `keelq undo` says of it now", j.Name)
	case def == nil && j.Deleted != nil:
		return nil, nil
	case def == nil:
		return nil, reason.UnknownObject.Errorf("queue %s has been deleted; define it, and try again", j.Name)
	case def.Kind != object.QLocal || catalog.IsTemporary(def):
		return nil, reason.ObjectTypeError.Errorf("%s is no longer a permanent local queue, but a %v; delete that, and try again", j.Name, def.Kind)
	default:
		return j.c.Catalog.Queue(def.ID), nil
	}
}

// Open defines the queue again if it is missing. From then on the job is for that queue alone.
func (j *Job) Open(ctx context.Context) error {
	defer j.c.lock()()
	return j.c.Editor.Exclusively(ctx, func() error {
		q, err := j.target()
		if q != nil {
			j.queue = q.Def.ID
		} else if err == nil {
			def := *j.Deleted
			err = j.c.Editor.Put(nil, &def)
			j.queue, j.Defined = def.ID, err == nil
		}
		return err
	})
}

// Add takes the next of its lane's messages, and may commit those before it. It keeps the
// content, and passes over a message that it has had.
func (j *Job) Add(ctx context.Context, item record.ImageItem) error {
	if item.Seq < j.added[item.Lane] {
		return nil
	}
	size := len(item.Message.Content) + record.PutSize + record.NonPutSize
	if j.bytes+size > j.piece || len(j.items) == maxBatch {
		if err := j.Commit(ctx); err != nil {
			return err
		}
	}
	j.items, j.bytes, j.added[item.Lane] = append(j.items, item), j.bytes+size, item.Seq+1
	return nil
}

// Commit returns once all that has been added is durable. It takes the turn of those who change
// definitions, so that no clear and no other undo comes between its checks and its effect.
func (j *Job) Commit(ctx context.Context) error {
	if len(j.items) == 0 {
		return nil
	}
	defer j.c.lock()()
	defer func() { j.items, j.bytes = j.items[:0], 0 }()
	return j.c.Editor.Exclusively(ctx, func() error {
		q, err := j.target()
		p := j.c.State.Purges.At(j.Index)
		if p == nil {
			err = cmp.Or(err, reason.UnknownObject.Errorf("the clear of %s has been forgotten, since so many others have followed it", j.Name))
		}
		if err != nil {
			return err
		}
		// Another undo may be ahead of this one.
		items := slices.DeleteFunc(j.items, func(item record.ImageItem) bool { return p.Undone() || item.Seq < p.Next[item.Lane] })
		if len(items) == 0 {
			return nil
		}
		ops, undo, expired := putsOf(p, items, q.Def.ID, time.Now())
		if err := j.c.Mover.PutBack(ctx, q, ops, undo, j.c.Editor.Who()); err != nil {
			return err
		}
		j.Restored, j.Expired = j.Restored+int64(len(items))-expired, j.Expired+expired
		return nil
	})
}

// putsOf gives each message the lane that it had, and changes nothing of it.
func putsOf(p *state.Purge, items []record.ImageItem, queue object.ID, now time.Time) (ops []record.Op, undo *record.Undo, expired int64) {
	ops, undo = make([]record.Op, 0, len(items)), &record.Undo{Purge: p.Index}
	for i := range items {
		item := &items[i]
		if undo.Next[item.Lane] = item.Seq + 1; item.Message.HasExpired(now.UnixMilli()) {
			expired++
			continue
		}
		count, seen := p.Backouts(item.Key)
		ops = record.AppendBackouts(append(ops, record.Op{Kind: record.Put, Queue: queue, Key: record.Key{Lane: item.Lane}, Message: item.Message}), count, seen)
	}
	return ops, undo, expired
}
