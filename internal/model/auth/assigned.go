package auth

import "strings"

// MeansAdministrator reports whether an MCAUSER is no user's name, and is that of the account under which IBM MQ runs.
func (d *Directory) MeansAdministrator(mcaUser string) bool {
	return (strings.EqualFold(mcaUser, "mqm") || strings.EqualFold(mcaUser, "MUSR_MQADMIN")) && d.account(mcaUser) == nil
}

// Prover is the user who has logged in, whichever rights it has been given. It is empty if none has.
func (s Subject) Prover() string {
	if s.Assigned {
		return s.Login.User
	}
	return s.User
}

// assignedAccount is for an MCAUSER, which need not be a user: it then has its own authority records.
// The name gives nothing to a client whose login is missing, or is no longer good.
func (d *Directory) assignedAccount(s Subject) (_ *account, problem, remedy string) {
	if login := s.Login; login.Proof != Unproved {
		if a, problem, remedy := d.accountOf(Subject{User: login.User, Outside: login.Outside}); a == nil {
			return nil, problem, remedy
		}
	} else if d.loginRequired() {
		return nil, "this queue manager has users, so every client must log in, whatever its MCAUSER", "connect with a user name and password"
	}
	if a := d.accounts[s.User]; a != nil {
		return a, "", ""
	}
	return &account{User: User{Name: s.User, Admin: s.MadeAdmin}, entities: []Entity{{Name: s.User}}}, "", ""
}
