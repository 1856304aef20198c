package rest

import (
	"net/http"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/base/stats"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/ops/advice"
	"github.com/keelq/keelq/internal/ops/status"
)

func observeRoutes() []Route {
	return []Route{
		{Method: "GET", Pattern: "/metrics", serve: withStatus(scrape), unopened: (*call).scrapeRole},
		{Method: "GET", Pattern: "/api/v1/group", serve: showGroup},
		{Method: "GET", Pattern: "/api/v1/statistics", parameters: "queue", serve: withStatus(showStatistics)},
		{Method: "GET", Pattern: "/api/v1/doctor", serve: withStatus(func(c *call, view status.View) error {
			return c.json(http.StatusOK, advice.Diagnose(c.ctx(), view))
		})},
	}
}

func withStatus(serve func(*call, status.View) error) func(*call) error {
	return func(c *call) error {
		view, err := c.admin().Status()
		if err != nil {
			return err
		}
		return serve(c, view)
	}
}

func scrape(c *call, view status.View) error {
	c.companionsOf(c.manager).scraper().Serve(c.w, c.r, view)
	return nil
}

func showStatistics(c *call, view status.View) error {
	name := c.query.Get("queue")
	if name == "" {
		return c.json(http.StatusOK, view.Statistics())
	}
	if err := c.admin().AllowDisplay(object.QLocal, name); err != nil {
		return err
	}
	if def := c.manager.Object(object.QLocal, name); def != nil {
		if q, ok := view.Queue(def.ID); ok {
			return c.json(http.StatusOK, stats.QueueReport{Queue: name, MessageBytes: q.Sizes.Distribution(), PeakBytes: q.PeakBytes})
		}
	}
	return reason.UnknownObject.Errorf("there is no local queue %.255q; /api/v1/queues lists them", name)
}
