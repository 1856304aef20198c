package home

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/storage/checkpoint"
	"github.com/keelq/keelq/internal/storage/mirror"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/wal"
)

// tombstoneName is what qm.ini is called while its queue manager is deleted.
const tombstoneName = "qm.ini.deleting"

var extentName = regexp.MustCompile(`^([SR]\d{7,}\.LOG|recoverylog[12]\.bin)$`)

func (h Home) tombstone(name string) string { return filepath.Join(h.DataDir(name), tombstoneName) }

// Delete removes a queue manager with its messages and its log. If it is
// running, the error matches vfs.ErrLocked. An interrupted Delete leaves it whole
// or gone, and repeating it frees the rest of the space.
func (h Home) Delete(name string) error {
	if err := CheckName(name); err != nil {
		return err
	}
	if !vfs.Exists(h.FS, h.DataDir(name)) {
		names, _ := h.List() // only to suggest one
		return h.notFound(name, names)
	}
	lock, err := h.lock()
	if err != nil {
		return err
	}
	defer lock.Close()
	return h.delete(name)
}

// delete syncs each step before the next:
//
//  1. qm.ini becomes the tombstone. From here on the queue manager cannot start.
//  2. The log goes, while the tombstone says where it is and the manifest whose.
//  3. The data goes.
//  4. The tombstone goes.
func (h Home) delete(name string) error {
	dataDir := h.DataDir(name)
	var locks []io.Closer
	unlock := func() {
		for _, lock := range locks {
			_ = lock.Close() // nothing was written to it
		}
		locks = nil
	}
	defer unlock()

	logPath, mirrorPath, err := h.logPathsToDelete(name)
	if err != nil {
		return err
	}
	logDir := h.logDir(name, logPath)
	for _, dir := range slices.Compact([]string{dataDir, filepath.Dir(logDir)}) {
		lockPath := filepath.Join(dir, engine.LockFile)
		if dir != dataDir && !vfs.Exists(h.FS, lockPath) {
			continue // keelq never ran there, and leaves no trace now
		}
		lock, err := h.FS.Lock(lockPath)
		if errors.Is(err, vfs.ErrLocked) {
			return reason.ObjectInUse.Errorf("queue manager %s is running, or another one uses %s (%w); stop it first", name, dir, vfs.ErrLocked)
		} else if err == nil {
			locks = append(locks, lock)
		} else if dir == dataDir || mirrorPath == "" {
			return fmt.Errorf("delete queue manager %s: %w", name, err)
		}
	}

	// A mirrored log outlives a disk, so a disk that has failed must not keep it from being deleted.
	var unremoved error
	removeCopy := func(dir string, remove func() error) error {
		_, err := list(h.FS, dir)
		if err == nil || mirrorPath == "" {
			return remove()
		} else if !errors.Is(err, syscall.ENOTDIR) {
			unremoved = errors.Join(unremoved, fmt.Errorf("queue manager %s has been deleted, but the copy of its log in %s is left, and has its messages: %w; remove that folder once its disk works", name, dir, err))
		}
		return nil
	}
	for _, step := range []func() error{
		func() error { return h.bury(name) },
		func() error { return removeCopy(logDir, func() error { return h.removeLog(name, logPath) }) },
		func() error {
			if mirrorPath == "" {
				return nil
			}
			return removeCopy(h.logDir(name, mirrorPath), func() error { return h.removeMirror(name, mirrorPath) })
		},
		func() error { return h.emptyFolder(dataDir, tombstoneName, engine.LockFile) },
		func() error {
			unlock() // Windows does not remove an open file
			h.removeLogFolders(logDir, logPath == "")
			return nil
		},
		func() error { return vfs.RemoveAll(h.FS, dataDir) },
		func() error { return h.FS.SyncDir(filepath.Dir(dataDir)) },
	} {
		if err := step(); err != nil {
			return fmt.Errorf("delete queue manager %s: %w; put that right, then delete it again", name, err)
		}
	}
	return unremoved
}

// logPathsToDelete reads LogPath and LogMirrorPath alone, so that a bad value elsewhere in qm.ini
// does not stand in the way.
func (h Home) logPathsToDelete(name string) (logPath, mirrorPath string, err error) {
	for _, path := range []string{h.iniPath(name), h.unfinished(name), h.tombstone(name)} {
		f, err := readIni(h.FS, path, versionStanza)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return "", "", fmt.Errorf("cannot tell where the log of %s is, to delete it: %w", name, err)
		}
		logPath, mirrorPath = keyNamed("LogPath").inEffect(f).Value, resolve(h.DataDir(name), keyNamed("LogMirrorPath").inEffect(f).Value)
		if logPath == "" && path == h.unfinished(name) {
			break // the original's log may have been put back in the default folder
		}
		return resolve(h.DataDir(name), logPath), mirrorPath, nil
	}
	// With qm.ini lost, the default folder may not be this queue manager's:
	// naming it has it treated like any LogPath.
	return h.defaultLogPath(name), mirrorPath, nil
}

func (h Home) bury(name string) error {
	for _, path := range []string{h.unfinished(name), h.iniPath(name)} {
		if err := h.FS.Rename(path, h.tombstone(name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	if err := h.FS.SyncDir(h.DataDir(name)); err != nil {
		return err
	}
	// An unreadable mqs.ini is left for the operator.
	if current, err := h.DefaultName(); err == nil && current == name {
		// Deleting must work on a full disk, and Choose ignores a stale name.
		if err := h.writeDefault(""); !errors.Is(err, vfs.ErrNoSpace) {
			return err
		}
	}
	return nil
}

// removeLog empties the default folder. A LogPath may have been copied from
// another queue manager's qm.ini, so there it removes only the extents that
// carry this one's store id.
func (h Home) removeLog(name, logPath string) error {
	if logPath == "" {
		return errors.Join(h.emptyFolder(h.logDir(name, "")), h.removeMigratedLogs(name))
	}
	manifest, _ := checkpoint.Inspect(h.FS, h.DataDir(name), nil)
	if manifest == nil {
		return nil // nothing can be shown to be ours
	}
	for _, dir := range []string{h.logDir(name, logPath), h.logDir(name, "")} {
		if err := h.removeExtents(dir, manifest.StoreID); err != nil {
			return err
		}
	}
	return nil
}

// removeMirror passes over a folder that another queue manager is using.
func (h Home) removeMirror(name, mirrorPath string) error {
	manifest, _ := checkpoint.Inspect(h.FS, h.DataDir(name), nil)
	dir := h.logDir(name, mirrorPath)
	if manifest == nil || !vfs.Exists(h.FS, dir) {
		return nil
	}
	lock, err := h.FS.Lock(filepath.Join(mirrorPath, engine.LockFile))
	if errors.Is(err, vfs.ErrLocked) {
		return nil
	} else if err == nil {
		_ = lock.Close() // nothing was written to it
	}
	if err := h.removeExtents(dir, manifest.StoreID); err != nil {
		return err
	}
	h.removeLogFolders(dir, false)
	return nil
}

// removeMigratedLogs removes what migrations have left beside the default folder.
func (h Home) removeMigratedLogs(name string) error {
	root := h.defaultLogPath(name)
	folders, err := list(h.FS, root)
	for _, folder := range folders {
		if err == nil && (folder.Name == "active.new" || strings.HasPrefix(folder.Name, "active.replaced-")) {
			err = vfs.RemoveAll(h.FS, filepath.Join(root, folder.Name))
		}
	}
	return err
}

func (h Home) removeExtents(dir string, storeID [16]byte) error {
	return h.removeFrom(dir, func(file vfs.Info) (bool, error) {
		if file.IsDir || !wal.IsOwn(file.Name) && file.Name != mirror.RecordFile {
			return false, nil
		}
		return h.isExtentOf(filepath.Join(dir, file.Name), storeID)
	})
}

// isExtentOf reads the magic and the store id of an extent's header or a mirror's record, as drawn
// in docs/internals/format-log.md.
func (h Home) isExtentOf(path string, storeID [16]byte) (bool, error) {
	f, err := h.FS.OpenRead(path)
	if err != nil {
		return false, err
	}
	defer f.Close()
	var head [32]byte
	if _, err := f.ReadAt(head[:], 0); err != nil && !errors.Is(err, io.EOF) {
		return false, err
	}
	return (string(head[:8]) == "KEELQLOG" || string(head[:8]) == "KEELQMIR") && bytes.Equal(head[16:], storeID[:]), nil
}

// removeLogFolders tidies up. What stays takes no space and blocks nothing.
func (h Home) removeLogFolders(logDir string, isDefault bool) {
	root := filepath.Dir(logDir)
	if files, err := list(h.FS, logDir); err != nil || len(files) > 0 || !vfs.Exists(h.FS, filepath.Join(root, engine.LockFile)) {
		return
	}
	_ = h.FS.Remove(logDir)
	_ = h.FS.Remove(filepath.Join(root, engine.LockFile))
	if isDefault {
		_ = h.FS.Remove(root)
	}
}

// emptyFolder durably removes all that is in dir, except the names to keep.
func (h Home) emptyFolder(dir string, keep ...string) error {
	return h.removeFrom(dir, func(file vfs.Info) (bool, error) { return !slices.Contains(keep, file.Name), nil })
}

// removeFrom durably removes what is chosen of the contents of dir, which may be missing.
func (h Home) removeFrom(dir string, choose func(vfs.Info) (bool, error)) error {
	files, err := h.FS.List(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	for _, file := range files {
		chosen, err := choose(file)
		if chosen {
			err = vfs.RemoveAll(h.FS, filepath.Join(dir, file.Name))
		}
		if err != nil {
			return err
		}
	}
	return h.FS.SyncDir(dir)
}
