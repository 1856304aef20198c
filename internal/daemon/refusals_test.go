package daemon

import (
	"fmt"
	"net"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/testkit"
)

func wantText(t *testing.T, got any, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(fmt.Sprint(got), want) {
			t.Errorf("no %q in: %.2000v", want, got)
		}
	}
}

func TestACertificateThatStandsForNobodyIsNamed(t *testing.T) {
	t.Parallel()
	d := door{users: []string{"root"}, script: []string{
		"DEFINE CHANNEL(TILLS) CHLTYPE(SVRCONN) SSLCIPH(ANY_TLS13)", "DEFINE CHANNEL(OTHER) CHLTYPE(SVRCONN)",
		"DEFINE CHANNEL(SHUT) CHLTYPE(SVRCONN) MCAUSER('nobody')", "SET CHLAUTH(TILLS) TYPE(SSLPEERMAP) SSLPEER('CN=till*') MCAUSER('till')",
	}}
	s := d.open(t)
	wantText(t, errorOf(s.knockByHTTP(knock{cert: "bob"})), "401", "certificate of CN=bob")
	s.awaitEntry("AMQ5534W CN=bob")
	wantText(t, errorOf(s.knockByAMQP(knock{cert: "stranger", channel: "TILLS"})), "2035")
	s.awaitEntry("AMQ5534W CN=stranger")
	wantText(t, errorOf(s.knockByDial(knock{cert: "stranger", channel: "TILLS"})), "certificate")
	wantText(t, errorOf(s.knockByDial(knock{cert: "till-7", channel: "OTHER"})), "SSLPEERMAP")
	s.awaitEntry("KLQ0815E CN=till-7")
	wantText(t, errorOf(s.knockByDial(knock{cert: "till-7", channel: "SHUT"})), "nobody")
	s.awaitEntry("KLQ0800E CN=till-7")
}

func TestARefusalSaysThatAChannelsNameHasAnotherCase(t *testing.T) {
	t.Parallel()
	s := door{script: []string{"DEFINE CHANNEL('Billing') CHLTYPE(SVRCONN)", "SET CHLAUTH(SYSTEM.*) TYPE(ADDRESSMAP) ADDRESS(*) USERSRC(NOACCESS)"}}.open(t)
	wantText(t, errorOf(s.knockByAMQP(knock{channel: "billing"})), "only by case from channel Billing")
	s.awaitEntry("AMQ9777E only by case from channel Billing")
}

func TestAChannelsBusyPort(t *testing.T) {
	t.Parallel()
	s, busy := door{}.open(t), testkit.Must(net.Listen("tcp", "127.0.0.1:0"))
	defer busy.Close()
	s.mqsc(fmt.Sprintf("DEFINE CHANNEL(OWN) CHLTYPE(AMQP) PORT(%d)", busy.Addr().(*net.TCPAddr).Port))
	_, err := s.network.StartListener(listenersOf(s.m)[len(listenersOf(s.m))-1])
	if wantText(t, err, "channel OWN", "PORT"); strings.Contains(err.Error(), "IPADDR") {
		t.Error(err)
	}
}

func TestRefusalsAreCounted(t *testing.T) {
	t.Parallel()
	s := door{users: []string{"root", "ada"}, script: []string{
		"DEFINE CHANNEL(FULL) CHLTYPE(SVRCONN) MAXINST(0)", "DEFINE CHANNEL(SECURE) CHLTYPE(SVRCONN) SSLCIPH(ANY)",
		"DEFINE CHANNEL(HALTED) CHLTYPE(SVRCONN)", "STOP CHANNEL(HALTED)", "DEFINE CHANNEL(SHUT) CHLTYPE(SVRCONN) MCAUSER('nobody')",
		"SET CHLAUTH(SYSTEM.*) TYPE(USERMAP) CLNTUSER('ada') USERSRC(NOACCESS)",
	}}.open(t)
	for _, k := range []knock{
		{user: "ada", channel: "FULL"}, {user: "ada", channel: "SECURE"}, {user: "ada", channel: "HALTED"}, {user: "ada", channel: "SHUT"},
		{user: "ada", channel: "MISSING"}, {user: "ada"}, {user: "ada", password: "wrong"}, {cert: "stranger"}, {},
	} {
		if _, err := s.dial(k); reason.Of(err) == 0 {
			t.Errorf("%+v: %v", k, err)
		}
	}
	wantText(t, errorOf(s.m.Login().CheckToken(s.ctx, "x", "127.0.0.1:1")), "no tokens")
	s.mqsc("SET CHLAUTH(*) TYPE(BLOCKADDR) ADDRLIST('127.0.0.1')")
	if _, err := s.dial(knock{user: "root"}); err == nil {
		t.Error("a blocked address has connected")
	}
	s.mqsc("SET CHLAUTH(*) TYPE(BLOCKADDR) ACTION(REMOVEALL)")
	for metric, causes := range map[string]string{"connections_refused": "address rule tls stopped limit channel user", "logins_failed": "password certificate missing token"} {
		for cause := range strings.FieldsSeq(causes) {
			series := fmt.Sprintf("keelq_%s_total{cause=%q,qmgr=%q} 1\n", metric, cause, s.m.Name())
			testkit.Eventually(t, series, func() bool {
				return strings.Contains(string(testkit.Must(s.request(knock{user: "root"}, "GET", "/metrics", ""))), series)
			})
		}
	}
}

func TestTheGuideKeepsAnApplicationOnItsChannel(t *testing.T) {
	t.Parallel()
	guide := string(testkit.Must(os.ReadFile("../../docs/guides/client-access.md")))
	script := regexp.MustCompile(`(?m)^(DEFINE CHANNEL\(BILLING|SET CHLAUTH\(').*`).FindAllString(strings.ReplaceAll(guide, "WARN(YES)", ""), -1)
	door{users: []string{"ada", "billing"}, script: script, knocks: []knock{
		{user: "billing", channel: "BILLING.SVRCONN", as: "billing"}, {user: "billing"}, {user: "billing", channel: "SYSTEM.DEF.SVRCONN"}, {user: "ada", as: "ada"},
	}}.test(t)
}
