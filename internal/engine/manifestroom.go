package engine

import (
	"cmp"
	"context"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/checkpoint"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/state"
)

// manifestRoom is the space that is claimed in the manifest's files. Work is admitted
// only if the manifest would fit there with every message failed and given a count,
// since neither a failure nor a checkpoint can be refused.
type manifestRoom struct {
	checkpoint.ManifestRoom
	runs   int64 // that checkpoints have written since the last manifest
	wanted int64 // the Length that somebody is waiting for
	asked  int64 // the same, for the manifest being written
	// refused is set if the last one could not be given what was asked.
	refused bool
}

const (
	// Each checkpoint claims room for the messages and ids that can arrive before the next.
	messageHeadroom = 160 << 10
	idHeadroom      = 64 << 10

	// New work leaves more of the slack than what helps queues to drain.
	slackForNewWork  = checkpoint.ManifestSlack / 2
	slackForDraining = checkpoint.ManifestSlack / 4
)

// newRuns bounds the runs that the next checkpoint adds, after that many more puts.
func (m *Manager) newRuns(more int64) int64 {
	return min(int64(m.state.Persistent.Messages)+m.claimed.messages+more, int64(len(m.queues))*int64(record.Waiting+1))
}

// manifestBound is the most that a manifest can take, with that many more messages and ids.
func (m *Manager) manifestBound(messages, ids int64) int64 {
	r := &m.diskSpace.manifest
	return m.keeper.manifestBytes - r.Counts + int64(len(m.queues))*checkpoint.QueueSize +
		(r.runs+m.newRuns(messages))*checkpoint.RunSize +
		(m.state.Stored.Messages+m.claimed.messages+messages)*checkpoint.CountSize +
		m.idBytes() + ids*int64(state.IDSize)
}

// manifestFits has a checkpoint lengthen the files if it must.
func (m *Manager) manifestFits(need int64) error {
	r := &m.diskSpace.manifest
	switch {
	case need <= r.Length:
		return nil
	case r.refused && time.Since(m.keeper.last) < retryDelay:
		return cmp.Or(m.diskSpace.full, reason.QueueSpace.Errorf("the disk that holds %s has no room for a longer checkpoint manifest; get some messages, lower DUPIDS or free some space, and try again", m.cfg.DataDir))
	}
	if r.wanted = max(r.wanted, need); m.keeper.running {
		return errNotYet
	}
	return m.awaitCheckpoint()
}

func (a *admission) roomInManifest(messages, ids int64) error {
	if a.moving {
		return a.m.manifestFits(a.m.manifestBound(messages, ids) + slackForDraining)
	}
	return a.m.manifestFits(a.m.manifestBound(messages, ids) + slackForNewWork)
}

// awaitRoomForDefinition always lets one through that takes no more than the old.
func (m *Manager) awaitRoomForDefinition(old, def *object.Def) error {
	growth, slack := int64(len(record.AppendDef(nil, def))), int64(slackForNewWork)
	if old != nil {
		growth, slack = growth-int64(len(record.AppendDef(nil, old))), slackForDraining
	}
	if growth <= 0 || IsTemporary(def) {
		return nil
	}
	a := admission{m: m}
	return a.await(context.Background(), func() error {
		return cmp.Or(m.stopped, m.manifestFits(m.manifestBound(0, 0)+growth+slack))
	})
}

// claimManifest comes before a manifest is written. Its files may then be shortened,
// so nothing more is admitted than they are sure to hold.
func (m *Manager) claimManifest() {
	var ids int64
	for _, q := range m.queues {
		if q.Window() != nil {
			ids += q.def.Int("DUPIDS")
		}
	}
	r := &m.diskSpace.manifest
	messages := min(m.reserveSize()/checkpoint.MessageOverhead, messageHeadroom)
	length := max(r.wanted, m.manifestBound(messages, min(max(ids-m.state.IDs, 0), idHeadroom))) + m.keeper.manifestBytes - r.Counts + checkpoint.ManifestSlack
	r.Length, r.asked, r.wanted = min(r.Length, length), r.wanted, 0
	m.store.ClaimManifest(length)
}

// spareReserveForManifest is the last resort for a manifest that has outgrown its files
// on a full disk. That takes work whose room was never claimed here: that of an
// earlier release, or of another member.
func (m *Manager) spareReserveForManifest() {
	r := &m.diskSpace.reserve
	r.left = min(r.left, max(r.left-2*m.manifestBound(0, 0), m.unflushed()+m.reserveForMoves()))
	keep := r.left
	m.unlocked(func() { _ = m.store.TrimReserve(keep) }) // the next checkpoint tries again
}

// manifestWritten follows one whose cut was taken when keeper.manifestBytes was atCut.
func (m *Manager) manifestWritten(atCut int64) {
	m.keeper.manifestBytes += m.store.ManifestSize() - atCut
	r := &m.diskSpace.manifest
	r.ManifestRoom, r.runs = m.store.ManifestRoom(), 0
	r.refused = r.Length < r.asked
}
