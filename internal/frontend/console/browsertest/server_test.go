// Package browsertest drives the console of a real keelq in Chromium. It is a
// module of its own, so that keelq does not depend on chromedp.
package browsertest

import (
	"bufio"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// programs is the folder of those that the tests run.
var programs string

func TestMain(m *testing.M) {
	flag.Parse()
	if err := run(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(m *testing.M) error {
	dir, err := os.MkdirTemp("", "keelq-console")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	programs = dir
	if output, err := exec.Command("go", "build", "-C", "../../../..", "-o", dir, "./cmd/keelq", "./internal/frontend/console/testdata/billing").CombinedOutput(); err != nil {
		return fmt.Errorf("building keelq: %w\n%s", err, output)
	}
	stop, err := startChromium()
	if err != nil {
		return err
	}
	defer stop()
	m.Run()
	return nil
}

// server is a queue manager in a process of its own.
type server struct {
	t       *testing.T
	home    string
	address string
	amqp    string
	process *exec.Cmd
}

// serve creates a queue manager with these flags, and starts it.
func serve(t *testing.T, flags ...string) *server {
	s := &server{t: t, home: t.TempDir(), address: "127.0.0.1:0"}
	s.keelq("", append([]string{"create", "QM1"}, flags...)...)
	s.start()
	return s
}

func (s *server) command(args ...string) *exec.Cmd {
	return exec.CommandContext(s.t.Context(), filepath.Join(programs, "keelq"), append(args, "--home", s.home)...)
}

// start keeps the HTTP port of the last start.
func (s *server) start() {
	s.t.Helper()
	s.process = s.command("run", "QM1", "--amqp", "127.0.0.1:0", "--http", s.address, "--json")
	events, _ := s.process.StdoutPipe()
	s.background(s.process)
	for lines := bufio.NewScanner(events); lines.Scan(); {
		var event struct{ State, HTTP, AMQP string }
		if json.Unmarshal(lines.Bytes(), &event) == nil && (event.State == "running" || event.State == "replica") {
			s.address, s.amqp = event.HTTP, event.AMQP
			go io.Copy(io.Discard, events) //nolint:errcheck // it ends with the process
			return
		}
	}
	s.t.Fatal("keelq run ended before it served")
}

func (s *server) stop() {
	_ = s.process.Process.Signal(os.Interrupt)
	_ = s.process.Wait()
}

// background runs cmd until the test ends.
func (s *server) background(cmd *exec.Cmd) {
	if err := cmd.Start(); err != nil {
		s.t.Fatal(err)
	}
	s.t.Cleanup(func() { _ = cmd.Wait() })
}

func (s *server) keelq(input string, args ...string) string {
	s.t.Helper()
	cmd := s.command(args...)
	cmd.Stdin = strings.NewReader(input)
	output, err := cmd.CombinedOutput()
	if err != nil {
		s.t.Fatalf("keelq %s: %v\n%.2000s", args, err, output)
	}
	return string(output)
}

func (s *server) mqsc(commands ...string) string {
	s.t.Helper()
	return s.keelq(strings.Join(commands, "\n")+"\n", "mqsc")
}

func (s *server) wantBodies(queue, want string) {
	s.t.Helper()
	if got := s.keelq("", "browse", queue); got != want {
		s.t.Errorf("%s holds %q, want %q", queue, got, want)
	}
}

// post returns the ids of the leases in the answer.
func (s *server) post(path, body string) (leases []string) {
	request, _ := http.NewRequest("POST", "http://"+s.address+"/api/v1/"+path, strings.NewReader(body))
	request.Header.Set("Keelq-Csrf", "x")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		if s.t.Context().Err() == nil {
			s.t.Error(err)
		}
		return nil
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	if response.StatusCode >= 300 {
		s.t.Errorf("POST %s: %s", path, text)
	}
	var answer struct{ Items []struct{ Lease string } }
	_ = json.Unmarshal(text, &answer) // most answers have none
	for _, item := range answer.Items {
		leases = append(leases, item.Lease)
	}
	return leases
}

// openTransaction leaves 6 MB of puts uncommitted until the test ends.
func (s *server) openTransaction(queue string) {
	cmd := exec.CommandContext(s.t.Context(), filepath.Join(programs, "billing"), s.amqp, queue)
	cmd.Stderr = os.Stderr
	_, _ = cmd.StdinPipe() // which it waits on
	output, _ := cmd.StdoutPipe()
	s.background(cmd)
	if _, err := bufio.NewReader(output).ReadString('\n'); err != nil {
		s.t.Fatal(err)
	}
}
