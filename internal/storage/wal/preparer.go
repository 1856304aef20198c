package wal

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"github.com/keelq/keelq/internal/storage/vfs"
)

// retryDelay is the pause after a failure to make or free an extent.
const retryDelay = time.Second

// prepare is the goroutine that keeps the window filled with ready extents, and
// disposes of those that nothing needs.
func (l *Log) prepare() {
	defer close(l.preparerDone)
	for {
		l.closeInactiveReaders()
		l.folder <- struct{}{}
		worked, err := l.tend()
		<-l.folder

		l.mu.Lock()
		if err != nil {
			l.stalled, l.extentError, l.roomChanged = true, err, true
		} else if !worked {
			l.stalled = false
		}
		notify := l.roomChanged && l.failure == nil
		l.roomChanged = false
		l.mu.Unlock()
		if notify {
			wake(l.wakeWriter)
			if l.hooks.RoomChanged != nil && !l.stopping() {
				l.hooks.RoomChanged()
			}
		}

		var retry <-chan time.Time
		if err != nil {
			retry = time.After(retryDelay)
		} else if worked {
			continue
		}
		select {
		case <-l.stop:
			return
		case <-l.wakePreparer:
		case <-retry:
		}
	}
}

func (l *Log) stopping() bool {
	select {
	case <-l.stop:
		return true
	default:
		return false
	}
}

// tend does the most urgent piece of work in the folder, if there is any.
// l.folder is held, here and in all that it calls.
func (l *Log) tend() (worked bool, err error) {
	var task func() error
	l.mu.Lock()
	switch {
	case l.failure != nil || l.stopping():
	case l.draft:
		task = l.removeDraft
	case len(l.surplus) > 0:
		task = l.removeSurplus
	case l.nextExtent() < l.limit && l.mayAddExtent():
		task = l.addExtent
	case l.oldestIsFree():
		task = l.retireOldest
	case len(l.reusable) > l.maxReusable():
		task = l.removeReusable
	}
	l.mu.Unlock()
	if task == nil {
		return false, nil
	}
	return true, task()
}

// maxReusable bounds the R files. Beyond it, free extents are deleted.
func (l *Log) maxReusable() int {
	if l.cfg.Retention == Automatic || l.cfg.Retention == Archive {
		return l.cfg.maxExtents()
	}
	return 0
}

// addExtent makes the next extent ready, out of an old one if possible.
func (l *Log) addExtent() error {
	l.mu.Lock()
	n := l.nextExtent()
	l.mu.Unlock()
	if n == lastExtent {
		return errors.New("the recovery log has used up its extent numbers; move the queue manager to a new log")
	}
	reused, err := l.reuseAs(n)
	if err == nil && !reused {
		err = l.cfg.createExtent(n, l.nextVersion(), l.stop)
	}
	if err == nil {
		err = l.syncFolder()
	}
	if err != nil {
		return fmt.Errorf("make log extent %s: %w", l.cfg.extentPath(n), err)
	}

	l.mu.Lock()
	l.extents = append(l.extents, n)
	l.limit = max(l.limit, n+1)
	l.stalled, l.extentError, l.roomChanged = false, nil, true
	if reused {
		l.counters.ExtentsReused++
	} else {
		l.counters.ExtentsCreated++
	}
	l.mu.Unlock()
	if l.cfg.Retention == Manual {
		l.noticeRemovals()
	}
	return nil
}

// reuseAs turns an old file into extent n, and reports whether there was one.
func (l *Log) reuseAs(n uint64) (bool, error) {
	for {
		name, putBack, err := l.takeReusable()
		if name == "" {
			return false, err
		}
		err = l.cfg.reuseExtent(name, n, l.nextVersion())
		if errors.Is(err, errUnfit) {
			if err = l.delete(name); err == nil {
				continue
			}
		}
		if err != nil {
			putBack()
		}
		return err == nil, err
	}
}

// takeReusable takes a file that nothing needs out of the inventory. A linear
// log's extent becomes an R file first, so that none of its S files is ever
// seen half changed.
func (l *Log) takeReusable() (name string, putBack func(), err error) {
	if l.cfg.Retention == Circular {
		if n, ok := l.takeOldest(); ok {
			return ExtentName(n), func() { l.restoreOldest(n) }, nil
		}
	}
	l.mu.Lock()
	none := len(l.reusable) == 0
	l.mu.Unlock()
	if none {
		if err := l.retireOldest(); err != nil {
			return "", nil, err
		}
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.reusable) == 0 {
		return "", nil, nil
	}
	n := l.reusable[0]
	l.reusable = l.reusable[1:]
	return reuseName(n), func() { l.addReusable(n) }, nil
}

func (l *Log) addReusable(n uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !slices.Contains(l.reusable, n) {
		l.reusable = append(l.reusable, n)
	}
}

// takeOldest takes the oldest extent out of the inventory, if it is free.
func (l *Log) takeOldest() (uint64, bool) {
	l.mu.Lock()
	n, free := l.extents[0], l.oldestIsFree()
	if free {
		l.extents, l.freedBelow = l.extents[1:], n+1
	}
	l.mu.Unlock()
	if free {
		l.forgetReader(n)
	}
	return n, free
}

// restoreOldest undoes takeOldest, so that the work on the file is tried again.
func (l *Log) restoreOldest(n uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.extents = slices.Insert(l.extents, 0, n)
}

// retireOldest sets the oldest extent aside for reuse, or deletes it, if it is free.
func (l *Log) retireOldest() error {
	l.mu.Lock()
	keep := len(l.reusable) < l.maxReusable()
	// A circular log's window may have moved on since this work was chosen.
	wanted := l.cfg.Retention == Circular && l.nextExtent() < l.limit
	l.mu.Unlock()
	if wanted {
		return nil
	}
	n, ok := l.takeOldest()
	if !ok {
		return nil
	}
	var err error
	if !keep {
		err = l.delete(ExtentName(n))
	} else if err = l.cfg.FS.Rename(l.cfg.extentPath(n), l.cfg.path(reuseName(n))); err == nil {
		l.addReusable(n)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		l.restoreOldest(n)
		return fmt.Errorf("release a log extent: %w", err)
	}
	return l.syncFolder()
}

// removeSurplus removes the last extent past the window. Going backwards, one
// sync at a time, a crash leaves no gap that would look like a lost extent.
func (l *Log) removeSurplus() error {
	l.mu.Lock()
	n := l.surplus[len(l.surplus)-1]
	l.mu.Unlock()
	l.forgetReader(n)
	if err := l.delete(ExtentName(n)); err != nil {
		return err
	}
	if err := l.syncFolder(); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.surplus = l.surplus[:len(l.surplus)-1]
	return nil
}

func (l *Log) removeReusable() error {
	l.mu.Lock()
	n := l.reusable[0]
	l.reusable = l.reusable[1:]
	l.mu.Unlock()
	err := l.delete(reuseName(n))
	if err != nil {
		l.addReusable(n)
	}
	return err
}

// removeDraft tries once: making the next extent overwrites the file anyway.
func (l *Log) removeDraft() error {
	l.mu.Lock()
	l.draft = false
	l.mu.Unlock()
	return l.cfg.remove(draftName)
}

func (l *Log) delete(name string) error {
	if err := l.cfg.remove(name); err != nil {
		return fmt.Errorf("delete a log extent: %w", err)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.counters.ExtentsDeleted++
	return nil
}

// syncFolder stops the log if the sync fails, as any failed sync does, unless
// the disk is merely full or the folder deleted. Nothing relies on the names until a sync succeeds.
func (l *Log) syncFolder() error {
	err := l.cfg.FS.SyncDir(l.cfg.Dir)
	if err != nil && !errors.Is(err, vfs.ErrNoSpace) && !errors.Is(err, fs.ErrNotExist) {
		l.fail(err)
	}
	return err
}

// noticeRemovals forgets the old extents that the operator has taken away.
func (l *Log) noticeRemovals() {
	for {
		l.mu.Lock()
		n := l.extents[0]
		inactive := n < l.base
		l.mu.Unlock()
		if !inactive {
			return
		}
		if _, err := l.cfg.FS.Stat(l.cfg.extentPath(n)); !errors.Is(err, fs.ErrNotExist) {
			return
		}
		l.mu.Lock()
		l.extents = l.extents[1:]
		l.mu.Unlock()
	}
}
