package rest

import (
	"time"

	"github.com/keelq/keelq/internal/ops/history"
)

func trace(c *call) error {
	q := history.Query{MessageID: c.query.Get("messageId"), CorrelationID: c.query.Get("correlationId")}
	if since := c.query.Get("since"); since != "" {
		var err error
		if q.Since, err = time.Parse(time.RFC3339, since); err != nil {
			return badRequest("since is %.40q; write a time such as 2030-01-31T09:00:00Z", since)
		}
	}
	return c.result(c.admin().History().Trace(c.ctx(), q, nil))
}
