package offline

import (
	"cmp"
	"context"
	"fmt"
	"math"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/cluster/snapshot"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/storage/checkpoint"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/replay"
	"github.com/keelq/keelq/internal/storage/wal"
)

// Member says which member of a replicated group a copy was made of. The copy itself
// is standalone.
type Member struct {
	// Name and Group are empty if the manifests are lost.
	Name  string `json:"name,omitempty"`
	Group string `json:"group,omitempty"`
	// Committed is the last entry that the member knew a majority to have. Unconfirmed
	// counts those after it, which the copy has too, since any may have been confirmed.
	Committed   uint64 `json:"committed"`
	Unconfirmed uint64 `json:"unconfirmed"`
}

func (m *Member) String() string {
	if m.Name == "" {
		return "a member of a group"
	}
	return fmt.Sprintf("member %s of group %s", m.Name, m.Group)
}

// memberOf describes the owner of a manifest, as of its cut. It is nil for a standalone one.
func memberOf(m *checkpoint.Manifest) *Member {
	if m == nil || m.Cut.Members == nil {
		return nil
	}
	self, _ := m.Cut.Members.WithID(m.HardState.Self)
	return &Member{Name: self.Name, Group: m.Cut.Members.Group.String(), Committed: m.Cut.Index}
}

// lockWhole is lock for a tool that needs the manifest, the queue files and the log
// to belong together.
func lockWhole(cfg engine.Config) (unlock func(), err error) {
	if unlock, err = lock(cfg); err == nil && (snapshot.Folders{Config: cfg}).Installing() {
		unlock()
		return nil, reason.ObjectInUse.Errorf("this member of %s stopped while it was replacing its files by a copy from another; start it once, which finishes that even if no other member runs", cfg.Name)
	}
	return unlock, err
}

// history says which entries of a log count. In a member's, an entry supersedes an
// earlier one of its index and all after that, so no reader can tell without first
// reading to the end. The zero value is for a log that no member has written.
type history struct {
	replicated bool
	cutbacks   replay.Cutbacks
	// committed is what the last frame calls so; wal.AllCommitted if it is standalone.
	committed uint64
	// Entries above uncertainAbove, if that is set, may have been superseded by
	// entries that damage has taken.
	uncertainAbove *uint64
}

// mayHaveCutbacks is false for a log that has always been standalone, and can be long.
func mayHaveCutbacks(m *checkpoint.Manifest) bool {
	return m == nil || m.Cut.Term > 1 || !m.Log.Linear && !m.Log.Syncpoint
}

// endsInGroup reports whether a log's last entries are a member's, as after a backup they may have become.
func endsInGroup(log *wal.Log) (is bool) {
	if len(log.Extents()) == 0 {
		return false
	}
	last, _ := replay.Seek(log, log.Extents(), math.MaxUint64) // any fault is met again in the replay
	_ = log.Scan(wal.ExtentStart(last), func(rec wal.Record) error {
		is = is || rec.Term > 1
		return nil
	})
	return is
}

// readHistory surveys the log, which is then no longer strict about damage. It leaves
// the reporting of that to the caller's own pass. m may be nil.
func readHistory(ctx context.Context, log *wal.Log, from wal.Cursor, m *checkpoint.Manifest) (*history, error) {
	h := &history{replicated: memberOf(m) != nil, committed: wal.AllCommitted}
	var last wal.Header
	var known uint64 // to be committed
	if m != nil {
		last.Index, last.Term, known = m.Cut.Index, m.Cut.Term, m.Cut.Index
	}
	damaged := false // since the last entry
	err := log.Survey(from, func(rec wal.Record) error {
		if rec.Index == 0 {
			return nil
		}
		// Only a group's terms are above 1. Without one, a repeated index is a fault.
		h.replicated = h.replicated || rec.Term > 1
		if h.replicated && rec.Index <= last.Index {
			h.cutbacks.Add(&rec)
		}
		if damaged && h.replicated && rec.Term != last.Term && rec.Index > known && h.uncertainAbove == nil {
			h.uncertainAbove = new(known)
		}
		last, damaged = rec.Header, false
		return context.Cause(ctx)
	}, func(*wal.DamageError) {
		if inLog := log.Committed(); !damaged && inLog != wal.AllCommitted {
			known = max(known, inLog)
		} else if !damaged && last.Term <= 1 {
			known = max(known, last.Index)
		}
		damaged = true
	})
	if h.committed = log.Committed(); memberOf(m) != nil && h.committed == wal.AllCommitted {
		h.committed = last.Index // it has written nothing as a member, or has left the group since
	} else if m != nil && memberOf(m) == nil && m.Cut.Index >= last.Index {
		h.committed = wal.AllCommitted // the group has been dissolved
	}
	h.committed = max(h.committed, known)
	return h, err
}

// historyAfter is the history of what follows a manifest, from a log of its own.
func historyAfter(ctx context.Context, m *checkpoint.Manifest, open func() (*wal.Log, error)) (*history, error) {
	log, err := open()
	if err != nil {
		return nil, err
	}
	defer log.Close()
	if !mayHaveCutbacks(m) && !endsInGroup(log) {
		return &history{}, nil
	}
	return readHistory(ctx, log, m.Resume, m)
}

func (h *history) superseded(rec *wal.Record) bool { return h.cutbacks.Supersede(rec) }

// unconfirmed reports whether the entry is not known to be committed.
func (h *history) unconfirmed(index uint64) bool { return h.replicated && index > h.committed }

// member describes the log's owner, for a copy that has its entries up to last. It
// is nil for a standalone one.
func (h *history) member(m *checkpoint.Manifest, last uint64) *Member {
	if !h.replicated || h.committed == wal.AllCommitted {
		return memberOf(m)
	}
	member := cmp.Or(memberOf(m), &Member{})
	member.Committed = min(h.committed, last)
	member.Unconfirmed = last - member.Committed
	return member
}

// replacedCut is the fault of a log that has taken another course than its manifest.
type replacedCut struct{ *wal.DamageError }

func (e replacedCut) Unwrap() error { return e.DamageError }

// replay passes to fn each entry after the manifest's cut that counts, from an undamaged log.
func (h *history) replay(log *wal.Log, m *checkpoint.Manifest, fn func(*wal.Record, *record.Entry) error) error {
	next := replay.After(log, m.Cut.Index, fn)
	return log.Replay(m.Resume, func(rec wal.Record) error {
		switch {
		case rec.Index == 0 || h.superseded(&rec):
			return nil
		case h.replicated && rec.Index == m.Cut.Index && rec.Term != m.Cut.Term:
			problem := fmt.Sprintf("entry %d is of term %d, and has replaced the one of term %d with which the manifest ends", rec.Index, rec.Term, m.Cut.Term)
			return replacedCut{replay.Damage(log, &rec, problem)}
		}
		return next(rec)
	})
}
