package metrics

import "github.com/keelq/keelq/internal/model/auth"

// writeRefusals has every cause from the start, so that the first refusal shows as an increase.
func writeRefusals(p *page, qmgr string, counts map[auth.Cause]uint64) {
	count := func(c *auth.Cause) uint64 { return counts[*c] }
	labelsOf := func(c *auth.Cause) labels { return label("cause", string(*c)).and("qmgr", qmgr) }
	table[auth.Cause]{counter("keelq_logins_failed_total", "Logins that failed.", count)}.write(p, auth.LoginCauses, labelsOf)
	table[auth.Cause]{counter("keelq_connections_refused_total", "Connections and HTTP requests that a channel or a rule refused.", count)}.write(p, auth.ConnectionCauses, labelsOf)
}
