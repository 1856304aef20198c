package rest

import (
	"net/http"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/base/stats"
	"github.com/keelq/keelq/internal/frontend/metrics"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/model/roster"
	"github.com/keelq/keelq/internal/ops/admin"
	"github.com/keelq/keelq/internal/ops/advice"
	"github.com/keelq/keelq/internal/ops/status"
)

func whoami(c *call) error {
	return c.json(http.StatusOK, map[string]string{"qmgr": c.manager.Name(), "user": c.client.User, "version": c.Version})
}

func showQMgr(c *call) error {
	return c.one("status for", c.manager.Name(), report(admin.Reports.QMgrStatus))
}

func showQueue(c *call) error {
	return c.one("local queue", c.name(), report(admin.Reports.QueueStatus))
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
	c.companionsOf(c.manager).scraper().Serve(c.w, c.r, view, metrics.Detail(c.query.Get("queues")))
	return nil
}

func diagnose(c *call, view status.View) error {
	return c.json(http.StatusOK, advice.Diagnose(c.ctx(), view))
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
			return c.json(http.StatusOK, stats.QueueReport{Queue: name, MessageBytes: q.Sizes.Distribution(), PeakBytes: q.PeakBytes, QueueTime: q.QueueTime, Statistics: q.Statistics})
		}
	}
	return reason.UnknownObject.Errorf("there is no local queue %.255q; /api/v1/queues lists them", name)
}

// groupView adds the judgements that each caller would otherwise make.
type groupView struct {
	*roster.Status
	Margin  int          `json:"margin"`
	Members []memberView `json:"members"`
}

type memberView struct {
	roster.MemberStatus
	Condition roster.Condition `json:"condition"`
}

func showGroup(c *call) error {
	g, err := c.admin().Reports().Group()
	if err != nil {
		return err
	}
	view := groupView{Status: g, Margin: g.Margin()}
	for _, m := range g.Members {
		view.Members = append(view.Members, memberView{m, g.Condition(m)})
	}
	return c.json(http.StatusOK, view)
}

// scrapeRole answers for a member that has no queue manager open, and so no users
// by which to check a login. It tells only what /readyz tells anyone.
func (c *call) scrapeRole() (answered bool) {
	h := c.Health()
	if h.Node != "" {
		metrics.RoleHandler(h.QMgr, h.Node, h.Role).ServeHTTP(c.w, c.r)
	}
	return h.Node != ""
}
