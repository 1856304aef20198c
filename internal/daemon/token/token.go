// Package token verifies the access tokens of OAuth and OpenID Connect, with the keys that their
// issuers publish. Only the daemon links it, so a program that embeds keelq has no JOSE in it.
//
// An error may quote a claim, but never the token.
package token

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/auth"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/ops/home"
)

// algorithms are all asymmetric. With HMAC, a published key would be enough to sign.
var algorithms = []jose.SignatureAlgorithm{
	jose.RS256, jose.RS384, jose.RS512, jose.PS256, jose.PS384, jose.PS512, jose.ES256, jose.ES384, jose.ES512, jose.EdDSA,
}

// skew is how far an issuer's clock may be ahead, so that a new token works at once. Expiry has no such grace.
const skew = 30 * time.Second

// Verifier checks the tokens of some issuers. It is safe for concurrent use.
type Verifier struct {
	issuers map[string]*issuer
}

// New does no I/O. The Verifier has no keys until Start.
func New(issuers []home.Issuer, report func(errlog.Entry)) *Verifier {
	v := &Verifier{issuers: map[string]*issuer{}}
	for _, settings := range issuers {
		v.issuers[settings.Name] = newIssuer(settings, download, report)
	}
	return v
}

// Start keeps the issuers' keys up to date, in the background.
func (v *Verifier) Start() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var keepers sync.WaitGroup
	for _, is := range v.issuers {
		keepers.Go(func() { is.keepKeys(ctx) })
	}
	return func() { cancel(); keepers.Wait() }
}

// Forget implements auth.Tokens.
func (v *Verifier) Forget() {
	for _, is := range v.issuers {
		is.generation.Add(1)
	}
}

// Issuers implements auth.Tokens.
func (v *Verifier) Issuers() (all []auth.Source) {
	for _, name := range slices.Sorted(maps.Keys(v.issuers)) {
		all = append(all, auth.Source{Name: name, Failing: v.issuers[name].latest.Load().failed})
	}
	return all
}

// Verify implements auth.Tokens.
func (v *Verifier) Verify(ctx context.Context, text string) (auth.Identity, error) {
	token, err := jwt.ParseSigned(text, algorithms)
	if err != nil {
		return auth.Identity{}, refuse("it is not a JWT that is signed with one of %s; ask the issuer for such an access token", algorithms)
	}
	var standard jwt.Claims
	var all claims
	if token.UnsafeClaimsWithoutVerification(&standard, &all) != nil {
		return auth.Identity{}, refuse("its claims are not those of a JWT; ask the issuer for an access token of that form")
	}
	is := v.issuers[standard.Issuer]
	if is == nil {
		return auth.Identity{}, refuse("its issuer, %.200q, is the IssuerName of no JWKS stanza in qm.ini; the two must match exactly", standard.Issuer)
	}
	if err := is.checkSignature(ctx, token); err != nil {
		return auth.Identity{}, err
	}
	if err := is.checkUse(standard, time.Now()); err != nil {
		return auth.Identity{}, err
	}
	return is.identify(all)
}

func refuse(format string, args ...any) error {
	return reason.NotAuthorized.Errorf("the token is refused, because "+format, args...)
}

// checkUse decides whether the token is meant for here and now.
func (is *issuer) checkUse(c jwt.Claims, now time.Time) error {
	utc := func(d *jwt.NumericDate) string { return d.Time().UTC().Format(time.RFC3339) }
	switch {
	case c.Expiry == nil:
		return refuse("it has no exp claim; have the issuer make tokens that expire")
	case !now.Before(c.Expiry.Time()):
		return refuse("it expired at %s; get a new one", utc(c.Expiry))
	case c.NotBefore != nil && now.Add(skew).Before(c.NotBefore.Time()):
		return refuse("it is not valid before %s; check the clocks of the issuer and the queue manager", utc(c.NotBefore))
	case !slices.ContainsFunc(is.Audiences, c.Audience.Contains):
		return refuse("it is meant for %.200q and not for %q; have the issuer add that audience, or set Audience in qm.ini's JWKS stanza",
			strings.Join(c.Audience, ","), strings.Join(is.Audiences, ","))
	}
	return nil
}

func (is *issuer) identify(c claims) (auth.Identity, error) {
	user, _ := c.find(is.UserClaim).(string)
	if user == "" {
		return auth.Identity{}, refuse("it has no claim %q that is a text; set UserClaim in qm.ini's JWKS stanza to the claim that names the user", is.UserClaim)
	} else if auth.CheckName(strings.ReplaceAll(user, ":", "-")) != nil { // Kubernetes and Keycloak put colons in a subject
		return auth.Identity{}, refuse("%.40q cannot be the name of a user; set UserClaim in qm.ini's JWKS stanza to a claim of up to %d printable bytes, without a comma or a blank at either end", user, object.MaxNameBytes)
	}
	who := auth.Identity{User: user, Outside: &auth.Outside{}}
	if is.GroupsClaim == "" {
		return who, nil
	}
	claim := c.find(is.GroupsClaim)
	list, isList := claim.([]any)
	if !isList {
		list = []any{claim}
	}
	for _, item := range list {
		if name, _ := item.(string); name != "" {
			who.Outside.Groups = append(who.Outside.Groups, []string{name})
		}
	}
	return who, nil
}

type claims map[string]any

// find takes name for a path, such as realm_access.roles, unless a claim has that very name, as a URL.
func (c claims) find(name string) any {
	if value, ok := c[name]; ok {
		return value
	}
	for outer, value := range c {
		inner, _ := value.(map[string]any)
		if rest, ok := strings.CutPrefix(name, outer+"."); ok {
			if found := claims(inner).find(rest); found != nil {
				return found
			}
		}
	}
	return nil
}
