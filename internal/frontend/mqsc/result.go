package mqsc

import (
	"fmt"
	"strings"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/ops/admin"
)

// Outcome is how a command ended.
type Outcome string

// The outcomes of a command.
const (
	OK           Outcome = "ok"
	SyntaxError  Outcome = "syntaxError"
	Failed       Outcome = "failed"
	NotSupported Outcome = "notSupported" // valid MQSC that keelq does not implement
)

// Ids of the messages for which IBM MQ has none.
const (
	idNotSupported    = "KLQ8001E"
	idWarning         = "KLQ8002W"
	idFailed          = "KLQ8003E"
	idLogChanged      = "KLQ8004I"
	idNothingToDo     = "KLQ8005I"
	idQueueStatistics = "KLQ8650I"
)

// Result is what a command did.
type Result struct {
	Outcome Outcome `json:"outcome"`
	// ID and Message are the first line of Text.
	ID      string      `json:"id,omitempty"`
	Message string      `json:"message,omitempty"`
	Reason  reason.Code `json:"reason,omitempty"`
	// Warnings come with a success that the operator may not expect.
	Warnings []string       `json:"warnings,omitempty"`
	Objects  []admin.Object `json:"objects,omitempty"`
	// Settled are warnings of earlier commands that no longer hold, for a script's summary.
	Settled []string `json:"settled,omitempty"`
	// Skipped are the unsupported keywords without which the command was run.
	Skipped []string `json:"skipped,omitempty"`
	// Text is all of the above as runmqsc prints it, in whole lines.
	Text string `json:"text,omitempty"`

	shown []string // the part of Text for each of Objects, and any that follows them
	rows  []map[string]any
}

// Rows has all that is shown of each of Objects, its name and type too, by keyword.
func (r *Result) Rows() []map[string]any { return r.rows }

// Parts is Text in pieces: one for each object, or else one for all of it.
func (r *Result) Parts() []string {
	if len(r.shown) == 0 && r.Text != "" {
		return []string{r.Text}
	}
	return r.shown
}

// report makes a result of one line.
func report(outcome Outcome, id, format string, args ...any) Result {
	message := sentence(fmt.Sprintf(format, args...))
	return Result{Outcome: outcome, ID: id, Message: message, Text: id + ": " + message + "\n"}
}

func unsupported(format string, args ...any) Result {
	r := report(NotSupported, idNotSupported, "Not supported: "+format, args...)
	r.Reason = reason.NotSupported
	return r
}

func (r Result) withWarnings(warnings []string) Result {
	r.Warnings = append(r.Warnings, warnings...)
	for _, warning := range warnings {
		r.Text += warningLine(warning)
	}
	return r
}

func warningLine(warning string) string { return idWarning + ": " + sentence(warning) + "\n" }

// textWithoutWarnings is for a script, which gathers those.
func (r Result) textWithoutWarnings() string {
	for _, warning := range r.Warnings {
		r.Text = strings.Replace(r.Text, warningLine(warning), "", 1)
	}
	return r.Text
}

func sentence(s string) string {
	if s = visible(s); s != "" && 'a' <= s[0] && s[0] <= 'z' {
		s = strings.ToUpper(s[:1]) + s[1:]
	}
	if strings.HasSuffix(s, "?") {
		return s
	}
	return s + "."
}
