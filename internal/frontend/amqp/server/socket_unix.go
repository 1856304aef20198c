//go:build unix && (!linux || race)

package server

import (
	"io"
	"net"
	"syscall"
)

// The race detector must be told that a read follows a write, as these calls do.

var sendNow = func(fd uintptr, b []byte) int {
	n, _ := syscall.Write(int(fd), b)
	return n
}

func quickReader(socket net.Conn) io.Reader { return socket }
