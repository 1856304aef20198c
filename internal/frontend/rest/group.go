package rest

import (
	"net/http"

	"github.com/keelq/keelq/internal/frontend/metrics"
	"github.com/keelq/keelq/internal/model/roster"
)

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
	g, err := c.admin().Group()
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
