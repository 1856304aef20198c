package wal

import (
	"fmt"
	"time"
)

const (
	// idleDelay is how long the log must be quiet before a mark vouches for its
	// last frame. Sooner, marks would get in the way of commits.
	idleDelay = 200 * time.Millisecond
	slowWrite = time.Second

	// An idle writer gives back a buffer or a queue larger than these.
	maxIdleBufferBytes = 64 << 10
	maxIdleEntries     = 1024
)

// writer is the state of the one goroutine that writes frames.
type writer struct {
	log     *Log
	extent  extentFile
	next    extentFile // open while the last frame of extent is written
	at      Cursor     // the next frame
	epoch   uint32
	work    queue
	buffer  []byte
	idle    *time.Timer
	yielder yielder
	namedAt time.Time // when the extent was last seen under its name

	completed []Pos  // the records that the last frame completed
	splitPos  Pos    // where the record that is partly written starts
	splitFrom Cursor // and its first frame
}

// job is one frame to write.
type job struct {
	space     int64 // the most that it may take
	committed uint64
	data      bool // otherwise it is a mark
	seal      bool
}

func (w *writer) run() {
	l := w.log
	defer close(l.writerDone)
	if err := w.loop(); err != nil {
		l.fail(err)
	}
	w.closeFiles()

	l.mu.Lock()
	failure := l.failure
	l.answerAdvances(l.usable())
	l.incoming = queue{}
	l.mu.Unlock()
	if failure != nil && l.hooks.Failed != nil {
		l.hooks.Failed(failure)
	}
}

// loop writes until the log is closed or has failed. There is no timer before a
// write: each takes whatever arrived during the last.
func (w *writer) loop() error {
	l := w.log
	for quiet := false; ; {
		l.mu.Lock()
		if asked := l.nameChecks; len(asked) > 0 {
			l.nameChecks = nil
			l.mu.Unlock()
			err := w.keepNamed()
			if err != nil {
				w.namedAt = time.Time{} // so that the next write looks too
			}
			for _, done := range asked {
				done <- err
			}
			continue
		}
		j, found := w.nextJob(quiet)
		failed, ending, stuck := l.failure != nil, l.phase == closing, !l.preparing()
		markDue := l.needsMark && !quiet
		l.mu.Unlock()

		switch {
		case failed:
			return nil
		case found:
			if err := w.write(j); err != nil {
				return err
			}
			if quiet && !j.data {
				w.shrink()
			}
			quiet = false
			// Let those just confirmed run first. They would otherwise wait for this
			// thread's processor throughout the next sync, and miss that write.
			if len(w.completed) > 1 {
				w.yielder.yield()
			}
		case ending && w.work.empty():
			return w.keepNamed()
		case ending && stuck:
			return fmt.Errorf("%w for the records that were still queued", ErrNoRoom)
		default:
			quiet = w.sleep(markDue)
		}
	}
}

// nextJob decides what to write now, if anything. l.mu is held.
func (w *writer) nextJob(quiet bool) (job, bool) {
	l := w.log
	j := job{space: l.frameSpace(), committed: l.committed}
	if w.work.bytes < j.space || w.work.empty() {
		w.work.absorb(&l.incoming)
	}
	if len(l.advances) > 0 && !w.work.started {
		if l.advancing = true; l.room() < 0 {
			l.answerAdvances(fmt.Errorf("cannot move to the next extent: %w; try again after a checkpoint", ErrNoRoom))
		}
	}
	j.seal = l.advancing
	j.data = !j.seal && !w.work.empty()
	mark := l.needsMark && (quiet || l.phase == closing)
	if j.space == 0 || !j.seal && !j.data && !mark {
		return j, false
	}
	l.claimed = l.end.Extent()
	if j.seal || l.end.Offset()+j.space == l.cfg.extentSize() {
		l.claimed++
	}
	l.writingSince = time.Now()
	return j, true
}

// answerAdvances ends the calls of Advance that are waiting. l.mu is held.
func (l *Log) answerAdvances(err error) {
	for _, done := range l.advances {
		done <- err
	}
	l.advances, l.advancing = nil, false
}

// sleep waits to be woken. If timed, it gives up after idleDelay and says so.
func (w *writer) sleep(timed bool) (quiet bool) {
	if !timed {
		<-w.log.wakeWriter
		return false
	}
	if w.idle == nil {
		w.idle = time.NewTimer(idleDelay)
	} else {
		w.idle.Reset(idleDelay)
	}
	select {
	case <-w.log.wakeWriter:
		w.idle.Stop()
		return false
	case <-w.idle.C:
		return true
	}
}

func (w *writer) shrink() {
	if len(w.buffer) > maxIdleBufferBytes {
		w.buffer = nil
	}
	if w.work.empty() && cap(w.work.entries) > maxIdleEntries {
		w.work, w.completed = queue{}, nil
	}
}

// write writes and syncs one frame, and reports it.
func (w *writer) write(j job) error {
	l := w.log
	if err := w.openExtent(); err != nil {
		return err
	}
	h := frameHeader{previous: w.at.previous, epoch: w.epoch, pos: w.at.Pos, durable: w.at.Pos, committed: j.committed}
	if j.seal {
		h.flags = flagSealed
	}
	w.completed = w.completed[:0]
	var spent int64
	if j.data {
		spent = w.pack(&h, w.reserve(min(j.space, roundUpToPage(frameHeaderSize+w.work.bytes)), j.space))
	}
	frame := w.reserve(h.size(), j.space)
	h.finish(frame, w.extent.seed)

	next := h.following(l.cfg.extentSize())
	moved := next.Extent() != h.pos.Extent()
	if moved {
		if err := w.openNext(next.Extent()); err != nil {
			return err
		}
	}

	began := time.Now()
	if err := writeDurably(w.extent.File, frame, h.pos.Offset()); err != nil {
		return fmt.Errorf("write at %v: %w", h.pos, err)
	}
	took := time.Since(began)
	l.lastWrite = lastWrite{h.size(), took}

	if began.Sub(w.namedAt) >= nameCheckInterval || moved {
		// A mark or a seal confirms nothing, and the owner may yet save the extent's work.
		if err := w.keepNamed(); err == nil {
			w.namedAt = began
		} else if j.data {
			return err
		}
	}
	w.at = Cursor{Pos: next, proven: next, previous: h.sum, epoch: w.epoch}
	resume := w.at
	if w.work.started {
		resume = w.splitFrom
		resume.proven = next
	}

	l.mu.Lock()
	l.end, l.resume, l.needsMark = next, resume, len(w.completed) > 0
	if l.needsMark {
		l.recordsEnd = next
		wake(l.wakeNoter)
	}
	l.queuedCost -= spent
	l.writingSince, l.advancing = time.Time{}, false
	l.counters.addWrite(&h, len(w.completed), took)
	if moved {
		l.moveWindow()
	}
	l.mu.Unlock()

	if (j.data || j.seal) && l.hooks.Durable != nil {
		l.hooks.Durable(w.completed, resume)
	}
	if took > slowWrite && l.hooks.SlowWrite != nil {
		l.hooks.SlowWrite(took)
	}
	if moved {
		w.leaveExtent()
	}
	return nil
}

// reserve returns size bytes of the buffer, which grows as far as it is needed.
func (w *writer) reserve(size, most int64) []byte {
	if int64(len(w.buffer)) < size {
		w.buffer = make([]byte, min(2*size, most))
	}
	return w.buffer[:size]
}

// pack fills the body of frame from the queue, and returns the cost that this pays off.
func (w *writer) pack(h *frameHeader, frame []byte) (spent int64) {
	q, at := &w.work, frameHeaderSize
	for !q.empty() && (q.started || len(frame)-at >= recordHeaderSize) {
		e, continued, began := &q.entries[q.entry], q.started, at
		if !continued {
			w.splitPos, w.splitFrom = h.pos+Pos(at), w.at
			q.takeHeader(frame[at:], w.splitPos, w.extent.seed)
			at += recordHeaderSize
		}
		n := q.takePayload(frame[at:])
		at += n
		if continued {
			h.carried = uint32(n)
		}
		if q.started {
			// The record pays as it goes, or Room would count its written part twice.
			share := int64(at - began)
			if began == frameHeaderSize {
				share += frameHeaderSize
			}
			e.cost -= share
			spent += share
			break
		}
		spent += e.cost
		w.completed = append(w.completed, w.splitPos)
	}
	h.length = uint32(at - frameHeaderSize)
	return spent
}

func (w *writer) openExtent() (err error) {
	if w.extent.File == nil {
		w.extent, err = w.log.cfg.openExtent(w.at.Pos.Extent(), w.log.cfg.FS.Open)
	}
	return err
}

func (w *writer) closeExtent() {
	if w.extent.File != nil {
		w.extent.Close() // all that was confirmed has been synced
		w.extent = extentFile{}
	}
}

func (w *writer) closeFiles() {
	w.closeExtent()
	w.extent, w.next = w.next, extentFile{}
	w.closeExtent()
}

// leaveExtent follows the last frame of an extent.
func (w *writer) leaveExtent() {
	l := w.log
	l.keepOpen(w.extent.number)
	w.closeExtent()
	w.extent, w.next, w.namedAt = w.next, extentFile{}, time.Time{}
	if l.hooks.NewExtent != nil {
		l.hooks.NewExtent(w.at.Pos.Extent())
	}
	l.mu.Lock()
	l.answerAdvances(nil)
	l.mu.Unlock()
}
