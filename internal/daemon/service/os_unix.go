//go:build unix

package service

import (
	"errors"
	"os"
	"strconv"
	"sync"
	"syscall"
)

const hasGroups = true

func ownSession() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setsid: true} }

// keepDescriptors keeps from programs those that the daemon has inherited. Its own never pass.
var keepDescriptors = sync.OnceFunc(func() {
	open, _ := os.ReadDir("/dev/fd") // what cannot be listed cannot be helped
	for _, entry := range open {
		if fd, _ := strconv.Atoi(entry.Name()); fd > syscall.Stderr {
			syscall.CloseOnExec(fd)
		}
	}
})

// A group that has gone needs no signal, so these ignore errors.
func (p *process) askToEnd() { _ = syscall.Kill(-p.pid, syscall.SIGTERM) }
func (p *process) kill()     { _ = syscall.Kill(-p.pid, syscall.SIGKILL) }

// groupLives first reaps the group's orphans, which are ours if the daemon is a container's first process.
func (p *process) groupLives() bool {
	for reaped := 1; reaped > 0; {
		reaped, _ = syscall.Wait4(-p.pid, nil, syscall.WNOHANG, nil) // as a rule there are none
	}
	return syscall.Kill(-p.pid, 0) == nil
}

// openOutput does not wait for a reader of a named pipe.
func openOutput(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0o640)
	if err != nil {
		return nil, err
	} else if err := syscall.SetNonblock(int(file.Fd()), false); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}
