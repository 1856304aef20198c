package cli

import (
	"cmp"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/keelq/keelq/internal/base/human"
	"github.com/keelq/keelq/internal/daemon"
	"github.com/keelq/keelq/internal/frontend/control"
	"github.com/keelq/keelq/internal/model/roster"
	"github.com/keelq/keelq/internal/ops/home"
)

func groupStatusCommand(a *app) *cobra.Command {
	return a.qmgrCommand(&cobra.Command{
		Use:   "status [QM]",
		Short: "Show the members, with their roles and their lag",
		Long: `Show the group as the member on this machine sees it.

LAG is the number of committed log entries that a member lacks. For a check that has an
exit code, use keelq doctor.`,
		Example: `  keelq group status
  keelq group status QM1 --json`,
		RunE: func(*cobra.Command, []string) error {
			p, err := a.inspect()
			switch {
			case err != nil:
				return err
			case p.Group == nil:
				return noGroup(a, &p)
			}
			return a.show(p.Group, func(w io.Writer) {
				fmt.Fprintf(w, "Queue manager %s: %s.\n", p.Name, memberText(p.Group))
				if p.Group.Role != roster.Joining {
					fmt.Fprintf(w, "Quorum: %s.\n", quorumText(p.Group))
				}
				if p.Group.FormatLevel != 0 {
					fmt.Fprintf(w, "Format level: %s.\n", levelText(p.Group))
				}
				printMembers(w, p.Group)
			})
		},
	})
}

// noGroup says why a process has no group to show.
func noGroup(a *app, p *control.Process) error {
	if a.remote.asked {
		return fmt.Errorf("queue manager %s is not a member of a group; see it with keelq status", p.Name)
	}
	qm, err := a.load()
	switch {
	case err != nil:
		return err
	case p.State == control.Starting:
		return fmt.Errorf("queue manager %s is still starting; try again in a moment", p.Name)
	case qm.Settings.Group.Node != "" && p.State.Ended():
		return home.StartOrStop{Err: fmt.Errorf("member %s of queue manager %s is stopped; ask on another member's host, or start it with: keelq start %[2]s", qm.Settings.Group.Node, p.Name)}
	}
	return fmt.Errorf("queue manager %s is not a member of a group; to make it one, start it with --node and --peers", p.Name)
}

func memberText(g *roster.Status) string { return human.Printable(daemon.MemberSummary(g)) }

func quorumText(g *roster.Status) string {
	reached := fmt.Sprintf("%d of %d voters reachable", g.Reachable, g.Voters)
	switch {
	case g.Role == roster.Joining:
		return ""
	case g.Founding():
		return "not until the group has been founded"
	case !g.Quorum:
		return "NO, " + reached
	case g.Margin() == 0:
		return "yes, " + reached + "; no more may be lost"
	}
	return fmt.Sprintf("yes, %s; %d may be lost", reached, g.Margin())
}

func levelText(g *roster.Status) string {
	if next, heldBackBy := g.NextLevel(); len(heldBackBy) > 0 {
		return fmt.Sprintf("%d; level %d waits for %s", g.FormatLevel, next, strings.Join(heldBackBy, ", "))
	}
	return fmt.Sprint(g.FormatLevel)
}

func printMembers(w io.Writer, g *roster.Status) {
	fmt.Fprintln(w)
	t := newTable(w)
	t.row("MEMBER", "ROLE", "STATE", "LAG", "ADDRESS", "AMQP", "HTTP")
	for _, m := range g.Members {
		name, role, state, lag := m.Name, string(m.Role), string(g.Condition(m)), fmt.Sprint(m.Lag)
		if name == g.Node {
			name += " (this)"
		}
		switch g.Condition(m) {
		case roster.Unknown:
			role, lag = "-", "-"
		case roster.EmptySeat:
			lag = "-"
		case roster.Unreachable:
			if role = "-"; !m.LastHeard.IsZero() {
				state += " for " + formatAge(m.LastHeard)
			}
		}
		t.row(name, role, state, lag, human.Printable(m.Address), cmp.Or(human.Printable(m.AMQP), "-"), cmp.Or(human.Printable(m.HTTP), "-"))
	}
	t.Flush()
}
