package replica

import (
	"sync"

	"github.com/keelq/keelq/internal/base/errlog"
)

// reporter passes entries to the error log one at a time, and holds nobody up.
type reporter struct {
	entries chan errlog.Entry
	done    chan struct{}

	saidMu sync.Mutex
	said   map[string]string // by subject, the last text
}

const maxUnreported = 1024

func newReporter(to func(errlog.Entry)) *reporter {
	r := &reporter{entries: make(chan errlog.Entry, maxUnreported), done: make(chan struct{}), said: map[string]string{}}
	go func() {
		defer close(r.done)
		for e := <-r.entries; e.ID != ""; e = <-r.entries {
			if to != nil {
				to(e)
			}
		}
	}()
	return r
}

func (r *reporter) flushReports() {
	r.entries <- errlog.Entry{}
	<-r.done
}

func (r *reporter) report(e errlog.Entry) {
	select {
	case r.entries <- e:
	default:
	}
}

// reportOfManager leaves out that a Manager has started or ended, which the member has not.
func (r *reporter) reportOfManager(e errlog.Entry) {
	if e.ID != "AMQ8003I" && e.ID != "AMQ8004I" {
		r.report(e)
	}
}

// reportOnce reports e unless it is what was last said on the subject.
func (r *reporter) reportOnce(subject string, e errlog.Entry) {
	r.saidMu.Lock()
	defer r.saidMu.Unlock()
	if r.said[subject] == e.Text {
		return
	}
	if len(r.said) >= maxUnreported {
		clear(r.said)
	}
	r.said[subject] = e.Text
	r.report(e)
}

// forgetReport reports whether anything had been said on the subject.
func (r *reporter) forgetReport(subject string) bool {
	r.saidMu.Lock()
	defer r.saidMu.Unlock()
	_, said := r.said[subject]
	delete(r.said, subject)
	return said
}
