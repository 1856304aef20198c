package capacity

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/keelq/keelq"
	"github.com/keelq/keelq/internal/model/roster"
	"github.com/keelq/keelq/internal/testkit"
)

// member is one process of a group. It keeps its ports across restarts.
type member struct {
	server
	name, peers, http string
}

type group []*member

// startGroup leaves it to `keelq run` to create the members, unless it is given flags for `keelq create`.
func startGroup(tb testing.TB, program string, flags ...string) (g group) {
	peers := fmt.Sprintf("a=%s,b=%s,c=%s", testkit.FreeAddress(tb), testkit.FreeAddress(tb), testkit.FreeAddress(tb))
	for _, name := range []string{"a", "b", "c"} {
		m := &member{server{Program: testkit.Program{Path: program, Home: tb.TempDir()}, address: testkit.FreeAddress(tb)}, name, peers, testkit.FreeAddress(tb)}
		if len(flags) > 0 {
			m.Run(tb, nil, append([]string{"create", "QM1", "--node", name, "--peers", peers}, flags...)...)
		}
		m.launch(tb)
		tb.Cleanup(func() {
			if m.kill(); tb.Failed() {
				output, _ := os.ReadFile(m.outputPath())
				tb.Logf("member %s printed:\n%s", name, output[max(0, len(output)-4000):])
			}
		})
		g = append(g, m)
	}
	g.awaitSync(tb)
	return g
}

func (m *member) outputPath() string { return filepath.Join(m.Home, "output") }

func (m *member) launch(tb testing.TB) {
	output, err := os.OpenFile(m.outputPath(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	testkit.Check(tb, err)
	defer output.Close()
	m.process = m.Command("run", "QM1", "--node", m.name, "--peers", m.peers, "--amqp", m.address, "--http", m.http)
	m.process.Stdout, m.process.Stderr, m.process.SysProcAttr = output, output, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	testkit.Check(tb, m.process.Start())
}

func (m *member) ready() bool {
	response, err := (&http.Client{Timeout: time.Second}).Get("http://" + m.http + "/readyz")
	if err != nil {
		return false
	}
	_ = response.Body.Close()
	return response.StatusCode == http.StatusOK
}

func (g group) active(tb testing.TB) *member {
	var i int
	waitFor(tb, "an active member", func() bool {
		i = slices.IndexFunc(g, (*member).ready)
		return i >= 0
	})
	return g[i]
}

func (g group) without(m *member) group {
	return slices.DeleteFunc(slices.Clone(g), func(other *member) bool { return other == m })
}

// awaitSync returns the active member once the others follow it and have caught up.
// Each is asked, since one that has just been killed still counts as in sync elsewhere.
func (g group) awaitSync(tb testing.TB) (active *member) {
	astray := func(m *member) bool {
		var status struct{ Group roster.Status }
		output, err := m.Try(nil, "status", "--json")
		return err != nil || json.Unmarshal([]byte(output), &status) != nil || status.Group.Active != active.name ||
			slices.ContainsFunc(status.Group.Members, func(m roster.MemberStatus) bool { return !m.InSync })
	}
	waitFor(tb, "all members to be in sync", func() bool {
		active = g.active(tb)
		return !slices.ContainsFunc(g, astray)
	})
	return active
}

func (g group) mqsc(tb testing.TB, script string) {
	g.active(tb).Run(tb, strings.NewReader(script+"\n"), "mqsc")
}

func (g group) urls() (urls []string) {
	for _, m := range g {
		urls = append(urls, "amqp://"+m.address)
	}
	return urls
}

func (g group) dial(tb testing.TB) *keelq.QueueManager {
	urls := g.urls()
	qm, err := keelq.Dial(tb.Context(), urls[0], &keelq.DialOptions{Failover: urls[1:]})
	testkit.Check(tb, err)
	tb.Cleanup(func() { testkit.Check(tb, qm.Close()) })
	return qm
}
