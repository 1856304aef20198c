//go:build !race

package server

import (
	"bufio"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/keelq/keelq/internal/frontend/amqp/frame"
	"github.com/keelq/keelq/internal/testkit"
)

// uncounted are the calls of the test's client, and the looks at files that go by the clock.
const uncounted = "read,write,fstat,newfstatat,statfs,fcntl"

var tracedCall = regexp.MustCompile(`(?m)^\d+ +(\w+)\(`)

// systemCalls counts those on files and sockets that this process makes during work.
func systemCalls(t *testing.T, work func()) map[string]int {
	file := filepath.Join(t.TempDir(), "trace")
	tracer := exec.CommandContext(t.Context(), "strace", "-f", "-s0", "-o", file, "-e", "trace=%desc,%network,%file", "-p", strconv.Itoa(os.Getpid()))
	messages := bufio.NewReader(testkit.Must(tracer.StderrPipe()))
	err := tracer.Start()
	if first, _ := messages.ReadString('\n'); err != nil || !strings.Contains(first, " attached") {
		if os.Getenv("CI") == "true" && os.Geteuid() == 0 {
			t.Fatal("strace cannot attach:", err, first)
		}
		t.Skip("it needs strace, and the right to attach it")
	}
	work()
	testkit.Check(t, tracer.Process.Signal(os.Interrupt))
	_, _ = io.Copy(io.Discard, messages)
	_ = tracer.Wait() // it ends by that signal
	calls := map[string]int{}
	for _, call := range tracedCall.FindAllStringSubmatch(string(testkit.Must(os.ReadFile(file))), -1) {
		calls[call[1]]++
	}
	return calls
}

func TestSystemCallsForEachMessage(t *testing.T) {
	// A batch may arrive and be written in a few parts. The slack is for marks, notes and looks at files.
	const rounds, batch, slack = 200, 32, 100
	p := newRig(t, realDisk).peer()
	to := p.producer("Q")
	p.put(to, "first")
	for _, c := range []struct {
		name  string
		round func()
		most  map[string]int
	}{
		// The second recvfrom finds that nothing more has come.
		{"a lone put", func() { p.put(to, "m") }, map[string]int{"recvfrom": 2, "pwrite64": 1, "fdatasync": 1, "sendto": 1}},
		{"puts that arrive together", func() {
			transfers := make([]frame.Body, batch)
			var last uint32
			for i := range transfers {
				transfer := p.transfer(to, text("m"), nil)
				transfers[i], last = transfer, transfer.DeliveryID.Value
			}
			p.write(transfers...)
			for next[*frame.Disposition](p).Last != last {
			}
		}, map[string]int{"recvfrom": 4, "pwrite64": batch / 4, "fdatasync": batch / 4, "sendto": batch / 4}},
	} {
		calls := systemCalls(t, func() {
			for range rounds {
				c.round()
			}
		})
		if calls["fdatasync"] < rounds {
			t.Errorf("%s: %d syncs in %d rounds", c.name, calls["fdatasync"], rounds)
		}
		for call, n := range calls {
			if !strings.HasPrefix(call, "epoll_") && !strings.Contains(uncounted, call) && n > rounds*c.most[call]+slack {
				t.Errorf("%s: %d calls of %s in %d rounds, want %d in each", c.name, n, call, rounds, c.most[call])
			}
		}
		t.Log(c.name, calls)
	}
}
