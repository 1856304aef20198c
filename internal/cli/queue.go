package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/keelq/keelq/internal/frontend/control"
)

func queueCommand(a *app) *cobra.Command {
	return parent(&cobra.Command{
		Use:   "queue",
		Short: "Summarize, export, import or move a queue's messages, or show its statistics",
		Example: `  keelq queue summary ORDERS
  keelq queue export ORDERS orders.jsonl`,
	}, summaryCommand(a), queueStatsCommand(a), exportCommand(a), importCommand(a), moveCommand(a))
}

func summaryCommand(a *app) *cobra.Command {
	return a.qmgrCommand(&cobra.Command{
		Use:   "summary [QUEUE...]",
		Short: "Show how much queues hold, and the space that they take",
		Long: `Show how much queues hold, and the space that they take. A name may end in *.

Message bytes are the bodies; data bytes add ids and properties. The file size
leaves out recent messages, which are only in the log until a checkpoint.
The command reads every message.`,
		Example: `  keelq queue summary ORDERS
  keelq queue summary 'APP.*' --json`,
		ValidArgsFunction: a.completeQueues,
		RunE:              func(_ *cobra.Command, args []string) error { return summarize(a, args) },
	})
}

func summarize(a *app, queues []string) error {
	bar := a.newProgress("Reading")
	summaries, err := follow(interruptible(), a, control.Summarize, queues, func(p control.Progress) { bar.show(p.Done, p.Total) })
	bar.clear()
	if err != nil {
		return err
	}
	if a.asJSON || len(summaries) == 0 {
		return a.report(summaries, "There are no such queues.")
	}
	t := newTable(a.stdout)
	t.row("QUEUE", "MESSAGES", "MESSAGE BYTES", "DATA BYTES", "FILE SIZE", "RECLAIMABLE", "AVERAGE", "LARGEST", "OLDEST")
	for _, s := range summaries {
		average, largest, oldest := "-", "-", "-"
		if !s.Oldest.IsZero() {
			average, largest, oldest = formatBytes(s.AverageBytes), formatBytes(s.LargestBytes), formatAge(s.Oldest)
		}
		t.row(s.Queue, s.Messages, formatBytes(s.MessageBytes), formatBytes(s.DataBytes), formatBytes(s.FileBytes), formatBytes(s.ReclaimableBytes), average, largest, oldest)
	}
	if err := t.Flush(); err != nil {
		return err
	}
	for _, s := range summaries {
		if s.Unread > 0 {
			why := "other applications had locked or removed them"
			if s.Fault != "" {
				why = s.Fault
			}
			fmt.Fprintf(a.stdout, "%s: the message bytes, average, largest and oldest leave out %s: %s\n", s.Queue, plural(s.Unread, "message"), why)
		}
	}
	return nil
}
