package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/keelq/keelq/internal/frontend/control"
	"github.com/keelq/keelq/internal/ops/history"
)

func replayCommand(a *app) *cobra.Command {
	var r history.ReplayRequest
	cmd := a.qmgrCommand(&cobra.Command{
		Use:   "replay QUEUE --since TIME --to OTHER",
		Short: "Put again the messages that a queue received in a span of time",
		Long: `Put on OTHER a copy of each persistent message that was committed to QUEUE in a span
of time, in the same order, whether or not it has been got since. OTHER may be QUEUE
itself, and QUEUE may have been deleted. It needs a linear log.

A copy keeps the message's ids, priority and properties. It has no expiry, passes any
duplicate window, and has the property keelq_replayed, which is true.

If it is interrupted, it prints an id. Give the same command with --resume and that
id, and no message is put twice.`,
		Example: `  keelq replay ORDERS --since '2030-01-31 09:00' --to ORDERS.REDO
  keelq replay ORDERS --since '2030-01-31 09:00' --until '2030-01-31 17:00' --selector "region = 'EU'" --to ORDERS`,
		Args:              oneQueue,
		ValidArgsFunction: upTo(1, a.completeQueues),
		RunE: func(_ *cobra.Command, args []string) error {
			if r.Queue = args[0]; r.Since.IsZero() || r.To == "" {
				return usagef("say from when with --since, and to which queue with --to")
			}
			result, last, err := followSteps(a, control.Replay, r)
			if err != nil {
				return howFar(err, last, "replayed", "run the same command with --resume "+last.Replay)
			}
			return a.report(result, "%s", replayedText(&r, &result))
		},
	})
	f := cmd.Flags()
	f.Var(instant(&r.Since), "since", "the first time of the span")
	f.Var(instant(&r.Until), "until", "its last time (default: now)")
	f.Var(criterion(&r.Selector), "selector", "only messages that match this JMS `selector`")
	f.StringVar(&r.To, "to", "", "the `queue` to put them on")
	f.Var(checked(&r.Resume, "id", func(text string) error {
		if text == "" {
			return errors.New("it is empty; give the id that the replay printed, which the error log has too")
		}
		return nil
	}), "resume", "go on with the replay of this `id`")
	f.BoolVar(&r.DryRun, "dry-run", false, "only count them")
	_ = cmd.RegisterFlagCompletionFunc("to", a.completeQueues)
	return cmd
}

func replayedText(r *history.ReplayRequest, result *history.Replayed) string {
	verb, count := "Replayed", result.Replayed
	if result.DryRun {
		verb, count = "It would replay", result.Chosen-result.Earlier
	}
	text := fmt.Sprintf("%s %s from %s to %s.", verb, plural(count, "message"), r.Queue, r.To)
	if result.Earlier > 0 {
		text += fmt.Sprintf(" The first %d of the %d had been replayed before.", result.Earlier, result.Chosen)
	}
	if result.Created {
		text += fmt.Sprintf(" %s did not exist, and was created.", r.To)
	}
	return text
}
