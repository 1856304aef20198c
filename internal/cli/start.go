package cli

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/daemon"
	"github.com/keelq/keelq/internal/frontend/control"
	"github.com/keelq/keelq/internal/ops/home"
)

func startCommand(a *app) *cobra.Command {
	var o serveOptions
	cmd := a.qmgrCommand(&cobra.Command{
		Use:   "start [QM]",
		Short: "Start a queue manager in the background",
		Long: `Start a queue manager in the background, and return when it serves.

If a default port is in use, it takes a free one and warns, so that several queue
managers can run together. An address from a flag or qm.ini is bound or fails.

A member of a group counts as started once it has found the active member, or has
looked for a moment. It need not have a majority. The same goes for a standby and its source.`,
		Example: "  keelq start QM1",
		RunE: func(cmd *cobra.Command, _ []string) error {
			var flags []string
			cmd.Flags().Visit(func(f *pflag.Flag) { flags = append(flags, "--"+f.Name+"="+f.Value.String()) })
			return startQMgr(a, o.group, flags, eventPrinter(a))
		},
	})
	serveFlags(cmd, &o)
	return cmd
}

// startQMgr runs keelq run in the background with flags, of which group is a part.
func startQMgr(a *app, group home.Group, flags []string, notify func(daemon.Event)) error {
	qm, err := a.load()
	if err != nil {
		return err
	}
	// The new process would refuse too, but its error would cross as mere text.
	if p, err := daemon.Inspect(qm); err == nil && !p.State.Ended() && p.State != control.Embedded {
		return reason.ObjectInUse.Errorf("queue manager %s is already %w, as process %d%s", qm.Name, daemon.ErrRunning, p.PID, unlessRunning(p.State))
	}
	if _, err := chooseGroup(group, qm); err != nil {
		return err
	}
	// Of a flag that is given twice, the last counts.
	args := slices.Concat([]string{"run"}, flags, []string{"--qmgr=" + qm.Name, "--home=" + qm.Home().Dir, "--json", "--background"})
	if err := daemon.Spawn(qm, args, notify); err != nil {
		return err
	}
	// What the restart found may reach the error log only after the process is ready.
	if r, err := daemon.Report(qm); err == nil && r.QMgr != nil {
		for _, problem := range r.Problems {
			notify(daemon.Event{Kind: daemon.Warning, Process: r.Process, Text: problem})
		}
	}
	return nil
}

func unlessRunning(s control.State) string {
	if s.Started() {
		return ""
	}
	return fmt.Sprintf(", which is %s; wait for that to finish", s)
}
