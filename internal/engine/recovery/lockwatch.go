package recovery

import (
	"errors"
	"fmt"
	"io"
	"path/filepath"

	"github.com/keelq/keelq/internal/engine/config"
	"github.com/keelq/keelq/internal/storage/checkpoint"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/wal"
)

// lockWatch holds the folders' locks, and takes them again if need be: one whose file has
// been deleted keeps nobody out.
type lockWatch struct {
	cfg   *config.Config
	files map[string]vfs.File // by path, open to show whether they still have it
	locks []io.Closer
}

func (w *lockWatch) take() (err error) {
	if w.locks, err = w.cfg.LockFolders(); err != nil {
		return err
	}
	w.files = map[string]vfs.File{}
	for _, dir := range w.cfg.LockedFolders() {
		path := filepath.Join(dir, config.LockFile)
		if f, err := w.cfg.FS.OpenRead(path); err == nil { // or else it is not watched
			w.files[path] = f
		}
	}
	return nil
}

// keep fails only if a folder is no longer that store's. Any other fault waits for the next call.
func (w *lockWatch) keep(storeID [16]byte) error {
	fsys := w.cfg.FS
	for path, f := range w.files {
		if named, err := f.HasName(path); named || err != nil {
			continue
		}
		var lock io.Closer
		err := vfs.MkdirAll(fsys, filepath.Dir(path))
		if w.holdAnotherStore(storeID) {
			err = vfs.ErrLocked
		} else if err == nil {
			lock, err = fsys.Lock(path)
		}
		if errors.Is(err, vfs.ErrLocked) {
			return fmt.Errorf("%s has been deleted or replaced, and that folder now belongs to another process or queue manager", path)
		} else if err != nil {
			continue
		}
		if again, err := fsys.OpenRead(path); err != nil {
			_ = lock.Close() // or the next call would take it for another's
		} else {
			_ = f.Close() // it was never read or written
			w.files[path], w.locks = again, append(w.locks, lock)
		}
	}
	return nil
}

func (w *lockWatch) holdAnotherStore(storeID [16]byte) bool {
	if m, _ := checkpoint.Stored(w.cfg.FS, w.cfg.DataDir); m != nil && m.StoreID != storeID {
		return true
	}
	log, err := wal.Identify(wal.Config{FS: w.cfg.FS, Dir: w.cfg.LogDir})
	return err == nil && log.StoreID != storeID
}

func (w *lockWatch) close() (err error) {
	for _, f := range w.files {
		_ = f.Close() // it was never read or written
	}
	for _, lock := range w.locks {
		err = errors.Join(err, lock.Close())
	}
	return err
}
