package offline

import (
	"errors"
	"path/filepath"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/wal"
)

// activeFolder is where a LogPath has its extents, and an archive the one being written.
const activeFolder = "active"

// withActive is dir, and its folder active if it has one.
func withActive(fsys vfs.FS, dir string) []string {
	if active := filepath.Join(dir, activeFolder); vfs.Exists(fsys, active) {
		return []string{dir, active}
	}
	return []string{dir}
}

// withoutActive is the folder that dir is the folder active of, or else dir.
func withoutActive(dir string) string {
	if filepath.Base(dir) == activeFolder {
		return filepath.Dir(dir)
	}
	return dir
}

// hasExtents looks in dir and in its folder active. One that cannot be listed has none.
func hasExtents(fsys vfs.FS, dir string) bool {
	for _, d := range withActive(fsys, dir) {
		files, _ := fsys.List(d)
		for _, file := range files {
			if _, ok := wal.ParseExtentName(file.Name); ok {
				return true
			}
		}
	}
	return false
}

// isInUse reports whether a queue manager has the log in that folder of extents open.
func isInUse(fsys vfs.FS, logDir string) bool {
	path := filepath.Join(filepath.Dir(logDir), engine.LockFile)
	if filepath.Base(logDir) != activeFolder || !vfs.Exists(fsys, path) {
		return false
	}
	l, err := fsys.Lock(path)
	if err == nil {
		_ = l.Close() // nothing was written to it
	}
	return errors.Is(err, vfs.ErrLocked)
}
