package transport

import (
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/keelq/keelq/internal/base/errlog"
)

const (
	// Each reportInterval, the error log gets at most maxReports entries, and one of a kind for an address.
	reportInterval = 5 * time.Minute
	maxReports     = 32
)

// refusals tells the error log of faults that need an operator.
type refusals struct {
	report func(errlog.Entry)

	mu       sync.Mutex
	since    time.Time
	reported map[string]bool
}

func (r *refusals) dialled(address string, err error) {
	if errors.As(err, new(refusal)) {
		r.tell(address, errlog.Entry{
			ID: "KLQ0531E", Text: fmt.Sprintf("This member cannot work with the one at %s: %v.", address, err),
			Explanation: "It keeps trying. Until then, the two count each other as unreachable.",
		})
	}
}

// accepted says nothing of a mere probe of the port.
func (r *refusals) accepted(from net.Addr, err error) {
	host, _, _ := net.SplitHostPort(from.String())
	switch {
	case errors.Is(err, ErrDamaged):
		r.tell(host, errlog.Entry{
			ID: "KLQ0533E", Text: fmt.Sprintf("What the member on %s sent was damaged on its way: %v.", host, err),
			Explanation: "None of it was used. The connection was closed, and the member will send it again.",
			Action:      "If it recurs, check the network and the memory of both hosts.",
		})
	case errors.As(err, new(refusal)):
		r.tell(host, errlog.Entry{ID: "KLQ0532W", Text: fmt.Sprintf("A connection from %s to the port for members was refused: %v.", host, err)})
	}
}

func (r *refusals) tell(who string, e errlog.Entry) {
	r.mu.Lock()
	if time.Since(r.since) > reportInterval {
		r.since, r.reported = time.Now(), map[string]bool{}
	}
	due := !r.reported[e.ID+who] && len(r.reported) < maxReports
	if due {
		r.reported[e.ID+who] = true
	}
	r.mu.Unlock()
	if due && r.report != nil {
		r.report(e)
	}
}
