package vfs

import (
	"errors"
	"io"
	"io/fs"
	"path/filepath"
	"syscall"
)

// TempSuffix ends the name under which WriteFileAtomic prepares a file. A crash
// may leave one behind; the next write of the same file reuses it.
const TempSuffix = ".tmp"

// FolderMaker is an FS in which a folder does not always lie in its parent.
type FolderMaker interface{ MkdirAll(dir string) error }

// MkdirAll makes dir and its parents durable. It syncs folders that exist too,
// since a killed process may have made them without syncing.
func MkdirAll(fsys FS, dir string) error {
	dir = filepath.Clean(dir)
	if m, ok := fsys.(FolderMaker); ok {
		return m.MkdirAll(dir)
	}
	parent := filepath.Dir(dir)
	if parent == dir {
		return nil
	}
	if err := MkdirAll(fsys, parent); err != nil {
		return err
	}
	info, err := fsys.Stat(dir)
	existed := err == nil
	if errors.Is(err, fs.ErrNotExist) {
		if err = fsys.Mkdir(dir); err == nil || errors.Is(err, fs.ErrExist) {
			info, err = fsys.Stat(dir)
		}
	}
	if err != nil {
		return err
	}
	if !info.IsDir {
		return &fs.PathError{Op: "mkdir", Path: dir, Err: syscall.ENOTDIR}
	}
	err = fsys.SyncDir(parent)
	if existed && (errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EROFS)) {
		return nil // we made nothing in a folder that is closed to us
	}
	return err
}

// ReadFile returns all of a file.
func ReadFile(fsys FS, name string) ([]byte, error) {
	f, err := fsys.OpenRead(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	size, err := f.Size()
	if err != nil {
		return nil, err
	}
	data := make([]byte, size)
	n, err := f.ReadAt(data, 0)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	return data[:n], nil
}

// WriteFileAtomic replaces name durably. After a crash or an error the file is
// whole, old or new. Calls for one name must not overlap.
func WriteFileAtomic(fsys FS, name string, data []byte) error {
	return replaceFile(fsys, name, func(f File) error {
		_, err := f.WriteAt(data, 0)
		return err
	})
}

func replaceFile(fsys FS, name string, fill func(File) error) error {
	temp := name + TempSuffix
	f, err := fsys.Create(temp)
	if err != nil {
		return err
	}
	if err = fill(f); err == nil {
		err = f.Sync()
	}
	if closeErr := f.Close(); err == nil {
		err = closeErr
	}
	if err == nil {
		err = fsys.Rename(temp, name)
	}
	if err != nil {
		_ = fsys.Remove(temp) // only to give its space back; a leftover is harmless
		return err
	}
	return fsys.SyncDir(filepath.Dir(name))
}

// RemoveAll removes name and all that is under it. It follows no symbolic link,
// and a missing name is no error. To make it durable, sync the parent.
func RemoveAll(fsys FS, name string) error {
	err := fsys.Remove(name)
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if !errors.Is(err, fs.ErrExist) { // which a folder that is not empty matches
		return err
	}
	entries, err := fsys.List(name)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if err := RemoveAll(fsys, filepath.Join(name, entry.Name)); err != nil {
			return err
		}
	}
	return fsys.Remove(name)
}

// Exists is false too for a name that cannot be looked at.
func Exists(fsys FS, name string) bool {
	_, err := fsys.Stat(name)
	return err == nil
}
