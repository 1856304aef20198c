package admin

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/keelq/keelq/internal/model/auth"
	"github.com/keelq/keelq/internal/model/channel"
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

// watchDoor is called before a change. What it returns is called after, and adds each obstacle and promotion that has come or gone.
func (a *caller) watchDoor() func(Change) Change {
	before := a.doorWarnings()
	return func(c Change) Change {
		after := a.doorWarnings()
		c.Warnings, c.Settled = append(c.Warnings, without(after, before)...), append(c.Settled, without(before, after)...)
		return c
	}
}

func without(all, some []string) []string {
	return slices.DeleteFunc(slices.Clone(all), func(s string) bool { return slices.Contains(some, s) })
}

func (a *caller) doorWarnings() (warnings []string) {
	for _, o := range a.view().Obstacles() {
		warnings = append(warnings, AboutSecurity+fmt.Sprintf("%s; %s, use %s", o.What, o.Purpose, o.Remedy))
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

// mcaUserWarnings are for an MCAUSER with which no client could connect.
func (a *caller) mcaUserWarnings(user string) []string {
	directory := a.m.Directory()
	if user == "" || channel.AdmitsNobody(user) || directory.MeansAdministrator(user) || a.m.Object(object.User, user) != nil ||
		directory.RightsOf(auth.Entity{Name: user}, auth.QMgr, auth.Self)&auth.Connect != 0 {
		return nil
	}
	return []string{mayNotConnect(user)}
}

func mayNotConnect(mcaUser string) string {
	return AboutSecurity + fmt.Sprintf("its MCAUSER, %s, is no user and may not connect yet; grant it rights with SET AUTHREC and PRINCIPAL('%[1]s'), or add that user", mcaUser)
}

// knowsEveryone is false where a directory or an issuer has users and groups, which are not known until they log in.
func (a *caller) knowsEveryone() bool {
	return a.m.Directory().Policy().LDAP == nil && !a.m.Login().TakesTokens()
}
