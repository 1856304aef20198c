package segment

import (
	"bytes"

	"github.com/keelq/keelq/internal/model/message"
)

// Reading ahead starts when a run is read in order. The window doubles each time
// that one is used up while still cached, so it stays small when more queues are
// draining than the cache has room for.
const (
	minWindow = 8 << 10
	maxWindow = 128 << 10
	// maxWindowShare keeps a window to this fraction of the cache.
	maxWindowShare = 8
	// windowCount keeps the window before too, for consumers that lag a little.
	windowCount = 2
)

// readAhead is where a run's readers have got to. Store.mu guards it.
type readAhead struct {
	next   int64 // the end of the last record read; 0 before the first
	newest int   // which window
}

func (it *item) holds(at block) bool {
	return it != nil && at.offset >= it.offset && at.end() <= it.offset+int64(len(it.bytes))
}

// planRead returns the record's bytes if a window has them. If not, it returns
// the size of the window to read from the record on, or 0 to read it alone.
func (c *cache) planRead(r *run, at block) (record []byte, window int64) {
	skipped := at.offset - r.ahead.next
	inOrder := r.ahead.next > 0 && skipped >= 0 && skipped <= minWindow
	r.ahead.next = at.end()
	for slot := len(r.blocks); slot < len(r.slots); slot++ {
		if r.slots[slot].holds(at) {
			it := c.part(r, slot)
			return it.bytes[at.offset-it.offset:][:at.length], 0
		}
	}
	window = max(minWindow, 4*int64(at.length))
	if last := r.slots[len(r.blocks)+r.ahead.newest]; last != nil {
		if end := last.offset + int64(len(last.bytes)); at.offset >= last.offset && at.offset <= end+minWindow {
			inOrder, window = true, max(window, 2*int64(len(last.bytes)))
		}
	}
	window = min(window, maxWindow, c.limit/maxWindowShare, r.recordsEnd-at.offset)
	if !inOrder || window < 2*int64(at.length) {
		return nil, 0
	}
	return nil, window
}

// Read returns the verified message of an entry of the run. The content belongs
// to the caller.
func (s *Store) Read(ref *Ref, e Entry) (message.Message, error) {
	at := e.record()
	var record []byte
	var window int64
	s.mu.Lock()
	r := s.cache.run(s.files[ref.File], ref)
	if r != nil {
		record, window = s.cache.planRead(r, at)
	}
	s.mu.Unlock()
	if record != nil {
		// A copy, or one message kept would keep its whole window.
		return source{ref: ref, file: r.file}.record(bytes.Clone(record), &e)
	}

	src, err := s.acquire(ref)
	if err != nil {
		return message.Message{}, err
	}
	defer s.release(src)
	if window > 0 {
		record, err = s.readWindow(src, r, at, window)
	} else {
		record, err = src.fetch(at)
	}
	if err != nil {
		return message.Message{}, err
	}
	return src.record(record, &e)
}

// readWindow caches size bytes from a record on, and returns a copy of the record.
func (s *Store) readWindow(src source, r *run, at block, size int64) ([]byte, error) {
	b, err := src.fill(make([]byte, size), at.offset, int(at.length))
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	r.ahead.newest = (r.ahead.newest + 1) % windowCount
	s.cache.addPart(r, len(r.blocks)+r.ahead.newest, &item{bytes: b, offset: at.offset})
	s.mu.Unlock()
	return bytes.Clone(b[:at.length]), nil
}
