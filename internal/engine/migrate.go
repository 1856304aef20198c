package engine

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/storage/checkpoint"
	"github.com/keelq/keelq/internal/storage/media"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/wal"
)

// After a clean stop the manifest needs nothing of the log, so a migration copies
// no record. It makes an empty log with a new store id, and publishes a manifest
// that names it. Before that the old log counts, and after it the new one; a start
// tells by the store id, and finishes the renaming of folders.
const (
	stagedSuffix   = ".new"
	replacedSuffix = ".replaced"
)

// shapeError says that the configuration describes another log than there is.
type shapeError struct {
	have checkpoint.LogShape
	cfg  *Config
}

func (e *shapeError) Error() string {
	have := Config{LogFilePages: e.have.ExtentPages}
	if e.have.Syncpoint {
		have.MaxLogFileSize = have.extentSize()
	} else if e.have.Linear {
		have.LogRetention = wal.Manual
	}
	return fmt.Sprintf("its log is %s with files of %d pages, but qm.ini says %s with %d; set LogType and LogFilePages back, and change the log with `keelq log migrate` (or run that again, if it was interrupted)",
		have.LogType(), e.have.ExtentPages, e.cfg.LogType(), e.cfg.LogFilePages)
}

// resize reports whether only MaxLogFileSize has changed, which needs no command.
func (e *shapeError) resize() bool { return e.have.Syncpoint && e.cfg.syncpoint() }

// checkShape lets a circular log become linear, which loses nothing.
func (m *Manager) checkShape(have checkpoint.LogShape) error {
	want := m.cfg.shape()
	if have.ExtentPages == 0 || have == want || have == (checkpoint.LogShape{ExtentPages: want.ExtentPages}) && want.Linear {
		return nil
	}
	return &shapeError{have, &m.cfg}
}

// resizeAndOpen follows a change of MaxLogFileSize. If the new size will not do,
// the queue manager starts with the old one.
func resizeAndOpen(ctx context.Context, cfg Config, pages int) (*Manager, error) {
	old := cfg
	old.MaxLogFileSize = int64(pages) * vfs.PageSize
	err := MigrateLog(ctx, old, cfg)
	if err == nil {
		return open(ctx, cfg)
	}
	m, openErr := open(ctx, old.withDefaults())
	if openErr != nil {
		return nil, err
	}
	m.report(errlog.Entry{
		ID: "KLQ0020W", Text: fmt.Sprintf("The log files keep their size of %d bytes: %v", old.MaxLogFileSize, err),
		Explanation: "Nothing is lost. The change is tried again at each start.", Action: "Put that right, or set MaxLogFileSize back.",
	})
	return m, nil
}

// MigrateLog changes the type, file size or folder of a stopped queue manager's
// log. It may be interrupted and repeated. A linear log's old extents are kept, in
// a folder that the error log names.
func MigrateLog(ctx context.Context, from, to Config) error {
	from, to = from.withDefaults(), to.withDefaults()
	m, err := open(ctx, from)
	if err != nil {
		if errors.Is(err, vfs.ErrLocked) || !hasLogOf(to) {
			return err
		}
		if m, err = open(ctx, to); err != nil { // an earlier attempt got as far as the manifest
			return err
		}
		return m.endMigration(ctx, &from)
	}
	same := from.shape() == to.shape() && filepath.Clean(from.LogDir) == filepath.Clean(to.LogDir)
	if err = m.mayMigrate(&to); err == nil && !same {
		m.migrateTo = &to
	}
	if err = errors.Join(err, m.Close(ctx)); err != nil {
		return err
	}
	// This start finishes the renaming, and gives the new log its images.
	if m, err = open(ctx, to); err != nil {
		return err
	}
	return m.endMigration(ctx, &from)
}

func (m *Manager) endMigration(ctx context.Context, from *Config) error {
	err := m.awaitFirstImages(ctx)
	old := m.replacedLog
	if filepath.Clean(from.LogDir) != filepath.Clean(m.cfg.LogDir) {
		old = from.LogDir
	} else if old != "" && !from.linear() && err == nil {
		old, err = "", errors.Join(vfs.RemoveAll(m.cfg.FS, old), m.cfg.FS.SyncDir(filepath.Dir(old)))
	}
	if old != "" {
		m.report(errlog.Entry{
			ID: "KLQ0019I", Text: "The recovery log has been replaced, and the old one is in " + old + ".",
			Explanation: "Only a roll-forward from an earlier backup could need it, and none can pass this point.",
			Action:      "Take a new backup, then delete that folder.",
		})
	}
	return errors.Join(err, m.Close(ctx))
}

// hasLogOf reports whether the manifest names a log that is at cfg's place, or staged for it.
func hasLogOf(cfg Config) bool {
	for i := range 2 {
		b, err := vfs.ReadFile(cfg.FS, filepath.Join(cfg.DataDir, fmt.Sprintf("manifest.%d", i+1)))
		if err != nil {
			continue
		}
		if manifest, err := checkpoint.ParseManifest(b); err == nil && manifest.Log == cfg.shape() &&
			(holdsLog(cfg.FS, cfg.LogDir, manifest.StoreID) || holdsLog(cfg.FS, cfg.stagedLog(), manifest.StoreID)) {
			return true
		}
	}
	return false
}

func (c *Config) stagedLog() string { return filepath.Clean(c.LogDir) + stagedSuffix }

func holdsLog(fsys vfs.FS, dir string, storeID [16]byte) bool {
	found, err := wal.Identify(wal.Config{FS: fsys, Dir: dir})
	return err == nil && found.StoreID == storeID
}

func (m *Manager) mayMigrate(to *Config) error {
	m.mu.Lock()
	defer m.unlock()
	for q := range m.damaged {
		if q.image != nil {
			return fmt.Errorf("%w The old log may be its only copy, so recover or delete it first", q.damage)
		}
	}
	if size := m.syncpointSize(m.stateBytes()); to.syncpoint() && m.stateBytes() > 0 && size > to.extentSize()*maxStatePercent/100 {
		return reason.QueueSpace.Errorf("the queues hold %d bytes, which is too much for log files of %d; drain them, or make MaxLogFileSize %d", size, to.extentSize(), size*5/2)
	}
	return nil
}

func (m *Manager) awaitFirstImages(ctx context.Context) error {
	m.mu.Lock()
	defer m.unlock()
	if !m.cfg.linear() {
		return nil
	}
	return m.withMediaTurn(ctx, func() error {
		err := m.checkpointNow(ctx)
		for _, q := range m.queueList() {
			if err == nil && q.atCut != nil && q.image == nil && q.damage == nil {
				err = m.takeImage(&imageWriter{m: m, ctx: ctx, piece: m.logSpace.piece}, q, q.atCut)
			}
		}
		return err
	})
}

// replaceLog runs after the last checkpoint, with the locks still held.
func (m *Manager) replaceLog(to *Config) error {
	manifest := m.store.Published()
	_, _ = rand.Read(manifest.StoreID[:]) // never fails
	cfg := to.log(manifest.StoreID)
	if filepath.Clean(to.LogDir) == filepath.Clean(m.cfg.LogDir) {
		cfg.Dir = to.stagedLog()
		if err := vfs.RemoveAll(to.FS, cfg.Dir); err != nil {
			return err
		}
	}
	// Numbers go on, so that an archive never has two extents of one name.
	cfg.FirstExtent = (manifest.Resume.Pos.Extent() + 3) &^ 1
	var err error
	if manifest.Resume, err = wal.Create(cfg); err != nil {
		return err
	}
	cut := *manifest.Cut
	cut.Open = nil
	manifest.Cut, manifest.Log, manifest.Media = &cut, to.shape(), media.Catalog{}
	return m.store.Publish(manifest, survivesStop)
}

// finishMigration puts a staged log in place if the manifest names it.
func (m *Manager) finishMigration(manifest *checkpoint.Manifest) error {
	fsys, dir := m.cfg.FS, filepath.Clean(m.cfg.LogDir)
	if !holdsLog(fsys, m.cfg.stagedLog(), manifest.StoreID) {
		return nil
	}
	// Both copies must name the new log before the old one goes.
	if err := m.store.Publish(*manifest, survivesStop); err != nil {
		return err
	}
	aside := dir + replacedSuffix + "-before-" + strings.TrimSuffix(wal.ExtentName(manifest.Resume.Pos.Extent()), ".LOG")
	if err := fsys.Rename(dir, aside); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := fsys.SyncDir(filepath.Dir(dir)); err != nil {
		return err
	}
	if err := fsys.Rename(m.cfg.stagedLog(), dir); err != nil {
		return err
	}
	if err := fsys.SyncDir(filepath.Dir(dir)); err != nil {
		return err
	}
	m.replacedLog = aside
	return nil
}
