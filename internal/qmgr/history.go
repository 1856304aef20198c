package qmgr

import (
	"hash/crc32"

	"github.com/keelq/keelq/internal/wal"
)

// history is a running checksum of all the entries that a member has applied. Raft
// compares only indexes and terms, which members restored from backups can use twice.
type history struct {
	from uint64   // the first index in sums
	sums []uint32 // a ring, by index
}

const (
	historyLength = 1 << 16
	// historyBytes of an entry are enough to tell it from another: they have its time.
	historyBytes = 64
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func newHistory(index uint64, sum uint32) history {
	h := history{index, make([]uint32, historyLength)}
	h.sums[index%historyLength] = sum
	return h
}

func (h *history) add(rec *wal.Record) {
	h.sums[rec.Index%historyLength] = crc32.Update(h.at(rec.Index-1), castagnoli, rec.Payload[:min(len(rec.Payload), historyBytes)])
}

// at is 0 for a standalone queue manager.
func (h *history) at(index uint64) uint32 {
	if h.sums == nil {
		return 0
	}
	return h.sums[index%historyLength]
}

// History returns the checksum of the entries up to index, if this member has applied that one lately.
func (m *Manager) History(index uint64) (sum uint32, known bool) {
	m.mu.Lock()
	defer m.unlock()
	h := &m.group.history
	return h.at(index), h.from <= index && index <= m.state.Index && m.state.Index-index < historyLength
}
