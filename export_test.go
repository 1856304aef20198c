package keelq

import "github.com/keelq/keelq/internal/qmgr"

// Engine returns what Open has started.
func (qm *QueueManager) Engine() *qmgr.Manager { return qm.conn.(*embedded).running.Manager }
