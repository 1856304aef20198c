package wal

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strconv"
	"strings"

	"github.com/keelq/keelq/internal/storage/vfs"
)

const (
	// draftName is an extent that is being filled with zeros.
	draftName = "extent.tmp"

	// fillSyncBytes bounds what a commit's sync may have to wait behind while
	// an extent is made.
	fillSyncBytes = 4 << 20
)

var zeros [256 << 10]byte

// ExtentName is the file name of extent n.
func ExtentName(n uint64) string { return fileName('S', n) }

// ParseExtentName is the inverse of ExtentName.
func ParseExtentName(name string) (n uint64, ok bool) { return parseFileName('S', name) }

func reuseName(n uint64) string { return fileName('R', n) }

func fileName(letter byte, n uint64) string { return fmt.Sprintf("%c%07d.LOG", letter, n) }

func parseFileName(letter byte, name string) (uint64, bool) {
	digits := strings.TrimSuffix(strings.TrimPrefix(name, string(rune(letter))), ".LOG")
	n, err := strconv.ParseUint(digits, 10, 64)
	return n, err == nil && n <= lastExtent && name == fileName(letter, n)
}

// inventory is the log's files.
type inventory struct {
	extents    []uint64 // S files, ascending; without a gap from the current one on
	reusable   []uint64 // R files
	surplus    []uint64 // S files past the window, ascending, that wait to be removed
	inHand     int      // 1 while a file that is in none of those is being freed, or made ready again
	draft      bool     // an unfinished extent may be lying about
	freedBelow uint64   // extents below this were released since Start
}

// nextExtent is the number of the next extent to be made.
func (v *inventory) nextExtent() uint64 { return v.extents[len(v.extents)-1] + 1 }

func (v *inventory) has(n uint64) bool {
	_, ok := slices.BinarySearch(v.extents, n)
	return ok
}

// list ignores files that are not the log's own.
func (c *Config) list() (inventory, error) {
	var found inventory
	entries, err := c.FS.List(c.Dir)
	if err != nil {
		return found, fmt.Errorf("list the recovery log: %w", err)
	}
	for _, e := range entries {
		if n, ok := ParseExtentName(e.Name); ok {
			found.extents = append(found.extents, n)
		} else if n, ok := parseFileName('R', e.Name); ok {
			found.reusable = append(found.reusable, n)
		} else if e.Name == draftName {
			found.draft = true
		}
	}
	slices.Sort(found.extents) // names of eight digits sort too early
	if c.TwoFiles {
		found.reusable = nil
		found.extents, err = c.numberTwoFiles()
	}
	return found, err
}

// extentFile is an open extent whose header has been verified.
type extentFile struct {
	vfs.File
	number  uint64
	seed    uint32
	version uint32 // 0 if the header is damaged
}

// openExtent opens extent n with open, which is FS.Open or FS.OpenRead.
func (c *Config) openExtent(n uint64, open func(string) (vfs.File, error)) (extentFile, error) {
	f, err := c.openAsItIs(n, open)
	if errors.Is(err, ErrDamaged) && c.heal(n) {
		f, err = c.openAsItIs(n, open)
	}
	return f, err
}

func (c *Config) openAsItIs(n uint64, open func(string) (vfs.File, error)) (extentFile, error) {
	f, err := open(c.extentPath(n))
	if errors.Is(err, fs.ErrNotExist) {
		return extentFile{}, c.missing(n)
	} else if err != nil {
		return extentFile{}, fmt.Errorf("open log extent: %w", err)
	}
	extent := extentFile{File: f, number: n}
	if err = c.verifyExtent(&extent); err != nil && c.inspection.isTolerant() {
		extent.seed, err = c.deriveSeed(f, n, err)
	}
	if err != nil {
		f.Close()
		return extentFile{}, err
	}
	return extent, nil
}

// verifyExtent checks the header and the length, and fills in the rest of f.
func (c *Config) verifyExtent(f *extentFile) error {
	n := f.number
	start := makePos(n, 0)
	page := make([]byte, pageSize)
	if err := c.read(f, page, start); err != nil {
		return err
	}
	h, seed, ok := decodeExtentHeader(page)
	switch {
	case !ok:
		return c.damage(start, "the extent's header is not valid")
	case h.version > FormatVersion:
		return fmt.Errorf("%w: %s has version %d, and this keelq reads up to %d; run the release that wrote it, or a later one",
			ErrNewerFormat, c.shownExtent(n), h.version, FormatVersion)
	case h.storeID != c.StoreID:
		return &DamageError{Path: c.shownExtent(n), remedy: remedyPath,
			Problem: fmt.Sprintf("the extent belongs to another queue manager (store %x, not %x)", h.storeID, c.StoreID)}
	case int(h.pages) != c.ExtentPages:
		return fmt.Errorf("LogFilePages is %d, but %s was made with %d; set it back to %[3]d, since the size of a log's extents is fixed when it is created",
			c.ExtentPages, c.shownExtent(n), h.pages)
	case h.number != n:
		return c.damage(start, "the file holds extent %s", ExtentName(h.number))
	}
	size, err := f.Size()
	if err != nil {
		return fmt.Errorf("measure log extent: %w", err)
	}
	if size < c.extentSize() {
		return c.damage(makePos(n, size), "the file ends here, but should have %d bytes", c.extentSize())
	}
	f.seed, f.version = seed, h.version
	return nil
}

// checkOwnership refuses an extent of another store, format or size. Other
// damage passes: a power cut while an extent is reused leaves a bad header in a
// file that nothing needs.
func (c *Config) checkOwnership(n uint64) error {
	f, err := c.openExtent(n, c.FS.OpenRead)
	if err == nil {
		return f.Close()
	}
	if damage, ok := errors.AsType[*DamageError](err); ok && damage.remedy != remedyPath {
		return nil
	}
	return err
}

// read fills b from position p of f.
func (c *Config) read(f io.ReaderAt, b []byte, p Pos) error {
	if len(b) == 0 {
		return nil
	}
	n, err := f.ReadAt(b, p.Offset())
	switch {
	case n == len(b):
		return nil
	case errors.Is(err, io.EOF):
		return c.damage(p+Pos(n), "the file ends too early")
	}
	return fmt.Errorf("read the recovery log at %v: %w", p, err)
}

// writeDurably writes b at offset and syncs it.
func writeDurably(f vfs.File, b []byte, offset int64) error {
	if w, ok := f.(DurableWriter); ok {
		return w.WriteDurably(b, offset)
	}
	if _, err := f.WriteAt(b, offset); err != nil {
		return err
	}
	return f.Sync()
}

// stamp makes f extent n. The new salt disowns whatever frames it holds.
func (c *Config) stamp(f vfs.File, n uint64, version uint32) error {
	return writeDurably(f, c.newHeader(n, version), 0)
}

func (c *Config) newHeader(n uint64, version uint32) []byte {
	var salt [8]byte
	_, _ = rand.Read(salt[:]) // never fails
	h := extentHeader{version: version, storeID: c.StoreID, number: n, salt: le.Uint64(salt[:]), pages: uint32(c.ExtentPages)}
	return h.encode()
}

// createExtent makes extent n out of new disk space, unless stop is closed
// first. The folder is still to be synced.
func (c *Config) createExtent(n uint64, version uint32, stop <-chan struct{}) error {
	draft := c.path(draftName)
	f, err := c.FS.Create(draft)
	if err != nil {
		return err
	}
	if err = c.fill(f, stop); err == nil {
		err = c.stamp(f, n, version)
	}
	if err = errors.Join(err, f.Close()); err == nil {
		err = c.FS.Rename(draft, c.extentPath(n))
	}
	if err != nil {
		_ = c.FS.Remove(draft) // failing that, the next attempt or start takes it
	}
	return err
}

// fill really writes the zeros: a sync into space that is only allocated must
// also update the filesystem's own journal, and takes far longer.
func (c *Config) fill(f vfs.File, stop <-chan struct{}) error {
	size := c.extentSize()
	if err := f.Allocate(size); err != nil {
		return err
	}
	for offset := int64(0); offset < size; offset += int64(len(zeros)) {
		select {
		case <-stop:
			return ErrNotRunning
		default:
		}
		if offset > 0 && offset%fillSyncBytes == 0 {
			if err := f.Sync(); err != nil {
				return err
			}
		}
		if _, err := f.WriteAt(zeros[:min(int64(len(zeros)), size-offset)], offset); err != nil {
			return err
		}
	}
	return nil
}

// errUnfit means that a file is gone or has the wrong size, and cannot be reused.
var errUnfit = errors.New("not fit for reuse")

// reuseExtent turns the file called name into extent n, taking no new disk
// space. The folder is still to be synced.
func (c *Config) reuseExtent(name string, n uint64, version uint32) error {
	f, err := c.FS.Open(c.path(name))
	if errors.Is(err, fs.ErrNotExist) {
		return errUnfit
	} else if err != nil {
		return err
	}
	size, err := f.Size()
	if err == nil && size != c.extentSize() {
		err = errUnfit
	}
	if err == nil {
		err = c.stamp(f, n, version)
	}
	if err = errors.Join(err, f.Close()); err != nil || c.TwoFiles {
		return err
	}
	return c.FS.Rename(c.path(name), c.extentPath(n))
}

// remove removes a file that may be gone already.
func (c *Config) remove(name string) error {
	if err := c.FS.Remove(c.path(name)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
