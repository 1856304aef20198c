package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/base/stats"
	"github.com/keelq/keelq/internal/frontend/control"
	"github.com/keelq/keelq/internal/model/roster"
)

type watchOptions struct {
	on       bool
	interval time.Duration
	count    int
}

func (o *watchOptions) addFlags(cmd *cobra.Command) {
	f := cmd.Flags()
	f.BoolVarP(&o.on, "watch", "w", false, "print a line of rates and log statistics for each interval, until Ctrl-C")
	f.Var(duration(&o.interval), "interval", "the time between lines of --watch (default 1s)")
	f.Var(number(&o.count, 1), "count", "end --watch after this many lines")
}

func (o watchOptions) asked() bool { return o != watchOptions{} }

// interval is the work between two reports. Its JSON is public.
type interval struct {
	Time                      time.Time        `json:"time"`
	Seconds                   float64          `json:"seconds"`
	PutsPerSecond             float64          `json:"putsPerSecond"`
	GetsPerSecond             float64          `json:"getsPerSecond"`
	LogLogicalBytesPerSecond  float64          `json:"logLogicalBytesPerSecond"`
	LogPhysicalBytesPerSecond float64          `json:"logPhysicalBytesPerSecond"`
	Gauges                    stats.Gauges     `json:"gauges"`
	Histograms                stats.Histograms `json:"histograms"`
	Group                     *roster.Status   `json:"group,omitempty"`
}

func between(from, to *stats.Report) *interval {
	seconds := max(to.Time.Sub(from.Time), time.Millisecond).Seconds()
	rate := func(now, was uint64) float64 { return float64(now-was) / seconds }
	c, was := &to.Counters, &from.Counters
	return &interval{
		Time: to.Time, Seconds: seconds, PutsPerSecond: rate(c.Puts, was.Puts), GetsPerSecond: rate(c.Gets, was.Gets),
		LogLogicalBytesPerSecond: rate(c.LogLogicalBytes, was.LogLogicalBytes), LogPhysicalBytesPerSecond: rate(c.LogPhysicalBytes, was.LogPhysicalBytes),
		Gauges: to.Gauges, Histograms: to.Histograms.Since(&from.Histograms),
	}
}

// watchColumn is under the group of the nearest column to its left that has one.
type watchColumn struct {
	group, name string
	width       int
	text        func(*interval) string
}

func quantiles(group string, of func(*stats.Histograms) stats.Distribution, scale float64, names ...string) (columns []watchColumn) {
	for _, name := range names {
		q := map[string]float64{"p50": 0.5, "p99": 0.99, "max": 1}[name]
		columns = append(columns, watchColumn{group, name, 5, func(i *interval) string {
			if d := of(&i.Histograms); d.Count > 0 {
				return compact(d.Quantile(q) * scale)
			}
			return "-"
		}})
		group = ""
	}
	return columns
}

func figure(group, name string, width int, of func(*interval) float64) []watchColumn {
	return []watchColumn{{group, name, width, func(i *interval) string { return compact(of(i)) }}}
}

// groupColumns show, on the active member, the lag of the member that is furthest behind.
var groupColumns = []watchColumn{
	{"group", "role", 7, func(i *interval) string { return fmt.Sprint(groupCells(i.Group)[1]) }},
	{"", "quorum", 6, func(i *interval) string { return fmt.Sprint(groupCells(i.Group)[2]) }},
	{"", "lag", 5, func(i *interval) string {
		if i.Group == nil || i.Group.Role == roster.Joining {
			return "-"
		}
		lag := i.Group.Self().Lag
		for _, m := range i.Group.Members {
			if i.Group.Role == roster.Active && m.Role != roster.Joining {
				lag = max(lag, m.Lag)
			}
		}
		return compact(float64(lag))
	}},
}

func watchColumns() []watchColumn {
	type h = stats.Histograms
	return slices.Concat(
		[]watchColumn{{" ", "time", 8, func(i *interval) string { return i.Time.Local().Format(time.TimeOnly) }}},
		figure("messages/s", "put", 5, func(i *interval) float64 { return i.PutsPerSecond }),
		figure("", "get", 5, func(i *interval) float64 { return i.GetsPerSecond }),
		quantiles("commit ms", func(h *h) stats.Distribution { return h.CommitSeconds }, 1000, "p50", "p99"),
		figure("log", "w/s", 5, func(i *interval) float64 { return float64(i.Histograms.LogWriteSeconds.Count) / i.Seconds }),
		quantiles("write ms", func(h *h) stats.Distribution { return h.LogWriteSeconds }, 1000, "p50", "p99", "max"),
		quantiles("KiB/write", func(h *h) stats.Distribution { return h.LogWriteBytes }, 1.0/1024, "p50", "p99"),
		quantiles("commits/w", func(h *h) stats.Distribution { return h.LogWriteCommits }, 1, "p50", "p99"),
		figure("log MiB/s", "logic", 5, func(i *interval) float64 { return i.LogLogicalBytesPerSecond / (1 << 20) }),
		figure("", "phys", 5, func(i *interval) float64 { return i.LogPhysicalBytesPerSecond / (1 << 20) }),
		figure("waits", "buf", 4, func(i *interval) float64 { return float64(i.Histograms.LogBufferWaitSeconds.Count) }),
		figure("", "room", 4, func(i *interval) float64 { return float64(i.Histograms.LogRoomWaitSeconds.Count) }),
		figure("log %", "use", 3, func(i *interval) float64 { return float64(i.Gauges.LogInUsePercent) }),
		figure("", "util", 4, func(i *interval) float64 { return float64(i.Gauges.LogUtilPercent) }),
		quantiles("ckpt", func(h *h) stats.Distribution { return h.CheckpointSeconds }, 1000, "max"),
		quantiles("image", func(h *h) stats.Distribution { return h.ImageSeconds }, 1000, "max"),
	)
}

// compact takes five characters at most.
func compact(n float64) string {
	switch {
	case n >= 9_999_500:
		return fmt.Sprintf("%.0fM", n/1e6)
	case n >= 99_999.5:
		return fmt.Sprintf("%.0fk", n/1e3)
	case n >= 10:
		return fmt.Sprintf("%.0f", n)
	}
	return strings.TrimSuffix(strings.TrimRight(strconv.FormatFloat(n, 'f', 2, 64), "0"), ".")
}

func watchHeader(columns []watchColumn) string {
	var groups, names string
	for i := 0; i < len(columns); {
		group, start := columns[i].group, len(names)
		for first := i; i < len(columns) && (i == first || columns[i].group == ""); i++ {
			names += fmt.Sprintf("%*s ", columns[i].width, columns[i].name)
		}
		groups += fmt.Sprintf("%*s ", len(names)-start-1, group)
	}
	return strings.TrimRight(groups, " ") + "\n" + strings.TrimRight(names, " ") + "\n"
}

func watchLine(columns []watchColumn, i *interval) string {
	cells := make([]string, len(columns))
	for n, c := range columns {
		cells[n] = fmt.Sprintf("%*s", c.width, c.text(i))
	}
	return strings.Join(cells, " ") + "\n"
}

// linesPerHeader keeps a header on a terminal's screen.
const linesPerHeader = 20

// sample gives no figures for a member that has no queue manager open.
func sample(c *control.Client) (stats.Report, *roster.Status, error) {
	p, err := control.Describe.Call(context.Background(), c, control.None{})
	if err != nil {
		return stats.Report{}, nil, err
	}
	r, err := control.GetStatistics.Call(context.Background(), c, control.None{})
	if p.Group != nil && !control.InDoubt(err) && reason.Of(err) == reason.QMgrNotAvailable {
		now := time.Now()
		r, err = stats.Report{QMgr: p.Name, Time: now, Started: now}, nil
	}
	return r, p.Group, err
}

// watchStatus begins, as iostat does, with a line for all the time since the start.
func watchStatus(a *app, o watchOptions) error {
	c, err := a.dial()
	if err != nil {
		return err
	}
	defer c.Close()
	ctx, columns := interruptible(), watchColumns()
	ticks := time.NewTicker(cmp.Or(o.interval, time.Second))
	defer ticks.Stop()
	var last stats.Report
	for line := 0; ; line++ {
		now, group, err := sample(c)
		if control.InDoubt(err) && !a.remote.asked {
			return fmt.Errorf("queue manager %s has stopped; start it, and watch again", cmp.Or(last.QMgr, a.qmgr))
		} else if err != nil {
			return err
		}
		// A member counts afresh each time that it loses the lead.
		if line == 0 || !now.Started.Equal(last.Started) {
			last = stats.Report{Time: now.Started}
		}
		if line == 0 && group != nil {
			columns = append(columns, groupColumns...)
		}
		i := between(&last, &now)
		switch i.Group = group; {
		case a.asJSON:
			err = json.NewEncoder(a.stdout).Encode(i)
		case line == 0 || line%linesPerHeader == 0 && isTerminal(a.stdout):
			_, err = fmt.Fprint(a.stdout, watchHeader(columns), watchLine(columns, i))
		default:
			_, err = fmt.Fprint(a.stdout, watchLine(columns, i))
		}
		if last = now; err != nil || line+1 == o.count {
			return err
		}
		select {
		case <-ticks.C:
		case <-ctx.Done():
			return nil
		}
	}
}
