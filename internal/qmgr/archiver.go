package qmgr

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"time"

	"github.com/keelq/keelq/internal/errlog"
	"github.com/keelq/keelq/internal/vfs"
	"github.com/keelq/keelq/internal/wal"
)

// archiveRetry is the pause after a failure to archive.
const archiveRetry = 5 * time.Second

// archive is the goroutine that copies complete extents to LogArchivePath. A mark
// that a crash takes back costs only a comparison at the next start.
func (m *Manager) archive() {
	for {
		var retry <-chan time.Time
		if log := m.log.Status(); log.AwaitingArchive.Extents > 0 {
			err := m.archiveExtent(log.OldestUnarchived)
			if err == nil {
				err = m.log.MarkArchived(log.OldestUnarchived)
			}
			m.mu.Lock()
			m.archiveErr = err
			if err == nil {
				m.announceLog()
			} else if m.stopped == nil {
				m.reportRarely("archive", errlog.Entry{
					ID: "KLQ0017E", Text: fmt.Sprintf("Log extent %s could not be archived: %v", wal.ExtentName(log.OldestUnarchived), err),
					Explanation: "It and all later extents are kept, so the log's disk fills. The copy is tried again every few seconds.",
					Action:      "Check " + m.cfg.LogArchivePath + ".",
				})
			}
			m.unlock()
			if retry = time.After(archiveRetry); err == nil && m.serving.Err() == nil {
				continue
			}
		}
		select {
		case <-m.archiveKick:
		case <-retry:
		case <-m.quit:
			return
		}
	}
}

// archiveExtent gives the copy its name only once it is synced and has been read
// back. It never replaces a different file. It needs no mutex.
func (m *Manager) archiveExtent(n uint64) error {
	fsys, dir := m.cfg.FS, m.cfg.LogArchivePath
	from, to := filepath.Join(m.cfg.LogDir, wal.ExtentName(n)), filepath.Join(dir, wal.ExtentName(n))
	holder := wal.Holder{Kind: wal.Archiving, Name: "the copy to " + dir}
	m.log.Hold(holder, wal.ExtentStart(n))
	defer m.log.Release(holder)
	if err := vfs.MkdirAll(fsys, dir); err != nil {
		return err
	}
	if _, err := fsys.Stat(to); errors.Is(err, fs.ErrNotExist) {
		m.verifyExtent(n)
		draft := to + vfs.TempSuffix
		if err = m.copyFile(from, draft); err == nil {
			err = m.compareFiles(from, draft)
		}
		if err == nil {
			err = fsys.Rename(draft, to)
		}
		if err != nil {
			_ = fsys.Remove(draft) // the next attempt overwrites it anyway
			return err
		}
	} else if err != nil {
		return err
	} else if err := m.compareFiles(from, to); err != nil {
		return fmt.Errorf("%w; if that file belongs to another queue manager, give each its own LogArchivePath", err)
	}
	return fsys.SyncDir(dir)
}

// verifyExtent only reports: a damaged extent is still worth keeping, and refusing
// it would hold the log for ever.
func (m *Manager) verifyExtent(n uint64) {
	err := m.log.Scan(wal.ExtentStart(n), func(rec wal.Record) error {
		if rec.Pos.Extent() > n {
			return io.EOF
		}
		return nil
	})
	if errors.Is(err, wal.ErrDamaged) {
		m.report(errlog.Entry{
			ID: "KLQ0018E", Text: "A log extent that is being archived is damaged: " + err.Error(),
			Explanation: "Neither media recovery nor a roll-forward can pass that point.",
			Action:      "Run `keelq image` for all queues and take a new backup, then check the disk.",
		})
	}
}

const copyChunk = 1 << 20

func (m *Manager) copyFile(from, to string) (err error) {
	source, err := m.cfg.FS.OpenRead(from)
	if err != nil {
		return err
	}
	defer source.Close()
	target, err := m.cfg.FS.Create(to)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, target.Close()) }()
	size := m.cfg.extentSize()
	chunk := make([]byte, min(copyChunk, size))
	for offset := int64(0); offset < size; offset += copyChunk {
		b := chunk[:min(copyChunk, size-offset)]
		if n, err := source.ReadAt(b, offset); n < len(b) {
			return err
		}
		if _, err := target.WriteAt(b, offset); err != nil {
			return err
		}
		// Chunk by chunk, so that a log on the same disk never waits behind a whole extent.
		if err := errors.Join(target.Sync(), m.serving.Err()); err != nil {
			return err
		}
	}
	return nil
}

func (m *Manager) compareFiles(original, duplicate string) error {
	a, err := m.cfg.FS.OpenRead(original)
	if err != nil {
		return err
	}
	defer a.Close()
	b, err := m.cfg.FS.OpenRead(duplicate)
	if err != nil {
		return err
	}
	defer b.Close()
	if err := b.DropCache(); err != nil {
		return err
	}
	size := m.cfg.extentSize()
	want, got := make([]byte, min(copyChunk, size)), make([]byte, min(copyChunk, size))
	for offset := int64(0); offset < size; offset += copyChunk {
		length := min(copyChunk, size-offset)
		if n, err := a.ReadAt(want[:length], offset); int64(n) < length {
			return err
		}
		n, err := b.ReadAt(got[:length], offset)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if !bytes.Equal(want[:length], got[:n]) {
			return fmt.Errorf("%s differs from the extent, from about offset %d", duplicate, offset)
		}
	}
	return nil
}
