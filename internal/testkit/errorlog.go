package testkit

import (
	"slices"
	"strings"
	"sync"

	"github.com/keelq/keelq/internal/base/errlog"
)

// ErrorLog collects what is reported to it.
type ErrorLog struct {
	mu      sync.Mutex
	entries []errlog.Entry
}

// Report adds an entry.
func (l *ErrorLog) Report(e errlog.Entry) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.entries = append(l.entries, e)
}

// Find returns the entries so far whose id begins with that one.
func (l *ErrorLog) Find(id string) []errlog.Entry {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(l.entries), func(e errlog.Entry) bool { return !strings.HasPrefix(e.ID, id) })
}
