package service

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"github.com/keelq/keelq/internal/storage/vfs"
)

// A daemon that is killed can end nothing. So a second process reads, from a pipe, a line with
// each process group that begins, and one with a minus sign when it has gone. When the pipe
// closes, it kills those that are left. It holds a lock until then, which the next guard awaits.

// guard is the daemon's end of that pipe.
type guard struct {
	command []string
	dir     string
	pipe    io.WriteCloser // nil while there is no such process
	groups  map[int]struct{}
}

// ensure returns once a guard runs, and any earlier one has done its work.
func (g *guard) ensure() error {
	if g.tell(0); g.pipe != nil || len(g.command) == 0 || !hasGroups {
		return nil
	}
	cmd := exec.Command(g.command[0], append(g.command[1:], filepath.Join(g.dir, "run", "services.lock"))...)
	cmd.Env, cmd.SysProcAttr = []string{}, ownSession()
	pipe, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	answer, err := cmd.StdoutPipe()
	if err != nil {
		return errors.Join(err, pipe.Close())
	} else if err := cmd.Start(); err != nil {
		return fmt.Errorf("the process that ends services after a crash cannot start: %w", err)
	}
	line, err := bufio.NewReader(answer).ReadString('\n')
	go func() { _ = cmd.Wait() }() // its status adds nothing to that line
	if line != "\n" {
		return fmt.Errorf("the process that ends services after a crash has failed: %s (%w)", line, errors.Join(err, pipe.Close()))
	}
	g.pipe = pipe
	for group := range g.groups {
		g.tell(group)
	}
	return nil
}

func (g *guard) add(group int) {
	if g.groups == nil {
		g.groups = map[int]struct{}{}
	}
	g.groups[group] = struct{}{}
	g.tell(group)
}

func (g *guard) remove(group int) {
	delete(g.groups, group)
	g.tell(-group)
}

// tell takes 0 for a line that only shows whether the guard is still there.
func (g *guard) tell(n int) {
	if g.pipe == nil {
		return
	} else if _, err := fmt.Fprintln(g.pipe, n); err != nil {
		g.end()
	}
}

func (g *guard) end() {
	if g.pipe != nil {
		_, g.pipe = g.pipe.Close(), nil // it has nothing to flush
	}
}

// Guard is the work of that second process. It answers with an empty line, or with its fault.
func Guard(lockPath string, groups io.Reader, answer io.Writer) {
	signal.Ignore(os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	lock, err := vfs.OS.Lock(lockPath)
	for giveUp := time.Now().Add(patience); errors.Is(err, vfs.ErrLocked) && time.Now().Before(giveUp); lock, err = vfs.OS.Lock(lockPath) {
		time.Sleep(10 * time.Millisecond)
	}
	if errors.Is(err, vfs.ErrLocked) {
		fmt.Fprintf(answer, "that of an earlier start still holds %s; end it, and the services that it guards", lockPath)
		return
	} else if err == nil { // a full disk must not stop the programs that would drain it
		defer lock.Close()
	}
	fmt.Fprintln(answer)
	alive := map[int]struct{}{}
	for lines := bufio.NewScanner(groups); lines.Scan(); {
		if group, _ := strconv.Atoi(lines.Text()); group > 1 {
			alive[group] = struct{}{}
		} else {
			delete(alive, -group)
		}
	}
	for group := range alive {
		(&process{pid: group}).kill()
	}
}
