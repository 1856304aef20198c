package history

import (
	"path/filepath"

	"github.com/keelq/keelq/internal/storage/wal"
)

// IndexFolder holds the indexes of extents: in an archive its own, and in a data folder those of the log.
const IndexFolder = "index"

// Archive opens the archive in cfg.Dir as a source, which the caller must close. It leaves
// out the extents of other logs than cfg's.
func Archive(cfg wal.Config) (Source, error) {
	cfg = wal.Config{FS: cfg.FS, Dir: cfg.Dir, StoreID: cfg.StoreID, TwoFiles: cfg.TwoFiles, ExtentPages: cfg.ExtentPages, BufferPages: cfg.BufferPages, Primaries: 2}
	log, err := wal.Inspect(cfg, filepath.Join(cfg.Dir, "active"))
	if err != nil {
		return Source{}, err
	}
	others := log.Others()
	if others != nil {
		log.IgnoreOtherStores()
	}
	return Source{Log: log, IndexDir: filepath.Join(cfg.Dir, IndexFolder), Others: others}, nil
}

// Close is for a source that is not Running.
func (s Source) Close() {
	if !s.Running {
		_ = s.Log.Close() // it was only read
	}
}
