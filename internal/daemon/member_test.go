package daemon

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/keelq/keelq"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/frontend/control"
	"github.com/keelq/keelq/internal/frontend/mqsc"
	"github.com/keelq/keelq/internal/model/roster"
	"github.com/keelq/keelq/internal/ops/admin"
	"github.com/keelq/keelq/internal/ops/home"
	"github.com/keelq/keelq/internal/testkit"
)

// trio is a group of three daemons.
type trio struct {
	t       *testing.T
	peers   string
	members map[string]*site
}

func newTrio(t *testing.T) *trio {
	return &trio{t: t, peers: fmt.Sprintf("a=%s,b=%s,c=%s", testkit.FreeAddress(t), testkit.FreeAddress(t), testkit.FreeAddress(t)), members: map[string]*site{}}
}

func (g *trio) start(name string, qm *home.QMgr, change func(*Options)) *site {
	r := start(g.t, qm, func(o *Options) {
		if o.Group, o.Notify = (home.Group{Node: name, Peers: g.peers}), func(Event) {}; change != nil {
			change(o)
		}
	})
	g.members[name] = &site{rig: r, t: g.t, ctx: g.t.Context()}
	return g.members[name]
}

// form returns once a is active, and the others know it.
func (g *trio) form(change func(*home.QMgr, *Options)) (a, b, c *site) {
	for _, name := range []string{"a", "b", "c"} {
		qm := newQMgr(g.t)
		g.start(name, qm, func(o *Options) {
			if change != nil {
				change(qm, o)
			}
		})
	}
	testkit.Eventually(g.t, "a serves", func() bool { return g.members["a"].health().Active != nil })
	return g.handOver("a"), g.members["b"], g.members["c"]
}

func (g *trio) handOver(name string) *site {
	g.t.Helper()
	s := g.members[name]
	testkit.Must(0, testkit.Must(s.Member()).HandOver(s.ctx, name))
	testkit.Eventually(g.t, name+" serves", func() bool { return s.health().Ready })
	for _, other := range g.members {
		testkit.Eventually(g.t, "all know it", func() bool {
			h := other.health()
			m, err := other.Manager()
			reopened := err == nil && (other == s || m != other.m)
			return h.Active != nil && h.Active.Name == name && h.State != string(control.Starting) && reopened
		})
	}
	s.m = testkit.Must(s.Manager())
	s.owner = control.Owner(s.m)
	return s
}

func TestAReplicaAnswersProbesAndSendsClientsOn(t *testing.T) {
	a, b, _ := newTrio(t).form(nil)
	amqpURL, httpURL := new(a.Process()).URLs()
	if status, h := a.get("/readyz"); status != 200 || h.Role != roster.Active || h.State != "running" {
		t.Errorf("the active member's /readyz: %d %+v", status, h)
	}
	if status, h := b.get("/readyz"); status != 503 || h.State != "replica" || h.Node != "b" || h.Role != roster.Replica || h.Active.AMQP != amqpURL || h.Active.HTTP != httpURL {
		t.Errorf("a replica's /readyz: %d %+v %+v", status, h, h.Active)
	}
	if status, _ := b.get("/healthz"); status != 200 {
		t.Errorf("a replica's /healthz: %d", status)
	}
	if r := testkit.Must(Report(b.qm)); r.State != control.Replica || r.QMgr == nil || r.Group.Active != "a" {
		t.Errorf("a replica's status: %+v", r)
	}
	if _, err := b.http(nil, "POST", "/api/v1/queues/Q/messages", "m"); err == nil || !strings.Contains(err.Error(), "2059") || !strings.Contains(err.Error(), amqpURL) {
		t.Errorf("a put over HTTP: %v", err)
	}

	turnedAway := func(how string, sasl amqp.SASLType) {
		t.Helper()
		conn, err := amqp.Dial(b.ctx, "amqp://"+b.Process().AMQP, &amqp.ConnOptions{SASLType: sasl})
		if err == nil {
			<-conn.Done()
			err = conn.Close()
		}
		if text := fmt.Sprint(err); !strings.Contains(text, "amqp:connection:forced") || !strings.Contains(text, amqpURL) || !strings.Contains(text, "2059") {
			t.Errorf("%s: %v", how, err)
		}
	}
	turnedAway("without SASL", nil)
	turnedAway("anonymous", amqp.SASLTypeAnonymous())

	a.addUser(admin.User{Name: "ada", Admin: true})
	testkit.Eventually(t, "the replica has the user", testkit.Must(b.Manager()).Login().Required)
	turnedAway("with a password that it does not know", amqp.SASLTypePlain("eve", "new"))
	ada := url.UserPassword("ada", password)
	at := func(s *site, who caller) string {
		return (&url.URL{Scheme: "amqp", User: who, Host: s.Process().AMQP}).String()
	}
	briefly := &keelq.DialOptions{ReconnectTimeout: time.Second}
	if _, err := keelq.Dial(b.ctx, at(b, ada), briefly); !strings.Contains(fmt.Sprint(err), amqpURL) {
		t.Errorf("keelq.Dial: %v", err)
	}
	if _, err := keelq.Dial(b.ctx, at(b, url.UserPassword("eve", "new")), briefly); err == nil || errors.Is(err, reason.NotAuthorized) {
		t.Errorf("keelq.Dial as a user that it does not know: %v", err)
	}
	testkit.Must(0, testkit.Must(keelq.Dial(b.ctx, at(b, ada), &keelq.DialOptions{Failover: []string{at(a, ada)}})).Close())

	if _, err := b.http(ada, "GET", "/metrics", ""); err != nil {
		t.Errorf("a replica's metrics: %v", err)
	}
	if _, err := b.http(url.UserPassword("ada", "wrong"), "GET", "/metrics", ""); !errors.Is(err, errRefused) {
		t.Errorf("a replica's metrics with a wrong password: %v", err)
	}
}

func TestAJoiningMemberTurnsClientsAwayAndStops(t *testing.T) {
	a := newTrio(t).start("a", newQMgr(t), nil)
	testkit.Eventually(t, "it has started", func() bool { return a.Process().State == control.Replica })
	if status, h := a.get("/readyz"); status != 503 || h.Role != roster.Joining || h.Active != nil {
		t.Errorf("/readyz: %d %+v", status, h)
	}
	if r := testkit.Must(Report(a.qm)); r.QMgr != nil || r.Group.Waiting == "" {
		t.Errorf("status: %+v", r)
	}
	if err := a.goAMQP(nil, func(*amqp.Session) error { return nil }); !strings.Contains(fmt.Sprint(err), "no member is active now") {
		t.Errorf("AMQP: %v", err)
	}
	a.Terminate()
	if err := a.result(); err != nil || testkit.Must(Inspect(a.qm)).State != control.EndedNormally {
		t.Errorf("the stop: %v", err)
	}
}

func TestEachActivationServesAfresh(t *testing.T) {
	listener, script := testkit.FreeAddress(t), filepath.Join(t.TempDir(), "start.mqsc")
	_, port, _ := net.SplitHostPort(listener)
	testkit.Must(0, os.WriteFile(script, []byte("DEFINE QLOCAL(SCRIPTED) REPLACE\nDEFINE LISTENER(L) PORT("+port+") IPADDR('127.0.0.1') CONTROL(QMGR) REPLACE\n"), 0o600))
	g := newTrio(t)
	active, _, _ := g.form(func(qm *home.QMgr, _ *Options) { qm.Settings.StartupMQSC = script })
	for round, next := range []string{"b", "a", "b"} {
		var conns []*amqp.Conn
		for _, address := range []string{active.Process().AMQP, listener} {
			testkit.Eventually(t, address+" serves", func() bool {
				conn, err := amqp.Dial(active.ctx, "amqp://"+address, nil)
				if err == nil {
					conns = append(conns, conn)
					testkit.Must(conn.NewSession(active.ctx, nil))
				}
				return err == nil
			})
		}
		// These go through what the HTTP port keeps for each Manager.
		testkit.Must(active.http(nil, "POST", "/api/v1/queues/Q/messages", "m"))
		testkit.Must(active.http(nil, "DELETE", "/api/v1/objects/qlocal/SCRIPTED", ""))
		if text, want := testkit.Must(active.http(nil, "GET", "/metrics", "")), fmt.Sprintf(`queue="Q"} %d`, round+1); !strings.Contains(text, want) {
			t.Errorf("round %d: the metrics lack %s", round, want)
		}

		deposed := active
		active = g.handOver(next)
		for _, conn := range conns {
			<-conn.Done()
			_ = conn.Close()
		}
		_, err := mqsc.NewExecutor(control.Owner(testkit.Must(deposed.Manager())))(t.Context(), mqsc.Command{Text: "START LISTENER(L)"})
		if !errors.Is(err, reason.QMgrNotAvailable) || len(deposed.network.Listeners()) > 0 {
			t.Errorf("START LISTENER on a replica: %v", err)
		}
	}
	http.DefaultClient.CloseIdleConnections()
}

func TestAListenerWaitsForItsPortAfterATakeover(t *testing.T) {
	g, address := newTrio(t), testkit.FreeAddress(t)
	a, _, _ := g.form(nil)
	_, port, _ := net.SplitHostPort(address)
	a.mqsc("DEFINE LISTENER(L) PORT(" + port + ") IPADDR('127.0.0.1') CONTROL(QMGR)")
	taken := testkit.Must(net.Listen("tcp", address))
	b := g.handOver("b")
	testkit.Must(0, taken.Close())
	testkit.Eventually(t, "the listener starts", func() bool { return len(b.network.Listeners()) == 1 })
}

func TestAStopHandsOverWithoutWaitingForConnections(t *testing.T) {
	a, b, c := newTrio(t).form(nil)
	session := testkit.Must(a.m.Connect(engine.Client{Trusted: true}))
	a.put(session, "Q")
	term := a.Process().Group.Term
	a.Stop(control.StopParams{Grace: control.Forever, HandOverNow: true})
	if err := a.result(); err != nil || testkit.Must(Inspect(a.qm)).State != control.EndedNormally {
		t.Fatalf("the stop: %v", err)
	}
	// An election would take longer than it took a to end.
	if now := max(b.Process().Group.Term, c.Process().Group.Term); now != term+1 {
		t.Errorf("the term was %d, and is %d", term, now)
	}
	testkit.Eventually(t, "another serves", func() bool { return b.health().Ready || c.health().Ready })
}

func TestAStopWithGraceQuiescesTheActiveMember(t *testing.T) {
	a, _, _ := newTrio(t).form(nil)
	session := testkit.Must(a.m.Connect(engine.Client{Trusted: true}))
	a.Stop(control.StopParams{Grace: control.Forever})
	testkit.Eventually(t, "it quiesces", func() bool { return a.Process().State == control.Quiescing })
	if h := a.health(); h.Ready || h.Role != roster.Active {
		t.Errorf("health: %+v", h)
	}
	session.Close()
	testkit.Must(0, a.result())
}

func TestARemovedMemberEndsWithAFault(t *testing.T) {
	_, b, c := newTrio(t).form(nil)
	testkit.Must(0, testkit.Must(b.Member()).Remove(b.ctx, "c"))
	if err := c.result(); err == nil || !strings.Contains(err.Error(), "removed") || testkit.Must(Inspect(c.qm)).Fault != err.Error() {
		t.Errorf("it ended with %v", err)
	}
}

func TestAProgramCannotOpenAMember(t *testing.T) {
	dir := t.TempDir()
	testkit.Must(testkit.Must(home.New(dir)).Create("QM1", home.Settings{Group: home.Group{Node: "a", Peers: newTrio(t).peers}}))
	if _, err := keelq.Open(t.Context(), dir, nil); !errors.Is(err, reason.QMgrNotAvailable) || !strings.Contains(err.Error(), "member a of a group") {
		t.Errorf("got %v", err)
	}
}
