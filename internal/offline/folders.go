package offline

import (
	"errors"
	"path/filepath"

	"github.com/keelq/keelq/internal/qmgr"
	"github.com/keelq/keelq/internal/vfs"
)

// activeFolder is where a LogPath has its extents, and an archive the one being written.
const activeFolder = "active"

// withActive is dir, and its folder active if it has one.
func withActive(fsys vfs.FS, dir string) []string {
	if active := filepath.Join(dir, activeFolder); exists(fsys, active) {
		return []string{dir, active}
	}
	return []string{dir}
}

// isInUse reports whether a queue manager has the log in that folder of extents open.
func isInUse(fsys vfs.FS, logDir string) bool {
	path := filepath.Join(filepath.Dir(logDir), qmgr.LockFile)
	if filepath.Base(logDir) != activeFolder || !exists(fsys, path) {
		return false
	}
	l, err := fsys.Lock(path)
	if err == nil {
		_ = l.Close() // nothing was written to it
	}
	return errors.Is(err, vfs.ErrLocked)
}
