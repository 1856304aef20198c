package daemon

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/keelq/keelq"
	"github.com/keelq/keelq/internal/frontend/control"
	"github.com/keelq/keelq/internal/frontend/mqsc"
	"github.com/keelq/keelq/internal/ops/admin"
	"github.com/keelq/keelq/internal/ops/home"
	"github.com/keelq/keelq/internal/testkit"
)

func writeCertificates(path string, certificates ...tls.Certificate) {
	var text []byte
	for _, c := range certificates {
		text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: c.Leaf.Raw})...)
	}
	testkit.Must(0, os.WriteFile(path, text, 0o600))
}

func writeKey(path string, c tls.Certificate) {
	testkit.Must(0, os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: testkit.Must(x509.MarshalPKCS8PrivateKey(c.PrivateKey))}), 0o600))
}

func trusting(server tls.Certificate, own ...tls.Certificate) *tls.Config {
	config := &tls.Config{RootCAs: x509.NewCertPool(), Certificates: own}
	config.RootCAs.AddCert(server.Leaf)
	return config
}

func withTLS(t testing.TB, server tls.Certificate, clients ...tls.Certificate) Security {
	dir := t.TempDir()
	s := Security{CertFile: filepath.Join(dir, "cert"), KeyFile: filepath.Join(dir, "key")}
	writeCertificates(s.CertFile, server)
	writeKey(s.KeyFile, server)
	if clients != nil {
		s.ClientCAFile = filepath.Join(dir, "clients")
		writeCertificates(s.ClientCAFile, clients...)
	}
	return s
}

func secureSite(t testing.TB, security Security) *site {
	return newSite(t, start(t, newQMgr(t), func(o *Options) { onSimulatedDisk(o); o.Security = security }))
}

// whoAmI logs in on both ports, which must agree.
func (s *site) whoAmI(who caller, config *tls.Config) (user string) {
	s.t.Helper()
	p := s.Process()
	if qm, err := keelq.Dial(s.ctx, (&url.URL{Scheme: "amqps", User: who, Host: p.AMQP}).String(), &keelq.DialOptions{TLS: config}); err == nil {
		connections := s.m.Connections()
		user = connections[len(connections)-1].User
		testkit.Must(0, qm.Close())
	}
	client := http.Client{Transport: &http.Transport{TLSClientConfig: config, DisableKeepAlives: true}}
	var answer []byte
	if response, err := client.Get((&url.URL{Scheme: "https", User: who, Host: p.HTTP, Path: "/api/v1/whoami"}).String()); err == nil {
		defer response.Body.Close()
		if response.StatusCode == http.StatusOK {
			answer = testkit.Must(io.ReadAll(response.Body))
		}
	}
	if (user == "") != (answer == nil) || !bytes.Contains(answer, []byte(user)) {
		s.t.Errorf("AMQP says %q, and HTTP %q", user, answer)
	}
	return user
}

func TestClientCertificates(t *testing.T) {
	server, bob, nobody, forged := testkit.SelfSigned("server"), testkit.SelfSigned("bob"), testkit.SelfSigned("nobody"), testkit.SelfSigned("bob")
	ada := url.UserPassword("ada", password)
	for _, required := range []bool{false, true} {
		security := withTLS(t, server, bob, nobody)
		security.RequireClientCert = required
		s := secureSite(t, security)
		testkit.Must(s.owner.Security().AddUser(s.ctx, admin.AddUserRequest{User: admin.User{Name: "bob", CertificateOnly: true}}))
		for i, c := range []struct {
			who    caller
			config *tls.Config
			want   string
		}{
			{nil, trusting(server), ""},
			{ada, trusting(server), map[bool]string{false: "ada"}[required]},
			{nil, trusting(server, bob), "bob"},
			{nil, trusting(server, forged), ""},
			{nil, trusting(server, nobody), ""},
			{ada, trusting(server, nobody), "ada"},
			{url.UserPassword("bob", ""), trusting(server, nobody), ""},
		} {
			if got := s.whoAmI(c.who, c.config); got != c.want {
				t.Errorf("required %v, case %d: logged in as %q", required, i, got)
			}
		}
	}
}

func TestCertificatesAreReplacedWithoutARestart(t *testing.T) {
	old, renewed, ada := testkit.SelfSigned("old"), testkit.SelfSigned("renewed"), url.UserPassword("ada", password)
	security := withTLS(t, old)
	s := secureSite(t, security)
	refresh := func() error {
		_, _, err := s.owner.Logins().Refresh(true)
		return err
	}
	writeCertificates(security.CertFile, renewed)
	if s.whoAmI(ada, trusting(old)) == "" || refresh() == nil {
		t.Error("half a renewal must leave the old certificate serving, and be reported")
	}
	writeKey(security.KeyFile, renewed)
	if s.whoAmI(ada, trusting(renewed)) == "" || refresh() != nil {
		t.Error("the new certificate is not in use")
	}

	plain := testkit.Must(net.Dial("tcp", s.Process().AMQP))
	defer plain.Close()
	testkit.Must(plain.Write([]byte("AMQP\x03\x01\x00\x00")))
	if answer := string(testkit.Must(io.ReadAll(plain))); answer != "AMQP\x02\x01\x00\x00" {
		t.Errorf("a client without TLS got %q", answer)
	}
}

func TestWhatMayBeBound(t *testing.T) {
	for _, c := range []struct {
		exposure
		remedies string
	}{
		{exposure{}, "keelq user add|--tls-cert|--allow-plaintext"},
		{exposure{tls: true}, "keelq user add"},
		{exposure{allowPlaintext: true}, "keelq user add"},
		{exposure{hasUsers: true}, "--tls-cert|--allow-plaintext"},
		{exposure{hasUsers: true, tls: true}, ""},
		{exposure{hasUsers: true, allowPlaintext: true}, ""},
	} {
		for _, text := range []string{"0.0.0.0", "::", "192.0.2.1", "127.0.0.1", "::1"} {
			ip := netip.MustParseAddr(text)
			_, _, listenerErr := c.listenerIP(text)
			for _, err := range []error{c.permits(ip), listenerErr} {
				if (err == nil) != (ip.IsLoopback() || c.remedies == "") {
					t.Errorf("%+v, %v: %v", c, ip, err)
				}
				for remedy := range strings.SplitSeq(c.remedies, "|") {
					if err != nil && !strings.Contains(err.Error(), remedy) {
						t.Errorf("%v does not give %s", err, remedy)
					}
				}
			}
		}
		if ip, confined, err := c.listenerIP(""); err != nil || ip.IsLoopback() != (c.remedies != "") || ip.IsLoopback() != (confined != "") {
			t.Errorf("%+v without IPADDR: %v, %q, %v", c, ip, confined, err)
		}
	}
}

func TestListeners(t *testing.T) {
	qm, server := newQMgr(t), testkit.SelfSigned("server")
	security := withTLS(t, server)
	run := func() *site { return newSite(t, start(t, qm, func(o *Options) { o.Security = security })) }
	dial := func(s *site, name, scheme string, config *tls.Config) *keelq.QueueManager {
		port := s.mqsc("DISPLAY LSSTATUS(" + name + ")").Objects[0].Attrs["PORT"]
		client := testkit.Must(keelq.Dial(s.ctx, fmt.Sprintf("%s://ada:%s@127.0.0.1:%d", scheme, password, port), &keelq.DialOptions{TLS: config}))
		t.Cleanup(func() { _ = client.Close() })
		return client
	}
	s := run()
	s.mqsc("DEFINE LISTENER(SAFE) IPADDR('localhost') CONTROL(QMGR)", "DEFINE LISTENER(PLAIN) IPADDR('127.0.0.1') TLS(NO)",
		"START LISTENER(PLAIN)", "START LISTENER(PLAIN) IGNSTATE(YES)", "SET AUTHREC PROFILE(Q) OBJTYPE(QUEUE) PRINCIPAL('ada') AUTHADD(PUT, CRT)")
	client := dial(s, "PLAIN", "amqp", nil)
	for _, text := range []string{"START LISTENER(PLAIN)", "DELETE LISTENER(PLAIN)"} {
		if r := testkit.Must(mqsc.NewExecutor(s.owner)(s.ctx, mqsc.Command{Text: text})); r.ID != "AMQ8148E" {
			t.Errorf("%s: %s", text, r.Text)
		}
	}
	s.mqsc("STOP LISTENER(PLAIN)")
	testkit.Must(0, client.Put(s.ctx, "Q", &keelq.Message{}))
	s.Terminate()
	testkit.Must(0, s.result())

	s = run()
	if running := s.mqsc("DISPLAY LSSTATUS(*)").Objects; len(running) != 1 {
		t.Errorf("after a restart: %v", running)
	}
	testkit.Must(0, dial(s, "SAFE", "amqps", trusting(server)).Put(s.ctx, "Q", &keelq.Message{}))
}

func TestPasswordsAreWrittenNowhere(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "home")
	qm := testkit.Must(testkit.Must(home.New(dir)).Create("QM1", home.Settings{LogFilePages: 64, ErrorLogJSON: true}))
	r := start(t, qm, nil)
	r.until(t, control.Running)
	s := &site{rig: r, t: t, ctx: t.Context(), m: testkit.Must(r.Manager())}
	s.owner = control.Owner(s.m)
	s.addUser(admin.User{Name: "ada", Admin: true})

	var output bytes.Buffer
	ada := url.UserPassword("ada", password)
	for _, who := range []caller{ada, url.UserPassword("ada", password+"x"), url.UserPassword(password, "ada")} {
		fmt.Fprintln(&output, s.goClient(who, func(*keelq.QueueManager) error { return nil }) == nil)
		fmt.Fprintln(&output, s.goAMQP(who, func(*amqp.Session) error { return nil }))
		fmt.Fprintln(&output, errorOf(s.http(who, "GET", "/api/v1/whoami", "")))
	}
	for _, request := range [][3]string{
		{"POST", "/api/v1/users", `{"name":"bob","password":"` + password + `"}`},
		{"POST", "/api/v1/users", `{"name":"bob","password":"` + password + `"}`},
		{"POST", "/api/v1/users", `{"name":"eve","password":"` + password + `\u0000"}`},
		{"PUT", "/api/v1/users/bob/password", `{"password":"` + password + `2"}`},
		{"GET", "/api/v1/users"}, {"GET", "/api/v1/config?all=true"}, {"GET", "/api/v1/objects"}, {"GET", "/api/v1/objects/user/ada"},
	} {
		text, _ := s.http(ada, request[0], request[1], request[2])
		output.WriteString(text)
	}
	s.Terminate()
	for e := range r.events {
		fmt.Fprintln(&output, e)
	}
	errorLog := testkit.Must(os.ReadFile(filepath.Join(qm.DataDir, "errors", "AMQERR01.LOG")))
	if output.Write(errorLog); bytes.Contains(output.Bytes(), []byte("SCRAM-SHA-256$")) {
		t.Errorf("a verifier was shown: %s", &output)
	}
	for _, want := range []string{"AMQ5534W: A login as user ada from 127.0.0.1:", "KLQ0301I: Changed by user ada at 127.0.0.1:"} {
		if !bytes.Contains(errorLog, []byte(want)) {
			t.Errorf("the error log lacks %q", want)
		}
	}

	files := map[string][]byte{"the output": output.Bytes()}
	testkit.Must(0, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if mode := testkit.Must(entry.Info()).Mode(); mode.Perm()&0o077 != 0 && runtime.GOOS != "windows" {
			err = errors.Join(err, fmt.Errorf("%s has mode %v", path, mode))
		}
		if entry.Type().IsRegular() {
			files[path] = testkit.Must(os.ReadFile(path))
		}
		return err
	}))
	for name, content := range files {
		if bytes.Contains(content, []byte(password)) || bytes.Contains(content, []byte(base64.RawStdEncoding.EncodeToString([]byte("ada:"+password)))) {
			t.Errorf("the password is in %s", name)
		}
	}
}

// BenchmarkTLS takes turns between a plain and a TLS port of one queue manager on
// the real disk. The client runs in the same process.
func BenchmarkTLS(b *testing.B) {
	server := testkit.SelfSigned("server")
	security := withTLS(b, server)
	qm := testkit.Must(testkit.Must(home.New(b.TempDir())).Create("QM1", home.Settings{AutoCreateQueues: true}))
	s := newSite(b, start(b, qm, func(o *Options) { o.Security = security }))
	s.addUser(admin.User{Name: "ada", Admin: true})
	plainPort := s.mqsc("DEFINE LISTENER(L) IPADDR('127.0.0.1') TLS(NO)", "START LISTENER(L)", "DISPLAY LSSTATUS(L)").Objects[0].Attrs["PORT"]
	dial := func(secure int) *amqp.Conn {
		address := [2]string{fmt.Sprint("amqp://127.0.0.1:", plainPort), "amqps://" + s.Process().AMQP}[secure]
		return testkit.Must(amqp.Dial(s.ctx, address, &amqp.ConnOptions{SASLType: amqp.SASLTypePlain("ada", password), TLSConfig: trusting(server)}))
	}
	compare := func(b *testing.B, work func(secure int)) {
		var spent [2][]time.Duration
		for turn := 0; b.Loop(); turn++ {
			for _, secure := range [...]int{turn % 2, 1 - turn%2} {
				started := time.Now()
				work(secure)
				spent[secure] = append(spent[secure], time.Since(started))
			}
		}
		median := func(all []time.Duration) float64 { slices.Sort(all); return float64(all[len(all)/2]) }
		b.ReportMetric(median(spent[1])/median(spent[0]), "x-plain")
	}
	b.Run("connect", func(b *testing.B) { compare(b, func(secure int) { testkit.Must(0, dial(secure).Close()) }) })
	for _, durable := range []bool{true, false} {
		b.Run(fmt.Sprint("durable=", durable), func(b *testing.B) {
			var senders [2]*amqp.Sender
			for secure := range senders {
				conn := dial(secure)
				b.Cleanup(func() { _ = conn.Close() })
				senders[secure] = testkit.Must(testkit.Must(conn.NewSession(s.ctx, nil)).NewSender(s.ctx, "Q", nil))
			}
			msg := &amqp.Message{Header: &amqp.MessageHeader{Durable: durable}, Data: [][]byte{make([]byte, 2<<10)}}
			compare(b, func(secure int) { testkit.Must(0, senders[secure].Send(s.ctx, msg, nil)) })
		})
	}
}
