package testkit

import (
	"encoding/json"
	"io"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/keelq/keelq/internal/testkit/repo"
)

// Build compiles a main package, which is named from the repository's root, and returns the program's path.
func Build(t testing.TB, dir string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), filepath.Base(dir))
	// Leaving out the debugger's tables saves a third of the time to link.
	if output, err := exec.Command("go", "build", "-C", repo.Path(dir), "-ldflags=-w", "-o", path).CombinedOutput(); err != nil {
		t.Fatalf("building %s: %v\n%s", dir, err, output)
	}
	return path
}

// Program is a keelq binary, and the home that it works in.
type Program struct{ Path, Home string }

// Command returns a command that has not been started.
func (p Program) Command(args ...string) *exec.Cmd {
	return exec.Command(p.Path, append([]string{"--home", p.Home}, args...)...)
}

// Try runs a command, and returns all that it printed. The input may be nil.
func (p Program) Try(input io.Reader, args ...string) (string, error) {
	cmd := p.Command(args...)
	cmd.Stdin = input
	output, err := cmd.CombinedOutput()
	return string(output), err
}

// Run is Try for a command that must succeed.
func (p Program) Run(t testing.TB, input io.Reader, args ...string) string {
	t.Helper()
	output, err := p.Try(input, args...)
	if err != nil {
		t.Fatalf("keelq %s: %v\n%s", args, err, output[max(0, len(output)-2000):])
	}
	return output
}

// Serve starts a command `keelq run --json`, and returns its addresses once it serves
// or is a replica. The caller ends the process.
func Serve(t testing.TB, run *exec.Cmd) (amqp, http string) {
	t.Helper()
	output, err := run.StdoutPipe()
	Check(t, err)
	Check(t, run.Start())
	var event struct{ State, AMQP, HTTP, Text string }
	for events := json.NewDecoder(output); event.State != "running" && event.State != "replica"; {
		if err := events.Decode(&event); err != nil {
			_ = run.Process.Kill()
			t.Fatalf("the queue manager did not start: %v, %v; %s", err, run.Wait(), event.Text)
		}
	}
	go func() { _, _ = io.Copy(io.Discard, output) }()
	return event.AMQP, event.HTTP
}
