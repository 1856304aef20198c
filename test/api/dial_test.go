package api

import (
	"crypto/tls"
	"crypto/x509"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keelq/keelq"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/frontend/amqp/frame"
	"github.com/keelq/keelq/internal/frontend/amqp/server"
	"github.com/keelq/keelq/internal/frontend/testhook"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/apitest"
)

func TestDialRefusesBadURLs(t *testing.T) {
	address := testkit.Listen(t).Addr().String()
	for _, url := range []string{"", address, "http://" + address, "amqp://", "amqp://u:secret%zz@" + address, "amqp://u:secret@" + address + "/queue"} {
		_, err := keelq.Dial(t.Context(), url, nil)
		if wantReason(t, err, 2046); strings.Contains(err.Error(), "secret") {
			t.Errorf("the password shows in %v", err)
		}
	}
	wantReason(t, errorOf(keelq.Dial(t.Context(), "amqp://"+address, &keelq.DialOptions{TLS: &tls.Config{}})), 2046)
}

func TestDialGivesUpOnAMuteListener(t *testing.T) {
	address := testkit.Listen(t).Addr().String()
	_, err := keelq.Dial(t.Context(), "amqp://u:secret@"+address, &keelq.DialOptions{Timeout: 20 * time.Millisecond})
	if wantError(t, err, keelq.ErrConnectionBroken); !strings.Contains(err.Error(), address) || strings.Contains(err.Error(), "secret") {
		t.Errorf("got %v", err)
	}
}

func TestLogin(t *testing.T) {
	manager, listener := testhook.Engine(apitest.Open(t, t.TempDir(), "")), testkit.Listen(t)
	apitest.ServeOn(t, manager, listener, server.Options{})
	apitest.Dial(t, "amqp://an%40n:p%2Fw@"+listener.Addr().String(), nil)
	if !slices.ContainsFunc(manager.Connections(), func(c engine.Connection) bool { return c.User == "an@n" }) {
		t.Errorf("the user is not among %+v", manager.Connections())
	}
	tooLong := strings.Repeat("u", 300)
	wantError(t, errorOf(keelq.Dial(t.Context(), "amqp://"+tooLong+":pw@"+listener.Addr().String(), nil)), keelq.ErrNotAuthorized)
}

func TestTLS(t *testing.T) {
	certificate := testkit.SelfSigned("server")
	roots := x509.NewCertPool()
	roots.AddCert(certificate.Leaf)

	manager := testhook.Engine(apitest.Open(t, t.TempDir(), ""))
	listener := tls.NewListener(testkit.Listen(t), &tls.Config{Certificates: []tls.Certificate{certificate}})
	apitest.ServeOn(t, manager, listener, server.Options{})
	url := "amqps://" + listener.Addr().String()
	if _, err := keelq.Dial(t.Context(), url, nil); err == nil || !strings.Contains(err.Error(), "certificate") {
		t.Errorf("an unknown certificate gave %v", err)
	}
	f := fixture{apitest.Dial(t, url, &keelq.DialOptions{TLS: &tls.Config{RootCAs: roots}}), t, manager}
	f.put("q", "a")
	f.body("a")(f.Get(t.Context(), "q"))
}

func TestFailover(t *testing.T) {
	manager, first, second := testhook.Engine(apitest.Open(t, t.TempDir(), "")), testkit.Listen(t), testkit.Listen(t)
	stopFirst := apitest.ServeOn(t, manager, first, server.Options{})
	apitest.ServeOn(t, manager, second, server.Options{})
	refusing, toFirst := newProxy(t, first.Addr().String()), newProxy(t, first.Addr().String())
	refusing.goDown()
	f := fixture{apitest.Dial(t, refusing.url, &keelq.DialOptions{Failover: []string{toFirst.url, "amqp://" + second.Addr().String()}}), t, manager}
	result := inBackground(func() (*keelq.Message, error) { return f.Get(t.Context(), "q", longWait) })
	f.awaitGetter("q")
	toFirst.set(func() { toFirst.down = true })
	stopFirst()
	f.awaitGetter("q")
	f.put("q", "a")
	f.body("a")(result())
}

func TestHeartbeatsKeepAnIdleConnection(t *testing.T) {
	t.Parallel()
	const timeout = 600 * time.Millisecond
	manager, listener := testhook.Engine(apitest.Open(t, t.TempDir(), "")), testkit.Listen(t)
	apitest.ServeOn(t, manager, listener, server.Options{IdleTimeout: timeout})
	p := newProxy(t, listener.Addr().String())
	qm := apitest.Dial(t, p.url, &keelq.DialOptions{Timeout: timeout})
	wantError(t, errorOf(qm.Get(t.Context(), "q", keelq.Wait(2*timeout))), keelq.ErrNoMessage)
	if p.dialled() != 1 {
		t.Error("the connection was replaced")
	}
}

func TestNothingIsPrefetched(t *testing.T) {
	f, inProcess, _ := throughProxy(t, nil)
	inProcess.put("q", "a", "b")
	f.body("a")(f.Get(t.Context(), "q", longWait))
	inProcess.body("b")(inProcess.Get(t.Context(), "q"))
	wantError(t, errorOf(f.Get(t.Context(), "q", keelq.Wait(time.Millisecond))), keelq.ErrNoMessage)
	inProcess.put("q", "c")
	f.holds("q", "c")
}

func TestPutsArePipelined(t *testing.T) {
	const puts = 50
	f, _, p := throughProxy(t, nil)
	tx := f.begin()
	testkit.Check(t, tx.Put(t.Context(), "q", text("opens the link")))
	p.at(func(body frame.Body) bool {
		p.set(func() { p.silent = true })
		return false
	}, pass)
	for range puts {
		testkit.Check(t, tx.Put(t.Context(), "q", text("unanswered")))
	}
	testkit.Eventually(t, "all have arrived", func() bool { return f.status("q").Uncommitted == puts+1 })
	f.breakConnection(p)
	wantError(t, tx.Commit(t.Context()), keelq.ErrBackedOut)
}
