package server

import (
	"context"
	"sync"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/frontend/amqp/frame"
)

// budget bounds the memory of messages in transit, over all connections. One
// share at a time may overdraw it, or messages that are all half received would
// wait for each other; but not while whole messages have spent it, since those end
// by themselves and each overdraft would add one more.
type budget struct {
	limit int64

	mu        sync.Mutex
	used      int64
	whole     int64 // the part of used that no share holds
	overdrawn *share
	freed     chan struct{} // closed and dropped when memory is released; nil if nobody waits
}

func newBudget(limit int64) *budget { return &budget{limit: limit} }

// add counts memory that is in use already, or with a negative n no longer.
func (b *budget) add(n int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.whole += n
	b.count(n)
}

func (b *budget) count(n int64) {
	b.used += n
	if n < 0 && b.freed != nil {
		close(b.freed)
		b.freed = nil
	}
}

func (b *budget) spent() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.used > b.limit
}

// hasRoom reports whether a new share could take n bytes now.
func (b *budget) hasRoom(n int) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.used+int64(n) <= b.limit || b.overdrawn == nil
}

// share is one message's part of a budget. Others may be waiting for it, so its
// connection is closed if the message makes no progress.
type share struct {
	budget  *budget
	bytes   int64
	stalled *time.Timer
	timeout time.Duration
}

func (c *conn) newShare(b *budget) *share {
	timeout := c.server.options.IdleTimeout
	s := &share{budget: b, timeout: timeout}
	s.stalled = time.AfterFunc(timeout, func() {
		s.giveBack() // its connection may be gone already
		c.abort(refusal(frame.ResourceLimitExceeded, reason.ConnectionBroken, "a message was left half transferred for %v; finish each message, and keep the session's window open", timeout))
	})
	return s
}

// take returns nil if it got n more bytes, and otherwise a channel that is closed
// when another try is worthwhile.
func (s *share) take(n int) <-chan struct{} {
	b := s.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.used+int64(n) > b.limit {
		if b.overdrawn != s && (b.overdrawn != nil || b.whole >= b.limit) {
			if b.freed == nil {
				b.freed = make(chan struct{})
			}
			return b.freed
		}
		b.overdrawn = s
	}
	b.used += int64(n)
	s.bytes += int64(n)
	return nil
}

// takeSpare takes n bytes that are not needed yet, if that leaves half of the budget.
func (s *share) takeSpare(n int) bool {
	b := s.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.used+int64(n) > b.limit/2 {
		return false
	}
	b.used += int64(n)
	s.bytes += int64(n)
	return true
}

// await is take that waits until ctx ends, or nothing has been freed for memoryTimeout.
func (s *share) await(ctx context.Context, n int) bool {
	for {
		freed := s.take(n)
		if freed == nil {
			return true
		}
		select {
		case <-freed:
		case <-time.After(memoryTimeout):
			return false
		case <-ctx.Done():
			return false
		}
	}
}

func (s *share) progressed() {
	if s != nil {
		s.stalled.Reset(s.timeout)
	}
}

// release may be called again, and on nil.
func (s *share) release() {
	if s != nil {
		s.stalled.Stop()
		s.giveBack()
	}
}

func (s *share) giveBack() {
	b := s.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.overdrawn == s {
		b.overdrawn = nil
	}
	b.count(-s.bytes)
	s.bytes = 0
}
