package capacity

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/keelq/keelq/internal/base/chans"
	"github.com/keelq/keelq/internal/model/site"
	"github.com/keelq/keelq/internal/testkit"
)

// processorTime is what the server has used so far.
func (s *server) processorTime(tb testing.TB) time.Duration {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", s.process.Process.Pid))
	testkit.Check(tb, err)
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')'):]))
	return time.Duration(testkit.Must(strconv.Atoi(fields[12]))+testkit.Must(strconv.Atoi(fields[13]))) * 10 * time.Millisecond
}

// pass sends n persistent messages on one connection, and receives them on another.
func (s *server) pass(tb testing.TB, getter *client, n int) {
	received := make(chan error, 1)
	go func() { received <- getter.receive(tb.Context(), "Q", n) }()
	testkit.Check(tb, s.send(tb.Context(), "Q", n, true))
	testkit.Check(tb, <-received)
}

func (s *server) standby(tb testing.TB) (l site.Link) {
	var report struct{ Site site.Status }
	if testkit.Check(tb, json.Unmarshal([]byte(s.Run(tb, nil, "status", "--json")), &report)); len(report.Site.Standbys) > 0 {
		l = report.Site.Standbys[0]
	}
	return l
}

// BenchmarkStandby takes turns with a queue manager that has a standby, over mutual TLS, and one that
// has none. The standby's files are in /dev/shm, which stands for its own disk. It has no processors
// of its own, so the source's processor time says more than its rate. Then it measures the lag at half the top rate.
func BenchmarkStandby(b *testing.B) {
	const turns, perTurn = 15, 20_000
	program, certs, address := testkit.Build(b, "cmd/keelq"), b.TempDir(), testkit.FreeAddress(b)
	memory, err := os.MkdirTemp("/dev/shm", "keelq")
	testkit.Check(b, err)
	b.Cleanup(func() { _ = os.RemoveAll(memory) })
	near, far := testkit.Program{Path: program, Home: b.TempDir()}, testkit.Program{Path: program, Home: memory}
	near.Run(b, nil, "group", "certs", "near", "far", "--dir", certs)
	create := func(p testkit.Program, name, flag string) {
		p.Run(b, nil, "create", "QM1", "--auto-create-queues", flag, address,
			"--peer-cert", filepath.Join(certs, name+".crt"), "--peer-key", filepath.Join(certs, name+".key"), "--peer-ca", filepath.Join(certs, "ca.crt"))
	}
	create(near, "near", "--standby-bind")
	create(far, "far", "--follow")
	plain, source := startServer(b, program, b.TempDir()), startServer(b, program, near.Home)
	standby := &server{Program: far, process: far.Command("run", "--amqp", ":0", "--http", ":0")}
	standby.process.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	testkit.Check(b, standby.process.Start())
	b.Cleanup(standby.kill)
	level := func() bool { l := source.standby(b); return l.Connected && !l.AsOf.IsZero() && l.LagEntries == 0 }
	getters := map[*server]*client{}
	for _, s := range []*server{plain, source} {
		getters[s] = testkit.Must(dial(b.Context(), s.address))
		defer getters[s].Close()
		s.pass(b, getters[s], perTurn)
	}

	took, used := map[*server][]time.Duration{}, map[*server]time.Duration{}
	for range turns {
		for _, s := range []*server{plain, source} {
			waitFor(b, "the standby is level", level)
			began, before := time.Now(), s.processorTime(b)
			s.pass(b, getters[s], perTurn)
			took[s], used[s] = append(took[s], time.Since(began)), used[s]+s.processorTime(b)-before
		}
	}
	top := percentile(took[plain], 0.5)
	b.ReportMetric(perTurn/top.Seconds(), "top-messages/s")
	b.ReportMetric(ratio(top, percentile(took[source], 0.5)), "rate-ratio")
	b.ReportMetric(ratio(used[source], used[plain]), "processor-ratio")

	const bursts, perBurst = 100, perTurn / 20
	var worst float64
	var watching sync.WaitGroup
	passed, began := make(chan struct{}), time.Now()
	watching.Go(func() {
		for !chans.Wait(passed, 200*time.Millisecond) {
			worst = max(worst, source.standby(b).LagSeconds)
		}
	})
	for i := range bursts {
		time.Sleep(time.Until(began.Add(time.Duration(i) * 2 * top * perBurst / perTurn)))
		source.pass(b, getters[source], perBurst)
	}
	b.ReportMetric(bursts*perBurst/time.Since(began).Seconds(), "half-messages/s")
	close(passed)
	watching.Wait()
	b.ReportMetric(worst, "worst-lag-s")
}
