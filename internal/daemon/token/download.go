package token

import (
	"cmp"
	"context"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"

	"github.com/go-jose/go-jose/v4"

	"github.com/keelq/keelq/internal/ops/home"
)

const (
	maxAnswerBytes = 1 << 20
	maxRedirects   = 3
	// A shorter RSA key can be broken, and a longer one would make each login slow.
	minRSABits, maxRSABits = 2048, 8192
)

var errNoKeys = fmt.Errorf("it lists no public key for signatures, of RSA with %d to %d bits, ECDSA or Ed25519", minRSABits, maxRSABits)

// download reads CAFile each time, so that a new one needs no restart.
func download(ctx context.Context, is home.Issuer) ([]jose.JSONWebKey, error) {
	secure := &tls.Config{MinVersion: tls.VersionTLS12}
	if is.CAFile != "" {
		pem, err := os.ReadFile(is.CAFile)
		if err != nil {
			return nil, fmt.Errorf("CAFile cannot be read: %w", err)
		}
		if secure.RootCAs = x509.NewCertPool(); !secure.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("CAFile %s holds no certificate in PEM", is.CAFile)
		}
	}
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: secure, TLSHandshakeTimeout: fetchTimeout, DisableKeepAlives: true, MaxResponseHeaderBytes: 64 << 10}
	defer transport.CloseIdleConnections()
	body, err := get(ctx, &http.Client{Transport: transport, CheckRedirect: stayOnHost}, is.Endpoint)
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		err = wrapped.Err // the entry has the URL already
	}
	// An issuer that sees us hang up may still end its unfinished answer properly.
	if err := cmp.Or(context.Cause(ctx), err); err != nil {
		return nil, err
	}
	return readKeys(body)
}

func stayOnHost(next *http.Request, earlier []*http.Request) error {
	if first := earlier[0].URL; next.URL.Scheme != first.Scheme || next.URL.Host != first.Host || len(earlier) > maxRedirects {
		return fmt.Errorf("it redirects to %.200q, and only %d redirects within its own host are followed", next.URL.Redacted(), maxRedirects)
	}
	return nil
}

func get(ctx context.Context, client *http.Client, endpoint string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, endpoint, nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Accept", "application/jwk-set+json, application/json")
	answer, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer answer.Body.Close()
	if answer.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("it answered with HTTP status %d", answer.StatusCode)
	}
	body, err := io.ReadAll(io.LimitReader(answer.Body, maxAnswerBytes+1))
	if len(body) > maxAnswerBytes {
		return nil, fmt.Errorf("its answer is longer than the limit of %d bytes", maxAnswerBytes)
	}
	return body, err
}

// readKeys passes over the keys that it cannot use, as RFC 7517 asks. That includes a private one: anyone can sign with it now.
func readKeys(body []byte) (keys []jose.JSONWebKey, err error) {
	var set struct {
		Keys      []json.RawMessage `json:"keys"`
		Elsewhere string            `json:"jwks_uri"`
	}
	if err := json.Unmarshal(body, &set); set.Elsewhere != "" && set.Keys == nil {
		return nil, fmt.Errorf("it is the issuer's discovery document, which says that Endpoint should be %.200q", set.Elsewhere)
	} else if err != nil || set.Keys == nil {
		return nil, errors.New("its answer is not a JSON Web Key Set")
	}
	for _, raw := range set.Keys {
		var key jose.JSONWebKey
		if key.UnmarshalJSON(raw) != nil || !key.IsPublic() || key.Use != "" && key.Use != "sig" {
			continue
		}
		if r, ok := key.Key.(*rsa.PublicKey); !ok || minRSABits <= r.N.BitLen() && r.N.BitLen() <= maxRSABits {
			keys = append(keys, key)
		}
	}
	return keys, nil
}
