//go:build unix && !linux

package service

import "syscall"

func ownGroup() *syscall.SysProcAttr { return ownSession() }
