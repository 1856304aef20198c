package rest

import (
	"net/http"
	"sync"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/base/stats"
	"github.com/keelq/keelq/internal/frontend/metrics"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/ops/admin"
	"github.com/keelq/keelq/internal/ops/advice"
)

func observeRoutes() []Route {
	return []Route{
		{Method: "GET", Pattern: "/metrics", serve: withStatusRight(scrape), unopened: (*call).scrapeRole},
		{Method: "GET", Pattern: "/api/v1/group", serve: showGroup},
		{Method: "GET", Pattern: "/api/v1/statistics", parameters: "queue", serve: withStatusRight(showStatistics)},
		{Method: "GET", Pattern: "/api/v1/doctor", serve: withStatusRight(func(c *call) error {
			return c.json(http.StatusOK, advice.Diagnose(c.ctx(), c.manager, c.admin().Sees))
		})},
	}
}

func withStatusRight(serve func(*call) error) func(*call) error {
	return func(c *call) error {
		if err := c.admin().Allow(admin.OpStatus); err != nil {
			return err
		}
		return serve(c)
	}
}

// scraper is made on the first scrape, and remembers what the next need not read again.
type scraper struct {
	once sync.Once
	*metrics.Scraper
}

func scrape(c *call) error {
	s := &c.companionsOf(c.manager).scraper
	s.once.Do(func() { s.Scraper = metrics.NewScraper(c.manager, c.Version) })
	s.Serve(c.w, c.r, c.admin().Sees)
	return nil
}

func showStatistics(c *call) error {
	name := c.query.Get("queue")
	if name == "" {
		return c.json(http.StatusOK, c.manager.Statistics())
	}
	if err := c.admin().AllowDisplay(object.QLocal, name); err != nil {
		return err
	}
	if def := c.manager.Object(object.QLocal, name); def != nil {
		if q, ok := c.manager.SampleQueue(def.ID); ok {
			return c.json(http.StatusOK, stats.QueueReport{Queue: name, MessageBytes: q.Sizes.Distribution(), PeakBytes: q.PeakBytes})
		}
	}
	return reason.UnknownObject.Errorf("there is no local queue %.255q; /api/v1/queues lists them", name)
}
