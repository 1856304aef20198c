package rest

import (
	"net/http"
	"net/netip"
	"net/url"
	"strings"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/auth"
	"github.com/keelq/keelq/internal/model/object"
)

// A browser sends neither header to another origin without a preflight, and no
// preflight succeeds here.
const (
	csrfHeader    = "Keelq-Csrf"
	ibmCSRFHeader = "Ibm-Mq-Rest-Csrf-Token"
)

// admitCaller turns away what a page of another site could have sent, and then
// finds out who is calling.
func (c *call) admitCaller() (err error) {
	if err := checkSameOrigin(c.r); err != nil {
		return err
	}
	if c.manager, err = c.Manager(); err != nil {
		return err
	}
	c.client = engine.Client{Application: "REST", Protocol: "HTTP", Address: c.r.RemoteAddr, TLS: c.r.TLS, Channel: object.DefaultClientChannel, Brief: true, Settling: c.settles}
	if c.manager.Login().Required() {
		who, err := c.logIn()
		if err != nil {
			return err
		}
		c.client = c.client.LoggedIn(who)
	} else if !isLoopbackName(c.r.Host) {
		// A page can make its own name resolve to this machine, and is then of the same
		// origin. Once there are users it gains nothing by that, so any name will do.
		return refuse(http.StatusForbidden, "the Host header is %.100q, and until a user is defined only localhost and loopback addresses are served; use one of those, or run keelq user add", c.r.Host)
	}
	c.client, err = c.manager.Channels().Gate.Admit(c.client)
	return err
}

// isOnlyMapped reports whether the caller's certificate names no user, and a rule makes somebody of it.
func (c *call) isOnlyMapped() bool {
	cert := c.client.Certificate()
	return c.manager.Channels().Rules().MayMap(cert) && c.manager.Object(object.User, cert.Subject.CommonName) == nil &&
		c.manager.Channels().Gate.Try(c.client).Client.Login.Proof != auth.Unproved
}

func checkSameOrigin(r *http.Request) error {
	if origin := r.Header.Get("Origin"); origin != "" {
		// The scheme is left out, for a proxy that ends TLS.
		if u, err := url.Parse(origin); err != nil || !strings.EqualFold(u.Host, r.Host) {
			return refuse(http.StatusForbidden, "the request comes from a page at %.100q, and only the console may call this API from a browser; if a proxy is in between, have it pass the Host header on", origin)
		}
	}
	if site := r.Header.Get("Sec-Fetch-Site"); site == "cross-site" || site == "same-site" {
		return refuse(http.StatusForbidden, "the request comes from a page of another origin, and only the console may call this API from a browser")
	}
	if r.Method != http.MethodGet && r.Method != http.MethodHead && r.Header[csrfHeader] == nil && r.Header[ibmCSRFHeader] == nil {
		name := csrfHeader
		if isIBM(r) {
			name = ibmCSRFHeader
		}
		return refuse(http.StatusForbidden, "a %s needs the header %s, with any value; add -H '%[2]s: x'", r.Method, strings.ToLower(name))
	}
	return nil
}

func isLoopbackName(hostPort string) bool {
	host := (&url.URL{Host: hostPort}).Hostname()
	ip, err := netip.ParseAddr(host)
	return err == nil && ip.IsLoopback() || strings.EqualFold(host, "localhost")
}

func (c *call) logIn() (who auth.Identity, err error) {
	user, password, basic := c.r.BasicAuth()
	token, bearer := auth.CutBearer(c.r.Header.Get("Authorization"))
	login := c.manager.Login()
	switch {
	// Without an issuer, the header may be a proxy's, and a certificate still counts.
	case bearer && (login.TakesTokens() || c.r.TLS == nil || len(c.r.TLS.VerifiedChains) == 0):
		who, err = login.CheckToken(c.r.Context(), token, c.r.RemoteAddr)
	case basic:
		who, err = login.CheckRequest(c.r.Context(), user, password, c.r.RemoteAddr)
	case c.isOnlyMapped():
	case c.r.TLS != nil && len(c.r.TLS.VerifiedChains) > 0:
		user = c.r.TLS.VerifiedChains[0][0].Subject.CommonName
		who, err = login.CheckCertified(user, c.client.SubjectName(), c.r.RemoteAddr)
	default:
		c.manager.Directory().Refused.Count(auth.NoLogin)
		err = reason.NotAuthorized.Errorf("this queue manager has users, so you must log in; send a name and a password with HTTP Basic, as in curl -u NAME")
		if login.TakesTokens() {
			err = reason.NotAuthorized.Errorf("you must log in; send a token, as in curl -H 'Authorization: Bearer TOKEN', or a name and a password with HTTP Basic")
		}
	}
	if reason.Of(err) != reason.NotAuthorized {
		return who, err
	}
	// A page with a form of its own does not want the browser's on top of it.
	if c.r.Header.Get("X-Requested-With") == "" {
		c.w.Header().Set("WWW-Authenticate", `Basic realm="keelq", charset="UTF-8"`)
	}
	if bearer && login.TakesTokens() {
		c.w.Header().Set("WWW-Authenticate", `Bearer realm="keelq", error="invalid_token"`)
	} else if login.TakesTokens() {
		c.w.Header().Add("WWW-Authenticate", `Bearer realm="keelq"`)
	}
	return who, &refusal{http.StatusUnauthorized, err}
}
