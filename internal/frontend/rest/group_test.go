package rest

import (
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/testkit/grouptest"
)

func serveMember(t *testing.T, m *grouptest.Member) *rig {
	port := httptest.NewServer(New(Options{
		Health: func() Health { return Health{QMgr: "QM1", State: "replica", Node: m.Name, Role: m.Status().Role} },
		Manager: func() (*engine.Manager, error) {
			if manager := m.QMgr(); manager != nil {
				return manager, nil
			}
			return nil, reason.QMgrNotAvailable.Errorf("it is joining")
		},
	}).Handler)
	t.Cleanup(port.Close)
	return &rig{t: t, base: port.URL, client: port.Client()}
}

func TestTheGroupFromJoiningToALoss(t *testing.T) {
	g := grouptest.New(t, nil, "a", "b", "c")
	b := g.Members[1]
	b.Start()
	r := serveMember(t, b)
	r.do(503, "GET group", "")
	r.do(403, "GET /metrics", "", "Origin: http://elsewhere.test")
	if page := r.do(200, "GET /metrics", "").body; !strings.Contains(page, `role="joining"} 1`) || strings.Count(page, "\n") != 6 {
		t.Errorf("with no users to check, it must tell its role and no more:\n%s", page)
	}

	g.Members[0].Start()
	g.Members[2].Start()
	g.AwaitWhole()
	r.do(200, "GET group", "").has(`"node":"b"`, `"role":"replica"`, `"active":"a"`, `"margin":1`, `"http":"http://a.test:9157"`)
	serveMember(t, g.Members[0]).do(201, "POST users", `{"name":"ann","password":"a long password","admin":true}`)
	g.Await("the user", func() bool { return b.QMgr().Login().Required() })
	r.do(401, "GET /metrics", "")
	r.do(401, "GET group", "")

	g.Members[2].Stop()
	g.Await("its absence", func() bool { return b.Status().Reachable == 2 })
	r.as("ann:a long password").do(200, "GET group", "").has(`"condition":"unreachable"`, `"margin":0`)
}

func TestAStandaloneQueueManagerHasNoGroup(t *testing.T) {
	start(t).do(404, "GET group", "").has("not a member of a group")
}
