package descriptors

import (
	"errors"
	"io"
	"net"
	"sync/atomic"
	"testing"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/testkit"
)

type rig struct {
	*testing.T
	*Budget
	processLimit atomic.Int64
	ports        [kinds]net.Listener
}

// newRig has a limit that leaves each kind 2 clients and 2 to refuse, and all of them 3 more.
func newRig(t *testing.T) *rig {
	r := &rig{T: t, Budget: NewBudget(false, func(errlog.Entry) {})}
	r.processLimit.Store(97)
	r.limit = func() int { return int(r.processLimit.Load()) }
	for kind := range kinds {
		r.ports[kind] = r.Limit(testkit.Must(net.Listen("tcp", "127.0.0.1:0")), kind)
		t.Cleanup(func() { _ = r.ports[kind].Close() })
	}
	return r
}

func (r *rig) dial(kind Kind) net.Conn {
	c := testkit.Must(net.Dial("tcp", r.ports[kind].Addr().String()))
	r.Cleanup(func() { _ = c.Close() })
	return c
}

// fill returns the clients that there is room for, and the first that is refused.
func (r *rig) fill(kind Kind, want int) (clients []net.Conn, refused net.Conn) {
	r.Helper()
	for {
		r.dial(kind)
		c := testkit.Must(r.ports[kind].Accept())
		r.Cleanup(func() { _ = c.Close() })
		if err := Refusal(c); err != nil {
			if len(clients) != want || reason.Of(err) != reason.ResourceProblem {
				r.Fatalf("after %d clients, want %d: %v", len(clients), want, err)
			}
			return clients, c
		}
		clients = append(clients, c)
	}
}

func TestAMirrorLeavesLessForClients(t *testing.T) {
	r := newRig(t)
	r.KeepForMirror()
	r.fill(AMQP, 2)
}

func TestNoKindOfClientShutsOutAnother(t *testing.T) {
	r := newRig(t)
	clients, _ := r.fill(AMQP, 5)
	r.fill(HTTP, 2)
	_, refused := r.fill(Command, 2)
	_, _ = clients[0].Close(), clients[0].Close()
	if err := Refusal(refused); err != nil {
		t.Errorf("after a client has left: %v", err)
	}
	if u := r.Usage(); u.Clients != 9 || u.Free != 0 || u.LastFull.IsZero() {
		t.Errorf("%+v", u)
	}
	r.processLimit.Add(4)
	r.fill(HTTP, 4)
}

func TestASilentClientGivesWayButACommandDoesNot(t *testing.T) {
	r := newRig(t)
	_, oldest := r.fill(HTTP, 5)
	r.fill(HTTP, 0)
	r.fill(Command, 2)
	r.fill(Command, 0)
	r.dial(Command)
	waited := make(chan error)
	go func() {
		_, err := r.ports[Command].Accept()
		waited <- err
	}()

	r.fill(HTTP, 0)
	if _, err := io.WriteString(oldest, "x"); !errors.Is(err, net.ErrClosed) {
		t.Errorf("the oldest surplus connection: %v", err)
	}
	r.processLimit.Store(80) // or the listener's own would make room
	_ = r.ports[Command].Close()
	if err := <-waited; !errors.Is(err, net.ErrClosed) {
		t.Errorf("the command that had to wait: %v", err)
	}
}

func TestTheSharesFitTheLimit(t *testing.T) {
	for limit := 200; limit < 30_000; limit++ {
		s := divide(limit, true)
		if all := fixedUse + memberSockets + s.queueFiles + 8*s.few + s.shared; all != limit || s.shared == 0 {
			t.Fatalf("%+v adds up to %d", s, all)
		}
	}
}
