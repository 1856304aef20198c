package status

import "context"

// Logins says what keeps clients from logging in as CONNAUTH and qm.ini mean them to.
type Logins struct {
	AuthInfo string
	// Unusable says why CONNAUTH names no object that can be used, if it does not.
	Unusable string
	// DirectoryFault says why the directory cannot be searched, if it cannot.
	DirectoryFault string
	// FailingIssuers are those whose keys could not be fetched at the last attempt.
	FailingIssuers []string
}

// Logins tries the directory, if there is one, which may take some seconds.
func (v View) Logins(ctx context.Context) Logins {
	policy := v.m.Directory().Policy()
	l := Logins{AuthInfo: policy.AuthInfo, Unusable: policy.Fault, FailingIssuers: v.m.Login().FailingIssuers()}
	if err := v.m.Login().ProbeLDAP(ctx); err != nil {
		if l.DirectoryFault = "a user who may display its AUTHINFO object is told why"; policy.LDAP != nil && v.sees(policy.LDAP) {
			l.DirectoryFault = err.Error()
		}
	}
	return l
}
