package service

import (
	"os"
	"syscall"
)

// Windows has no process groups that take signals, so only the program itself is ended.
const hasGroups = false

func ownSession() *syscall.SysProcAttr { return nil }
func ownGroup() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{CreationFlags: syscall.CREATE_NEW_PROCESS_GROUP}
}

func keepDescriptors() {}

func (p *process) askToEnd() { p.kill() }

func (p *process) kill() {
	if p.handle != nil {
		_ = p.handle.Kill() // it fails if that has ended
	}
}

func (*process) groupLives() bool { return false }

func openOutput(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o640)
}
