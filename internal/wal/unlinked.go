package wal

import (
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/keelq/keelq/internal/vfs"
)

// nameCheckInterval bounds how long writes are confirmed without a look at the
// extent's name. A log that is not busy looks at each write.
const nameCheckInterval = 10 * time.Millisecond

// keepNamed puts the current extent back if someone has deleted it. The open
// descriptor hides that, and is the only way left to what has been confirmed.
func (w *writer) keepNamed() error {
	cfg := &w.log.cfg
	path := cfg.extentPath(w.extent.number)
	if _, err := cfg.FS.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	draft := path + vfs.TempSuffix
	f, err := cfg.FS.Create(draft)
	if err == nil {
		if err = w.copyExtent(f); err == nil {
			err = cfg.FS.Rename(draft, path)
		}
		w.extent.Close()
		w.extent.File = f
	}
	if err == nil {
		err = cfg.FS.SyncDir(cfg.Dir)
	}
	if err != nil {
		return fmt.Errorf("%s has been deleted, and could not be put back: %w", path, err)
	}
	w.log.forgetReader(w.extent.number)
	if w.log.hooks.Restored != nil {
		w.log.hooks.Restored(path)
	}
	return nil
}

func (w *writer) copyExtent(to vfs.File) error {
	cfg := &w.log.cfg
	chunk := make([]byte, len(zeros))
	for offset := int64(0); offset < cfg.extentSize(); offset += int64(len(chunk)) {
		b := chunk[:min(int64(len(chunk)), cfg.extentSize()-offset)]
		if err := cfg.read(w.extent, b, makePos(w.extent.number, offset)); err != nil {
			return err
		}
		if _, err := to.WriteAt(b, offset); err != nil {
			return err
		}
	}
	return to.Sync()
}
