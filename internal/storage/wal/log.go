// Package wal is the recovery log: extents, frames, group commit, reading back,
// and the table of who holds which extent. It knows nothing of queues.
//
// A log is made once by Create. Each start then calls Open, Replay, Hold (for
// Restart, at least), Start and, at its end, Close.
//
// Recovery rests on four rules, which docs/internals/format-log.md explains:
//
//  1. A frame names the position before which all had been synced, and is reported only after all before it.
//  2. A page that has been synced is not written again until its extent is reused.
//  3. A file gets its S name only after its header and all its pages are durable.
//  4. The last frame of an extent is written only when the next extent exists.
package wal

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sync"
	"time"
)

// Header is the part of a record that the log stores but does not interpret.
type Header struct {
	Index, Term   uint64 // Index 0 marks an unnumbered record
	Type, Version uint8
}

// Record is one appended item, whole, however it was split on disk.
type Record struct {
	Header
	Pos     Pos
	Payload []byte
}

// Hooks tell the log's owner what happens. Any may be nil. They run on the
// log's goroutines, or in WriteNow, with none of its locks held, and may call any method that
// does not wait for those goroutines: all but Close, Advance and CheckFiles.
type Hooks struct {
	// Durable follows each sync of appended data, and Advance, in the order of the
	// log and one call at a time. positions, valid only during the call, are the starts of
	// the records that the write completed, in Append order; there are none in
	// the middle of a large record. A replay from resume sees every record not
	// yet reported.
	Durable func(positions []Pos, resume Cursor)
	// Failed is called once. The log is dead for good, and whether unreported
	// records are on disk is unknown.
	Failed func(error)
	// RoomChanged follows Reduce, and each success or failure in making an extent.
	RoomChanged func()
	// NewExtent says that writing has moved on to extent n.
	NewExtent func(n uint64)
	// SlowWrite says that a write and its sync took over a second.
	SlowWrite func(time.Duration)
	// Restored says that an extent had been deleted or replaced, and is back.
	Restored func(path string)
}

type phase uint8

const (
	opened phase = iota
	replayed
	running
	closing // the writer is draining the queue
	closed
)

// Log is an open recovery log. Open, Replay and Start are called in turn; all
// else may be called concurrently.
type Log struct {
	writer    *writer   // fixed by Start
	lastWrite lastWrite // the writer's alone

	cfg   Config
	hooks Hooks    // fixed by Start
	tail  tail     // from Replay, for Start
	noted noteFile // as it was found

	wakeWriter, wakePreparer, wakeNoter chan struct{}
	writerDone, preparerDone, noterDone chan struct{}
	stop                                chan struct{} // closed once the writer has ended
	// folderTurn is a channel because it is held across I/O.
	folderTurn chan struct{}

	mu      sync.Mutex // guards what follows; never held across I/O or a hook
	phase   phase
	failure error

	incoming     queue
	queuedCost   int64  // what the records not yet durable may still take
	end          Pos    // where the next frame goes; all before it is durable
	resume       Cursor // resume.Pos <= end
	recordsEnd   Pos    // recordsEnd <= end
	noteError    error
	needsMark    bool // the last frame holds data, and no later one vouches for it
	committed    uint64
	advances     []chan error // callers of Advance
	nameChecks   []chan error // callers of awaitNameCheck
	advancing    bool         // the rest of the current extent is being given up
	writingSince time.Time
	loan         loan
	version      uint32 // of the extents that are made from now on

	inventory
	window
	holds    holds
	archived ArchiveMarks
	readers  []*reader // least recently used first
	counters Counters
}

// Open reads the extents' headers and changes nothing. An extent that is
// damaged is reported only when it turns out to be needed.
func Open(cfg Config) (*Log, error) {
	if err := cfg.check(); err != nil {
		return nil, err
	}
	found, err := cfg.list()
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if len(found.extents) == 0 {
		return nil, &DamageError{Path: cfg.Dir, Problem: "the folder is missing or holds no log extent", remedy: remedyPath}
	}
	for _, n := range found.extents {
		if err := cfg.checkOwnership(n); err != nil {
			return nil, err
		}
	}
	return &Log{
		cfg:          cfg,
		inventory:    found,
		noted:        cfg.readNote(),
		wakeNoter:    make(chan struct{}, 1),
		noterDone:    make(chan struct{}),
		committed:    AllCommitted,
		version:      FormatVersion,
		holds:        newHolds(),
		wakeWriter:   make(chan struct{}, 1),
		wakePreparer: make(chan struct{}, 1),
		writerDone:   make(chan struct{}),
		preparerDone: make(chan struct{}),
		stop:         make(chan struct{}),
		folderTurn:   make(chan struct{}, 1),
	}, nil
}

// Append queues a record whose payload is parts, joined. It neither blocks nor
// copies: the bytes must stay untouched until the record is reported Durable.
// The caller has checked that its Cost is within Room. After a failure or Close
// the record is dropped, and never reported.
func (l *Log) Append(h Header, parts ...[]byte) { l.AppendPromised(0, h, parts...) }

// Promise takes cost from Room, for a record that will be appended a little later.
func (l *Log) Promise(cost int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.queuedCost += cost
}

// AppendPromised is Append, and gives back what was promised for the record.
func (l *Log) AppendPromised(promised int64, h Header, parts ...[]byte) {
	size := 0
	for _, part := range parts {
		size += len(part)
	}
	if size > MaxPayload {
		panic(fmt.Sprintf("wal: a record of %d bytes was appended without regard to its Cost", size))
	}
	cost := l.Cost(size)
	l.mu.Lock()
	if l.failure == nil && l.phase != closed {
		l.incoming.push(entry{Header: h, size: size, cost: cost}, parts)
		l.queuedCost += cost - promised
	}
	borrowed := l.loan.taken
	l.mu.Unlock()
	if !borrowed {
		wake(l.wakeWriter)
	}
}

// SetVersion sets the format version, at most FormatVersion, of the extents that are made from now on.
func (l *Log) SetVersion(version int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.version = uint32(min(version, FormatVersion))
}

func (l *Log) nextVersion() uint32 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.version
}

// AllCommitted is the committed index of a log without replicas: whatever is
// durable is committed.
const AllCommitted = ^uint64(0)

// SetCommitted sets the index that later frames call committed. It causes no write.
func (l *Log) SetCommitted(index uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.committed = index
}

// Committed is the index last set or, before that, the one in the last frame
// that Replay read. It is AllCommitted if there is neither.
func (l *Log) Committed() uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.committed
}

// End is where a later replay would resume: after all that Replay delivered or
// Durable reported. It must not be stored on disk before Start has succeeded.
func (l *Log) End() Cursor {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.resume
}

// Advance gives up the rest of the current extent, and returns when writing has
// moved to the next. Room falls by as much. It returns ErrNoRoom if the next
// extent is not ready, or if the queued records would no longer fit.
func (l *Log) Advance() error {
	done := make(chan error, 1)
	l.mu.Lock()
	err := l.usable()
	if err == nil {
		l.advances = append(l.advances, done)
	}
	l.mu.Unlock()
	if err != nil {
		return err
	}
	wake(l.wakeWriter)
	return <-done
}

// Close writes what is queued and a mark, and ends the log's goroutines. If the
// log has failed, it returns that failure.
func (l *Log) Close() error {
	l.mu.Lock()
	was := l.phase
	if was >= closing {
		l.mu.Unlock()
		return nil
	}
	l.phase = closing
	l.mu.Unlock()

	if was == running {
		wake(l.wakeWriter)
		<-l.writerDone
		close(l.stop)
		<-l.preparerDone
		<-l.noterDone
		l.takeFolder().leave() // waits for a Grow or Reduce under way
	}

	l.mu.Lock()
	l.phase = closed
	failure, readers := l.failure, slices.Clone(l.readers)
	l.mu.Unlock()
	for _, r := range readers {
		l.forgetReader(r.number)
	}
	return failure
}

// usable reports why the log cannot take a request. l.mu is held.
func (l *Log) usable() error {
	switch {
	case l.failure != nil:
		return l.failure
	case l.phase != running:
		return ErrNotRunning
	}
	return nil
}

// fail ends the log for good. The writer notices, and tells the owner.
func (l *Log) fail(cause error) {
	l.mu.Lock()
	if l.failure == nil {
		l.failure = fmt.Errorf("the recovery log in %s has stopped: %w; correct the fault and restart the queue manager", l.cfg.shown(l.cfg.Dir), cause)
	}
	l.mu.Unlock()
	wake(l.wakeWriter)
}

// Abandon ends the log as a failure does, so that it touches its files no more.
func (l *Log) Abandon(cause error) { l.fail(cause) }

func wake(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
