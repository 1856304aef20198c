package capacity

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/keelq/keelq"
	"github.com/keelq/keelq/internal/testkit"
)

type archiveStatus struct {
	ArchiveWriter     string
	ArchiveLagSeconds float64
}

func (m *member) archive() archiveStatus {
	var status struct{ Log archiveStatus }
	if output, err := m.Try(nil, "status", "--json"); err == nil {
		_ = json.Unmarshal([]byte(output), &status) // the caller asks again
	}
	return status.Log
}

// The member that writes the archive hangs, and the next one dies. Then all hosts are lost.
func TestASharedArchiveOutlivesItsWritersAndTheGroup(t *testing.T) {
	program, dir := testkit.Build(t, "cmd/keelq"), t.TempDir()
	archive, backup := filepath.Join(dir, "archive"), filepath.Join(dir, "backup")
	g := startGroup(t, program, "--log-type", "linear", "--log-archive-path", archive, "--max-log-file-size", "1MiB")
	g.mqsc(t, "DEFINE QLOCAL(IN) DUPWINDOW(600) DUPIDS(1000000) MAXDEPTH(999999999)")
	g.without(g.active(t))[0].Run(t, nil, "backup", backup)
	for _, m := range g {
		m.kill()
		path := filepath.Join(m.Home, "qmgrs", "QM1", "qm.ini")
		ini := bytes.Replace(testkit.Must(os.ReadFile(path)), []byte("\nLog:\n"), []byte("\nLog:\n   LogArchiveDelay=2\n"), 1)
		testkit.Check(t, os.WriteFile(path, ini, 0o600))
		m.launch(t)
	}
	g.awaitSync(t)
	qm := g.dial(t)

	var confirmed atomic.Int64
	var stop atomic.Bool
	var sending sync.WaitGroup
	defer func() { stop.Store(true); sending.Wait() }()
	sending.Go(func() {
		for pace := time.Tick(5 * time.Millisecond); !stop.Load(); <-pace {
			id := strconv.FormatInt(confirmed.Load()+1, 10)
			if _, err := resend(t.Context(), qm, "IN", &keelq.Message{ID: id, Body: []byte(id + strings.Repeat(" ", 4000))}); err != nil {
				t.Errorf("message %s: %v", id, err)
				return
			}
			confirmed.Add(1)
		}
	})
	reader := testkit.Program{Path: program, Home: t.TempDir()}
	awaitArchived := func(id int64) {
		waitFor(t, "a message to be archived", func() bool {
			_, err := reader.Try(nil, "trace", "--dir", archive, strconv.FormatInt(id, 10))
			return err == nil || t.Failed()
		})
	}
	for _, fault := range []syscall.Signal{syscall.SIGSTOP, syscall.SIGKILL} {
		active := g.awaitSync(t)
		awaitArchived(confirmed.Load() + 50)
		writer := g[max(0, slices.IndexFunc(g, func(m *member) bool { return m.name == active.archive().ArchiveWriter }))]
		testkit.Check(t, writer.process.Process.Signal(fault))
		if awaitArchived(confirmed.Load() + 50); fault == syscall.SIGSTOP {
			testkit.Check(t, writer.process.Process.Signal(syscall.SIGCONT))
		} else {
			writer.kill()
			writer.launch(t)
		}
	}
	stop.Store(true)
	sending.Wait()
	awaitArchived(confirmed.Load())
	for _, m := range g {
		m.kill()
	}

	reader.Run(t, nil, "log", "dump", "--dir", archive)
	reader.Run(t, nil, "restore", backup, "--roll-forward", archive)
	restored := testkit.Must(keelq.Open(t.Context(), reader.Home, nil))
	defer restored.Close()
	all := bodies(t, restored, "IN")
	for i, body := range all {
		if id := strings.TrimSpace(body); id != strconv.Itoa(i+1) {
			t.Fatalf("message %d is %q", i+1, id)
		}
	}
	if int64(len(all)) != confirmed.Load() {
		t.Errorf("%d of %d messages were restored", len(all), confirmed.Load())
	}
}

// BenchmarkArchivedGroup has two groups take turns, one with circular logs and one with linear logs and a shared archive.
func BenchmarkArchivedGroup(b *testing.B) {
	const clients, turn = 64, 4 * time.Second
	program := testkit.Build(b, "cmd/keelq")
	var groups [2]*keelq.QueueManager
	for i, flags := range [...][]string{{"--log-type", "circular"}, {"--log-type", "linear", "--log-archive-path", b.TempDir()}} {
		g := startGroup(b, program, flags...)
		g.mqsc(b, "DEFINE QLOCAL(Q)")
		groups[i] = g.dial(b)
	}
	var trips [2]atomic.Int64
	for b.Loop() {
		for i, qm := range groups {
			var all sync.WaitGroup
			end := time.Now().Add(turn)
			for range clients {
				all.Go(func() {
					for time.Now().Before(end) && !b.Failed() {
						err := qm.Put(b.Context(), "Q", &keelq.Message{Body: payload})
						if err == nil {
							_, err = qm.Get(b.Context(), "Q", keelq.Wait(time.Minute))
						}
						if trips[i].Add(1); err != nil {
							b.Error(err)
						}
					}
				})
			}
			all.Wait()
		}
	}
	b.ReportMetric(float64(trips[0].Load())/turn.Seconds()/float64(b.N), "circular-trips/s")
	b.ReportMetric(float64(trips[1].Load())/float64(trips[0].Load()), "of-circular")
}
