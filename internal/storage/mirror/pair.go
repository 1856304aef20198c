// Package mirror keeps the recovery log in two folders, and shows package wal one.
//
// It rests on three rules, which docs/internals/mirror.md explains:
//
//  1. An operation succeeds only when every current copy has done it, so each is a whole log by itself.
//  2. A copy stops being current only once the other copy and the data folder durably say so.
//  3. A copy becomes current only once it durably has all that the other has.
//
// A start calls New, LockFolders, Examine and Mend, replays the log, calls Begin before it writes, and
// at its end calls End and Close.
package mirror

import (
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/storage/vfs"
)

// Config says where the copies are.
type Config struct {
	FS      vfs.FS
	DataDir string // a View may do without
	// LogDir and MirrorDir are the folders of extents. Without a MirrorDir, a Pair only makes sure
	// that the log is not a stale copy, and that a mirror it once had is never trusted again.
	LogDir, MirrorDir string
	// LockFile is the name of the file that is locked beside each of them.
	LockFile string
	Errors   errlog.Sink // may be nil
}

// Dirs lists the folders of extents, the log's own first.
func (c Config) Dirs() []string {
	if c.MirrorDir == "" {
		return []string{filepath.Clean(c.LogDir)}
	}
	return []string{filepath.Clean(c.LogDir), filepath.Clean(c.MirrorDir)}
}

// role is what a copy takes part in.
type role uint8

const (
	out     role = iota
	joining      // it is written, but is not yet known to be on its disk
	current
)

// logCopy is one of the two folders.
type logCopy struct {
	dir string

	// Pair.mu guards these.
	role role
	life uint64 // rises each time that it joins, so that no old descriptor or error counts
	CopyStatus
	// lends is set while it holds an earlier state of this log, and nothing else.
	lends bool
	// hanging counts the operations that have been given up, and have not ended.
	hanging int
	// hung is set from then until it is dropped, so that no operation gives up one copy after the other.
	hung bool

	// putBacks counts the files that it has been given anew. A descriptor from before may be of the lost one.
	putBacks atomic.Uint64
	lock     atomic.Pointer[folderLock]
}

// lives has, for each copy that an operation goes to, its life then; otherwise 0.
type lives [2]uint64

// Pair is a vfs.FS in which the files in LogDir are kept in both folders. All other names
// pass through. It is safe for concurrent use once it has been examined.
type Pair struct {
	vfs.FS
	cfg     Config
	storeID [16]byte
	copies  []*logCopy
	// overlay, if set, takes the repairs, and the disks are only read.
	overlay *overlay

	// gate is shared by whatever changes files or names. Whoever has it alone sees no change
	// half done, and lets go quickly.
	gate gate
	// heals counts the times that the log has found fault with what it read.
	heals atomic.Uint64
	// abandoned counts the operations that were left hanging on a disk.
	abandoned atomic.Uint64

	// recording is held across I/O, and comes before mu. It guards what follows.
	recording gate
	ledger    ledger
	begun     bool // until then nothing is confirmed, so nothing need be recorded
	closed    bool

	mu                sync.Mutex // never held across I/O
	changes           changes    // not nil during a rebuild
	failures, repairs uint64
	oneDisk           bool

	keeper keeper
}

// New touches no disk.
func New(cfg Config) *Pair {
	p := &Pair{FS: cfg.FS, cfg: cfg}
	for _, dir := range cfg.Dirs() {
		p.copies = append(p.copies, &logCopy{dir: dir, life: 1})
	}
	return p
}

// serving lists the copies that have at least that role.
func (p *Pair) serving(least role) (l lives) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for i, c := range p.copies {
		if c.role >= least {
			l[i] = c.life
		}
	}
	return l
}

// CurrentDirs lists the folders that hold all that has been confirmed.
func (p *Pair) CurrentDirs() (dirs []string) {
	for i, life := range p.serving(current) {
		if life != 0 {
			dirs = append(dirs, p.copies[i].dir)
		}
	}
	return dirs
}

// judge turns what each copy made of an operation into one result. A copy that alone has
// failed is dropped. If both have, the fault is the log's to deal with, as on one disk.
func (p *Pair) judge(tried lives, errs [2]error) error {
	for i, err := range errs {
		other := 1 - i
		switch {
		case err == nil:
		case tried[other] == 0:
			return err
		case errs[other] != nil:
			return likelier(err, errs[other])
		default:
			if dropErr := p.drop(i, tried[i], err); dropErr != nil {
				p.abandonJoin(other, err) // it has done what the log will take for undone
				return errors.Join(err, dropErr)
			}
		}
	}
	return nil
}

var errNoOtherCopy = errors.New("the log has no other copy that is current")

// drop takes a copy out of use, unless that life of it has ended already. Until that is on
// disk the copy keeps its role, so that no other operation succeeds without it.
func (p *Pair) drop(i int, life uint64, cause error) error {
	p.recording.Lock()
	defer p.recording.Unlock()
	c, serving := p.copies[i], p.serving(current)
	if p.serving(joining)[i] != life {
		return nil
	}
	if serving[i] != 0 {
		if serving[i] = 0; serving == (lives{}) {
			return errNoOtherCopy
		}
		if p.begun {
			if _, err := p.record(serving, mustExist); err != nil {
				return fmt.Errorf("the log cannot go on without its copy in %s, since that could not be recorded: %w", c.dir, err)
			}
		}
	}
	p.takeOut(i, cause)
	return nil
}

func (p *Pair) abandonJoin(i int, cause error) {
	p.recording.Lock()
	defer p.recording.Unlock()
	if p.serving(joining)[i] != 0 && p.serving(current)[i] == 0 {
		p.takeOut(i, cause)
	}
}

// takeOut is called with p.recording held.
func (p *Pair) takeOut(i int, cause error) {
	c := p.copies[i]
	p.mu.Lock()
	was := c.role
	if c.role, c.hung, c.Fault = out, false, cause.Error(); was == current {
		c.State, c.Since = Failed, time.Now()
		p.failures++
	}
	p.mu.Unlock()
	if was == current && p.begun {
		p.reportFailed(i)
	}
}

// End follows the log's own end. If that was orderly it is recorded, so that a copy of a
// folder from while the log ran is known to be stale.
func (p *Pair) End(orderly bool) {
	if p.keeper.stop() && orderly && len(p.copies) == 2 && !p.IsNew() {
		p.checkRecords()
		_ = p.recordAll() // the last record is as true
	}
}

// Close frees the locks.
func (p *Pair) Close() {
	p.keeper.stop()
	p.recording.Lock()
	p.closed = true
	p.recording.Unlock()
	for _, c := range p.copies {
		c.lock.Swap(nil).close()
	}
}

// folderLock keeps other processes out of a copy.
type folderLock struct {
	held io.Closer
	file vfs.File // open to show whether it still has its name
}

func (p *Pair) lockPath(i int) string {
	return filepath.Join(filepath.Dir(p.copies[i].dir), p.cfg.LockFile)
}

// keepLocked locks a copy, or does so again if the lock's file has been deleted.
func (p *Pair) keepLocked(i int) error {
	c, path := p.copies[i], p.lockPath(i)
	if len(p.copies) == 1 || p.overlay != nil || filepath.Dir(path) == filepath.Clean(p.cfg.DataDir) {
		return nil // the caller has the lock
	}
	if l := c.lock.Load(); l != nil {
		if named, err := l.file.HasName(path); named || errors.Is(err, errHangs) {
			return err
		}
		c.lock.Swap(nil).close()
	}
	held, err := p.disk(i).Lock(path)
	if errors.Is(err, vfs.ErrLocked) {
		return fmt.Errorf("another queue manager uses %s (%w); stop that one, or choose another folder", filepath.Dir(path), vfs.ErrLocked)
	} else if err != nil {
		return err
	}
	file, err := p.disk(i).OpenRead(path)
	if err != nil {
		return errors.Join(err, held.Close())
	}
	c.lock.Store(&folderLock{held: held, file: file})
	return nil
}

func (l *folderLock) close() {
	if l != nil {
		_, _ = l.file.Close(), l.held.Close() // nothing was written to them, and their disk may be gone
	}
}
