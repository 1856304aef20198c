package daemon

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/keelq/keelq/internal/ops/admin"
	"github.com/keelq/keelq/internal/ops/home"
	"github.com/keelq/keelq/internal/testkit"
)

func raiseLoopback() {
	socket, request := testkit.Must(unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)), testkit.Must(unix.NewIfreq("lo"))
	defer unix.Close(socket)
	request.SetUint16(unix.IFF_UP)
	testkit.Must(0, unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request))
}

func TestMembersBindBeyondLoopbackOnceTheGroupHasAUser(t *testing.T) {
	if !isolated(t) {
		return
	}
	raiseLoopback()
	everywhere := func(o *Options) { o.AMQP.Text, o.HTTP.Text = "0.0.0.0:0", "0.0.0.0:0" }
	if err := newTrio(t).start("a", newQMgr(t), everywhere).result(); err == nil || !strings.Contains(err.Error(), "--allow-plaintext") {
		t.Errorf("without TLS: %v", err)
	}

	a, b, c := newTrio(t).form(func(_ *home.QMgr, o *Options) { everywhere(o); o.Security.AllowPlaintext = true })
	testkit.Eventually(t, "it warns", func() bool {
		return strings.Contains(string(testkit.Must(os.ReadFile(filepath.Join(a.qm.DataDir, "errors", "AMQERR01.LOG")))), "KLQ0530W")
	})
	for _, s := range []*site{a, b, c} {
		if p := s.Process(); s.amqp.isBound() || s.Daemon.http.isBound() || p.AMQP+p.HTTP != "" {
			t.Errorf("bound without a user: %+v", p)
		}
	}
	a.addUser(admin.User{Name: "ada"})
	for _, s := range []*site{a, b, c} {
		testkit.Eventually(t, "its ports are bound", func() bool { return strings.HasPrefix(s.Process().HTTP, "0.0.0.0:") && s.amqp.isBound() })
	}
	testkit.Eventually(t, "the others give its host", func() bool {
		return b.health().Active.AMQP == "amqp://"+strings.Replace(a.Process().AMQP, "0.0.0.0", "127.0.0.1", 1)
	})
}

func TestSystemdIsToldThatAMemberIsReadyWithoutAMajority(t *testing.T) {
	until := fakeSystemd(t)
	newTrio(t).start("a", newQMgr(t), nil)
	if got := until("READY=1\n"); !strings.Contains(got, "STATUS=replica: member a is joining") {
		t.Errorf("when ready: %q", got)
	}
}
