package home

import (
	"errors"
	"fmt"
	"path/filepath"
	"sync"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/storage/vfs"
)

// unfinishedName is what qm.ini is called until Build has ended.
const unfinishedName = "qm.ini.restoring"

func (h Home) unfinished(name string) string { return filepath.Join(h.DataDir(name), unfinishedName) }

func unfinishedAdvice(name string) string {
	return fmt.Sprintf("its restore is under way or was interrupted; repeat the restore, or discard it with \"keelq delete %s\"", name)
}

// Build makes the queue manager that Parse has described, out of files that fill
// writes to its folders. It exists only once fill has succeeded. After a power cut
// Build may be repeated, and Create refuses the name.
func (q *QMgr) Build(fill func() error) error {
	h := q.home
	unlock, err := q.beginBuild()
	if err != nil {
		return err
	}
	defer unlock()
	if err = fill(); err == nil {
		if err = h.FS.Rename(h.unfinished(q.Name), q.IniPath); err == nil {
			return h.FS.SyncDir(q.DataDir)
		}
	}
	unlock()
	_ = h.Delete(q.Name) // failing that, what is left is marked as unfinished
	return err
}

func (q *QMgr) beginBuild() (unlock func(), err error) {
	h := q.home
	homeLock, err := h.lock()
	if err != nil {
		return nil, err
	}
	defer homeLock.Close()
	if vfs.Exists(h.FS, h.unfinished(q.Name)) && !vfs.Exists(h.FS, q.IniPath) {
		if err := h.delete(q.Name); errors.Is(err, vfs.ErrLocked) {
			return nil, reason.ObjectInUse.Errorf("another command is restoring %s; wait for it to end", q.Name)
		} else if err != nil {
			return nil, err
		}
	}
	if err := h.makeWay(q); err != nil {
		return nil, err
	}
	if err := vfs.MkdirAll(h.FS, q.DataDir); err != nil {
		return nil, err
	}
	lock, err := h.FS.Lock(filepath.Join(q.DataDir, engine.LockFile))
	if err != nil {
		return nil, err
	}
	unlock = sync.OnceFunc(func() { _ = lock.Close() }) // nothing was written to it
	if err := vfs.WriteFileAtomic(h.FS, h.unfinished(q.Name), q.File.Bytes()); err != nil {
		unlock()
		return nil, err
	}
	return unlock, nil
}
