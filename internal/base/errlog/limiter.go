package errlog

import (
	"fmt"
	"strings"
	"sync"
	"time"
)

// MaxInWindow bounds a Limiter's entries in each LimitWindow, so that a client
// cannot quickly rotate the history out of the error log.
const (
	MaxInWindow = 60
	LimitWindow = time.Minute
)

// Limiter reports each subject once in a window, and counts what it leaves out.
type Limiter struct {
	Report func(Entry)

	mu      sync.Mutex
	opened  time.Time
	said    map[string]bool
	omitted int
}

// Record reports whether it has passed the entry on.
func (l *Limiter) Record(subject string, e Entry) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if now := time.Now(); l.said == nil || now.Sub(l.opened) >= LimitWindow {
		l.opened, l.said = now, map[string]bool{}
	}
	if l.said[subject] || len(l.said) == MaxInWindow {
		l.omitted++
		return false
	}
	l.said[subject] = true
	if l.omitted > 0 {
		e.Explanation = strings.TrimSpace(fmt.Sprintf("%s Since the last entry of this kind, %d more were left out as repeats or as too many.", e.Explanation, l.omitted))
	}
	l.omitted = 0
	l.Report(e)
	return true
}
