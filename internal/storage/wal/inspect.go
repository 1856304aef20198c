package wal

import (
	"errors"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/keelq/keelq/internal/storage/vfs"
)

// inspection is how a log that is only read differs from one that is run.
type inspection struct {
	folders map[string]string // by file name
	// tolerant opens an extent that is short or has a bad header, for the frames that it still has.
	tolerant bool
}

func (i *inspection) folderOf(name, otherwise string) string {
	if i != nil && i.folders[name] != "" {
		return i.folders[name]
	}
	return otherwise
}

func (i *inspection) isTolerant() bool { return i != nil && i.tolerant }

// Inspect opens the extents in cfg.Dir, and in more folders such as archives, as
// one log that can be read but not started. Of two copies of an extent it takes
// the one that can be read further. It finds no fault before reading, so there
// may be no extent at all. It is for one goroutine.
func Inspect(cfg Config, more ...string) (*Log, error) {
	if err := cfg.check(); err != nil {
		return nil, err
	}
	chosen := map[uint64]Config{}
	for _, dir := range append([]string{cfg.Dir}, more...) {
		here := cfg
		here.Dir = dir
		found, err := here.list()
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		for _, n := range found.extents {
			if rival, ok := chosen[n]; !ok || here.reach(n) > rival.reach(n) {
				chosen[n] = here
			}
		}
	}
	cfg.inspection = &inspection{folders: map[string]string{}}
	var extents []uint64
	for n, here := range chosen {
		cfg.inspection.folders[filepath.Base(here.extentPath(n))] = here.Dir
		extents = append(extents, n)
	}
	slices.Sort(extents)
	l := readOnly(cfg, extents)
	l.noted = cfg.readNote()
	return l, nil
}

func readOnly(cfg Config, extents []uint64) *Log {
	return &Log{cfg: cfg, inventory: inventory{extents: extents}, committed: AllCommitted, holds: newHolds()}
}

// reach is where the unbroken frames of this copy of extent n end.
func (c *Config) reach(n uint64) Pos {
	l := readOnly(*c, []uint64{n})
	defer l.Close()
	w := walker{log: l, at: Cursor{Pos: ExtentStart(n)}, records: assembler{cfg: c, deliver: func(Record) error { return nil }}}
	defer w.close()
	_ = w.walk(ExtentStart(n + 1)) // a fault is met again if this copy is the one that is read
	return w.at.Pos
}

// CopyLength is the length of a growing copy of an extent that is whole up to that offset. Many
// frames are added at once, so beyond it a later one vouches for no earlier.
func CopyLength(extentSize, whole int64) int64 { return extentSize + whole }

// SettledLength is how much of a copy of that length no unfinished addition has touched.
func SettledLength(extentSize, length int64) int64 {
	if length > extentSize {
		return length - extentSize
	}
	return length
}

// copiedUpTo is how far the extent that has just been read is whole, if it is a growing copy.
func (w *walker) copiedUpTo() (offset int64, isCopy bool) {
	cfg := &w.log.cfg
	if cfg.inspection == nil {
		return 0, false
	}
	length, err := w.extent.Size()
	return SettledLength(cfg.extentSize(), length), err == nil && length > cfg.extentSize()
}

// Extents lists the extents that an inspected log has, ascending.
func (l *Log) Extents() []uint64 { return l.extents }

// IgnoreOtherStores leaves out the extents of other logs, such as those that an
// archive has received since a migration.
func (l *Log) IgnoreOtherStores() {
	l.extents = slices.DeleteFunc(l.extents, func(n uint64) bool {
		damage, ok := errors.AsType[*DamageError](l.cfg.checkOwnership(n))
		return ok && damage.remedy == remedyPath
	})
}

// Path is where extent n is, or should be.
func (l *Log) Path(n uint64) string { return l.cfg.shownExtent(n) }

// Opens reports whether extent n is there, with its whole length and a sound header.
func (l *Log) Opens(n uint64) bool {
	r, err := l.acquire(n)
	l.release(r)
	return err == nil
}

// From returns a cursor at the start of extent n, which knows as much as c of
// how far the log was durable.
func (c Cursor) From(n uint64) Cursor { return Cursor{Pos: ExtentStart(n), proven: c.proven} }

// deriveSeed finds the seed of a damaged extent from its first frame, by running
// the checksum of that frame's header backwards. It returns fault if the extent is
// another store's, or if the body's checksum does not confirm the seed.
func (c *Config) deriveSeed(f vfs.File, n uint64, fault error) (uint32, error) {
	if damage, ok := errors.AsType[*DamageError](fault); !ok || damage.remedy == remedyPath {
		return 0, fault
	}
	p := ExtentStart(n)
	head := make([]byte, frameHeaderSize)
	if c.read(f, head, p) != nil {
		return 0, fault
	}
	seed := undoChecksum(le.Uint32(head), head[4:])
	h, ok := decodeFrameHeader(head, p, seed, c.extentSize())
	if !ok {
		return 0, fault
	}
	body := make([]byte, h.size()-frameHeaderSize)
	if c.read(f, body, p+frameHeaderSize) != nil || checksum(seed, body) != h.bodySum {
		return 0, fault
	}
	return seed, nil
}

// undoChecksum returns the seed for which checksum(seed, b) is sum. Each step can
// be undone because no two entries of the table have the same high byte.
func undoChecksum(sum uint32, b []byte) uint32 {
	sum = ^sum
	for _, c := range slices.Backward(b) {
		i := slices.IndexFunc(castagnoli[:], func(entry uint32) bool { return entry>>24 == sum>>24 })
		sum = (sum^castagnoli[i])<<8 | uint32(byte(i)^c)
	}
	return ^sum
}
