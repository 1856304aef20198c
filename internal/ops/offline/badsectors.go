package offline

import (
	"errors"
	"io"
	"io/fs"

	"github.com/keelq/keelq/internal/storage/vfs"
)

// pastBadSectors reads as zeros each page that the disk cannot read, and reports it.
// The checksums then reject what lay there, and the rest of the file is still of use.
type pastBadSectors struct {
	vfs.FS
	report func(Fault)
}

func (p pastBadSectors) OpenRead(name string) (vfs.File, error) {
	f, err := p.FS.OpenRead(name)
	if err != nil {
		return nil, err
	}
	return patchyFile{f, name, p.report}, nil
}

type patchyFile struct {
	vfs.File
	path   string
	report func(Fault)
}

func (f patchyFile) ReadAt(b []byte, offset int64) (done int, err error) {
	if done, err = f.File.ReadAt(b, offset); err == nil || errors.Is(err, io.EOF) {
		return done, err
	}
	for done = 0; done < len(b); {
		at := offset + int64(done)
		page := b[done:min(len(b), done+int(vfs.PageSize-at%vfs.PageSize))]
		n, err := f.File.ReadAt(page, at)
		if errors.Is(err, io.EOF) {
			return done + n, err
		} else if err != nil {
			if failure, ok := errors.AsType[*fs.PathError](err); ok {
				err = failure.Err
			}
			clear(page)
			f.report(Fault{Path: f.path, Offset: at - at%vfs.PageSize, Problem: "the page cannot be read: " + err.Error()})
		}
		done += len(page)
	}
	return done, nil
}
