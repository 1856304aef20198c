package cli

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/frontend/control"
	"github.com/keelq/keelq/internal/ops/deadletter"
)

// runmqdlq's exit codes.
const (
	lettersLeft    = 10
	handlerFailure = 20
)

var runmqdlqCommand = ibmCommand{
	use: "runmqdlq [-f file] [-v] [queue [QM]]", short: "Retry, forward or discard dead letters, by one of IBM's rules tables",
	example:    "runmqdlq SYSTEM.DEAD.LETTER.QUEUE QM1 < rules.txt",
	takesQueue: true, takesName: true, usageCode: handlerFailure, failCode: handlerFailure,
	flags: []ibmFlag{
		{"-f", "file", "read the rules from this file, as a service must"},
		{"-v", "", "check the rules and do nothing"},
		{"--json", "", "report each message, and then the totals, as a line of JSON"},
	},
	run: func(a *app, args *ibmArgs) error {
		text, err := readRules(a, args)
		if err != nil {
			return err
		}
		table, err := deadletter.Parse(text)
		if err != nil {
			return err
		}
		if a.asJSON = args.has("--json"); args.has("-v") {
			return a.report(map[string]int{"rules": len(table.Rules)}, "The table has %s, and no faults.", plural(int64(len(table.Rules)), "rule"))
		}
		a.qmgr = cmp.Or(strings.TrimSpace(a.qmgr), table.InputQMgr)
		// Only a comment can be in another encoding by now.
		return handleLetters(a, table, control.LetterParams{Rules: strings.ToValidUTF8(text, "?"), Queue: strings.TrimSpace(args.queue)})
	},
}

func readRules(a *app, args *ibmArgs) (string, error) {
	in := a.stdin
	if args.has("-f") {
		file, err := os.Open(args.values["-f"])
		if err != nil {
			return "", fmt.Errorf("cannot read the rules: %w", err)
		}
		defer file.Close()
		in = file
	} else if isTerminal(in) {
		fmt.Fprintln(a.stderr, "Type the rules table, and end it with Ctrl-D.")
	}
	text, err := deadletter.ReadText(in)
	if err == nil && text == "" && in == a.stdin {
		err = errors.New("standard input has no rules table; give one there, or name its file with -f")
	}
	return text, err
}

func handleLetters(a *app, table *deadletter.Table, p control.LetterParams) error {
	c, err := a.dial()
	if err != nil {
		return err
	}
	defer c.Close()
	ctx, stop := interruptibleFor()
	defer stop()
	var seen deadletter.Result
	var unwritten error
	write := func(value any, text string) {
		if a.asJSON {
			line, _ := json.Marshal(value) // it has only texts and numbers
			text = string(line)
		}
		if _, err := fmt.Fprintln(a.stdout, text); err != nil && unwritten == nil {
			unwritten = fmt.Errorf("the handler stopped, since it cannot report what it does: %w", err)
			stop()
		}
	}
	r, err := control.HandleLetters(ctx, c, p, func(e deadletter.Event) {
		seen.Add(e)
		write(e, letterEventText(e))
	})
	code := reason.Of(err)
	ended := errors.Is(err, control.ErrInterrupted) || code == reason.Quiescing || code == reason.Stopping
	if err != nil {
		r = seen
	}
	if err == nil || ended || r != (deadletter.Result{}) {
		write(r, fmt.Sprintf("Retried %d, forwarded %d, discarded %d. Left on the queue: %d ignored, %d failed, %d not dead letters.",
			r.Retried, r.Forwarded, r.Discarded, r.Ignored, r.Failed, r.NoLetters))
	}
	switch {
	case unwritten != nil:
		return unwritten
	case ended && table.Wait == deadletter.Forever:
		return nil
	case ended:
		return exitError{lettersLeft, fmt.Errorf("runmqdlq: it stopped before it had finished: %w", err)}
	case control.InDoubt(err):
		return fmt.Errorf("%w\nrunmqdlq: a few more letters may have been handled than it has reported; each action was done whole or not at all", err)
	case err != nil:
		return err
	case r.Failed > 0:
		return exitError{lettersLeft, fmt.Errorf("runmqdlq: %s stayed on %s after all attempts; the output says why", plural(r.Failed, "letter"), r.Queue)}
	case r.Unreached > 0:
		return exitError{lettersLeft, fmt.Errorf("runmqdlq: it passed over %s of %s that were delayed, or locked by other applications; run it again later", plural(r.Unreached, "message"), r.Queue)}
	}
	return nil
}

func letterEventText(e deadletter.Event) string {
	what := "a message with no id"
	if e.MessageID != "" {
		what = fmt.Sprintf("%.300q", e.MessageID)
	} else if e.Handle != "" {
		what = "the message with the handle " + e.Handle
	}
	if e.Outcome == deadletter.NoLetter {
		return fmt.Sprintf("Left %s, which is not a dead letter.", what)
	}
	text := fmt.Sprintf("%s%s %s (for %q, reason %v)", strings.ToUpper(string(e.Outcome[:1])), e.Outcome[1:], what, e.Destination, e.Reason)
	if e.Outcome == deadletter.Forwarded {
		text += fmt.Sprintf(" to %q", e.To)
	}
	if e.Line != 0 {
		text += fmt.Sprintf(" by line %d", e.Line)
	} else if e.Outcome == deadletter.Ignored {
		text += ", which no rule matches"
	}
	if e.Error != "" {
		text += ": " + errlog.Printable(e.Error)
	}
	return text + "."
}
