package cli

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// pipePatience is how long a pipe's reader may read nothing before what is in the
// pipe counts as delivered. Without a limit, a parent that waits for us to exit
// before it reads would wait for ever.
const pipePatience = time.Second

// awaitPipe waits for the reader to empty the pipe. If the reader leaves first, it
// returns the number of bytes that it never read, and EPIPE.
func awaitPipe(pipe *os.File) (unread int, err error) {
	fd := pipe.Fd()
	hangUp := []unix.PollFd{{Fd: int32(fd)}}
	before, giveUp := -1, time.Time{}
	// No event says that a pipe is empty, so this looks, less and less often.
	for pause := 20 * time.Microsecond; ; pause = min(2*pause, 10*time.Millisecond) {
		left, err := unix.IoctlGetInt(int(fd), unix.TIOCINQ)
		switch {
		case err != nil || left == 0:
			return 0, nil
		case hangUp[0].Revents&unix.POLLERR != 0:
			return left, unix.EPIPE
		case left != before:
			before, giveUp = left, time.Now().Add(pipePatience)
		case time.Now().After(giveUp):
			return 0, nil
		}
		timeout := unix.NsecToTimespec(int64(pause))
		_, _ = unix.Ppoll(hangUp, &timeout, nil) // being interrupted only shortens the pause
	}
}
