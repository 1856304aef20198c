// Package issuertest is an issuer of tokens, on loopback, for tests.
package issuertest

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/keelq/keelq/internal/testkit"
)

// Claims are those of a token. A nil value leaves its claim out.
type Claims = map[string]any

// Key signs tokens.
type Key struct {
	ID        string
	Algorithm jose.SignatureAlgorithm
	Private   any
}

// NewKey returns one for ES256, which is quick to make.
func NewKey(id string) Key {
	return Key{id, jose.ES256, testkit.Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))}
}

// Public is the key as its issuer publishes it.
func (k Key) Public() jose.JSONWebKey {
	return jose.JSONWebKey{Key: k.Private.(crypto.Signer).Public(), KeyID: k.ID, Use: "sig"}
}

// Sign makes a token of an issuer that is good for an hour, for user app of QM1, but for the changes.
func (k Key) Sign(issuer string, changes Claims) string {
	claims := Claims{"iss": issuer, "aud": "QM1", "sub": "app", "exp": time.Now().Add(time.Hour).Unix()}
	maps.Copy(claims, changes)
	maps.DeleteFunc(claims, func(_ string, value any) bool { return value == nil })
	options := new(jose.SignerOptions).WithType("JWT")
	if k.ID != "" {
		options.WithHeader("kid", k.ID)
	}
	signer := testkit.Must(jose.NewSigner(jose.SigningKey{Algorithm: k.Algorithm, Key: k.Private}, options))
	return testkit.Must(jwt.Signed(signer).Claims(claims).Serialize())
}

// Issuer publishes keys over HTTPS. At first it has only Key.
type Issuer struct {
	Name, Endpoint, CAFile string
	Key                    Key
	answer                 atomic.Pointer[http.HandlerFunc]
}

// New starts one, which ends with the test.
func New(t testing.TB) *Issuer {
	is := &Issuer{Key: NewKey("first"), CAFile: filepath.Join(t.TempDir(), "issuer.pem")}
	is.Publish(is.Key.Public())
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { (*is.answer.Load())(w, r) }))
	t.Cleanup(func() { server.CloseClientConnections(); server.Close() })
	is.Name, is.Endpoint = server.URL, server.URL+"/keys"
	testkit.Check(t, os.WriteFile(is.CAFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600))
	return is
}

// Publish replaces its keys.
func (is *Issuer) Publish(keys ...jose.JSONWebKey) {
	body := testkit.Must(json.Marshal(jose.JSONWebKeySet{Keys: append([]jose.JSONWebKey{}, keys...)}))
	is.Answer(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(body) })
}

// Answer has it misbehave, until Publish.
func (is *Issuer) Answer(answer http.HandlerFunc) { is.answer.Store(&answer) }

// Token is signed with Key.
func (is *Issuer) Token(changes Claims) string { return is.Key.Sign(is.Name, changes) }

// Stanza is for qm.ini. It takes groups from the claim of that name.
func (is *Issuer) Stanza() string {
	return fmt.Sprintf("JWKS:\n IssuerName=%s\n Endpoint=%s\n CAFile=%s\n GroupsClaim=groups\n", is.Name, is.Endpoint, is.CAFile)
}
