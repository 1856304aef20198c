package status

import (
	"context"

	"github.com/keelq/keelq/internal/model/auth"
)

// Logins says what keeps clients from logging in as CONNAUTH means them to.
type Logins struct {
	AuthInfo string
	// Unusable says why CONNAUTH names no object that can be used, if it does not.
	Unusable string
	// DirectoryFault says why the directory cannot be searched, if it cannot.
	DirectoryFault string
}

// Logins tries the directory, if there is one, which may take some seconds.
func (v View) Logins(ctx context.Context) Logins {
	policy := v.m.Directory().Policy()
	l := Logins{AuthInfo: policy.AuthInfo, Unusable: policy.Fault}
	if err := v.m.Login().ProbeLDAP(ctx); err != nil {
		if l.DirectoryFault = "a user who may display its AUTHINFO object is told why"; policy.LDAP != nil && v.sees(policy.LDAP) {
			l.DirectoryFault = err.Error()
		}
	}
	return l
}

// Directories has the one in force, if any, as it last answered.
func (v View) Directories() []auth.Source {
	if ldap := v.m.Directory().Policy().LDAP; ldap != nil {
		return []auth.Source{{Name: ldap.Name, Failing: v.m.Login().LDAPStatus() == "ERROR"}}
	}
	return nil
}

// Issuers are those of qm.ini, as they last answered.
func (v View) Issuers() []auth.Source { return v.m.Login().Issuers() }

// Refusals counts the clients that have been turned away since the start.
func (v View) Refusals() map[auth.Cause]uint64 { return v.m.Directory().Refused.Counts() }
