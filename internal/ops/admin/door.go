package admin

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/keelq/keelq/internal/model/auth"
	"github.com/keelq/keelq/internal/model/channel"
	"github.com/keelq/keelq/internal/model/chlauth"
	"github.com/keelq/keelq/internal/model/object"
)

// stillDemanded says what keelq goes on demanding, after a change that in IBM MQ would let clients in unchecked.
func (a *caller) stillDemanded(kind object.Kind, given map[string]string) []string {
	var loosened []string
	for _, setting := range []struct {
		kind        object.Kind
		attr, value string
	}{
		{object.QMgr, "CHLAUTH", "DISABLED"}, {object.QMgr, "CONNAUTH", ""}, {object.AuthInfo, "CHCKCLNT", "NONE"}, {object.AuthInfo, "CHCKCLNT", "OPTIONAL"},
	} {
		if value, ok := given[setting.attr]; ok && kind == setting.kind && value == setting.value {
			loosened = append(loosened, fmt.Sprintf("%s(%s)", setting.attr, cmp.Or(value, "' '")))
		}
	}
	if loosened == nil {
		return nil
	}
	demand := "clients on other machines are still refused until there is a way to log in (keelq user add NAME), and then every client must"
	if a.m.Directory().LoginRequired() {
		demand = "every network client must still log in, and its password, certificate or token is still checked"
	}
	return []string{AboutSecurity + fmt.Sprintf("despite %s, %s", strings.Join(loosened, " and "), demand)}
}

// An obstacle keeps clients off the default channel, which a script that was written for IBM MQ does not expect to matter.
type obstacle struct{ what, remedy string }

// obstacles are those that a client on this machine would meet.
func (a *caller) obstacles() (found []obstacle) {
	const name = object.DefaultClientChannel
	const set, alter = "SET CHLAUTH('" + name + "') ", "ALTER CHANNEL('" + name + "') CHLTYPE(AMQP) "
	rules := a.m.Channels().Rules()
	mapped := rules.Map(chlauth.Caller{Channel: name, Address: chlauth.AddressOf("127.0.0.1:0")})
	if mapped.Refuses() {
		address := "*"
		if mapped.Rule.Profile == name {
			address = mapped.Rule.Text("ADDRESS")
		}
		found = append(found, obstacle{"a rule shuts " + name, set + "TYPE(ADDRESSMAP) ADDRESS('" + address + "') USERSRC(CHANNEL) ACTION(REPLACE)"})
	}
	if rules.BlockedUser(name, auth.Identity{}, true).Refuses() {
		found = append(found, obstacle{"a rule keeps administrators off " + name, set + "TYPE(BLOCKUSER) USERLIST('nobody') ACTION(REPLACE)"})
	}
	def := a.m.Object(object.Channel, name)
	if def == nil {
		return found
	}
	if state, _ := a.m.Channels().Gate.Summary(def); state == channel.Stopped || state == channel.Stopping {
		found = append(found, obstacle{"STOP shuts " + name, "START CHANNEL('" + name + "')"})
	}
	if channel.AdmitsNobody(def.Text("MCAUSER")) {
		found = append(found, obstacle{"MCAUSER shuts " + name, alter + "MCAUSER(' ')"})
	}
	if def.Int("MAXINST") == 0 || def.Int("MAXINSTC") == 0 {
		found = append(found, obstacle{"a limit of 0 shuts " + name, alter + "MAXINST(999999999) MAXINSTC(999999999)"})
	}
	return found
}

// watchDoor is called before a change. What it returns is called after, and warns of each new obstacle and promotion.
func (a *caller) watchDoor() (warnings func() []string) {
	before := a.doorWarnings()
	return func() []string {
		return slices.DeleteFunc(a.doorWarnings(), func(w string) bool { return slices.Contains(before, w) })
	}
}

func (a *caller) doorWarnings() (warnings []string) {
	for _, o := range a.obstacles() {
		warnings = append(warnings, AboutSecurity+fmt.Sprintf("%s, the channel of the console, metrics, the REST API and every AMQP client that names no other; to let them in, use %s", o.what, o.remedy))
	}
	for _, p := range a.view().Promotions() {
		warnings = append(warnings, AboutSecurity+p.What+"; to let them keep their own, use "+p.Remedy)
	}
	return warnings
}

// keepsOwnRights is the warning for an MCAUSER that means IBM MQ's administrator, where that changes no user.
func keepsOwnRights(mcaUser string) string {
	return fmt.Sprintf("MCAUSER('%s') makes nobody an administrator here, and each client keeps its own rights; grant those with SET AUTHREC, or name who is to have every right in a USERMAP or an SSLPEERMAP", mcaUser)
}
