package replica

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"time"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/cluster/snapshot"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/roster"
	"github.com/keelq/keelq/internal/storage/checkpoint"
)

func (m *Member) folders() snapshot.Folders { return snapshot.Folders{Config: m.cfg.QMgr} }

// install keeps the member's own term and vote, unless the snapshot is from a later term.
func (m *Member) install(in *incoming, hardState roster.HardState, replaced *engine.Manager) error {
	manifest := in.manifest
	if hardState.Term < manifest.Cut.Term {
		hardState.Term, hardState.Vote = manifest.Cut.Term, 0
	}
	manifest.HardState = &hardState
	if err := m.folders().Decide(manifest, replaced); err != nil {
		return err
	}
	m.report(errlog.Entry{ID: "KLQ0512I", Text: fmt.Sprintf("Member %s has copied the queues as of entry %d: %s.", m.cfg.Node, manifest.Cut.Index, in.String())})
	m.mu.Lock()
	defer m.mu.Unlock()
	m.snapshots++
	return nil
}

// setAside keeps files that could not be read. They may not even be this member's.
func (m *Member) setAside() error {
	cfg := &m.cfg.QMgr
	queues, _, _ := checkpoint.Parts()
	suffix := ".damaged-" + time.Now().UTC().Format("20060102T150405.000")
	for _, dir := range append(cfg.LogCopies(nil).Dirs(), filepath.Join(cfg.DataDir, queues)) {
		if entries, err := cfg.FS.List(dir); errors.Is(err, fs.ErrNotExist) || err == nil && len(entries) == 0 {
			continue
		}
		if err := snapshot.Replace(cfg.FS, dir, dir+suffix); err != nil {
			if cfg.LogMirrorDir != "" && filepath.Dir(dir) != filepath.Clean(cfg.DataDir) {
				continue // that disk may be what has failed, and the other copy will do
			}
			return err
		}
		m.report(errlog.Entry{
			ID: "KLQ0513W", Text: fmt.Sprintf("What member %s had before its repair has been moved to %s.", m.cfg.Node, dir+suffix),
			Explanation: "The group needs none of it.", Action: "Check the disk, then delete that folder.",
		})
	}
	return nil
}
