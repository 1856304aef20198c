package status

import (
	"fmt"
	"strings"

	"github.com/keelq/keelq/internal/model/auth"
	"github.com/keelq/keelq/internal/model/channel"
	"github.com/keelq/keelq/internal/model/chlauth"
	"github.com/keelq/keelq/internal/model/object"
)

// Promotion is a definition that gives an administrator's rights to clients, whoever they have logged in as.
type Promotion struct {
	// What says so, and Remedy is the MQSC command that ends it.
	What, Remedy string
}

// Promotions are shown only to an administrator, since they say how to become one.
func (v View) Promotions() (all []Promotion) {
	directory, rules := v.m.Directory(), v.m.Channels().Rules()
	if !v.sees(&object.Def{Kind: object.ChlAuth}) {
		return nil
	}
	isAdmin := func(user string) bool { return user != "" && directory.IsAdmin(auth.Subject{User: user}) }
	blocks := func(name, user string) bool {
		return !strings.Contains(name, "*") && rules.BlockedUser(name, auth.Identity{User: user}, true).Refuses()
	}
	for _, r := range rules.Select(func(r *chlauth.Rule) bool { return r.Type == chlauth.AddressMap && isAdmin(r.MCAUser) }) {
		if rules.Enabled() && !blocks(r.Profile, r.MCAUser) {
			all = append(all, Promotion{
				fmt.Sprintf("the rule %v gives the rights of the administrator %s to everyone who can log in from there", r, r.MCAUser),
				fmt.Sprintf("SET %v USERSRC(CHANNEL) ACTION(REPLACE)", r),
			})
		}
	}
	if directory.Policy().Adopt {
		return all
	}
	for _, def := range v.m.Objects(object.Channel) {
		user := def.Text("MCAUSER")
		if !isAdmin(user) || !def.ChannelType().ForClients || def.Text(object.ChannelState) == object.ChannelStopped {
			continue
		}
		if channel.TLSOf(def).Peer == nil && rules.LeavesUnmapped(def.Name) && !blocks(def.Name, user) {
			all = append(all, Promotion{
				fmt.Sprintf("channel %s gives the rights of the administrator %s to everyone who can log in, since CONNAUTH has no ADOPTCTX(YES)", def.Name, user),
				fmt.Sprintf("ALTER CHANNEL('%s') CHLTYPE(%s) MCAUSER(' ')", def.Name, def.Text("CHLTYPE")),
			})
		}
	}
	return all
}
