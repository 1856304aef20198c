package wal

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/keelq/keelq/internal/storage/vfs"
)

// Someone may delete or replace an extent. An open descriptor hides that, and is then
// the only way left to what has been confirmed. So the active extents are kept open,
// as far as maxIdleReaders allows, and written again from there.

// nameCheckInterval bounds how long writes are confirmed without a look at the
// extent's name. A log that is not busy looks at each write.
const nameCheckInterval = 10 * time.Millisecond

func (c *Config) isStray(f extentFile) bool {
	named, err := f.HasName(c.extentPath(f.number))
	return err == nil && !named
}

// keepNamed puts the current extent back if need be.
func (w *writer) keepNamed() error {
	if w.extent.File == nil || !w.log.cfg.isStray(w.extent) {
		return nil
	}
	w.overlap.writing.Wait() // so that the copy has their frames
	n := w.extent.number
	err := w.log.putBack(w.extent)
	if err == nil {
		w.closeExtent()
		w.extent, err = w.log.cfg.openExtent(n, w.log.cfg.FS.Open)
	}
	return err
}

func (w *writer) answerNameChecks(asked []chan error) {
	err := w.keepNamed()
	if err != nil {
		w.namedAt = time.Time{} // so that the next write looks too
	}
	for _, done := range asked {
		done <- err
	}
}

// openNext comes before the frame that leads to extent n, which must then exist.
func (w *writer) openNext(n uint64) (err error) {
	l := w.log
	if w.next, err = l.cfg.openExtent(n, l.cfg.FS.Open); !errors.Is(err, ErrDamaged) {
		return err
	}
	f := l.takeFolder()
	defer f.leave()
	if l.cfg.faultOf(n) != nil { // or CheckFiles has been quicker
		if err := f.makeAgain(n); err != nil {
			return err
		}
	}
	w.next, err = l.cfg.openExtent(n, l.cfg.FS.Open)
	return err
}

func (l *Log) putBack(f extentFile) error {
	path := l.cfg.extentPath(f.number)
	if err := vfs.WriteAgain(l.cfg.FS, f.File, path); err != nil {
		return fmt.Errorf("%s has been deleted or replaced, and could not be put back: %w", l.cfg.shown(path), err)
	}
	l.restored(f.number)
	return nil
}

func (l *Log) restored(n uint64) {
	l.forgetReader(n)
	if l.hooks.Restored != nil {
		l.hooks.Restored(l.cfg.shownExtent(n))
	}
}

// keepOpen leaves an active extent among the readers.
func (l *Log) keepOpen(n uint64) {
	r, _ := l.acquire(n) // CheckFiles finds any fault
	l.release(r)
}

// LostExtent is one that a restart would need, and that cannot be put back.
type LostExtent struct {
	Number uint64
	Err    error
}

// CheckFiles looks at the note, and at the headers and lengths of the extents from the
// oldest active one on. It makes again what it can. It must end before Close is called.
func (l *Log) CheckFiles() (lost []LostExtent) {
	l.mu.Lock()
	first, _ := slices.BinarySearch(l.extents, l.base)
	extents, running := slices.Clone(l.extents[first:]), l.usable() == nil
	l.mu.Unlock()
	if !running {
		return nil
	}
	if info, _ := l.cfg.FS.Stat(l.cfg.NotePath); info.Size < notePages*pageSize {
		wake(l.wakeNoter)
	}
	for _, n := range extents {
		if err := l.checkExtent(n); err != nil {
			lost = append(lost, LostExtent{n, err})
		}
	}
	return lost
}

func (l *Log) checkExtent(n uint64) error {
	var held *reader
	if n <= l.current() {
		held, _ = l.acquire(n) // its fault is met again below
		defer l.release(held)
	}
	stray, fault := held != nil && l.cfg.isStray(held.extentFile), l.cfg.faultOf(n)
	if !stray && fault == nil {
		return nil
	}

	if n == l.current() {
		if err := l.awaitNameCheck(); err != nil {
			return err
		}
		l.forgetReader(n)
		l.keepOpen(n)
		return l.cfg.faultOf(n)
	}
	f := l.takeFolder()
	defer f.leave()
	l.mu.Lock()
	needed, current := l.has(n) && n >= l.base, l.end.Extent()
	writersOwn := n == current || n == l.claimed && !l.writingSince.IsZero()
	l.mu.Unlock()
	var err error
	switch {
	case !needed || writersOwn:
		return nil
	case n > current:
		if l.cfg.faultOf(n) != nil { // only then does the writer wait for the folder
			err = f.makeAgain(n)
		}
	case stray && l.cfg.reach(n).Extent() == n:
		err = l.putBack(held.extentFile)
	case stray:
		l.forgetReader(n) // a whole copy has taken its place
	}
	if err != nil {
		return err
	}
	l.keepOpen(min(n, current))
	return l.cfg.faultOf(n)
}

func (l *Log) current() uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.end.Extent()
}

// faultOf returns only damage, since any other error may pass.
func (c *Config) faultOf(n uint64) error {
	f, err := c.openExtent(n, c.FS.OpenRead)
	if err == nil {
		_ = f.Close() // it was only read
	} else if errors.Is(err, ErrDamaged) {
		return err
	}
	return nil
}

// awaitNameCheck has the writer look at its extent, which nobody else may put back.
func (l *Log) awaitNameCheck() error {
	done := make(chan error, 1)
	l.mu.Lock()
	l.nameChecks = append(l.nameChecks, done)
	l.mu.Unlock()
	wake(l.wakeWriter)
	select {
	case err := <-done:
		return err
	case <-l.writerDone:
		return nil
	}
}

// makeAgain is for an extent that was ready, and so held nothing.
func (f folder) makeAgain(n uint64) error {
	l := f.log
	err := vfs.MkdirAll(l.cfg.FS, l.cfg.Dir)
	if err == nil {
		err = l.cfg.createExtent(n, l.nextVersion(), nil)
	}
	if err == nil {
		err = f.syncFolder()
	}
	if err != nil {
		return fmt.Errorf("%s has been deleted or spoilt, and could not be made again: %w", l.cfg.shownExtent(n), err)
	}
	l.restored(n)
	return nil
}
