package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/keelq/keelq/internal/base/chans"
)

const loopback = "127.0.0.1"

// server is a broker's folder and processes.
type server struct {
	dir       string
	installed string        // the folder of its software
	syncTime  time.Duration // the disk's
	port      string
	note      string // on its configuration, for the report
	processes []*process
	members   []member // the broker's own processes: one, unless it is replicated
}

type member struct {
	*process
	port     string
	readyURL string // if set, clients may come only while this answers 200
}

func (s *server) address() string { return net.JoinHostPort(loopback, s.port) }

// serving is the member that clients connect to.
func (s *server) serving() member {
	return s.members[slices.IndexFunc(s.members, func(m member) bool { return m.port == s.port })]
}

// findActive moves the address to the member that is ready.
func (s *server) findActive(ctx context.Context) error {
	for _, m := range s.members {
		if m.readyURL == "" || answersOK(ctx, m.readyURL) {
			s.port = m.port
			return nil
		}
	}
	return errors.New("no member is ready")
}

func answersOK(ctx context.Context, url string) bool {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return false
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return false
	}
	response.Body.Close()
	return response.StatusCode == http.StatusOK
}

// cpu is that of all the members.
func (s *server) cpu() (total time.Duration, err error) {
	for _, m := range s.members {
		used, err := m.cpu()
		if err != nil {
			return 0, err
		}
		total += used
	}
	return total, nil
}

func (s *server) spawnMember(m member, env []string, program string, args ...string) error {
	if err := s.spawn(env, program, args...); err != nil {
		return err
	}
	m.process = s.processes[len(s.processes)-1]
	s.members = append(s.members, m)
	return nil
}

// command has no environment but env, the PATH and a home of its own, so that the
// user's settings for that program do not apply.
func (s *server) command(env []string, program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Env = s.dir, append([]string{"HOME=" + s.dir, "PATH=" + os.Getenv("PATH"), "LANG=C.UTF-8"}, env...)
	return cmd
}

func (s *server) spawn(env []string, program string, args ...string) error {
	output, err := os.OpenFile(filepath.Join(s.dir, "output"), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	defer output.Close()
	cmd := s.command(env, program, args...)
	cmd.Stdout, cmd.Stderr = output, output
	p, err := startProcess(cmd)
	if err == nil {
		s.processes = append(s.processes, p)
	}
	return err
}

func (s *server) output() []byte {
	text, _ := os.ReadFile(filepath.Join(s.dir, "output")) // there is none before the start
	return text
}

// stop kills, since the data is thrown away.
func (s *server) stop() {
	for _, p := range slices.Backward(s.processes) {
		p.end(syscall.SIGKILL)
	}
	s.processes, s.members = nil, nil
}

// process leads a group of its own, and does not outlive this program.
type process struct {
	pid   int
	ended chan struct{}
}

func startProcess(cmd *exec.Cmd) (*process, error) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	p := &process{cmd.Process.Pid, make(chan struct{})}
	go func() {
		_ = cmd.Wait() // its output says why it ended
		close(p.ended)
	}()
	return p, nil
}

func (p *process) hasEnded() bool { return chans.Closed(p.ended) }

func (p *process) end(signal syscall.Signal) {
	if !p.hasEnded() { // or its id may be another's by now
		_ = syscall.Kill(-p.pid, signal) // fails only if it has just ended
		<-p.ended
	}
}

// cpu is the user and system time of all its threads.
func (p *process) cpu() (time.Duration, error) {
	var t unix.Timespec
	clock := ^int32(p.pid)<<3 | 2 // as clock_getcpuclockid makes it
	if err := unix.ClockGettime(clock, &t); err != nil {
		return 0, fmt.Errorf("cannot read the CPU time of process %d: %w", p.pid, err)
	}
	return time.Duration(t.Nano()), nil
}

// freePorts holds each until it has them all, so that they differ.
func freePorts(n int) (ports []string, err error) {
	for range n {
		l, err := net.Listen("tcp", net.JoinHostPort(loopback, "0"))
		if err != nil {
			return nil, err
		}
		defer l.Close()
		ports = append(ports, strconv.Itoa(l.Addr().(*net.TCPAddr).Port))
	}
	return ports, nil
}

func lastLines(output []byte) string {
	const most = 20
	lines := strings.Split(strings.TrimSpace(string(output)), "\n")
	return strings.Join(lines[max(len(lines)-most, 0):], "\n")
}
