package advice

import (
	"slices"

	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/ops/status"
)

func (e *exam) failingMessages() (findings []Finding) {
	for i := range e.queues {
		if q := &e.queues[i]; q.MostBackouts > 0 {
			findings = append(findings, e.about(q, e.failingMessage(q, e.failing[q.Def.ID])))
		}
	}
	return findings
}

// failingMessage is given an empty m if the message could not be read in time.
func (e *exam) failingMessage(q *status.Queue, m status.FailingMessage) Finding {
	f := Finding{Severity: Warning, Summary: sprintf("A message on the %s has failed %d times.", title(q), q.MostBackouts)}
	if q.Hidden {
		return f
	}
	if m.ID != "" {
		f.Summary = sprintf("Message %.200q on the %s has failed %d times.", m.ID, title(q), q.MostBackouts)
		f.Fixes = append(f.Fixes, Fix{"See who had it, and look in that program's log", e.shell.Keelq("trace", operand(m.ID)...)})
	}
	if m.Handle != "" && q.Def.Kind == object.QLocal {
		f.Fixes = append(f.Fixes, Fix{"Set it aside", e.shell.Keelq("queue move", slices.Concat([]string{"--handle", m.Handle}, operand(q.Name), []string{"SYSTEM.DEAD.LETTER.QUEUE"})...)})
	}
	alter := func(attribute string) string {
		return e.shell.mqsc("ALTER %v(%s) %s", q.Def.Kind, mqscName(q.Name), attribute)
	}
	if q.Def.Int("BODELAY") > 0 {
		f.Detail = sprintf("It is held back after each failure, and so is its message group. Messages held now: %d.", q.Held)
	} else {
		f.Detail = "It is retried after a pause of up to 3 seconds, and holds up the consumer that comes to it."
		f.Fixes = append(f.Fixes, Fix{"If order does not matter, let others pass it", alter("BODELAY(1000)")})
	}
	if threshold := q.Def.Int("BOTHRESH"); threshold > int64(q.MostBackouts) {
		f.Detail += sprintf(" BOTHRESH moves it at %d.", threshold)
	}
	f.Fixes = append(f.Fixes, Fix{"Have such messages moved to the backout queue", alter("BOTHRESH(5)")})
	return f
}
