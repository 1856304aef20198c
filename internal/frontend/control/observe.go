package control

import (
	"github.com/keelq/keelq/internal/base/stats"
	"github.com/keelq/keelq/internal/ops/advice"
)

// GetStatistics does no I/O.
var GetStatistics = define("statistics", func(c *call, _ None) (stats.Report, error) {
	m, err := c.host.Manager()
	if err != nil {
		return stats.Report{}, err
	}
	return m.Statistics(), nil
})

// GetWorkload describes the work since the start, for sizing the log.
var GetWorkload = define("workload", func(c *call, _ None) (advice.Observation, error) {
	m, err := c.host.Manager()
	if err != nil {
		return advice.Observation{}, err
	}
	return advice.Observe(m), nil
})

// Diagnose takes the home that its commands are to name, if any.
var Diagnose = define("diagnose", func(c *call, home string) (advice.Diagnosis, error) {
	p := c.host.Process()
	m, err := c.host.Manager()
	if err != nil && p.Group == nil { // a member has none while it joins, or changes its role
		return advice.Diagnosis{}, err
	}
	return advice.Examine(c.ctx, m, p.Group, advice.Shell{QMgr: p.Name, Home: home}), nil
})
