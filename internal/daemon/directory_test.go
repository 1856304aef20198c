package daemon

import (
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/keelq/keelq"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/frontend/mqsc"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/ops/admin"
	"github.com/keelq/keelq/internal/ops/advice"
	"github.com/keelq/keelq/internal/ops/status"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/ldaptest"
)

// staff has Alice and carol in the group apps, dave in none, erin in admins, and a root.
func staff(t *testing.T) *ldaptest.Server {
	user := func(uid string) ldaptest.Entry { return ldaptest.User(uid, password, "mail="+uid+"@test") }
	return ldaptest.Start(t, user("Alice"), user("carol"), user("dave"), user("erin"), ldaptest.User("root", "the directory's", "mail=root@test"),
		ldaptest.Group("apps", "member="+user("Alice").DN, "member="+user("carol").DN), ldaptest.Group("admins", "member="+user("erin").DN))
}

// withDirectory is a script that puts it in force, and lets the group apps put to APP.Q.
func withDirectory(s *ldaptest.Server, attrs string, commands ...string) []string {
	define := "DEFINE AUTHINFO(DIR) " + attrs
	for name, value := range s.Definition() {
		define += fmt.Sprintf(" %s('%s')", name, strings.ReplaceAll(value, "'", "''"))
	}
	return withApp(slices.Concat([]string{
		define, "ALTER QMGR CONNAUTH(DIR)", "SET AUTHREC GROUP(APPS) OBJTYPE(QMGR) AUTHADD(CONNECT)",
		"SET AUTHREC GROUP('cn=apps, " + ldaptest.Groups + "') PROFILE(APP.Q) OBJTYPE(QUEUE) AUTHADD(PUT)",
	}, commands)...)
}

func TestADirectoryAdmits(t *testing.T) {
	up, down, root := staff(t), staff(t), []string{"root"}
	down.Stop()
	testDoors(t, []door{
		{
			name: "by its groups", script: withDirectory(up, "ADMINGRP('admins')"),
			knocks: []knock{
				{user: "alice", as: "Alice", may: "APP.Q", mayNot: "OTHER.Q"}, {user: "erin", as: "erin", may: "OTHER.Q"}, {},
				{user: "dave", logged: "AMQ8077W user dave lacks the right CONNECT"}, {user: "carol", password: "wrong", logged: "AMQ5534W uid=carol"},
			},
		},
		{
			name: "beside keelq's own users", users: root, script: withDirectory(up, "USRFIELD('mail')"),
			knocks: []knock{
				{user: "root", as: "root", may: "OTHER.Q"}, {user: "carol@test", as: "carol"}, {user: "erin@test"},
				{user: "root@test", password: "the directory's", logged: "AMQ5534W never becomes that user"},
			},
		},
		{
			name: "under rules, by any of its names",
			script: withDirectory(up, "USRFIELD('mail') ADMINGRP('admins')", "SET CHLAUTH(*) TYPE(BLOCKUSER) USERLIST('alice','*MQADMIN')",
				svrconn("MAPS", ""), "SET CHLAUTH(MAPS) TYPE(USERMAP) CLNTUSER(DAVE) MCAUSER('app')"),
			knocks: []knock{
				{user: "ALICE@test", logged: "AMQ9776E Alice"}, {user: "uid=alice"}, {user: "erin@test"}, {user: "carol@test", as: "carol"},
				{channel: "MAPS", user: "dave@test", as: "app", may: "APP.Q"},
			},
		},
		{
			name: "nobody, while it is down", users: root, script: withDirectory(down, ""),
			knocks: []knock{{user: "root", as: "root"}, {}},
		},
		{
			name: "nobody, once CONNAUTH is blank", users: root, script: withDirectory(up, "", "ALTER QMGR CONNAUTH(' ')"),
			knocks: []knock{{user: "alice"}, {}, {user: "root", as: "root"}},
		},
		{name: "nobody, if CONNAUTH names nothing", script: []string{"ALTER QMGR CONNAUTH(TYPO)"}, knocks: []knock{{}, {user: "alice"}}},
	})
}

func TestADirectoryThatHangsHoldsUpNobodyElse(t *testing.T) {
	directory := staff(t)
	s := door{users: []string{"root"}, script: withDirectory(directory, "")}.open(t)
	open := testkit.Must(s.dial(knock{user: "alice"}))
	defer open.Close()
	diagnose := func() string { return fmt.Sprint(advice.Diagnose(s.ctx, status.Of(s.m)).Findings) }
	if found := diagnose(); strings.Contains(found, "logins") {
		t.Errorf("while it works: %s", found)
	}

	asked, release := make(chan bool, 2), make(chan struct{})
	directory.Instead(func(r ldaptest.Request) ([]byte, bool) {
		asked <- true
		<-release
		return r.Result(52, r.Password), true
	})
	overAMQP, overHTTP := make(chan error), make(chan error)
	go func() { _, _, err := s.dialAMQP(knock{user: "carol"}); overAMQP <- err }()
	go func() { overHTTP <- errorOf(s.knockByHTTP(knock{user: "dave"})) }()
	_, _ = <-asked, <-asked
	testkit.Check(t, open.Put(s.ctx, "APP.Q", &keelq.Message{}))
	testkit.Must(s.knockByAMQP(knock{user: "root"}))
	close(release)
	if err := <-overAMQP; !strings.Contains(fmt.Sprint(err), "code 0x4") { // sys-temp
		t.Errorf("over AMQP: %v", err)
	}
	if err := <-overHTTP; reason.Of(err) != reason.ResourceProblem || !strings.Contains(err.Error(), "503") {
		t.Errorf("over HTTP: %v", err)
	}
	s.awaitEntry("KLQ0830E Unavailable")
	found := diagnose()
	if !strings.Contains(found, "logins critical") || s.mqsc("DISPLAY QMSTATUS LDAPCONN").Objects[0].Attrs["LDAPCONN"] != "ERROR" {
		t.Errorf("while it fails: %s", found)
	}

	var dump strings.Builder
	testkit.Check(t, mqsc.Dump(s.owner, &dump, mqsc.DumpOptions{All: true}))
	before := s.m.Object(object.AuthInfo, "DIR")
	shown := fmt.Sprint(found, dump.String(), s.log.Find("KLQ0830E"), s.log.Find("KLQ0301I"), s.mqsc("DISPLAY AUTHINFO(DIR) ALL"), before.Public())
	if strings.Contains(shown, "s secret") || strings.Contains(shown, password) {
		t.Errorf("a password is shown:\n%s", shown)
	}
	if exit := mqsc.Run(s.ctx, strings.NewReader(dump.String()), &dump, mqsc.NewExecutor(s.owner), mqsc.Options{}); exit != mqsc.ExitOK {
		t.Errorf("the dump does not load:\n%s", &dump)
	}
	if got := s.m.Object(object.AuthInfo, "DIR").Text("LDAPPWD"); got != ldaptest.SearcherPassword {
		t.Errorf("a dump has made the password %q", got)
	}

	s.mqsc("ALTER QMGR CONNAUTH(' ')")
	if len(s.m.Connections()) > 0 {
		t.Errorf("connections have outlived their directory: %v", s.m.Connections())
	}
}

func TestScramIsOfferedOnlyWithoutADirectory(t *testing.T) {
	s := newSite(t, start(t, newQMgr(t), onSimulatedDisk))
	warned := func(name, secret string) bool {
		added := testkit.Must(s.owner.Security().AddUser(s.ctx, admin.AddUserRequest{User: admin.User{Name: name}, Password: secret, Replace: true}))
		changed := testkit.Must(s.owner.Security().SetPassword(s.ctx, admin.PasswordRequest{Name: name, Password: secret}))
		return strings.Count(fmt.Sprint(added, changed), "Qpid JMS") == 2
	}
	if warned("bob", "plain") || !warned("zoë", "plain") || !warned("bob", "pässword") {
		t.Error("only what is not ASCII draws the warning")
	}
	s.mqsc(withDirectory(staff(t), "")...)
	// Without TLS, keelq's own client takes SCRAM whenever it can.
	testkit.Check(t, s.goClient(url.UserPassword("alice", password), func(*keelq.QueueManager) error { return nil }))
	if warned("zoë", "plain") {
		t.Error("without SCRAM there is nothing to warn of")
	}
}
