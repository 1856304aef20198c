package rest

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/ops/admin"
	"github.com/keelq/keelq/internal/storage/vfs"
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

	Position       logPosition `json:"position"`
	Checkpoint     logPosition `json:"checkpoint"`
	CheckpointTime time.Time   `json:"checkpointTime,omitzero"`
	Holders        []logHolder `json:"holders"`
	// Extents are in the order of writing. Runs of them keep this short however
	// long a linear log grows.
	Extents []extentRun `json:"extents"`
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

// extentRun is extents that follow each other and are kept for one reason.
type extentRun struct {
	First  uint64 `json:"first"` // 0 for those that await reuse, whose numbers mean nothing
	Count  int    `json:"count"`
	Why    string `json:"why"`
	Holder string `json:"holder,omitempty"`
}

func showLog(c *call) error {
	if err := c.admin().Allow(admin.OpStatus); err != nil {
		return err
	}
	return c.json(http.StatusOK, pictureOf(c.manager.StatusFor(c.admin().Sees), c.manager.LogStatus()))
}

func pictureOf(s engine.Status, log engine.LogStatus) logPicture {
	p := logPicture{
		Type: log.Type, InUse: log.InUse, Utilization: log.Utilization,
		ExtentBytes: int64(s.Config.LogFilePages) * vfs.PageSize, Primaries: s.Config.LogPrimaryFiles, Secondaries: s.Config.LogSecondaryFiles,
		Position: positionOf(s.Log.End), CheckpointTime: s.LastCheckpoint, Holders: []logHolder{},
	}
	if active := s.Log.Active; active.Extents > 0 {
		p.ExtentBytes = active.Bytes / int64(active.Extents) // which is right for a syncpoint log too
	}
	for _, h := range s.Log.Holds {
		if h.Kind == wal.Restart {
			p.Checkpoint = positionOf(h.From)
		}
		p.Holders = append(p.Holders, logHolder{h.Kind.String(), h.Name, positionOf(h.From)})
	}
	for n := s.Log.Oldest; n <= s.Log.Current; n++ {
		p.add(whyKept(&s.Log, n))
	}
	p.add(extentRun{First: s.Log.Current + 1, Count: s.Log.Ready.Extents, Why: "ready"})
	p.add(extentRun{Count: s.Log.Reusable.Extents, Why: "reusable"})
	return p
}

func (p *logPicture) add(run extentRun) {
	if last := len(p.Extents) - 1; last >= 0 && p.Extents[last].Why == run.Why && p.Extents[last].Holder == run.Holder {
		p.Extents[last].Count += run.Count
	} else if run.Count > 0 {
		p.Extents = append(p.Extents, run)
	}
}

// whyKept names the most pressing of an extent's holders, and of those the oldest.
func whyKept(log *wal.Status, n uint64) extentRun {
	var chosen *wal.Hold
	for i, h := range log.Holds {
		if h.From.Extent() <= n && (chosen == nil || h.Kind < chosen.Kind) {
			chosen = &log.Holds[i]
		}
	}
	run := extentRun{First: n, Count: 1, Why: "unneeded"}
	if chosen != nil {
		run.Why, run.Holder = chosen.Kind.String(), chosen.Name
	} else if log.AwaitingArchive.Extents > 0 && n >= log.OldestUnarchived {
		run.Why = "unarchived"
	}
	return run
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
	// They are for whoever may list connections.
	if _, err := c.admin().Connections(admin.Query{Attrs: []string{}}); err != nil || c.malformed != nil {
		return cmp.Or(err, c.malformed)
	}
	all := []transaction{}
	for _, conn := range c.manager.Connections() {
		for _, tx := range conn.Transactions {
			all = append(all, transaction{fmt.Sprintf("%016X", conn.ID), conn.Application, conn.User, conn.Address, tx.Started.UTC(), tx.Messages, tx.LogExtent})
		}
	}
	slices.SortFunc(all, func(a, b transaction) int { return a.Started.Compare(b.Started) })
	return c.json(http.StatusOK, map[string]any{"items": all[:min(len(all), limit)], "total": len(all)})
}
