package advice

import (
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/object"
)

func (e *exam) routeFaults() (findings []Finding) {
	for _, fault := range e.view.RouteFaults() {
		def, name := fault.Def, mqscName(fault.Def.Name)
		f := Finding{Severity: Warning, Object: def.Name, Detail: sentence(reason.Text(fault.Err))}
		look := e.shell.mqsc("DISPLAY %v(%s)", def.Kind, name)
		switch {
		case def.Kind == object.QMgr:
			f.Summary, look = "The queue manager's DEFXMITQ or DEADQ cannot be used.", e.shell.mqsc("DISPLAY QMGR DEFXMITQ DEADQ")
		case def.Kind == object.QRemote:
			f.Summary = sprintf("Remote queue %s has no route, so puts to it fail.", def.Name)
		case def.Kind == object.Sub:
			f.Summary = sprintf("Publications that match subscription %s are refused.", def.Name)
		case def.Text("STRMQOS") == "MUSTDUP":
			f.Severity, f.Summary = Critical, sprintf("Puts to %s are refused, because they cannot be copied to %s.", def.Name, def.Text("STREAMQ"))
		default:
			f.Summary = sprintf("Messages on %s cannot be copied to %s.", def.Name, def.Text("STREAMQ"))
		}
		f.Fixes = []Fix{{"Do that, or correct the definition that this shows", look}}
		findings = append(findings, f)
	}
	return findings
}

// uncopiedFor is how long a copy that was not made stays a finding.
const uncopiedFor = time.Hour

func (e *exam) uncopied() (findings []Finding) {
	for i := range e.queues {
		q := &e.queues[i]
		if q.Uncopied == 0 || time.Since(q.LastUncopied) > uncopiedFor {
			continue
		}
		findings = append(findings, e.about(q, Finding{
			Severity: Warning, Summary: sprintf("Messages on the %s were not copied to its STREAMQ: %d since the start.", title(q), q.Uncopied),
			Detail: sprintf("The last was at %s. The error log has the cause, as KLQ0710W.", q.LastUncopied.Format(time.TimeOnly)),
			Fixes:  []Fix{{"Put that right. To have such puts refused instead", e.shell.mqsc("ALTER QLOCAL(%s) STRMQOS(MUSTDUP)", mqscName(q.Name))}},
		}))
	}
	return findings
}
