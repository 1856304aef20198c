package simdisk

import (
	"errors"
	"io"
	"io/fs"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/keelq/keelq/internal/storage/vfs"
)

// node is a file or a folder.
type node struct {
	entries, durableEntries map[string]*node // nil for a file

	cached, durable image
	unsynced        []change // oldest first
	claimed         int64    // the leading bytes that have disk space, in whole pages
	holders         int      // its name and its handles
	locked          bool
	failures        []error // of its syncs
}

func newFolder() *node {
	return &node{entries: map[string]*node{}, durableEntries: map[string]*node{}}
}

func (n *node) isFolder() bool { return n.entries != nil }

func (n *node) names() []string { return slices.Sorted(maps.Keys(n.entries)) }

func (n *node) info(name string) vfs.Info {
	return vfs.Info{Name: name, Size: n.cached.size, IsDir: n.isFolder()}
}

// walk visits n, and then what visit left under it, in a repeatable order.
func (n *node) walk(visit func(*node)) {
	visit(n)
	if n.isFolder() {
		for _, name := range n.names() {
			n.entries[name].walk(visit)
		}
	}
}

// place is a name in a folder.
type place struct {
	folder *node
	name   string
}

// nameChange moves a node. A creation has no from, and a removal has no to.
type nameChange struct {
	at       uint64 // the machine's clock
	node     *node
	from, to place
}

func (m *machine) move(n *node, from, to place) {
	if from.folder != nil {
		delete(from.folder.entries, from.name)
	}
	if to.folder != nil {
		to.folder.entries[to.name] = n
	}
	m.nameChanges = append(m.nameChanges, nameChange{m.tick(), n, from, to})
}

// persistNames makes the chosen changes durable, with the earlier changes to the
// same names. Without those a renamed file could have two names, or none.
func (m *machine) persistNames(chosen func(nameChange) bool) {
	needed := map[place]bool{}
	var kept []nameChange
	for i, c := range slices.Backward(m.nameChanges) {
		if chosen(c) || needed[c.from] || needed[c.to] {
			needed[c.from], needed[c.to] = c.from.folder != nil, c.to.folder != nil
			kept = append(kept, c)
			m.nameChanges[i].node = nil
		}
	}
	m.nameChanges = slices.DeleteFunc(m.nameChanges, func(c nameChange) bool { return c.node == nil })
	for _, c := range slices.Backward(kept) {
		if c.from.folder != nil {
			delete(c.from.folder.durableEntries, c.from.name)
		}
		if c.to.folder != nil {
			c.to.folder.durableEntries[c.to.name] = c.node
		}
	}
}

func clean(name string) string {
	return strings.TrimPrefix(path.Clean(filepath.ToSlash(name)), "/")
}

// locate finds where name belongs, and what is there, if anything.
func (m *machine) locate(name string) (at place, n *node, err error) {
	n = m.root
	for part := range strings.SplitSeq(clean(name), "/") {
		switch {
		case part == "" || part == "." || part == "..": // once cleaned, only at the root
			continue
		case n == nil:
			return place{}, nil, fs.ErrNotExist
		case !n.isFolder():
			return place{}, nil, syscall.ENOTDIR
		}
		at, n = place{n, part}, n.entries[part]
	}
	return at, n, nil
}

// find is locate for a name that must exist.
func (m *machine) find(name string) (place, *node, error) {
	at, n, err := m.locate(name)
	if err == nil && n == nil {
		err = fs.ErrNotExist
	}
	return at, n, err
}

func (m *machine) findFolder(name string) (*node, error) {
	_, n, err := m.find(name)
	if err == nil && !n.isFolder() {
		err = syscall.ENOTDIR
	}
	return n, err
}

func (m *machine) link(n *node, at place) error {
	if m.free() == 0 {
		return vfs.ErrNoSpace
	}
	n.holders = 1
	m.move(n, place{}, at)
	return nil
}

func (m *machine) findOrMakeFile(name string) (*node, error) {
	at, n, err := m.locate(name)
	switch {
	case err != nil:
		return nil, err
	case n == nil:
		n = &node{}
		return n, m.link(n, at)
	case n.isFolder():
		return nil, syscall.EISDIR
	}
	return n, nil
}

func (d *Disk) newHandle(n *node, name string, writable bool) vfs.File {
	n.holders++
	d.openFiles++
	return &file{disk: d, node: n, name: name, writable: writable, told: len(n.failures)}
}

// Create implements vfs.FS.
func (d *Disk) Create(name string) (f vfs.File, err error) {
	err = d.do(Op{Kind: OpCreate, Path: name}, func() error {
		n, err := d.findOrMakeFile(name)
		if err == nil {
			d.resize(n, 0)
			f = d.newHandle(n, name, true)
		}
		return err
	})
	return f, err
}

// Open implements vfs.FS.
func (d *Disk) Open(name string) (vfs.File, error) { return d.open(name, true) }

// OpenRead implements vfs.FS.
func (d *Disk) OpenRead(name string) (vfs.File, error) { return d.open(name, false) }

func (d *Disk) open(name string, writable bool) (f vfs.File, err error) {
	err = d.locked("open", name, func() error {
		_, n, err := d.find(name)
		switch {
		case err != nil:
			return err
		case n.isFolder():
			return syscall.EISDIR
		}
		f = d.newHandle(n, name, writable)
		return nil
	})
	return f, err
}

// Rename implements vfs.FS.
func (d *Disk) Rename(from, to string) error {
	return d.do(Op{Kind: OpRename, Path: to}, func() error {
		source, n, err := d.find(from)
		if err != nil {
			return &fs.PathError{Op: "from", Path: from, Err: err}
		}
		target, replaced, err := d.locate(to)
		switch {
		case err != nil:
			return err
		case replaced != nil && replaced.isFolder():
			return fs.ErrExist
		case replaced == n:
			return nil
		case n == d.root || strings.HasPrefix(clean(to), clean(from)+"/"):
			return fs.ErrInvalid
		case replaced != nil && n.isFolder():
			return syscall.ENOTDIR
		case replaced != nil:
			d.release(replaced)
		}
		d.move(n, source, target)
		return nil
	})
}

// Remove implements vfs.FS.
func (d *Disk) Remove(name string) error {
	return d.do(Op{Kind: OpRemove, Path: name}, func() error {
		at, n, err := d.find(name)
		switch {
		case err != nil:
			return err
		case len(n.entries) > 0:
			return syscall.ENOTEMPTY
		case n == d.root:
			return fs.ErrInvalid
		}
		d.release(n)
		d.move(n, at, place{})
		return nil
	})
}

// Mkdir implements vfs.FS.
func (d *Disk) Mkdir(name string) error {
	return d.do(Op{Kind: OpMkdir, Path: name}, func() error {
		at, n, err := d.locate(name)
		switch {
		case err != nil:
			return err
		case n != nil:
			return fs.ErrExist
		}
		return d.link(newFolder(), at)
	})
}

// SyncDir implements vfs.FS.
func (d *Disk) SyncDir(name string) error {
	began, hookErr := d.announce(Op{Kind: OpSyncDir, Path: name})
	return d.locked("syncdir", name, func() error {
		folder, err := d.findFolder(name)
		switch {
		case err != nil || errors.Is(hookErr, ErrSkip):
			return err
		case hookErr != nil:
			return hookErr
		}
		d.persistNames(func(c nameChange) bool {
			return c.at <= began && (c.from.folder == folder || c.to.folder == folder)
		})
		return nil
	})
}

// List implements vfs.FS.
func (d *Disk) List(dir string) (infos []vfs.Info, err error) {
	err = d.locked("list", dir, func() error {
		folder, err := d.findFolder(dir)
		if err != nil {
			return err
		}
		for _, name := range folder.names() {
			infos = append(infos, folder.entries[name].info(name))
		}
		return nil
	})
	return infos, err
}

// Stat implements vfs.FS.
func (d *Disk) Stat(name string) (info vfs.Info, err error) {
	err = d.locked("stat", name, func() error {
		_, n, err := d.find(name)
		if err == nil {
			info = n.info(filepath.Base(name))
		}
		return err
	})
	return info, err
}

// Lock implements vfs.FS.
func (d *Disk) Lock(name string) (lock io.Closer, err error) {
	err = d.locked("lock", name, func() error {
		n, err := d.findOrMakeFile(name)
		switch {
		case err != nil:
			return err
		case n.locked:
			return vfs.ErrLocked
		}
		n.locked = true
		n.holders++
		lock = &fileLock{file{disk: d, node: n, name: name}}
		return nil
	})
	return lock, err
}

// Space implements vfs.FS.
func (d *Disk) Space(dir string) (space vfs.Space, err error) {
	err = d.locked("measure", dir, func() error {
		_, _, err := d.find(dir)
		if err == nil {
			space = vfs.Space{Free: d.free(), Total: d.capacity}
		}
		return err
	})
	return space, err
}

// Locate implements vfs.FS. The disk has no links, and is mounted at its root.
func (d *Disk) Locate(name string) (vfs.Place, error) {
	return vfs.Place{Path: "/" + clean(name), Mount: "/"}, nil
}
