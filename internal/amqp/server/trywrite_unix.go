//go:build unix

package server

import (
	"net"
	"syscall"
)

// tryWriter returns a function that writes as much as the socket takes at once,
// which saves a hand-off to another goroutine. Errors are left to the next
// ordinary write.
func tryWriter(socket net.Conn) func([]byte) int {
	plain, ok := socket.(*net.TCPConn)
	if !ok {
		return nil
	}
	raw, err := plain.SyscallConn()
	if err != nil {
		return nil
	}
	var data []byte
	var written int
	attempt := func(fd uintptr) bool {
		written, _ = syscall.Write(int(fd), data)
		return true
	}
	return func(b []byte) int {
		data, written = b, 0
		_ = raw.Write(attempt)
		data = nil
		return max(written, 0)
	}
}
