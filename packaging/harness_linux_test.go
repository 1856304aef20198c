package packaging

import (
	"bytes"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/repo"
)

const readyTimeout = time.Minute

// shell runs programs in a folder outside the checkout.
type shell struct {
	*testing.T
	dist, dir string
	env       []string
}

func newShell(t *testing.T) *shell {
	dist := os.Getenv("KEELQ_DIST")
	if dist == "" {
		t.Skip("make dist-test builds the packages and runs this")
	}
	t.Parallel()
	dir := t.TempDir()
	return &shell{T: t, dist: dist, dir: dir, env: append(os.Environ(), "KEELQ_HOME="+filepath.Join(dir, "home"))}
}

func (s *shell) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Env = s.dir, s.env
	return cmd
}

func (s *shell) output(cmd *exec.Cmd) string {
	s.Helper()
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		s.Fatalf("%v: %v\n%s%s", cmd, err, stdout, &stderr)
	}
	return string(stdout)
}

func (s *shell) run(program string, args ...string) string {
	s.Helper()
	return s.output(s.command(program, args...))
}

// one returns the only file that matches.
func (s *shell) one(dir, pattern string) string {
	s.Helper()
	paths := testkit.Must(filepath.Glob(filepath.Join(dir, pattern)))
	if len(paths) != 1 {
		s.Fatalf("%s in %s matches %q, not one file", pattern, dir, paths)
	}
	return paths[0]
}

// serve runs QM1, and returns when that has sent what systemd waits for.
func (s *shell) serve(keelq string) (kill func()) {
	s.Helper()
	name := fmt.Sprintf("@keelq-%d-%s", os.Getpid(), s.Name())
	socket := testkit.Must(net.ListenPacket("unixgram", name))
	defer socket.Close()
	var output bytes.Buffer
	cmd := s.command(keelq, "run", "QM1", "--amqp", "127.0.0.1:0", "--http", "127.0.0.1:0")
	cmd.Env, cmd.Stdout, cmd.Stderr = append(cmd.Environ(), "NOTIFY_SOCKET="+name), &output, &output
	testkit.Check(s.T, cmd.Start())
	kill = func() { _ = cmd.Process.Kill(); _ = cmd.Wait() }
	s.Cleanup(kill)
	_ = socket.SetReadDeadline(time.Now().Add(readyTimeout))
	for buffer := make([]byte, 4096); ; {
		n, _, err := socket.ReadFrom(buffer)
		if err != nil {
			kill()
			s.Fatalf("%v did not send READY=1: %v\n%s", cmd, err, &output)
		}
		if strings.Contains(string(buffer[:n]), "\nREADY=1\n") {
			return kill
		}
	}
}

// mainJob puts a text file, kills the queue manager, and gets the file back from
// its successor. While none runs, it calls each of meanwhile.
func (s *shell) mainJob(keelq string, meanwhile ...func()) {
	s.Helper()
	text := repo.Read(s.T, "LICENSE")
	kill := s.serve(keelq)
	put := s.command(keelq, "put", "ORDERS")
	put.Stdin = strings.NewReader(text)
	s.output(put)
	kill()
	for _, step := range meanwhile {
		step()
	}
	s.serve(keelq)
	if got := s.run(keelq, "get", "ORDERS", "--all"); got != text {
		s.Errorf("put %d bytes, and got back these %d:\n%s", len(text), len(got), got)
	}
	s.run(keelq, "stop")
}
