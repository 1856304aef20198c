package token

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/rsa"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/ops/home"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/issuertest"
)

type (
	testKey = issuertest.Key
	changes = issuertest.Claims
)

const name = "https://issuer.test"

// rig is a Verifier whose issuer is in memory, for a synctest bubble.
type rig struct {
	*Verifier
	t   *testing.T
	log testkit.ErrorLog

	mu      sync.Mutex
	keys    []jose.JSONWebKey
	fault   error
	hangs   bool
	fetches int
}

func start(t *testing.T, prepare func(*rig)) *rig {
	r := &rig{t: t}
	prepare(r)
	settings := home.Issuer{Name: name, Audiences: []string{"QM1", "api://mq"}, UserClaim: "sub", GroupsClaim: "realm.roles"}
	r.Verifier = &Verifier{issuers: map[string]*issuer{name: newIssuer(settings, r.fetch, r.log.Report)}}
	t.Cleanup(r.Start())
	synctest.Wait()
	return r
}

func (r *rig) fetch(ctx context.Context, _ home.Issuer) ([]jose.JSONWebKey, error) {
	r.mu.Lock()
	keys, fault, hangs := r.keys, r.fault, r.hangs
	r.fetches++
	r.mu.Unlock()
	if hangs {
		<-ctx.Done()
		return nil, context.Cause(ctx)
	}
	return keys, fault
}

func (r *rig) change(do func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	do()
}

func (r *rig) publish(keys ...testKey) {
	r.change(func() {
		r.keys, r.fault, r.hangs = nil, nil, false
		for _, key := range keys {
			r.keys = append(r.keys, key.Public())
		}
	})
}

// want logs in with a token of key, and returns how long that took.
func (r *rig) want(key testKey, code reason.Code) time.Duration {
	r.t.Helper()
	began := time.Now()
	if _, err := r.Verify(r.t.Context(), key.Sign(name, nil)); (err == nil) != (code == 0) || err != nil && reason.Of(err) != code {
		r.t.Errorf("key %q: got %v, want reason %d", key.ID, err, code)
	}
	return time.Since(began)
}

func TestWhatATokenMustSay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		key, rsaKey := issuertest.NewKey("ec"), testkit.Must(rsa.GenerateKey(rand.Reader, 2048))
		_, edKey, _ := ed25519.GenerateKey(nil)
		r := start(t, func(r *rig) {
			r.publish(key, testKey{ID: "rsa", Private: rsaKey}, testKey{ID: "ed", Private: edKey}, testKey{ID: "pinned", Private: rsaKey})
			r.keys[3].Algorithm = "RS256"
		})
		with := func(c changes) string { return key.Sign(name, c) }
		signed := func(id string, algorithm jose.SignatureAlgorithm, private any) string {
			return testKey{ID: id, Algorithm: algorithm, Private: private}.Sign(name, nil)
		}
		in := func(d time.Duration) int64 { return time.Now().Add(d).Unix() }
		encode, good := base64.RawURLEncoding.EncodeToString, strings.Split(with(nil), ".")
		for what, c := range map[string]struct {
			token, refusal, user string
			groups               []string
		}{
			"ES256":              {token: with(nil)},
			"RS256":              {token: signed("rsa", jose.RS256, rsaKey)},
			"PS512":              {token: signed("rsa", jose.PS512, rsaKey)},
			"EdDSA":              {token: signed("ed", jose.EdDSA, edKey)},
			"no key id":          {token: signed("", jose.EdDSA, edKey)},
			"one of audiences":   {token: with(changes{"aud": []string{"account", "api://mq"}})},
			"a clock ahead":      {token: with(changes{"nbf": in(skew), "iat": in(skew)})},
			"groups":             {token: with(changes{"realm": changes{"roles": []any{"ops", 7, "cn=a,o=b", "", "/dev"}}}), groups: []string{"ops", "cn=a,o=b", "/dev"}},
			"one group, a dot":   {token: with(changes{"realm.roles": "ops"}), groups: []string{"ops"}},
			"none":               {token: encode([]byte(`{"alg":"none","kid":"ec"}`)) + "." + good[1] + ".", refusal: "signed with one of"},
			"HMAC":               {token: signed("rsa", jose.HS256, rsaKey.N.Bytes()), refusal: "signed with one of"},
			"not the key's alg":  {token: signed("pinned", jose.PS256, rsaKey), refusal: "signature"},
			"not the key's type": {token: signed("ec", jose.RS256, rsaKey), refusal: "signature"},
			"another's key":      {token: issuertest.NewKey("ec").Sign(name, nil), refusal: "signature"},
			"changed claims":     {token: good[0] + "." + strings.Split(with(changes{"sub": "root"}), ".")[1] + "." + good[2], refusal: "signature"},
			"no signature":       {token: good[0] + "." + good[1] + ".", refusal: "signature"},
			"opaque":             {token: "2YotnFZFEjr1zCsicMWpAA", refusal: "not a JWT"},
			"another issuer":     {token: with(changes{"iss": name + "/"}), refusal: "IssuerName"},
			"no issuer":          {token: with(changes{"iss": nil}), refusal: "IssuerName"},
			"another audience":   {token: with(changes{"aud": "qm1"}), refusal: `meant for "qm1"`},
			"no audience":        {token: with(changes{"aud": nil}), refusal: "Audience"},
			"expired just now":   {token: with(changes{"exp": in(0)}), refusal: "expired at 2000-01-01T00:00:00Z"},
			"no expiry":          {token: with(changes{"exp": nil}), refusal: "no exp"},
			"expiry in words":    {token: with(changes{"exp": "never"}), refusal: "claims"},
			"too early":          {token: with(changes{"nbf": in(skew + time.Second)}), refusal: "not valid before"},
			"no user":            {token: with(changes{"sub": nil}), refusal: "UserClaim"},
			"colons":             {token: with(changes{"sub": "system:serviceaccount:shop:till"}), user: "system:serviceaccount:shop:till"},
			"no name":            {token: with(changes{"sub": "a\nb"}), refusal: `"a\nb" cannot be the name`},
		} {
			who, err := r.Verify(t.Context(), c.token)
			if c.refusal == "" && (err != nil || who.User != cmp.Or(c.user, "app") || !slices.Equal(slices.Concat(who.Outside.Groups...), c.groups)) {
				t.Errorf("%s: got %+v, %v", what, who, err)
			} else if c.refusal != "" && (who.User != "" || !errors.Is(err, reason.NotAuthorized) || !strings.Contains(err.Error(), c.refusal) || strings.Contains(err.Error(), "eyJ")) {
				t.Errorf("%s: got %q, %v; want a refusal with %q", what, who.User, err, c.refusal)
			}
		}
	})
}

func TestKeysAreRotatedAndWithdrawn(t *testing.T) {
	for _, ids := range [][2]string{{"old", "new"}, {"", ""}} {
		synctest.Test(t, func(t *testing.T) {
			old, next := issuertest.NewKey(ids[0]), issuertest.NewKey(ids[1])
			r := start(t, func(r *rig) { r.publish(old) })
			r.want(old, 0)
			r.publish(old, next)
			if took := r.want(next, 0); took != 0 {
				t.Errorf("a new key took %v", took)
			}
			r.publish(next)
			time.Sleep(refreshEvery + time.Second)
			r.want(old, reason.NotAuthorized)
			r.want(next, 0)
			r.publish()
			time.Sleep(refreshEvery + time.Second)
			r.want(next, reason.ResourceProblem)
		})
	}
}

func TestMadeUpKeyIDsNeitherHammerTheIssuerNorKeepANewKeyOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		key, next := issuertest.NewKey("key"), issuertest.NewKey("next")
		r := start(t, func(r *rig) { r.publish(key) })
		var flood sync.WaitGroup
		for i := range 300 {
			time.Sleep(100 * time.Millisecond)
			flood.Go(func() { r.want(issuertest.NewKey(fmt.Sprint(i)), reason.NotAuthorized) })
		}
		if took := r.want(key, 0); took != 0 {
			t.Errorf("a known key waited for %v", took)
		}
		r.publish(key, next)
		r.want(next, 0)
		flood.Wait()
		synctest.Wait()
		if most := 2 + int(30*time.Second/pause); r.fetches > most {
			t.Errorf("%d fetches, want at most %d", r.fetches, most)
		}
	})
}

func TestAnIssuerThatIsDownOrSlow(t *testing.T) {
	for why, fail := range map[string]func(*rig){
		"connection refused": func(r *rig) { r.fault = errors.New("connection refused") },
		"within 5s":          func(r *rig) { r.hangs = true },
	} {
		synctest.Test(t, func(t *testing.T) {
			key := issuertest.NewKey("key")
			r := start(t, fail)
			for range 5 {
				if took := r.want(key, reason.ResourceProblem); took > maxWait {
					t.Errorf("a login waited for %v", took)
				}
			}
			if said := r.log.Find("KLQ0851E"); len(said) != 1 || !strings.Contains(said[0].Text, why) {
				t.Errorf("the error log has %v, want %q once", said, why)
			}
			r.publish(key)
			time.Sleep(fetchTimeout)
			r.want(key, 0)
			if said := r.log.Find("KLQ0850I"); len(said) != 1 {
				t.Errorf("the error log has %v", said)
			}

			r.change(func() { fail(r) })
			time.Sleep(trustFor - time.Minute)
			r.want(issuertest.NewKey("other"), reason.ResourceProblem)
			if took := r.want(key, 0); took != 0 {
				t.Errorf("a known key waited for %v", took)
			}
			time.Sleep(time.Minute)
			r.want(key, reason.ResourceProblem)
		})
	}
}

func TestAnEndpointThatLies(t *testing.T) {
	is, other := issuertest.New(t), issuertest.New(t)
	settings := home.Issuer{Endpoint: is.Endpoint, CAFile: is.CAFile}
	says := func(body string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, body) }
	}
	for want, answer := range map[string]http.HandlerFunc{
		"status 404":                      http.NotFound,
		"not a JSON Web Key Set":          says("<html>"),
		"its answer is not":               says("{}"),
		`should be "https://issuer.test"`: says(`{"jwks_uri":"https://issuer.test"}`),
		"longer than the limit":           says(`{"keys":[]}` + strings.Repeat(" ", maxAnswerBytes)),
		`redirects to "` + other.Endpoint: http.RedirectHandler(other.Endpoint, http.StatusFound).ServeHTTP,
		`redirects to "http:`:             http.RedirectHandler(strings.Replace(is.Endpoint, "https", "http", 1), http.StatusFound).ServeHTTP,
		`redirects to "` + is.Endpoint:    http.RedirectHandler(is.Endpoint, http.StatusFound).ServeHTTP,
	} {
		is.Answer(answer)
		_, err := download(t.Context(), settings)
		testkit.WantError(t, err, want)
	}

	ctx, giveUp := context.WithCancelCause(t.Context())
	is.Answer(func(w http.ResponseWriter, r *http.Request) {
		_ = http.NewResponseController(w).Flush()
		giveUp(errors.New("too slow"))
		<-r.Context().Done()
	})
	_, err := download(ctx, settings)
	testkit.WantError(t, err, "too slow")

	forEncryption, weak := issuertest.NewKey("enc").Public(), testKey{ID: "weak", Private: testkit.Must(rsa.GenerateKey(rand.Reader, 1024))}
	forEncryption.Use = "enc"
	is.Answer(says(string(testkit.Must(json.Marshal(changes{"keys": []any{
		changes{"kty": "new"}, forEncryption, weak.Public(), is.Key.Public(),
		jose.JSONWebKey{KeyID: "hmac", Key: []byte("secret")}, jose.JSONWebKey{KeyID: "private", Key: is.Key.Private},
	}})))))
	if keys, err := download(t.Context(), settings); err != nil || !slices.Equal(ids(keys), []string{is.Key.ID}) {
		t.Errorf("got keys %q, %v", ids(keys), err)
	}

	for file, want := range map[string]string{"": "unknown authority", "missing.pem": "CAFile cannot be read", "token.go": "no certificate"} {
		_, err := download(t.Context(), home.Issuer{Endpoint: is.Endpoint, CAFile: file})
		testkit.WantError(t, err, want)
	}
}
