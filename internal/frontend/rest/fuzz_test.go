package rest

import (
	"context"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"
)

// FuzzRequest sends any query and body to any route, and wants no server error.
func FuzzRequest(f *testing.F) {
	lines := privateRoutes()
	seed := func(suffix, query, body string) {
		f.Add(uint8(slices.IndexFunc(lines, func(line string) bool { return strings.HasSuffix(line, suffix) })), query, body)
	}
	seed("/messages", "priority=3&property=a%3Db&ttl=1s", "body")
	seed("/batch", "", `{"puts":[{"queue":"QM1","message":{"body":"x","properties":{"n":{"int":1}}}}],"acks":[]}`)
	seed("/queues", "where=CURDEPTH+GT+0&sort=-MSGAGE&after=eyJyIjoiQSJ9", "")
	seed("/move", "", `{"to":"B","selector":"a = 1","count":1}`)
	seed("/mqsc", "", `{"type":"runCommandJSON","command":"display","qualifier":"qlocal","name":"*","parameters":{"where":"a EQ b"}}`)
	f.Fuzz(func(t *testing.T, route uint8, query, body string) {
		r := start(t, func(s *settings) { s.AutoCreateQueues, s.LogFilePages = true, 64 })
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		request, w := r.request(ctx, lines[int(route)%len(lines)], body), httptest.NewRecorder()
		request.URL.RawQuery, request.RemoteAddr = query, "127.0.0.1:1"
		if r.server.Handler.ServeHTTP(w, request); w.Code == 500 && ctx.Err() == nil {
			t.Errorf("%s %s: %s", request.Method, request.URL, w.Body)
		}
	})
}

func TestAnEmptyRequestIsNeverAServerError(t *testing.T) {
	r := start(t, func(s *settings) { s.Network = &ports{} })
	for _, line := range privateRoutes() {
		request, w := r.request(t.Context(), line, ""), httptest.NewRecorder()
		request.RemoteAddr = "127.0.0.1:1"
		if r.server.Handler.ServeHTTP(w, request); w.Code >= 500 {
			t.Errorf("%s: %d %s", line, w.Code, w.Body)
		}
	}
	r.do(400, "GET config?type=nonsense", "")
}
