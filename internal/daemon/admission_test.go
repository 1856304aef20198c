package daemon

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/frontend/mqsc"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/repo"
)

// appRights make the name app, which is no user, one that can put to APP.Q alone.
var appRights = []string{
	"DEFINE QLOCAL(APP.Q)", "DEFINE QLOCAL(OTHER.Q)",
	"SET AUTHREC PRINCIPAL('app') OBJTYPE(QMGR) AUTHADD(CONNECT)", "SET AUTHREC PRINCIPAL('app') PROFILE(APP.Q) OBJTYPE(QUEUE) AUTHADD(PUT,GET)",
}

func withApp(commands ...string) []string { return slices.Concat(appRights, commands) }

func svrconn(name, attrs string) string {
	return "DEFINE CHANNEL(" + name + ") CHLTYPE(SVRCONN) " + attrs
}
func defaultChannel(attrs string) string {
	return "ALTER CHANNEL(SYSTEM.DEF.AMQP) CHLTYPE(AMQP) " + attrs
}
func connAuth(attrs string) string {
	return "ALTER AUTHINFO(SYSTEM.DEFAULT.AUTHINFO.IDPWOS) AUTHTYPE(IDPWOS) " + attrs
}

func TestChannelsAdmit(t *testing.T) {
	ada, three := []string{"ada"}, []string{"ada", "bob", "root"}
	testDoors(t, []door{
		{name: "nothing defined", knocks: []knock{{as: "-", may: "Q"}, {user: "claimed", as: "-"}, {channel: "SYSTEM.DEF.SVRCONN", as: "-"}}},
		{name: "the default channel deleted", users: ada, script: []string{"DELETE CHANNEL(SYSTEM.DEF.AMQP)"}, knocks: []knock{{user: "ada", as: "ada"}, {}}},
		{
			name: "MCAUSER without users",
			script: withApp(defaultChannel("MCAUSER('app')"), svrconn("ADMIN", "MCAUSER('mqm')"), svrconn("TYPO", "MCAUSER(app)"),
				svrconn("SHUT", "MCAUSER('nobody')"), svrconn("SHUT2", "MCAUSER('*NOACCESS')")),
			knocks: []knock{
				{as: "app", may: "APP.Q", mayNot: "OTHER.Q"}, {user: "mqm", as: "app", mayNot: "OTHER.Q"}, {channel: "ADMIN", as: "-"},
				{channel: "TYPO", logged: "AMQ8077W user APP lacks the right CONNECT"}, {channel: "SHUT", logged: "KLQ0800E nobody"}, {channel: "SHUT2"},
			},
		},
		{
			name: "the adopted user beats MCAUSER, unless that shuts the channel", users: three,
			script: withApp(defaultChannel("MCAUSER('app')"), svrconn("SHUT", "MCAUSER(nobody)"),
				"SET CHLAUTH(SHUT) TYPE(USERMAP) CLNTUSER('bob') MCAUSER('app')"),
			knocks: []knock{
				{user: "ada", as: "ada", mayNot: "APP.Q"}, {}, {channel: "SHUT", user: "root", logged: "KLQ0800E user root as NOBODY"},
				{channel: "SHUT", user: "bob", as: "app", may: "APP.Q"},
			},
		},
		{
			name: "ADOPTCTX(NO)", users: three, script: withApp(connAuth("ADOPTCTX(NO)"), defaultChannel("MCAUSER('app')"), svrconn("OWN", ""), svrconn("BOB", "MCAUSER('bob')")),
			knocks: []knock{{user: "root", as: "app", may: "APP.Q", mayNot: "OTHER.Q"}, {channel: "OWN", user: "ada", as: "ada"}, {channel: "BOB", user: "ada", as: "bob"}},
		},
		{
			name: "a script never opens the door", users: ada,
			script: withApp("SET CHLAUTH(*) TYPE(SSLPEERMAP) SSLPEER('CN=*') MCAUSER('mqm')", "ALTER QMGR CHLAUTH(DISABLED) CONNAUTH(' ')", defaultChannel("MCAUSER('mqm')")),
			knocks: []knock{{}, {cert: "stranger"}, {user: "ada", password: "wrong"}, {user: "mqm"}, {user: "ada", as: "ada", mayNot: "APP.Q"}},
		},
		{
			name: "only a map that names who has proved itself makes an administrator", users: three,
			script: withApp(connAuth("ADOPTCTX(NO)"), svrconn("WINDOWS", "MCAUSER(MUSR_MQADMIN)"), svrconn("SHUT", "MCAUSER('nobody')"),
				"SET CHLAUTH(S*) TYPE(ADDRESSMAP) ADDRESS(*) MCAUSER(mqm)", "SET CHLAUTH(S*) TYPE(USERMAP) CLNTUSER('bob') MCAUSER('mqm')",
				"SET CHLAUTH(S*) TYPE(SSLPEERMAP) SSLPEER('CN=till*') MCAUSER('mqm')"),
			knocks: []knock{
				{channel: "WINDOWS", user: "ada", as: "ada", mayNot: "APP.Q"}, {user: "ada", as: "ada", mayNot: "APP.Q"}, {channel: "SHUT", user: "ada", as: "ada"},
				{user: "bob", as: "mqm", may: "APP.Q"}, {cert: "till-7", as: "mqm", may: "APP.Q"},
			},
		},
		{
			name: "a user named mqm is like any other", users: []string{"ada", "bob", "mqm"},
			script: withApp(connAuth("ADOPTCTX(NO)"), defaultChannel("MCAUSER('mqm')"), "SET CHLAUTH(*) TYPE(USERMAP) CLNTUSER('bob') MCAUSER('mqm')"),
			knocks: []knock{{user: "ada", as: "mqm", mayNot: "APP.Q"}, {user: "bob", as: "mqm", mayNot: "APP.Q"}},
		},
		{
			name: "nor does a map", users: ada,
			script: withApp(connAuth("CHCKCLNT(NONE)"), "SET CHLAUTH(*) TYPE(ADDRESSMAP) ADDRESS(*) MCAUSER('app')",
				svrconn("TILLS", ""), "SET CHLAUTH(TILLS) TYPE(SSLPEERMAP) SSLPEER('CN=till*') MCAUSER('app')"),
			knocks: []knock{
				{}, {user: "app"}, {user: "ada", as: "app"}, {channel: "TILLS", cert: "till-7", as: "app", may: "APP.Q"},
				{cert: "till-7"}, {channel: "TILLS", cert: "stranger"}, {channel: "TILLS"},
			},
		},
		{
			name: "a certificate that only a map names", users: three,
			script: withApp("SET CHLAUTH(SYSTEM.DEF.AMQP) TYPE(SSLPEERMAP) SSLPEER('CN=till*') MCAUSER('app')"),
			knocks: []knock{
				{cert: "till-7", as: "app", may: "APP.Q", mayNot: "OTHER.Q", logged: "AMQ8077W user CN=till-7 as app"},
				{cert: "stranger"}, {cert: "bob", as: "bob"},
			},
		},
		{
			name:   "a claimed name matches no rule",
			script: withApp("SET CHLAUTH(*) TYPE(ADDRESSMAP) ADDRESS(*) USERSRC(NOACCESS)", "SET CHLAUTH(*) TYPE(USERMAP) CLNTUSER('ada') MCAUSER('app')"),
			knocks: []knock{{user: "ada", logged: "AMQ9777E CHLAUTH('*') TYPE(ADDRESSMAP)"}},
		},
		{
			name: "blocks and warnings", users: three,
			script: []string{
				"SET CHLAUTH(*) TYPE(BLOCKUSER) USERLIST('*MQADMIN','bob')", svrconn("ADMIN", ""), "SET CHLAUTH(ADMIN) TYPE(BLOCKUSER) USERLIST('nobody')",
				svrconn("MQM", ""), "SET CHLAUTH(MQM) TYPE(USERMAP) CLNTUSER('ada') MCAUSER('mqm')",
				svrconn("SOON", ""), "SET CHLAUTH(SOON) TYPE(ADDRESSMAP) ADDRESS('127.*') USERSRC(NOACCESS) WARN(YES)",
			},
			knocks: []knock{
				{user: "ada", as: "ada"}, {user: "bob"}, {user: "root", logged: "AMQ9776E user root at 127.0.0.1 on channel SYSTEM.DEF.AMQP"},
				{channel: "ADMIN", user: "root", as: "root"}, {channel: "MQM", user: "ada", logged: "AMQ9776E user ada as mqm"},
				{channel: "SOON", user: "ada", as: "ada", logged: "KLQ0821W CHLAUTH('SOON')"},
			},
		},
		{
			name: "CHCKCLNT", users: three,
			script: []string{
				svrconn("ALL", ""), "SET CHLAUTH(ALL) TYPE(ADDRESSMAP) ADDRESS(*) USERSRC(CHANNEL) CHCKCLNT(REQUIRED)",
				svrconn("MQM", ""), "SET CHLAUTH(MQM) TYPE(USERMAP) CLNTUSER('bob') MCAUSER('mqm')", connAuth("CHCKCLNT(REQDADM)"),
			},
			knocks: []knock{
				{cert: "bob", as: "bob"}, {channel: "ALL", cert: "bob", logged: "AMQ5540E user bob"}, {channel: "ALL", user: "bob", as: "bob"},
				{channel: "MQM", cert: "bob"}, {channel: "MQM", user: "bob", as: "mqm"},
			},
		},
		{name: "CHCKCLNT(REQUIRED) without users", script: []string{connAuth("CHCKCLNT(REQUIRED)")}, knocks: []knock{{}, {user: "claimed", logged: "AMQ5540E anonymous"}}},
		{
			name: "TLS",
			script: []string{
				defaultChannel("SSLCIPH(ANY_TLS12_OR_HIGHER)"), svrconn("SERVER", "SSLCIPH(ANY_TLS13) SSLCAUTH(OPTIONAL)"),
				svrconn("PEER", "SSLCIPH(ANY) SSLCAUTH(OPTIONAL) SSLPEER('CN=till*')"), svrconn("ONLYPEER", "SSLPEER('CN=till*')"),
			},
			knocks: []knock{
				{plain: true, logged: "AMQ9639E no TLS"}, {logged: "AMQ9637E certificate"}, {cert: "stranger", tls12: true, as: "-"},
				{channel: "SERVER", as: "-"}, {channel: "SERVER", tls12: true, logged: "AMQ9631E 1.3"},
				{channel: "PEER"}, {channel: "PEER", cert: "bob", logged: "AMQ9636E CN=bob"}, {channel: "PEER", cert: "till-7", as: "-"},
				{channel: "ONLYPEER", plain: true}, {channel: "ONLYPEER"}, {channel: "ONLYPEER", cert: "bob"}, {channel: "ONLYPEER", cert: "till-7", as: "-"},
			},
		},
		{
			name:   "stopped, and without room",
			script: []string{"STOP CHANNEL(SYSTEM.DEF.AMQP)", svrconn("NONE", "MAXINST(0)"), svrconn("OPEN", ""), "STOP CHANNEL(OPEN)", "START CHANNEL(OPEN)"},
			knocks: []knock{
				{code: reason.ChannelNotAvailable, logged: "KLQ0801E STOPPED"}, {channel: "NONE", code: reason.ChannelNotAvailable, logged: "AMQ9489E MAXINST(0)"},
				{channel: "OPEN", as: "-"},
			},
		},
	})
}

// runFromCorpus runs one of IBM's scripts. Only its listeners are left out, which have fixed ports.
func runFromCorpus(name, checkClient string) func(*doorSite) {
	return func(s *doorSite) {
		text := strings.ReplaceAll(string(testkit.Must(os.ReadFile(repo.Corpus(s.t, name)))), "{{ .ChckClnt }}", checkClient)
		text = regexp.MustCompile(`(?m)^\w+ LISTENER.*$`).ReplaceAllString(text, "")
		var output strings.Builder
		if mqsc.Run(s.ctx, strings.NewReader(text), &output, mqsc.NewExecutor(s.owner), mqsc.Options{}) != 0 {
			s.t.Errorf("%s failed:\n%s", name, &output)
		}
	}
}

func TestIBMsDeveloperScriptsAdmitWhomTheySay(t *testing.T) {
	const app, admin, container = "DEV.APP.SVRCONN", "DEV.ADMIN.SVRCONN", "mqsc/ibm-messaging__mq-container__10-dev.mqsc.tpl"
	users, secret := []string{"app", "admin", "ada"}, []string{"DEFINE QLOCAL(SECRET)"}
	// "Back-stop rule - Blocks everyone", and "Allows admin user to connect via ADMIN channel".
	common := func(more ...knock) []knock {
		return append(more, knock{user: "admin", logged: "AMQ9777E CHLAUTH('*')"}, knock{channel: "SYSTEM.DEF.SVRCONN", user: "app"},
			knock{channel: admin, user: "app"}, knock{channel: admin}, knock{channel: app})
	}
	asApp := knock{channel: app, user: "app", as: "app", may: "DEV.QUEUE.1", mayNot: "SECRET"}
	asMQM := knock{channel: admin, user: "admin", as: "mqm", may: "SECRET"}
	asAdmin := knock{channel: admin, user: "admin", as: "admin"}
	testDoors(t, []door{
		{name: "container", users: users, script: secret, prepare: runFromCorpus(container, "REQUIRED"), knocks: common(asApp, asMQM)},
		{
			name: "container without passwords", script: secret, prepare: runFromCorpus(container, "ASQMGR"),
			knocks: []knock{{channel: app, as: "app", may: "DEV.QUEUE.1", mayNot: "SECRET"}, {channel: admin, user: "admin"}, {}},
		},
		{
			name: "container with AMQP", users: users, script: secret,
			prepare: func(s *doorSite) {
				runFromCorpus(container, "REQUIRED")(s)
				runFromCorpus("mqsc/ibm-messaging__mq-dev-patterns__add-dev.mqsc.tpl", "REQUIRED")(s)
			},
			knocks: []knock{{user: "app", as: "app", may: "DEV.QUEUE.1", mayNot: "SECRET"}, {}},
		},
		{name: "ansible", users: users, script: secret, prepare: runFromCorpus("mqsc/ibm-messaging__mq-ansible__dev-config.mqsc", ""), knocks: common(asApp, asMQM)},
		{name: "older container", users: users, prepare: runFromCorpus("mqsc/ibm-messaging__mq-container__dev.mqsc", ""), knocks: common(asAdmin, knock{channel: app, user: "ada", as: "ada"})},
		{name: "samples", users: users, prepare: runFromCorpus("mqsc/ibm-messaging__mq-dev-samples__mq-dev-config.mqsc", ""), knocks: common(asAdmin, knock{channel: app, user: "app", as: "app"})},
		{
			name: "badge", users: users, prepare: runFromCorpus("estates/ibm-messaging__mq-dev-badge-sample__20-config.mqsc", ""),
			knocks: common(asAdmin, knock{channel: app, user: "app", as: "app", may: "purchase"}, knock{channel: app, user: "ada"}),
		},
	})
}
