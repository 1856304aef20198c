package admission

import (
	"cmp"
	"fmt"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/auth"
	"github.com/keelq/keelq/internal/model/chlauth"
	"github.com/keelq/keelq/internal/model/object"
)

// Call is what becomes of a partner queue manager that calls a channel.
type Call struct {
	Decision
	// Caller must have Need for as long as the call lasts.
	Caller auth.Subject
	Need   auth.Need
}

// AdmitPartner judges a caller that says it is the queue manager of that name, and logs what the rules say.
func (g *Gate) AdmitPartner(c Client, name string, def *object.Def) Call {
	call := g.decideCall(c, name, def, g.directory.Authorize)
	g.count(&call.Decision)
	call.reportRules(&g.log, fmt.Sprintf("queue manager %.255s, as %s", name, c.describeOn(def.Name)))
	return call
}

// TryPartner is AdmitPartner that logs nothing, for a caller that is only imagined.
func (g *Gate) TryPartner(c Client, name string, def *object.Def) Call {
	return g.decideCall(c, name, def, g.directory.Check)
}

// decideCall admits the user whose rights the channel will have, and whoever may control it. While
// there are no users, that is anyone on loopback.
func (g *Gate) decideCall(c Client, name string, def *object.Def, authorize func(auth.Subject, auth.Need) error) Call {
	call := Call{Decision: Decision{Client: c}, Caller: c.Subject(), Need: auth.OnChannel(auth.Control, def.Name)}
	if !g.consultRules(&call.Decision, chlauth.Caller{Channel: def.Name, Partner: name}) {
		call.Err = reason.NotAuthorized.Errorf("a CHLAUTH rule refuses it")
		return call
	}
	rule, mcaUser := cmp.Or(call.Map.Rule, &chlauth.Rule{}), def.Text("MCAUSER")
	is := func(user string) bool { return user != "" && user == call.Caller.User }
	mapped := g.assigns(rule)
	if mapped {
		call.Client = g.withMappedUser(c, rule)
	} else if mcaUser != "" && !is(mcaUser) {
		call.Client.User, call.Client.Outside, call.Client.Claimed = mcaUser, nil, false
	}
	switch {
	case mapped && rule.Type == chlauth.SSLPeerMap:
		call.Caller, call.Need = call.Client.Subject(), auth.Need{}
	// A name is only claimed, so it must not turn the channel's own user into another.
	case mapped && is(rule.MCAUser), is(mcaUser) && (!mapped || rule.Type != chlauth.QMgrMap):
		call.Need = auth.Need{}
	}
	if call.Err = authorize(call.Caller, call.Need); call.Err == nil && mapped {
		call.Err = authorize(call.Client.Subject(), auth.Need{})
	}
	return call
}
