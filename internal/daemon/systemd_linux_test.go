package daemon

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/keelq/keelq/internal/frontend/control"
	"github.com/keelq/keelq/internal/testkit"
)

// fakeSystemd returns a function that gives all that is sent, up to a message with text.
func fakeSystemd(t *testing.T) (until func(text string) string) {
	name := fmt.Sprintf("@keelq-%d-%s", os.Getpid(), t.Name())
	t.Setenv("NOTIFY_SOCKET", name)
	conn := testkit.Must(net.ListenPacket("unixgram", name))
	t.Cleanup(func() { conn.Close() })
	return func(text string) (all string) {
		t.Helper()
		_ = conn.SetReadDeadline(time.Now().Add(time.Minute))
		for buffer := make([]byte, 4096); !strings.Contains(all, text); {
			n, _, err := conn.ReadFrom(buffer)
			if err != nil {
				t.Fatalf("no %q in %q: %v", text, all, err)
			}
			all += string(buffer[:n])
		}
		return all
	}
}

func TestSystemdIsToldOfRestartReadinessAndStop(t *testing.T) {
	until := fakeSystemd(t)
	tune, release := stalledDisk(t)
	r := start(t, newQMgr(t), tune)
	defer release()
	if got := until("STATUS=starting: "); strings.Contains(got, "READY") || !strings.Contains(got, "EXTEND_TIMEOUT_USEC=60000000\n") {
		t.Errorf("during the restart: %q", got)
	}
	release()
	if got := until("READY=1\n"); !strings.Contains(got, "STATUS=running: AMQP on "+r.Process().AMQP) || !r.health().Ready {
		t.Errorf("when ready: %q, with health %+v", got, r.health())
	}
	r.Terminate()
	if got := until("STOPPING=1\n"); strings.Contains(got, "READY") || strings.Contains(got, "EXTEND") {
		t.Errorf("during the stop: %q", got)
	}
}

func TestSystemdIsToldWhyAStartFailed(t *testing.T) {
	until := fakeSystemd(t)
	qm := newQMgr(t)
	qm.Settings.StartupMQSC = filepath.Join(t.TempDir(), "missing\nREADY=1\n")
	start(t, qm, nil)
	if got := until("STATUS=cannot read the startup MQSC"); strings.Contains(got, "\nREADY=1") {
		t.Errorf("a start that failed was called ready: %q", got)
	}
}

func TestAMissingSystemdSocketIsOnlyAWarning(t *testing.T) {
	t.Setenv("NOTIFY_SOCKET", filepath.Join(t.TempDir(), "gone"))
	r := start(t, newQMgr(t), nil)
	warnings := r.until(t, control.Running)
	r.Terminate()
	warnings = append(warnings, r.until(t, control.EndedNormally)...)
	for e := range r.events {
		warnings = append(warnings, e.Text)
	}
	if n := strings.Count(strings.Join(warnings, "\n"), "NOTIFY_SOCKET"); n != 1 {
		t.Errorf("warnings: %q", warnings)
	}
}
