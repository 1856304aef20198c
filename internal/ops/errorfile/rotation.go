package errorfile

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/keelq/keelq/internal/storage/vfs"
)

const generations = 3

// rotation is AMQERR01 to AMQERR03, of which the first is being written.
type rotation struct {
	fs             vfs.FS
	dir, extension string
	limit          int64

	// file stays open, so that running out of descriptors can be logged.
	file vfs.File
	size int64
	torn bool // the file ends within a line
}

func (r *rotation) path(generation int) string {
	return filepath.Join(r.dir, fmt.Sprintf("AMQERR%02d.%s", generation, r.extension))
}

// append writes all of entry or none.
func (r *rotation) append(entry []byte, sync bool) error {
	if err := r.follow(); err != nil {
		return err
	}
	if r.size > 0 && r.size+int64(len(entry)) >= r.limit {
		if err := r.rotate(); err != nil {
			return err
		}
	}
	if r.torn {
		entry = append([]byte{'\n'}, entry...)
	}
	if _, err := r.file.WriteAt(entry, r.size); err != nil {
		_ = r.file.Truncate(r.size) // if this fails too, follow finds a torn line
		return err
	}
	r.size, r.torn = r.size+int64(len(entry)), false
	if sync {
		return r.file.Sync()
	}
	return nil
}

// follow opens the file, and does so again if an operator has moved, removed
// or emptied it.
func (r *rotation) follow() error {
	if info, err := r.fs.Stat(r.path(1)); r.file != nil && err == nil && info.Size == r.size {
		return nil
	}
	_ = r.close() // of a file that is no longer the log
	f, err := r.fs.Open(r.path(1))
	if errors.Is(err, fs.ErrNotExist) {
		f, err = r.create()
	}
	if err != nil {
		return err
	}
	last := []byte{'\n'}
	size, err := f.Size()
	if err == nil && size > 0 {
		_, err = f.ReadAt(last, size-1)
	}
	if err != nil {
		return errors.Join(err, f.Close())
	}
	r.file, r.size, r.torn = f, size, last[0] != '\n'
	return nil
}

func (r *rotation) create() (vfs.File, error) {
	if err := vfs.MkdirAll(r.fs, r.dir); err != nil {
		return nil, err
	}
	f, err := r.fs.Create(r.path(1))
	if err != nil {
		return nil, err
	}
	if err := r.fs.SyncDir(r.dir); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

func (r *rotation) rotate() error {
	if err := r.close(); err != nil {
		return err
	}
	for n := generations - 1; n >= 1; n-- {
		if err := r.fs.Rename(r.path(n), r.path(n+1)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return r.follow()
}

func (r *rotation) close() error {
	if r.file == nil {
		return nil
	}
	f := r.file
	r.file = nil
	return errors.Join(f.Sync(), f.Close())
}
