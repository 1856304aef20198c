package recovery

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"time"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/engine/config"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/wal"
)

// archiveFolder writes to LogArchivePath, and never replaces a different file there.
//
//	S0000004.LOG          complete, and named only once it is synced and has been read back
//	active/S0000005.LOG   the current extent so far, with a hole up to its full length
//
// The log never rewrites a page, so neither does the second kind. Its length shows how far it
// is whole, so that neither is a torn addition taken for damage, nor damage for its end.
type archiveFolder struct {
	cfg    *config.Config
	report func(errlog.Entry)
	copied wal.Pos // of the current extent, since the start
}

const copyChunk = 1 << 20

func (f *archiveFolder) activePath(n uint64) string {
	return filepath.Join(f.cfg.LogArchivePath, "active", wal.ExtentName(n))
}

func (f *archiveFolder) openSource(n uint64) (vfs.File, error) {
	path := filepath.Join(f.cfg.LogDir, wal.ExtentName(n))
	if copies, ok := f.cfg.FS.(wal.Copies); ok {
		copies.Heal(path) // its bytes are copied unread
	}
	return f.cfg.FS.OpenRead(path)
}

func foreignCopy(path string, offset int64) error {
	return fmt.Errorf("%s differs from the extent, from offset %d; if that file belongs to another queue manager, give each its own LogArchivePath", path, offset)
}

// addComplete calls verify unless the extent has been copied before.
func (f *archiveFolder) addComplete(ctx context.Context, n uint64, verify func()) error {
	path, size := filepath.Join(f.cfg.LogArchivePath, wal.ExtentName(n)), f.cfg.ExtentSize()
	source, err := f.openSource(n)
	if err != nil {
		return err
	}
	defer source.Close()
	same, err := f.sameUpTo(source, path, size)
	if errors.Is(err, fs.ErrNotExist) {
		verify()
		err = f.create(ctx, source, path, size, false)
	} else if err == nil && same < size {
		err = foreignCopy(path, same)
	} else if err == nil {
		err = f.cfg.FS.SyncDir(f.cfg.LogArchivePath)
	}
	if err != nil {
		return err
	}
	if part := f.activePath(n); !isItself(source, part) && f.addsNothing(source, part) {
		_ = f.cfg.FS.Remove(part) // it only takes space
	}
	return nil
}

// addsNothing is false for a partial copy that has what the extent has lost since.
func (f *archiveFolder) addsNothing(source vfs.File, path string) bool {
	part, err := f.cfg.FS.OpenRead(path)
	if err != nil {
		return false
	}
	defer part.Close()
	length, err := part.Size()
	if err != nil {
		return false
	}
	settled := wal.SettledLength(f.cfg.ExtentSize(), length)
	same, err := firstDifference(source, part, 0, settled)
	return err == nil && isBlank(part, same, settled)
}

func isBlank(f vfs.File, from, to int64) bool {
	chunk := make([]byte, min(copyChunk, to-from))
	for offset := from; offset < to; offset += copyChunk {
		b := chunk[:min(copyChunk, to-offset)]
		if _, err := f.ReadAt(b, offset); err != nil || slices.Max(b) != 0 {
			return false
		}
	}
	return true
}

// isItself is true if LogArchivePath is the LogPath.
func isItself(source vfs.File, path string) bool {
	named, _ := source.HasName(path) // any fault is met again in the copy
	return named
}

// extend brings the copy of the current extent up to end.
func (f *archiveFolder) extend(ctx context.Context, end wal.Pos) error {
	path := f.activePath(end.Extent())
	source, err := f.openSource(end.Extent())
	if err != nil {
		return err
	}
	defer source.Close()
	if isItself(source, path) {
		return nil
	}
	target, err := f.cfg.FS.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		err = f.create(ctx, source, path, end.Offset(), false)
	} else if err == nil {
		err = errors.Join(f.resume(ctx, source, target, path, end), target.Close())
	}
	if err == nil {
		f.copied = end
	}
	return err
}

// resume adds to an existing copy, after comparing it with the log if it is from before the start.
// One that has what the log lacks may be torn, or be all that is left of that work, and is kept.
func (f *archiveFolder) resume(ctx context.Context, source, target vfs.File, path string, end wal.Pos) error {
	from := f.copied.Offset()
	if f.copied == 0 || f.copied.Extent() != end.Extent() {
		var err error
		if err = errors.Join(target.Sync(), f.cfg.FS.SyncDir(filepath.Dir(path))); err == nil {
			from, err = firstDifference(source, target, 0, end.Offset())
		}
		if err != nil {
			return err
		} else if from == 0 {
			return foreignCopy(path, 0)
		}
		if !isBlank(target, from, from+vfs.PageSize) {
			return f.create(ctx, source, path, end.Offset(), true)
		}
	}
	size := f.cfg.ExtentSize()
	if from < end.Offset() {
		if err := setLength(target, wal.CopyLength(size, from)); err != nil {
			return err
		}
		if err := copyRange(ctx, source, target, from, end.Offset()); err != nil {
			return err
		}
	}
	return setLength(target, wal.CopyLength(size, end.Offset()))
}

func setLength(f vfs.File, length int64) error {
	if err := f.Truncate(length); err != nil {
		return err
	}
	return f.Sync()
}

// create makes a file with the source's bytes up to end.
func (f *archiveFolder) create(ctx context.Context, source vfs.File, path string, end int64, keepOld bool) error {
	fsys, draft := f.cfg.FS, path+vfs.TempSuffix
	if err := vfs.MkdirAll(fsys, filepath.Dir(path)); err != nil {
		return err
	}
	target, err := fsys.Create(draft)
	if err != nil {
		return err
	}
	length := f.cfg.ExtentSize()
	if end < length {
		length = wal.CopyLength(length, end)
	}
	if err = target.Truncate(length); err == nil {
		err = copyRange(ctx, source, target, 0, end)
	}
	if err = errors.Join(err, target.Close()); err == nil && keepOld {
		err = f.keep(path)
	}
	if err == nil {
		err = fsys.Rename(draft, path)
	}
	if err != nil {
		_ = fsys.Remove(draft) // the next attempt overwrites it anyway
		return err
	}
	return fsys.SyncDir(filepath.Dir(path))
}

func (f *archiveFolder) keep(path string) error {
	kept := path + ".kept-" + time.Now().UTC().Format("20060102T150405.000")
	if err := f.cfg.FS.Rename(path, kept); err != nil {
		return err
	}
	f.report(errlog.Entry{
		ID: "KLQ0343W", Text: "The archive's copy of the current extent differed from the log, and has been renamed to " + kept + ".",
		Explanation: "A crash interrupted the copy, or the log has lost its end and been started all the same.",
		Action:      "After a crash, delete that file. Otherwise it may have the work that the log has lost.",
	})
	return nil
}

func (f *archiveFolder) sameUpTo(source vfs.File, path string, end int64) (int64, error) {
	target, err := f.cfg.FS.OpenRead(path)
	if err != nil {
		return 0, err
	}
	defer target.Close()
	return firstDifference(source, target, 0, end)
}

// copyRange makes the bytes durable, and reads them back.
func copyRange(ctx context.Context, source, target vfs.File, from, to int64) error {
	chunk := make([]byte, min(copyChunk, to-from))
	for offset := from; offset < to; offset += copyChunk {
		b := chunk[:min(copyChunk, to-offset)]
		if n, err := source.ReadAt(b, offset); n < len(b) {
			return err
		}
		if _, err := target.WriteAt(b, offset); err != nil {
			return err
		}
		// Chunk by chunk, so that a log on the same disk never waits behind a whole extent.
		if err := errors.Join(target.Sync(), context.Cause(ctx)); err != nil {
			return err
		}
	}
	same, err := firstDifference(source, target, from, to)
	if err == nil && same < to {
		err = fmt.Errorf("the copy does not read back as it was written, at offset %d", same)
	}
	return err
}

// firstDifference returns the offset of the first page that the target's disk does not
// hold as the source has it, or else to.
func firstDifference(source, target vfs.File, from, to int64) (int64, error) {
	if err := target.DropCache(); err != nil {
		return 0, err
	}
	want, got := make([]byte, min(copyChunk, to-from)), make([]byte, min(copyChunk, to-from))
	for offset := from; offset < to; offset += copyChunk {
		length := int(min(copyChunk, to-offset))
		if n, err := source.ReadAt(want[:length], offset); n < length {
			return 0, err
		}
		n, err := target.ReadAt(got[:length], offset)
		if err != nil && !errors.Is(err, io.EOF) {
			return 0, err
		}
		for at := 0; at < length; at += vfs.PageSize {
			if end := at + vfs.PageSize; end > n || !bytes.Equal(want[at:end], got[at:end]) {
				return offset + int64(at), nil
			}
		}
	}
	return to, nil
}
