package capacity

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/keelq/keelq/internal/daemon"
	"github.com/keelq/keelq/internal/frontend/control"
	"github.com/keelq/keelq/internal/testkit/repo"
)

func buildProgram(tb testing.TB) string {
	program := filepath.Join(tb.TempDir(), "keelq")
	if output, err := exec.Command("go", "build", "-o", program, repo.Path("cmd/keelq")).CombinedOutput(); err != nil {
		tb.Fatalf("%v: %s", err, output)
	}
	return program
}

// server is `keelq run` in a home of its own, and a client of it.
type server struct {
	program, home string
	process       *exec.Cmd
	address       string
	*client
}

func startServer(tb testing.TB, program, home string) *server {
	s := &server{program: program, home: home}
	s.start(tb)
	tb.Cleanup(s.kill)
	return s
}

func (s *server) start(tb testing.TB) {
	s.process = exec.Command(s.program, "--home", s.home, "run", "--json", "--amqp", "127.0.0.1:0", "--http", "127.0.0.1:0")
	s.process.Stderr, s.process.SysProcAttr = os.Stderr, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	output, err := s.process.StdoutPipe()
	check(tb, err)
	check(tb, s.process.Start())
	var event daemon.Event
	for events := json.NewDecoder(output); event.State != control.Running; {
		if err := events.Decode(&event); err != nil {
			tb.Fatalf("the queue manager did not start: %v; %s", err, event.Text)
		}
	}
	go func() { _, _ = io.Copy(io.Discard, output) }()
	s.address = event.AMQP
	s.client, err = dial(tb.Context(), s.address)
	check(tb, err)
}

func (s *server) kill() {
	_ = s.process.Process.Kill()
	_ = s.process.Wait()
	if s.client != nil {
		_ = s.Close()
	}
}

// crash returns the time from kill -9 until the next process has delivered a message.
func (s *server) crash(tb testing.TB, queue string) time.Duration {
	began := time.Now()
	s.kill()
	s.start(tb)
	check(tb, s.receive(tb.Context(), queue, 1))
	return time.Since(began)
}

// peakMemory is the most that the present process has had resident, in bytes.
func (s *server) peakMemory(tb testing.TB) (peak int64) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", s.process.Process.Pid))
	check(tb, err)
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	_, err = fmt.Sscan(rest, &peak)
	check(tb, err)
	return peak << 10
}

func (s *server) try(tb testing.TB, input io.Reader, arguments ...string) (output string, err error) {
	command := exec.CommandContext(tb.Context(), s.program, append([]string{"--home", s.home}, arguments...)...)
	command.Stdin = input
	printed, err := command.CombinedOutput()
	return string(printed), err
}

func (s *server) command(tb testing.TB, input io.Reader, arguments ...string) string {
	tb.Helper()
	output, err := s.try(tb, input, arguments...)
	if err != nil {
		tb.Fatalf("keelq %v: %v: %s", arguments, err, output[max(0, len(output)-500):])
	}
	return output
}

func lines(thousands int) io.Reader {
	thousand := bytes.Repeat(append(slices.Clip(payload), '\n'), 1000)
	parts := make([]io.Reader, thousands)
	for i := range parts {
		parts[i] = bytes.NewReader(thousand)
	}
	return io.MultiReader(parts...)
}

// putLines uses `keelq put`, which is the quickest client.
func (s *server) putLines(tb testing.TB, queue string, thousands int) {
	s.command(tb, lines(thousands), "put", queue)
}

func (s *server) queueFiles() (files int, bytes int64) {
	return diskUse(filepath.Join(s.home, "qmgrs", "QM1", "queues"))
}

// settle waits for the checkpoint that follows a restart.
func (s *server) settle(tb testing.TB, payloadBytes int64) (fileBytes int64) {
	waitFor(tb, "the queue files", func() bool {
		time.Sleep(time.Second / 4)
		before := fileBytes
		_, fileBytes = s.queueFiles()
		return fileBytes == before && fileBytes >= payloadBytes
	})
	return fileBytes
}
