package admin

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/auth"
	"github.com/keelq/keelq/internal/model/channel"
	"github.com/keelq/keelq/internal/model/chlauth"
	"github.com/keelq/keelq/internal/model/object"
)

// CheckChannelType refuses an attribute that a channel of that type lacks. It needs no queue manager.
func CheckChannelType(chltype string, attrs map[string]string) error {
	for _, name := range slices.Sorted(maps.Keys(attrs)) {
		if attr := object.Lookup(object.Channel, name); !attr.IsOn(chltype) {
			return reason.OptionsError.Errorf("a %s channel has no %s, which is for %s; leave it out", chltype, name, strings.Join(attr.Subtypes, ", "))
		}
	}
	return nil
}

// resolveChannel checks def, and settles what it keeps of the old definition.
func (a *Admin) resolveChannel(verb string, old, def *object.Def, given map[string]string, change *Change) (*object.Def, error) {
	if old == nil {
		old = &object.Def{Kind: object.Channel}
	} else if was := old.Text("CHLTYPE"); was != def.Text("CHLTYPE") {
		return nil, reason.ObjectTypeError.Errorf("channel %s is a %s and cannot become a %s; delete it first", def.Name, was, def.Text("CHLTYPE"))
	}
	if err := CheckChannelType(def.Text("CHLTYPE"), given); err != nil {
		return nil, err
	}
	password, err := channelPassword(verb, old, def, given)
	if err != nil {
		return nil, err
	}
	def = def.With(map[string]string{"PASSWORD": password, object.ChannelState: old.Text(object.ChannelState)})
	if def, err = holdChannel(old, def); err != nil {
		return nil, err
	}
	if err := channel.Check(def); err != nil {
		return nil, reason.OptionsError.Errorf("%w", err)
	}
	if err := a.mayAimChannel(old, def); err != nil {
		return nil, err
	}
	// A dump gives both, whatever the operator has meant.
	if _, both := given["SSLCIPH"]; !both && given["SSLCAUTH"] == "REQUIRED" && !channel.TLSOf(def).On {
		change.Warnings = append(change.Warnings, AboutSecurity+"SSLCAUTH(REQUIRED) demands no certificate until the channel has TLS; add SSLCIPH(ANY_TLS12_OR_HIGHER)")
	}
	if lack := a.view().LacksTLS(def); lack != "" {
		change.Warnings = append(change.Warnings, AboutSecurity+"nobody can use the channel: "+lack)
	}
	if def.ChannelType().ForClients {
		change.Warnings = append(change.Warnings, a.Channels().clientChannelWarnings(old, def, given)...)
		return def, nil
	}
	if a.Channels().isRunning(old) {
		change.Warnings = append(change.Warnings, "it is running, and keeps its old settings until it next connects")
	}
	if user := given["MCAUSER"]; user != "" && a.m.Directory().LoginRequired() && a.m.Object(object.User, def.Text("MCAUSER")) == nil {
		change.Warnings = append(change.Warnings, fmt.Sprintf("its MCAUSER, %s, is not a user; add that user, or put the name in quotes to keep its case", user))
	}
	if user := def.Text("USERID"); user != "" && password == "" {
		change.Warnings = append(change.Warnings, fmt.Sprintf("it has no password for user %s, since none is ever copied; set one with ALTER CHANNEL and PASSWORD", user))
	}
	return def, nil
}

// channelPassword is the one that def is to have. A password that is not given again stays only with
// its own channel, and only while that goes on calling the same place in the same way.
func channelPassword(verb string, old, def *object.Def, given map[string]string) (string, error) {
	if password, ok := given["PASSWORD"]; ok && password != object.Hidden {
		return password, nil
	}
	password := old.Text("PASSWORD")
	for _, attr := range object.Attrs(object.Channel) {
		if password == "" || !attr.Aims || old.Text(attr.Name) == def.Text(attr.Name) {
			continue
		}
		if verb == "ALTER" {
			return "", reason.OptionsError.Errorf("a change of %s could send the password of channel %s elsewhere; give PASSWORD again with it, or PASSWORD(' ') to remove that", attr.Name, def.Name)
		}
		password = ""
	}
	return password, nil
}

// mayAimChannel keeps a channel from reaching what its author could not. Whoever may change it
// may tune it, but to say whom it serves is to hand out its queue, and the rights of its MCAUSER.
func (a *Admin) mayAimChannel(old, def *object.Def) error {
	aimed := old.Name == "" || slices.ContainsFunc(object.Attrs(object.Channel), func(attr *object.Attr) bool {
		was := old.Text(attr.Name)
		opens := attr.Name == "PORT" || strings.HasPrefix(attr.Name, "MAXINST") && was == "0"
		return (attr.Type != object.Number || opens) && attr.Name != "DESCR" && attr.Name != "PASSWORD" && was != def.Text(attr.Name)
	})
	if a.client == nil || !aimed {
		return nil
	}
	s := channel.ReadSettings(def)
	// A partner must log in as its channel's MCAUSER, so one's own name hands out nothing. A client need not.
	handsOut := func(user string) bool { return user != "" && (s.Type.ForClients || user != a.client.Subject().User) }
	mapsAnyone := func(r *chlauth.Rule) bool {
		return r.Source == chlauth.Mapped && !r.Type.MatchesProof() && r.Overlaps(def.Name) && (s.Type.Answers || s.Type.ForClients && r.Type == chlauth.AddressMap)
	}
	var needs []auth.Need
	switch {
	case handsOut(s.MCAUser), handsOut(old.Text("MCAUSER")):
		needs = append(needs, auth.Need{Admin: "set up or change a channel that hands out the rights of an MCAUSER"})
	case a.Rules().index().Select(mapsAnyone) != nil:
		needs = append(needs, auth.Need{Admin: "set up or change a channel to which a CHLAUTH rule gives an MCAUSER"})
	case s.MCAUser == "" && s.Type.Dials && !s.Type.Sends:
		needs = append(needs, auth.Need{Admin: "set up a channel that fetches messages and has no MCAUSER"})
	}
	if channel.Listener(def) != nil && old.Text("PORT") != def.Text("PORT") {
		needs = append(needs, auth.Need{AnyOf: auth.Create, Type: auth.Listener, Name: def.Name})
	}
	if s.XmitQ != "" {
		needs = append(needs, auth.OnQueue(auth.Get, s.XmitQ))
	}
	return a.require(needs...)
}

// mayUncover judges a deletion, after which a channel's clients come in by the default one, as that is shipped.
func (a Channels) mayUncover(r DeleteRequest) error {
	def := a.m.Object(r.Kind, r.Name)
	if r.Kind != object.Channel || def == nil || !def.ChannelType().ForClients || def.Text("MCAUSER") == "" && r.Name != object.DefaultClientChannel {
		return nil
	}
	return a.require(auth.Need{Admin: "delete " + object.DefaultClientChannel + ", or a client channel that has an MCAUSER"})
}

func lackingChannelType(kind object.Kind, attrs map[string]string) error {
	for name, value := range attrs {
		if instead, lacking := object.LackingChannelTypes[strings.ToUpper(value)]; lacking && kind == object.Channel && strings.EqualFold(name, "CHLTYPE") {
			return reason.NotSupported.Errorf("channels of type %s: %s", strings.ToUpper(value), instead)
		}
	}
	return nil
}
