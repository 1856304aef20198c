package advice

import (
	"slices"
	"strings"

	"github.com/keelq/keelq/internal/base/human"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/ops/status"
)

func title(q *status.Queue) string { return q.Noun() + " " + q.Name }

// operand keeps a name from being read as a flag.
func operand(name string) []string {
	if strings.HasPrefix(name, "-") {
		return []string{"--", name}
	}
	return []string{name}
}

// about makes f a finding of q. Of one that may not be seen, only the severity is told.
func (e *exam) about(q *status.Queue, f Finding) Finding {
	if !q.Hidden {
		f.Object = q.Name
		return f
	}
	return Finding{
		Severity: f.Severity, Summary: "A queue or subscription that you may not display needs attention.", Detail: "Its name and figures take the right DSP on it.",
		Fixes: []Fix{{"Ask on the queue manager's machine", e.shell.Keelq("doctor")}},
	}
}

// largestFiles returns nil if no local queue that may be seen has files.
func (e *exam) largestFiles() (largest *status.Queue) {
	for i := range e.queues {
		if q := &e.queues[i]; q.Def.Kind == object.QLocal && q.FileBytes > 0 && (largest == nil || q.FileBytes > largest.FileBytes) && !q.Hidden {
			largest = q
		}
	}
	return largest
}

func (e *exam) damagedQueues() (findings []Finding) {
	for i := range e.queues {
		q := &e.queues[i]
		if q.Damage == "" {
			continue
		}
		name := q.Name
		f := Finding{Severity: Critical, Summary: sprintf("The %s is damaged, and answers reason 2101.", title(q)), Detail: sentence(q.Damage)}
		recoverIt := e.shell.Keelq("recover", operand(name)...)
		switch {
		case e.Group != nil:
			if e.Follows() {
				f.Severity, f.Summary = Warning, sprintf("This member's copy of %s is damaged.", title(q))
			}
			f.Fixes = []Fix{{"Repair it from the other members", recoverIt}}
		case q.MediaExtent != "":
			f.Detail += sprintf(" Until then it holds the log from %s on.", q.MediaExtent)
			f.Fixes = []Fix{{"Rebuild it from the log", recoverIt}}
		case q.Def.Kind == object.Sub:
			f.Fixes = []Fix{{"If you can put its file back, do so, then", recoverIt}, {"Or give it up", e.shell.mqsc("DELETE SUB(%s)", mqscName(name))}}
		default:
			f.Fixes = []Fix{
				{"If you can put its file back, do so, then", recoverIt},
				{"Or save the messages that are intact", e.shell.Keelq("queue export", slices.Concat([]string{"--intact"}, operand(name), []string{"intact.jsonl"})...)},
				{"and then empty it", e.shell.mqsc("CLEAR QLOCAL(%s)", mqscName(name))},
			}
		}
		findings = append(findings, e.about(q, f))
	}
	return findings
}

// nearlyFull is the per cent of a limit at which a queue is reported.
const nearlyFull = 90

func (e *exam) fullQueues() (findings []Finding) {
	for i := range e.queues {
		q := &e.queues[i]
		var has, limit string
		var raised int64
		switch {
		case q.Depth == 0 || q.Temporary:
			continue
		case q.Depth*100 >= q.MaxDepth*nearlyFull:
			has, limit, raised = sprintf("%d messages, and its MAXDEPTH is %d", q.Depth, q.MaxDepth), "MAXDEPTH", min(2*max(q.MaxDepth, q.Depth), 999_999_999)
		case q.DataBytes >= q.MaxFileBytes/100*nearlyFull:
			has, limit, raised = sprintf("%s, and its MAXFSIZE is %s", human.Bytes(q.DataBytes), human.Bytes(q.MaxFileBytes)), "MAXFSIZE", 2*max(q.MaxFileBytes, q.DataBytes)/mebibyte
		default:
			continue
		}
		findings = append(findings, e.about(q, Finding{
			Severity: Warning, Summary: sprintf("The %s holds %s.", title(q), has),
			Detail: sprintf("Puts to a full queue are refused. Consumers that have it open: %d.", q.Getters),
			Fixes:  []Fix{{"Have it consumed faster, or raise the limit", e.shell.mqsc("ALTER %v(%s) %s(%d)", q.Def.Kind, mqscName(q.Name), limit, raised)}},
		}))
	}
	return findings
}
