package control

import (
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/ops/history"
)

// Trace says what became of a message.
var Trace = defineOpen("trace", func(c *call, m *engine.Manager, q history.Query) (*history.Trace, error) {
	return c.admin(m).History().Trace(c.ctx, q, func(done, total int) { c.progress(Progress{Done: int64(done), Total: int64(total)}) })
})
