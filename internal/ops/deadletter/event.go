package deadletter

import (
	"fmt"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/base/reason"
)

// Outcome is what has become of a message.
type Outcome string

// With the last three, the message is still on the queue.
const (
	Retried   Outcome = "retried"
	Forwarded Outcome = "forwarded"
	Discarded Outcome = "discarded"
	Ignored   Outcome = "ignored"
	// Failed letters have had all the attempts of all the rules that match.
	Failed   Outcome = "failed"
	NoLetter Outcome = "not-a-letter"
)

// Event is the end of a message's course through the table.
type Event struct {
	Outcome   Outcome `json:"outcome"`
	MessageID string  `json:"messageId,omitempty"`
	// Handle names a message that is still on the queue.
	Handle string `json:"handle,omitempty"`
	// Line is that of the rule that decided, if one did.
	Line int `json:"line,omitempty"`
	// Reason and Destination are the letter's.
	Reason      reason.Code `json:"reason,omitempty"`
	Destination string      `json:"destination,omitempty"`
	To          string      `json:"to,omitempty"`
	// Error is why the last attempt failed.
	Error string `json:"error,omitempty"`
}

// Result counts the events of a run.
type Result struct {
	Queue     string `json:"queue"`
	Retried   int64  `json:"retried"`
	Forwarded int64  `json:"forwarded"`
	Discarded int64  `json:"discarded"`
	Ignored   int64  `json:"ignored"`
	Failed    int64  `json:"failed"`
	NoLetters int64  `json:"notLetters"`
	// Unreached counts the messages that were locked or delayed when the handler ran out of work.
	Unreached int64 `json:"unreached"`
}

// Add counts an event.
func (r *Result) Add(e Event) {
	counts := map[Outcome]*int64{
		Retried: &r.Retried, Forwarded: &r.Forwarded, Discarded: &r.Discarded, Ignored: &r.Ignored, Failed: &r.Failed, NoLetter: &r.NoLetters,
	}
	if count := counts[e.Outcome]; count != nil {
		*count++
	}
}

func eventOf(o Outcome, l *letter, by *Rule) Event {
	e := Event{Outcome: o, MessageID: l.msg.ID(), Reason: l.Reason, Destination: l.destination.Name}
	if by != nil {
		e.Line = by.Line
	}
	return e
}

// tell reports an event. The error log gets the first of each rule's discards, and the first
// failure, since nobody may read the output of a handler that runs as a service.
func (h *handler) tell(e Event) {
	h.result.Add(e)
	h.report(e)
	switch {
	case e.Outcome == Discarded && h.isFirst(e):
		h.Manager.Report(errlog.Entry{
			ID: "KLQ0750I", Text: fmt.Sprintf("The dead-letter handler is discarding letters from %s by the rule of line %d, beginning with %.300q.", h.result.Queue, e.Line, e.MessageID),
			Explanation: "The handler's output names each, and keelq trace shows it as a get by the handler.",
			Action:      "None, if that is meant. Otherwise stop the handler, and see whether keelq replay can bring them back.",
		})
	case e.Outcome == Failed && h.isFirst(e):
		h.Manager.Report(errlog.Entry{
			ID: "KLQ0751W", Text: fmt.Sprintf("The dead-letter handler has left the letter %.300q on %s, after all its attempts: %s", e.MessageID, h.result.Queue, e.Error),
			Explanation: "The handler's output names any others. They get no further attempt until it is started again.",
			Action:      "Put that right, or end the table with a rule that forwards what is left to a queue that somebody watches.",
		})
	}
}

func (h *handler) isFirst(e Event) bool {
	first := !h.logged[e.Line]
	h.logged[e.Line] = true
	return first
}
