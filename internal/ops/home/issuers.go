package home

import (
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/keelq/keelq/internal/base/ini"
)

const (
	issuerStanza = "JWKS"
	maxIssuers   = 32
)

// Issuer is a JWKS stanza: a service whose tokens log clients in.
type Issuer struct {
	Name     string // IssuerName
	Endpoint string // the URL of its keys
	// Audiences is never empty. A token must be meant for one of them.
	Audiences   []string
	UserClaim   string
	GroupsClaim string // empty if its tokens give no groups
	CAFile      string // empty for the system's authorities
}

var issuerKeys = []string{"IssuerName", "Endpoint", "UserClaim", "Audience", "GroupsClaim", "CAFile"}

// issuerLines is one JWKS stanza, by the keys' proper names. Unlike others, each such stanza stands alone.
type issuerLines struct {
	opened int
	keys   map[string]ini.Setting
}

func (r *reading) takeIssuerKey(s ini.Setting) {
	if len(r.issuers) == 0 || r.issuers[len(r.issuers)-1].opened != s.StanzaLine {
		r.issuers = append(r.issuers, issuerLines{s.StanzaLine, map[string]ini.Setting{}})
	}
	i := slices.IndexFunc(issuerKeys, func(name string) bool { return strings.EqualFold(name, s.Key) })
	if i < 0 {
		r.unknown(s, "Its keys are "+strings.Join(issuerKeys, ", ")+".")
		return
	}
	keys, name := r.issuers[len(r.issuers)-1].keys, issuerKeys[i]
	if before, ok := keys[name]; ok && before.Value != s.Value {
		r.warnOfRepeat(name, s, before)
	}
	keys[name] = s
}

// readIssuers judges the JWKS stanzas of q.
func (r *reading) readIssuers(q *QMgr) error {
	for _, lines := range r.issuers {
		is := Issuer{
			Name: lines.keys["IssuerName"].Value, Endpoint: lines.keys["Endpoint"].Value, UserClaim: lines.keys["UserClaim"].Value,
			GroupsClaim: lines.keys["GroupsClaim"].Value, CAFile: resolve(q.DataDir, lines.keys["CAFile"].Value),
		}
		for audience := range strings.SplitSeq(lines.keys["Audience"].Value, ",") {
			if audience = strings.TrimSpace(audience); audience != "" {
				is.Audiences = append(is.Audiences, audience)
			}
		}
		if is.Audiences == nil {
			is.Audiences = []string{q.Name}
		}
		if is.UserClaim == "" {
			is.UserClaim = "sub"
		}
		switch {
		case is.Name == "" || is.Endpoint == "":
			return faultAt(r.file, lines.opened, errors.New("a JWKS stanza needs both IssuerName, which is the iss claim of the tokens, and Endpoint, the URL of the issuer's keys; add them, or remove the stanza"))
		case !isSafeEndpoint(is.Endpoint): // not quoted, since it may hold a password
			return faultAt(r.file, lines.keys["Endpoint"].Line, errors.New("Endpoint is not a URL from which keys can be fetched safely; set it to https://HOST/PATH, without a user or password (http:// will do only for loopback)")) //nolint:staticcheck // it starts with a key's name
		case slices.ContainsFunc(q.Issuers, func(other Issuer) bool { return other.Name == is.Name }):
			return faultAt(r.file, lines.keys["IssuerName"].Line, fmt.Errorf("issuer %.200q has a JWKS stanza already; remove one of the two", is.Name))
		case len(q.Issuers) == maxIssuers:
			return faultAt(r.file, lines.opened, fmt.Errorf("there are more than %d JWKS stanzas, which is the limit; remove some", maxIssuers))
		}
		q.Issuers = append(q.Issuers, is)
	}
	return nil
}

func isSafeEndpoint(text string) bool {
	u, err := url.Parse(text)
	if err != nil || u.User != nil || u.Hostname() == "" {
		return false
	}
	ip, _ := netip.ParseAddr(u.Hostname()) // a name gives the zero address
	return u.Scheme == "https" || u.Scheme == "http" && (ip.IsLoopback() || strings.EqualFold(u.Hostname(), "localhost"))
}
