package checkpoint

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"

	"github.com/keelq/keelq/internal/storage/segment"
	"github.com/keelq/keelq/internal/storage/vfs"
)

// output is the queue file being written.
type output struct {
	*segment.Writer
	file *pacedFile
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
	w.out = &output{&w.encoder, paced}
	w.out.Reset(paced, next.ID, next.Size)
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
