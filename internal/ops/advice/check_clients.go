package advice

import (
	"strings"

	"github.com/keelq/keelq/internal/model/object"
)

// shutClientChannels leaves to notes what an operator has shut on purpose.
func (e *exam) shutClientChannels() (findings []Finding) {
	for _, o := range e.view.Obstacles() {
		if o.Confirmation == "" {
			e.notes = append(e.notes, sentence(o.What))
			continue
		}
		findings = append(findings, Finding{
			Severity: Warning, Object: object.DefaultClientChannel, Summary: sentence(o.What), Detail: "That rule is for many channels, and no other lets anyone use this one.",
			Fixes: []Fix{{strings.TrimSuffix(sentence(o.Purpose), "."), e.shell.mqsc("%s", o.Remedy)}, {"Or, if it is to stay shut", e.shell.mqsc("%s", o.Confirmation)}},
		})
	}
	for _, c := range e.view.ClientChannels() {
		stopped := c.IsStopped()
		if stopped && c.Name != object.DefaultClientChannel {
			e.notes = append(e.notes, sprintf("Channel %s is stopped, and refuses its clients until START CHANNEL(%s).", c.Name, mqscName(c.Name)))
		}
		if lack := e.view.LacksTLS(c.Def); lack != "" && !stopped {
			findings = append(findings, Finding{
				Severity: Warning, Object: c.Name, Summary: sprintf("No client can use channel %s.", c.Name), Detail: sentence(lack),
				Fixes: []Fix{
					{"Once qm.ini has the files", e.shell.Keelq("stop") + " && " + e.shell.Keelq("start")},
					{"Or, if nobody is to use it", e.shell.mqsc("STOP CHANNEL(%s)", mqscName(c.Name))},
				},
			})
		}
	}
	return findings
}

func (e *exam) boundedNotes() []string {
	if more := len(e.notes) - maxFindings; more > 0 {
		return append(e.notes[:maxFindings], sprintf("There are %d more like these.", more))
	}
	return e.notes
}
