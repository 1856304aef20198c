// Package archive keeps the archive of a group. Members' logs differ in all but their committed
// entries, so it is no copy of one: it is a log of its own, with each of those entries once.
//
//	S0000004.LOG          complete
//	active/S0000005.LOG   the last, whose length says how far it is whole
//	writers/000000007-…-b the folder of the member that writes it now
//
// Readers take it for any other archive. It may go on from one that a standalone queue manager has copied.
package archive

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"path/filepath"

	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/replay"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/wal"
)

const (
	activeFolder  = "active"
	writersFolder = "writers"
	// searchPages tells the log how far to search past a damaged frame.
	searchPages = 512
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// IDOf identifies an entry.
func IDOf(rec *wal.Record) record.EntryID {
	return record.EntryID{Index: rec.Index, Term: rec.Term, Sum: crc32.Checksum(rec.Payload, castagnoli)}
}

// Folder is an archive's, which need not exist yet.
type Folder struct {
	FS  vfs.FS
	Dir string
}

func (f Folder) completePath(n uint64) string { return filepath.Join(f.Dir, wal.ExtentName(n)) }

func (f Folder) activePath(n uint64) string {
	return filepath.Join(f.Dir, activeFolder, wal.ExtentName(n))
}

// HasHadWriter is false for a folder to which only whole extents of a log have been copied.
func (f Folder) HasHadWriter() bool { return vfs.Exists(f.FS, filepath.Join(f.Dir, writersFolder)) }

// list takes a missing folder for an empty one.
func (f Folder) list(below string) ([]vfs.Info, error) {
	files, err := f.FS.List(filepath.Join(f.Dir, below))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return files, err
}

// lastFile is the extent that an archive ends with. Its path is empty if there is none.
type lastFile struct {
	path   string
	number uint64
	length int64
}

// findLast prefers a complete extent to a copy of it that has been left behind.
func (f Folder) findLast() (last lastFile, err error) {
	for _, below := range [...]string{activeFolder, ""} {
		files, err := f.list(below)
		if err != nil {
			return last, err
		}
		for _, file := range files {
			if n, ok := wal.ParseExtentName(file.Name); ok && n >= last.number {
				last = lastFile{filepath.Join(f.Dir, below, file.Name), n, file.Size}
			}
		}
	}
	return last, nil
}

// RemovePartial removes the last extent if that is an incomplete copy of one in logDir.
func (f Folder) RemovePartial(logDir string) error {
	last, err := f.findLast()
	if err != nil || last.path != f.activePath(last.number) {
		return err
	}
	original, err := f.FS.OpenRead(filepath.Join(logDir, wal.ExtentName(last.number)))
	if err != nil {
		return err
	}
	defer original.Close()
	if isItself, err := original.HasName(last.path); err != nil || isItself { // LogArchivePath may be the LogPath
		return err
	}
	if err := f.FS.Remove(last.path); err != nil {
		return err
	}
	return f.FS.SyncDir(filepath.Dir(last.path))
}

// Tail is how an archive ends. The zero value is that of an empty one.
type Tail struct {
	record.ArchiveState
	// Noted is false if only a standalone queue manager's extents are there.
	Noted bool
	// Damage is in the last extent, and the Tail is as of the place before it.
	Damage error

	cfg  wal.Config
	file lastFile
	next wal.Cursor
}

// StoreID is in the header of each extent. It is zero if there is none.
func (t *Tail) StoreID() [16]byte { return t.cfg.StoreID }

// Config says how to read the archive.
func (t *Tail) Config() wal.Config { return t.cfg }

// LastExtent is the one that the archive ends with.
func (t *Tail) LastExtent() uint64 { return t.file.number }

// Empty reports whether there is no extent.
func (t *Tail) Empty() bool { return t.file.path == "" }

// Open returns the archive as a log that can be read, which is nil if it is Empty.
func (f Folder) Open() (*wal.Log, Tail, error) {
	last, err := f.findLast()
	if err != nil || last.path == "" {
		return nil, Tail{}, err
	}
	t := Tail{file: last}
	if t.cfg, err = f.describe(last); err != nil {
		return nil, t, err
	}
	log, err := wal.Inspect(t.cfg, filepath.Join(f.Dir, activeFolder))
	if err != nil {
		return nil, t, err
	}
	if err := t.read(log); err != nil {
		return nil, t, errors.Join(err, log.Close())
	}
	return log, t, nil
}

// Describe says how to read the archive. Its StoreID is zero if there is no extent.
func (f Folder) Describe() (wal.Config, error) {
	last, err := f.findLast()
	if err != nil || last.path == "" {
		return wal.Config{}, err
	}
	return f.describe(last)
}

func (f Folder) describe(last lastFile) (wal.Config, error) {
	cfg, err := wal.Identify(wal.Config{FS: f.FS, Dir: filepath.Dir(last.path), Primaries: 2, BufferPages: searchPages})
	if cfg.Dir = f.Dir; errors.Is(err, fs.ErrNotExist) {
		err = badHeader(last.path)
	}
	return cfg, err
}

// OpenIfWritten is Open for a folder that may hold any log, or any archive. It returns no log unless members have written it.
func (f Folder) OpenIfWritten() (*wal.Log, Tail, error) {
	log, t, err := f.Open()
	if err != nil && !f.HasHadWriter() {
		return nil, Tail{}, nil // whoever reads it meets that again
	} else if log != nil && !t.Noted {
		return nil, Tail{}, log.Close()
	}
	return log, t, err
}

func badHeader(path string) error {
	return fmt.Errorf("%s is cut short or has no valid header; move it out of the archive", path)
}

func (t *Tail) extentSize() int64 { return int64(t.cfg.ExtentPages) * vfs.PageSize }

// read goes back from the last extent until it has met a note, or else an entry. A writer
// puts a note before the first entry of each extent.
func (t *Tail) read(log *wal.Log) error {
	last := t.file.number
	if t.file.path = log.Path(last); !log.Opens(last) {
		return badHeader(t.file.path)
	}
	end := wal.CopyEnd(last, t.extentSize(), t.file.length)
	for n := last; ; n-- {
		next, err := log.ScanCopy(n, end, t.take)
		if err != nil && !errors.Is(err, wal.ErrDamaged) {
			return err
		} else if n == last {
			t.next, t.Damage = next, err
		} else if err != nil && next.Pos != t.next.Pos {
			return err
		}
		if t.Noted || t.Last.Index != 0 || !log.Has(n-1) {
			break
		}
	}
	if !t.Noted {
		t.Owners = [][16]byte{t.cfg.StoreID}
	}
	return nil
}

func (t *Tail) take(rec wal.Record) (err error) {
	if rec.Index != 0 {
		t.Last = IDOf(&rec)
	} else if record.Type(rec.Type) == record.ArchiveNote {
		t.ArchiveState, err = record.ReadArchiveState(rec.Payload)
		t.Noted = true
	}
	return err
}

func (f Folder) tail() (Tail, error) {
	log, t, err := f.Open()
	if log != nil {
		_ = log.Close() // it was only read
	}
	return t, err
}

// Read passes fn the entries above after and up to through that the archive has, in order.
// An archive that is not of that owner has none.
func (f Folder) Read(owner [16]byte, after, through uint64, fn func(*wal.Record) error) error {
	log, t, err := f.Open()
	if log == nil {
		return err
	}
	defer log.Close()
	if t.IsOf(owner) {
		err = replay.Entries(log, log.Extents(), replay.Span{After: after, Through: min(through, t.Last.Index)}, fn, func(*wal.DamageError) {}) // fn sees what is missing
	}
	return err
}
