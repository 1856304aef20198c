package simdisk

import (
	"errors"
	"io"
	"io/fs"
	"slices"

	"github.com/keelq/keelq/internal/storage/vfs"
)

// change is an unsynced write or, with no pages, an unsynced change of length.
type change struct {
	at         uint64  // the machine's clock
	start, end int64   // the bytes written; end is the length, if that is the change
	pages      []*page // the pages under the write, as it left them
}

// applyTo does what a sync does: whole pages reach the medium.
func (c *change) applyTo(m *image) {
	if c.pages == nil {
		m.resize(c.end)
		return
	}
	for i, p := range c.pages {
		m.setPage(c.start/pageSize+int64(i), p)
	}
	m.size = max(m.size, c.end)
}

func (m *machine) resize(n *node, size int64) {
	if size == n.cached.size {
		return
	}
	n.cached.resize(size)
	n.unsynced = append(n.unsynced, change{at: m.tick(), end: size})
	if spare := n.claimed - roundUp(size); spare > 0 {
		n.claimed -= spare
		m.used -= spare
	}
}

func (m *machine) write(n *node, b []byte, offset int64) {
	end := offset + int64(len(b))
	if end > n.cached.size {
		m.resize(n, end)
	}
	n.cached.put(b, offset)
	pages := make([]*page, roundUp(end)/pageSize-offset/pageSize)
	for i := range pages {
		pages[i] = n.cached.page(offset/pageSize + int64(i))
	}
	n.unsynced = append(n.unsynced, change{at: m.tick(), start: offset, end: end, pages: pages})
}

type file struct {
	disk     *Disk
	node     *node
	name     string
	writable bool
	closed   bool
	told     int // of the node's failures
}

// change runs an operation that alters the file.
func (f *file) change(op Op, action func() error) error {
	return f.disk.do(op, func() error {
		switch {
		case f.closed:
			return fs.ErrClosed
		case !f.writable:
			return fs.ErrPermission
		case op.Offset < 0 || op.Length < 0:
			return fs.ErrInvalid
		}
		return action()
	})
}

// whileOpen runs an operation without calling the hook.
func (f *file) whileOpen(verb string, action func() error) error {
	return f.disk.locked(verb, f.name, func() error {
		if f.closed {
			return fs.ErrClosed
		}
		return action()
	})
}

func (f *file) ReadAt(b []byte, offset int64) (n int, err error) {
	err = f.disk.do(Op{OpRead, f.name, offset, int64(len(b))}, func() error {
		switch {
		case f.closed:
			return fs.ErrClosed
		case offset < 0:
			return fs.ErrInvalid
		}
		n = f.node.cached.read(b, offset)
		return nil
	})
	if err == nil && n < len(b) {
		err = io.EOF
	}
	return n, err
}

func (f *file) WriteAt(b []byte, offset int64) (n int, err error) {
	err = f.change(Op{OpWrite, f.name, offset, int64(len(b))}, func() error {
		if len(b) == 0 {
			return nil
		}
		if n = int(max(0, f.disk.claim(f.node, offset+int64(len(b)))-offset)); n > 0 {
			f.disk.write(f.node, b[:n], offset)
		}
		if n < len(b) {
			return vfs.ErrNoSpace
		}
		return nil
	})
	return n, err
}

// Allocate keeps what it got when the disk fills, as ext4 does.
func (f *file) Allocate(size int64) error {
	return f.change(Op{OpAllocate, f.name, 0, size}, func() error {
		got := f.disk.claim(f.node, size)
		f.disk.resize(f.node, max(got, f.node.cached.size))
		if got < size {
			return vfs.ErrNoSpace
		}
		return nil
	})
}

func (f *file) Truncate(size int64) error {
	return f.change(Op{OpTruncate, f.name, 0, size}, func() error {
		f.disk.resize(f.node, size)
		return nil
	})
}

func (f *file) Sync() error {
	began, hookErr := f.disk.announce(Op{Kind: OpSync, Path: f.name})
	return f.whileOpen("sync", func() error {
		if errors.Is(hookErr, ErrSkip) {
			return nil
		}
		n := f.node
		n.unsynced = slices.DeleteFunc(n.unsynced, func(c change) bool {
			switch {
			case c.at > began:
				return false
			case hookErr != nil:
				return c.pages != nil // Linux marks the pages clean, and never tries them again
			}
			c.applyTo(&n.durable)
			return true
		})
		if hookErr != nil {
			n.failures = append(n.failures, hookErr)
		}
		// As on Linux, each open file hears of a failure once, whichever met it.
		if f.told == len(n.failures) {
			return nil
		}
		f.told = len(n.failures)
		return n.failures[f.told-1]
	})
}

// WriteBack promises nothing, and a power cut may keep any unsynced page anyway.
func (f *file) WriteBack() error { return f.whileOpen("write back", func() error { return nil }) }

func (f *file) DropCache() error {
	return f.whileOpen("drop cache", func() error {
		n := f.node
		n.cached = n.durable.clone()
		for _, c := range n.unsynced {
			c.applyTo(&n.cached)
		}
		return nil
	})
}

func (f *file) Size() (size int64, err error) {
	err = f.whileOpen("stat", func() error {
		size = f.node.cached.size
		return nil
	})
	return size, err
}

func (f *file) HasName(name string) (named bool, err error) {
	err = f.whileOpen("stat", func() error {
		_, n, err := f.disk.locate(name)
		if named = n == f.node; errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	})
	return named, err
}

func (f *file) Close() error {
	return f.whileOpen("close", func() error {
		f.closed = true
		f.disk.openFiles--
		f.disk.release(f.node)
		return nil
	})
}

// fileLock holds its node as an open file does.
type fileLock struct{ file }

func (l *fileLock) Close() error {
	return l.whileOpen("unlock", func() error {
		l.closed, l.node.locked = true, false
		l.disk.release(l.node)
		return nil
	})
}
