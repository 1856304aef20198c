package offline

import (
	"errors"
	"io/fs"
	"slices"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/storage/checkpoint"
	"github.com/keelq/keelq/internal/storage/wal"
)

// inspectLog opens for reading the log that belongs to the manifest, or with a
// nil manifest whichever log is in the first folder.
func inspectLog(cfg engine.Config, m *checkpoint.Manifest, dirs ...string) (*wal.Log, error) {
	c := wal.Config{FS: cfg.FS, Dir: dirs[0], ExtentPages: cfg.LogFilePages, Primaries: 2, BufferPages: max(defaultBufferPages, cfg.LogBufferPages)}
	if cfg.DataDir != "" && dirs[0] == cfg.LogDir {
		c.NotePath = cfg.LogNotePath() // any other folder may well end sooner
		view, err := viewCopies(cfg, m)
		if err != nil {
			return nil, err
		} else if cfg.LogMirrorDir != "" {
			c.FS = view
		}
	}
	if m != nil {
		c.StoreID, c.ExtentPages, c.TwoFiles = m.StoreID, m.Log.ExtentPages, m.Log.Syncpoint
	} else if found, err := wal.Identify(c); err == nil {
		c = found
	} else if !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return wal.Inspect(c, dirs[1:]...)
}

// defaultBufferPages tells the log how far to search past a damaged frame.
const defaultBufferPages = 512

// extentAfter is a number above all that the log has, and above the manifest's.
func extentAfter(log *wal.Log, m *checkpoint.Manifest) uint64 {
	last := m.Resume.Pos.Extent()
	if log != nil {
		for _, n := range log.Extents() {
			last = max(last, n)
		}
	}
	return last + 1
}

// wholeLog is a cursor at the oldest extent that is kept, or that is needed if
// that is older. The log has an extent, and m may be nil.
func wholeLog(log *wal.Log, m *checkpoint.Manifest) wal.Cursor {
	extents := log.Extents()
	if m == nil {
		return wal.Cursor{}.From(extents[0])
	}
	oldest, needed := extents[0], m.Point().From().Extent()
	for _, image := range m.Media.Images {
		if m.Log.Linear && !image.Unused() {
			needed = min(needed, image.From().Extent())
		}
	}
	// A power cut may have caught the oldest extent as it was given a new header for reuse.
	if !m.Log.Linear && oldest < needed && slices.Contains(extents, oldest+1) && !log.Opens(oldest) {
		oldest++
	}
	return m.Resume.From(min(oldest, needed))
}

func noExtents(dir string) Fault {
	return Fault{Path: dir, Problem: "the folder is missing or holds no log extent"}
}
