package catalog

import "github.com/keelq/keelq/internal/base/reason"

// DeadLetterQueue finds DEADQ, or else SYSTEM.DEAD.LETTER.QUEUE.
func (c *Catalog) DeadLetterQueue() (*Queue, error) {
	q, err := c.LocalQueue(c.backoutQueue(""))
	if err == nil && q.Temporary() {
		return nil, reason.ObjectTypeError.Errorf("DEADQ names %v, which is temporary, so its letters would be lost; name a local queue with ALTER QMGR DEADQ(name)", q)
	}
	return q, err
}
