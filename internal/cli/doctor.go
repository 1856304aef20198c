package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/keelq/keelq/internal/daemon"
	"github.com/keelq/keelq/internal/frontend/control"
	"github.com/keelq/keelq/internal/ops/advice"
	"github.com/keelq/keelq/internal/ops/home"
)

func doctorCommand(a *app) *cobra.Command {
	timeout := 10 * time.Second
	cmd := a.qmgrCommand(&cobra.Command{
		Use:   "doctor [QM]",
		Short: "Say what is wrong or about to be, and how to fix it",
		Long: `Examine a queue manager's log, disks, queues, group and standbys. It changes nothing.

The exit code suits a monitoring check: 0 if all is well, 1 for a warning, and 2 if
something is critical, as a queue manager that is stopped or does not answer is.`,
		Example: `  keelq doctor
  keelq doctor QM1 --json`,
		RunE: func(*cobra.Command, []string) error {
			d, err := diagnose(a, timeout)
			if err == nil {
				err = a.show(d, func(w io.Writer) { printDiagnosis(w, &d) })
			}
			if err != nil {
				return exitError{advice.Critical.ExitCode(), fmt.Errorf("keelq: %w", err)}
			} else if d.Status != advice.OK {
				return exitError{code: d.Status.ExitCode()}
			}
			return nil
		},
	})
	cmd.Flags().Var(duration(&timeout), "timeout", "how long the queue manager has to answer; 0 for no limit")
	return cmd
}

func diagnose(a *app, timeout time.Duration) (advice.Diagnosis, error) {
	qm, err := a.locate()
	if err != nil {
		return advice.Diagnosis{}, err
	}
	shell := advice.Shell{QMgr: qm.Name, Home: a.homeFlag}
	answer := make(chan advice.Diagnosis, 1)
	go func() { answer <- examine(a, qm, shell) }()
	var expired <-chan time.Time
	if timeout > 0 {
		expired = time.After(timeout)
	}
	var d advice.Diagnosis
	select {
	case d = <-answer:
	case <-expired:
		d = unreachable(shell, fmt.Errorf("it gave no answer in %v", timeout))
	}
	var findings []advice.Finding
	if _, err := a.load(); err != nil {
		findings = []advice.Finding{{
			Severity: advice.Warning, Summary: "The next start will fail.", Detail: err.Error(),
			Fixes: []advice.Fix{{Text: "Correct qm.ini, then check it", Command: shell.Keelq("doctor")}},
		}}
	}
	d.Add("qm-ini", findings...)
	return d, nil
}

func examine(a *app, qm *home.QMgr, shell advice.Shell) advice.Diagnosis {
	p, err := daemon.Inspect(qm)
	if err != nil {
		return unreachable(shell, err)
	}
	d := advice.NewDiagnosis(qm.Name)
	if p.State.Started() || p.State == control.Quiescing {
		c, err := daemon.Dial(qm, a.command)
		if err == nil {
			defer c.Close()
			d, err = control.Diagnose.Call(context.Background(), c, shell.Home)
		}
		if err != nil {
			return unreachable(shell, err)
		}
	}
	d.Add("running", stateFindings(&p, shell)...)
	return d
}

func unreachable(shell advice.Shell, err error) advice.Diagnosis {
	d := advice.NewDiagnosis(shell.QMgr)
	d.Add("running", advice.Finding{
		Severity: advice.Critical, Summary: fmt.Sprintf("Queue manager %s cannot be examined.", shell.QMgr), Detail: err.Error(),
		Fixes: []advice.Fix{{Text: "See what state it is in", Command: shell.Keelq("status")}},
	})
	return d
}

func stateFindings(p *control.Process, shell advice.Shell) []advice.Finding {
	f := advice.Finding{Severity: advice.Critical, Summary: headline(p), Detail: cmp.Or(p.Fault, "It takes no connections.")}
	switch {
	case p.State.Started():
		return nil
	case p.State == control.Embedded:
		f.Severity, f.Detail = advice.Warning, "Commands cannot reach it, so nothing has been checked."
		f.Fixes = []advice.Fix{{Text: "To examine it, end that program, then", Command: shell.Keelq("start")}}
	case p.State == control.Starting:
		f.Severity, f.Fixes = advice.Warning, []advice.Fix{{Text: "Wait, and see how far it has come", Command: shell.Keelq("status")}}
	case p.State.Ended():
		f.Fixes = []advice.Fix{{Text: "Start it", Command: shell.Keelq("start")}}
	default:
		f.Fixes = []advice.Fix{{Text: "Once it has stopped, start it", Command: shell.Keelq("start")}}
	}
	return []advice.Finding{f}
}

// printDiagnosis begins with the one line that a monitor shows.
func printDiagnosis(w io.Writer, d *advice.Diagnosis) {
	defer printLastRollback(w, d)
	defer printCopies(w, d)
	if len(d.Findings) == 0 {
		fmt.Fprintf(w, "OK: queue manager %s is healthy (%s).\n", d.QMgr, plural(len(d.Checks), "check"))
		return
	}
	fmt.Fprintf(w, "%s: queue manager %s has %s.\n", strings.ToUpper(string(d.Status)), d.QMgr, plural(len(d.Findings), "finding"))
	for _, f := range d.Findings {
		fmt.Fprintf(w, "\n%s %s: %s\n  %s\n", strings.ToUpper(string(f.Severity)), f.Check, f.Summary, f.Detail)
		for _, fix := range f.Fixes {
			fmt.Fprintf(w, "  %s:\n    %s\n", fix.Text, fix.Command)
		}
	}
}

func printLastRollback(w io.Writer, d *advice.Diagnosis) {
	if d.LastLogRollback != nil {
		fmt.Fprintf(w, "\nLast rolled back to free the log: %s.\n", d.LastLogRollback.Fate())
	}
}

func printCopies(w io.Writer, d *advice.Diagnosis) {
	archive, backup := archiveText(d.ArchiveLagSeconds), backupText(d.LastBackup)
	switch {
	case archive != "":
		fmt.Fprintf(w, "\nArchive: %s. Last backup: %s.\n", archive, cmp.Or(backup, "none is known"))
	case backup != "":
		fmt.Fprintf(w, "\nLast backup: %s.\n", backup)
	}
}
