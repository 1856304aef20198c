package commit

import (
	"hash/crc32"

	"github.com/keelq/keelq/internal/model/roster"
	"github.com/keelq/keelq/internal/storage/checkpoint"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/wal"
)

// history is a running checksum of all the entries that a member has applied. Raft
// compares only indexes and terms, which members restored from backups can use twice.
type history struct {
	from uint64   // the first index in sums
	sums []uint32 // a ring, by index

	lineage roster.Lineage
}

const (
	historyLength = 1 << 16
	// historyBytes of an entry are enough to tell it from another: they have its time.
	historyBytes = 64
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func newHistory(m *checkpoint.Manifest) history {
	h := history{m.Cut.Index, make([]uint32, historyLength), m.Lineage}
	h.sums[h.from%historyLength] = m.History
	return h
}

func (h *history) add(rec *wal.Record) {
	h.sums[rec.Index%historyLength] = crc32.Update(h.at(rec.Index-1), castagnoli, rec.Payload[:min(len(rec.Payload), historyBytes)])
	h.lineage = h.lineage.After(rec.Index, record.Type(rec.Type) == record.Takeover, h.at(rec.Index))
}

func (h *history) at(index uint64) uint32 { return h.sums[index%historyLength] }

// History returns the checksum of the entries up to index, if this member has applied that one lately.
func (r *Replicated) History(index uint64) (sum uint32, known bool) {
	applied := r.pipeline.parts.State.Index
	return r.history.at(index), r.history.from <= index && index <= applied && applied-index < historyLength
}

// Contradicts reports whether this member has applied entries that did not lead to a later snapshot.
func (r *Replicated) Contradicts(snapshot *checkpoint.Manifest) bool {
	return r.history.lineage.Contradicts(snapshot.Lineage, min(r.pipeline.parts.State.Index, snapshot.Cut.Index))
}
