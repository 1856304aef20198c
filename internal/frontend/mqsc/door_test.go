package mqsc

import (
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/auth"
	"github.com/keelq/keelq/internal/ops/admin"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

func resultOf(t *testing.T, a *admin.Admin, command string) Result {
	return testkit.Must(NewExecutor(a)(t.Context(), Command{Text: command}))
}

func TestOnlyAnAdministratorHandsOutOrUncoversAUser(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		owner := admin.New(enginetest.New(t).Manager)
		testkit.Must(owner.Security().AddUser(t.Context(), admin.AddUserRequest{User: admin.User{Name: "eve", CertificateOnly: true}}))
		mustRun(t, NewExecutor(owner), "SET AUTHREC OBJTYPE(QMGR) PRINCIPAL('eve') AUTHADD(ALL)", "SET AUTHREC PROFILE('**') OBJTYPE(CHANNEL) PRINCIPAL('eve') AUTHADD(ALL,CRT)",
			"SET AUTHREC PROFILE('**') OBJTYPE(AUTHINFO) PRINCIPAL('eve') AUTHADD(ALL,CRT)",
			"DEFINE CHANNEL(SHUT) CHLTYPE(SVRCONN) MCAUSER('nobody')", "DEFINE CHANNEL(APP) CHLTYPE(SVRCONN) MCAUSER('app') SSLCIPH(ANY) MAXINST(0)",
			"DEFINE CHANNEL(FROM.B) CHLTYPE(RCVR) MCAUSER('b')", "DEFINE CHANNEL(MAPPED) CHLTYPE(SVRCONN) SSLCIPH(ANY)",
			"ALTER CHANNEL(SYSTEM.DEF.SVRCONN) CHLTYPE(SVRCONN) MCAUSER('app')", "SET CHLAUTH(MAP*) TYPE(ADDRESSMAP) ADDRESS(*) MCAUSER('app')")
		eve := owner.As(engine.Client{}.LoggedIn(auth.Identity{User: "eve", Proof: auth.ByCertificate}))
		for _, command := range []string{
			"DEFINE CHANNEL(E) CHLTYPE(AMQP) MCAUSER('mqm')", "DEFINE CHANNEL(E) CHLTYPE(AMQP) MCAUSER('eve')", "DEFINE CHANNEL(E) CHLTYPE(AMQP) PORT(5673)",
			"DEFINE CHANNEL(E) CHLTYPE(SVRCONN) LIKE(APP)", "DEFINE CHANNEL(E) CHLTYPE(SVRCONN)",
			"ALTER CHANNEL(SHUT) CHLTYPE(SVRCONN) MCAUSER(' ')", "DEFINE CHANNEL(SHUT) CHLTYPE(SVRCONN) MCAUSER(' ') REPLACE", "DELETE CHANNEL(SHUT)",
			"ALTER CHANNEL(FROM.B) CHLTYPE(RCVR) MCAUSER(' ')", "DELETE CHANNEL(SYSTEM.DEF.AMQP)",
			"ALTER CHANNEL(APP) CHLTYPE(SVRCONN) SSLCIPH(' ')", "ALTER CHANNEL(APP) CHLTYPE(SVRCONN) MAXINST(1)",
			"ALTER CHANNEL(MAPPED) CHLTYPE(SVRCONN) SSLCIPH(' ')", "DEFINE CHANNEL(MAP.E) CHLTYPE(AMQP)", "DEFINE CHANNEL(MAP.R) CHLTYPE(RCVR)",
			"ALTER QMGR CHLAUTH(DISABLED)", "ALTER QMGR CONNAUTH(' ')", "ALTER AUTHINFO(SYSTEM.DEFAULT.AUTHINFO.IDPWOS) AUTHTYPE(IDPWOS) ADOPTCTX(NO)",
		} {
			if r := resultOf(t, eve, command); !strings.Contains(r.Text, "2035") {
				t.Errorf("%s\n%s", command, r.Text)
			}
		}
		mustRun(t, NewExecutor(eve), "DEFINE CHANNEL(PLAIN) CHLTYPE(AMQP)", "DELETE CHANNEL(PLAIN)", "ALTER CHANNEL(APP) CHLTYPE(SVRCONN) MAXMSGL(100) DESCR('tuned')",
			"ALTER QMGR CHLAUTH(ENABLED) DESCR('as it was')")
	})
}

func TestTheCommandThatMakesEveryoneAnAdministratorSaysSo(t *testing.T) {
	const (
		channel, noAdoption = "DEFINE CHANNEL(X) CHLTYPE(SVRCONN) MCAUSER('root')", "ALTER QMGR CONNAUTH(' ')"
		rule, blockAdmins   = "SET CHLAUTH(X) TYPE(ADDRESSMAP) ADDRESS('10.*') MCAUSER('root')", "SET CHLAUTH(*) TYPE(BLOCKUSER) USERLIST(*MQADMIN)"
		backStop, addRoot   = "SET CHLAUTH(*) TYPE(ADDRESSMAP) ADDRESS(*) USERSRC(NOACCESS)", "user add"
	)
	for _, script := range [][]string{
		{addRoot, channel, noAdoption}, {addRoot, noAdoption, channel}, {channel, noAdoption, addRoot},
		{addRoot, channel, "ALTER AUTHINFO(SYSTEM.DEFAULT.AUTHINFO.IDPWOS) AUTHTYPE(IDPWOS) ADOPTCTX(NO)"},
		{addRoot, channel, "STOP CHANNEL(X)", noAdoption, "START CHANNEL(X)"},
		{addRoot, blockAdmins, channel, noAdoption, "ALTER QMGR CHLAUTH(DISABLED)"},
		{addRoot, backStop, channel, noAdoption, "SET CHLAUTH(X) TYPE(USERMAP) CLNTUSER('ada') USERSRC(CHANNEL)", "SET CHLAUTH(X) TYPE(ADDRESSMAP) ADDRESS('10.*') USERSRC(CHANNEL)"},
		{addRoot, rule}, {rule, addRoot}, {addRoot, blockAdmins, rule, blockAdmins + " ACTION(REMOVE)"},
		{addRoot, "ALTER QMGR CHLAUTH(DISABLED)", rule, "ALTER QMGR CHLAUTH(ENABLED)"},
	} {
		synctest.Test(t, func(t *testing.T) {
			a := admin.New(enginetest.New(t).Manager)
			for i, command := range script {
				var said string
				if command == addRoot {
					said = fmt.Sprint(testkit.Must(a.Security().AddUser(t.Context(), admin.AddUserRequest{User: admin.User{Name: "root", Admin: true, CertificateOnly: true}})))
				} else {
					said = resultOf(t, a, command).Text
				}
				if strings.Contains(said, "the administrator root") != (i == len(script)-1) {
					t.Errorf("in %q, command %d says:\n%s", script, i+1, said)
				}
			}
		})
	}
}

func TestRemoveAllIsQuickAndACutLeavesTheStrongestRules(t *testing.T) {
	for _, cutAt := range []int64{1, 2, 3, 4, 100} {
		synctest.Test(t, func(t *testing.T) {
			r := enginetest.New(t)
			exec := NewExecutor(admin.New(r.Manager))
			for i := range 200 {
				mustRun(t, exec, fmt.Sprintf("SET CHLAUTH(X) TYPE(ADDRESSMAP) ADDRESS('10.0.0.0-%d') USERSRC(%s)", i, [...]string{"NOACCESS", "CHANNEL"}[i%2]))
			}
			before := fmt.Sprintln(r.Channels().Rules().All())
			var ops atomic.Int64
			r.Disk.SetHook(func(simdisk.Op) error {
				if ops.Add(1) >= cutAt {
					return errors.New("the power has gone")
				}
				return nil
			})
			result, _ := exec(t.Context(), Command{Text: "SET CHLAUTH(X) TYPE(ADDRESSMAP) ACTION(REMOVEALL)"})
			r.Disk.SetHook(nil)
			r.Crash()
			left := r.Channels().Rules().All()
			if result.Outcome == OK && len(left) > 0 || cutAt == 100 && len(left) > 0 || !strings.HasPrefix(before, strings.TrimSuffix(fmt.Sprint(left), "]")) {
				t.Errorf("cut at %d: %s\nleft: %v", cutAt, result.Text, left)
			}
		})
	}
}
