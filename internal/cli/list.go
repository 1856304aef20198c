package cli

import (
	"cmp"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/keelq/keelq/internal/daemon"
	"github.com/keelq/keelq/internal/local"
)

// stateUnknown is that of a queue manager that could not be asked; its Fault says why.
const stateUnknown local.State = "unknown"

type listed struct {
	local.Process
	Default bool `json:"default"`
}

func (a *app) listCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "List the queue managers and their states",
		Example: "  keelq list",
		Args:    cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			all, err := a.list()
			if err != nil {
				return err
			}
			if asJSON || len(all) == 0 {
				return a.report(asJSON, all, "There are no queue managers; make one with: keelq create QM1")
			}
			t := newTable(a.stdout)
			t.row("NAME", "STATE", "PROCESS", "AMQP", "HTTP")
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
				t.row(name, qm.State, pid, cmp.Or(qm.AMQP, "-"), cmp.Or(qm.HTTP, "-"))
			}
			return t.Flush()
		},
	}
	jsonFlag(cmd, &asJSON)
	return cmd
}

func (a *app) list() ([]listed, error) {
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
			p = local.Process{Name: name, State: stateUnknown, Fault: err.Error()}
		}
		all[i] = listed{p, name == defaultName}
	}
	return all, nil
}
