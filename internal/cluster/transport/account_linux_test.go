package transport

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/keelq/keelq/internal/testkit"
)

const (
	strangerUID = 54321
	strangerVar = "KEELQ_TEST_STRANGER"
	greeting    = magic + "\x01\x00"
)

// TestAsStranger is the other process of the tests below. It speaks as a member that checks
// nothing, and prints what it was sent after the greeting.
func TestAsStranger(t *testing.T) {
	var socket net.Conn
	switch part := os.Getenv(strangerVar); part {
	case "":
		t.Skip("other tests run this one")
	case "listen":
		l := testkit.Must(net.Listen("tcp", "127.0.0.1:0"))
		fmt.Println(l.Addr())
		socket = testkit.Must(l.Accept())
		testkit.Must(io.WriteString(socket, greeting+string(pulse)))
	default:
		socket = testkit.Must(net.Dial("tcp", part))
		testkit.Must(socket.Write(append([]byte(greeting+string(forFrames)), encode([]byte("from a stranger"))...)))
	}
	heard, _ := io.ReadAll(io.LimitReader(socket, int64(len(greeting))+1))
	fmt.Printf("heard %q\n", bytes.TrimPrefix(heard, []byte(greeting)))
}

// stranger runs that part under another account, and returns a function that gives its next line.
func stranger(t *testing.T, part string) (nextLine func() string) {
	if os.Geteuid() != 0 {
		t.Skip("only root can start a process under another account")
	}
	cmd := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.run=^TestAsStranger$")
	cmd.Dir, cmd.Env = "/", []string{strangerVar + "=" + part}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: strangerUID, Gid: strangerUID}}
	lines := bufio.NewScanner(testkit.Must(cmd.StdoutPipe()))
	if err := cmd.Start(); err != nil {
		t.Skipf("no process can be started under another account here: %v", err)
	}
	t.Cleanup(func() { _ = cmd.Wait() })
	return func() string { lines.Scan(); return lines.Text() }
}

func wantAccountRefused(t *testing.T, e *end, id string) {
	t.Helper()
	if entry := await(t, e.entries); entry.ID != id || !strings.Contains(entry.Text, fmt.Sprint("user id ", strangerUID)) {
		t.Errorf("the error log has %+v", entry)
	}
}

func TestAnotherAccountCannotConnectAsAMember(t *testing.T) {
	member := serving(t, nil)
	if got := stranger(t, member.Addr().String())(); got != `heard ""` {
		t.Fatalf("the stranger %s", got)
	}
	wantAccountRefused(t, member, "KLQ0532W")
	serving(t, nil).reaches(t, member.Addr().String(), member, "the first to arrive")
}

func TestAnotherAccountCannotListenAsAMember(t *testing.T) {
	member, nextLine := serving(t, nil), stranger(t, "listen")
	member.say(nextLine(), "secret")
	if got := nextLine(); got != `heard ""` {
		t.Fatalf("the stranger %s", got)
	}
	wantAccountRefused(t, member, "KLQ0531E")
}

func TestOnlyAnOpenSocketHasAnOwner(t *testing.T) {
	for name, owner := range map[string]func(local, remote netip.AddrPort) (uint32, error){"netlink": ownerByNetlink, "tables": ownerByTables} {
		for _, host := range []string{"127.0.0.1", "::1"} {
			t.Run(name+" "+host, func(t *testing.T) {
				l, err := net.Listen("tcp", net.JoinHostPort(host, "0"))
				if err != nil {
					t.Skip(err)
				}
				defer l.Close()
				dialled := testkit.Must(net.Dial("tcp", l.Addr().String()))
				accepted := testkit.Must(l.Accept())
				defer accepted.Close()
				near, far := endpoint(accepted.LocalAddr()), endpoint(accepted.RemoteAddr())
				if _, err := owner(near, far); errors.As(err, new(syscall.Errno)) {
					t.Skipf("the kernel does not offer this here: %v", err)
				}
				testkit.Eventually(t, "the owner is found", func() bool {
					uid, err := owner(far, near)
					return err == nil && int(uid) == os.Geteuid()
				})
				// What is left of a closed socket is root's, and a search that finds none falls back on the listener.
				_ = dialled.Close()
				testkit.Eventually(t, "the closed socket has no owner", func() bool {
					_, err := owner(far, near)
					return errors.Is(err, errHungUp)
				})
				if uid, err := owner(near, netip.AddrPortFrom(far.Addr(), 1)); !errors.Is(err, errNoSocket) {
					t.Errorf("a socket that does not exist belongs to %d: %v", uid, err)
				}
				if err := checkAccount(accepted); !errors.Is(err, errHungUp) {
					t.Errorf("a connection whose other end has closed: %v", err)
				}
			})
		}
	}
}
