package control

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/base/stats"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/ops/admin"
	"github.com/keelq/keelq/internal/ops/messaging"
)

// QueueStatsParams choose statistics.
type QueueStatsParams struct {
	// Names may end in *. None stands for all.
	Names []string `json:"names,omitempty"`
	// Since, if not 0, leaves out the intervals that ended longer ago.
	Since time.Duration `json:"since,omitempty"`
}

func (p *QueueStatsParams) wants(name string) bool {
	return len(p.Names) == 0 || slices.ContainsFunc(p.Names, func(pattern string) bool { return admin.MatchName(pattern, name) })
}

// QueueStats gives the intervals that are on the statistics queue, which it leaves there, and the
// one that is under way. They are by queue, oldest first.
var QueueStats = defineOpen("queue stats", func(c *call, m *engine.Manager, p QueueStatsParams) ([]stats.QueueInterval, error) {
	if err := c.checkNames(p.Names); err != nil {
		return nil, err
	}
	if _, err := c.session(); err != nil { // which a replica refuses
		return nil, err
	}
	found, collecting := []stats.QueueInterval{}, false
	for _, q := range c.admin(m).Visible().Queues() {
		if !q.Hidden && p.wants(q.Name) {
			if collecting = collecting || q.HasStatistics; q.Statistics != nil {
				found = append(found, *q.Statistics)
			}
		}
	}
	if m.Object(object.QLocal, object.StatisticsQueue) != nil {
		ended, err := c.browseStatistics(&p)
		if err != nil {
			return nil, err
		}
		found = append(ended, found...)
	}
	if len(found) == 0 && !collecting {
		if _, err := c.chooseQueues(m, p.Names); err != nil {
			return nil, err
		}
		return nil, reason.NoMessage.Errorf("no statistics are collected for those queues; switch them on with ALTER QMGR STATQ(ON), or ALTER QLOCAL(name) STATQ(ON)")
	}
	slices.SortStableFunc(found, func(a, b stats.QueueInterval) int {
		return cmp.Or(cmp.Compare(a.Queue, b.Queue), cmp.Compare(a.Type, b.Type), a.Start.Compare(b.Start))
	})
	// The one that was under way may have ended before the browse.
	return slices.CompactFunc(found, func(a, b stats.QueueInterval) bool {
		return a.Queue == b.Queue && a.Type == b.Type && a.Start.Equal(b.Start) && a.End.IsZero() != b.End.IsZero()
	}), nil
})

func (c *call) browseStatistics(p *QueueStatsParams) ([]stats.QueueInterval, error) {
	from, err := c.open(messaging.Source{Queue: object.StatisticsQueue, Whole: true}, true)
	if err != nil {
		return nil, err
	}
	defer from.Close()
	found := []stats.QueueInterval{}
	for c.ctx.Err() == nil {
		d, msg, err := from.Next()
		if d == nil {
			return found, err
		}
		var event stats.QueueEvent
		if fields, err := msg.Fields(); err != nil || json.Unmarshal(fields.Body, &event) != nil {
			continue // somebody else's
		}
		for _, i := range event.Data.Queues {
			if p.wants(i.Queue) && (p.Since == 0 || time.Since(i.End) <= p.Since) {
				found = append(found, i)
			}
		}
	}
	return nil, context.Cause(c.ctx)
}
