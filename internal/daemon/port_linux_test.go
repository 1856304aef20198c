package daemon

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/frontend/control"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/ops/admin"
	"github.com/keelq/keelq/internal/testkit"
)

// isolated reports whether the test has a network of its own, which leads nowhere.
// If not, it has run the test again in one.
func isolated(t *testing.T) bool {
	const marker = "KEELQ_TEST_OWN_NETWORK"
	if os.Getenv(marker) != "" {
		if interfaces := testkit.Must(net.InterfaceAddrs()); len(interfaces) > 0 {
			t.Fatalf("the network has addresses: %v", interfaces)
		}
		return true
	}
	var output strings.Builder
	cmd := exec.Command(testkit.Must(os.Executable()), "-test.run=^"+t.Name()+"$")
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), marker+"=1"), &output, &output
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNET,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
	if err := cmd.Start(); err != nil {
		t.Skipf("this machine gives no network namespace: %v", err)
	}
	if err := cmd.Wait(); err != nil {
		t.Errorf("%v\n%s", err, &output)
	}
	return false
}

func TestAddressesBeyondLoopback(t *testing.T) {
	if !isolated(t) {
		return
	}
	qm := newQMgr(t)
	run := func(security Security) *rig {
		return start(t, qm, func(o *Options) { o.AMQP.Text, o.HTTP.Text, o.Security = "0.0.0.0:0", "0.0.0.0:0", security })
	}
	refused := func(security Security, remedy string) {
		t.Helper()
		r := run(security)
		if err := r.result(); err == nil || !strings.Contains(err.Error(), remedy) || r.amqp.socket != nil || r.http.socket != nil {
			t.Errorf("got %v, want %q and nothing bound", err, remedy)
		}
	}
	refused(Security{AllowPlaintext: true}, "keelq user add")

	stopped := testkit.Must(qm.Open(t.Context(), nil))
	testkit.Must(control.Owner(stopped.Manager).Security().AddUser(t.Context(), admin.AddUserRequest{User: admin.User{Name: "ada"}, Password: password}))
	testkit.Must(0, stopped.Close(t.Context()))
	refused(Security{}, "--allow-plaintext")

	for _, security := range []Security{{AllowPlaintext: true}, withTLS(t, testkit.SelfSigned("server"))} {
		s := newSite(t, run(security))
		if p := s.Process(); !strings.HasPrefix(p.AMQP, "0.0.0.0:") || strings.HasSuffix(p.HTTP, ":0") {
			t.Errorf("bound: %+v", p)
		}
		if ip := s.mqsc("DEFINE LISTENER(L) REPLACE", "START LISTENER(L)", "DISPLAY LSSTATUS(L)").Objects[0].Attrs["IPADDR"]; ip != "::" {
			t.Errorf("a listener without IPADDR took %v", ip)
		}
		if security.CertFile != "" {
			testkit.Must(s.owner.Security().RemoveUser(s.ctx, "ada"))
			if _, err := s.m.Connect(engine.Client{Address: "192.0.2.1:1"}); reason.Of(err) != reason.NotAuthorized {
				t.Errorf("after the last user has gone: %v", err)
			}
		}
		s.Terminate()
		testkit.Must(0, s.result())
	}
	refused(Security{AllowPlaintext: true}, "keelq user add")
}

func TestADirectoryInTheStartupScriptOpensThePorts(t *testing.T) {
	if !isolated(t) {
		return
	}
	qm := newQMgr(t)
	qm.Settings.StartupMQSC = filepath.Join(t.TempDir(), "start.mqsc")
	run := func(script string) *rig {
		testkit.Check(t, os.WriteFile(qm.Settings.StartupMQSC, []byte(script), 0o600))
		return start(t, qm, func(o *Options) {
			o.AMQP.Text, o.HTTP.Text, o.Security = "0.0.0.0:0", "0.0.0.0:0", withTLS(t, testkit.SelfSigned("server"))
		})
	}
	if r := run("ALTER QMGR CONNAUTH(' ')"); r.result() == nil || r.amqp.socket != nil || r.http.socket != nil {
		t.Errorf("without a directory: %v", r.result())
	}
	r := run("DEFINE AUTHINFO(DIR) AUTHTYPE(IDPWLDAP) CONNAME('192.0.2.1') SHORTUSR(uid)\nALTER QMGR CONNAUTH(DIR)")
	if r.until(t, control.Running); strings.HasSuffix(r.Process().AMQP, ":0") || strings.HasSuffix(r.Process().HTTP, ":0") {
		t.Errorf("bound: %+v", r.Process())
	}
	m := testkit.Must(r.Manager())
	if err := m.Login().ProbeLDAP(t.Context()); err == nil || !strings.Contains(err.Error(), "SECCOMM(YES)") {
		t.Errorf("passwords would have gone in the clear: %v", err)
	}
	testkit.Must(control.Owner(m).Alter(t.Context(), admin.AlterRequest{Kind: object.QMgr, Attrs: map[string]string{"CONNAUTH": ""}}))
	if _, err := m.Connect(engine.Client{Address: "192.0.2.1:1"}); reason.Of(err) != reason.NotAuthorized {
		t.Errorf("after the directory has gone: %v", err)
	}
}
