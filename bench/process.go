package main

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

const loopback = "127.0.0.1"

// server is a broker's folder and processes.
type server struct {
	dir       string
	installed string        // the folder of its software
	keelq     string        // the program
	syncTime  time.Duration // the disk's
	port      string
	note      string     // on its configuration, for the report
	processes []*process // the broker itself is the last
}

func (s *server) address() string { return net.JoinHostPort(loopback, s.port) }
func (s *server) main() *process  { return s.processes[len(s.processes)-1] }

// spawn starts a program with no environment but env, the PATH and a home of its
// own, so that the user's settings for that broker do not apply.
func (s *server) spawn(env []string, program string, args ...string) error {
	output, err := os.OpenFile(filepath.Join(s.dir, "output"), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	defer output.Close()
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = s.dir, output, output
	cmd.Env = append([]string{"HOME=" + s.dir, "PATH=" + os.Getenv("PATH"), "LANG=C.UTF-8"}, env...)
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
	s.processes = nil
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

func (p *process) end(signal syscall.Signal) {
	select {
	case <-p.ended: // its id may be another's by now
	default:
		_ = syscall.Kill(-p.pid, signal) // fails only if it has just ended
		<-p.ended
	}
}

// cpu is the user and system time of all its threads.
func (p *process) cpu() (time.Duration, error) {
	const tick = 10 * time.Millisecond
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", p.pid))
	if err != nil {
		return 0, err
	}
	fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
	var user, system time.Duration
	_, err = fmt.Sscan(fields[11]+" "+fields[12], &user, &system)
	return (user + system) * tick, err
}

func freePort() (string, error) {
	l, err := net.Listen("tcp", net.JoinHostPort(loopback, "0"))
	if err != nil {
		return "", err
	}
	return strconv.Itoa(l.Addr().(*net.TCPAddr).Port), l.Close()
}

func lastLines(output []byte) string {
	const most = 20
	lines := strings.Split(strings.TrimSpace(string(output)), "\n")
	return strings.Join(lines[max(len(lines)-most, 0):], "\n")
}
