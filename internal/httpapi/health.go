package httpapi

import "net/http"

// Health is the body of /healthz and /readyz.
type Health struct {
	QMgr  string `json:"qmgr"`
	State string `json:"state"`
	// Ready is true only while the queue manager takes connections and messages.
	Ready bool `json:"ready"`
	// Restart is set while it is starting.
	Restart *Restart `json:"restart,omitempty"`
}

// Restart is how far a restart has come.
type Restart struct {
	Phase   string `json:"phase"`
	Records int    `json:"records"`
	Bytes   int64  `json:"bytes"`
	Extent  string `json:"extent,omitempty"`
}

// /healthz never fails, so that a supervisor does not kill a long restart.
func addHealthRoutes(mux *http.ServeMux, health func() Health) {
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		writeJSON(w, http.StatusOK, health())
	})
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		h, status := health(), http.StatusOK
		if !h.Ready {
			status = http.StatusServiceUnavailable
		}
		writeJSON(w, status, h)
	})
}
