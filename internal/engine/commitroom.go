package engine

import (
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/storage/record"
)

// A transaction reserves the room for its commit as its work joins, at the worst
// that the commit can cost: a write of its own. A put waits for that room, or is
// refused. A get cannot wait, and refusing it would fail work that a checkpoint is
// about to make room for. So a transaction of only gets goes without if it must,
// and its commit then fares as a get outside a transaction does.

// getsAhead is how many gets are reserved for at a time, which spares the others
// asking the log.
const getsAhead = 32

// endCost bounds the commit entry, with that many bytes besides its gets.
func (tx *Tx) endCost(bytes int64) int64 {
	return tx.session.m.log.Cost(record.HeadSize + tx.removals*record.NonPutSize + int(bytes))
}

func (tx *Tx) reserve(n int64) {
	tx.session.m.logSpace.reserved += n - tx.reserved
	tx.reserved = n
}

// reserveForGet makes the commit's room cover one more persistent get.
func (tx *Tx) reserveForGet() error {
	m, ls := tx.session.m, &tx.session.m.logSpace
	need := tx.endCost(tx.buffered + record.NonPutSize)
	if need <= tx.reserved {
		return nil
	}
	hasPuts, free := tx.id != 0 || tx.buffered > 0, m.unreservedRoom()
	available := free
	if !hasPuts {
		available = min(free-ls.forJoiningGets, ls.reservableInPrimaries()-ls.reserved-m.syncpointCopy(0))
	} else if free < need-tx.reserved && int64(tx.removals)*record.NonPutSize < ls.margin/2 {
		// A syncpoint counts each message at its worst, by more than a get of it takes.
		available = free + m.syncpointReserve(0)
	}
	switch more := need - tx.reserved; {
	case need > ls.largest || more > available && hasPuts:
		return reason.SyncpointLimit.Errorf("the recovery log of %s has no room for more gets in this transaction; commit it now, or raise LogPrimaryFiles", m.cfg.Name)
	case more > available || tx.reserved == 0 && len(m.pipeline.stalled) > 0:
		tx.reserve(0)
	default:
		more = max(more, min(more+getsAhead*record.NonPutSize, available, free-ls.forJoiningGets, ls.largest-tx.reserved))
		tx.reserve(tx.reserved + more)
		if ls.paused {
			ls.leftWhilePaused -= more
		} else if hasPuts && free-more < ls.margin/2 {
			_ = m.logRoom(ls.reserved + ls.margin/2 + m.syncpointReserve(0)) // for its next gets
		}
	}
	return nil
}

// unreservedRoom is what neither a commit nor the syncpoint counts on.
func (m *Manager) unreservedRoom() int64 {
	if m.logSpace.paused {
		return m.logSpace.leftWhilePaused
	}
	return m.log.Room() - m.logSpace.reserved - m.syncpointReserve(0)
}

// reservableInPrimaries leaves the extent being written, which no checkpoint frees,
// and room for gets to write their way out of it.
func (ls *logSpace) reservableInPrimaries() int64 { return ls.primary - ls.extent - ls.forDraining }

// roomToKeepDraining is the room that the log must have before that much is set
// aside, if gets are to go on for however long it stays so.
func (m *Manager) roomToKeepDraining(aside int64) int64 {
	ls := &m.logSpace
	if aside <= ls.reservableInPrimaries() {
		return 0
	}
	return m.restOfExtent() + aside + ls.forDraining
}

func (m *Manager) restOfExtent() int64 { return m.cfg.extentSize() - m.pipeline.resume.Pos.Offset() }
