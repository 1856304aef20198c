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
	"github.com/keelq/keelq/internal/local"
)

func buildProgram(b *testing.B) string {
	program := filepath.Join(b.TempDir(), "keelq")
	if output, err := exec.Command("go", "build", "-o", program, "../../cmd/keelq").CombinedOutput(); err != nil {
		b.Fatalf("%v: %s", err, output)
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

func startServer(b *testing.B, program string) *server {
	s := &server{program: program, home: b.TempDir()}
	s.start(b)
	b.Cleanup(s.kill)
	return s
}

func (s *server) start(b *testing.B) {
	s.process = exec.Command(s.program, "--home", s.home, "run", "--json", "--amqp", "127.0.0.1:0", "--http", "127.0.0.1:0")
	s.process.Stderr, s.process.SysProcAttr = os.Stderr, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	output, err := s.process.StdoutPipe()
	check(b, err)
	check(b, s.process.Start())
	var event daemon.Event
	for events := json.NewDecoder(output); event.State != local.Running; {
		if err := events.Decode(&event); err != nil {
			b.Fatalf("the queue manager did not start: %v; %s", err, event.Text)
		}
	}
	go func() { _, _ = io.Copy(io.Discard, output) }()
	s.address = event.AMQP
	s.client, err = dial(b.Context(), s.address)
	check(b, err)
}

func (s *server) kill() {
	_ = s.process.Process.Kill()
	_ = s.process.Wait()
	if s.client != nil {
		_ = s.Close()
	}
}

// crash returns the time from kill -9 until the next process has delivered a message.
func (s *server) crash(b *testing.B, queue string) time.Duration {
	began := time.Now()
	s.kill()
	s.start(b)
	check(b, s.receive(b.Context(), queue, 1))
	return time.Since(began)
}

// peakMemory is the most that the present process has had resident, in bytes.
func (s *server) peakMemory(b *testing.B) (peak int64) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", s.process.Process.Pid))
	check(b, err)
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	_, err = fmt.Sscan(rest, &peak)
	check(b, err)
	return peak << 10
}

func (s *server) command(b *testing.B, input io.Reader, arguments ...string) {
	command := exec.CommandContext(b.Context(), s.program, append([]string{"--home", s.home}, arguments...)...)
	command.Stdin = input
	if output, err := command.CombinedOutput(); err != nil {
		b.Fatalf("keelq %v: %v: %s", arguments, err, output[max(0, len(output)-500):])
	}
}

// putLines uses `keelq put`, which is the quickest client.
func (s *server) putLines(b *testing.B, queue string, thousands int) {
	lines := bytes.Repeat(append(slices.Clip(payload), '\n'), 1000)
	parts := make([]io.Reader, thousands)
	for i := range parts {
		parts[i] = bytes.NewReader(lines)
	}
	s.command(b, io.MultiReader(parts...), "put", queue)
}

func (s *server) queueFiles() (files int, bytes int64) {
	return diskUse(filepath.Join(s.home, "qmgrs", "QM1", "queues"))
}

// settle waits for the checkpoint that follows a restart.
func (s *server) settle(b *testing.B, payloadBytes int64) (fileBytes int64) {
	waitFor(b, "the queue files", func() bool {
		time.Sleep(time.Second / 4)
		before := fileBytes
		_, fileBytes = s.queueFiles()
		return fileBytes == before && fileBytes >= payloadBytes
	})
	return fileBytes
}
