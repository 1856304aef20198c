package auth

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/object"
)

const (
	// rememberFor is how long a directory's yes serves further HTTP requests.
	rememberFor = 10 * time.Second
	// maxRemembered bounds the answers that are kept. Beyond it, one is forgotten at random.
	maxRemembered = 1024
	// maxLoginName is the length of the longest name that a directory is asked about.
	maxLoginName = 1024
)

// errDirectoryFailed is not NotAuthorized, on which clients give up. It tells a stranger nothing of the directory.
var errDirectoryFailed = reason.ResourceProblem.Errorf("the directory could not check the login; try again, and look for KLQ0830E in the error log")

// LDAPQuery is what a directory's answers depend on, besides a name and a password.
type LDAPQuery struct {
	AuthInfo *object.Def
	// Qualified are the folded names of the form attribute=value that authority records use.
	Qualified []Entity
}

// ldapMemory has the recent answers to one LDAPQuery. To forget them is to replace it, so
// an answer that is still on its way lands where nobody looks.
type ldapMemory struct {
	LDAPQuery
	mu      sync.Mutex
	answers map[string]ldapAnswer // by a keyed hash of name and password
	asked   bool
	fault   error // of the last time that it was asked
}

// ldapAnswer is a no if it has neither who nor err.
type ldapAnswer struct {
	at  time.Time
	who Identity
	err error
}

func (m *ldapMemory) recall(key string) ldapAnswer {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.answers[key]
}

func (m *ldapMemory) keep(key string, a ldapAnswer) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for other := range m.answers {
		if len(m.answers) < maxRemembered {
			break
		}
		delete(m.answers, other)
	}
	m.answers[key] = a
}

func (m *ldapMemory) note(fault error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.asked, m.fault = true, fault
}

func isQualified(name string) bool { return strings.Count(name, "=") == 1 }

// forget follows a change to what a directory's answers depend on. The caller has the lock.
func (d *Directory) forget() { d.memory.Store(nil) }

// ldap is nil unless CONNAUTH names a directory.
func (d *Directory) ldap() *ldapMemory {
	d.mu.RLock()
	defer d.mu.RUnlock()
	if d.policy.LDAP != nil && d.memory.Load() == nil {
		qualified := map[Entity]bool{}
		for h := range d.holderSpellings {
			if isQualified(h.Name) {
				qualified[h.Entity] = true
			}
		}
		if admins := Fold(d.policy.LDAP.Text("ADMINGRP")); isQualified(admins) {
			qualified[Entity{admins, true}] = true
		}
		d.memory.CompareAndSwap(nil, &ldapMemory{LDAPQuery: LDAPQuery{d.policy.LDAP, slices.Collect(maps.Keys(qualified))}, answers: map[string]ldapAnswer{}})
	}
	return d.memory.Load()
}

// isOwn reports whether a directory would take the name for that of one of keelq's own users.
func (d *Directory) isOwn(name string) bool {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return d.userSpellings[Fold(name)] != nil
}

// isForLDAP leaves out an empty password, with which a directory lets anyone bind as anyone,
// and one with a NUL, where a server may take it to end.
func isForLDAP(name, password string) bool {
	return password != "" && !strings.ContainsRune(password, 0) && len(password) <= MaxPasswordBytes && len(name) <= maxLoginName && object.Printable(name) && strings.TrimSpace(name) != ""
}

// checkLDAP takes an answer that came while this login waited for its turn, so that a crowd of
// one application's connections asks once. It also takes a yes that is up to maxAge older.
func (l *Login) checkLDAP(ctx context.Context, m *ldapMemory, name, password, remoteAddr string, maxAge time.Duration) (who Identity, err error) {
	began := time.Now()
	client := host(remoteAddr) + "\n\n" + Fold(name)
	if strings.ContainsAny(name, `\#`) { // a DN's escapes would give a guesser a turn for each spelling
		client = host(remoteAddr) + "\n\n"
	}
	key := string(l.digest("ldap", Fold(name)+"\n"+password))
	err = l.attempt(ctx, client, func(context.Context) (bool, error) {
		a := m.recall(key)
		if fresh := a.at.After(began) || a.who.Proof != Unproved && began.Sub(a.at) < maxAge; !fresh {
			// The directory has its own time, however long the turn took to come.
			if a = l.ask(ctx, m, name, password, remoteAddr); ctx.Err() == nil {
				m.keep(key, a)
			}
		}
		who = a.who
		return who.Proof != Unproved, a.err
	})
	return who, err
}

// ask puts a login to the directory, and records why if the answer is not yes.
func (l *Login) ask(ctx context.Context, m *ldapMemory, name, password, remoteAddr string) ldapAnswer {
	who, err := Identity{Proof: ByPassword}, errNoLDAP
	if source := l.directory.sources.LDAP; source != nil {
		who.User, who.Outside, err = source.Check(ctx, m.LDAPQuery, name, password)
	}
	if err == nil && slices.ContainsFunc(who.Outside.Aliases, l.directory.isOwn) {
		err = reason.NotAuthorized.Errorf("its entry for %s has the name of one of keelq's own users, and never becomes that user", who.User)
	}
	switch {
	case err == nil:
		m.note(nil)
		return ldapAnswer{at: time.Now(), who: who}
	case reason.Of(err) == reason.NotAuthorized:
		m.note(nil)
		l.failures.Record(host(remoteAddr)+"\n"+err.Error(), errlog.Entry{
			ID: "AMQ5534W", Text: fmt.Sprintf("A login through the directory %s from %s failed: %s.", m.AuthInfo.Name, remoteAddr, reason.Text(err)),
			Action: "Check that client's user name and password, and its entry in the directory.",
		})
		return ldapAnswer{at: time.Now()}
	case ctx.Err() == nil: // or else the client has gone
		m.note(err)
		l.faults.Record(err.Error(), errlog.Entry{
			ID: "KLQ0830E", Text: fmt.Sprintf("The directory %s could not check a login from %s: %v.", m.AuthInfo.Name, remoteAddr, err),
			Explanation: "The client was told to try again. Open connections, and logins of keelq's own users, go on.",
			Action:      "Put the directory or its AUTHINFO object right. 'keelq doctor' tries it again.",
		})
	}
	return ldapAnswer{at: time.Now(), err: errDirectoryFailed}
}

var errNoLDAP = reason.NotSupported.Errorf("a program that embeds the queue manager asks no directory; serve it with keelq run")

// RightsOf is what an entity has on an object. For a user of the directory, that is what a login would have now.
func (l *Login) RightsOf(ctx context.Context, e Entity, t Type, name string) (Rights, error) {
	d := l.directory
	m := d.ldap()
	if m == nil || d.sources.LDAP == nil || e.Group || d.isOwn(e.Name) {
		return d.RightsOf(e, t, name), nil
	}
	user, outside, err := d.sources.LDAP.LookUp(ctx, m.LDAPQuery, e.Name)
	if reason.Of(err) == reason.NotAuthorized {
		return d.RightsOf(e, t, name), nil
	} else if err != nil {
		return 0, reason.ResourceProblem.Errorf("the directory %s could not tell the groups of %s: %w; put it right, or read the records with DISPLAY AUTHREC", m.AuthInfo.Name, e.Name, err)
	}
	d.mu.RLock()
	defer d.mu.RUnlock()
	if a, _, _ := d.accountOf(Subject{User: user, Outside: outside}); a != nil {
		return d.rights(a, t, name), nil
	}
	return 0, nil
}

// ProbeLDAP says why the directory in force cannot be searched now. It is nil without one.
func (l *Login) ProbeLDAP(ctx context.Context) error {
	m, source := l.directory.ldap(), l.directory.sources.LDAP
	if m == nil || source == nil {
		return nil
	}
	err := source.Probe(ctx, m.AuthInfo)
	if ctx.Err() == nil {
		m.note(err)
	}
	return err
}

// LDAPStatus is IBM MQ's LDAPCONN, and tells how the directory in force last answered.
func (l *Login) LDAPStatus() string {
	m := l.directory.ldap()
	if m == nil {
		return "INACTIVE"
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case !m.asked:
		return "INACTIVE"
	case m.fault != nil:
		return "ERROR"
	}
	return "CONNECTED"
}

// Refresh forgets what outside sources have said.
func (l *Login) Refresh() {
	if l.TakesTokens() {
		l.directory.sources.Tokens.Forget()
	}
	l.directory.mu.Lock()
	defer l.directory.mu.Unlock()
	l.directory.forget()
}
