package auth

import (
	"context"
	"encoding/base64"
	"fmt"
	"strings"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/base/reason"
)

// MaxTokenBytes is the length of the longest token. One that lists 200 groups has about a third of it.
const MaxTokenBytes = 32 << 10

// CutBearer takes off the word that HTTP and XOAUTH2 put before a token, and any blanks around it.
func CutBearer(text string) (token string, found bool) {
	text = strings.TrimSpace(text)
	if word, rest, _ := strings.Cut(text, " "); strings.EqualFold(word, "Bearer") {
		return strings.TrimSpace(rest), true
	}
	return text, false
}

// isToken reports whether a password is a token: whether it begins as a JWT does, or comes without a name.
// That counts with a directory too, which must never be sent one.
func (l *Login) isToken(user, password string) bool {
	if !l.TakesTokens() && l.directory.Policy().LDAP == nil {
		return false
	}
	token, _ := CutBearer(password)
	first, _, dotted := strings.Cut(token, ".")
	header, _ := base64.RawURLEncoding.DecodeString(first) // as far as it goes
	return dotted && strings.Contains(string(header), `"alg"`) || user == "" && l.TakesTokens()
}

// TakesTokens reports whether an issuer is configured.
func (l *Login) TakesTokens() bool { return l.directory.sources.Tokens != nil }

// Issuers does no I/O.
func (l *Login) Issuers() []Source {
	if !l.TakesTokens() {
		return nil
	}
	return l.directory.sources.Tokens.Issuers()
}

// CheckToken answers as Check does. An issuer is trusted to name users, so a token
// that names one of keelq's own is that user.
func (l *Login) CheckToken(ctx context.Context, token, remoteAddr string) (Identity, error) {
	who, err := l.verify(ctx, token)
	if reason.Of(err) == reason.NotAuthorized {
		l.failures.Record(host(remoteAddr)+"\n"+err.Error(), errlog.Entry{ID: "AMQ5534W", Text: fmt.Sprintf("A login with a token from %s failed: %v.", remoteAddr, err)})
		l.directory.Refused.Count(BadToken)
	} else if err != nil {
		l.directory.Refused.Count(Unchecked)
	}
	if err != nil {
		return Identity{}, err
	}
	if who.Proof = ByToken; l.directory.account(who.User) != nil {
		who.Outside = nil
	} else if who.Outside == nil {
		who.Outside = &Outside{}
	}
	return who, nil
}

// verify takes no turn: a token cannot be guessed, and a login that waits for an issuer would hold up the others.
func (l *Login) verify(ctx context.Context, text string) (Identity, error) {
	switch token, _ := CutBearer(text); {
	case !l.TakesTokens():
		return Identity{}, reason.NotAuthorized.Errorf("this queue manager takes no tokens; log in with a password, or add a JWKS stanza to its qm.ini")
	case len(token) > MaxTokenBytes:
		return Identity{}, reason.NotAuthorized.Errorf("the token is longer than the limit of %d bytes; have the issuer put less in it", MaxTokenBytes)
	default:
		return l.directory.sources.Tokens.Verify(ctx, token)
	}
}
