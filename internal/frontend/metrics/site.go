package metrics

import (
	"slices"

	"github.com/keelq/keelq/internal/model/site"
)

var siteMetrics = table[site.Status]{
	gauge("keelq_site_generation", "1 until the first promotion, and one more after each.", func(s *site.Status) uint64 { return s.Generation }),
	gauge("keelq_site_standbys", "Standbys that this site is feeding.", func(s *site.Status) int { return s.Connected() }),
	counter("keelq_site_snapshots_total", "Copies of the queues that this process has been sent by its source.", func(s *site.Status) uint64 { return s.Snapshots }),
}

var standbyMetrics = table[site.Link]{
	flag("keelq_standby_connected", "1 while the standby and its source are in touch.", func(l *site.Link) bool { return l.Connected }),
	gauge("keelq_standby_lag_entries", "Committed log entries that the standby is known to lack.", func(l *site.Link) uint64 { return l.LagEntries }),
	gauge("keelq_standby_lag_seconds", "How much of the latest work it may lack.", func(l *site.Link) float64 { return l.LagSeconds }),
}

// recoveryMetrics are of what IBM MQ calls a recovery group.
var recoveryMetrics = table[site.Link]{
	counter("ibmmq_nha_recovery_log_sent_bytes", "Bytes of log entries sent to the standby.", func(l *site.Link) uint64 { return l.SentBytes }),
	gauge("ibmmq_nha_recovery_log_sequence_number", "The last log entry that it has confirmed.", func(l *site.Link) uint64 { return l.Index }).
		when(func(l *site.Link) bool { return l.Index > 0 }),
}

// writeSite tells of a standby's own lag under its own name, as its source does.
func writeSite(p *page, qmgrName string, s *site.Status) {
	name := label("qmgr", qmgrName)
	roles := []site.Role{site.Source, site.Standby, site.Superseded}
	table[site.Role]{
		flag("keelq_site_role", "1 for this site's role, and 0 for the other two.", func(r *site.Role) bool { return *r == s.Role }),
	}.write(p, roles, func(r *site.Role) labels { return name.and("role", string(*r)) })
	siteMetrics.write(p, []site.Status{*s}, func(*site.Status) labels { return name })
	recoveryMetrics.write(p, s.Standbys, func(l *site.Link) labels { return name.and("nha", l.Name) })
	links := s.Standbys
	if s.Source != nil {
		own := *s.Source
		own.Name = s.Name
		links = append([]site.Link{own}, slices.DeleteFunc(slices.Clone(links), func(l site.Link) bool { return l.Name == s.Name })...)
	}
	standbyMetrics.write(p, links, func(l *site.Link) labels { return name.and("standby", l.Name) })
}
