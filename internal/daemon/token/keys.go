package token

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/keelq/keelq/internal/base/chans"
	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/ops/home"
)

const (
	// refreshEvery bounds how long a withdrawn key works, and trustFor does while the issuer does not answer.
	refreshEvery = time.Minute
	trustFor     = 15 * time.Minute
	// pause lies between two fetches that logins have asked for, whatever key ids they make up.
	pause        = 3 * time.Second
	fetchTimeout = 5 * time.Second
	// maxWait is how long a login waits for keys. It is less than a client is given to connect.
	maxWait = 6 * time.Second
	// remindEvery is how often the error log repeats a fault that lasts.
	remindEvery = 5 * time.Minute
)

type fetcher func(context.Context, home.Issuer) ([]jose.JSONWebKey, error)

// issuer has one goroutine that fetches. Logins take no lock, and one whose key is at hand never waits.
type issuer struct {
	home.Issuer
	fetch  fetcher
	report func(errlog.Entry)
	latest atomic.Pointer[keyring]
	wanted chan struct{} // by a login that lacks its key
	// generation rises when the keys are forgotten.
	generation atomic.Uint64
}

// keyring is what is known after a fetch. It never changes.
type keyring struct {
	keys       []jose.JSONWebKey
	fetched    time.Time // when the last fetch that succeeded began
	generation uint64    // the issuer's, then
	failed     bool      // the last fetch
	replaced   chan struct{}
}

func newIssuer(settings home.Issuer, fetch fetcher, report func(errlog.Entry)) *issuer {
	is := &issuer{Issuer: settings, fetch: fetch, report: report, wanted: make(chan struct{}, 1)}
	is.latest.Store(&keyring{replaced: make(chan struct{})})
	return is
}

// checkSignature refuses a token for an unknown key only on the word of a fetch that began after
// it came. So a new key works at once, even while others are sending key ids that do not exist.
func (is *issuer) checkSignature(ctx context.Context, token *jwt.JSONWebToken) error {
	came, header := time.Now(), token.Headers[0]
	ring := is.latest.Load()
	for waited := false; ; waited = true {
		known, keys := false, is.trusted(ring)
		for _, key := range keys {
			if key.KeyID != header.KeyID && key.KeyID != "" && header.KeyID != "" {
				continue
			}
			if (key.Algorithm == "" || key.Algorithm == header.Algorithm) && token.Claims(key.Key) == nil {
				return nil
			}
			known = known || key.KeyID != "" && key.KeyID == header.KeyID
		}
		switch {
		case known:
			return refuse("its signature is not that of key %.60q of %s; get a new one", header.KeyID, is.Name)
		case waited && ring.failed:
			return is.unavailable()
		case waited && !ring.fetched.Before(came) && keys != nil:
			return refuse("%s publishes no key that signed it (its key id is %.60q); get a new one, and check Endpoint in qm.ini's JWKS stanza", is.Name, header.KeyID)
		}
		chans.Signal(is.wanted)
		select {
		case <-ring.replaced:
			ring = is.latest.Load()
		case <-time.After(maxWait - time.Since(came)):
			return is.unavailable()
		case <-ctx.Done():
			return is.unavailable()
		}
	}
}

func (is *issuer) trusted(r *keyring) []jose.JSONWebKey {
	if time.Since(r.fetched) >= trustFor || r.generation != is.generation.Load() {
		return nil
	}
	return r.keys
}

func (is *issuer) unavailable() error {
	return reason.ResourceProblem.Errorf("the token cannot be checked for now, because the keys of %s could not be fetched; try again, and look for KLQ0851E in the error log", is.Name)
}

func (is *issuer) keepKeys(ctx context.Context) {
	var asked, complained time.Time
	for {
		before := is.latest.Load()
		after, err := is.refresh(ctx, before)
		switch {
		case ctx.Err() != nil:
			return
		case err != nil && time.Since(complained) >= remindEvery:
			is.reportFault(err, after)
			complained = time.Now()
		case err == nil && (!complained.IsZero() || !slices.Equal(ids(before.keys), ids(after.keys))):
			is.report(errlog.Entry{ID: "KLQ0850I", Text: fmt.Sprintf("Tokens of %s log clients in, if they are meant for %s.", is.Name, strings.Join(is.Audiences, " or ")),
				Explanation: fmt.Sprintf("Its keys have the ids %.400q.", strings.Join(ids(after.keys), ", "))})
			complained = time.Time{}
		}
		is.latest.Store(after)
		close(before.replaced)

		select {
		case <-time.After(refreshEvery):
		case <-is.wanted:
			if chans.Wait(ctx.Done(), pause-time.Since(asked)) {
				return
			}
			asked = time.Now()
		case <-ctx.Done():
			return
		}
	}
}

func (is *issuer) refresh(ctx context.Context, before *keyring) (*keyring, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, fetchTimeout, fmt.Errorf("no whole answer came within %v", fetchTimeout))
	defer cancel()
	select {
	case <-is.wanted: // this fetch serves those who have asked so far
	default:
	}
	began, generation := time.Now(), is.generation.Load()
	keys, err := is.fetch(ctx, is.Issuer)
	after := &keyring{keys: keys, fetched: began, generation: generation, failed: err != nil || len(keys) == 0, replaced: make(chan struct{})}
	if err != nil {
		after.keys, after.fetched, after.generation = before.keys, before.fetched, before.generation
	} else if len(keys) == 0 {
		err = errNoKeys // and the earlier ones have been withdrawn
	}
	return after, err
}

func (is *issuer) reportFault(fault error, ring *keyring) {
	effect := "Its tokens are refused for now, and clients are told to try again."
	if len(is.trusted(ring)) > 0 {
		effect = fmt.Sprintf("The keys that were fetched before count until %s. Tokens that need others are refused for now.", ring.fetched.Add(trustFor).UTC().Format(time.RFC3339))
	}
	is.report(errlog.Entry{
		ID: "KLQ0851E", Text: fmt.Sprintf("The keys of %s cannot be fetched from %s: %.400v.", is.Name, is.Endpoint, fault),
		Explanation: effect + " Open connections and other logins go on.",
		Action:      "Check that the issuer is running, and Endpoint and CAFile in qm.ini's JWKS stanza. keelq goes on trying.",
	})
}

func ids(keys []jose.JSONWebKey) (sorted []string) {
	for _, key := range keys {
		sorted = append(sorted, key.KeyID)
	}
	slices.Sort(sorted)
	return sorted
}
