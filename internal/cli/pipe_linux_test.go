package cli

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/keelq/keelq/internal/frontend/control"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/testkit"
)

// localPipes are what shells and other parents give as standard output.
var localPipes = map[string]func() (r, w *os.File, err error){
	"pipe": os.Pipe,
	"socket": func() (r, w *os.File, err error) {
		fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
		return os.NewFile(uintptr(fds[0]), "r"), os.NewFile(uintptr(fds[1]), "w"), err
	},
}

// writeRaw writes bodies as get --raw does, and closes w.
func writeRaw(ctx context.Context, w *os.File, bodies ...string) (int, error) {
	defer w.Close()
	out := newSink(w, true)
	out.encode = func(d *control.Delivery) error {
		_, err := out.buffer.Write(d.Content)
		return err
	}
	var batch []control.Delivery
	for _, body := range bodies {
		batch = append(batch, control.Delivery{Message: message.Message{Content: []byte(body)}})
	}
	return out.write(ctx, batch)
}

// awaitBytes returns once r has something to read, and reads nothing.
func awaitBytes(r *os.File) {
	for fds := []unix.PollFd{{Fd: int32(r.Fd()), Events: unix.POLLIN}}; fds[0].Revents == 0; {
		_, _ = unix.Poll(fds, -1)
	}
}

func TestOnlyWhatAReaderHasReadIsTaken(t *testing.T) {
	const readAhead = -1 // one read with a large buffer
	large := strings.Repeat("x", 1<<20)
	for name, c := range map[string]struct {
		bodies      []string
		read, taken int
	}{
		"nothing":                {[]string{"one", "two"}, 0, 0},
		"reading ahead":          {[]string{"one", "two", "three"}, readAhead, 1},
		"part of a message":      {[]string{"one", "two"}, 5, 1},
		"all":                    {[]string{"one", "two"}, 6, 2},
		"a large message":        {[]string{large, "two"}, len(large), 1},
		"all of it but a byte":   {[]string{large, "two"}, len(large) - 1, 0},
		"up to an empty message": {[]string{"one", "", "three"}, 3, 1},
		"past an empty message":  {[]string{"", "two", "", "four", "five"}, 7, 4},
	} {
		for kind, open := range localPipes {
			t.Run(kind+"/"+name, func(t *testing.T) {
				r, w, err := open()
				testkit.Check(t, err)
				all, seen := strings.Join(c.bodies, ""), make(chan string, 1)
				go func() {
					defer r.Close()
					got := make([]byte, len(all))
					n, _ := io.ReadFull(r, got[:max(c.read, 0)])
					if c.read == readAhead {
						n, _ = r.Read(got)
					}
					seen <- string(got[:n])
					awaitBytes(r)
				}()
				taken, err := writeRaw(t.Context(), w, c.bodies...)
				if taken != c.taken || (taken < len(c.bodies)) != errors.Is(err, unix.EPIPE) {
					t.Errorf("%d taken, %v; want %d", taken, err, c.taken)
				}
				if got := <-seen; !strings.HasPrefix(all, got) || c.read == readAhead && got != c.bodies[0] {
					t.Errorf("the reader got %.40q", got)
				}
			})
		}
	}
}

func TestALastEmptyMessageNeedsAReader(t *testing.T) {
	for kind, open := range localPipes {
		for want := range 2 {
			r, w, err := open()
			testkit.Check(t, err)
			if want == 0 {
				testkit.Check(t, r.Close())
			}
			if taken, err := writeRaw(t.Context(), w, ""); taken != want || (err == nil) != (want == 1) {
				t.Errorf("%s: %d taken, %v; want %d", kind, taken, err, want)
			}
			_ = r.Close()
		}
	}
}

func TestAnInterruptEndsTheWaitForAReader(t *testing.T) {
	for kind, open := range localPipes {
		r, w, err := open()
		testkit.Check(t, err)
		ctx, interrupt := context.WithCancel(t.Context())
		go func() {
			defer interrupt()
			_, _ = io.ReadFull(r, make([]byte, 3))
			awaitBytes(r)
		}()
		if taken, err := writeRaw(ctx, w, "one", strings.Repeat("x", 1<<20)); taken != 1 || !errors.Is(err, control.ErrInterrupted) {
			t.Errorf("%s: %d taken, %v", kind, taken, err)
		}
		testkit.Check(t, r.Close())
	}
}

func TestOverTCPWhatTheOtherHostHasIsTaken(t *testing.T) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	testkit.Check(t, err)
	defer l.Close()
	for want := range 2 {
		near, err := net.Dial("tcp", l.Addr().String())
		testkit.Check(t, err)
		far, err := l.Accept()
		testkit.Check(t, err)
		w, err := near.(*net.TCPConn).File()
		testkit.Check(t, errors.Join(err, near.Close()))
		if want == 0 { // the write succeeds all the same
			testkit.Check(t, far.Close())
		}
		if taken, err := writeRaw(t.Context(), w, "one"); taken != want || (err == nil) != (want == 1) {
			t.Errorf("%d taken, %v; want %d", taken, err, want)
		}
		_ = far.Close()
	}
}
