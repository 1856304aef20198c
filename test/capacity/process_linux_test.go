package capacity

import (
	"bytes"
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

	"github.com/keelq/keelq/internal/testkit"
)

// server is `keelq run` in a home of its own, and a client of it.
type server struct {
	testkit.Program
	process *exec.Cmd
	address string
	*client
}

func startServer(tb testing.TB, program, home string) *server {
	s := &server{Program: testkit.Program{Path: program, Home: home}}
	s.start(tb)
	tb.Cleanup(s.kill)
	return s
}

func (s *server) start(tb testing.TB) {
	s.process = s.Command("run", "--json", "--amqp", "127.0.0.1:0", "--http", "127.0.0.1:0")
	s.process.Stderr, s.process.SysProcAttr = os.Stderr, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	s.address, _ = testkit.Serve(tb, s.process)
	var err error
	s.client, err = dial(tb.Context(), s.address)
	testkit.Check(tb, err)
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
	testkit.Check(tb, s.receive(tb.Context(), queue, 1))
	return time.Since(began)
}

// peakMemory is the most that the present process has had resident, in bytes.
func (s *server) peakMemory(tb testing.TB) (peak int64) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", s.process.Process.Pid))
	testkit.Check(tb, err)
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	_, err = fmt.Sscan(rest, &peak)
	testkit.Check(tb, err)
	return peak << 10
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
	s.Run(tb, lines(thousands), "put", queue)
}

func (s *server) queueFiles() (files int, bytes int64) {
	return diskUse(filepath.Join(s.Home, "qmgrs", "QM1", "queues"))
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
