package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/keelq/keelq/internal/frontend/control"
)

const (
	// pipePiece is what an empty pipe is sure to take without blocking: PIPE_BUF.
	pipePiece = 4096

	shortestPause = 20 * time.Microsecond
	longestPause  = 20 * time.Millisecond
)

// pipe is a pipe or a socket, whose kernel tells how much its reader has yet to take.
type pipe struct {
	file *os.File
	fd   int
	// unread is the ioctl that tells it.
	unread uint
	// remote is a socket of a network. It tells only what the other host has received,
	// so a round trip for each message would gain nothing.
	remote bool
}

// pipeHandover returns nil unless file is a pipe or a socket.
func pipeHandover(file *os.File, mode fs.FileMode) handover {
	if mode&pipeModes == 0 {
		return nil
	}
	p := &pipe{file: file, fd: int(file.Fd()), unread: unix.TIOCINQ}
	if mode&fs.ModeSocket != 0 {
		domain, _ := unix.GetsockoptInt(p.fd, unix.SOL_SOCKET, unix.SO_DOMAIN) // if unknown, it promises the least
		p.unread, p.remote = unix.SIOCOUTQ, domain != unix.AF_UNIX
	}
	return p.handOver
}

// handOver writes only into an empty pipe, and never past the end of a message. So
// a reader that reads ahead, as head does, gets no message that it did not come for.
func (p *pipe) handOver(ctx context.Context, batch []byte, ends []int) (taken int, err error) {
	defer p.narrow()()
	if err := p.awaitEmpty(ctx); err != nil { // an earlier command may have left something
		return 0, err
	}
	piece, step := pipePiece, 1
	if p.remote {
		piece, step = len(batch), len(ends)
	}
	for at, next := 0, step; next <= len(ends); next += step {
		if ctx.Err() != nil {
			return taken, control.ErrInterrupted
		}
		// A message of no bytes cannot be read, and shares the fate of the one after it.
		for end := ends[next-1]; at < end; {
			n, err := p.file.Write(batch[at:min(at+piece, end)])
			if err == nil {
				err = p.awaitEmpty(ctx)
			}
			if errors.Is(err, control.ErrInterrupted) {
				return taken, fmt.Errorf("%w, with a message in the pipe that also stays on the queue", err)
			} else if err != nil {
				return taken, err
			}
			if at += n; at == end {
				taken = next
			}
		}
	}
	if taken < len(ends) && p.poll(0, 0)&hungUp != 0 {
		return taken, unix.EPIPE
	}
	return len(ends), nil
}

// narrow leaves a pipe one buffer, so that it is writable exactly when it is empty,
// and poll can wait for that. Where it fails, as on a socket, awaitEmpty is only slower.
func (p *pipe) narrow() (restore func()) {
	size, err := unix.FcntlInt(uintptr(p.fd), unix.F_GETPIPE_SZ, 0)
	if err != nil {
		return func() {}
	}
	_, _ = unix.FcntlInt(uintptr(p.fd), unix.F_SETPIPE_SZ, pipePiece)
	return func() { _, _ = unix.FcntlInt(uintptr(p.fd), unix.F_SETPIPE_SZ, size) }
}

const hungUp = unix.POLLERR | unix.POLLHUP

// awaitEmpty waits, however long, until the reader has taken all or has left.
func (p *pipe) awaitEmpty(ctx context.Context) error {
	wanted, pause := int16(unix.POLLOUT), longestPause
	for {
		events := p.poll(wanted, pause)
		left, err := unix.IoctlGetInt(p.fd, p.unread)
		switch {
		case err != nil:
			return os.NewSyscallError("ioctl", err)
		case left == 0 && !p.discarded():
			return nil
		case ctx.Err() != nil:
			return control.ErrInterrupted
		case left == 0 || events&hungUp != 0:
			return unix.EPIPE
		case events&unix.POLLOUT != 0: // no event will say that it is empty, so look, less and less often
			wanted, pause = 0, shortestPause
		default:
			pause = min(2*pause, longestPause)
		}
	}
}

// discarded tells a socket that was closed with bytes unread, which empties it too,
// from one that was read. The error is set before the bytes go.
func (p *pipe) discarded() bool {
	return p.unread == unix.SIOCOUTQ && p.poll(0, 0)&unix.POLLERR != 0
}

func (p *pipe) poll(wanted int16, wait time.Duration) (events int16) {
	fds := []unix.PollFd{{Fd: int32(p.fd), Events: wanted}}
	for timeout := unix.NsecToTimespec(int64(wait)); ; {
		if _, err := unix.Ppoll(fds, &timeout, nil); !errors.Is(err, unix.EINTR) {
			return fds[0].Revents
		}
	}
}
