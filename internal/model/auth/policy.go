package auth

import (
	"fmt"
	"time"

	"github.com/keelq/keelq/internal/model/object"
)

// Demand is a value of CHCKCLNT. None of them lowers what Login.Required demands.
type Demand string

// The values of CHCKCLNT.
const (
	CheckNone     Demand = "NONE"
	CheckOptional Demand = "OPTIONAL"
	CheckAdmins   Demand = "REQDADM"
	CheckRequired Demand = "REQUIRED"
)

// Policy is what the queue manager's CONNAUTH puts in force.
type Policy struct {
	// AuthInfo is the name in CONNAUTH, which may be blank.
	AuthInfo    string
	CheckClient Demand
	// Adopt is ADOPTCTX(YES).
	Adopt     bool
	FailDelay time.Duration
	// LDAP is the object, if it describes a directory.
	LDAP *object.Def
	// Fault says why the object cannot be used, if it cannot. Clients must then give the password of one of keelq's own users.
	Fault string
}

// PolicyOf takes CONNAUTH, and the object of that name or nil.
func PolicyOf(name string, def *object.Def) Policy {
	p := Policy{AuthInfo: name, CheckClient: CheckRequired, Adopt: true}
	switch {
	case name == "":
		p.CheckClient, p.Adopt = CheckNone, false
	// A group has no default object until all its members can read one.
	case def == nil && name == object.DefaultAuthInfo:
		p.CheckClient = CheckOptional
	case def == nil:
		p.Fault = fmt.Sprintf("CONNAUTH names %s, and there is no such AUTHINFO object", name)
	case def.Text("AUTHTYPE") != object.IDPWOS && def.Text("AUTHTYPE") != object.IDPWLDAP:
		p.Fault = fmt.Sprintf("CONNAUTH names %s, whose AUTHTYPE is %s and not IDPWOS or IDPWLDAP", name, def.Text("AUTHTYPE"))
	default:
		p.CheckClient, p.Adopt, p.FailDelay = Demand(def.Text("CHCKCLNT")), def.Text("ADOPTCTX") == "YES", time.Duration(def.Int("FAILDLAY"))*time.Second
		if def.Text("AUTHTYPE") == object.IDPWLDAP {
			p.LDAP = def
		}
	}
	return p
}

// review follows a change to CONNAUTH or to an AUTHINFO object.
func (d *Directory) review() {
	was := d.policy.LDAP
	if d.policy = PolicyOf(d.connAuth, d.authInfos[d.connAuth]); d.policy.LDAP != was {
		d.forget()
	}
}

// Policy is the one in force now.
func (d *Directory) Policy() Policy {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return d.policy
}

// LoginRequired reports whether network clients must log in: whether there is a user, a
// directory or an issuer, or a CONNAUTH that may have been meant to name a directory.
func (d *Directory) LoginRequired() bool {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return d.loginRequired()
}

func (d *Directory) loginRequired() bool {
	return len(d.accounts) > 0 || d.policy.LDAP != nil || d.policy.Fault != "" || d.sources.Tokens != nil
}

// OnlyConnAuthRequiresLogin reports whether LoginRequired would be false with another CONNAUTH.
func (d *Directory) OnlyConnAuthRequiresLogin() bool {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return d.loginRequired() && len(d.accounts) == 0 && d.sources.Tokens == nil
}
