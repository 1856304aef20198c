package wal

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"time"
)

// A log that has been wiped from some point on looks like one that ends there. So a
// file outside it notes how far its records are on disk. The note only ever lags, and
// one that is missing or cannot be verified says nothing.
//
// It has two pages, which are overwritten in turn: a torn write spares the other, and
// a full disk does not matter.
//
//	| magic 8 | checksum 4 | version 4 | store id 16 | position 8 | time 8 | zeros |
const (
	noteMagic   = "KEELQPOS"
	noteVersion = 1
	noteBytes   = 48
	notePages   = 2
	// noteDelay is how long after a write it is noted, and so spaces out the notes.
	noteDelay = 500 * time.Millisecond
)

type note struct {
	pos Pos // the records before it were on disk
	at  time.Time
}

func (c *Config) encodeNote(n note) []byte {
	page := make([]byte, pageSize)
	copy(page, noteMagic)
	le.PutUint32(page[12:], noteVersion)
	copy(page[16:], c.StoreID[:])
	le.PutUint64(page[32:], uint64(n.pos))
	le.PutUint64(page[40:], uint64(n.at.UnixMilli()))
	le.PutUint32(page[8:], checksum(0, page[12:noteBytes]))
	return page
}

// decodeNote gives the zero note for one of another log, such as that before a migration.
func (c *Config) decodeNote(b []byte) note {
	if string(b[:8]) != noteMagic || le.Uint32(b[8:]) != checksum(0, b[12:noteBytes]) || le.Uint32(b[12:]) != noteVersion || [16]byte(b[16:32]) != c.StoreID {
		return note{}
	}
	return note{Pos(le.Uint64(b[32:])), time.UnixMilli(int64(le.Uint64(b[40:])))}
}

// noteFile is the latest note, and the page to overwrite next.
type noteFile struct {
	note
	spare int64
}

func (c *Config) readNote() (found noteFile) {
	if c.NotePath == "" {
		return found
	}
	f, err := c.FS.OpenRead(c.NotePath)
	if err != nil {
		return found
	}
	defer f.Close()
	b := make([]byte, noteBytes)
	for page := range int64(notePages) {
		if _, err := f.ReadAt(b, page*pageSize); err != nil {
			continue
		}
		if n := c.decodeNote(b); n.pos > found.pos {
			found = noteFile{n, (page + 1) % notePages}
		}
	}
	return found
}

// checkEnd is for a log that seems to end there.
func (n note) checkEnd(c *Config, end Pos) error {
	if end >= n.pos {
		return nil
	}
	fault := c.damage(end, "no valid frame is here, but %s shows that records up to %v were on disk at %s", c.NotePath, n.pos, n.at.Format(time.RFC3339))
	fault.remedy = remedyRestore + "; or, to go on without the work that is lost, use `keelq log salvage`, or delete " + c.NotePath + " and start again"
	return fault
}

// write opens the file by name each time, and so makes it again if it has gone.
func (nf *noteFile) write(c *Config, pos Pos) (err error) {
	f, err := c.FS.Open(c.NotePath)
	if errors.Is(err, fs.ErrNotExist) {
		f, err = c.FS.Create(c.NotePath)
	}
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, f.Close()) }()
	size, err := f.Size()
	if err != nil {
		return err
	}
	n := note{pos, time.Now()}
	page := c.encodeNote(n)
	if size >= notePages*pageSize {
		err = writeDurably(f, page, nf.spare*pageSize)
	} else if err = writeDurably(f, append(page, page...), 0); err == nil {
		err = c.FS.SyncDir(filepath.Dir(c.NotePath))
	}
	if err == nil {
		*nf = noteFile{n, (nf.spare + 1) % notePages}
	}
	return err
}

// noter is the state of the goroutine that writes the note, so that no commit waits for it.
type noter struct {
	log  *Log
	file noteFile
}

func (n *noter) run() {
	l := n.log
	defer close(l.noterDone)
	for {
		select {
		case <-l.wakeNoter:
			select {
			case <-time.After(noteDelay):
			case <-l.stop:
			}
			n.write()
		case <-l.stop:
			n.catchUp()
			return
		}
	}
}

func (n *noter) catchUp() {
	if n.log.RecordsEnd() > n.file.pos {
		n.write()
	}
}

// write stops nothing if it fails. It is tried again after the next record.
func (n *noter) write() {
	l := n.log
	l.mu.Lock()
	failed := l.failure != nil
	l.mu.Unlock()
	if l.cfg.NotePath == "" || failed {
		return
	}
	select {
	case <-l.wakeNoter: // this note covers that write
	default:
	}
	err := n.file.write(&l.cfg, l.RecordsEnd())
	if err != nil {
		err = fmt.Errorf("the log's position cannot be noted: %w", err)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.noteError = err
}

// RecordsEnd is the end of the last frame that completed a record, once the log has
// been started. Unlike End it does not move for a mark, whose loss would cost nothing.
func (l *Log) RecordsEnd() Pos {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.recordsEnd
}
