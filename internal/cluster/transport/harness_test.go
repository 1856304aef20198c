package transport

import (
	"crypto/tls"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/testkit"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const hangTimeout = 20 * time.Second

func await[T any](t testing.TB, c <-chan T) (v T) {
	t.Helper()
	select {
	case v = <-c:
	case <-time.After(hangTimeout):
		t.Fatalf("no %T came", v)
	}
	return v
}

// end is a member that keeps its frames and entries, and echoes its streams.
type end struct {
	*Network
	address string
	frames  chan []byte
	entries chan errlog.Entry
	config  atomic.Pointer[tls.Config]
}

func newEnd(t testing.TB, address string, config *tls.Config) *end {
	e := &end{frames: make(chan []byte, 1<<16), entries: make(chan errlog.Entry, 100)}
	o := Options{Report: func(entry errlog.Entry) { e.entries <- entry }}
	if e.config.Store(config); config != nil {
		o.TLS = e.config.Load
	}
	e.Network = testkit.Must(Listen(address, o))
	e.address = e.Addr().String()
	t.Cleanup(func() { _ = e.Close() })
	return e
}

func serving(t testing.TB, config *tls.Config) *end {
	e := newEnd(t, "127.0.0.1:0", config)
	e.Network.Serve(e)
	return e
}

func (e *end) Receive(frame []byte) { e.frames <- frame }

func (e *end) Serve(stream net.Conn) {
	_, _ = io.Copy(stream, stream)
	_ = stream.Close()
}

func (e *end) say(address, text string) bool { return e.Send(address, false, [][]byte{[]byte(text)}) }

// reaches sends text until it arrives at to.
func (e *end) reaches(t *testing.T, address string, to *end, text string) {
	t.Helper()
	testkit.Eventually(t, text+" arrives", func() bool {
		for e.say(address, text); len(to.frames) > 0; {
			if string(<-to.frames) == text {
				return true
			}
		}
		return false
	})
}

var tomorrow = time.Now().Add(24 * time.Hour)

func memberOf(authority Credential, trusted ...Credential) *tls.Config {
	roots := authority.Cert
	for _, other := range trusted {
		roots = append(roots[:len(roots):len(roots)], other.Cert...)
	}
	c := testkit.Must(authority.Issue("a", tomorrow))
	return testkit.Must(TLSConfig(c.Cert, c.Key, roots))
}

func withAndWithoutTLS(t *testing.T, test func(t *testing.T, config *tls.Config)) {
	t.Run("plain", func(t *testing.T) { test(t, nil) })
	t.Run("TLS", func(t *testing.T) { test(t, memberOf(testkit.Must(NewAuthority(tomorrow)))) })
}

// proxy stands for the network on the way to one address.
type proxy struct {
	address string
	// The first dead connections pass nothing, for good, and stay open.
	accepted, dead atomic.Int64
	// flipAt, if positive, is the offset of a byte to damage, once.
	flipAt atomic.Int64
}

func newProxy(t *testing.T, to string) *proxy {
	l := testkit.Must(net.Listen("tcp", "127.0.0.1:0"))
	p := &proxy{address: l.Addr().String()}
	var copying sync.WaitGroup
	copying.Go(func() {
		for {
			near, err := l.Accept()
			if err != nil {
				return
			}
			far, number := testkit.Must(net.Dial("tcp", to)), p.accepted.Add(1)
			copying.Go(func() { p.copy(t, far, near, number, true) })
			copying.Go(func() { p.copy(t, near, far, number, false) })
			copying.Go(func() { <-t.Context().Done(); _, _ = near.Close(), far.Close() })
		}
	})
	t.Cleanup(func() { _ = l.Close(); copying.Wait() })
	return p
}

func (p *proxy) copy(t *testing.T, to, from net.Conn, number int64, forward bool) {
	defer to.Close()
	buffer := make([]byte, 4096)
	for offset := int64(0); ; {
		n, err := from.Read(buffer)
		if number <= p.dead.Load() {
			<-t.Context().Done()
			return
		}
		if at := p.flipAt.Load(); forward && at > 0 && offset <= at && at < offset+int64(n) {
			buffer[at-offset] ^= 0x10
			p.flipAt.Store(0)
		}
		if _, failed := to.Write(buffer[:n]); err != nil || failed != nil {
			return
		}
		offset += int64(n)
	}
}
