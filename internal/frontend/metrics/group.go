package metrics

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	dto "github.com/prometheus/client_model/go"

	"github.com/keelq/keelq/internal/model/roster"
)

// roleSample is one of the roles, and whether the member has it.
type roleSample struct {
	role roster.Role
	has  bool
}

var roleMetrics = func() *table[roleSample] {
	t := &table[roleSample]{}
	t.gauge("keelq_group_role", "1 for this member's role, and 0 for the other three.", func(r *roleSample) float64 { return flag(r.has) })
	return t
}()

var groupMetrics = func() *table[roster.Status] {
	type g = roster.Status
	t := &table[g]{}
	t.gauge("keelq_group_quorum", "1 while this member reaches a majority of the voters.", func(g *g) float64 { return flag(g.Quorum) })
	t.gauge("keelq_group_has_active", "1 while this member knows of an active one.", func(g *g) float64 { return flag(g.Active != "") })
	t.gauge("keelq_group_voters", "Members that vote.", func(g *g) float64 { return float64(g.Voters) })
	t.gauge("keelq_group_reachable_voters", "Voters that this member reaches, itself included.", func(g *g) float64 { return float64(g.Reachable) })
	t.gauge("keelq_group_margin", "How many more voters can be lost with a majority left; negative without one.", func(g *g) float64 { return float64(g.Margin()) })
	t.gauge("keelq_group_term", "Raft's term, which rises with each election.", func(g *g) float64 { return float64(g.Term) })
	t.gauge("keelq_group_applied_index", "The last log entry that this member has applied.", func(g *g) float64 { return float64(g.Index) })
	t.counter("keelq_group_takeovers_total", "Times that this process has become the active member.", func(g *g) uint64 { return g.Takeovers })
	t.counter("keelq_group_snapshots_total", "Copies of the queues that this process has been sent.", func(g *g) uint64 { return g.Snapshots })
	return t
}()

var memberMetrics = func() *table[roster.MemberStatus] {
	type m = roster.MemberStatus
	t := &table[m]{}
	t.gauge("keelq_group_member_reachable", "1 while the member is heard from.", func(m *m) float64 { return flag(m.Reachable) })
	t.gauge("keelq_group_member_in_sync", "1 while it is reachable, votes, and is at most about a second behind.", func(m *m) float64 { return flag(m.InSync) })
	t.gauge("keelq_group_member_lag_entries", "Committed log entries that it lacks.", func(m *m) float64 { return float64(m.Lag) })
	t.gauge("keelq_group_member_damaged", "1 while it has a queue that awaits repair.", func(m *m) float64 { return flag(m.Damaged) })
	t.gauge("keelq_group_member_disk_full", "1 while its disk is full.", func(m *m) float64 { return flag(m.DiskFull) })
	return t
}()

func gatherRole(qmgrName, node string, role roster.Role) []*dto.MetricFamily {
	var samples []roleSample
	for _, r := range []roster.Role{roster.Active, roster.Joining, roster.Learner, roster.Replica} {
		samples = append(samples, roleSample{r, r == role})
	}
	return roleMetrics.gather(samples, func(r *roleSample) []*dto.LabelPair {
		return []*dto.LabelPair{label("node", node), label("qmgr", qmgrName), label("role", string(r.role))}
	})
}

func gatherGroup(qmgrName string, g *roster.Status) []*dto.MetricFamily {
	node, name := label("node", g.Node), label("qmgr", qmgrName)
	families := gatherRole(qmgrName, g.Node, g.Role)
	families = append(families, groupMetrics.gather([]roster.Status{*g}, func(*roster.Status) []*dto.LabelPair { return []*dto.LabelPair{node, name} })...)
	return append(families, memberMetrics.gather(g.Members, func(m *roster.MemberStatus) []*dto.LabelPair {
		return []*dto.LabelPair{label("member", m.Name), node, name}
	})...)
}

// RoleHandler serves only a member's role: all that one with no open queue manager can tell.
func RoleHandler(qmgrName, node string, role roster.Role) http.Handler {
	return promhttp.HandlerFor(prometheus.GathererFunc(func() ([]*dto.MetricFamily, error) {
		return gatherRole(qmgrName, node, role), nil
	}), promhttp.HandlerOpts{})
}
