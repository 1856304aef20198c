package status

import (
	"fmt"
	"slices"
	"strings"

	"github.com/keelq/keelq/internal/model/auth"
	"github.com/keelq/keelq/internal/model/channel"
	"github.com/keelq/keelq/internal/model/chlauth"
	"github.com/keelq/keelq/internal/model/object"
)

// Obstacle keeps clients off the default channel, which a script that was written for IBM MQ does not expect to matter.
type Obstacle struct {
	// What says so. Remedy is an MQSC command, and Purpose says whom that lets in.
	What, Purpose, Remedy string
	// Confirmation is empty unless the channel may have been shut by accident. It is the command that shuts it on purpose.
	Confirmation string
}

const (
	setDefault   = "SET CHLAUTH('" + object.DefaultClientChannel + "') "
	ofTheConsole = object.DefaultClientChannel + ", the channel of the console, metrics, the REST API and every AMQP client that names no other"
)

// Obstacles are those of the definitions that the user may display.
func (v View) Obstacles() (found []Obstacle) {
	const name = object.DefaultClientChannel
	const alter = "ALTER CHANNEL('" + name + "') CHLTYPE(AMQP) "
	add := func(what, remedy string) {
		found = append(found, Obstacle{What: what + " " + ofTheConsole, Purpose: "to let them in", Remedy: remedy})
	}
	if rules := v.m.Channels().Rules(); v.sees(&object.Def{Kind: object.ChlAuth}) {
		if rule := shutBy(rules, name); rule != nil {
			found = append(found, v.ruleObstacle(rule))
		}
		if rules.BlockedUser(name, auth.Identity{}, true).Refuses() {
			add("a rule keeps administrators off", setDefault+"TYPE(BLOCKUSER) USERLIST('nobody') ACTION(REPLACE)")
		}
	}
	def := v.m.Object(object.Channel, name)
	if def == nil || !v.sees(def) {
		return found
	}
	if state, _ := v.m.Channels().Gate.Summary(def); isStopped(state) {
		add("STOP shuts", "START CHANNEL('"+name+"')")
	}
	if channel.AdmitsNobody(def.Text("MCAUSER")) {
		add("MCAUSER shuts", alter+"MCAUSER(' ')")
	}
	if def.Int("MAXINST") == 0 || def.Int("MAXINSTC") == 0 {
		add("a limit of 0 shuts", alter+"MAXINST(999999999) MAXINSTC(999999999)")
	}
	return found
}

// IsStopped reports whether an operator has shut it.
func (c *Channel) IsStopped() bool { return isStopped(c.State) }

func isStopped(s channel.State) bool { return s == channel.Stopped || s == channel.Stopping }

// shutBy is the rule that keeps this machine's clients off a channel, unless a stronger one admits some client.
func shutBy(rules *chlauth.Index, name string) *chlauth.Rule {
	v := rules.Map(chlauth.Caller{Channel: name, Address: chlauth.AddressOf("127.0.0.1:0")})
	if !v.Refuses() || len(rules.Select(func(r *chlauth.Rule) bool {
		forClients := r.Type == chlauth.AddressMap || r.Type.MatchesProof()
		return forClients && r.Source != chlauth.NoAccess && chlauth.Match(r.Profile, name) && chlauth.Compare(r, v.Rule) < 0
	})) > 0 {
		return nil
	}
	return v.Rule
}

// ruleObstacle admits as few as it can, since whoever may use the default channel can leave the limits of its own behind.
func (v View) ruleObstacle(rule *chlauth.Rule) Obstacle {
	o := Obstacle{
		What:    "a rule shuts " + ofTheConsole,
		Purpose: "once there are users, give a USERMAP only to administrators and monitoring; until then, to let in this machine, whose applications can then skip their own channels",
		Remedy:  setDefault + "TYPE(ADDRESSMAP) ADDRESS('127.0.0.1') USERSRC(CHANNEL) ACTION(REPLACE)",
	}
	if v.m.Directory().LoginRequired() {
		user, users := "NAME", v.m.Objects(object.User)
		if i := slices.IndexFunc(users, func(d *object.Def) bool { return auth.ReadUser(d).Admin }); i >= 0 {
			user = strings.ReplaceAll(users[i].Name, "'", "''")
		}
		o.Purpose = "for each administrator and the monitoring user, but not for an application with a channel of its own"
		o.Remedy = fmt.Sprintf("%sTYPE(USERMAP) CLNTUSER('%s') USERSRC(CHANNEL) ACTION(REPLACE)", setDefault, user)
	}
	if rule.Profile != object.DefaultClientChannel {
		o.Confirmation = setDefault + "TYPE(ADDRESSMAP) ADDRESS('*') USERSRC(NOACCESS) ACTION(REPLACE)"
	}
	return o
}

// LacksTLS says why no caller can have the TLS that a channel demands, and what to do. It is empty if one can.
func (v View) LacksTLS(def *object.Def) string {
	t, demands, network := def.ChannelType(), channel.TLSOf(def), v.m.Network()
	if network == nil || !demands.On || !t.ForClients && (!t.Answers || t.Dials) {
		return ""
	}
	switch own, authority := network.Certificates(); {
	case !own:
		return "it has SSLCIPH, and the queue manager has no certificate; set CertFile and KeyFile in the TLS stanza of qm.ini, and restart"
	case !authority && (demands.CallerCertificate || demands.Peer != nil):
		return "it demands a caller's certificate, and the queue manager trusts no authority for those; set ClientCAFile in the TLS stanza of qm.ini and restart, or give the channel SSLCAUTH(OPTIONAL) and no SSLPEER"
	}
	return ""
}
