package catalog

import (
	"slices"

	"github.com/keelq/keelq/internal/model/object"
)

// Switch is a value of STATQ or MONQ.
type Switch uint8

const (
	inherit Switch = iota // a queue's QMGR, and all that a subscription has
	off
	none // of the queue manager: off, whatever a queue says
	on
	low
	medium
	high
)

var switchNames = [...]string{inherit: "QMGR", off: "OFF", none: "NONE", on: "ON", low: "LOW", medium: "MEDIUM", high: "HIGH"}

func readSwitch(d *object.Def, attribute string) Switch {
	return Switch(max(slices.Index(switchNames[:], d.Text(attribute)), 0))
}

func (s Switch) String() string { return switchNames[s] }

// On reports whether a value that is in force has something measured.
func (s Switch) On() bool { return s >= on }

// under is the value in force for a queue, given its queue manager's.
func (s Switch) under(qmgr Switch) Switch {
	switch {
	case qmgr == none:
		return off
	case s == inherit:
		return qmgr
	}
	return s
}

// Monitoring is the queue's MONQ that is in force.
func (c *Catalog) Monitoring(q *Queue) Switch { return q.monitoring.under(c.Limits.Monitoring) }

// HasStatistics reports whether STATQ is on for the queue. Temporary ones come and go too
// fast to have a record each.
func (c *Catalog) HasStatistics(q *Queue) bool {
	return q.statistics.under(c.Limits.Statistics).On() && !q.Temporary()
}
