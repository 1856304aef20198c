package auth

import (
	"fmt"
	"sync"
	"time"

	"github.com/keelq/keelq/internal/base/errlog"
)

// maxRecorded bounds a recorder's entries in each recordWindow, so that a client
// cannot quickly rotate the history out of the error log.
const (
	maxRecorded  = 60
	recordWindow = time.Minute
)

// recorder reports each subject once in a window, and counts what it leaves out.
type recorder struct {
	report func(errlog.Entry)

	mu      sync.Mutex
	opened  time.Time
	said    map[string]bool
	omitted int
}

func (r *recorder) record(subject string, e errlog.Entry) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if now := time.Now(); r.said == nil || now.Sub(r.opened) >= recordWindow {
		r.opened, r.said = now, map[string]bool{}
	}
	if r.said[subject] || len(r.said) == maxRecorded {
		r.omitted++
		return
	}
	r.said[subject] = true
	if r.omitted > 0 {
		e.Explanation = fmt.Sprintf("Since the last entry with this id, %d more were left out as repeats or as too many.", r.omitted)
	}
	r.omitted = 0
	r.report(e)
}
