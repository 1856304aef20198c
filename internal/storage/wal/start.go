package wal

import (
	"bytes"
	"errors"
	"fmt"
)

// Start makes all that Replay delivered durable, and begins to write in a new
// epoch. A Restart hold must have been set. It needs no free disk space.
func (l *Log) Start(h Hooks) error {
	l.mu.Lock()
	ready := l.phase == replayed && l.holds.hasRestart()
	w := &writer{log: l, at: l.resume, epoch: l.resume.epoch + 1}
	l.mu.Unlock()
	if !ready {
		return errors.New("wal: Start must follow Replay and a Restart hold, once")
	}
	if err := l.settle(w); err != nil {
		w.closeFiles()
		return fmt.Errorf("start the recovery log in %s: %w", l.cfg.Dir, err)
	}

	l.mu.Lock()
	l.hooks, l.phase, l.tail.frame = h, running, nil
	l.openWindow()
	l.mu.Unlock()
	n := &noter{log: l, file: l.noted}
	n.catchUp() // at once, to claim its space while there is some
	go n.run()
	go w.run()
	go l.prepare()
	return nil
}

// settle brings the disk into line with what Replay saw.
func (l *Log) settle(w *writer) error {
	// The last process may have been killed between renaming an extent and syncing the folder.
	if err := l.cfg.FS.SyncDir(l.cfg.Dir); err != nil {
		return err
	}
	// No other frame vouches for the last, so it may be in the cache alone.
	if l.tail.pos != 0 {
		if err := l.cfg.ensureOnDisk(l.tail.frame, l.tail.pos); err != nil {
			return err
		}
	}

	// The page after it may start a torn frame, which later writes could happen
	// to complete. A mark overwrites that page, but one is written only after
	// data, or restarts would use up a full log.
	l.mu.Lock()
	mark := job{space: l.frameSpace(), committed: l.committed}
	due := l.needsMark && mark.space > 0
	l.mu.Unlock()
	if due {
		return w.write(mark)
	}
	if err := l.cfg.ensureOnDisk(zeros[:pageSize], w.at.Pos); err != nil {
		return err
	}
	return w.openExtent()
}

// ensureOnDisk makes the disk itself hold b at p. After a kill, a sync is
// enough. After a failed sync the cache calls the pages clean, and they must be
// written again. But they may also have been confirmed, and then a write would
// put them at risk; so they are written only if the disk turns out to lack them.
func (c *Config) ensureOnDisk(b []byte, p Pos) error {
	f, err := c.openExtent(p.Extent(), c.FS.Open)
	if err != nil {
		return err
	}
	defer f.Close()
	if err := f.Sync(); err != nil {
		return err
	}
	if err := f.DropCache(); err != nil {
		return err
	}
	stored := make([]byte, len(b))
	if err := c.read(f, stored, p); err != nil {
		return err
	}
	if bytes.Equal(stored, b) {
		return nil
	}
	return writeDurably(f, b, p.Offset())
}
