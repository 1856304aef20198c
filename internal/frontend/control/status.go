package control

import (
	"github.com/keelq/keelq/internal/base/stats"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/ops/advice"
	"github.com/keelq/keelq/internal/ops/status"
)

// Report is the answer to GetStatus. Its JSON is what `keelq status --json` prints.
type Report struct {
	Process
	// QMgr is nil unless the queue manager is open.
	*status.QMgr
	DataDisk status.Disk `json:"dataDisk"`
	LogDisk  status.Disk `json:"logDisk"`
}

// GetStatus answers in every state, and does no I/O.
var GetStatus = define("status", func(c *call, _ None) (Report, error) {
	r := Report{Process: c.process()}
	if !r.State.Started() && r.State != Quiescing {
		return r, nil
	}
	m, err := c.manager()
	if err != nil && (r.Group != nil || r.Site != nil) { // it is joining, or changing its role
		return r, nil
	} else if err != nil {
		return r, err
	}
	q := c.admin(m).Visible().Report()
	return Report{r.Process, q, q.DataDisk, q.LogDisk}, nil
})

// QueueNames lists the queues of every kind.
var QueueNames = defineOpen("queue names", func(c *call, m *engine.Manager, _ None) ([]string, error) {
	return c.admin(m).QueueNames(), nil
})

// GetStatistics does no I/O.
var GetStatistics = defineOpen("statistics", func(_ *call, m *engine.Manager, _ None) (stats.Report, error) {
	return status.Of(m).Statistics(), nil
})

// GetWorkload describes the work since the start, for sizing the log.
var GetWorkload = defineOpen("workload", func(_ *call, m *engine.Manager, _ None) (advice.Observation, error) {
	return advice.Observe(m), nil
})

// Diagnose takes the home that its commands are to name, if any.
var Diagnose = define("diagnose", func(c *call, home string) (advice.Diagnosis, error) {
	if c.restricted() {
		return advice.Diagnose(c.ctx, c.caller.Admin.Visible()), nil
	}
	p := c.host.Process()
	m, err := c.manager()
	if err != nil && p.Group == nil && p.Site == nil { // these have none while they join, or change their role
		return advice.Diagnosis{}, err
	}
	return advice.Examine(c.ctx, m, p.Group, p.Site, advice.Shell{QMgr: p.Name, Home: home}), nil
})
