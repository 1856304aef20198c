package service

import "syscall"

// ownGroup also has the kernel end the program with the daemon, even if the guard is killed too.
func ownGroup() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
}
