package auth

import (
	"context"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/object"
)

// Sources are the ways to log in besides keelq's own users. Only the daemon has any,
// so that a program that embeds keelq does not link their libraries.
type Sources struct {
	LDAP LDAP
	// Tokens is nil unless an issuer is configured.
	Tokens Tokens
}

// LDAP asks the directory that an AUTHINFO object describes.
type LDAP interface {
	// Check returns the short name of the entry that has that name and password. It answers
	// reason.NotAuthorized for a no. Any other error means that the directory did not say.
	Check(ctx context.Context, q LDAPQuery, name, password string) (user string, _ *Outside, _ error)
	// LookUp is Check without a password, so it proves nothing.
	LookUp(ctx context.Context, q LDAPQuery, name string) (user string, _ *Outside, _ error)
	// Probe says why the directory cannot be searched, if it cannot.
	Probe(ctx context.Context, authInfo *object.Def) error
}

// Tokens verifies access tokens.
type Tokens interface {
	// Verify returns whom a token names. It answers reason.NotAuthorized for a bad
	// token. Any other error means that it could not tell. Neither may quote the token.
	Verify(ctx context.Context, token string) (Identity, error)
	// Forget has the next logins wait for the issuers' keys to be fetched again.
	Forget()
	// Issuers lists them by name. It does no I/O.
	Issuers() []Source
}

// Source is a directory or an issuer.
type Source struct {
	Name string
	// Failing says that the last attempt to ask it, or to fetch its keys, has failed.
	Failing bool
}

// NoVerifier stands for the issuers of a queue manager that is open without its daemon. They are still a way to log in.
type NoVerifier struct{}

// Verify implements Tokens.
func (NoVerifier) Verify(context.Context, string) (Identity, error) {
	return Identity{}, reason.NotSupported.Errorf("a program that embeds the queue manager checks no tokens; serve it with keelq run")
}

// Forget implements Tokens.
func (NoVerifier) Forget() {}

// Issuers implements Tokens.
func (NoVerifier) Issuers() []Source { return nil }
