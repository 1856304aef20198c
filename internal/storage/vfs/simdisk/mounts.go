package simdisk

import (
	"io"
	"strings"

	"github.com/keelq/keelq/internal/storage/vfs"
)

// Mounts is a machine with several disks, by the folder at which each is mounted. One is at "/".
// Each disk holds its files under their whole paths.
type Mounts map[string]*Disk

var _ vfs.FS = Mounts(nil)

func (m Mounts) mountOf(name string) string {
	name, longest := "/"+clean(name)+"/", "/"
	for mount := range m {
		if len(mount) > len(longest) && strings.HasPrefix(name, mount+"/") {
			longest = mount
		}
	}
	return longest
}

// Of is the disk that holds name.
func (m Mounts) Of(name string) *Disk { return m[m.mountOf(name)] }

// Mount puts a disk at dir, and makes that folder if need be. No disk may be in use.
func (m Mounts) Mount(dir string, disk *Disk) error {
	for _, d := range [...]*Disk{m.Of(dir), disk} {
		if err := vfs.MkdirAll(d, dir); err != nil {
			return err
		}
	}
	m[dir] = disk
	return nil
}

// These implement vfs.FS.

func (m Mounts) Create(name string) (vfs.File, error)   { return m.Of(name).Create(name) }
func (m Mounts) Open(name string) (vfs.File, error)     { return m.Of(name).Open(name) }
func (m Mounts) OpenRead(name string) (vfs.File, error) { return m.Of(name).OpenRead(name) }
func (m Mounts) Rename(from, to string) error           { return m.Of(from).Rename(from, to) }
func (m Mounts) Remove(name string) error               { return m.Of(name).Remove(name) }
func (m Mounts) Mkdir(name string) error                { return m.Of(name).Mkdir(name) }
func (m Mounts) SyncDir(name string) error              { return m.Of(name).SyncDir(name) }
func (m Mounts) List(dir string) ([]vfs.Info, error)    { return m.Of(dir).List(dir) }
func (m Mounts) Stat(name string) (vfs.Info, error)     { return m.Of(name).Stat(name) }
func (m Mounts) Lock(name string) (io.Closer, error)    { return m.Of(name).Lock(name) }
func (m Mounts) Space(dir string) (vfs.Space, error)    { return m.Of(dir).Space(dir) }

func (m Mounts) Locate(name string) (vfs.Place, error) {
	return vfs.Place{Path: "/" + clean(name), Mount: m.mountOf(name)}, nil
}
