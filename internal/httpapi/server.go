// Package httpapi is the queue manager's HTTP port.
package httpapi

import (
	"encoding/json"
	"net/http"
	"time"
)

// These bound what a slow or idle client can hold.
const (
	headerTimeout  = 10 * time.Second
	requestTimeout = 30 * time.Second
	idleTimeout    = 2 * time.Minute
	maxHeaderBytes = 64 << 10
)

// Options connect the routes to the process.
type Options struct {
	// Health must answer at once, in every state.
	Health func() Health
}

// New returns the server, ready for Serve.
func New(o Options) *http.Server {
	mux := http.NewServeMux()
	addHealthRoutes(mux, o.Health)
	return &http.Server{
		Handler:           mux,
		ReadHeaderTimeout: headerTimeout,
		ReadTimeout:       requestTimeout,
		WriteTimeout:      requestTimeout,
		IdleTimeout:       idleTimeout,
		MaxHeaderBytes:    maxHeaderBytes,
	}
}

func writeJSON(w http.ResponseWriter, status int, v any) {
	h := w.Header()
	h.Set("Content-Type", "application/json")
	h.Set("Cache-Control", "no-store")
	h.Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(v) // fails only if the client has gone
}
