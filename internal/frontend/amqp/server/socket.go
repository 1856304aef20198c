package server

import (
	"net"
	"syscall"
)

// descriptorOf returns nil for TLS, and whatever else is not a plain socket.
func descriptorOf(socket net.Conn) syscall.RawConn {
	if plain, ok := socket.(syscall.Conn); ok {
		if raw, err := plain.SyscallConn(); err == nil {
			return raw
		}
	}
	return nil
}

// tryWriter returns a function that writes as much as the socket takes at once,
// which saves a hand-off to another goroutine. Errors are left to the next
// ordinary write.
func tryWriter(socket net.Conn) func([]byte) int {
	raw := descriptorOf(socket)
	if raw == nil || sendNow == nil {
		return nil
	}
	var data []byte
	var written int
	attempt := func(fd uintptr) bool {
		written = sendNow(fd, data)
		return true
	}
	return func(b []byte) int {
		data, written = b, 0
		_ = raw.Write(attempt)
		data = nil
		return max(written, 0)
	}
}
