package replica

import (
	"slices"
	"sync"

	"github.com/keelq/keelq/internal/base/bulk"
	"github.com/keelq/keelq/internal/base/chans"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/wal"
)

// mailbox is what other goroutines leave for the loop.
type mailbox struct {
	mu        sync.Mutex
	proposals proposals
	awaited   int // how many proposals are worth waking for
	joins     int // oversized proposals that are still being put together
	synced    []synced
	locals    []*localRecord
	wake      chan struct{}
}

// proposals are entries' parts, each entry ending where ends says. An oversized one has no parts.
type proposals struct {
	types     []record.Type
	parts     [][]byte
	ends      []int
	oversized []*[]byte
}

// Durable implements engine.Replicator.
func (box *mailbox) Durable(positions []wal.Pos, resume wal.Cursor) {
	box.mu.Lock()
	box.synced = append(box.synced, synced{append([]wal.Pos(nil), positions...), resume})
	box.mu.Unlock()
	box.RoomChanged()
}

// RoomChanged implements engine.Replicator.
func (box *mailbox) RoomChanged() { chans.Signal(box.wake) }

// Propose implements engine.Replicator.
func (box *mailbox) Propose(t record.Type, parts [][]byte) {
	size := bulk.Size(parts)
	box.mu.Lock()
	p := &box.proposals
	if size > maxInflightBytes-entryPrefix {
		data := new([]byte)
		p.oversized = append(p.oversized, data)
		box.joins++
		go box.join(t, slices.Clone(parts), data)
	} else {
		p.parts = append(p.parts, parts...)
	}
	p.types, p.ends = append(p.types, t), append(p.ends, len(p.parts))
	wake := len(p.ends) == max(1, box.awaited)
	box.mu.Unlock()
	if wake {
		box.RoomChanged()
	}
}

func (box *mailbox) takeSynced() (reports []synced) {
	box.mu.Lock()
	defer box.mu.Unlock()
	reports, box.synced = box.synced, nil
	return reports
}

// takeProposals returns none until there are as many as awaited, and all are ready.
func (box *mailbox) takeProposals(awaited int) (p proposals) {
	box.mu.Lock()
	defer box.mu.Unlock()
	if box.awaited = awaited; len(box.proposals.ends) >= max(1, awaited) && box.joins == 0 {
		p = box.proposals
		box.proposals = proposals{types: make([]record.Type, 0, len(p.types)), parts: make([][]byte, 0, len(p.parts)), ends: make([]int, 0, len(p.ends))}
	}
	return p
}
