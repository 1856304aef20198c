package daemon

import (
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keelq/keelq"
	"github.com/keelq/keelq/internal/frontend/amqp/frame"
	"github.com/keelq/keelq/internal/frontend/control"
	"github.com/keelq/keelq/internal/testkit"
)

const blockLoopback = "SET CHLAUTH(*) TYPE(BLOCKADDR) ADDRLIST('127.*')"

// answers reports whether anything comes back for a protocol header, which HTTP answers with an error.
func answers(t *testing.T, address string) bool {
	conn := testkit.Must(net.Dial("tcp", address))
	defer conn.Close()
	testkit.Check(t, conn.SetDeadline(time.Now().Add(time.Minute)))
	_, _ = conn.Write(append(frame.HeaderSASL.Append(nil), "\r\n\r\n"...))
	n, _ := conn.Read(make([]byte, 1))
	return n > 0
}

func TestABlockedAddressIsClosedUnreadOnEveryClientPort(t *testing.T) {
	r := start(t, newQMgr(t), nil)
	r.until(t, control.Running)
	s := &site{rig: r, t: t, ctx: t.Context(), m: testkit.Must(r.Manager())}
	s.owner = control.Owner(s.m)
	listener := testkit.FreeAddress(t)
	_, port, _ := net.SplitHostPort(listener)
	s.mqsc("DEFINE LISTENER(L) TRPTYPE(TCP) PORT("+port+")", "START LISTENER(L)")
	for _, step := range []struct {
		command, logs string
		open          bool
	}{
		{blockLoopback + " WARN(YES)", "would have refused a connection from 127.0.0.1", true},
		{blockLoopback, "CHLAUTH('*') TYPE(BLOCKADDR) has refused a connection from 127.0.0.1", false},
		{"ALTER QMGR CHLAUTH(DISABLED)", "", true},
		{"ALTER QMGR CHLAUTH(ENABLED)", "", false},
		{blockLoopback + " ACTION(REMOVE)", "", true},
	} {
		s.mqsc(step.command)
		for _, address := range []string{s.Process().AMQP, s.Process().HTTP, listener} {
			if answers(t, address) != step.open {
				t.Errorf("after %s, %s is open: %v", step.command, address, !step.open)
			}
		}
		if step.logs != "" {
			testkit.Eventually(t, "it logs "+step.logs, func() bool {
				return strings.Count(string(testkit.Must(os.ReadFile(filepath.Join(s.qm.DataDir, "errors", "AMQERR01.LOG")))), step.logs) == 1
			})
		}
	}
}

func TestRulesFollowAGroupsActiveMember(t *testing.T) {
	g := newTrio(t)
	a, _, _ := g.form(nil)
	a.mqsc("SET CHLAUTH(*) TYPE(ADDRESSMAP) ADDRESS(*) USERSRC(NOACCESS)", "SET CHLAUTH(SYSTEM.*) TYPE(ADDRESSMAP) ADDRESS(*) USERSRC(CHANNEL)",
		"SET CHLAUTH(SYSTEM.*) TYPE(ADDRESSMAP) ACTION(REMOVEALL)")
	connect := func(s *site) error {
		return s.goClient((*url.Userinfo)(nil), func(*keelq.QueueManager) error { return nil })
	}
	b := g.handOver("b")
	if err := connect(b); !strings.Contains(fmt.Sprint(err), "CHLAUTH") {
		t.Errorf("the new active member answers %v", err)
	}
	b.mqsc("ALTER QMGR CHLAUTH(DISABLED)")
	testkit.Check(t, connect(g.handOver("a")))
}

func TestRunCheckForetellsAConnection(t *testing.T) {
	s := newSite(t, start(t, newQMgr(t), onSimulatedDisk))
	for _, step := range []struct{ command, runsAs string }{
		{"SET CHLAUTH(*) TYPE(BLOCKUSER) USERLIST(*MQADMIN)", "ada"},
		{"SET CHLAUTH(*) TYPE(ADDRESSMAP) ADDRESS(*) USERSRC(NOACCESS)", ""},
		{"SET CHLAUTH(*) TYPE(USERMAP) CLNTUSER('ada') MCAUSER('app')", ""},
		{"SET AUTHREC OBJTYPE(QMGR) PRINCIPAL('app') AUTHADD(CONNECT)", "app"},
		{"SET CHLAUTH(SYSTEM.*) TYPE(ADDRESSMAP) ADDRESS('127.*') MCAUSER('mqm')", "ada"},
		{"SET CHLAUTH(SYSTEM.*) TYPE(USERMAP) CLNTUSER('ada') MCAUSER('mqm')", ""},
		{"SET CHLAUTH(SYSTEM.*) TYPE(BLOCKUSER) USERLIST('nobody')", "mqm"},
	} {
		said := s.mqsc(step.command, "DISPLAY CHLAUTH(SYSTEM.DEF.AMQP) MATCH(RUNCHECK) ADDRESS('127.0.0.1') CLNTUSER('ada')").Message
		err := s.goClient(url.UserPassword("ada", password), func(*keelq.QueueManager) error { return nil })
		if admitted := step.runsAs != ""; admitted != (err == nil) || admitted != (said == "Channel will run using MCAUSER('"+step.runsAs+"').") || admitted == strings.Contains(said, "refused") {
			t.Errorf("after %s, a client gets %v and RUNCHECK says: %s", step.command, err, said)
		}
	}
}

// openAndClose is the cheapest connection: no TLS, no session, and no SASL unless there is a login.
func openAndClose(b *testing.B, address string, logsIn bool) time.Duration {
	var text []byte
	if logsIn {
		text = (&frame.SASLInit{Mechanism: "PLAIN", InitialResponse: []byte("\x00ada\x00" + password)}).Append(frame.HeaderSASL.Append(nil), 0)
	}
	text = (&frame.Close{}).Append((&frame.Open{ContainerID: "bench", Hostname: "APP.SVRCONN"}).Append(frame.HeaderAMQP.Append(text), 0), 0)
	began := time.Now()
	conn := testkit.Must(net.Dial("tcp", address)).(*net.TCPConn)
	defer conn.Close()
	testkit.Must(conn.Write(text))
	answer := testkit.Must(io.ReadAll(conn))
	took := time.Since(began)
	if !strings.HasSuffix(string(answer), string((&frame.Close{}).Append(nil, 0))) {
		b.Fatalf("the connection was not admitted: %q", answer)
	}
	return took
}

// BenchmarkRules connects in turn to a queue manager without rules and to one with 1,000, and compares the medians.
func BenchmarkRules(b *testing.B) {
	ofEveryType := func(profile string, i int) string {
		return "SET CHLAUTH(" + profile + ") " + [...]string{
			fmt.Sprintf("TYPE(ADDRESSMAP) ADDRESS('10.%d.%d.*') MCAUSER('app')", i/256, i%256), fmt.Sprintf("TYPE(USERMAP) CLNTUSER('user%d') USERSRC(CHANNEL)", i),
			fmt.Sprintf("TYPE(SSLPEERMAP) SSLPEER('CN=till%d,O=Shop') MCAUSER('till')", i), fmt.Sprintf("TYPE(QMGRMAP) QMNAME(QM%d) MCAUSER('branch')", i),
			fmt.Sprintf("TYPE(BLOCKUSER) USERLIST('user%d')", i),
		}[i%5]
	}
	for _, mix := range []struct {
		name string
		rule func(i int) string
	}{
		{"ManyProfiles", func(i int) string { return ofEveryType(fmt.Sprintf("APP%d.*", i/5), i) }},
		{"OneProfile", func(i int) string { return ofEveryType("APP.SVRCONN", i) }},
		{"OnlyAddresses", func(i int) string { return ofEveryType("APP.SVRCONN", i*5) }},
		{"OnlyRanges", func(i int) string {
			return fmt.Sprintf("SET CHLAUTH(APP.SVRCONN) TYPE(ADDRESSMAP) ADDRESS('127.%d-250.%d.*') MCAUSER('app')", 1+i/250, i%250)
		}},
		{"OnlyUsers", func(i int) string { return ofEveryType("APP.SVRCONN", i*5+1) }},
		{"LeadingStars", func(i int) string {
			return fmt.Sprintf("SET CHLAUTH(*.APP%d) TYPE(ADDRESSMAP) ADDRESS(*) USERSRC(CHANNEL)", i)
		}},
		{"BlockedAddresses", func(i int) string {
			return fmt.Sprintf("SET CHLAUTH(*) TYPE(BLOCKADDR) ADDRLIST('10.%d.%d.*')", i/256, i%256)
		}},
	} {
		for _, logsIn := range []bool{false, true} {
			b.Run(fmt.Sprintf("%s/login=%v", mix.name, logsIn), func(b *testing.B) {
				var sites [2]*site
				for i := range sites {
					sites[i] = newSite(b, start(b, newQMgr(b), onSimulatedDisk))
					sites[i].mqsc("DEFINE CHANNEL(APP.SVRCONN) CHLTYPE(SVRCONN)")
					if !logsIn {
						testkit.Must(sites[i].owner.Security().RemoveUser(b.Context(), "ada"))
					}
				}
				sites[1].mqsc("SET CHLAUTH(*) TYPE(ADDRESSMAP) ADDRESS(*) USERSRC(NOACCESS)", "SET CHLAUTH(APP.SVRCONN) TYPE(ADDRESSMAP) ADDRESS('127.*') USERSRC(CHANNEL)")
				for i := range 1000 {
					sites[1].mqsc(mix.rule(i))
				}
				var times [2][]time.Duration
				for turn := 0; b.Loop(); turn++ {
					for _, i := range [...]int{turn % 2, 1 - turn%2} {
						times[i] = append(times[i], openAndClose(b, sites[i].Process().AMQP, logsIn))
					}
				}
				median := func(d []time.Duration) float64 { slices.Sort(d); return float64(d[len(d)/2]) }
				b.ReportMetric(median(times[0])/1000, "µs-without")
				b.ReportMetric(100*(median(times[1])/median(times[0])-1), "%-added")
			})
		}
	}
}
