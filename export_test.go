package keelq

import "github.com/keelq/keelq/internal/engine"

// Engine returns what Open has started.
func (qm *QueueManager) Engine() *engine.Manager { return qm.conn.(*embedded).running.Manager }
