package wal

import (
	"fmt"
	"time"
)

const (
	// idleDelay is how long the log must be quiet before a mark vouches for its
	// last frames. Sooner, marks would get in the way of commits.
	idleDelay = 200 * time.Millisecond
	slowWrite = time.Second

	// An idle writer gives back a buffer or a queue larger than these.
	maxIdleBufferBytes = 64 << 10
	maxIdleEntries     = 1024
)

// writer decides when frames are written, and reports them in order. It belongs to its own
// goroutine, or while that sleeps to a committer that has borrowed it.
type writer struct {
	log    *Log
	packer packer
	extent extentFile
	next   extentFile // open while the last frame of extent is written
	synced Cursor     // after the last frame that has been reported

	own     flight // for a write that the writer waits for
	overlap overlap

	alarm    alarm
	yielder  yielder
	syncedAt time.Time
	namedAt  time.Time // when the extent was last seen under its name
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

// loop writes until the log is closed or has failed. No timer comes before a write
// that finds the disk idle: it takes whatever arrived during the last.
func (w *writer) loop() error {
	l := w.log
	for {
		if err := w.land(); err != nil {
			return err
		}
		if w.overlaps() {
			w.gather()
		}
		now := time.Now()
		spare, notBefore := w.nextFlight(now)
		flying := w.overlap.busy()

		l.mu.Lock()
		if asked := l.nameChecks; len(asked) > 0 {
			l.nameChecks = nil
			l.mu.Unlock()
			w.answerNameChecks(asked)
			continue
		}
		j, found := job{}, false
		if !flying || spare != nil && len(l.advances) == 0 {
			j, found = w.nextJob(now)
		}
		failed, ending, stuck := l.failure != nil, l.phase == closing && !flying, !l.preparing()
		var wakeAt time.Time
		switch markAt := w.syncedAt.Add(idleDelay); {
		case found:
		case flying && (!w.packer.work.empty() || !l.incoming.empty()):
			wakeAt = notBefore
		case !flying && l.needsMark && now.Before(markAt):
			wakeAt, l.loan.offered = markAt, !failed && !ending && w.suitsLoan()
		}
		l.mu.Unlock()

		switch {
		case failed:
			return nil
		case found && j.data && spare != nil:
			if err := w.launch(spare, j); err != nil {
				return err
			}
		case found:
			if err := w.write(j); err != nil {
				return err
			}
			// Let those just confirmed run first. They would otherwise wait for this
			// thread's processor throughout the next sync, and miss that write.
			if len(w.own.completed) > 1 {
				w.yielder.yield()
			}
		case ending && w.packer.work.empty():
			return w.keepNamed()
		case ending && stuck:
			return fmt.Errorf("%w for the records that were still queued", ErrNoRoom)
		default:
			w.sleep(wakeAt)
		}
	}
}

// nextJob decides what to write now, if anything. l.mu is held.
func (w *writer) nextJob(now time.Time) (job, bool) {
	l, work, at := w.log, &w.packer.work, w.packer.at.Pos
	j := job{space: l.frameSpace(at), committed: l.committed}
	if work.bytes < j.space || work.empty() {
		work.absorb(&l.incoming)
	}
	if len(l.advances) > 0 && !work.started {
		if l.advancing = true; l.room() < 0 {
			l.answerAdvances(fmt.Errorf("cannot move to the next extent: %w; try again after a checkpoint", ErrNoRoom))
		}
	}
	j.seal = l.advancing
	j.data = !j.seal && !work.empty()
	mark := l.needsMark && !w.overlap.busy() && (now.Sub(w.syncedAt) >= idleDelay || l.phase == closing)
	if j.space == 0 || !j.seal && !j.data && !mark {
		return j, false
	}
	l.claimed = at.Extent()
	if j.seal || at.Offset()+j.space == l.cfg.extentSize() {
		l.claimed++
	}
	if l.writingSince.IsZero() {
		l.writingSince = now
	}
	return j, true
}

// answerAdvances ends the calls of Advance that are waiting. l.mu is held.
func (l *Log) answerAdvances(err error) {
	for _, done := range l.advances {
		done <- err
	}
	l.advances, l.advancing = nil, false
}

// sleep waits to be woken, which the end of a write in flight does too, or until that time.
func (w *writer) sleep(until time.Time) {
	select {
	case <-w.log.wakeWriter:
	case <-w.alarm.set(until):
		w.alarm.rang()
	}
	w.log.recall()
}

// write writes and syncs one frame while none is in flight, and reports it.
func (w *writer) write(j job) error {
	f := &w.own
	if err := w.fill(f, j); err != nil {
		return err
	}
	f.write(w.extent.File)
	if !j.data {
		w.shrink()
	}
	return w.report(f)
}

// fill makes f the next frame.
func (w *writer) fill(f *flight, j job) error {
	if err := w.openExtent(); err != nil {
		return err
	}
	w.packer.pack(f, j, w.synced.Pos, w.extent.seed)
	if f.leavesExtent() {
		return w.openNext(f.after.Pos.Extent())
	}
	return nil
}

// report follows the sync of a frame, and of all before it.
func (w *writer) report(f *flight) error {
	l, h, moved := w.log, &f.header, f.leavesExtent()
	if f.err != nil {
		return fmt.Errorf("write at %v: %w", h.pos, f.err)
	}
	if f.began.Sub(w.namedAt) >= nameCheckInterval || moved {
		// A mark or a seal confirms nothing, and the owner may yet save the extent's work.
		if err := w.keepNamed(); err == nil {
			w.namedAt = f.began
		} else if f.data {
			return err
		}
	}
	if f.data {
		w.overlap.pace.note(f.took, h.durable < h.pos)
	}
	w.synced, w.syncedAt = f.after, f.began.Add(f.took)
	l.lastWrite = lastWrite{h.size(), f.took}

	l.mu.Lock()
	l.end, l.resume, l.needsMark = f.after.Pos, f.resume, len(f.completed) > 0
	if l.needsMark {
		l.recordsEnd = l.end
		wake(l.wakeNoter)
	}
	l.queuedCost -= f.spent
	l.writingSince, l.advancing = w.overlap.since(), false
	l.counters.addWrite(h, len(f.completed), f.took)
	if moved {
		l.moveWindow()
	}
	l.mu.Unlock()

	if (f.data || h.flags&flagSealed != 0) && l.hooks.Durable != nil {
		l.hooks.Durable(f.completed, f.resume)
	}
	if f.took > slowWrite && l.hooks.SlowWrite != nil {
		l.hooks.SlowWrite(f.took)
	}
	if moved {
		w.leaveExtent()
	}
	return nil
}

func (w *writer) shrink() {
	w.own.shrink()
	for _, f := range w.overlap.spare {
		f.shrink()
	}
	if work := &w.packer.work; work.empty() && cap(work.entries) > maxIdleEntries {
		*work = queue{}
	}
}

func (w *writer) openExtent() (err error) {
	if w.extent.File == nil {
		w.extent, err = w.log.cfg.openExtent(w.synced.Pos.Extent(), w.log.cfg.FS.Open)
	}
	return err
}

func (w *writer) closeExtent() {
	w.overlap.closeFiles()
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
		l.hooks.NewExtent(w.synced.Pos.Extent())
	}
	l.mu.Lock()
	l.answerAdvances(nil)
	l.mu.Unlock()
}

// alarm is a timer that is never put off, since moving one for each write would wake a thread.
// Whoever it wakes too early sets it again.
type alarm struct {
	timer *time.Timer
	at    time.Time // zero unless it is running
}

// set has the alarm ring at that time or before. The zero time asks for nothing.
func (a *alarm) set(at time.Time) <-chan time.Time {
	switch {
	case at.IsZero():
		return nil
	case a.timer == nil:
		a.timer, a.at = time.NewTimer(time.Until(at)), at
	case a.at.IsZero() || at.Before(a.at):
		a.timer.Reset(time.Until(at))
		a.at = at
	}
	return a.timer.C
}

func (a *alarm) rang() { a.at = time.Time{} }
