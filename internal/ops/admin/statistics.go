package admin

import (
	"context"
	"time"

	"github.com/keelq/keelq/internal/base/stats"
	"github.com/keelq/keelq/internal/model/auth"
	"github.com/keelq/keelq/internal/model/object"
)

// WriteStatistics ends the statistics interval, and returns once its messages are on their queue.
func (a *Admin) WriteStatistics(ctx context.Context) error {
	return a.audited(auth.OnQMgr(auth.Change), "RESET QMGR TYPE(STATISTICS)", func() error { return a.m.WriteStatistics(ctx) })
}

var resetColumns = columns[*stats.QueueReset]{
	numberColumn("RESETINT", "Seconds since the last reset", func(r *stats.QueueReset) int64 { return int64(r.Since / time.Second) }),
	numberColumn("HIQDEPTH", "The greatest depth since then", func(r *stats.QueueReset) int64 { return r.HighDepth }),
	numberColumn("MSGSIN", "Committed puts since then", func(r *stats.QueueReset) uint64 { return r.Puts }),
	numberColumn("MSGSOUT", "Committed gets since then", func(r *stats.QueueReset) uint64 { return r.Gets }),
}

// ResetQueueStatistics reports and resets the counts of the local queues with that exact or
// generic name. If the client may see one that it may not change, none is reset.
func (a *Admin) ResetQueueStatistics(name string) ([]Object, error) {
	return a.list(Query{Name: name}, resetColumns.fields(), operationNeeds[OpConnect], func(l *listing) error {
		defs, err := a.visible(l.Name, object.QLocal)
		if err != nil || len(defs) == 0 {
			return err
		}
		for _, def := range defs {
			if err := a.require(objectNeed(auth.Change, def)); err != nil {
				return err
			}
		}
		for _, def := range defs {
			if r, err := a.m.ResetQueueStatistics(def.ID); err != nil {
				return err
			} else if r != nil {
				l.add(Object{Type: "QSTATS", Name: def.Name}, resetColumns.of(r))
			}
		}
		a.Record("RESET QSTATS('" + name + "')")
		return nil
	})
}
