package vfs

import (
	"io"
	"path/filepath"
)

// WriteAgain makes name, durably, a copy of an open file that has been deleted or replaced.
// It makes the folder too, if that has gone.
func WriteAgain(fsys FS, from File, name string) error {
	size, err := from.Size()
	if err == nil {
		err = MkdirAll(fsys, filepath.Dir(name))
	}
	if err != nil {
		return err
	}
	return replaceFile(fsys, name, func(f File) error {
		_, err := io.CopyBuffer(io.NewOffsetWriter(f, 0), io.NewSectionReader(from, 0, size), make([]byte, 256<<10))
		return err
	})
}
