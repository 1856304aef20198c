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
	"github.com/keelq/keelq/internal/testkit/ldaptest"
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

func TestTheDoctorAndTheMetricsNameASourceThatFails(t *testing.T) {
	up, down := issuertest.New(t), issuertest.New(t)
	down.Answer(http.NotFound)
	directory := staff(t)
	directory.Stop()
	s := newSite(t, start(t, withIssuers(newQMgr(t), up, down), onSimulatedDisk))
	s.addUser(admin.User{Name: "ops", Admin: true})
	s.mqsc(withDirectory(directory, "")...)
	var found string
	testkit.Eventually(t, "the doctor knows", func() bool {
		found = fmt.Sprint(advice.Diagnose(s.ctx, status.Of(s.m)).Findings)
		return strings.Contains(found, down.Name+" ")
	})
	if !strings.Contains(found, "logins critical") || strings.Contains(found, up.Name+" ") {
		t.Error(found)
	}
	page := testkit.Must(s.http(url.UserPassword("ops", password), "GET", "/metrics", ""))
	for _, want := range []string{`keelq_directory_up{qmgr="QM1",authinfo="DIR"} 0`, `issuer="` + down.Name + `"} 0`, `issuer="` + up.Name + `"} 1`} {
		if !strings.Contains(page, want) {
			t.Errorf("the metrics lack %s", want)
		}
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

func TestARefusalSaysThatAnMCAUSERHasNoGroups(t *testing.T) {
	s := door{script: withDirectory(staff(t), "", svrconn("MAPS", ""), "SET CHLAUTH(MAPS) TYPE(USERMAP) CLNTUSER(DAVE) MCAUSER('carol')")}.open(t)
	testkit.WantError(t, errorOf(s.knockByDial(knock{channel: "MAPS", user: "dave"})), "not looked up in the directory DIR", "PRINCIPAL('carol')")
}

func TestENTAUTHAsksTheDirectory(t *testing.T) {
	directory := staff(t)
	s := door{users: []string{"bob"}, script: withDirectory(directory, "USRFIELD('mail') ADMINGRP('admins')")}.open(t)
	for name, want := range map[string]string{"CAROL": "PUT", "carol@test": "PUT", "uid=carol," + ldaptest.People: "PUT", "dave": "NONE", "erin": "GET", "app": "PUT", "bob": "NONE"} {
		r := s.mqsc("DISPLAY ENTAUTH OBJTYPE(QUEUE) OBJNAME(APP.Q) PRINCIPAL('" + name + "')")
		if got := fmt.Sprint(r.Objects[0].Attrs["AUTHLIST"]); !strings.Contains(got, want) || r.Warnings != nil {
			t.Errorf("%s: %s, %q", name, got, r.Warnings)
		}
	}
	if s.mqsc("DISPLAY ENTAUTH OBJTYPE(QMGR) GROUP('apps')").Warnings == nil {
		t.Error("no warning for a group")
	}
	directory.Stop()
	_, err := s.owner.Security().EntityRights(s.ctx, admin.AuthRecRequest{ObjectType: "QMGR", Principals: []string{"carol"}}, admin.Query{})
	testkit.WantError(t, err, "could not tell the groups of carol")
}
