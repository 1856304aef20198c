package session

// BorrowLog reports whether the log was idle, and is now the caller's to write. Until ReturnLog
// nothing is written for anyone else, so the caller may only submit work with NoWait, and call
// WriteLog. These three need no lock.
func (s *Session) BorrowLog() bool { return s.hub.Pipeline.Borrow() }

// WriteLog writes, syncs and applies what has been submitted, and runs its callbacks, on the
// caller's goroutine. No context ends it.
func (s *Session) WriteLog() { s.hub.Pipeline.WriteNow() }

// ReturnLog leaves the log, and what is still unwritten, to its own goroutine.
func (s *Session) ReturnLog() { s.hub.Pipeline.Return() }
