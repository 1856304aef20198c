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
	w := &writer{log: l, synced: l.resume, packer: packer{at: l.resume, epoch: l.resume.epoch + 1, extentSize: l.cfg.extentSize()}}
	l.mu.Unlock()
	if !ready {
		return errors.New("wal: Start must follow Replay and a Restart hold, once")
	}
	if err := l.settle(w); err != nil {
		w.closeFiles()
		return fmt.Errorf("start the recovery log in %s: %w", l.cfg.shown(l.cfg.Dir), err)
	}

	l.mu.Lock()
	l.writer, l.hooks, l.phase, l.tail.unproven = w, h, running, nil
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
	if err := l.alignCopies(); err != nil {
		return err
	}
	if frames := l.tail.unproven; len(frames) > 0 {
		if err := l.cfg.ensureOnDisk(frames...); err != nil {
			return err
		}
	}

	// Records that have been dropped are still sound, so a salvage could take them for real ones.
	if from := w.synced.Pos; l.tail.tornEnd > from+pageSize {
		if err := l.cfg.ensureOnDisk(pages{from, make([]byte, l.tail.tornEnd-from)}); err != nil {
			return err
		}
	}

	// The page after the end may start a torn frame, which later writes could
	// happen to complete. A mark overwrites that page, but one is written only after
	// data, or restarts would use up a full log.
	l.mu.Lock()
	mark := job{space: l.frameSpace(l.end), committed: l.committed}
	due := l.needsMark && mark.space > 0
	l.mu.Unlock()
	if due {
		return w.write(mark)
	}
	if err := l.cfg.ensureOnDisk(pages{w.synced.Pos, zeros[:pageSize]}); err != nil {
		return err
	}
	return w.openExtent()
}

// ensureOnDisk makes the disk itself hold the pages, which are all in one extent. After a kill, a sync is
// enough. After a failed sync the cache calls the pages clean, and they must be
// written again. But they may also have been confirmed, and then a write would
// put them at risk; so they are written only if the disk turns out to lack them.
func (c *Config) ensureOnDisk(all ...pages) error {
	f, err := c.openExtent(all[0].pos.Extent(), c.FS.Open)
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
	for _, p := range all {
		stored := make([]byte, len(p.bytes))
		err := c.read(f, stored, p.pos)
		if err == nil && !bytes.Equal(stored, p.bytes) {
			err = writeDurably(f, p.bytes, p.pos.Offset())
		}
		if err != nil {
			return err
		}
	}
	return nil
}
