package testkit

import (
	"cmp"
	"io"
	"strings"

	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
)

// SharedMount is one host's view of its own disk, with a folder that lies on a file server.
// The host loses that folder with its own power, while the server goes on.
type SharedMount struct {
	vfs.FS
	Dir    string
	Server *simdisk.Disk
	// Hook, if not nil, comes before each of this host's changes in Dir.
	Hook func(simdisk.Op) error
}

func (m *SharedMount) of(name string) vfs.FS {
	if name == m.Dir || strings.HasPrefix(name, m.Dir+"/") {
		if _, err := m.FS.Stat("/"); err == nil {
			return m.Server
		}
	}
	return m.FS
}

func (m *SharedMount) change(kind simdisk.OpKind, name string, do func(vfs.FS) error) error {
	if m.Hook != nil && m.of(name) != m.FS {
		if err := m.Hook(simdisk.Op{Kind: kind, Path: name}); err != nil {
			return err
		}
	}
	return do(m.of(name))
}

func (m *SharedMount) Create(name string) (f vfs.File, err error) {
	err = m.change(simdisk.OpCreate, name, func(fsys vfs.FS) (err error) {
		if f, err = fsys.Create(name); err == nil && fsys != m.FS {
			f = sharedFile{f, m, name}
		}
		return err
	})
	return f, err
}

func (m *SharedMount) Rename(from, to string) error {
	return m.change(simdisk.OpRename, to, func(fsys vfs.FS) error { return fsys.Rename(from, to) })
}

func (m *SharedMount) Remove(name string) error {
	return m.change(simdisk.OpRemove, name, func(fsys vfs.FS) error { return fsys.Remove(name) })
}

func (m *SharedMount) Mkdir(name string) error {
	return m.change(simdisk.OpMkdir, name, func(fsys vfs.FS) error { return fsys.Mkdir(name) })
}

func (m *SharedMount) SyncDir(name string) error {
	return m.change(simdisk.OpSyncDir, name, func(fsys vfs.FS) error { return fsys.SyncDir(name) })
}

func (m *SharedMount) Open(name string) (vfs.File, error)     { return m.of(name).Open(name) }
func (m *SharedMount) OpenRead(name string) (vfs.File, error) { return m.of(name).OpenRead(name) }
func (m *SharedMount) Lock(name string) (io.Closer, error)    { return m.of(name).Lock(name) }
func (m *SharedMount) List(dir string) ([]vfs.Info, error)    { return m.of(dir).List(dir) }
func (m *SharedMount) Stat(name string) (vfs.Info, error)     { return m.of(name).Stat(name) }

type sharedFile struct {
	vfs.File
	mount *SharedMount
	name  string
}

func (f sharedFile) change(kind simdisk.OpKind) error {
	return f.mount.change(kind, f.name, func(fsys vfs.FS) error {
		_, err := fsys.Stat("/")
		return err
	})
}

func (f sharedFile) WriteAt(b []byte, offset int64) (int, error) {
	if err := f.change(simdisk.OpWrite); err != nil {
		return 0, err
	}
	return f.File.WriteAt(b, offset)
}

func (f sharedFile) Truncate(size int64) error {
	if err := f.change(simdisk.OpTruncate); err != nil {
		return err
	}
	return f.File.Truncate(size)
}

func (f sharedFile) Sync() error { return cmp.Or(f.change(simdisk.OpSync), f.File.Sync()) }
