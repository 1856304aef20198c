package wal

import (
	"fmt"
	"slices"

	"github.com/keelq/keelq/internal/base/bulk"
)

// maxIdleReaders bounds the extents kept open for reading. Beyond it, the least
// recently used is closed. Only active extents are kept open: an open file
// would hide that the operator has deleted it, and would keep its disk space.
const maxIdleReaders = 8

// reader is an extent open for reading, shared between goroutines.
type reader struct {
	extentFile
	users int // Log.readers counts as one; guarded by Log.mu
}

// ReadAt returns the durable record that starts at p, having verified it. The
// payload is the caller's. If nothing held the extent, the error may be ErrReleased.
func (l *Log) ReadAt(p Pos) (Record, error) {
	var record Record
	err := l.healing(p, func() (err error) {
		record, err = l.readRecord(p)
		return err
	})
	if err != nil {
		return Record{}, err
	}
	return record, nil
}

// explain keeps the reuse of an extent from being taken for damage.
func (l *Log) explain(p Pos, err error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if p.Extent() < l.freedBelow {
		return fmt.Errorf("read %s: %w", l.cfg.extentPath(p.Extent()), ErrReleased)
	}
	return err
}

func (l *Log) readRecord(p Pos) (Record, error) {
	r, err := l.acquire(p.Extent())
	if err != nil {
		return Record{}, err
	}
	defer l.release(r)

	head := make([]byte, recordHeaderSize)
	if err := l.cfg.read(r, head, p); err != nil {
		return Record{}, err
	}
	h, ok := decodeRecordHeader(head, p)
	next := p + recordHeaderSize + Pos(h.here)
	if !ok || next.Offset() > l.cfg.extentSize() {
		return Record{}, l.cfg.damage(p, "the record's header is not valid")
	}
	payload := bulk.Unzeroed(h.size)
	if err := l.cfg.read(r, payload[:h.here], p+recordHeaderSize); err != nil {
		return Record{}, err
	}
	for rest := payload[h.here:]; len(rest) > 0; {
		if next.Offset() == l.cfg.extentSize() {
			next = ExtentStart(next.Extent() + 1)
		}
		n, err := l.readCarried(next, rest)
		if err != nil {
			return Record{}, err
		}
		rest, next = rest[n:], next+frameHeaderSize+Pos(n)
	}
	if checksum(beginRecordSum(head, p, r.seed), payload) != h.sum {
		return Record{}, l.cfg.damage(p, "the record's checksum is wrong")
	}
	return Record{Header: h.Header, Pos: p, Payload: payload}, nil
}

// readCarried reads the piece of a split record that the frame at p carries.
func (l *Log) readCarried(p Pos, into []byte) (int, error) {
	r, err := l.acquire(p.Extent())
	if err != nil {
		return 0, err
	}
	defer l.release(r)

	head := make([]byte, frameHeaderSize)
	if err := l.cfg.read(r, head, p); err != nil {
		return 0, err
	}
	h, ok := decodeFrameHeader(head, p, r.seed, l.cfg.extentSize())
	if !ok || h.carried == 0 || int(h.carried) > len(into) {
		return 0, l.cfg.damage(p, "the frame does not continue the record before it")
	}
	return int(h.carried), l.cfg.read(r, into[:h.carried], p+frameHeaderSize)
}

// acquire opens extent n, or shares it. It goes by the file's name and not by
// the inventory, so an extent brought back from an archive is found at once.
func (l *Log) acquire(n uint64) (*reader, error) {
	l.mu.Lock()
	r, done := l.takeReader(n), l.phase == closed
	if r != nil {
		r.users++
		l.readers = append(l.readers, r)
	}
	l.mu.Unlock()
	if r != nil {
		return r, nil
	} else if done {
		return nil, ErrNotRunning
	}

	f, err := l.cfg.openExtent(n, l.cfg.FS.OpenRead)
	if err != nil {
		return nil, err
	}
	r = &reader{extentFile: f, users: 1}

	l.mu.Lock()
	var evicted *reader
	if l.phase != closed && n >= l.base && l.has(n) {
		evicted = l.takeReader(n) // opened by another goroutine meanwhile
		if len(l.readers) == maxIdleReaders {
			evicted = l.takeReader(l.readers[0].number)
		}
		r.users++
		l.readers = append(l.readers, r)
	}
	l.mu.Unlock()
	l.release(evicted)
	return r, nil
}

// release gives up one use of r, which may be nil.
func (l *Log) release(r *reader) {
	if r == nil {
		return
	}
	l.mu.Lock()
	r.users--
	last := r.users == 0
	l.mu.Unlock()
	if last {
		r.Close()
	}
}

// takeReader takes extent n out of l.readers, if it is there. l.mu is held.
func (l *Log) takeReader(n uint64) *reader {
	for i, r := range l.readers {
		if r.number == n {
			l.readers = slices.Delete(l.readers, i, i+1)
			return r
		}
	}
	return nil
}

// forgetReader closes extent n as soon as nobody is reading it.
func (l *Log) forgetReader(n uint64) {
	l.mu.Lock()
	r := l.takeReader(n)
	l.mu.Unlock()
	l.release(r)
}

// closeInactiveReaders closes the extents that have left the active log.
func (l *Log) closeInactiveReaders() {
	var inactive []uint64
	l.mu.Lock()
	for _, r := range l.readers {
		if r.number < l.base {
			inactive = append(inactive, r.number)
		}
	}
	l.mu.Unlock()
	for _, n := range inactive {
		l.forgetReader(n)
	}
}
