//go:build !race

package server

import (
	"io"
	"net"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// These calls never block, so the scheduler is not told of them. Told, it would wake
// its monitor, and give the processor to another thread whenever the client that a
// write has woken runs first.

func transferNow(call, fd uintptr, b []byte, flags uintptr) (int, syscall.Errno) {
	for {
		n, _, errno := syscall.RawSyscall6(call, fd, uintptr(unsafe.Pointer(unsafe.SliceData(b))), uintptr(len(b)), flags|unix.MSG_DONTWAIT, 0, 0)
		if errno == 0 {
			return int(n), 0
		} else if errno != unix.EINTR {
			return 0, errno
		}
	}
}

var sendNow = func(fd uintptr, b []byte) int {
	n, _ := transferNow(unix.SYS_SENDTO, fd, b, unix.MSG_NOSIGNAL)
	return n
}

// quickReader reads like the socket, deadlines included, for one goroutine.
func quickReader(socket net.Conn) io.Reader {
	raw := descriptorOf(socket)
	if raw == nil {
		return socket
	}
	r := &rawReader{raw: raw}
	r.attempt = func(fd uintptr) bool {
		r.n, r.errno = transferNow(unix.SYS_RECVFROM, fd, r.into, 0)
		return r.errno != unix.EAGAIN
	}
	return r
}

type rawReader struct {
	raw     syscall.RawConn
	attempt func(fd uintptr) bool
	into    []byte
	n       int
	errno   syscall.Errno
}

func (r *rawReader) Read(b []byte) (int, error) {
	r.into = b
	err := r.raw.Read(r.attempt)
	r.into = nil
	switch {
	case err != nil:
		return 0, err
	case r.errno != 0:
		return 0, os.NewSyscallError("read", r.errno)
	case r.n == 0 && len(b) > 0:
		return 0, io.EOF
	}
	return r.n, nil
}
