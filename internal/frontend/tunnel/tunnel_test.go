package tunnel

import (
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gorilla/websocket"

	"github.com/keelq/keelq/internal/testkit"
)

const secret = "s3cret"

func target(t *testing.T, serve http.HandlerFunc) Target {
	server := httptest.NewServer(serve)
	t.Cleanup(server.Close)
	u, _, err := ParseURL(server.URL)
	testkit.Check(t, err)
	return Target{URL: u, User: "ada", Password: secret}
}

func TestAURLNeverGivesAwayItsPassword(t *testing.T) {
	for text, want := range map[string]string{
		"https://ada:s3cret@host:9443/": "https://host:9443", "HTTP://ada:s3cret@x@[::1]/mq//": "http://[::1]/mq",
		"https://ada:s3cret/x@host": "", "https://ada:1/s3cret@host": "", "https://ada:1?s3cret@host": "", "https://ada:1#s3cret@host": "",
		"https://ada:s3cret%@host": "", "ada:s3cret@host": "", "amqp://ada:s3cret@host": "", "https://ada:s3cret@": "", "": "",
	} {
		if u, _, err := ParseURL(text); err == nil && u.String() != want || err != nil && (want != "" || strings.Contains(err.Error(), secret)) {
			t.Errorf("%q gives %v, %v", text, u, err)
		}
	}
}

func TestAnswersThatOpenNoTunnel(t *testing.T) {
	elsewhere := target(t, func(http.ResponseWriter, *http.Request) { t.Error("a redirect was followed") })
	for want, serve := range map[string]http.HandlerFunc{
		"never follows a redirect": func(w http.ResponseWriter, r *http.Request) {
			http.Redirect(w, r, elsewhere.URL.String()+Path, http.StatusTemporaryRedirect)
		},
		"200 OK, and not as keelq does":        func(http.ResponseWriter, *http.Request) {},
		"404 Not Found, and not as keelq does": http.NotFound,
		"behind that proxy":                    func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) },
		"401 Unauthorized, and not as keelq does": func(w http.ResponseWriter, _ *http.Request) {
			http.Error(w, `{"error":{"message":"`+secret+`"}}`, http.StatusUnauthorized)
		},
		"too old": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Security-Policy", "default-src 'none'; frame-ancestors 'none'; sandbox")
			http.Error(w, `{"error":{"message":"there is nothing at that path"}}`, http.StatusNotFound)
		},
	} {
		if _, err := Dial(t.Context(), target(t, serve)); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), secret) {
			t.Errorf("want %q: %v", want, err)
		}
	}
}

func TestATokenIsSentOnlyWithoutAUser(t *testing.T) {
	sent := make(chan string, 1)
	to := target(t, func(_ http.ResponseWriter, r *http.Request) { sent <- r.Header.Get("Authorization") })
	for user, want := range map[string]string{"": "Bearer abc", "ada": "Basic YWRhOnMzY3JldA=="} {
		to.User, to.Token = user, "abc"
		if _, err := Dial(t.Context(), to); err == nil || <-sent != want {
			t.Errorf("user %q did not send %q: %v", user, want, err)
		}
	}
}

func TestAServerThatNeverAnswers(t *testing.T) {
	u, _, _ := ParseURL("http://" + testkit.Listen(t).Addr().String())
	_, err := Dial(t.Context(), Target{URL: u, Patience: 30 * time.Millisecond})
	testkit.WantError(t, err, "has not answered")
}

// oneConn is a listener for one end of a pipe.
type oneConn struct {
	net.Listener
	conn net.Conn
}

func (l *oneConn) Close() error { return nil }

func (l *oneConn) Accept() (conn net.Conn, err error) {
	if conn, l.conn = l.conn, nil; conn == nil {
		err = net.ErrClosed
	}
	return conn, err
}

// pipe returns a server's stream, and the bare connection of its client.
func pipe() (*Stream, *websocket.Conn) {
	near, far := net.Pipe()
	accepted := make(chan *Stream, 1)
	accept := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { accepted <- testkit.Must(Accept(w, r)) })
	go func() { _ = http.Serve(&oneConn{conn: far}, accept) }()
	dialer := websocket.Dialer{NetDial: func(string, string) (net.Conn, error) { return near, nil }}
	ws, answer, err := dialer.Dial("ws://pipe", nil)
	testkit.Must(answer, err).Body.Close()
	return <-accepted, ws
}

func TestALongWaitIsToldFromAHang(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, ws := pipe()
		client := newStream(ws, defaultPatience, false)
		time.AfterFunc(time.Hour, func() { _, _ = server.Write([]byte("late")) })
		go func(server *Stream) { _, _ = io.Copy(io.Discard, server); server.Close() }(server)
		_, err := io.ReadFull(client, make([]byte, 4))
		testkit.Check(t, errors.Join(err, client.Close()))

		server, ws = pipe()
		if _, err := server.Read(make([]byte, 1)); !errors.Is(err, ErrSilent) {
			t.Errorf("a read from a client that has hung: %v", err)
		}
		server.Close()
		ws.Close()

		server, ws = pipe()
		if _, err := server.Write([]byte("unread")); !os.IsTimeout(err) {
			t.Errorf("a write to a client that has hung: %v", err)
		}
		server.Close()
		ws.Close()
	})
}
