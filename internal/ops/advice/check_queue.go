package advice

import (
	"slices"
	"strings"

	"github.com/keelq/keelq/internal/base/human"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/object"
)

func title(q *engine.QueueSample) string {
	if q.Def.Kind == object.Sub {
		return "subscription " + q.Def.Name
	}
	return "queue " + q.Def.Name
}

// operand keeps a name from being read as a flag.
func operand(name string) []string {
	if strings.HasPrefix(name, "-") {
		return []string{"--", name}
	}
	return []string{name}
}

// about makes f a finding of q. Of one that may not be seen, only the severity is told.
func (p *patient) about(q *engine.QueueSample, f Finding) Finding {
	if p.sees(q.Def) {
		f.Object = q.Def.Name
		return f
	}
	return Finding{
		Severity: f.Severity, Summary: "A queue or subscription that you may not display needs attention.", Detail: "Its name and figures take the right DSP on it.",
		Fixes: []Fix{{"Ask on the queue manager's machine", p.shell.Keelq("doctor")}},
	}
}

// largestFiles returns nil if no local queue that may be seen has files.
func (p *patient) largestFiles() (largest *engine.QueueSample) {
	for i := range p.queues {
		if q := &p.queues[i]; q.Def.Kind == object.QLocal && q.FileBytes > 0 && (largest == nil || q.FileBytes > largest.FileBytes) && p.sees(q.Def) {
			largest = q
		}
	}
	return largest
}

func (p *patient) damagedQueues() (findings []Finding) {
	for i := range p.queues {
		q := &p.queues[i]
		if q.Damage == nil {
			continue
		}
		name := q.Def.Name
		f := Finding{Severity: Critical, Summary: sprintf("The %s is damaged, and answers reason 2101.", title(q)), Detail: sentence(q.Damage)}
		recoverIt := p.shell.Keelq("recover", operand(name)...)
		switch {
		case p.group != nil:
			if p.follows() {
				f.Severity, f.Summary = Warning, sprintf("This member's copy of %s is damaged.", title(q))
			}
			f.Fixes = []Fix{{"Repair it from the other members", recoverIt}}
		case q.HasImage:
			f.Detail += sprintf(" Until then it holds the log from %s on.", q.MediaExtent)
			f.Fixes = []Fix{{"Rebuild it from the log", recoverIt}}
		case q.Def.Kind == object.Sub:
			f.Fixes = []Fix{{"If you can put its file back, do so, then", recoverIt}, {"Or give it up", p.shell.mqsc("DELETE SUB(%s)", mqscName(name))}}
		default:
			f.Fixes = []Fix{
				{"If you can put its file back, do so, then", recoverIt},
				{"Or save the messages that are intact", p.shell.Keelq("queue export", slices.Concat([]string{"--intact"}, operand(name), []string{"intact.jsonl"})...)},
				{"and then empty it", p.shell.mqsc("CLEAR QLOCAL(%s)", mqscName(name))},
			}
		}
		findings = append(findings, p.about(q, f))
	}
	return findings
}

// nearlyFull is the per cent of a limit at which a queue is reported.
const nearlyFull = 90

func (p *patient) fullQueues() (findings []Finding) {
	for i := range p.queues {
		q := &p.queues[i]
		var has, limit string
		var raised int64
		switch {
		case q.Depth == 0 || engine.IsTemporary(q.Def):
			continue
		case q.Depth*100 >= q.MaxDepth*nearlyFull:
			has, limit, raised = sprintf("%d messages, and its MAXDEPTH is %d", q.Depth, q.MaxDepth), "MAXDEPTH", min(2*max(q.MaxDepth, q.Depth), 999_999_999)
		case q.DataBytes >= q.MaxFileBytes/100*nearlyFull:
			has, limit, raised = sprintf("%s, and its MAXFSIZE is %s", human.Bytes(q.DataBytes), human.Bytes(q.MaxFileBytes)), "MAXFSIZE", 2*max(q.MaxFileBytes, q.DataBytes)/mebibyte
		default:
			continue
		}
		findings = append(findings, p.about(q, Finding{
			Severity: Warning, Summary: sprintf("The %s holds %s.", title(q), has),
			Detail: sprintf("Puts to a full queue are refused. Consumers that have it open: %d.", q.Getters),
			Fixes:  []Fix{{"Have it consumed faster, or raise the limit", p.shell.mqsc("ALTER %v(%s) %s(%d)", q.Def.Kind, mqscName(q.Def.Name), limit, raised)}},
		}))
	}
	return findings
}
