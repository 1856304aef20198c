package capacity

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/Azure/go-amqp"

	"github.com/keelq/keelq/internal/testkit"
)

// load is some senders that each wait for every confirmation, until the server is gone.
type load struct {
	confirmed sync.Map // of bodies
	count     atomic.Int64
	senders   sync.WaitGroup
}

func (l *load) begin(t *testing.T, s *server, round string) {
	for i := range 4 {
		sender := testkit.Must(s.session.NewSender(t.Context(), "q", nil))
		l.senders.Go(func() {
			for n := 0; ; n++ {
				body := fmt.Sprint(round, "-", i, "-", n)
				m := amqp.NewMessage([]byte(body))
				if m.Header = (&amqp.MessageHeader{Durable: true}); sender.Send(context.Background(), m, nil) != nil {
					return
				}
				l.confirmed.Store(body, true)
				l.count.Add(1)
			}
		})
	}
}

func (l *load) flows(t *testing.T) {
	goal := l.count.Load() + 200
	waitFor(t, "more puts", func() bool { return l.count.Load() >= goal })
}

// TestALogDiskIsDeletedUnderLoad deletes one folder with its lock file, has it rebuilt, and
// then deletes the other and kills the process.
func TestALogDiskIsDeletedUnderLoad(t *testing.T) {
	program := testkit.Build(t, "cmd/keelq")
	for first, name := range [...]string{"the log's own", "the mirror"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			home, disks := filepath.Join(dir, "home"), [2]string{filepath.Join(dir, "a"), filepath.Join(dir, "b")}
			testkit.Program{Path: program, Home: home}.Run(t, nil, "create", "QM1", "--auto-create-queues", "--max-log-file-size", "1MiB", "--log-path", disks[0], "--log-mirror-path", disks[1])
			s, l := startServer(t, program, home), new(load)
			lose := func(disk string) {
				l.flows(t)
				waitFor(t, "the deletion", func() bool { return os.RemoveAll(disk) == nil }) // an extent may be made meanwhile
				testkit.Check(t, os.WriteFile(disk, nil, 0o600))                             // so that it stays lost
				waitFor(t, "the report", func() bool {
					return strings.Contains(s.Run(t, nil, "status"), "PROBLEM  The mirrored log is on one disk only")
				})
				l.flows(t)
			}
			l.begin(t, s, "before")
			lose(disks[first])
			if report, err := s.Try(nil, "doctor"); err == nil || !strings.Contains(report, disks[first]) {
				t.Errorf("the doctor says: %s", report)
			}
			testkit.Check(t, os.Remove(disks[first]))
			waitFor(t, "the rebuild", func() bool { return !strings.Contains(s.Run(t, nil, "status"), "PROBLEM") })
			lose(disks[1-first])
			s.kill()
			l.senders.Wait()

			s.start(t)
			found := map[string]int{}
			for _, body := range strings.Fields(s.Run(t, nil, "browse", "q")) {
				found[body]++
			}
			for body := range l.confirmed.Range {
				if found[body.(string)] != 1 {
					t.Fatalf("%s was confirmed, and is there %d times", body, found[body.(string)])
				}
			}
		})
	}
}
