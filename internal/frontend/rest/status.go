package rest

import (
	"net/http"

	"github.com/keelq/keelq/internal/ops/admin"
)

func statusRoutes() []Route {
	return []Route{
		{Method: "GET", Pattern: "/api/v1/whoami", serve: whoami},
		{Method: "GET", Pattern: "/api/v1/qmgr", parameters: "attributes", serve: func(c *call) error {
			c.r.SetPathValue("name", c.manager.Name())
			return c.one("status for", (*admin.Admin).QMgrStatus)
		}},
		{Method: "GET", Pattern: "/api/v1/queues", parameters: listParameters, serve: pagedByDepth((*admin.Admin).QueueStatus)},
		{Method: "GET", Pattern: "/api/v1/queues/{name}", parameters: "attributes",
			serve: func(c *call) error { return c.one("local queue", (*admin.Admin).QueueStatus) }},
		{Method: "GET", Pattern: "/api/v1/subscriptions", parameters: listParameters, serve: pagedByDepth((*admin.Admin).SubStatus)},
		{Method: "GET", Pattern: "/api/v1/connections", parameters: listParameters, serve: paged((*admin.Admin).Connections)},
		{Method: "GET", Pattern: "/api/v1/connection-handles", parameters: listParameters, serve: paged((*admin.Admin).ConnHandles)},
		{Method: "GET", Pattern: "/api/v1/queue-handles", parameters: listParameters, serve: paged((*admin.Admin).QueueHandles)},
		{Method: "GET", Pattern: "/api/v1/listeners", parameters: listParameters, serve: paged((*admin.Admin).ListenerStatus)},
		{Method: "GET", Pattern: "/api/v1/transactions", parameters: "limit", serve: listTransactions},
		{Method: "GET", Pattern: "/api/v1/log", serve: withStatus(showLog)},
	}
}

func whoami(c *call) error {
	return c.json(http.StatusOK, map[string]string{"qmgr": c.manager.Name(), "user": c.client.User, "version": c.Version})
}
