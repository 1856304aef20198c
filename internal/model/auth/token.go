package auth

import (
	"context"
	"fmt"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/base/reason"
)

// TakesTokens reports whether an issuer is configured.
func (l *Login) TakesTokens() bool { return l.directory.sources.Tokens != nil }

// CheckToken answers as Check does. An issuer is trusted to name users, so a token
// that names one of keelq's own is that user.
func (l *Login) CheckToken(ctx context.Context, token, remoteAddr string) (Identity, error) {
	if !l.TakesTokens() {
		return Identity{}, reason.NotAuthorized.Errorf("this queue manager takes no tokens; log in with a password, or add a JWKS stanza to its qm.ini")
	}
	ctx, cancel := context.WithTimeout(ctx, loginTimeout)
	defer cancel()
	who, err := l.directory.sources.Tokens.Verify(ctx, token)
	if reason.Of(err) == reason.NotAuthorized {
		l.failures.Record(host(remoteAddr)+"\n"+err.Error(), errlog.Entry{ID: "AMQ5534W", Text: fmt.Sprintf("A login with a token from %s failed: %v.", remoteAddr, err)})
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
