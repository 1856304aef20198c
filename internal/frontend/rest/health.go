package rest

import (
	"net/http"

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

	// These are for a member of a group.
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

// /healthz never fails, so that a supervisor does not kill a long restart.
func healthRoutes() []Route {
	return []Route{
		{Method: "GET", Pattern: "/healthz", Public: true, serve: func(c *call) error { return c.json(http.StatusOK, c.Health()) }},
		{Method: "GET", Pattern: "/readyz", Public: true, serve: func(c *call) error {
			h := c.Health()
			if !h.Ready {
				return c.json(http.StatusServiceUnavailable, h)
			}
			return c.json(http.StatusOK, h)
		}},
	}
}
