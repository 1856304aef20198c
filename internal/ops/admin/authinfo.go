package admin

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/auth"
	"github.com/keelq/keelq/internal/model/authinfo"
	"github.com/keelq/keelq/internal/model/object"
)

// Logins judges AUTHINFO objects and CONNAUTH, and says what they put in force.
type Logins struct{ *caller }

// Logins acts for the same client.
func (a *Admin) Logins() Logins { return Logins{a.caller} }

// loginsNeed is for whatever chooses a directory, which is given passwords and names administrators.
var loginsNeed = auth.Need{Admin: "change how clients log in"}

func authInfoNeed(right auth.Rights, name string) auth.Need {
	if right == auth.Display {
		return auth.Need{AnyOf: right, Type: auth.AuthInfo, Name: name}
	}
	return loginsNeed
}

// resolveAuthInfo checks def, and settles its password.
func (a Logins) resolveAuthInfo(old, def *object.Def, given map[string]string, change *Change) (*object.Def, error) {
	authType := def.Text("AUTHTYPE")
	if old == nil {
		old = &object.Def{Kind: object.AuthInfo}
	} else if was := old.Text("AUTHTYPE"); was != authType {
		return nil, reason.ObjectTypeError.Errorf("AUTHINFO %s is of type %s and cannot become %s; delete it first, or choose another name", def.Name, was, authType)
	}
	for _, name := range slices.Sorted(maps.Keys(given)) {
		if attr := object.Lookup(def.Kind, name); !attr.IsOn(authType) {
			return nil, reason.OptionsError.Errorf("AUTHTYPE(%s) has no %s, which is for %s; leave it out", authType, name, strings.Join(attr.Subtypes, " and "))
		}
	}
	password, err := ldapPassword(old, def, given)
	if err != nil {
		return nil, err
	}
	def = def.With(map[string]string{"LDAPPWD": password})
	switch idle := strings.HasPrefix(def.Name, object.AuthInfoPrefix) && a.m.Directory().Policy().AuthInfo != def.Name; {
	case authType == object.IDPWLDAP:
		settings, err := authinfo.ReadLDAP(def)
		if err != nil {
			return nil, reason.OptionsError.Errorf("%w", err)
		}
		if !idle {
			change.Warnings = append(change.Warnings, directoryWarnings(def, settings)...)
		}
	case authType != object.IDPWOS && !idle:
		change.Warnings = append(change.Warnings, "it is stored but is not in force: keelq does not check whether a certificate has been revoked")
	}
	return def, nil
}

// ldapPassword is the one that def is to have. One that is not given again stays only with its own
// object, and only while that calls the same directory in the same way.
func ldapPassword(old, def *object.Def, given map[string]string) (string, error) {
	// A display's asterisks, of which IBM MQ's has more than keelq's, are no password.
	password, ok := given["LDAPPWD"]
	if ok && (!strings.HasPrefix(password, object.Hidden) || strings.Trim(password, "*") != "") {
		return password, nil
	}
	if password = old.Text("LDAPPWD"); password == "" || def.Text("LDAPUSER") == "" {
		return "", nil
	}
	for _, attr := range object.Attrs(def.Kind) {
		if attr.Aims && old.Text(attr.Name) != def.Text(attr.Name) {
			return "", reason.OptionsError.Errorf("a change of %s could send the password of AUTHINFO %s elsewhere; give LDAPPWD again with it, or LDAPPWD(' ') to remove that", attr.Name, def.Name)
		}
	}
	return password, nil
}

func directoryWarnings(def *object.Def, s authinfo.LDAP) (warnings []string) {
	if attr := s.Lacks(); attr != "" {
		warnings = append(warnings, fmt.Sprintf("nobody can log in through AUTHINFO %s while it has no %s; set that with ALTER AUTHINFO", def.Name, attr))
	}
	if def.Text("ADMINGRP") != "" && s.Method == "" {
		warnings = append(warnings, "ADMINGRP has no effect with AUTHORMD(OS), which reads no groups; give AUTHORMD(SEARCHGRP)")
	}
	return warnings
}

// checkConnAuth judges a definition of the queue manager.
func (a Logins) checkConnAuth(old, def *object.Def, change *Change) error {
	name := def.Text("CONNAUTH")
	if name == old.Text("CONNAUTH") {
		return nil
	}
	// As in IBM MQ, a script may name the object before it defines it.
	switch next := auth.PolicyOf(name, a.m.Object(object.AuthInfo, name)); {
	case next.Fault != "":
		change.Warnings = append(change.Warnings, AboutSecurity+next.Fault+"; until that is put right, only keelq's own users can log in, and every client must")
	case next.LDAP != nil:
		change.Warnings = append(change.Warnings, AboutSecurity+"from now on every AMQP and HTTP client must log in, and an AMQP client cannot use SCRAM")
	case a.m.Directory().OnlyConnAuthRequiresLogin():
		change.Warnings = append(change.Warnings, AboutSecurity+"that leaves no way to log in: clients on this machine now need no login, and all others are refused")
	}
	return a.require(loginsNeed)
}

func (a Logins) checkNotInForce(r DeleteRequest) error {
	if r.Kind != object.AuthInfo || a.m.Object(r.Kind, r.Name) == nil || a.m.Directory().Policy().AuthInfo != r.Name {
		return nil
	}
	return reason.ObjectInUse.Errorf("AUTHINFO %s is in force; name another with ALTER QMGR CONNAUTH first, or define this one again with REPLACE", r.Name)
}

// Refresh forgets what outside sources have said, and describes the logins that are in force.
// Definitions are never stale. With certificates it reads the TLS files now, and says whether they can be used.
func (a Logins) Refresh(certificates bool) (inForce string, change Change, err error) {
	err = a.audited(auth.OnQMgr(auth.Change), "REFRESH SECURITY", func() error {
		a.m.Login().Refresh()
		if network := a.m.Network(); network != nil && certificates {
			return network.ReloadCertificates()
		}
		return nil
	})
	policy := a.m.Directory().Policy()
	switch inForce = "clients log in as keelq's own users"; {
	case policy.Fault != "":
		change.Warnings = []string{policy.Fault + "; define that object, or alter CONNAUTH"}
	case policy.LDAP != nil:
		settings, _ := authinfo.ReadLDAP(policy.LDAP) // which DEFINE has checked
		inForce, change.Warnings = inForce+", or through the directory "+policy.AuthInfo, directoryWarnings(policy.LDAP, settings)
	case !a.m.Login().Required():
		inForce = "there is no way to log in, so only clients on this machine are served"
	}
	if a.m.Login().TakesTokens() {
		inForce += ", or with a token"
	}
	return inForce, change, err
}
