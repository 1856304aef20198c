package capacity

import (
	"context"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/keelq/keelq/internal/engine"
	amqpserver "github.com/keelq/keelq/internal/frontend/amqp/server"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/testkit"
)

// pipeListener accepts what is sent to it, so that no socket holds the fake clock still.
type pipeListener struct {
	conns chan net.Conn
	open  context.Context
	close context.CancelFunc
}

func (l *pipeListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.open.Done():
		return nil, net.ErrClosed
	}
}

func (l *pipeListener) Close() error   { l.close(); return nil }
func (l *pipeListener) Addr() net.Addr { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)} }

func TestHeartbeatsFlowWhileTheDiskStalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const stall = 5 * time.Minute
		disk := simdisk.New(1)
		e := openInProcess(t, "/", func(c *engine.Config) { c.FS, c.LogFilePages = disk, 64 })
		e.Define(object.QLocal, "Q")
		server := amqpserver.New(e.Manager, amqpserver.Options{})
		defer server.Close()
		listener := &pipeListener{conns: make(chan net.Conn)}
		listener.open, listener.close = context.WithCancel(t.Context())
		go func() { _ = server.Serve(listener) }()
		ours, theirs := net.Pipe()
		listener.conns <- theirs
		conn, err := amqp.NewConn(t.Context(), ours, &amqp.ConnOptions{IdleTimeout: 10 * time.Second})
		testkit.Check(t, err)
		defer conn.Close()
		session, err := conn.NewSession(t.Context(), nil)
		testkit.Check(t, err)

		over := time.Now().Add(stall)
		disk.SetHook(func(simdisk.Op) error { time.Sleep(time.Until(over)); return nil })
		// More than the log holds, so that puts wait for room as well as for their write.
		testkit.Check(t, (&client{conn, session}).send(t.Context(), "Q", 2000, true))
		if depth := e.Queue("Q").Depth; depth != 2000 || time.Now().Before(over) {
			t.Errorf("%d messages were confirmed, %v before the disk answered", depth, time.Until(over))
		}
	})
}
