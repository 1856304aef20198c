package admission

import (
	"cmp"
	"fmt"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/auth"
	"github.com/keelq/keelq/internal/model/chlauth"
	"github.com/keelq/keelq/internal/model/object"
)

func (d Decision) refused(id string, code reason.Code, problem, remedy string) Decision {
	d.Err = code.Errorf("channel %s refuses this client: %s; %s", d.Client.channelName(), problem, remedy)
	d.entry = errlog.Entry{ID: id, Text: problem, Action: "If the client should be admitted: " + remedy + "."}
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

// pointToChannel is for a client that has come to the default channel, and may have meant another.
func (g *Gate) pointToChannel(d *Decision) {
	if meant := g.InAnotherCase(d.Client.VirtualHost); g.Channel(meant) != nil {
		d.hint = fmt.Sprintf(" (its hostname, %s, differs only by case from channel %s)", d.Client.VirtualHost, meant)
		d.Err = reason.Of(d.Err).Errorf("%s%s", reason.Text(d.Err), d.hint)
	}
}

func (g *Gate) report(d *Decision) {
	who := d.Client.describe() + d.hint
	g.count(d)
	d.reportRules(&g.log, who)
	if e := d.entry; e.ID != "" {
		e.Text = fmt.Sprintf("Refused %s: %s.", who, e.Text)
		g.log.Record(e.ID+who, e)
	}
}

var causes = map[string]auth.Cause{
	"AMQ9519E": auth.UnknownChannel, "KLQ0801E": auth.StoppedChannel, "AMQ9489E": auth.FullChannel, "AMQ9490E": auth.FullChannel,
	"AMQ9639E": auth.LacksTLS, "AMQ9631E": auth.LacksTLS, "AMQ9637E": auth.LacksTLS, "AMQ9636E": auth.LacksTLS,
}

func (g *Gate) count(d *Decision) {
	switch tally := &g.directory.Refused; {
	case d.Address.Refuses():
		tally.Count(auth.BlockedAddress)
	case d.Map.Refuses() || d.Block.Refuses():
		tally.Count(auth.BlockedByRule)
	case d.Err != nil:
		tally.Count(cmp.Or(causes[d.entry.ID], auth.UnfitUser))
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
	if s.Address = c.Host(); c.Login.Proof == auth.Unproved && c.Certificate() != nil {
		return fmt.Sprintf("%v with the certificate of %.255s on channel %s", s, c.SubjectName(), channel)
	}
	return fmt.Sprintf("%v on channel %s", s, channel)
}

// channelName is safe to print, even if the client has made it up.
func (c Client) channelName() string {
	if object.CheckName(c.Channel) != nil {
		return fmt.Sprintf("%.48q", c.Channel)
	}
	return c.Channel
}
