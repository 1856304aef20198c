package ldap

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/auth"
	"github.com/keelq/keelq/internal/model/channel"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/ldaptest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type attrs = map[string]string

var (
	user, group = ldaptest.User, ldaptest.Group
	ada         = user("Ada", "secret", "mail=ada@example.test", "cn=Ada Lovelace")
	trusted     = testkit.SelfSigned("directory")
	own         = testkit.SelfSigned("QM1")
)

func dial(ctx context.Context, to channel.Address, _ bool) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "tcp", to.HostPort())
}

func newClient() *Client {
	return New(Options{Dial: dial, TLS: func() (*tls.Config, error) {
		config := &tls.Config{RootCAs: x509.NewCertPool(), Certificates: []tls.Certificate{own}}
		config.RootCAs.AddCert(trusted.Leaf)
		return config, nil
	}})
}

func query(s *ldaptest.Server, changes attrs, qualified ...auth.Entity) auth.LDAPQuery {
	return auth.LDAPQuery{AuthInfo: (&object.Def{Kind: object.AuthInfo, Name: "DIR"}).With(s.Definition()).With(changes), Qualified: qualified}
}

// outcome is the user, "no", or "fault" and why.
func outcome(user string, _ *auth.Outside, err error) string {
	switch {
	case errors.Is(err, reason.NotAuthorized):
		return "no"
	case err != nil:
		return "fault: " + err.Error()
	}
	return user
}

func TestWhoLogsIn(t *testing.T) {
	s := ldaptest.Start(t, ada, user("twin1", "secret", "mail=twin"), user("twin2", "secret", "mail=twin"), user("a*(b)\\", "secret", "mail=*)(x"),
		user("zoë", "pässword", "mail=zoë"), user("x=y", "secret", "mail=equals"),
		user("same", "secret", "mail=same1"), ldaptest.Entry{DN: "cn=other," + ldaptest.People, Attrs: user("same", "secret", "mail=same2").Attrs},
		ldaptest.Entry{DN: "uid=far,o=test", Attrs: user("far", "secret", "mail=far").Attrs})
	for _, c := range [][3]string{
		{"ada@example.test", "secret", "Ada"},
		{"ADA@Example.Test", "secret", "Ada"},
		{"uid=ada", "secret", "Ada"},
		{"MAIL=ada@example.test", "secret", "Ada"},
		{"UID=ada, ou=People,o=test", "secret", "Ada"},
		{"cn=other", "wrong", "no"},
		{"zoë", "pässword", "zoë"},
		{"*)(x", "secret", "a*(b)\\"},
		{"ada@example.test", "Secret", "no"},
		{"ada", "secret", "no"},
		{"ada*", "secret", "no"},
		{"*", "secret", "no"},
		{"x)(uid=ada", "secret", "no"},
		{"userPassword=pässword", "pässword", "no"},
		{"twin", "secret", "no"},
		{"same1", "secret", "no"},
		{"equals", "secret", "no"},
		{"far", "secret", "no"},
		{"uid=far,o=test", "secret", "no"},
		{ldaptest.Searcher, ldaptest.SearcherPassword, "no"},
		{"=", "secret", "no"},
	} {
		if got := outcome(newClient().Check(t.Context(), query(s, attrs{"USRFIELD": "mail"}), c[0], c[1])); got != c[2] {
			t.Errorf("%q with %q: %s, want %s", c[0], c[1], got, c[2])
		}
	}
	s.Requests()
	for _, c := range []struct {
		changes  attrs
		password string
	}{{nil, ""}, {attrs{"LDAPPWD": ""}, "secret"}} {
		_, _, err := newClient().Check(t.Context(), query(s, c.changes), "ada", c.password)
		if err == nil || slices.ContainsFunc(s.Requests(), func(r ldaptest.Request) bool { return r.Bind && r.Password == "" }) {
			t.Errorf("%v: an empty password was bound with: %v", c, err)
		}
	}
}

func TestAnEntryHasOnlyTheNamesThatAreItsAlone(t *testing.T) {
	s := ldaptest.Start(t, user("boss", "x", "mail=boss@test", "phone=1"),
		user("Doe, Jo", "secret", "mail=jo@test", "mail=BOSS", "mail=boss@test", "mail=uid=boss", "phone=1", "phone=2", "phone=3"),
		group("ops", `member=uid=Doe\, Jo,`+ldaptest.People, "code=7"),
		group("admins"), ldaptest.Entry{DN: "cn=admins,ou=mine," + ldaptest.Groups, Attrs: group("admins", `member=uid=Doe\, Jo,`+ldaptest.People).Attrs})
	q := query(s, attrs{"USRFIELD": "mail"}, auth.Entity{Name: "phone=1"}, auth.Entity{Name: "phone=2"}, auth.Entity{Name: "x)(=3"}, auth.Entity{Name: "code=7", Group: true})
	_, outside, err := newClient().Check(t.Context(), q, "jo@test", "secret")
	testkit.Check(t, err)
	const want = `["doe, jo" "jo@test" "mail=boss" "mail=jo@test" "phone=2" "uid=doe,jo" "uid=doe\\,jo,ou=people,o=test"] ` +
		`[["cn=ops" "cn=ops,ou=groups,o=test" "code=7" "ops"] ["cn=admins,ou=mine,ou=groups,o=test"]]`
	if got := fmt.Sprintf("%q %q", outside.Aliases, outside.Groups); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestGroups(t *testing.T) {
	a, b := group("a").DN, group("b").DN
	member := user("ada", "secret", "memberOf="+a, "memberOf=cn=far,o=test", "memberOf="+group("gone").DN, "memberOf=junk")
	s := ldaptest.Start(t, member,
		group("a", "member="+member.DN, "member="+b, "memberUid=ada", "memberOf="+b),
		group("b", "member="+a, "memberOf="+a), group("c", "memberUid=a", "uniqueMember="+member.DN),
		ldaptest.Entry{DN: "cn=far,o=test", Attrs: group("far", "member="+member.DN).Attrs})
	for _, c := range []struct {
		changes attrs
		want    string
	}{
		{attrs{"AUTHORMD": "OS"}, ""},
		{attrs{}, "a"},
		{attrs{"NESTGRP": "YES"}, "ab"},
		{attrs{"FINDGRP": "uniqueMember"}, "c"},
		{attrs{"CLASSGRP": "posixGroup"}, ""},
		{attrs{"AUTHORMD": "SEARCHUSR"}, "a"},
		{attrs{"AUTHORMD": "SEARCHUSR", "NESTGRP": "YES"}, "ab"},
		{attrs{"AUTHORMD": "SRCHGRPSN", "NESTGRP": "YES"}, "a"},
	} {
		_, outside, err := newClient().Check(t.Context(), query(s, c.changes), "ada", "secret")
		testkit.Check(t, err)
		var got string
		for _, names := range outside.Groups {
			got += names[0]
		}
		if got != c.want {
			t.Errorf("%v: in %q, want %q", c.changes, got, c.want)
		}
	}
}

func TestALyingDirectoryLetsNobodyIn(t *testing.T) {
	elsewhere := ldaptest.Start(t, ada)
	isUserSearch := func(r ldaptest.Request) bool { return !r.Bind && r.DN == ldaptest.People }
	isGroupSearch := func(r ldaptest.Request) bool { return r.DN == ldaptest.Groups }
	isUserBind := func(r ldaptest.Request) bool { return r.Bind && r.DN != ldaptest.Searcher }
	always := func(ldaptest.Request) bool { return true }
	groups := func(r ldaptest.Request, n int, attrs ...string) (answer []byte) {
		var all []ldaptest.Entry
		for i := range n {
			all = append(all, group(fmt.Sprint(r.ID, "-", i), attrs...))
		}
		return r.Found(all...)
	}
	for name, c := range map[string]struct {
		when   func(ldaptest.Request) bool
		answer func(ldaptest.Request) []byte
		want   string
	}{
		"another user":  {isUserSearch, func(r ldaptest.Request) []byte { return r.Found(user("boss", "secret")) }, "does not show the value"},
		"an empty DN":   {isUserSearch, func(r ldaptest.Request) []byte { return r.Found(ldaptest.Entry{Attrs: ada.Attrs}) }, "which is not there"},
		"a far group":   {isGroupSearch, func(r ldaptest.Request) []byte { return r.Found(ada) }, "which is not there"},
		"a reference":   {isUserSearch, func(r ldaptest.Request) []byte { return r.Referral(elsewhere) }, "no"},
		"a referral":    {isUserSearch, func(r ldaptest.Request) []byte { return r.Result(10, "") }, "Referral"},
		"busy":          {isUserBind, func(r ldaptest.Request) []byte { return r.Result(51, r.Password) }, "Busy"},
		"locked":        {isUserBind, func(r ldaptest.Request) []byte { return r.Result(53, r.Password) }, "no"},
		"no groups":     {isGroupSearch, func(r ldaptest.Request) []byte { return r.Result(32, "") }, "No Such Object"},
		"wrong LDAPPWD": {always, func(r ldaptest.Request) []byte { return r.Result(49, r.Password) }, "LDAPPWD failed"},
		"an odd code":   {always, func(r ldaptest.Request) []byte { return r.Result(200, r.Password) }, "result 200"},
		"not a result":  {isUserBind, func(r ldaptest.Request) []byte { return r.Found(ada) }, "bind failed"},
		"many groups":   {isGroupSearch, func(r ldaptest.Request) []byte { return groups(r, maxEntries+1) }, "too many"},
		"no end":        {isGroupSearch, func(r ldaptest.Request) []byte { return groups(r, 100) }, "more than 1000 groups"},
		"long answers":  {isGroupSearch, func(r ldaptest.Request) []byte { return groups(r, 30, "x="+strings.Repeat("x", 200<<10)) }, "longer than 4 MiB"},
		"a huge length": {always, func(ldaptest.Request) []byte { return []byte{0x30, 0x84, 0x7f, 0, 0, 0} }, "greater than maximum"},
		"deep nesting":  {always, func(ldaptest.Request) []byte { return bytes.Repeat([]byte{0x30, 0x80}, 100) }, "nesting"},
	} {
		s := ldaptest.Start(t, ada)
		s.Instead(func(r ldaptest.Request) ([]byte, bool) {
			if !c.when(r) {
				return nil, false
			}
			return c.answer(r), true
		})
		short, outside, err := newClient().Check(t.Context(), query(s, attrs{"NESTGRP": "YES"}), "ada", "secret")
		got := outcome(short, outside, err)
		if err == nil || (got == "no") != (c.want == "no") || !strings.Contains(got, c.want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: %s (%v), want %s", name, got, err, c.want)
		}
	}
	if asked := elsewhere.Requests(); asked != nil {
		t.Errorf("a referral was followed: %v", asked)
	}
}

func TestFailover(t *testing.T) {
	down, failing, good, spare := ldaptest.Start(t), ldaptest.Start(t), ldaptest.Start(t, ada), ldaptest.Start(t, user("ada", "old"))
	down.Stop()
	failing.Instead(func(r ldaptest.Request) ([]byte, bool) { return r.Result(52, ""), true })
	c, q := newClient(), query(good, attrs{"CONNAME": strings.Join([]string{down.ConnName(), failing.ConnName(), good.ConnName(), spare.ConnName()}, ",")})
	if got := outcome(c.Check(t.Context(), q, "ada", "secret")); got != "Ada" || len(failing.Requests()) != 1 {
		t.Errorf("got %s", got)
	}
	if got := outcome(c.Check(t.Context(), q, "ada", "old")); got != "no" || failing.Requests() != nil || spare.Requests() != nil {
		t.Errorf("the server that works must be asked first, and its no be final: %s", got)
	}
	good.Stop()
	spare.Stop()
	if err := c.Probe(t.Context(), q.AuthInfo); err == nil || strings.Count(err.Error(), "refused") != 3 || !strings.Contains(err.Error(), failing.ConnName()+": the bind") {
		t.Errorf("each server's fault must be told: %v", err)
	}
}

func TestSilentServersShareTheTime(t *testing.T) {
	def := query(ldaptest.Start(t), attrs{"CONNAME": "a,b"}).AuthInfo
	for _, seccomm := range []string{"NO", "ANON"} {
		synctest.Test(t, func(t *testing.T) {
			c, dialled := newClient(), make(chan bool, 8*maxConnections)
			c.options.Dial = func(ctx context.Context, _ channel.Address, _ bool) (net.Conn, error) {
				near, _ := net.Pipe()
				dialled <- true
				return near, ctx.Err()
			}
			faults, began := make(chan error), time.Now()
			for range maxConnections + 1 {
				go func() { faults <- c.Probe(t.Context(), def.With(attrs{"SECCOMM": seccomm})) }()
			}
			if synctest.Wait(); len(dialled) != maxConnections {
				t.Errorf("%d connections at once", len(dialled))
			}
			for range maxConnections + 1 {
				if err := fmt.Sprint(<-faults); strings.Count(err, "did not answer in time") != 2 && !strings.Contains(err, "still waiting") || time.Since(began) != timeout {
					t.Errorf("after %v: %v", time.Since(began), err)
				}
			}
		})
	}
}

func TestTLS(t *testing.T) {
	for _, onRequest := range []bool{false, true} {
		for _, c := range []struct {
			certificate   tls.Certificate
			clientAuth    tls.ClientAuthType
			seccomm, host string
			want          string
		}{
			{trusted, tls.NoClientCert, "ANON", "127.0.0.1", "Ada"},
			{trusted, tls.RequireAnyClientCert, "YES", "127.0.0.1", "Ada"},
			{trusted, tls.RequireAnyClientCert, "ANON", "127.0.0.1", "fault"},
			{trusted, tls.NoClientCert, "YES", "localhost", "wanted to match localhost"},
			{testkit.SelfSigned("impostor"), tls.NoClientCert, "YES", "127.0.0.1", "unknown authority"},
		} {
			s := ldaptest.StartTLS(t, &tls.Config{Certificates: []tls.Certificate{c.certificate}, ClientAuth: c.clientAuth}, onRequest, ada)
			q := query(s, attrs{"SECCOMM": c.seccomm, "CONNAME": strings.Replace(s.ConnName(), "127.0.0.1", c.host, 1)})
			if got := outcome(newClient().Check(t.Context(), q, "ada", "secret")); !strings.Contains(got, c.want) || got != "Ada" && s.Requests() != nil {
				t.Errorf("StartTLS %v, %s at %s: %s, want %s", onRequest, c.seccomm, c.host, got, c.want)
			}
		}
	}
	plain := ldaptest.Start(t, ada)
	if got := outcome(newClient().Check(t.Context(), query(plain, attrs{"SECCOMM": "YES"}), "ada", "secret")); !strings.Contains(got, "so did StartTLS") || plain.Requests() != nil {
		t.Errorf("without TLS: %s", got)
	}
}
