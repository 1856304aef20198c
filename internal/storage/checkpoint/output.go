package checkpoint

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"time"

	"github.com/keelq/keelq/internal/storage/segment"
	"github.com/keelq/keelq/internal/storage/vfs"
)

// A log write that shares the disk waits behind all that a checkpoint has given it,
// so a checkpoint syncs every paceBytes. A gentle one syncs every gentleBytes, frees
// gentleCut at a time, since freeing can mean discarding, and rests after each.
const (
	paceBytes   = 2 << 20
	gentleBytes = 256 << 10
	gentleCut   = 1 << 20
	// maxGentleFree bounds that, since the next checkpoint has to wait for it.
	maxGentleFree = 128 << 20
	gentleRest    = 500 * time.Microsecond
)

// output is the queue file being written.
type output struct {
	*segment.Writer
	file *pacedFile
}

type pacedFile struct {
	vfs.File
	unsynced int
	gentle   bool
}

func (f *pacedFile) WriteAt(b []byte, offset int64) (int, error) {
	if f.unsynced >= paceBytes || f.gentle && f.unsynced+len(b) > gentleBytes && f.unsynced > 0 {
		if err := f.Sync(); err != nil {
			return 0, err
		}
		if f.unsynced = 0; f.gentle {
			time.Sleep(gentleRest)
		}
	}
	f.unsynced += len(b)
	return f.File.WriteAt(b, offset)
}

func (w *writer) openFile() error {
	if w.out != nil {
		return nil
	}
	s := w.store
	id := segment.FileID(s.lastFile.Add(1))
	next := File{ID: id, Path: fmt.Sprintf("%s/%010d%s", w.folder, id, fileSuffix)}
	var f vfs.File
	var err error
	if w.toReserve {
		next.Path, next.Size = reserveName, s.reserve.next()
		if s.reserve.id != 0 {
			next.ID = s.reserve.id
			// Its runs would then be in two files, of which only one can have the name.
			if path := s.abs(reserveName); s.segments.IsStray(path) {
				return fmt.Errorf("%s has been deleted or replaced, and takes no more until it has been written again: %w", path, vfs.ErrNoSpace)
			}
		}
		w.folders["."] = true
		f, err = s.fs.Open(s.abs(reserveName))
	} else {
		w.folders[w.folder], w.folders[queuesFolder] = true, true
		f, err = s.create(w.folder, next.Path)
	}
	if err != nil {
		return err
	}
	w.written = append(w.written, next)
	paced := &pacedFile{File: f, gentle: w.gentle}
	w.out = &output{segment.NewWriter(paced, next.ID, next.Size), paced}
	return nil
}

func (s *Store) create(folder, rel string) (vfs.File, error) {
	f, err := s.fs.Create(s.abs(rel))
	if !errors.Is(err, fs.ErrNotExist) {
		return f, err
	}
	if err = s.fs.Mkdir(s.abs(folder)); errors.Is(err, fs.ErrNotExist) {
		err = vfs.MkdirAll(s.fs, s.abs(folder))
	}
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	return s.fs.Create(s.abs(rel))
}

func (w *writer) closeFile() error {
	out := w.out
	if out == nil {
		return nil
	}
	w.out = nil
	w.written[len(w.written)-1].Size = out.Offset()
	err := out.Flush()
	if err == nil {
		err = out.file.Sync()
	}
	return errors.Join(err, out.file.Close())
}

func (w *writer) adoptFiles() {
	for _, f := range w.written {
		w.store.track(f)
		if f.Path != reserveName {
			w.store.folders[path.Dir(f.Path)] = true
		}
	}
}

func (w *writer) finishFiles() error {
	if err := w.closeFile(); err != nil {
		return err
	}
	for _, folder := range slices.Sorted(maps.Keys(w.folders)) {
		if err := w.store.fs.SyncDir(w.store.abs(folder)); err != nil {
			return err
		}
	}
	return nil
}

// discardFiles never syncs a file again after an error: the next attempt writes
// new files from the same sources.
func (w *writer) discardFiles() {
	if w.out != nil {
		_ = w.out.file.Close()
	}
	for _, f := range w.written {
		if f.Path != reserveName && !w.store.discard(f.Path) {
			w.litter = append(w.litter, f.Path)
		}
	}
}

// discard reports whether the file has gone.
func (s *Store) discard(rel string) bool {
	err := s.fs.Remove(s.abs(rel))
	return err == nil || errors.Is(err, fs.ErrNotExist)
}

// remove removes a file that no manifest names, and reports whether it has gone.
func (s *Store) remove(f File) bool {
	if s.gentleLeft -= f.Size; s.gentleLeft >= 0 && f.Size > gentleCut {
		if open, err := s.fs.Open(s.abs(f.Path)); err == nil {
			for size := f.Size - gentleCut; size > 0 && open.Truncate(size) == nil; size -= gentleCut {
				time.Sleep(gentleRest)
			}
			_ = open.Close() // the removal below deals with whatever is left
		}
	}
	return s.discard(f.Path)
}
