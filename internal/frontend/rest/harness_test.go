package rest

import (
	"context"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

// rig is a queue manager on a simulated disk, behind a real port.
type rig struct {
	t       *testing.T
	m       *engine.Manager
	server  *http.Server
	client  *http.Client
	address string
	base    string
	// login is "user:password", or empty.
	login string
	log   *testkit.ErrorLog
}

type settings struct {
	*engine.Config
	Limits
	listen func(net.Listener) net.Listener
}

func start(t *testing.T, tune ...func(*settings)) *rig {
	t.Helper()
	s := settings{Limits: DefaultLimits}
	qm := enginetest.Open(t, func(c *engine.Config) {
		s.Config, c.LogFilePages = c, 256
		for _, change := range tune {
			change(&s)
		}
	})
	m, l := qm.Manager, testkit.Listen(t)
	r := &rig{t: t, m: m, log: &qm.ErrorLog, address: l.Addr().String(), base: "http://" + l.Addr().String(), client: &http.Client{Transport: &http.Transport{}}}
	if s.listen != nil {
		l = s.listen(l)
	}
	r.server = New(Options{
		Version: "test", Limits: s.Limits,
		Health:  func() Health { return Health{QMgr: "QM1", State: "running", Ready: true} },
		Manager: func() (*engine.Manager, error) { return m, nil },
	})
	go r.server.Serve(l) //nolint:errcheck // it ends with the test
	t.Cleanup(func() {
		r.client.CloseIdleConnections()
		r.server.Close()
	})
	return r
}

func (r *rig) as(login string) *rig {
	other := *r
	other.login = login
	return &other
}

type answer struct {
	t      *testing.T
	status int
	header http.Header
	body   string
}

// request takes "METHOD /path". A path that is not absolute is under /api/v1/. A
// header is "Name: value", or only "Name:" to leave out one of the defaults.
func (r *rig) request(ctx context.Context, line, body string, headers ...string) *http.Request {
	method, path, _ := strings.Cut(line, " ")
	if !strings.HasPrefix(path, "/") {
		path = "/api/v1/" + path
	}
	req, err := http.NewRequestWithContext(ctx, method, r.base+path, strings.NewReader(body))
	testkit.Check(r.t, err)
	req.Header.Set(ibmCSRFHeader, "")
	req.Header.Set("Content-Type", "text/plain")
	if user, password, ok := strings.Cut(r.login, ":"); ok {
		req.SetBasicAuth(user, password)
	}
	for _, header := range headers {
		switch name, value, _ := strings.Cut(header, ":"); {
		case name == "Host":
			req.Host = strings.TrimSpace(value)
		case value == "":
			req.Header.Del(name)
		default:
			req.Header.Set(name, strings.TrimSpace(value))
		}
	}
	return req
}

// do checks the status, and holds the answer against the OpenAPI document.
func (r *rig) do(status int, line, body string, headers ...string) answer {
	r.t.Helper()
	req := r.request(r.t.Context(), line, body, headers...)
	response, err := r.client.Do(req)
	if err != nil {
		r.t.Fatalf("%s: %v", line, err)
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	a := answer{r.t, response.StatusCode, response.Header, string(text)}
	if err != nil || a.status != status {
		r.t.Fatalf("%s: status %d, want %d: %.500s %v", line, a.status, status, a.body, err)
	}
	if err := conforms(req, body, a); err != nil {
		r.t.Errorf("%s departs from openapi.json: %v", line, err)
	}
	return a
}

func (a answer) has(parts ...string) answer {
	a.t.Helper()
	for _, part := range parts {
		if !strings.Contains(a.body, part) {
			a.t.Errorf("the answer lacks %s: %.800s", part, a.body)
		}
	}
	return a
}

func (a answer) is(body string) answer {
	a.t.Helper()
	if strings.TrimSuffix(a.body, "\n") != body {
		a.t.Errorf("the answer is %.800q, want %.800q", a.body, body)
	}
	return a
}

func (a answer) hasHeader(name, value string) answer {
	a.t.Helper()
	if got := a.header.Get(name); got != value {
		a.t.Errorf("%s is %q, want %q", name, got, value)
	}
	return a
}

func decoded[T any](a answer) (v T) {
	a.t.Helper()
	if err := json.Unmarshal([]byte(a.body), &v); err != nil {
		a.t.Fatal(err)
	}
	return v
}

func jsonOf(v any) string {
	b, _ := json.Marshal(v)
	return string(b)
}

func (r *rig) mqsc(script ...string) {
	r.t.Helper()
	a := r.do(200, "POST mqsc", jsonOf(map[string]string{"script": strings.Join(script, "\n")}))
	if strings.Count(a.body, `"outcome":"ok"`) != len(script) {
		r.t.Fatal(a.body)
	}
}

func (r *rig) queue(name string) engine.QueueStatus {
	status, _ := r.m.QueueStatus(r.m.Object(object.QLocal, name).ID)
	return status
}

func (r *rig) wantDepth(name string, depth, available int64) {
	r.t.Helper()
	if s := r.queue(name); s.Depth != depth || s.Available != available {
		r.t.Errorf("%s has %d messages, %d available; want %d, %d", name, s.Depth, s.Available, depth, available)
	}
}

// raw sends bytes that an HTTP client would not, and leaves the connection open.
func (r *rig) raw(text string) net.Conn {
	r.t.Helper()
	conn, err := net.Dial("tcp", r.address)
	if err == nil {
		r.t.Cleanup(func() { conn.Close() })
		_ = conn.SetDeadline(time.Now().Add(20 * time.Second))
		_, err = io.WriteString(conn, text)
	}
	testkit.Check(r.t, err)
	return conn
}

// head is the start of a raw request.
func head(line string, headers ...string) string {
	return strings.Join(append([]string{line + " HTTP/1.1", "Host: localhost", "Keelq-Csrf: x"}, headers...), "\r\n") + "\r\n\r\n"
}
