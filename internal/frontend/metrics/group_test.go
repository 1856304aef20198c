package metrics

import (
	"fmt"
	"strings"
	"testing"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/model/roster"
	"github.com/keelq/keelq/internal/testkit/enginetest"
	"github.com/keelq/keelq/internal/testkit/grouptest"
)

func rigOf(t *testing.T, m *grouptest.Member) *rig {
	return &rig{Rig: &enginetest.Rig{TB: t, Manager: m.QMgr()}, scraper: NewScraper(m.QMgr(), "1.2.3")}
}

func TestEveryMemberTellsOfTheGroupAndOnlyTheActiveOneOfQueues(t *testing.T) {
	g := grouptest.Found(t, nil)
	active, replicas := g.Roles()
	replica, absent := replicas[0], replicas[1]
	a, b := rigOf(t, active), rigOf(t, replica)
	var err error
	a.Session, err = a.Connect(engine.Client{Trusted: true})
	a.Must(err)
	a.put("Q", 10)
	g.Await("the put to be everywhere", func() bool {
		q := absent.QMgr().Object(object.QLocal, "Q")
		if q == nil {
			return false
		}
		s, _ := absent.QMgr().QueueStatus(q.ID)
		return s.Depth == 1 && active.Status().Index == absent.QMgr().Status().LogIndex
	})
	g.AwaitWhole()
	of := func(m *grouptest.Member, format string, args ...any) string {
		return "keelq_group_" + strings.Replace(fmt.Sprintf(format, args...), "…", `node="`+m.Name+`",qmgr="QM1"`, 1)
	}
	a.shows(of(active, `role{…,role="active"} 1`), of(active, `role{…,role="replica"} 0`), of(active, `takeovers_total{…} 1`), of(active, `margin{…} 1`),
		`ibmmq_queue_depth{qmgr="QM1",queue="Q"} 1`, `ibmmq_qmgr_status{qmgr="QM1"} 2`)
	b.shows(of(replica, `role{…,role="active"} 0`), of(replica, `role{…,role="replica"} 1`), of(replica, `quorum{…} 1`), of(replica, `has_active{…} 1`),
		of(replica, `member_in_sync{member=%q,…} 1`, absent.Name), `ibmmq_qmgr_status{qmgr="QM1"} 4`, `keelq_puts_total{qmgr="QM1"} 0`)
	if page := b.scrape(); strings.Contains(page, `queue="`) {
		t.Errorf("a replica tells of queues:\n%s", page)
	}

	absent.Stop()
	g.Await("its absence", func() bool { return active.Status().Reachable == 2 })
	a.put("Q", 10)
	a.put("Q", 10)
	g.Await("its lag", func() bool {
		return strings.Contains(a.scrape(), of(active, "member_lag_entries{member=%q,…} 2\n", absent.Name))
	})
	a.shows(of(active, `margin{…} 0`), of(active, `member_reachable{member=%q,…} 0`, absent.Name), of(active, `member_in_sync{member=%q,…} 0`, absent.Name))
	members := map[string]roster.MemberStatus{}
	g.Await("the other replica", func() bool {
		for _, m := range active.Status().Members {
			members[m.Name] = m
		}
		return members[replica.Name].Backlog == 0 && members[absent.Name].MeanBacklog > 0
	})
	if away, here := members[absent.Name], members[replica.Name]; away.Backlog < 20 || away.Backlog > 64<<10 || here.SentBytes < 30 {
		t.Errorf("the absent member has %+v, and the other %+v", away, here)
	}
	a.shows(fmt.Sprintf(`ibmmq_nha_backlog_bytes{nha=%q,qmgr="QM1"} 0`, replica.Name))
}
