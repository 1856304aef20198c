package cli

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/keelq/keelq/internal/daemon"
	"github.com/keelq/keelq/internal/frontend/control"
	"github.com/keelq/keelq/internal/model/roster"
	"github.com/keelq/keelq/internal/ops/home"
)

func groupCommand(a *app) *cobra.Command {
	return parent(&cobra.Command{
		Use:   "group",
		Short: "Look after the members of a replicated queue manager",
		Long: `Look after the members of a replicated queue manager.

A group is made by starting each member with --node and --peers; see keelq run --help.`,
		Example: `  keelq group status
  keelq group add d=10.0.0.4:9414
  keelq group hand-over`,
	},
		groupStatusCommand(a), groupAddCommand(a), groupRemoveCommand(a), groupHandOverCommand(a), groupCertsCommand(a), groupDissolveCommand(a),
	)
}

// groupChange makes a command that asks a running member, whichever that is, to change
// the group. say describes the group after the change.
func groupChange[P any](a *app, cmd *cobra.Command, op control.Op[P, *roster.Status], parse func(arg string) (P, error), say func(qmgr string, params P, g *roster.Status) string) *cobra.Command {
	cmd.ValidArgsFunction = cobra.NoFileCompletions
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		params, err := parse(strings.Join(args, " "))
		if err != nil {
			return usageError{err}
		}
		g, err := call(interruptible(), a, op, params)
		if err != nil {
			return err
		}
		return a.report(g, "%s", say(a.qmgr, params, g))
	}
	return a.qmgrCommand(cmd)
}

func groupAddCommand(a *app) *cobra.Command {
	return groupChange(a, &cobra.Command{
		Use:   "add NAME=HOST:PORT",
		Short: "Make a seat for a new member",
		Long: `Make a seat for a new member, on any member that runs.

Then start the new one with an empty home. It gets a copy of the queues, and votes
once it has caught up. A member that replaces a lost one under the same name needs no seat.`,
		Example: "  keelq group add d=10.0.0.4:9414",
	}, control.AddMember, home.ParsePeer, func(qmgr string, added roster.Peer, g *roster.Status) string {
		var peers []string
		for _, m := range g.Members {
			if m.Name != added.Name {
				peers = append(peers, m.Name+"="+m.Address)
			}
		}
		list := strings.Join(append(peers, added.Name+"="+added.Address), ",")
		return fmt.Sprintf("Member %s has a seat. Start it with an empty home, and with its certificate if the others have one:\n  keelq run %s --node %[1]s --peers %[3]s", added.Name, qmgr, shellQuote(list))
	})
}

func groupRemoveCommand(a *app) *cobra.Command {
	return groupChange(a, &cobra.Command{
		Use:   "remove NAME",
		Short: "Take a member out of the group",
		Long: `Take a member out of the group, on any member that runs.

If its process runs, that ends. Its files are of no more use; remove them with keelq delete.`,
		Example: "  keelq group remove c",
	}, control.RemoveMember, func(name string) (string, error) { return name, roster.CheckName(name) },
		func(qmgr, name string, _ *roster.Status) string {
			return fmt.Sprintf("Member %s has been removed. On its host, remove its files with: keelq delete %s", name, qmgr)
		})
}

func groupHandOverCommand(a *app) *cobra.Command {
	return groupChange(a, &cobra.Command{
		Use:   "hand-over [NAME]",
		Short: "Make another member the active one",
		Long: `Make the member with that name, or else any other that is up to date, the active one.

Connections break and open transactions roll back. Non-persistent messages and
temporary queues are lost.`,
		Example: `  keelq group hand-over
  keelq group hand-over b`,
	}, control.HandOver, func(name string) (string, error) {
		if name == "" {
			return "", nil
		}
		return name, roster.CheckName(name)
	}, func(_, name string, g *roster.Status) string {
		if name = cmp.Or(name, g.Active); name != "" {
			return "Member " + name + " is active."
		}
		return "The active member has handed over."
	})
}

func groupDissolveCommand(a *app) *cobra.Command {
	var confirmed bool
	cmd := a.qmgrCommand(&cobra.Command{
		Use:   "dissolve [QM]",
		Short: "Make a stopped member a standalone queue manager",
		Long: `Make a stopped member a standalone queue manager, with all that its log holds.

It is for when a majority is lost for good, or the group is no longer wanted. If this
member was behind, confirmed puts are missing and messages that were got come back. Work
that was never confirmed may take effect. No other member may ever be started again, or
two queue managers would deliver the same messages.`,
		Example: "  keelq group dissolve QM1 --others-are-gone",
		RunE: func(*cobra.Command, []string) error {
			qm, err := a.load()
			if err != nil {
				return err
			}
			if !confirmed {
				return usagef("this member may lack confirmed work, and the others must never run again; if that is understood, pass --others-are-gone")
			}
			if err := daemon.Dissolve(interruptible(), qm); err != nil {
				return err
			}
			return a.report(map[string]string{"dissolved": qm.Name}, "Queue manager %s stands alone. %s", qm.Name, startHint(qm.Name, a.homeFlag))
		},
	})
	cmd.Flags().BoolVar(&confirmed, "others-are-gone", false, "confirm that no other member will run again")
	return cmd
}
