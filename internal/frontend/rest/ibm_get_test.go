package rest

import (
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/keelq/keelq/internal/testkit"
)

// cutting makes connections that fail to write the byte "!" on its own.
type cutting struct {
	net.Listener
	before func()
}

type cutConn struct {
	net.Conn
	before func()
}

func (l cutting) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return cutConn{conn, l.before}, err
}

func (c cutConn) Write(b []byte) (int, error) {
	if string(b) == "!" {
		c.before()
		return 0, io.ErrClosedPipe
	}
	return c.Conn.Write(b)
}

func TestAGetWhoseLastByteCannotBeSentPutsItsMessageBack(t *testing.T) {
	var r *rig
	var started sync.WaitGroup
	var inhibit atomic.Bool
	started.Add(1)
	r = start(t, func(s *settings) {
		s.listen = func(l net.Listener) net.Listener {
			return cutting{l, func() {
				started.Wait()
				r.wantDepth("A", 0, 0) // the removal comes first
				if inhibit.Load() {
					r.mqsc("ALTER QL(A) PUT(DISABLED)")
				}
			}}
		}
	})
	started.Done()
	r.mqsc("DEFINE QL(A) DUPWINDOW(600)")
	r.do(201, putOnA+"?id=m", "hello!")
	get := func() {
		if _, err := io.ReadAll(r.raw(head("DELETE " + ibmQueue(1, "A/message")))); err != nil {
			t.Fatal(err)
		}
	}
	get()
	testkit.Eventually(r.t, "it is back", func() bool { return r.queue("A").Available == 1 })

	inhibit.Store(true)
	get()
	testkit.Eventually(r.t, "its loss is in the error log", func() bool {
		return len(r.log.Find("KLQ0251W")) > 0
	})
}
