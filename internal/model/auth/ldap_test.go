package auth

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/object"
)

// scriptedLDAP takes a second to know anyone whose password is "secret". "uid=" is no part of a name.
type scriptedLDAP struct {
	asked atomic.Int32
	fault error
}

func (s *scriptedLDAP) Check(_ context.Context, q LDAPQuery, name, password string) (string, *Outside, error) {
	s.asked.Add(1)
	time.Sleep(time.Second)
	if name = strings.TrimPrefix(Fold(name), "uid="); s.fault == nil && password != "secret" {
		return "", nil, reason.NotAuthorized.Errorf("the bind was refused")
	}
	return name, &Outside{AuthInfo: q.AuthInfo.Name, Aliases: []string{name, "uid=" + name + ",o=test"}, Groups: [][]string{{"ops", "cn=ops,o=test"}}}, s.fault
}

func (s *scriptedLDAP) LookUp(ctx context.Context, q LDAPQuery, name string) (string, *Outside, error) {
	return s.Check(ctx, q, name, "secret")
}

func (s *scriptedLDAP) Probe(context.Context, *object.Def) error { return s.fault }

func (r *rig) directory(attrs ...string) *scriptedLDAP {
	def := map[string]string{"AUTHTYPE": object.IDPWLDAP}
	for _, attr := range attrs {
		name, value, _ := strings.Cut(attr, " ")
		def[name] = value
	}
	r.define(object.AuthInfo, "DIR", def)
	r.define(object.QMgr, "", map[string]string{"CONNAUTH": "DIR"})
	if r.sources.LDAP == nil {
		r.sources.LDAP = &scriptedLDAP{}
	}
	return r.sources.LDAP.(*scriptedLDAP)
}

func errorOf[T any](_ T, err error) error { return err }

func TestADirectorysYesIsRememberedBriefly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig()
		ldap := r.directory()
		asks := func(what string, want int32, password string) {
			t.Helper()
			_, err := r.login.CheckRequest(t.Context(), "ada", password, here)
			if got := ldap.asked.Swap(0); got != want || (err == nil) != (password == "secret") {
				t.Errorf("%s: asked %d times, want %d: %v", what, got, want, err)
			}
		}
		asks("first", 1, "secret")
		asks("again", 0, "secret")
		asks("wrong", 1, "guess")
		asks("empty", 0, "")
		asks("empty to a server written in C", 0, "\x00")
		r.define(object.QMgr, "", map[string]string{"CONNAUTH": "DIR", "DESCR": "x"})
		asks("after another change", 0, "secret")
		r.login.Refresh()
		asks("refreshed", 1, "secret")
		r.directory("DESCR changed")
		asks("redefined", 1, "secret")
		r.define(object.AuthRec, "R", Record{QMgr, Self, Entity{Name: "phone=1"}, Connect}.Attrs())
		asks("after a record for an attribute", 1, "secret")
		time.Sleep(rememberFor)
		asks("later", 1, "secret")

		time.Sleep(time.Millisecond)
		var crowd sync.WaitGroup
		for range 100 {
			crowd.Go(func() {
				if _, err := r.login.Check(t.Context(), "ada", "secret", here); err != nil {
					t.Error(err)
				}
			})
		}
		if crowd.Wait(); ldap.asked.Load() != 1 {
			t.Errorf("connections that came together asked %d times", ldap.asked.Load())
		}
	})
}

func TestAFailingDirectoryHoldsUpOnlyItsOwn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig()
		r.user("root", "local")
		ldap := r.directory()
		if _, err := r.login.CheckRequest(t.Context(), "ada", "secret", here); err != nil || r.login.LDAPStatus() != "CONNECTED" {
			t.Fatal(err)
		}
		ldap.fault = errors.New("host.test is down")
		var waiting sync.WaitGroup
		for range 20 {
			waiting.Go(func() {
				took, err := timed(func() error { return errorOf(r.login.Check(t.Context(), "ada", "secret", here)) })
				if !errors.Is(err, errDirectoryFailed) || took != time.Second {
					t.Errorf("after %v: %v", took, err)
				}
			})
		}
		synctest.Wait()
		if took, err := timed(func() error { return errorOf(r.login.Check(t.Context(), "root", "local", here)) }); took != 0 || err != nil {
			t.Errorf("a local user, after %v: %v", took, err)
		}
		waiting.Wait()
		if errorOf(r.login.CheckRequest(t.Context(), "ada", "secret", here)) == nil || r.login.LDAPStatus() != "ERROR" {
			t.Error("a yes outlived a later fault")
		}
		if len(r.entries) != 1 || r.entries[0].ID != "KLQ0830E" || !strings.Contains(r.entries[0].Text, "host.test is down") {
			t.Errorf("recorded: %v", r.entries)
		}
		r.sources.LDAP = nil
		if _, err := r.login.Check(t.Context(), "bob", "secret", here); !errors.Is(err, reason.ResourceProblem) {
			t.Errorf("embedded: %v", err)
		}
	})
}

func TestADirectorysEntryNeverBecomesAnOwnUser(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig()
		ldap := r.directory()
		r.define(object.AuthRec, "R", Record{QMgr, Self, Entity{"ops", true}, Connect}.Attrs())
		who, err := r.login.Check(t.Context(), "root", "secret", here)
		early := Subject{User: who.User, Outside: who.Outside}
		if err != nil || !r.Allows(early, Need{}) {
			t.Fatal(err)
		}
		r.user("Root", "local", "ops")
		for _, name := range []string{"Root", "ROOT", "uid=root"} {
			if _, err := r.login.Check(t.Context(), name, "secret", here); !errors.Is(err, errLoginFailed) {
				t.Errorf("%s: %v", name, err)
			}
		}
		if ldap.asked.Load() != 2 || r.Allows(early, Need{}) {
			t.Errorf("asked %d times, or the open connection goes on", ldap.asked.Load())
		}
	})
}

func TestFailDelay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig()
		r.user("root", "secret")
		r.directory("FAILDLAY 30")
		for _, c := range []struct {
			name, password string
			want           time.Duration
		}{{"root", "wrong", 30 * time.Second}, {"root", "secret", 0}, {"ada", "wrong", 30 * time.Second}, {"ada", "secret", time.Second}} {
			if took, _ := timed(func() error { return errorOf(r.login.Check(t.Context(), c.name, c.password, here)) }); took != c.want {
				t.Errorf("%v took %v", c, took)
			}
		}
	})
}

func TestRightsOfADirectorysUser(t *testing.T) {
	r := newRig()
	r.user("root", "local")
	r.directory()
	ada := Subject{User: "ada", Outside: &Outside{AuthInfo: "DIR", Aliases: []string{"ada", "uid=ada,o=test"}, Groups: [][]string{{"ops", "cn=ops,o=test"}}}}
	for i, record := range []Record{
		{QMgr, Self, Entity{"CN=Ops, O=Test", true}, Connect},
		{Queue, "**", Entity{Name: "ADA"}, Put},
		{Queue, "SECRET.**", Entity{Name: "uid=Ada,o=test"}, 0},
		{Queue, "SECRET.BOX", Entity{Name: "Ada"}, Browse},
		{Queue, "OPS", Entity{"OPS", true}, Get},
		{Queue, "**", Entity{Name: "ops"}, Get},
		{Queue, "**", Entity{Name: "ada2"}, Get},
	} {
		r.define(object.AuthRec, fmt.Sprint(i), record.Attrs())
	}
	for queue, want := range map[string]Rights{"A": Put, "SECRET.X": 0, "SECRET.BOX": Browse, "OPS": Put | Get} {
		for _, right := range []Rights{Put, Get, Browse} {
			if got := r.Allows(ada, OnQueue(right, queue)); got != (want&right != 0) {
				t.Errorf("%v on %s: %v", right, queue, got)
			}
		}
	}
	if Fold("adm\u0131n") == "admin" || Fold("ADM\u0130N") == "admin" || Fold("ZOË  B") != "zoë b" {
		t.Error("Fold joins what a directory keeps apart, or the reverse")
	}
	if was := r.IsAdmin(ada); r.directory("ADMINGRP Ops") == nil || was || !r.IsAdmin(ada) {
		t.Error("ADMINGRP must count at once")
	}
	if r.define(object.QMgr, "", map[string]string{"CONNAUTH": ""}); r.Allows(ada, Need{}) {
		t.Error("a user outlived its directory")
	}
}

func TestConnAuthNeverOpensTheDoor(t *testing.T) {
	for name, loopbackOpen := range map[string]bool{"DIR": false, "MISSING": false, "CRL": false, "": true, object.DefaultAuthInfo: true} {
		r := newRig()
		r.directory()
		r.define(object.AuthInfo, "CRL", map[string]string{"AUTHTYPE": object.CRLLDAP})
		r.define(object.QMgr, "", map[string]string{"CONNAUTH": name})
		if r.Allows(Subject{Address: there}, Need{}) || r.Allows(Subject{Address: "127.0.0.1:1"}, Need{}) != loopbackOpen {
			t.Errorf("CONNAUTH(%q)", name)
		}
	}
}
