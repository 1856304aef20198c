package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/keelq/keelq/internal/frontend/control"
	"github.com/keelq/keelq/internal/ops/history"
)

func undoCommand(a *app) *cobra.Command {
	var yes bool
	var entry int64
	cmd := a.qmgrCommand(&cobra.Command{
		Use:   "undo QUEUE",
		Short: "Bring back what the last CLEAR or DELETE PURGE removed",
		Long: `Bring back the persistent messages that the last CLEAR or DELETE PURGE removed from a
queue, with their ids, priorities, times and order. They go behind those that have
arrived since, and a deleted queue is defined again. It needs a linear log.

It shows what it would do, and asks. Without a terminal it only shows, unless you give
--yes. If it is interrupted, run it again: no message comes back twice.`,
		Example: `  keelq undo ORDERS
  keelq undo ORDERS --yes`,
		Args:              oneQueue,
		ValidArgsFunction: upTo(1, a.completeQueues),
		RunE: func(_ *cobra.Command, args []string) error {
			r := history.UndoRequest{Queue: args[0], Entry: uint64(entry), DryRun: !yes}
			u, err := undo(a, r)
			switch {
			case err != nil:
				return err
			case yes || u.Left == 0:
				return a.report(u, "%s%s", purgeText(&u), undoneText(&u))
			case !isTerminal(a.stdin):
				return a.report(u, "%s%s\nNothing has been changed. To do it, add --yes.", purgeText(&u), undoneText(&u))
			}
			if fmt.Fprintln(a.stderr, purgeText(&u)+undoneText(&u)); !agrees(a, "Go ahead?") {
				return errors.New("nothing was changed")
			}
			r.Entry, r.DryRun = u.Entry, false // the one that was shown, whatever has happened since
			if u, err = undo(a, r); err != nil {
				return err
			}
			return a.report(u, "%s", undoneText(&u))
		},
	})
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	cmd.Flags().Var(number(&entry, 1), "entry", "undo the earlier clear that has this `index`, as undo and trace show it")
	return cmd
}

// followSteps returns the last step that the call has reported, too.
func followSteps[P, R any](a *app, op control.StepOp[P, R], params P) (result R, last history.Step, _ error) {
	ctx, stop := interruptibleFor()
	defer stop()
	c, err := a.dial()
	if err != nil {
		return result, last, err
	}
	defer c.Close()
	bar := a.newProgress("")
	defer bar.clear()
	result, err = op.Follow(ctx, c, params, func(s history.Step) {
		if last.Name != history.StepPut || s.Name == history.StepPut {
			last = s
		}
		bar.relabel(s.Name)
		bar.show(s.Done, s.Total)
	})
	return result, last, err
}

// howFar adds to the error of an undo or a replay what it had done, and how to go on.
func howFar(err error, last history.Step, verb, how string) error {
	switch {
	case err == nil || last.Name != history.StepPut:
		return err
	case control.InDoubt(err):
		verb += ", and perhaps one batch more"
	}
	return noted(err, "%d of %s %s; for exactly the rest, %s", last.Done, plural(last.Total, "message"), verb, how)
}

func undo(a *app, r history.UndoRequest) (history.Undone, error) {
	u, last, err := followSteps(a, control.Undo, r)
	return u, howFar(err, last, "brought back", "run the command again")
}

func purgeText(u *history.Undone) string {
	text := fmt.Sprintf("The %s removed %s from %s.\n", u.Purge, plural(u.Persistent+u.NonPersistent, "message"), u.Queue)
	if u.NonPersistent > 0 {
		text += fmt.Sprintf("%s cannot come back, since no log keeps those.\n", plural(u.NonPersistent, "non-persistent message"))
	}
	if done := u.Persistent - u.Left; done > 0 && u.Left > 0 {
		text += fmt.Sprintf("An earlier undo has dealt with %d.\n", done)
	}
	return text
}

func undoneText(u *history.Undone) string {
	var lines []string
	say := func(would, did string, args ...any) {
		if !u.DryRun {
			would = did
		}
		lines = append(lines, fmt.Sprintf(would, args...))
	}
	if u.Defined {
		say("It would define %s again, without the authority records that were deleted with it.", "Defined %s again, without the authority records that were deleted with it.", u.Queue)
	}
	if u.Left == 0 {
		lines = append(lines, "That has been undone already, so there is nothing to add.")
	} else {
		say("It would bring back %s to %s, behind any that are there.", "Brought back %s to %s.", plural(u.Restored, "message"), u.Queue)
	}
	if u.Expired > 0 {
		say("It would leave out %d that expired meanwhile.", "Left out %d that expired meanwhile.", u.Expired)
	}
	if others := u.Left - u.Restored - u.Expired; others > 0 {
		lines = append(lines, fmt.Sprintf("Another undo, at the same time, dealt with the other %d.", others))
	}
	for _, p := range u.Others {
		lines = append(lines, fmt.Sprintf("Not undone: %s of the %v. For those, add --entry %d.", plural(p.Left, "message"), p, p.Entry))
	}
	return strings.Join(lines, "\n")
}
