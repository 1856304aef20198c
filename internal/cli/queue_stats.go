package cli

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/keelq/keelq/internal/base/human"
	"github.com/keelq/keelq/internal/base/stats"
	"github.com/keelq/keelq/internal/frontend/control"
)

func queueStatsCommand(a *app) *cobra.Command {
	var p control.QueueStatsParams
	cmd := a.qmgrCommand(&cobra.Command{
		Use:   "stats [QUEUE...]",
		Short: "Show queues' puts, gets, bytes and time on queue, interval by interval",
		Long: `Show queues' puts, gets, bytes and time on queue, interval by interval. A name may
end in *. Statistics are collected where STATQ is on, and STATINT sets the interval.

The command shows the intervals that are on SYSTEM.ADMIN.STATISTICS.QUEUE, and leaves
them there, and the one that is under way. A queue has no line for an interval in which
it was idle. --json gives persistent and non-persistent messages apart.`,
		Example: `  echo 'ALTER QMGR STATQ(ON) STATINT(600)' | keelq mqsc
  keelq queue stats 'APP.*' --since 24h`,
		ValidArgsFunction: a.completeQueues,
		RunE: func(_ *cobra.Command, args []string) error {
			p.Names = args
			return showQueueStats(a, p)
		},
	})
	cmd.Flags().Var(duration(&p.Since), "since", "only the intervals that reach into this last `duration`")
	return cmd
}

func showQueueStats(a *app, p control.QueueStatsParams) error {
	intervals, err := call(interruptible(), a, control.QueueStats, p)
	if err != nil {
		return err
	}
	if a.asJSON || len(intervals) == 0 {
		return a.report(intervals, "Those queues have had no work to count.")
	}
	t := newTable(a.stdout)
	t.row("QUEUE", "FROM", "FOR", "PUTS", "PUT BYTES", "AVERAGE", "GETS", "GOT BYTES", "BROWSES", "FAILED", "EXPIRED", "PURGED", "MIN DEPTH", "MAX DEPTH", "TIME ON QUEUE")
	for _, i := range intervals {
		length, average := formatAge(i.Start)+" so far", "-"
		if !i.End.IsZero() {
			length = formatDuration(i.End.Sub(i.Start))
		}
		if puts := i.Puts.Sum(); puts > 0 {
			average = formatBytes(int64(i.PutBytes.Sum() / puts))
		}
		t.row(human.Printable(i.Queue), i.Start.Local().Format(time.DateTime), length, i.Puts.Sum(), formatBytes(int64(i.PutBytes.Sum())), average,
			i.Gets.Sum(), formatBytes(int64(i.GetBytes.Sum())), i.Browses.Sum(), i.PutsFailed+i.GetsFailed+i.BrowsesFailed, i.Expired, i.Purged,
			i.MinDepth, i.MaxDepth, timeOnQueue(&i))
	}
	return t.Flush()
}

// timeOnQueue is the average of persistent and non-persistent messages together.
func timeOnQueue(i *stats.QueueInterval) string {
	if i.Gets.Sum() == 0 {
		return "-"
	}
	var microseconds float64
	for kind, gets := range i.Gets {
		microseconds += float64(gets) * float64(i.AverageTime[kind])
	}
	return formatSeconds(microseconds / float64(i.Gets.Sum()) / 1e6)
}
