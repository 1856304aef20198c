package replica

import (
	"cmp"
	"context"
	"fmt"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/roster"
	"github.com/keelq/keelq/internal/storage/checkpoint"
	"github.com/keelq/keelq/internal/storage/wal"
)

// Dissolve makes a stopped member a standalone queue manager. It applies every entry
// in its log, since any may have been confirmed. What only other members had is not
// there, and they must never be started again.
func Dissolve(ctx context.Context, cfg engine.Config) error {
	m, err := newMember(Config{QMgr: cfg})
	if err != nil {
		return err
	}
	defer m.beginClose()
	defer m.end()
	if err := m.folders().Finish(); err != nil {
		return err
	}
	if manifest, err := checkpoint.Stored(m.cfg.QMgr.FS, cfg.DataDir); err != nil {
		return err
	} else if manifest == nil {
		return reason.NotSupported.Errorf("%s has no manifest that can be read; check --home, or dissolve another member, or see `keelq log salvage`", cfg.DataDir)
	} else if manifest.Cut.Members == nil {
		return reason.NotSupported.Errorf("%s holds no member of a group, so there is nothing to dissolve", cfg.DataDir)
	}
	n := newNode(m)
	defer n.life.cancel()
	cfg = m.cfg.QMgr
	cfg.Replicator, cfg.NoAutoRecover = n, true
	manager, err := engine.Open(ctx, cfg)
	if err != nil {
		return err
	}
	s, reader := n.store, n.writer.log.NewReader()
	// A checkpoint on the way may hold entries that the group never committed. With no
	// id, it cannot be started as a member.
	nobody := &roster.HardState{Term: s.hardState.Term}
	for err == nil && s.applied < s.last() {
		var rec wal.Record
		if rec, err = reader.ReadAt(s.position(s.applied + 1)); err == nil {
			s.applied++
			err = manager.Member().Commit([]wal.Record{rec}, n.writer.resume, nobody)
		}
	}
	if err == nil {
		err = manager.Member().Commit(nil, n.writer.log.End(), nobody)
	}
	if err != nil {
		return cmp.Or(err, manager.Close(ctx))
	}
	if err := manager.CloseAs(ctx, nil, nil); err != nil {
		return err
	}
	m.report(errlog.Entry{
		ID: "KLQ0518W", Text: fmt.Sprintf("Queue manager %s has left group %v, and is standalone as of entry %d.", cfg.Name, s.members.Group, s.applied),
		Explanation: "Work that the group confirmed after this member last heard from it is not here.",
		Action:      "Never start the other members' data again, or two queue managers would deliver the same messages.",
	})
	return nil
}
