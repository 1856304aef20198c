package standby

import (
	"fmt"
	"strings"
	"time"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/site"
)

const waryText = "it was the source when it last ran, and has now been told to follow, so it serves nobody until it has heard from that site; to have it serve, start it without --follow"

// Status describes the site. It does no I/O.
func (n *Node) Status() *site.Status {
	n.mu.Lock()
	in, at := n.open, n.last
	n.mu.Unlock()
	s := &site.Status{Role: site.Source, Name: n.cfg.Name, Bind: n.cfg.Bind, Standbys: []site.Link{}}
	if in != nil {
		at = in.sites.Applied()
		s.Standbys = in.links(at.Index)
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	h := at.History
	if s.Index, s.Snapshots = at.Index, n.snapshots; h != nil {
		s.Generation = h.Tenure.Generation
	}
	switch {
	case n.wary && n.started:
		s.Role, s.Waiting = site.Standby, waryText
	case h.Serves() && (n.started || len(n.cfg.Follow) == 0):
	case h != nil && h.Superseded != nil:
		s.Role, s.Waiting = site.Superseded, supersession(h.Superseded)
	default:
		s.Role, s.Source, s.Waiting = site.Standby, new(n.source(at)), n.waiting(at)
	}
	return s
}

// source describes the upstream of a standby that has come so far. It needs the mutex.
func (n *Node) source(at engine.Applied) site.Link {
	u := n.upstream
	l := site.Link{
		Name: n.sourceName, Address: n.sourceAddress, LastHeard: n.heard, Connected: u != nil && (u.begun || u.copying), Copying: u != nil && u.copying,
		LagEntries: n.head.index - min(at.Index, n.head.index), AsOf: n.completeAsOf(at),
	}
	// Once a heartbeat is overdue, it cannot tell that nothing has been committed.
	if current := l.Connected && l.LagEntries == 0 && time.Since(n.heard) < 2*heartbeat; !current && !l.AsOf.IsZero() {
		l.LagSeconds = max(0, time.Now().Add(n.clockAhead).Sub(l.AsOf).Seconds())
	}
	return l
}

// waiting needs the mutex.
func (n *Node) waiting(at engine.Applied) string {
	switch u := n.upstream; {
	case u != nil && u.copying:
		return "it is copying the queues from " + u.other.Name
	case n.trouble != nil:
		return n.trouble.Error()
	case u == nil || !u.begun && at.History.Empty():
		return n.noSource()
	}
	return ""
}

// noSource needs the mutex.
func (n *Node) noSource() string {
	var calls []string
	for _, address := range n.cfg.Follow {
		if err, called := n.unreached[address]; err != nil {
			calls = append(calls, address+": "+errlog.Printable(err.Error()))
		} else if called {
			calls = append(calls, address+" answers, and does not serve")
		}
	}
	if n.cfg.Bind != "" {
		calls = append(calls, "none has connected to "+n.cfg.Bind)
	}
	if len(calls) == 0 {
		return "it is looking for its source"
	}
	return "it reaches no site that serves (" + strings.Join(calls, "; ") + ")"
}

func supersession(s *site.Supersession) string {
	text := fmt.Sprintf("the standby %q was promoted at %s", s.By.Name, timeText(time.UnixMilli(s.By.Time)))
	if s.Common == 0 {
		return text + ", and may lack work that was done here"
	}
	return fmt.Sprintf("%s, and lacks what was done here after entry %d", text, s.Common)
}

func timeText(t time.Time) string { return t.UTC().Format("2006-01-02T15:04:05.000Z") }
