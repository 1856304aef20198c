package keelq_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keelq/keelq"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/frontend/amqp/frame"
	"github.com/keelq/keelq/internal/frontend/amqp/server"
)

func TestDialRefusesBadURLs(t *testing.T) {
	address := listen(t).Addr().String()
	for _, url := range []string{"", address, "http://" + address, "amqp://", "amqp://u:secret%zz@" + address, "amqp://u:secret@" + address + "/queue"} {
		_, err := keelq.Dial(t.Context(), url, nil)
		if wantReason(t, err, 2046); strings.Contains(err.Error(), "secret") {
			t.Errorf("the password shows in %v", err)
		}
	}
	wantReason(t, errorOf(keelq.Dial(t.Context(), "amqp://"+address, &keelq.DialOptions{TLS: &tls.Config{}})), 2046)
}

func TestDialGivesUpOnAMuteListener(t *testing.T) {
	address := listen(t).Addr().String()
	_, err := keelq.Dial(t.Context(), "amqp://u:secret@"+address, &keelq.DialOptions{Timeout: 20 * time.Millisecond})
	if wantError(t, err, keelq.ErrConnectionBroken); !strings.Contains(err.Error(), address) || strings.Contains(err.Error(), "secret") {
		t.Errorf("got %v", err)
	}
}

func TestLogin(t *testing.T) {
	manager, listener := open(t, t.TempDir(), "").Engine(), listen(t)
	serve(t, manager, listener, server.Options{})
	dial(t, "amqp://an%40n:p%2Fw@"+listener.Addr().String(), nil)
	if !slices.ContainsFunc(manager.Connections(), func(c engine.Connection) bool { return c.User == "an@n" }) {
		t.Errorf("the user is not among %+v", manager.Connections())
	}
	tooLong := strings.Repeat("u", 300)
	wantError(t, errorOf(keelq.Dial(t.Context(), "amqp://"+tooLong+":pw@"+listener.Addr().String(), nil)), keelq.ErrNotAuthorized)
}

func TestTLS(t *testing.T) {
	public, private, err := ed25519.GenerateKey(rand.Reader)
	check(t, err)
	template := &x509.Certificate{IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, NotAfter: time.Now().Add(time.Hour)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	check(t, err)
	certificate, err := x509.ParseCertificate(der)
	check(t, err)
	roots := x509.NewCertPool()
	roots.AddCert(certificate)

	manager := open(t, t.TempDir(), "").Engine()
	listener := tls.NewListener(listen(t), &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: private}}})
	serve(t, manager, listener, server.Options{})
	url := "amqps://" + listener.Addr().String()
	if _, err := keelq.Dial(t.Context(), url, nil); err == nil || !strings.Contains(err.Error(), "certificate") {
		t.Errorf("an unknown certificate gave %v", err)
	}
	f := fixture{dial(t, url, &keelq.DialOptions{TLS: &tls.Config{RootCAs: roots}}), t, manager}
	f.put("q", "a")
	f.body("a")(f.Get(t.Context(), "q"))
}

func TestFailover(t *testing.T) {
	manager, first, second := open(t, t.TempDir(), "").Engine(), listen(t), listen(t)
	stopFirst := serve(t, manager, first, server.Options{})
	serve(t, manager, second, server.Options{})
	refusing, toFirst := newProxy(t, first.Addr().String()), newProxy(t, first.Addr().String())
	refusing.goDown()
	f := fixture{dial(t, refusing.url, &keelq.DialOptions{Failover: []string{toFirst.url, "amqp://" + second.Addr().String()}}), t, manager}
	result := inBackground(func() (*keelq.Message, error) { return f.Get(t.Context(), "q", patient) })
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
	manager, listener := open(t, t.TempDir(), "").Engine(), listen(t)
	serve(t, manager, listener, server.Options{IdleTimeout: timeout})
	p := newProxy(t, listener.Addr().String())
	qm := dial(t, p.url, &keelq.DialOptions{Timeout: timeout})
	wantError(t, errorOf(qm.Get(t.Context(), "q", keelq.Wait(2*timeout))), keelq.ErrNoMessage)
	if p.dialled() != 1 {
		t.Error("the connection was replaced")
	}
}

func TestNothingIsPrefetched(t *testing.T) {
	f, local, _ := throughProxy(t, nil)
	local.put("q", "a", "b")
	f.body("a")(f.Get(t.Context(), "q", patient))
	local.body("b")(local.Get(t.Context(), "q"))
	wantError(t, errorOf(f.Get(t.Context(), "q", keelq.Wait(time.Millisecond))), keelq.ErrNoMessage)
	local.put("q", "c")
	f.holds("q", "c")
}

func TestPutsArePipelined(t *testing.T) {
	const puts = 50
	f, _, p := throughProxy(t, nil)
	tx := f.begin()
	check(t, tx.Put(t.Context(), "q", text("opens the link")))
	p.at(func(body frame.Body) bool {
		p.set(func() { p.silent = true })
		return false
	}, pass)
	for range puts {
		check(t, tx.Put(t.Context(), "q", text("unanswered")))
	}
	eventually(t, "all have arrived", func() bool { return f.status("q").Uncommitted == puts+1 })
	f.breakConnection(p)
	wantError(t, tx.Commit(t.Context()), keelq.ErrBackedOut)
}
