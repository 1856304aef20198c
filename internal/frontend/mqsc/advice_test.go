package mqsc

import (
	"strings"
	"testing"

	"github.com/keelq/keelq/internal/model/auth"
	"github.com/keelq/keelq/internal/ops/admin"
	"github.com/keelq/keelq/internal/testkit"
)

func TestWhatAScriptIsTold(t *testing.T) {
	const (
		backStop  = "SET CHLAUTH(*) TYPE(ADDRESSMAP) ADDRESS(*) USERSRC(NOACCESS)\n"
		forRoot   = "SET CHLAUTH('SYSTEM.DEF.AMQP') TYPE(USERMAP) CLNTUSER('root') USERSRC(CHANNEL)"
		channels  = "DEFINE CHANNEL(A) CHLTYPE(SVRCONN) MCAUSER('app')\nDEFINE CHANNEL(B) CHLTYPE(SVRCONN) MCAUSER('batch')\n"
		secure    = "DEFINE CHANNEL(A) CHLTYPE(SVRCONN) SSLCIPH(ANY) SSLCAUTH(OPTIONAL)\n"
		directory = "DEFINE AUTHINFO(D) AUTHTYPE(IDPWLDAP) CONNAME('localhost')\nALTER QMGR CONNAUTH(D)\n"
		check     = "DISPLAY CHLAUTH(A) MATCH(RUNCHECK) ADDRESS('127.0.0.1')"
	)
	for name, c := range map[string]struct {
		root              bool
		script, want, not string
	}{
		"reopening":               {true, backStop, forRoot, "ADDRESSMAP"},
		"reopening, no users":     {false, backStop, "ADDRESS('127.0.0.1')", "ADDRESS('*')"},
		"reopened":                {true, backStop + forRoot, "", "shuts"},
		"shut again":              {true, backStop + forRoot + "\n" + forRoot + " ACTION(REMOVE)", "shuts", "times"},
		"opened first":            {true, forRoot + "\n" + backStop, "", "shuts"},
		"started again":           {true, "STOP CHANNEL(SYSTEM.DEF.AMQP)\nSTART CHANNEL(SYSTEM.DEF.AMQP)", "", "shuts"},
		"enabled later":           {true, "ALTER QMGR CHLAUTH(DISABLED)\n" + forRoot + "\nALTER QMGR CHLAUTH(ENABLED)", "", "not in force"},
		"may connect later":       {false, channels + "SET AUTHREC OBJTYPE(QMGR) PRINCIPAL('app') AUTHADD(ALLMQI)", "MCAUSER, batch,", "A with app"},
		"a record's names":        {false, "SET AUTHREC OBJTYPE(QMGR) GROUP('g1','g2') AUTHADD(INQ)\nSET AUTHREC OBJTYPE(QMGR) PRINCIPAL('p') AUTHADD(INQ)", "g1, g2", "binds"},
		"a directory comes later": {false, "SET AUTHREC OBJTYPE(QMGR) GROUP('g') PRINCIPAL('p') AUTHADD(INQ)\n" + directory, "must log in", " add"},
		"a rule's client":         {false, "SET CHLAUTH(A) TYPE(USERMAP) CLNTUSER('admin') USERSRC(CHANNEL)", "no user admin yet", "MCAUSER"},
		"a rule's MCAUSER":        {false, "SET CHLAUTH(A) TYPE(ADDRESSMAP) ADDRESS(*) MCAUSER('app')", "MCAUSER, app,", "shuts"},
		"no certificate":          {false, secure, "has no certificate", "shuts"},
		"RUNCHECK, no TLS":        {false, secure + check, "would be refused", "will run"},
		"a profile's case":        {false, channels + "SET CHLAUTH('a') TYPE(ADDRESSMAP) ADDRESS(*) USERSRC(NOACCESS)", "only by case from channel A", "shuts"},
		"a name begins an error":  {false, "DEFINE QALIAS('orders')\nALTER QLOCAL('orders') MAXDEPTH(1)", ": orders is", "Orders"},
		"a name in RUNCHECK":      {false, channels + directory + check + " CLNTUSER('bob')", "bob is not one", "Bob"},
	} {
		q := startSealed(t)
		if c.root {
			testkit.Must(q.admin.Security().AddUser(t.Context(), admin.AddUserRequest{User: admin.User{Name: "root", Admin: true, CertificateOnly: true}}))
		}
		if out, _ := runScript(q.exec, c.script, Options{NoEcho: true}); !strings.Contains(out, c.want) || strings.Contains(out, c.not) {
			t.Errorf("%s: want %q and no %q in:\n%s", name, c.want, c.not, out)
		}
	}
}

func TestADumpNamesTheUsersThatItLacks(t *testing.T) {
	q := start(t)
	testkit.Must(q.admin.Security().AddUser(t.Context(), admin.AddUserRequest{User: admin.User{Name: "ada", Groups: []string{"apps", "ops"}, Admin: true, CertificateOnly: true}}))
	var dump strings.Builder
	testkit.Must(0, Dump(q.admin, &dump, DumpOptions{}))
	header, _, _ := strings.Cut(dump.String(), "\nDEFINE")
	if !strings.Contains(header, "needs no login") || !strings.Contains(header, "keelq user add 'ada' --admin --certificate-only --group 'apps' --group 'ops'") {
		t.Error(header)
	}
	if out, code := runScript(start(t).exec, dump.String(), Options{NoEcho: true}); code != ExitOK || !strings.Contains(out, "no user ada yet") || !strings.Contains(out, "Nobody has to log in") {
		t.Error(out)
	}
}

func TestAdviceOnATopic(t *testing.T) {
	q := start(t)
	testkit.Must(q.admin.Security().AddUser(t.Context(), admin.AddUserRequest{User: admin.User{Name: "app", CertificateOnly: true}}))
	q.must(t, "DEFINE TOPIC(DEV) TOPICSTR('dev/')\nSET AUTHREC PROFILE(DEV) OBJTYPE(TOPIC) PRINCIPAL('app') AUTHADD(PUB)")
	for topic, want := range map[string]string{"dev/": "", "dev//x": "", "dev/x": "ends in an empty level", "other": "on every topic"} {
		err := q.manager.Directory().Check(auth.Subject{User: "app"}, auth.Need{AnyOf: auth.Publish, Type: auth.Topic, Name: topic, Below: true})
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", topic, err)
		}
	}
}
