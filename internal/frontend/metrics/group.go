package metrics

import (
	"net/http"
	"slices"

	"github.com/keelq/keelq/internal/model/roster"
)

// roleSample is one of the roles, and whether the member has it.
type roleSample struct {
	role roster.Role
	has  bool
}

var roleMetrics = table[roleSample]{
	flag("keelq_group_role", "1 for this member's role, and 0 for the other three.", func(r *roleSample) bool { return r.has }),
}

var groupMetrics = table[roster.Status]{
	flag("keelq_group_quorum", "1 while this member reaches a majority of the voters.", func(g *roster.Status) bool { return g.Quorum }),
	flag("keelq_group_has_active", "1 while this member knows of an active one.", func(g *roster.Status) bool { return g.Active != "" }),
	gauge("keelq_group_voters", "Members that vote.", func(g *roster.Status) int { return g.Voters }),
	gauge("keelq_group_reachable_voters", "Voters that this member reaches, itself included.", func(g *roster.Status) int { return g.Reachable }),
	gauge("keelq_group_margin", "How many more voters can be lost with a majority left; negative without one.", (*roster.Status).Margin),
	gauge("keelq_group_term", "Raft's term, which rises with each election.", func(g *roster.Status) uint64 { return g.Term }),
	gauge("keelq_group_applied_index", "The last log entry that this member has applied.", func(g *roster.Status) uint64 { return g.Index }),
	counter("keelq_group_takeovers_total", "Times that this process has become the active member.", func(g *roster.Status) uint64 { return g.Takeovers }),
	counter("keelq_group_snapshots_total", "Copies of the queues that this process has been sent.", func(g *roster.Status) uint64 { return g.Snapshots }),
}

var memberMetrics = table[roster.MemberStatus]{
	flag("keelq_group_member_reachable", "1 while the member is heard from.", func(m *roster.MemberStatus) bool { return m.Reachable }),
	flag("keelq_group_member_in_sync", "1 while it is reachable, votes, and is at most about a second behind.", func(m *roster.MemberStatus) bool { return m.InSync }),
	gauge("keelq_group_member_lag_entries", "Committed log entries that it lacks.", func(m *roster.MemberStatus) uint64 { return m.Lag }),
	flag("keelq_group_member_damaged", "1 while it has a queue that awaits repair.", func(m *roster.MemberStatus) bool { return m.Damaged }),
	flag("keelq_group_member_disk_full", "1 while its disk is full.", func(m *roster.MemberStatus) bool { return m.DiskFull }),
}

var replicaMetrics = table[roster.MemberStatus]{
	counter("ibmmq_nha_synchronous_log_sent_bytes", "Bytes of log entries sent to the replica.", func(m *roster.MemberStatus) uint64 { return m.SentBytes }),
	gauge("ibmmq_nha_backlog_bytes", "Bytes of the active member's log that it lacks.", func(m *roster.MemberStatus) int64 { return m.Backlog }).when(hasBacklog),
	gauge("ibmmq_nha_backlog_average_bytes", "Their mean over the last few seconds.", func(m *roster.MemberStatus) float64 { return m.MeanBacklog }).when(hasBacklog),
}

func hasBacklog(m *roster.MemberStatus) bool { return m.Backlog >= 0 }

func writeRole(p *page, qmgrName, node string, role roster.Role) {
	var samples []roleSample
	for _, r := range []roster.Role{roster.Active, roster.Joining, roster.Learner, roster.Replica} {
		samples = append(samples, roleSample{r, r == role})
	}
	roleMetrics.write(p, samples, func(r *roleSample) labels {
		return label("node", node).and("qmgr", qmgrName).and("role", string(r.role))
	})
}

func writeGroup(p *page, qmgrName string, g *roster.Status) {
	writeRole(p, qmgrName, g.Node, g.Role)
	groupMetrics.write(p, []roster.Status{*g}, func(*roster.Status) labels { return label("node", g.Node).and("qmgr", qmgrName) })
	memberMetrics.write(p, g.Members, func(m *roster.MemberStatus) labels {
		return label("member", m.Name).and("node", g.Node).and("qmgr", qmgrName)
	})
	if g.Role == roster.Active {
		replicas := slices.DeleteFunc(slices.Clone(g.Members), func(m roster.MemberStatus) bool { return m.Name == g.Node })
		replicaMetrics.write(p, replicas, func(m *roster.MemberStatus) labels { return label("nha", m.Name).and("qmgr", qmgrName) })
	}
}

// RoleHandler serves only a member's role: all that one with no open queue manager can tell.
func RoleHandler(qmgrName, node string, role roster.Role) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		p := beginPage(w, r)
		defer p.end()
		writeRole(p, qmgrName, node, role)
	})
}
