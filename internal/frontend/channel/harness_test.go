package channel

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelq/keelq/internal/engine"
	amqpserver "github.com/keelq/keelq/internal/frontend/amqp/server"
	"github.com/keelq/keelq/internal/frontend/mqsc"
	"github.com/keelq/keelq/internal/model/channel"
	"github.com/keelq/keelq/internal/ops/admin"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

// estate is queue managers on simulated disks and a simulated clock. A host has its queue manager's name.
type estate struct {
	t *testing.T

	mu    sync.Mutex
	hosts map[string]func(net.Conn) // those that listen
	dials int
}

// site is a queue manager with its AMQP server and its supervisor.
type site struct {
	*enginetest.Rig
	estate     *estate
	supervisor *Supervisor
	server     *amqpserver.Server
	// cert, if it has one, puts TLS on its port.
	cert    []tls.Certificate
	trusted *x509.CertPool
}

// inEstate has A with a sender A.B, and B with its receiver. Puts to TO.B on A are for IN on B.
func inEstate(t *testing.T, run func(e *estate, a, b *site)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		e := &estate{t: t, hosts: map[string]func(net.Conn){}}
		a, b := e.sender("A"), e.add("B")
		b.do("DEFINE QLOCAL(IN)", "DEFINE CHANNEL(A.B) CHLTYPE(RCVR)")
		run(e, a, b)
	})
}

func (e *estate) sender(name string) *site {
	s := e.add(name)
	s.do("DEFINE QLOCAL(B) USAGE(XMITQ)", "DEFINE QREMOTE(TO.B) RNAME(IN) RQMNAME(B)", "DEFINE CHANNEL(A.B) CHLTYPE(SDR) CONNAME(B) XMITQ(B)")
	return s
}

func (e *estate) add(name string) *site {
	s := &site{estate: e, Rig: enginetest.Prepare(e.t, func(c *engine.Config) { c.Name, c.AutoCreateQueues = name, false })}
	s.up()
	e.t.Cleanup(s.down)
	return s
}

func (e *estate) listen(host string, accept func(net.Conn)) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.hosts[host] = accept
}

func (e *estate) dialCount() int {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.dials
}

// dial relays, so that both ends can write at once.
func (e *estate) dial(_ context.Context, to channel.Address, _ bool) (net.Conn, error) {
	e.mu.Lock()
	accept := e.hosts[to.Host]
	e.dials++
	e.mu.Unlock()
	if accept == nil {
		return nil, errors.New("connection refused")
	}
	near, nearRelay := net.Pipe()
	far, farRelay := net.Pipe()
	relay := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		_ = to.Close()
		_, _ = io.Copy(io.Discard, from) // so that what is on its way back still arrives
	}
	go relay(nearRelay, farRelay)
	go relay(farRelay, nearRelay)
	accept(far)
	return near, nil
}

func (s *site) up() {
	s.Must(s.Open())
	s.Session = testkit.Must(s.Connect(engine.Client{Trusted: true}))
	s.supervisor = New(s.Manager, Options{Dial: s.estate.dial, Certificates: func() ([]tls.Certificate, *x509.CertPool) { return s.cert, s.trusted }})
	server := amqpserver.New(s.Manager, amqpserver.Options{Channel: s.supervisor.Answer, Report: s.Report})
	s.server = server
	s.estate.listen(s.Config.Name, func(conn net.Conn) {
		if s.cert != nil {
			conn = tls.Server(conn, &tls.Config{Certificates: s.cert, ClientCAs: s.trusted, ClientAuth: tls.VerifyClientCertIfGiven})
		}
		if !server.Take(conn) {
			_ = conn.Close()
		}
	})
	s.supervisor.Begin()
}

// down is a clean stop, unless there has been a power cut.
func (s *site) down() {
	s.estate.listen(s.Config.Name, nil)
	s.supervisor.Close()
	_, _ = s.server.Close(), s.Close(context.Background())
}

func (s *site) crash() { s.PowerCut(); s.down() }

func (s *site) admin() *admin.Admin { return admin.New(s.Manager) }

func (s *site) run(a *admin.Admin, command string) mqsc.Result {
	defer synctest.Wait()
	return testkit.Must(mqsc.NewExecutor(a)(context.Background(), mqsc.Command{Text: command}))
}

func (s *site) do(commands ...string) (last mqsc.Result) {
	s.Helper()
	for _, command := range commands {
		if last = s.run(s.admin(), command); last.Outcome != mqsc.OK {
			s.Fatalf("%s\n%s", command, last.Text)
		}
	}
	return last
}

func (s *site) fails(command, id string) {
	s.Helper()
	if r := s.run(s.admin(), command); r.Outcome == mqsc.OK || r.ID != id {
		s.Fatalf("%s should give %s:\n%s", command, id, r.Text)
	}
}

func (s *site) addUser(name string, commands ...string) {
	testkit.Must(s.admin().Security().AddUser(context.Background(), admin.AddUserRequest{User: admin.User{Name: name}, Password: name + "'s secret"}))
	s.do(commands...)
}

// pass lets time go by, and all that is due be done.
func pass(d time.Duration) { time.Sleep(d); synctest.Wait() }

// shows wants those items, such as STATUS(RUNNING), in the status of a channel.
func (s *site) shows(name string, items ...string) {
	s.Helper()
	synctest.Wait()
	text := s.run(s.admin(), fmt.Sprintf("DISPLAY CHSTATUS(%s) ALL", name)).Text
	for _, item := range items {
		if !strings.Contains(text, item) {
			s.Fatalf("%s lacks %s:\n%s\n%v", s.Config.Name, item, text, s.ErrorLog.Find("AMQ9"))
		}
	}
}

const noStatus = "AMQ8420I"

func (s *site) logged(id string) int {
	synctest.Wait()
	return len(s.ErrorLog.Find(id))
}

func (s *site) hasLogged(id string) {
	s.Helper()
	if s.logged(id) == 0 {
		s.Fatalf("%s has not logged %s: %v", s.Config.Name, id, s.ErrorLog.Find(""))
	}
}

// crosses puts a message on from, and wants it on to within a second.
func crosses(from, to *site, body string) {
	from.Helper()
	from.Put("TO.B", body)
	pass(time.Second)
	to.Same(to.Drain("IN"), body)
}
