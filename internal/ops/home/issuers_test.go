package home

import (
	"fmt"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/keelq/keelq/internal/testkit"
)

func TestEachJWKSStanzaIsAnIssuer(t *testing.T) {
	q, err := load(t, `JWKS:
   IssuerName=https://a.test/realms/x
   Endpoint=https://a.test/certs?p=1
jwks:
   endpoint=http://[::1]:8080/keys
   ISSUERNAME=b
   UserClaim=preferred_username
   Audience=api://mq, account
   GroupsClaim=realm_access.roles
   CAFile=ca.pem
   Audiences=other
`)
	testkit.Check(t, err)
	if want := []Issuer{
		{Name: "https://a.test/realms/x", Endpoint: "https://a.test/certs?p=1", Audiences: []string{"QM1"}, UserClaim: "sub"},
		{"b", "http://[::1]:8080/keys", []string{"api://mq", "account"}, "preferred_username", "realm_access.roles", filepath.Join(q.DataDir, "ca.pem")},
	}; !reflect.DeepEqual(q.Issuers, want) {
		t.Errorf("got %+v", q.Issuers)
	}
	if len(q.Warnings) != 1 || !strings.Contains(q.Warnings[0].Text, "line 11: Audiences is not a known key") {
		t.Errorf("got %v", q.Warnings)
	}
}

func TestAJWKSStanzaThatIsNotSafeStopsTheStart(t *testing.T) {
	stanza := func(name any, endpoint string) string {
		return fmt.Sprintf("JWKS:\nIssuerName=%v\nEndpoint=%s\n", name, endpoint)
	}
	var many string
	for i := range maxIssuers + 1 {
		many += stanza(i, "https://a.test")
	}
	for text, want := range map[string]string{
		stanza("", "https://a.test"):                     "line 1: a JWKS stanza needs both",
		stanza("a", ""):                                  "line 1: a JWKS stanza needs both",
		stanza("a", "http://a.test/keys"):                "line 3: Endpoint",
		stanza("a", "http://localhost.a.test"):           "line 3: Endpoint",
		stanza("a", "file:///keys"):                      "line 3: Endpoint",
		stanza("a", "https://me:secret@a.test"):          "line 3: Endpoint",
		strings.Repeat(stanza("a", "https://a.test"), 2): "line 5: issuer",
		many: "more than 32",
	} {
		_, err := load(t, text)
		if wantError(t, err, want); strings.Contains(err.Error(), "secret") {
			t.Error(err)
		}
	}
}
