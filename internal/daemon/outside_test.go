package daemon

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/keelq/keelq/internal/frontend/control"
	"github.com/keelq/keelq/internal/ops/admin"
	"github.com/keelq/keelq/internal/ops/advice"
	"github.com/keelq/keelq/internal/ops/status"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/issuertest"
)

func TestALeaseLendsNobodyItsGroups(t *testing.T) {
	is := issuertest.New(t)
	s := newSite(t, start(t, withIssuers(newQMgr(t), is), onSimulatedDisk))
	s.mqsc("DEFINE QLOCAL(PAY)", "SET AUTHREC OBJTYPE(QMGR) GROUP('staff') AUTHADD(CONNECT)", "SET AUTHREC PROFILE(PAY) OBJTYPE(QUEUE) GROUP('pay') AUTHADD(PUT, GET)")
	in := func(groups ...string) caller {
		return url.UserPassword("", is.Token(issuertest.Claims{"groups": groups}))
	}
	lease := func(who caller) (string, error) {
		var page struct{ Items []struct{ Lease string } }
		text, err := s.http(who, "POST", "/api/v1/queues/PAY/leases", "")
		if err != nil {
			return "", err
		}
		testkit.Check(t, json.Unmarshal([]byte(text), &page))
		return fmt.Sprintf("%q", page.Items[0].Lease), nil
	}
	batch := func(who caller, puts int, acks ...string) error {
		put := strings.Repeat(`{"queue":"PAY","message":{"body":"m"}},`, puts)
		return errorOf(s.http(who, "POST", "/api/v1/batch", fmt.Sprintf(`{"puts":[%s],"acks":[%s]}`, strings.TrimSuffix(put, ","), strings.Join(acks, ","))))
	}
	testkit.Check(t, batch(in("staff", "pay"), 5))
	first := testkit.Must(lease(in("staff", "pay")))
	testkit.WantReason(t, errorOf(lease(in("staff"))), errRefused)
	testkit.WantReason(t, batch(in("staff"), 1, first), errRefused)
	testkit.Check(t, batch(in("staff", "pay", "new"), 1, first, testkit.Must(lease(in("pay", "staff")))))
}

func TestTheDoctorNamesAnIssuerThatFails(t *testing.T) {
	up, down := issuertest.New(t), issuertest.New(t)
	down.Answer(http.NotFound)
	s := door{issuers: []*issuertest.Issuer{up, down}}.open(t)
	var found string
	testkit.Eventually(t, "the doctor knows", func() bool {
		found = fmt.Sprint(advice.Diagnose(s.ctx, status.Of(s.m)).Findings)
		return strings.Contains(found, down.Name+" ")
	})
	if !strings.Contains(found, "logins critical") || strings.Contains(found, up.Name+" ") {
		t.Error(found)
	}
}

func TestAStoppedQueueManagerKnowsOfItsIssuer(t *testing.T) {
	qm := withIssuers(newQMgr(t), issuertest.New(t))
	running := testkit.Must(qm.Open(t.Context(), nil))
	defer func() { testkit.Check(t, running.Close(t.Context())) }()
	users := control.Owner(running.Manager).Security()
	added := testkit.Must(users.AddUser(t.Context(), admin.AddUserRequest{User: admin.User{Name: "zoë"}, Password: password}))
	if removed := testkit.Must(users.RemoveUser(t.Context(), "zoë")); added.Warnings != nil || removed.Warnings != nil {
		t.Errorf("%v, %v", added, removed)
	}
}

func TestAnOperatorLearnsWhereTheDirectoryIsNotAsked(t *testing.T) {
	s := door{users: []string{"root"}, script: withDirectory(staff(t), "", svrconn("MAPS", ""), "SET CHLAUTH(MAPS) TYPE(USERMAP) CLNTUSER(DAVE) MCAUSER('carol')")}.open(t)
	testkit.WantError(t, errorOf(s.knockByDial(knock{channel: "MAPS", user: "dave"})), "not looked up in the directory DIR", "PRINCIPAL('carol')")
	for entity, warned := range map[string]bool{"PRINCIPAL('carol')": true, "GROUP('apps')": true, "PRINCIPAL('root')": false} {
		if got := s.mqsc("DISPLAY ENTAUTH OBJTYPE(QMGR) " + entity).Warnings; (got != nil) != warned {
			t.Errorf("%s: %q", entity, got)
		}
	}
}
