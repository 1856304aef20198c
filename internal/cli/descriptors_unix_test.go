//go:build unix

package cli

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/keelq/keelq/internal/daemon"
	"github.com/keelq/keelq/internal/frontend/control"
	"github.com/keelq/keelq/internal/ops/home"
	"github.com/keelq/keelq/internal/ops/messaging"
	"github.com/keelq/keelq/internal/testkit"
)

// crowded is a process that has more clients than descriptors.
type crowded struct {
	*testing.T
	control.Process
	dir string
	qm  *home.QMgr
}

func startWithLimit(t *testing.T, limit int) *crowded {
	var own syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &own); err != nil || own.Cur < 4096 {
		t.Skipf("this process may open only %d files: %v", own.Cur, err)
	}
	c := &crowded{T: t, dir: t.TempDir()}
	t.Cleanup(func() { shell(c.dir, "keelq stop --immediate") })
	c.run("keelq create QM1 --amqp :0 --http :0 --max-log-file-size 1MiB", "Created")
	c.run(fmt.Sprintf("ulimit -n %d && keelq start", limit), "is running")
	h, err := home.New(filepath.Join(c.dir, "home"))
	testkit.Check(c.T, err)
	c.qm = located(h, "QM1")
	c.Process, err = daemon.Inspect(c.qm)
	testkit.Check(c.T, err)
	return c
}

func (c *crowded) run(command, want string) {
	c.Helper()
	if got := shell(c.dir, command); !strings.Contains(got, want) || strings.Contains(got, "[exit code") != strings.Contains(want, "[exit code") {
		c.Fatalf("$ %s\n%swant: %s", command, got, want)
	}
}

// fillAMQP connects n clients, and returns how many were let in. The others must be told why.
func (c *crowded) fillAMQP(address string, n int) (admitted int) {
	c.Helper()
	for i := range n {
		socket := c.dial(address)
		conn, err := amqp.NewConn(c.Context(), socket, nil)
		if err == nil {
			_ = socket.SetDeadline(time.Time{})
			c.Cleanup(func() { _ = conn.Close() })
			_, err = conn.NewSession(c.Context(), nil)
		}
		if err == nil {
			admitted++
		} else if !strings.Contains(err.Error(), "open files") {
			c.Fatalf("client %d: %v", i, err)
		}
	}
	return admitted
}

func (c *crowded) dial(address string) net.Conn {
	socket, err := net.Dial("tcp", address)
	testkit.Check(c.T, err)
	c.Cleanup(func() { _ = socket.Close() })
	testkit.Check(c.T, socket.SetDeadline(time.Now().Add(testkit.Timeout)))
	return socket
}

// get leaves its connection open.
func (c *crowded) get(path string) (status int, body string) {
	socket := c.dial(c.HTTP)
	fmt.Fprintf(socket, "GET %s HTTP/1.1\r\nHost: localhost\r\n\r\n", path)
	answer, err := http.ReadResponse(bufio.NewReader(socket), nil)
	testkit.Check(c.T, err)
	defer answer.Body.Close()
	b, err := io.ReadAll(answer.Body)
	testkit.Check(c.T, err)
	return answer.StatusCode, string(b)
}

func TestClientsLeaveStorageAndTheOperatorTheirDescriptors(t *testing.T) {
	t.Parallel()
	c := startWithLimit(t, 1024)
	c.run("seq -f 'DEFINE QLOCAL(Q%g) DEFPSIST(YES) MAXDEPTH(99999)' 3 | keelq mqsc", "All valid")
	if admitted := c.fillAMQP(c.AMQP, 1200); admitted < 700 || admitted > 800 {
		t.Errorf("%d clients were let in", admitted)
	}
	for i := range 40 {
		status, body := c.get("/api/v1/queues")
		if refused := i >= 16; refused != (status == http.StatusServiceUnavailable && strings.Contains(body, "open files")) {
			t.Fatalf("HTTP client %d got %d: %s", i, status, body)
		}
	}
	for range 100 { // these say nothing
		c.dial(c.HTTP)
		c.dial(c.AMQP)
	}
	if status, body := c.get("/readyz"); status != http.StatusOK {
		t.Errorf("the health check got %d: %s", status, body)
	}

	// This is more than the log holds, so it takes checkpoints.
	c.run("for q in Q1 Q2 Q3; do seq -f %02000g 600 | keelq put $q; done", "")
	c.run("keelq get Q1 --all | wc -l", "600")
	c.run("keelq status", "running")
	c.run("keelq doctor", "[exit code 2]")
	c.run("keelq doctor || true", "prlimit --pid "+fmt.Sprint(c.PID))
	log, err := os.ReadFile(filepath.Join(c.qm.DataDir, "errors", "AMQERR01.LOG"))
	testkit.Check(c.T, err)
	if !strings.Contains(string(log), "KLQ0360W") || strings.Contains(string(log), "too many open files") {
		t.Errorf("the error log:\n%s", log)
	}
}

func TestListenersAndCommandsShareTheLimit(t *testing.T) {
	t.Parallel()
	c := startWithLimit(t, 160)
	address := testkit.FreeAddress(t)
	_, port, _ := net.SplitHostPort(address)
	c.run("printf 'DEFINE QLOCAL(Q)\nDEFINE LISTENER(L) PORT("+port+")\nSTART LISTENER(L)' | keelq mqsc", "All valid")
	if c.fillAMQP(address, 200) == 0 || c.fillAMQP(c.AMQP, 5) > 1 { // the command's place may have come free meanwhile
		t.Error("the ports do not share their room")
	}
	c.run("echo hello | keelq put Q && keelq get Q", "hello")

	// Commands that move messages cannot take the descriptors of those that do not.
	for i := 0; ; i++ {
		client, err := daemon.Dial(c.qm, "test")
		testkit.Check(c.T, err)
		t.Cleanup(func() { _ = client.Close() })
		if _, err = client.Get(t.Context(), control.GetParams{Source: messaging.Source{Queue: "Q"}}, nil); err != nil {
			if !strings.Contains(err.Error(), "open files") || i == 0 {
				t.Fatalf("command %d: %v", i, err)
			}
			break
		}
	}
	c.run("keelq status", "running")
	c.run("echo 'DISPLAY CONN(*)' | keelq mqsc", "All valid")
}
