package cli

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/keelq/keelq/internal/daemon"
	"github.com/keelq/keelq/internal/frontend/control"
	"github.com/keelq/keelq/internal/model/roster"
)

// stateUnknown is that of a queue manager that could not be asked; its Fault says why.
const stateUnknown control.State = "unknown"

type listed struct {
	control.Process
	Default bool `json:"default"`
}

func listCommand(a *app) *cobra.Command {
	return a.newCommand(&cobra.Command{
		Use:     "list",
		Short:   "List the queue managers and their states",
		Example: "  keelq list",
		Args:    cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			all, err := listQMgrs(a)
			if err != nil {
				return err
			}
			if a.asJSON || len(all) == 0 {
				return a.report(all, "There are no queue managers; make one with: keelq create QM1")
			}
			t := newTable(a.stdout)
			header := []any{"NAME", "STATE", "PROCESS", "AMQP", "HTTP"}
			grouped := slices.ContainsFunc(all, func(qm listed) bool { return qm.Group != nil })
			if grouped {
				header = append(header, "MEMBER", "ROLE", "QUORUM", "LAG")
			}
			t.row(header...)
			for _, qm := range all {
				name, pid := qm.Name, "-"
				if qm.Default {
					name += " (default)"
				}
				if qm.PID != 0 {
					pid = fmt.Sprint(qm.PID)
				}
				if qm.State == stateUnknown {
					a.warn("%s", qm.Fault)
				}
				cells := []any{name, qm.State, pid, cmp.Or(qm.AMQP, "-"), cmp.Or(qm.HTTP, "-")}
				if grouped {
					cells = append(cells, groupCells(qm.Group)...)
				}
				t.row(cells...)
			}
			return t.Flush()
		},
	})
}

func groupCells(g *roster.Status) []any {
	switch {
	case g == nil:
		return []any{"-", "-", "-", "-"}
	case g.Role == roster.Joining:
		return []any{g.Node, g.Role, "-", "-"}
	}
	return []any{g.Node, g.Role, votersText(g), g.Self().Lag}
}

// votersText is the voters that are reachable, over all voters.
func votersText(g *roster.Status) string {
	if !g.Quorum {
		return fmt.Sprintf("NO %d/%d", g.Reachable, g.Voters)
	}
	return fmt.Sprintf("%d/%d", g.Reachable, g.Voters)
}

func listQMgrs(a *app) ([]listed, error) {
	h, err := a.home()
	if err != nil {
		return nil, err
	}
	names, err := h.List()
	if err != nil {
		return nil, err
	}
	defaultName, err := h.DefaultName()
	if err != nil {
		return nil, err
	}
	all := make([]listed, len(names))
	for i, name := range names {
		p, err := daemon.Inspect(located(h, name))
		if err != nil {
			p = control.Process{Name: name, State: stateUnknown, Fault: err.Error()}
		}
		all[i] = listed{p, name == defaultName}
	}
	return all, nil
}
