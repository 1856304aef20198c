package replica

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"time"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/roster"
	"github.com/keelq/keelq/internal/storage/checkpoint"
	"github.com/keelq/keelq/internal/storage/media"
	"github.com/keelq/keelq/internal/storage/vfs"
)

// A snapshot arrives in two folders beside the member's own. Writing its manifest
// there decides that it replaces them: before that a start discards it, and after
// that a start finishes the moves, each of which can be repeated.

func (m *Member) incomingDir() string { return filepath.Join(m.cfg.QMgr.DataDir, "incoming") }

func (m *Member) incomingLog() string { return filepath.Clean(m.cfg.QMgr.LogDir) + ".incoming" }

func (m *Member) incomingManifest() string { return filepath.Join(m.incomingDir(), "manifest") }

func (m *Member) discardIncoming() error {
	return errors.Join(vfs.RemoveAll(m.cfg.QMgr.FS, m.incomingDir()), vfs.RemoveAll(m.cfg.QMgr.FS, m.incomingLog()))
}

// install keeps the member's own term and vote, unless the snapshot is from a later term.
func (m *Member) install(in *incoming, hardState roster.HardState) error {
	manifest := in.manifest
	if hardState.Term < manifest.Cut.Term {
		hardState.Term, hardState.Vote = manifest.Cut.Term, 0
	}
	manifest.HardState, manifest.Clean, manifest.Media = &hardState, true, media.Catalog{}
	if err := vfs.WriteFileAtomic(m.cfg.QMgr.FS, m.incomingManifest(), manifest.Bytes()); err != nil {
		return err
	}
	m.report(errlog.Entry{ID: "KLQ0512I", Text: fmt.Sprintf("Member %s has copied the queues as of entry %d: %s.", m.cfg.Node, manifest.Cut.Index, in.String())})
	m.mu.Lock()
	defer m.mu.Unlock()
	m.snapshots++
	return nil
}

// finishInstall leaves the folders with the snapshot if that was decided, and else without.
func (m *Member) finishInstall() error {
	cfg := &m.cfg.QMgr
	// A killed process may have renamed without syncing, in either folder.
	if err := cfg.FS.SyncDir(m.incomingDir()); errors.Is(err, fs.ErrNotExist) {
		return m.discardIncoming()
	} else if err != nil {
		return err
	}
	manifest, err := vfs.ReadFile(cfg.FS, m.incomingManifest())
	if errors.Is(err, fs.ErrNotExist) {
		return m.discardIncoming()
	} else if err != nil {
		return err
	}
	queues, reserve, copies := checkpoint.Parts()
	for _, move := range [...][2]string{
		{filepath.Join(m.incomingDir(), queues), filepath.Join(cfg.DataDir, queues)},
		{filepath.Join(m.incomingDir(), reserve), filepath.Join(cfg.DataDir, reserve)},
		{m.incomingLog(), filepath.Clean(cfg.LogDir)},
	} {
		if err := replace(cfg.FS, move[0], move[1]); err != nil {
			return err
		}
	}
	for _, name := range copies {
		if err := vfs.WriteFileAtomic(cfg.FS, filepath.Join(cfg.DataDir, name), manifest); err != nil {
			return err
		}
	}
	if err := cfg.FS.Remove(m.incomingManifest()); err != nil {
		return err
	}
	if err := cfg.FS.SyncDir(m.incomingDir()); err != nil {
		return err
	}
	return m.discardIncoming()
}

// replace moves from to to, unless it has been moved already.
func replace(fsys vfs.FS, from, to string) error {
	if _, err := fsys.Stat(from); err == nil {
		if err := vfs.RemoveAll(fsys, to); err != nil {
			return err
		}
		if err := fsys.SyncDir(filepath.Dir(to)); err != nil {
			return err
		}
		if err := fsys.Rename(from, to); err != nil {
			return err
		}
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := fsys.SyncDir(filepath.Dir(to)); err != nil {
		return err
	}
	return fsys.SyncDir(filepath.Dir(from))
}

// setAside keeps files that could not be read. They may not even be this member's.
func (m *Member) setAside() error {
	cfg := &m.cfg.QMgr
	queues, _, _ := checkpoint.Parts()
	suffix := ".damaged-" + time.Now().UTC().Format("20060102T150405.000")
	for _, dir := range [...]string{filepath.Clean(cfg.LogDir), filepath.Join(cfg.DataDir, queues)} {
		if entries, err := cfg.FS.List(dir); errors.Is(err, fs.ErrNotExist) || err == nil && len(entries) == 0 {
			continue
		}
		if err := replace(cfg.FS, dir, dir+suffix); err != nil {
			return err
		}
		m.report(errlog.Entry{
			ID: "KLQ0513W", Text: fmt.Sprintf("What member %s had before its repair has been moved to %s.", m.cfg.Node, dir+suffix),
			Explanation: "The group needs none of it.", Action: "Check the disk, then delete that folder.",
		})
	}
	return nil
}

// Installing reports whether a stopped member's files are partly those of a snapshot.
// Its next start replaces the rest.
func Installing(cfg engine.Config) bool {
	m := &Member{cfg: Config{QMgr: cfg}}
	_, err := cfg.FS.Stat(m.incomingManifest())
	return err == nil
}
