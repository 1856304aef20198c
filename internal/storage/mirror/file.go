package mirror

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"sync"
	"sync/atomic"

	"github.com/keelq/keelq/internal/storage/vfs"
)

// file is one of the log's files, open in each copy.
type file struct {
	pair     *Pair
	name     string
	writable bool

	mu     sync.Mutex // held while a descriptor is opened or closed
	of     [2]vfs.File
	lives  lives // in which each was opened
	closed bool
	// putBacks and heals are the counts that a file which is only read has acted on.
	putBacks [2]uint64
	heals    atomic.Uint64
}

// handles are the descriptors for one operation.
type handles struct {
	lives
	of   [2]vfs.File // watched
	bare [2]vfs.File // the same, for atOnce
	errs [2]error    // why one is nil
}

// handles opens the file in a copy that has joined since, and closes it in one that has left.
// It returns those that have at least that role.
func (f *file) handles(least role) (h handles) {
	p, open := f.pair, f.pair.FS.OpenRead
	if f.writable {
		open = p.FS.Open
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	wanted := p.serving(joining)
	if h.lives = wanted; least != joining {
		h.lives = p.serving(least)
	}
	for i := range f.of {
		if f.lives[i] != wanted[i] {
			f.forget(i)
		}
		if !f.writable && wanted[i] != 0 {
			if n := p.copies[i].putBacks.Load(); n != f.putBacks[i] {
				f.putBacks[i] = n
				f.forget(i)
			}
		}
		switch {
		case h.lives[i] == 0:
		case f.closed:
			h.errs[i] = fs.ErrClosed
		case f.of[i] == nil:
			f.of[i], h.errs[i] = timedOn(p.disk(i), open, p.path(i, f.name))
			fallthrough
		default:
			h.bare[i], f.lives[i] = f.of[i], h.lives[i]
		}
		if h.bare[i] != nil {
			h.of[i] = watchedFile{h.bare[i], p.disk(i)}
		}
	}
	return h
}

// adopt may come late, from a disk that hung.
func (f *file) adopt(i int, opened vfs.File, life uint64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.closed || f.of[i] != nil {
		_ = opened.Close() // nothing was written to it
		return
	}
	f.of[i], f.lives[i] = opened, life
}

// forget is called with f.mu held.
func (f *file) forget(i int) {
	if old := f.of[i]; old != nil {
		f.of[i] = nil
		_ = watchedFile{old, f.pair.disk(i)}.Close() // what matters of it has been synced, or its copy is out
	}
}

// on adapts an operation to a copy's number.
func (h *handles) on(files *[2]vfs.File, op func(vfs.File) error) func(int) error {
	return func(i int) error {
		if files[i] == nil {
			return h.errs[i]
		}
		return op(files[i])
	}
}

func (f *file) change(changed span, op func(vfs.File) error) error {
	p := f.pair
	if !f.writable {
		return &fs.PathError{Op: "write", Path: p.path(0, f.name), Err: fs.ErrPermission}
	}
	p.gate.RLock()
	defer p.gate.RUnlock()
	h := f.handles(joining)
	err := p.atOnce(h.lives, h.on(&h.bare, op))
	p.noteChange(f.name, changed)
	return err
}

var buffers = sync.Pool{New: func() any { return new([]byte) }}

// write works from a copy of b, since a disk that hangs may go on reading it after the call.
func (f *file) write(b []byte, offset int64, durably bool) error {
	own := buffers.Get().(*[]byte)
	*own = append((*own)[:0], b...)
	before := f.pair.abandoned.Load()
	err := f.change(span{offset, offset + int64(len(b))}, func(to vfs.File) error {
		if _, err := to.WriteAt(*own, offset); err != nil || !durably {
			return err
		}
		return to.Sync()
	})
	if f.pair.abandoned.Load() == before {
		buffers.Put(own)
	}
	return err
}

// WriteDurably implements wal.DurableWriter.
func (f *file) WriteDurably(b []byte, offset int64) error { return f.write(b, offset, true) }

func (f *file) WriteAt(b []byte, offset int64) (int, error) {
	if err := f.write(b, offset, false); err != nil {
		return 0, err
	}
	return len(b), nil
}

func (f *file) Allocate(size int64) error {
	return f.change(everything, func(to vfs.File) error { return to.Allocate(size) })
}

func (f *file) Truncate(size int64) error {
	return f.change(everything, func(to vfs.File) error { return to.Truncate(size) })
}

func (f *file) await(op func(vfs.File) error) error {
	h := f.handles(joining)
	return f.pair.atOnce(h.lives, h.on(&h.bare, op))
}

func (f *file) Sync() error      { return f.await(vfs.File.Sync) }
func (f *file) WriteBack() error { return f.await(vfs.File.WriteBack) }

func (f *file) DropCache() error {
	h := f.handles(current)
	errs := inTurn(h.lives, h.on(&h.of, vfs.File.DropCache))
	if !f.writable {
		return nil // one copy may lack the file
	}
	return f.pair.judge(h.lives, errs)
}

// ReadAt reads the first copy that has all the bytes. They may still be wrong: see Pair.Heal.
func (f *file) ReadAt(b []byte, offset int64) (n int, err error) {
	if heals := f.pair.heals.Load(); !f.writable && f.heals.Swap(heals) != heals {
		_, _ = f.HasName(f.pair.path(0, f.name)) // it gives up a copy that has been replaced, and is no longer written
	}
	for range 2 {
		h := f.handles(current)
		var failed error
		for i, from := range h.of {
			if from == nil {
				failed = likelier(failed, h.errs[i])
				continue
			}
			if n, err = from.ReadAt(b, offset); n == len(b) || errors.Is(err, io.EOF) && (i == 1 || h.of[1] == nil) {
				if failed != nil && !errors.Is(failed, fs.ErrNotExist) {
					f.pair.keeper.suspect(f.name)
				}
				f.pair.overlay.apply(f.name, b[:n], offset)
				return n, err
			}
			failed = likelier(failed, err)
		}
		// A descriptor may have been closed meanwhile, for another to take its place.
		if err = failed; h.lives == f.pair.serving(current) && !errors.Is(err, fs.ErrClosed) {
			break
		}
	}
	return n, err
}

// Size is that of the longer copy.
func (f *file) Size() (size int64, err error) {
	h, known := f.handles(current), false
	errs := inTurn(h.lives, h.on(&h.of, func(of vfs.File) error {
		own, err := of.Size()
		size, known = max(size, own), known || err == nil
		return err
	}))
	if known {
		return size, nil
	}
	return 0, cmp.Or(errs[0], errs[1])
}

// HasName is true if any copy has. One whose file is being written and has lost its name is dropped.
func (f *file) HasName(path string) (bool, error) {
	p := f.pair
	name, inLog := p.within(path)
	h := f.handles(joining)
	var named [2]bool
	errs := inTurn(h.lives, func(i int) (err error) {
		if h.of[i] == nil {
			return nil
		} else if inLog {
			named[i], err = h.of[i].HasName(p.path(i, name))
		} else {
			named[i], err = h.of[i].HasName(path)
		}
		return err
	})
	if !named[0] && !named[1] {
		return false, cmp.Or(errs[0], errs[1])
	}
	for i, life := range h.lives {
		switch {
		case life == 0 || named[i] || !inLog:
		case f.writable:
			if p.drop(i, life, cmp.Or(errs[i], h.errs[i], fmt.Errorf("%s has been deleted or replaced", p.path(i, name)))) != nil {
				return false, nil // so the log writes it again
			}
		case p.serving(current)[1-i] == 0:
			return false, nil
		default:
			f.mu.Lock()
			f.forget(i) // the keeper puts it back
			f.mu.Unlock()
		}
	}
	return true, nil
}

// Close reports no error, since the log relies only on what it has synced.
func (f *file) Close() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.closed = true
	for i := range f.of {
		f.forget(i)
	}
	return nil
}
