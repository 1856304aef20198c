package rest

import (
	"cmp"
	"fmt"
	"net/http"
	"time"

	"github.com/keelq/keelq/internal/ops/status"
	"github.com/keelq/keelq/internal/storage/wal"
)

// logPicture says why each file of the log is kept.
type logPicture struct {
	Type        string `json:"type"`
	ExtentBytes int64  `json:"extentBytes"`
	Primaries   int    `json:"primaries"`
	Secondaries int    `json:"secondaries"`
	InUse       int    `json:"inUse"`
	Utilization int    `json:"utilization"`

	Position       logPosition      `json:"position"`
	Checkpoint     logPosition      `json:"checkpoint"`
	CheckpointTime time.Time        `json:"checkpointTime,omitzero"`
	Holders        []logHolder      `json:"holders"`
	Extents        []status.Extents `json:"extents"`
}

type logPosition struct {
	Extent uint64 `json:"extent"`
	Offset int64  `json:"offset"`
}

func positionOf(p wal.Pos) logPosition { return logPosition{p.Extent(), p.Offset()} }

type logHolder struct {
	Kind string      `json:"kind"`
	Name string      `json:"name"`
	From logPosition `json:"from"`
}

func showLog(c *call, view status.View) error {
	q := view.QMgr()
	l := &q.Log
	p := logPicture{
		Type: l.Type, InUse: l.InUsePercent, Utilization: q.LogUtilization, ExtentBytes: l.ExtentBytes, Primaries: l.Primaries, Secondaries: l.Secondaries,
		Position: positionOf(l.Files.End), CheckpointTime: q.LastCheckpoint, Holders: []logHolder{}, Extents: l.Extents(),
	}
	for _, h := range l.Files.Holds {
		if h.Kind == wal.Restart {
			p.Checkpoint = positionOf(h.From)
		}
		p.Holders = append(p.Holders, logHolder{h.Kind.String(), h.Name, positionOf(h.From)})
	}
	return c.json(http.StatusOK, p)
}

// transaction is an open one, with its connection.
type transaction struct {
	Connection  string    `json:"connection"`
	Application string    `json:"application"`
	User        string    `json:"user"`
	Address     string    `json:"address"`
	Started     time.Time `json:"started"`
	Messages    int       `json:"messages"`
	LogExtent   string    `json:"logExtent,omitempty"`
}

// listTransactions gives the oldest, since those are the ones that matter.
func listTransactions(c *call) error {
	limit := int(c.number("limit", defaultPage, 1, maxPage))
	all, err := c.admin().Reports().Transactions()
	if err := cmp.Or(err, c.malformed); err != nil {
		return err
	}
	items := []transaction{}
	for _, tx := range all[:min(len(all), limit)] {
		items = append(items, transaction{fmt.Sprintf("%016X", tx.Connection), tx.Application, tx.User, tx.Address, tx.Started.UTC(), tx.Messages, tx.LogExtent})
	}
	return c.json(http.StatusOK, map[string]any{"items": items, "total": len(all)})
}
