package mqsc

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/keelq/keelq/internal/base/reason"
)

// Executor runs one command. A command that fails is a Result; an error means
// that the queue manager cannot be reached.
type Executor func(ctx context.Context, c Command) (Result, error)

// Options are runmqsc's.
type Options struct {
	QMgr            string // for the banner
	NoEcho          bool
	VerifyOnly      bool // check the commands and run none
	SkipUnsupported bool // what keelq lacks is left out and listed, and does not fail the run
	JSON            bool // a JSON object on a line for each command, then one for the tally
	// Observe, if not nil, is given each command's result.
	Observe func(Command, Result)
}

// The exit codes of a run.
const (
	ExitOK     = 0
	ExitFailed = 10 // some command failed
	ExitNotRun = 20 // the script could not be run to its end
)

const (
	// maxSkippedListed bounds the closing list of unsupported commands. Each
	// was also reported in its place.
	maxSkippedListed = 1000
	maxEchoChars     = 2048
)

// Run runs a script as runmqsc does, and returns its exit code. With
// VerifyOnly, exec may be nil.
func Run(ctx context.Context, in io.Reader, out io.Writer, exec Executor, o Options) (exitCode int) {
	return run(ctx, linesOf(in), out, exec, o, "", newWarningSummary())
}

// Converse is Run for commands that a person types, until END or io.EOF. readLine
// is told whether the line goes on with a command that has been begun.
func Converse(ctx context.Context, readLine func(prompt string, continued bool) (string, error), out io.Writer, exec Executor, o Options) (exitCode int) {
	o.NoEcho = true // the terminal has shown it
	typed := func(continued bool) (line, error) {
		prompt := clip(visible(o.QMgr), cellWidth) + "> "
		if continued {
			prompt = fmt.Sprintf("%*s", len([]rune(prompt)), "+ ")
		}
		text, err := readLine(prompt, continued)
		return line{text: text}, err
	}
	return run(ctx, typed, out, exec, o, "Type ? for help, Tab to complete, END to leave.", nil)
}

// session is one run of a script, or one sitting at a terminal.
type session struct {
	Options
	out     *bufio.Writer
	exec    Executor
	tally   tally
	lacking lackingChannels
	// warnings is nil at a terminal, where each command says its own.
	warnings *warningSummary
}

type tally struct {
	Read         int             `json:"commandsRead"`
	SyntaxErrors int             `json:"syntaxErrors"`
	Failed       int             `json:"failed"`
	Unsupported  int             `json:"notSupported"`
	Skipped      []skipped       `json:"skipped,omitempty"`
	Warnings     []*warningGroup `json:"warnings,omitempty"`
	Stopped      string          `json:"stopped,omitempty"` // why the run ended early
	ExitCode     int             `json:"exitCode"`
	excused      int             // of Unsupported, by SkipUnsupported
}

type skipped struct {
	Line    int    `json:"line"`
	Command string `json:"command"`
	// Only has the keywords that were left out, if the rest of the command was run.
	Only []string `json:"only,omitempty"`
}

// run prints hint under the banner.
func run(ctx context.Context, source lineSource, out io.Writer, exec Executor, o Options, hint string, warnings *warningSummary) int {
	s := &session{Options: o, out: bufio.NewWriter(out), exec: exec, lacking: lackingChannels{}, warnings: warnings}
	s.banner(hint)
	err := s.runCommands(ctx, &reader{source: s.interruptible(ctx, source), echo: s.echo})
	t := &s.tally
	if warnings != nil {
		t.Warnings = warnings.sorted()
	}
	switch {
	case err != nil:
		t.Stopped, t.ExitCode = sentence(err.Error()), ExitNotRun
	case t.SyntaxErrors+t.Failed > 0, t.Unsupported > t.excused:
		t.ExitCode = ExitFailed
	}
	s.printTally(err)
	if s.out.Flush() != nil {
		return ExitNotRun
	}
	return t.ExitCode
}

// interruptible shows all output before it waits for a line, and stops waiting
// when ctx ends. A read cannot be called off, so it is then left behind.
func (s *session) interruptible(ctx context.Context, source lineSource) lineSource {
	type read struct {
		line line
		err  error
	}
	done := make(chan read, 1)
	return func(continued bool) (line, error) {
		if err := s.out.Flush(); err != nil {
			return line{}, err
		}
		if ctx.Err() != nil {
			return line{}, errInterrupted
		}
		go func() {
			l, err := source(continued)
			done <- read{l, err}
		}()
		select {
		case r := <-done:
			return r.line, r.err
		case <-ctx.Done():
			return line{}, errInterrupted
		}
	}
}

var (
	errInterrupted = errors.New("interrupted")
	// ErrAbandoned is readLine's way to drop the command that is being typed.
	ErrAbandoned = errors.New("command abandoned")
)

func (s *session) runCommands(ctx context.Context, r *reader) error {
	for {
		c, err := r.next()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case errors.Is(err, ErrAbandoned):
			continue
		case err != nil:
			return fmt.Errorf("stopped after line %d: %w", r.number, err)
		}
		if terms, err := lex(c.Text); err == nil && c.Fault == "" {
			if len(terms) == 0 {
				continue
			}
			if len(terms) == 1 && !terms[0].parens && slices.Contains(endWords, terms[0].key) {
				return nil
			}
			if text, asked := help(terms); asked {
				s.print(c, Result{Outcome: OK, Text: text})
				continue
			}
		}
		if err := s.runCommand(ctx, c); err != nil {
			return err
		}
	}
}

func (s *session) runCommand(ctx context.Context, c Command) error {
	exec := s.exec
	if s.VerifyOnly || c.Fault != "" {
		exec = verify
	}
	t := &s.tally
	t.Read++
	var result Result
	var excused bool
	var err error
	if s.SkipUnsupported {
		result, excused, err = runSupportedPart(ctx, exec, c)
		result, excused = s.lacking.excuse(c, result, excused)
	} else {
		result, err = exec(ctx, c)
	}
	if err != nil {
		t.Failed++
		return fmt.Errorf("no answer to the command at line %d, so check whether it took effect; no later one was run: %w", c.Line, err)
	}
	t.count(c, result, excused)
	if s.Observe != nil {
		s.Observe(c, result)
	}
	if s.warnings != nil {
		s.warnings.add(c, result)
		result.Text = result.textWithoutWarnings()
	}
	s.print(c, result)
	return s.out.Flush()
}

func (t *tally) count(c Command, r Result, excused bool) {
	switch {
	case excused:
		t.Unsupported++
		if t.excused++; t.excused <= maxSkippedListed {
			t.Skipped = append(t.Skipped, skipped{c.Line, clip(strings.Join(strings.Fields(HideSecrets(c.Text)), " "), excerptChars), r.Skipped})
		}
	case r.Outcome == NotSupported:
		t.Unsupported++
	case r.Outcome == SyntaxError:
		t.SyntaxErrors++
	case r.Outcome != OK:
		t.Failed++
	}
}

func (s *session) banner(hint string) {
	if s.JSON {
		return
	}
	fmt.Fprintln(s.out, "keelq MQSC. Copyright the keelq authors.")
	if s.VerifyOnly {
		fmt.Fprintf(s.out, "Checking MQSC; no command is run.\n%s\n\n", hint)
		return
	}
	fmt.Fprintf(s.out, "Starting MQSC for queue manager %s.\n%s\n\n", visible(s.QMgr), hint)
}

func (s *session) echo(text string, first bool) {
	if s.NoEcho || s.JSON {
		return
	}
	text = visible(strings.ReplaceAll(clip(text, maxEchoChars), "\t", " "))
	switch {
	case first:
		fmt.Fprintf(s.out, "%6d : %s\n", s.tally.Read+1, text)
	case text == "":
		fmt.Fprintln(s.out, "       :")
	default:
		fmt.Fprintf(s.out, "       : %s\n", text)
	}
}

func (s *session) print(c Command, r Result) {
	if !s.JSON {
		fmt.Fprint(s.out, r.Text)
		return
	}
	if r.Settled = nil; r.ID != "" {
		r.Text = "" // the other fields say the same
	}
	s.printJSON(struct {
		Line    int    `json:"line"`
		Command string `json:"command"`
		Result
	}{c.Line, HideSecrets(c.Text), r})
}

func (s *session) printJSON(v any) {
	encoder := json.NewEncoder(s.out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(v) // a write error stays in s.out for the next Flush
}

func (s *session) printTally(stopped error) {
	t := s.tally
	if s.JSON {
		s.printJSON(map[string]tally{"summary": t})
		return
	}
	if stopped != nil {
		id := idFailed
		if unavailable(reason.Of(stopped)) {
			id = "AMQ8146E"
		}
		fmt.Fprintf(s.out, "%s: %s\n", id, t.Stopped)
	}
	printWarnings(s.out, t.Warnings, t.Read)
	if len(t.Skipped) > 0 {
		fmt.Fprintln(s.out, counted(t.excused, "unsupported command was skipped:", "unsupported commands were skipped:"))
		for _, c := range t.Skipped {
			if c.Only != nil {
				c.Command = "only " + strings.Join(c.Only, ", ") + " of " + c.Command
			}
			fmt.Fprintf(s.out, "   line %d: %s\n", c.Line, visible(c.Command))
		}
		if more := t.excused - len(t.Skipped); more > 0 {
			fmt.Fprintf(s.out, "   and %d more\n", more)
		}
	}
	// Monitoring scripts match these three lines exactly.
	fmt.Fprintln(s.out, counted(t.Read, "MQSC command read.", "MQSC commands read."))
	fmt.Fprintln(s.out, counted(t.SyntaxErrors, "command has a syntax error.", "commands have a syntax error."))
	switch n := t.Failed + t.Unsupported; {
	case n > 0:
		fmt.Fprintln(s.out, counted(n, "valid MQSC command could not be processed.", "valid MQSC commands could not be processed."))
	case stopped != nil:
		fmt.Fprintln(s.out, "The rest of the input was not processed.")
	default:
		fmt.Fprintln(s.out, "All valid MQSC commands were processed.")
	}
}

func counted(n int, one, many string) string {
	switch n {
	case 0:
		return "No " + many
	case 1:
		return "One " + one
	}
	return fmt.Sprintf("%d %s", n, many)
}

func clip(s string, maxChars int) string {
	if start := fmt.Sprintf("%.*s", maxChars, s); len(start) < len(s) {
		return start + "..."
	}
	return s
}
