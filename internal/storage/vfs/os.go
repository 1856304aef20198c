package vfs

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"
)

// OS is the real filesystem.
var OS FS = osFS{}

const (
	fileMode = 0o600
	dirMode  = 0o700
)

type osFS struct{}

func (osFS) Create(name string) (File, error)   { return open(name, os.O_RDWR|os.O_CREATE|os.O_TRUNC) }
func (osFS) Open(name string) (File, error)     { return open(name, os.O_RDWR) }
func (osFS) OpenRead(name string) (File, error) { return open(name, os.O_RDONLY) }
func (osFS) Rename(from, to string) error       { return classify(rename(from, to)) }
func (osFS) Remove(name string) error           { return classify(os.Remove(name)) }
func (osFS) Mkdir(name string) error            { return classify(os.Mkdir(name, dirMode)) }
func (osFS) SyncDir(name string) error          { return classify(syncDir(name)) }

func open(name string, flag int) (File, error) {
	f, err := openFile(name, flag)
	if err != nil {
		return nil, classify(err)
	}
	return newOSFile(f), nil
}

func (osFS) List(dir string) ([]Info, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	infos := make([]Info, 0, len(entries))
	for _, entry := range entries {
		info, err := entry.Info()
		if errors.Is(err, fs.ErrNotExist) {
			continue // removed since it was listed
		}
		if err != nil {
			return nil, err
		}
		infos = append(infos, describe(info))
	}
	return infos, nil
}

func (osFS) Stat(name string) (Info, error) {
	info, err := os.Stat(name)
	if err != nil {
		return Info{}, err
	}
	return describe(info), nil
}

func describe(info fs.FileInfo) Info {
	if info.IsDir() {
		return Info{Name: info.Name(), IsDir: true}
	}
	return Info{Name: info.Name(), Size: info.Size()}
}

func (osFS) Lock(name string) (io.Closer, error) {
	f, err := openFile(name, os.O_RDWR|os.O_CREATE)
	if err != nil {
		return nil, classify(err)
	}
	if err := newOSFile(f).control("lock", lock); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

func (osFS) Space(dir string) (Space, error) {
	s, err := space(dir)
	if err != nil {
		return Space{}, &fs.PathError{Op: "measure", Path: dir, Err: err}
	}
	return s, nil
}

func (osFS) Locate(name string) (Place, error) { return locate(name, maxLinks) }

const maxLinks = 40

func locate(name string, links int) (Place, error) {
	name, err := filepath.Abs(name)
	if err != nil {
		return Place{}, err
	}
	path, err := filepath.EvalSymlinks(name)
	if parent := filepath.Dir(name); errors.Is(err, fs.ErrNotExist) && parent != name {
		place, err := locate(parent, links)
		if err != nil {
			return Place{}, err
		}
		target, err := os.Readlink(name)
		if err != nil {
			return Place{filepath.Join(place.Path, filepath.Base(name)), place.Mount}, nil
		} else if !filepath.IsAbs(target) {
			target = filepath.Join(place.Path, target)
		}
		if links == 0 {
			return Place{}, &fs.PathError{Op: "locate", Path: name, Err: fs.ErrInvalid}
		}
		return locate(target, links-1) // the link leads to what is still to be made
	} else if err != nil {
		return Place{}, err
	}
	mount, err := mountOf(path)
	return Place{path, mount}, err
}

// classify makes each system's errors for a full disk match ErrNoSpace.
func classify(err error) error {
	if err != nil && isNoSpace(err) {
		return fmt.Errorf("%w: %w", ErrNoSpace, err)
	}
	return err
}

type osFile struct {
	file         *os.File
	syncsQuickly *atomic.Bool // going by the last sync
}

func newOSFile(f *os.File) osFile { return osFile{f, new(atomic.Bool)} }

func (f osFile) ReadAt(b []byte, offset int64) (int, error) { return f.file.ReadAt(b, offset) }
func (f osFile) Truncate(size int64) error                  { return classify(f.file.Truncate(size)) }
func (f osFile) Close() error                               { return classify(f.file.Close()) }

func (f osFile) WriteAt(b []byte, offset int64) (int, error) {
	n, err := f.file.WriteAt(b, offset)
	return n, classify(err)
}

func (f osFile) Size() (int64, error) {
	info, err := f.file.Stat()
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}

func (f osFile) HasName(name string) (bool, error) {
	own, err := f.file.Stat()
	if err != nil {
		return false, err
	}
	named, err := os.Stat(name)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil && os.SameFile(own, named), err
}

// extendWithZeros is Allocate where the filesystem has no call for it.
func (f osFile) extendWithZeros(size int64) error {
	offset, err := f.Size()
	if err != nil || offset >= size {
		return err
	}
	zeros := make([]byte, min(size-offset, 256<<10))
	for offset < size {
		n, err := f.WriteAt(zeros[:min(int64(len(zeros)), size-offset)], offset)
		if err != nil {
			return err
		}
		offset += int64(n)
	}
	return nil
}

// control makes a system call on the descriptor, which a concurrent Close
// cannot take away meanwhile.
func (f osFile) control(op string, call func(fd uintptr) error) error {
	conn, err := f.file.SyscallConn()
	if err == nil && conn.Control(func(fd uintptr) { err = call(fd) }) != nil {
		err = fs.ErrClosed
	}
	if err != nil {
		return classify(&fs.PathError{Op: op, Path: f.file.Name(), Err: err})
	}
	return nil
}
