package wal

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/keelq/keelq/internal/storage/vfs"
)

// folder is the turn to make, rename and remove the log's files, which one goroutine has at a time.
type folder struct{ log *Log }

func (l *Log) takeFolder() folder {
	l.folderTurn <- struct{}{}
	return folder{l}
}

func (f folder) leave() {
	f.log.mu.Lock()
	f.log.inHand = 0
	f.log.mu.Unlock()
	<-f.log.folderTurn
}

// tend does the most urgent piece of work in the folder, if there is any.
func (f folder) tend() (worked bool, err error) {
	l := f.log
	var task func() error
	l.mu.Lock()
	switch {
	case l.failure != nil || l.stopping():
	case l.draft:
		task = f.removeDraft
	case len(l.surplus) > 0:
		task = f.removeSurplus
	case l.nextExtent() < l.limit && l.mayAddExtent():
		task = f.addExtent
	case l.oldestIsFree():
		task = f.retireOldest
	case len(l.reusable) > l.maxReusable():
		task = f.removeReusable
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
func (f folder) addExtent() error {
	l := f.log
	l.mu.Lock()
	n := l.nextExtent()
	l.mu.Unlock()
	if n == lastExtent {
		return errors.New("the recovery log has used up its extent numbers; move the queue manager to a new log")
	}
	reused, err := f.reuseAs(n)
	if err == nil && !reused {
		err = l.cfg.createExtent(n, l.nextVersion(), l.stop)
	}
	if err == nil {
		err = f.syncFolder()
	}
	if err != nil {
		return fmt.Errorf("make log extent %s: %w", l.cfg.shownExtent(n), err)
	}

	l.mu.Lock()
	l.extents, l.inHand = append(l.extents, n), 0
	l.limit = max(l.limit, n+1)
	l.stalled, l.extentError, l.roomChanged = false, nil, true
	if reused {
		l.counters.ExtentsReused++
	} else {
		l.counters.ExtentsCreated++
	}
	l.mu.Unlock()
	if l.cfg.Retention == Manual {
		f.noticeRemovals()
	}
	return nil
}

// reuseAs turns an old file into extent n, and reports whether there was one.
func (f folder) reuseAs(n uint64) (bool, error) {
	l := f.log
	for {
		name, putBack, err := f.takeReusable()
		if name == "" {
			return false, err
		}
		err = l.cfg.reuseExtent(name, n, l.nextVersion())
		if errors.Is(err, errUnfit) {
			if err = f.delete(name); err == nil {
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
func (f folder) takeReusable() (name string, putBack func(), err error) {
	l := f.log
	if l.cfg.Retention == Circular {
		if n, ok := f.takeOldest(); ok {
			return ExtentName(n), func() { f.restoreOldest(n) }, nil
		}
	}
	l.mu.Lock()
	none := len(l.reusable) == 0
	l.mu.Unlock()
	if none {
		if err := f.retireOldest(); err != nil {
			return "", nil, err
		}
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.reusable) == 0 {
		return "", nil, nil
	}
	n := l.reusable[0]
	l.reusable, l.inHand = l.reusable[1:], 1
	return reuseName(n), func() { f.addReusable(n) }, nil
}

func (f folder) addReusable(n uint64) {
	l := f.log
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.inHand = 0; !slices.Contains(l.reusable, n) {
		l.reusable = append(l.reusable, n)
	}
}

// takeOldest takes the oldest extent out of the inventory, if it is free.
func (f folder) takeOldest() (uint64, bool) {
	l := f.log
	l.mu.Lock()
	n, free := l.extents[0], l.oldestIsFree()
	if free {
		l.extents, l.freedBelow, l.inHand = l.extents[1:], n+1, 1
	}
	l.mu.Unlock()
	if free {
		l.forgetReader(n)
	}
	return n, free
}

// restoreOldest undoes takeOldest, so that the work on the file is tried again.
func (f folder) restoreOldest(n uint64) {
	l := f.log
	l.mu.Lock()
	defer l.mu.Unlock()
	l.extents, l.inHand = slices.Insert(l.extents, 0, n), 0
}

// retireOldest sets the oldest extent aside for reuse, or deletes it, if it is free.
func (f folder) retireOldest() error {
	l := f.log
	l.mu.Lock()
	keep := len(l.reusable) < l.maxReusable()
	// A circular log's window may have moved on since this work was chosen.
	wanted := l.cfg.Retention == Circular && l.nextExtent() < l.limit
	l.mu.Unlock()
	if wanted {
		return nil
	}
	n, ok := f.takeOldest()
	if !ok {
		return nil
	}
	var err error
	if !keep {
		err = f.delete(ExtentName(n))
	} else if err = l.cfg.FS.Rename(l.cfg.extentPath(n), l.cfg.path(reuseName(n))); err == nil {
		f.addReusable(n)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		f.restoreOldest(n)
		return fmt.Errorf("release a log extent: %w", err)
	}
	return f.syncFolder()
}

// removeSurplus removes the last extent past the window. Going backwards, one
// sync at a time, a crash leaves no gap that would look like a lost extent.
func (f folder) removeSurplus() error {
	l := f.log
	l.mu.Lock()
	n := l.surplus[len(l.surplus)-1]
	l.mu.Unlock()
	l.forgetReader(n)
	if err := f.delete(ExtentName(n)); err != nil {
		return err
	}
	if err := f.syncFolder(); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.surplus = l.surplus[:len(l.surplus)-1]
	return nil
}

func (f folder) removeReusable() error {
	l := f.log
	l.mu.Lock()
	n := l.reusable[0]
	l.reusable = l.reusable[1:]
	l.mu.Unlock()
	err := f.delete(reuseName(n))
	if err != nil {
		f.addReusable(n)
	}
	return err
}

// removeDraft tries once: making the next extent overwrites the file anyway.
func (f folder) removeDraft() error {
	l := f.log
	l.mu.Lock()
	l.draft = false
	l.mu.Unlock()
	return l.cfg.remove(draftName)
}

func (f folder) delete(name string) error {
	l := f.log
	if err := l.cfg.remove(name); err != nil {
		return fmt.Errorf("delete a log extent: %w", err)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.counters.ExtentsDeleted++
	l.inHand = 0
	return nil
}

// syncFolder stops the log if the sync fails, as any failed sync does, unless
// the disk is merely full or the folder deleted. Nothing relies on the names until a sync succeeds.
func (f folder) syncFolder() error {
	l := f.log
	err := l.cfg.FS.SyncDir(l.cfg.Dir)
	if err != nil && !errors.Is(err, vfs.ErrNoSpace) && !errors.Is(err, fs.ErrNotExist) {
		l.fail(err)
	}
	return err
}

// noticeRemovals forgets the old extents that the operator has taken away.
func (f folder) noticeRemovals() {
	l := f.log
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
