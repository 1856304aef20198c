package replica

import (
	"errors"
	"fmt"
	"maps"

	"github.com/keelq/keelq/internal/base/wire"
	"github.com/keelq/keelq/internal/model/roster"
	"github.com/keelq/keelq/internal/storage/checkpoint"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/wal"
)

// replay reads a member's log into a storage, and applies nothing: Raft hands over
// what is committed, as it does later entries.
func replay(log *wal.Log, manifest *checkpoint.Manifest) (*storage, error) {
	cut := manifest.Cut
	r := replayer{storage: &storage{log: log, applied: cut.Index, members: cut.Members, hardState: new(*manifest.HardState)}}
	r.hardState.Seen = maps.Clone(r.hardState.Seen)
	r.reset(cut.Index, 0)
	r.readHistory(manifest)
	if err := log.Replay(manifest.Resume, r.take); err != nil {
		return nil, err
	}

	s := r.storage
	if s.base > cut.Index {
		return nil, mismatch("entry %d follows entry %d", s.base+1, cut.Index)
	}
	if s.last() < cut.Index {
		s.reset(cut.Index, 0)
	}
	if s.base == cut.Index {
		s.terms[0].term = cut.Term
	} else if s.compact(s.base + 1); s.terms[s.termAt(cut.Index)].term != cut.Term {
		return nil, mismatch("entry %d has another term than the checkpoint's, %d", cut.Index, cut.Term)
	}
	// A change of members is proposed only once the one before has been applied. Raft
	// is safe only if a member knows of all but the last in its log.
	s.committed = cut.Index
	if n := len(r.regroups); n > 1 {
		s.committed = max(s.committed, r.regroups[n-2])
	}
	if inLog := log.Committed(); inLog != wal.AllCommitted {
		s.committed = max(s.committed, inLog)
	}
	if s.committed > s.last() {
		return nil, mismatch("it ends at entry %d, and calls %d committed", s.last(), s.committed)
	}
	log.SetCommitted(s.committed)
	return s, nil
}

func mismatch(format string, args ...any) error {
	return fmt.Errorf("%w, or does not belong to the checkpoint: %s", wal.ErrDamaged, fmt.Sprintf(format, args...))
}

type replayer struct {
	*storage
	regroups []uint64
}

var errEnough = errors.New("read far enough")

// readHistory takes up entries from before the checkpoint, if a member may lack
// them. Otherwise a restart would cost it a snapshot for being one entry behind.
func (r *replayer) readHistory(manifest *checkpoint.Manifest) {
	wanted := false
	for _, mark := range r.hardState.Seen {
		wanted = wanted || mark.Index < manifest.Cut.Index
	}
	if !wanted {
		return
	}
	end := manifest.Resume.Pos
	for _, extent := range [...]uint64{max(end.Extent(), 1) - 1, end.Extent()} {
		err := r.log.Scan(wal.ExtentStart(extent), func(rec wal.Record) error {
			if rec.Pos >= end {
				return errEnough
			}
			return r.take(rec)
		})
		if err == nil || errors.Is(err, errEnough) {
			return
		}
		r.reset(manifest.Cut.Index, 0) // it has been reused, and nothing depends on it
		r.regroups = nil
	}
}

func (r *replayer) take(rec wal.Record) error {
	if err := record.CheckVersion(record.Type(rec.Type), rec.Version); err != nil {
		return fmt.Errorf("%v: %w: %w", rec.Pos, wal.ErrNewerFormat, err)
	}
	if rec.Index == 0 {
		return r.takeLocal(&rec)
	}
	// A replay may begin among entries that later ones replace. Any other gap
	// leaves base above the checkpoint.
	if rec.Index <= r.base || rec.Index > r.last()+1 {
		r.reset(rec.Index-1, 0)
	}
	r.add(rec.Index, rec.Term, rec.Pos)
	for n := len(r.regroups); n > 0 && r.regroups[n-1] >= rec.Index; n-- {
		r.regroups = r.regroups[:n-1]
	}
	if record.Type(rec.Type) == record.Regroup {
		r.regroups = append(r.regroups, rec.Index)
	}
	return nil
}

// takeLocal merges, since the manifest's hard state may be newer than the log's.
func (r *replayer) takeLocal(rec *wal.Record) error {
	if record.Type(rec.Type) != record.HardState {
		return nil
	}
	reader := wire.NewReader(rec.Payload)
	found, s := roster.ReadHardState(&reader), r.hardState
	if err := reader.End(); err != nil {
		return mismatch("%v: %v", rec.Pos, err)
	}
	if found.Self != s.Self {
		return nil // from before the group was dissolved and founded again
	}
	if found.Term > s.Term || found.Term == s.Term && s.Vote == 0 {
		s.Term, s.Vote = found.Term, found.Vote
	}
	for id, mark := range found.Seen {
		s.Seen[id] = s.Seen[id].Max(mark)
	}
	return nil
}
