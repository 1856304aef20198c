package wal

import "time"

// loan lets a committer write its own record. Handing that to the writer's goroutine, and the
// answer back, costs a lone committer more than the write does.
type loan struct {
	offered  bool // the writer's goroutine sleeps, and its alarm is set for the mark
	taken    bool
	recalled bool // that goroutine has woken, and waits for the writer
}

// maxLoanBatch is the most records in the last write that still leave the log to its committers.
const maxLoanBatch = 2

func (w *writer) suitsLoan() bool {
	return !w.overlaps() && w.packer.work.empty() && len(w.own.completed) <= maxLoanBatch
}

// Borrow reports whether the log was idle, and is now the caller's to write. Until its Return
// nothing is written for anyone else, so the caller must not wait for anything in between.
func (l *Log) Borrow() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.loan.offered || l.loan.taken || l.usable() != nil || !l.incoming.empty() {
		return false
	}
	l.loan.taken = true
	return true
}

// WriteNow is for the borrower, once. It writes and syncs one frame of what is queued, and runs the hooks.
func (l *Log) WriteNow() {
	l.mu.Lock()
	j, found := job{}, false
	if l.failure == nil && !l.incoming.empty() {
		j, found = l.writer.nextJob(time.Now())
	}
	l.mu.Unlock()
	if found {
		if err := l.writer.write(j); err != nil {
			l.fail(err)
		}
	}
}

// Return ends the loan. It wakes the writer's goroutine only if that has something to do.
func (l *Log) Return() {
	l.mu.Lock()
	idle := !l.loan.recalled && l.incoming.empty() && l.writer.suitsLoan()
	l.loan = loan{offered: idle}
	l.mu.Unlock()
	if !idle {
		wake(l.wakeWriter)
	}
}

// recall returns when the writer belongs to its own goroutine again.
func (l *Log) recall() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.loan.taken {
		l.loan.recalled = true
		l.mu.Unlock()
		<-l.wakeWriter
		l.mu.Lock()
	}
	l.loan = loan{}
}
