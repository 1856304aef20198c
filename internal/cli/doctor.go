package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/keelq/keelq/internal/frontend/control"
	"github.com/keelq/keelq/internal/ops/advice"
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
				if a.remote.asked && !a.asJSON {
					fmt.Fprintln(a.stderr, "\nThese commands are for the queue manager's machine.")
				}
				return exitError{code: d.Status.ExitCode()}
			}
			return nil
		},
	})
	cmd.Flags().Var(duration(&timeout), "timeout", "how long the queue manager has to answer; 0 for no limit")
	return cmd
}

func diagnose(a *app, timeout time.Duration) (advice.Diagnosis, error) {
	if a.remote.asked {
		if err := a.remote.logIn(a); err != nil { // before the time runs
			return advice.Diagnosis{}, err
		}
		return examineWithin(a, timeout, advice.Shell{QMgr: a.qmgr}), nil
	}
	qm, err := a.locate()
	if err != nil {
		return advice.Diagnosis{}, err
	}
	shell := advice.Shell{QMgr: qm.Name, Home: a.homeFlag}
	d := examineWithin(a, timeout, shell)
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

func examineWithin(a *app, timeout time.Duration, shell advice.Shell) advice.Diagnosis {
	answer, own := make(chan advice.Diagnosis, 1), *a // it may outlast the wait
	go func() { answer <- examine(&own, shell) }()
	var expired <-chan time.Time
	if timeout > 0 {
		expired = time.After(timeout)
	}
	select {
	case d := <-answer:
		return d
	case <-expired:
		return unreachable(a, shell, fmt.Errorf("it gave no answer in %v", timeout))
	}
}

func examine(a *app, shell advice.Shell) advice.Diagnosis {
	p, err := a.inspect()
	if shell.QMgr = a.qmgr; err != nil {
		return unreachable(a, shell, err)
	}
	d := advice.NewDiagnosis(a.qmgr)
	if p.State.Started() || p.State == control.Quiescing {
		if d, err = call(context.Background(), a, control.Diagnose, shell.Home); err != nil {
			return unreachable(a, shell, err)
		}
	}
	d.Add("running", stateFindings(&p, shell)...)
	return d
}

func unreachable(a *app, shell advice.Shell, err error) advice.Diagnosis {
	status := shell.Keelq("status")
	if t := a.remote.target; t != nil {
		shell.QMgr, status = cmp.Or(shell.QMgr, t.URL.Host), "keelq status"
	}
	d := advice.NewDiagnosis(shell.QMgr)
	d.Add("running", advice.Finding{
		Severity: advice.Critical, Summary: fmt.Sprintf("Queue manager %s cannot be examined.", shell.QMgr), Detail: err.Error(),
		Fixes: []advice.Fix{{Text: "See what state it is in", Command: status}},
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
	defer printNotes(w, d)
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

func printNotes(w io.Writer, d *advice.Diagnosis) {
	if len(d.Notes) > 0 {
		fmt.Fprintf(w, "\nNote: %s\n", strings.Join(d.Notes, "\nNote: "))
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
