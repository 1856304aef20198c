package rest

import (
	"bufio"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/keelq/keelq/internal/testkit"
)

const putOnA = "POST /api/v1/queues/A/messages"

func (r *rig) wantAnswer(conn net.Conn, status int, part string) {
	r.t.Helper()
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	testkit.Check(r.t, err)
	if body, _ := io.ReadAll(response.Body); response.StatusCode != status || !strings.Contains(string(body), part) {
		r.t.Errorf("got %d %s, want %d with %q", response.StatusCode, body, status, part)
	}
}

func (r *rig) wantClosed(conn net.Conn) {
	r.t.Helper()
	if _, err := io.Copy(io.Discard, conn); errors.Is(err, os.ErrDeadlineExceeded) {
		r.t.Error("the connection stays open")
	}
}

func (r *rig) inner() *server { return r.server.Handler.(*server) }

func TestWhatIsTooLargeIsRefusedBeforeItHasCome(t *testing.T) {
	r := start(t, func(s *settings) { s.Timeout = time.Hour })
	r.mqsc("DEFINE QL(A)", "ALTER QMGR MAXMSGL(32768)")
	r.do(201, putOnA, strings.Repeat("x", 32768))
	r.wantAnswer(r.raw(head(putOnA, "Content-Length: 32769")), 413, `"reason":2031`)
	r.wantAnswer(r.raw(head(putOnA, "Content-Length: 99999999999", "Expect: 100-continue")), 413, "limit of 32768 bytes")
	r.wantAnswer(r.raw(head(putOnA, "Transfer-Encoding: chunked")+"8001\r\n"+strings.Repeat("x", 32769)+"\r\n"), 413, "limit of 32768 bytes")
	r.wantAnswer(r.raw(head("POST /api/v1/mqsc", "Content-Length: 2000000")), 413, "limit of 1048576 bytes")
	r.wantAnswer(r.raw(head(putOnA, "Long: "+strings.Repeat("x", maxHeaderBytes+8<<10))), 431, "Too Large")
	r.wantDepth("A", 1, 1)
}

func TestABodyThatBreaksOffIsNotPut(t *testing.T) {
	r := start(t)
	r.mqsc("DEFINE QL(A)")
	conn := r.raw(head(putOnA, "Content-Length: 10") + "half")
	_ = conn.(*net.TCPConn).CloseWrite()
	r.wantAnswer(conn, 400, "broke off after 4 bytes")
	r.wantDepth("A", 0, 0)
}

func TestBytesBeingReceivedAreBounded(t *testing.T) {
	r := start(t, func(s *settings) { s.Receiving = 1000 })
	r.mqsc("DEFINE QL(A)")
	receiving := func(n int64) func() bool { return func() bool { return r.inner().receiving.Load() == n } }
	slow := r.raw(head(putOnA, "Content-Length: 900") + strings.Repeat("x", 899))
	testkit.Eventually(r.t, "it has been read", receiving(899))
	r.wantAnswer(r.raw(head(putOnA, "Content-Length: 200")), 503, "limit of 1000 bytes")
	r.wantAnswer(r.raw(head(putOnA, "Transfer-Encoding: chunked")+"c8\r\n"+strings.Repeat("x", 200)+"\r\n"), 503, "limit of 1000 bytes")
	testkit.Eventually(r.t, "the refused bytes are free", receiving(899))
	_, _ = io.WriteString(slow, "x")
	r.wantAnswer(slow, 201, "")
	testkit.Eventually(r.t, "all bytes are free", receiving(0))
}

func TestConnectionsAreBounded(t *testing.T) {
	r := start(t, func(s *settings) { s.Connections, s.Timeout = 1, time.Hour })
	open := func(n int64) func() bool { return func() bool { return r.inner().connections.Load() == n } }
	first := r.raw("")
	r.do(503, "GET whoami", "").has("1 connections, which is the limit")
	testkit.Eventually(r.t, "the second has closed", open(1))
	r.do(200, "GET /healthz", "")
	testkit.Eventually(r.t, "the second has closed", open(1))
	second := r.raw("")
	r.wantClosed(r.raw(""))
	first.Close()
	second.Close()
	testkit.Eventually(r.t, "all have closed", open(0))
	r.do(200, "GET whoami", "")
}

func shortTimeout(s *settings) { s.Timeout, s.MinRate = 500*time.Millisecond, 1<<30 }

func TestSlowSendersAreTimedOutAndWaitingGettersAreNot(t *testing.T) {
	t.Parallel()
	r := start(t, shortTimeout)
	r.mqsc("DEFINE QL(A)")
	waiting := r.raw(head("POST /api/v1/queues/A/leases?wait=1m", "Content-Length: 2") + "{}")
	testkit.Eventually(r.t, "it waits", func() bool { return r.queue("A").Getters == 1 })
	silent, slowHeader, slowBody := r.raw(""), r.raw("GET / HTTP/1.1\r\nHo"), r.raw(head(putOnA, "Content-Length: 10")+"half")
	r.wantClosed(silent)
	r.wantClosed(slowHeader)
	r.wantAnswer(slowBody, 408, "only 4 bytes")
	r.put("A", "whole")
	r.wantAnswer(waiting, 200, `"body":"whole"`)
}

// narrow has send buffers that a modest answer fills.
type narrow struct{ net.Listener }

func (l narrow) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err == nil {
		err = conn.(*net.TCPConn).SetWriteBuffer(4096)
	}
	return conn, err
}

func TestAClientThatDoesNotReadLosesNoMessage(t *testing.T) {
	t.Parallel()
	r := start(t, shortTimeout, func(s *settings) { s.listen = func(l net.Listener) net.Listener { return narrow{l} } })
	r.mqsc("DEFINE QL(A) DUPWINDOW(600)")
	r.do(201, putOnA+"?id=first", strings.Repeat("x", 1<<20))
	r.put("A", "second")
	r.mqsc("ALTER QL(A) PUT(DISABLED)")
	available := func(n int64) func() bool { return func() bool { return r.queue("A").Available == n } }
	for _, line := range []string{"POST /api/v1/queues/A/leases?lease=1h", "DELETE " + ibmQueue(1, "A/message")} {
		r.raw(head(line))
		testkit.Eventually(r.t, "it has been taken", available(1))
		testkit.Eventually(r.t, "it is back", available(2))
		r.do(200, "GET queues/A/messages?limit=1&maxBody=0", "").has(`"id":"first"`)
	}
}

func TestAStopAnswersThoseWhoWait(t *testing.T) {
	r := start(t)
	r.mqsc("DEFINE QL(A)")
	waiting := r.raw(head("POST /api/v1/queues/A/leases?wait=1m"))
	testkit.Eventually(r.t, "it waits", func() bool { return r.queue("A").Getters == 1 })
	if err := r.m.Close(t.Context()); err != nil {
		t.Fatal(err)
	}
	Stop(r.server)
	r.wantAnswer(waiting, 503, "QM1")
	r.wantClosed(waiting)
}
