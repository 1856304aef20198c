package replica

import (
	"context"

	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/wal"
)

// A member's log has more than the group's entries. If it is linear it has media images too,
// and its extents may be ended early. Neither is replicated.

// localRecord is an unnumbered record of the Manager's, whose cost has been promised.
type localRecord struct {
	wal.Record
	durable chan wal.Pos
}

// AppendLocal implements engine.Replicator.
func (box *mailbox) AppendLocal(ctx context.Context, t record.Type, payload []byte) (wal.Pos, error) {
	local := &localRecord{wal.Record{Header: wal.Header{Type: uint8(t), Version: record.Version}, Payload: payload}, make(chan wal.Pos, 1)}
	box.mu.Lock()
	box.locals = append(box.locals, local)
	box.mu.Unlock()
	box.RoomChanged()
	select {
	case pos := <-local.durable:
		return pos, nil
	case <-ctx.Done():
		return 0, context.Cause(ctx)
	}
}

func (box *mailbox) takeLocals() (locals []*localRecord) {
	box.mu.Lock()
	defer box.mu.Unlock()
	locals, box.locals = box.locals, nil
	return locals
}

// Advance implements engine.Replicator.
func (n *node) Advance() error {
	defer n.RoomChanged()
	n.advancing.Lock()
	defer n.advancing.Unlock()
	return n.writer.log.Advance()
}
