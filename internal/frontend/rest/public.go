package rest

import (
	"cmp"
	_ "embed"
	"net/http"

	"github.com/keelq/keelq/internal/frontend/console"
	"github.com/keelq/keelq/internal/model/roster"
	"github.com/keelq/keelq/internal/ops/status"
)

// Health is the body of /healthz and /readyz.
type Health struct {
	QMgr  string `json:"qmgr"`
	State string `json:"state"`
	// Ready is true only while the queue manager takes connections and messages.
	Ready bool `json:"ready"`
	// Restart is set while it is starting.
	Restart *status.Restart `json:"restart,omitempty"`

	// These are for a member of a group. A site that serves nobody has its own Role.
	Node   string        `json:"node,omitempty"`
	Role   roster.Role   `json:"role,omitempty"`
	Active *ActiveMember `json:"active,omitempty"`
}

// ActiveMember is where a group's clients should go.
type ActiveMember struct {
	Name string `json:"name"`
	AMQP string `json:"amqp,omitempty"`
	HTTP string `json:"http,omitempty"`
}

func showReadiness(c *call) error {
	h := c.Health()
	if !h.Ready {
		return c.json(http.StatusServiceUnavailable, h)
	}
	return c.json(http.StatusOK, h)
}

//go:embed openapi.json
var openAPI []byte

func serveOpenAPI(c *call) error {
	return c.ok(response{contentType: "application/json", body: openAPI}, nil)
}

func serveConsole(c *call) error {
	content, contentType, found := console.File(cmp.Or(c.name(), console.Page))
	if !found {
		return refuse(http.StatusNotFound, "the console has no file %.100q; it starts at /", c.name())
	}
	c.w.Header().Set("Content-Security-Policy", console.Policy)
	return c.ok(response{contentType: contentType, body: content}, nil)
}
