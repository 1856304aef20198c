package compat

import (
	"strings"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/auth"
	"github.com/keelq/keelq/internal/model/authinfo"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/testkit"
)

// Nothing here is dialled, looked up or opened as a port: CONNAUTH does not name the directory, and the listener is not started.
const (
	// accessInManifest is run before the checkpoint, and accessInLog after it.
	accessInManifest = `
DEFINE CHANNEL(SHUT) CHLTYPE(SVRCONN) MAXINST(3) MCAUSER('app')
DEFINE CHANNEL(SHUT) CHLTYPE(CLNTCONN) CONNAME('127.0.0.1(1)') CLNTWGHT(7)
STOP CHANNEL(SHUT)
DEFINE CHANNEL(APP.AMQP) CHLTYPE(AMQP) MAXMSGL(5000)
DEFINE AUTHINFO(DIRECTORY) AUTHTYPE(IDPWLDAP) CONNAME('127.0.0.1(1)') BASEDNU('o=shop') SHORTUSR('uid') LDAPUSER('cn=reader') LDAPPWD('` + password + `')
DEFINE AUTHINFO(STRICT) AUTHTYPE(IDPWOS) CHCKCLNT(REQUIRED) FAILDLAY(2)
DEFINE NAMELIST(BRANCHES) NAMES('north',SOUTH)
DEFINE LISTENER(BY.NAME) TRPTYPE(TCP) IPADDR('mq1.invalid') CONTROL(MANUAL)
DEFINE TOPIC(PRIVATE) TOPICSTR('news/private') WILDCARD(BLOCK)
SET CHLAUTH('*') TYPE(BLOCKADDR) ADDRLIST('192.0.2.1-9','2001:db8:*')
SET CHLAUTH('APP.*') TYPE(ADDRESSMAP) ADDRESS('*') USERSRC(NOACCESS)
SET CHLAUTH('APP.*') TYPE(SSLPEERMAP) SSLPEER('CN=till-*,O=Shop') SSLCERTI('CN=Shop CA') MCAUSER('till')
SET CHLAUTH('FETCH') TYPE(QMGRMAP) QMNAME('BRANCH*') ADDRESS('10.1.*') MCAUSER('branch')
SET AUTHREC PROFILE('@class') OBJTYPE(QUEUE) PRINCIPAL('app') AUTHADD(CRT)
`
	accessInLog = `
START CHANNEL(APP.AMQP)
ALTER QMGR CONNAUTH(STRICT)
DEFINE SUB(TIED) TOPICSTR('tied') SUBUSER('other') VARUSER(FIXED)
SET CHLAUTH('APP.*') TYPE(USERMAP) CLNTUSER('app') ADDRESS('10.*') MCAUSER('clerk')
SET CHLAUTH('APP.*') TYPE(USERMAP) CLNTUSER('app') ADDRESS('10.9.*') MCAUSER('banned')
SET CHLAUTH('APP.*') TYPE(BLOCKUSER) USERLIST('banned','*MQADMIN')
SET AUTHREC OBJTYPE(QMGR) PRINCIPAL('clerk','banned') AUTHADD(CONNECT)
SET AUTHREC PROFILE('ORDERS') OBJTYPE(QUEUE) GROUP('cn=clerks,o=shop') AUTHADD(GET)
ALTER QLOCAL(SYSTEM.BROKER.DEFAULT.STREAM) MAXDEPTH(12)
`
)

func (c *client) verifyAccess() {
	for _, want := range []struct {
		kind        object.Kind
		name, attrs string
	}{
		{object.Channel, "SHUT", "CHLTYPE=SVRCONN MAXINST=3 MCAUSER=app"},
		{object.ClntConn, "SHUT", "CONNAME=127.0.0.1(1) CLNTWGHT=7"},
		{object.Channel, "APP.AMQP", "CHLTYPE=AMQP MAXMSGL=5000 " + object.ChannelState + "=" + object.ChannelStarted},
		{object.NameList, "BRANCHES", "NAMES=north,SOUTH"},
		{object.Listener, "BY.NAME", "IPADDR=mq1.invalid"},
		{object.Sub, "TIED", "VARUSER=FIXED SUBUSER=other"},
		{object.QLocal, "SYSTEM.BROKER.DEFAULT.STREAM", "MAXDEPTH=12 MSGDLVSQ=FIFO"},
	} {
		def := c.Object(want.kind, want.name)
		for field := range strings.FieldsSeq(want.attrs) {
			if name, value, _ := strings.Cut(field, "="); def == nil || def.Text(name) != value {
				c.Errorf("%v %s lacks %s: %+v", want.kind, want.name, field, def)
			}
		}
	}
	c.verifyLogins()
	c.verifyAdmissions()
	c.verifyRules()
	c.verifyWildcard()
}

func (c *client) verifyLogins() {
	if s := testkit.Must(authinfo.ReadLDAP(c.Object(object.AuthInfo, "DIRECTORY"))); s.BindPassword != password || s.Users.Base != "o=shop" {
		c.Errorf("the directory is %+v", s)
	}
	d := c.Directory()
	if p := d.Policy(); p.AuthInfo != "STRICT" || p.CheckClient != auth.CheckRequired || p.Fault != "" {
		c.Errorf("the policy is %+v", p)
	}
	if d.RightsOf(auth.Entity{Name: "app"}, auth.Queue, "ANY.NAME")&auth.Create == 0 || d.RightsOf(auth.Entity{Name: "cn=clerks,o=shop", Group: true}, auth.Queue, "ORDERS") != auth.Get {
		c.Error("the record of the class, or that of the DN, grants nothing")
	}
}

func (c *client) verifyAdmissions() {
	for _, k := range []struct {
		channel, host, as string
		refusal           reason.Code
	}{
		{"APP.AMQP", "10.0.0.1", "clerk", 0},
		{"APP.AMQP", "10.9.0.1", "", reason.NotAuthorized},
		{"APP.AMQP", "127.0.0.1", "", reason.NotAuthorized},
		{object.DefaultClientChannel, "127.0.0.1", "app", 0},
		{object.DefaultClientChannel, "192.0.2.9", "", reason.NotAuthorized},
		{"SHUT", "10.0.0.1", "", reason.ChannelNotAvailable},
	} {
		d := c.Channels().Gate.Try(engine.Client{Channel: k.channel, Address: k.host + ":1"}.LoggedIn(auth.Identity{User: "app", Proof: auth.ByPassword}))
		if k.as != "" && (d.Err != nil || d.Client.User != k.as) || k.as == "" && reason.Of(d.Err) != k.refusal {
			c.Errorf("%+v: got %s, %v", k, d.Client.User, d.Err)
		}
	}
}

// verifyRules takes each away by its own command, which finds it only while its stored name is still the hash that it was.
func (c *client) verifyRules() {
	for line := range strings.Lines(accessInManifest + accessInLog) {
		if strings.HasPrefix(line, "SET CHLAUTH") {
			c.mqsc(strings.TrimSpace(line) + " ACTION(REMOVE)")
		}
	}
	if left := c.Channels().Rules().All(); len(left) > 0 {
		c.Errorf("these rules are left: %v", left)
	}
}

// verifyWildcard publishes below AUDIT's wildcard, once where that is blocked.
func (c *client) verifyWildcard() {
	depth := func() int64 {
		status, _ := c.QueueStatus(c.Object(object.Sub, "AUDIT").ID)
		return status.Depth
	}
	for topic, copies := range map[string]int64{"news/private/x": 0, "news/public/x": 1} {
		before := depth()
		c.commit(c.putIn(c.session.Begin(), testkit.Must(c.session.OpenPublisher(topic)), stored{name: topic}))
		if got := depth() - before; got != copies {
			c.Errorf("AUDIT has had %d copies of %s", got, topic)
		}
	}
}
