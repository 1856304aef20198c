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
func (d Decision) blocked(id string) Decision {
	hint := ""
	if d.Client.Channel == object.DefaultClientChannel {
		hint = ", which is the channel of HTTP and of every client that names no other"
	}
	d.Err = reason.NotAuthorized.Errorf("a CHLAUTH rule keeps this client off channel %s%s; %s in the queue manager's error log names the rule", d.Client.Channel, hint, id)
	return d
}

func (g *Gate) report(d *Decision) {
	who := d.Client.describe()
	for _, v := range []chlauth.Verdict{d.Map, d.Block} {
		v.Report(&g.log, who)
	}
	if d.entry.ID != "" {
		g.log.Record(d.entry.ID+who, d.entry)
	}
}

// describe leaves out the port, so that the log can tell a repeat.
func (c Client) describe() string {
	s := c.Subject()
	s.Address = c.Host()
	return fmt.Sprintf("%v on channel %s", s, c.channelName())
}

// channelName is safe to print, even if the client has made it up.
func (c Client) channelName() string {
	if object.CheckName(c.Channel) != nil {
		return fmt.Sprintf("%.48q", c.Channel)
	}
	return c.Channel
}
