package advice

import (
	"slices"

	"github.com/keelq/keelq/internal/model/channel"
	"github.com/keelq/keelq/internal/ops/status"
)

func (e *exam) stuckChannels() (findings []Finding) {
	for i := range e.channels {
		c := &e.channels[i]
		if !c.IsStuck() {
			continue
		}
		name := mqscName(c.Name)
		f := Finding{Severity: Warning, Object: c.Name, Summary: c.Trouble() + ".", Detail: "No message is lost, and none crosses meanwhile."}
		if c.LastError != "" {
			f.Detail += " " + sentence(c.LastError)
		}
		switch {
		case c.Hidden:
			f.Summary, f.Detail = "A channel that you may not display needs attention.", "Its name and state take the right DSP on it."
			f.Fixes = []Fix{{"Ask on the queue manager's machine", e.shell.Keelq("doctor")}}
		case c.NeedsReset:
			f.Detail = sentence(c.LastError)
			f.Fixes = []Fix{{"Once you know what is missing or would arrive twice, in MQSC at the sending end", sprintf("RESET CHANNEL(%s)", name)}}
		case c.State == channel.Stopped:
			f.Fixes = []Fix{{"Start it", e.shell.mqsc("START CHANNEL(%s)", name)}}
		default:
			f.Fixes = []Fix{{"Once that is put right, have it try at once", e.shell.mqsc("START CHANNEL(%s)", name)}}
		}
		findings = append(findings, f)
	}
	return findings
}

func (e *exam) unservedQueues() (findings []Finding) {
	for _, q := range status.Unserved(e.queues, e.channels) {
		f := Finding{Severity: Warning, Summary: sprintf("No channel serves transmission queue %s, and the messages that wait on it are %d.", q.Name, q.Depth)}
		switch i := slices.IndexFunc(e.channels, func(c status.Channel) bool { return c.XmitQ == q.Name }); {
		case i < 0:
			f.Detail = "No channel that can run here has it as its XMITQ."
			f.Fixes = []Fix{{"Define a sender, and a RCVR of the same name at its partner, and then start it", e.shell.mqsc("DEFINE CHANNEL(NAME) CHLTYPE(SDR) CONNAME('HOST(PORT)') XMITQ(%s)", mqscName(q.Name))}}
		case e.channels[i].Address == "":
			f.Detail = sprintf("Channel %s waits for its requester to call.", e.channels[i].Name)
			f.Fixes = []Fix{{"In MQSC at the other end, start the requester", sprintf("START CHANNEL(%s)", mqscName(e.channels[i].Name))}}
		default:
			f.Detail = sprintf("Channel %s has not been started.", e.channels[i].Name)
			f.Fixes = []Fix{{"Start it", e.shell.mqsc("START CHANNEL(%s)", mqscName(e.channels[i].Name))}}
		}
		findings = append(findings, e.about(q, f))
	}
	return findings
}

func (e *exam) missingQueues() (findings []Finding) {
	for _, m := range e.view.MissingQueues(e.queues) {
		f := Finding{
			Severity: Warning, Object: m.Name, Summary: m.String() + ".", Detail: "What cannot be delivered stays where it is, and holds up its channel.",
			Fixes: []Fix{{"Define it, unless the name is wrong", e.shell.mqsc("DEFINE QLOCAL(%s)", mqscName(m.Name))}},
		}
		if m.Of != nil {
			f.Object, f.Detail = m.Of.Name, "Messages that reach BOTHRESH cannot go there."
		}
		findings = append(findings, f)
	}
	return findings
}
