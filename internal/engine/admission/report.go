package admission

import (
	"fmt"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/chlauth"
	"github.com/keelq/keelq/internal/model/object"
)

func (d Decision) refused(id string, code reason.Code, problem, remedy string) Decision {
	d.Err = code.Errorf("channel %s refuses this client: %s; %s", d.Client.channelName(), problem, remedy)
	d.entry = errlog.Entry{ID: id, Text: fmt.Sprintf("Refused %s: %s.", d.Client.describe(), problem), Action: "If the client should be admitted: " + remedy + "."}
	return d
}

// blocked tells the client nothing of the rule, which may say who would be admitted.
func (d Decision) blocked(by *chlauth.Rule) Decision {
	hint := ""
	if d.Client.Channel == object.DefaultClientChannel {
		hint = ", which is the channel of HTTP and of every client that names no other"
	}
	d.Err = reason.NotAuthorized.Errorf("a CHLAUTH rule keeps this client off channel %s%s; %s in the queue manager's error log names the rule", d.Client.Channel, hint, by.RefusalID())
	return d
}

func (g *Gate) report(d *Decision) {
	who := d.Client.describe()
	d.reportRules(&g.log, who)
	if d.entry.ID != "" {
		g.log.Record(d.entry.ID+who, d.entry)
	}
}

// reportRules leaves a warning about the address to the port.
func (d *Decision) reportRules(log *errlog.Limiter, who string) {
	for _, v := range []chlauth.Verdict{{Rule: d.Address.Rule}, d.Map, d.Block} {
		v.Report(log, who)
	}
}

func (c Client) describe() string { return c.describeOn(c.channelName()) }

// describeOn leaves out the port, so that the log can tell a repeat.
func (c Client) describeOn(channel string) string {
	s := c.Subject()
	s.Address = c.Host()
	return fmt.Sprintf("%v on channel %s", s, channel)
}

// channelName is safe to print, even if the client has made it up.
func (c Client) channelName() string {
	if object.CheckName(c.Channel) != nil {
		return fmt.Sprintf("%.48q", c.Channel)
	}
	return c.Channel
}
