// Package rest is the queue manager's HTTP port: IBM's REST API, our own
// /api/v1, the console and the health checks. See docs/reference/rest.md.
//
// It finds out who is calling, and leaves what they may do to the engine and admin.
package rest

import (
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"sync"
	"sync/atomic"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/frontend/control"
	"github.com/keelq/keelq/internal/frontend/metrics"
	"github.com/keelq/keelq/internal/frontend/tunnel"
	"github.com/keelq/keelq/internal/ops/admin"
)

// Options connect the routes to the process.
type Options struct {
	Version string
	// Health must answer at once, in every state.
	Health func() Health
	// Manager fails while the queue manager is starting.
	Manager func() (*engine.Manager, error)
	// Commands serves a tunnel of keelq --url until it ends.
	Commands func(*tunnel.Stream, control.Gate)
	// Limits, if zero, are DefaultLimits.
	Limits Limits
}

type server struct {
	Options
	router      router
	leases      leases
	latest      atomic.Pointer[companions]
	connections atomic.Int64
	receiving   atomic.Int64 // bytes of the bodies of requests not yet answered
}

// companions are shared by all requests to one Manager. A member of a group has one after another.
type companions struct {
	manager *engine.Manager
	admin   *admin.Admin            // it bounds reads of a stalled disk
	scraper func() *metrics.Scraper // made on the first scrape
}

func (s *server) companionsOf(m *engine.Manager) *companions {
	for {
		old := s.latest.Load()
		if old != nil && old.manager == m {
			return old
		}
		scraper := sync.OnceValue(func() *metrics.Scraper { return metrics.NewScraper(m, s.Version) })
		s.latest.CompareAndSwap(old, &companions{m, admin.New(m), scraper})
	}
}

// New returns the server, ready for Serve on a plain or a TLS listener.
func New(o Options) *http.Server {
	if o.Limits == (Limits{}) {
		o.Limits = DefaultLimits
	}
	s := &server{Options: o, router: newRouter(Routes()), leases: leases{limit: o.Limits.Leases}}
	// With one request at a time on a connection, the limit on those bounds both.
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	return &http.Server{
		Handler:           s,
		Protocols:         &protocols,
		ReadHeaderTimeout: o.Limits.Timeout,
		ReadTimeout:       o.Limits.Timeout, // reading a body extends it
		WriteTimeout:      o.Limits.Timeout, // each write extends it
		IdleTimeout:       idleTimeout,
		MaxHeaderBytes:    maxHeaderBytes,
		ConnContext:       s.admit,
		ConnState: func(_ net.Conn, state http.ConnState) {
			if state == http.StateClosed || state == http.StateHijacked {
				s.connections.Add(-1)
			}
		},
		// Anyone who can reach the port could fill a log with failed handshakes.
		ErrorLog: log.New(io.Discard, "", 0),
	}
}

// Stop is for after the queue manager has closed. It lets the last answers go out,
// since a client must hear of what has been committed, and then ends all connections.
func Stop(s *http.Server) {
	ctx, cancel := context.WithTimeout(context.Background(), stopTimeout)
	defer cancel()
	if s.Shutdown(ctx) != nil {
		_ = s.Close()
	}
}

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	h := w.Header()
	h.Set("Cache-Control", "no-store")
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Referrer-Policy", "no-referrer")
	h.Set("Cross-Origin-Resource-Policy", "same-origin")
	h.Set("Content-Security-Policy", "default-src 'none'; frame-ancestors 'none'; sandbox")

	c := &call{server: s, w: &pacedWriter{ResponseWriter: w, limits: &s.Limits}, r: r}
	defer c.finish()
	if err := c.dispatch(); err != nil {
		c.fail(err)
	}
}

func (c *call) dispatch() error {
	route, err := c.router.find(c.w, c.r)
	if err != nil {
		return err
	}
	if err := c.noRoom(); err != nil {
		// A supervisor must not take a busy process for a dead one.
		if c.w.Header().Set("Connection", "close"); !route.Public {
			return err
		}
	}
	if !route.Public {
		c.settles = route.settles
		if err := c.admitCaller(); err != nil {
			if route.unopened != nil && reason.Of(err) == reason.QMgrNotAvailable && route.unopened(c) {
				return nil
			}
			return err
		}
	}
	if err := c.parseQuery(route); err != nil {
		return err
	}
	return route.serve(c)
}
