package catalog

import (
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/object"
)

// DeadLetterQueue finds DEADQ, or else SYSTEM.DEAD.LETTER.QUEUE.
func (c *Catalog) DeadLetterQueue() (*Queue, error) {
	q, err := c.LocalQueue(c.backoutQueue(""))
	if err == nil && q.Temporary() {
		return nil, reason.ObjectTypeError.Errorf("DEADQ names %v, which is temporary, so its letters would be lost; name a local queue with ALTER QMGR DEADQ(name)", q)
	}
	return q, err
}

// backoutQueues are the BackoutQueues as of generation.
type backoutQueues struct {
	generation uint64
	ids        map[object.ID]bool
}

// IsBackoutQueue reports whether a queue is among the BackoutQueues, or is the dead-letter queue.
func (c *Catalog) IsBackoutQueue(id object.ID) bool {
	if b := &c.backouts; b.ids == nil || b.generation != c.Generation() {
		b.generation, b.ids = c.Generation(), c.BackoutQueues()
		if q, err := c.DeadLetterQueue(); err == nil {
			b.ids[q.Def.ID] = true
		}
	}
	return c.backouts.ids[id]
}
