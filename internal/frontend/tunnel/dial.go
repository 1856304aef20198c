package tunnel

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/gorilla/websocket"

	"github.com/keelq/keelq/internal/base/human"
	"github.com/keelq/keelq/internal/base/reason"
)

// Target is an HTTP port, and how to log in there.
type Target struct {
	// URL comes from ParseURL.
	URL *url.URL
	// Token counts only without a User.
	User, Password, Token string
	// TLS may be nil.
	TLS *tls.Config
	// Patience, if not 0, replaces the usual wait for a sign of life.
	Patience time.Duration
}

// ParseURL returns the address apart from the login in it, which may be nil. Its errors quote
// nothing of text, since a password with a stray character may have ended up in any part.
func ParseURL(text string) (*url.URL, *url.Userinfo, error) {
	u, err := url.Parse(text)
	switch {
	case err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "":
		return nil, nil, errors.New("it is not the address of an HTTP port; write https://[user@]host:port")
	case strings.Contains(u.Path, "@") || strings.ContainsAny(text, "?#"):
		return nil, nil, errors.New("it has a ? or a #, or an @ in its path; write https://[user@]host:port, and give the password in KEELQ_PASSWORD")
	}
	login := u.User
	u.User, u.Path, u.RawPath = nil, strings.TrimRight(u.Path, "/"), strings.TrimRight(u.RawPath, "/")
	return u, login, nil
}

// IsLoopback reports whether u names this machine, whatever a name server may say.
func IsLoopback(u *url.URL) bool {
	ip, err := netip.ParseAddr(u.Hostname())
	return err == nil && ip.IsLoopback() || strings.EqualFold(u.Hostname(), "localhost")
}

// Dial opens a tunnel. It follows no redirect, so the login goes to the target alone.
func Dial(ctx context.Context, t Target) (*Stream, error) {
	patience := cmp.Or(t.Patience, defaultPatience)
	dialer := websocket.Dialer{TLSClientConfig: t.TLS, HandshakeTimeout: patience * 2 / 3, ReadBufferSize: pieceSize, WriteBufferSize: pieceSize}
	if IsLoopback(t.URL) {
		dialer.NetDialContext = dialLoopback
	} else {
		dialer.Proxy = http.ProxyFromEnvironment
	}
	login := http.Request{Header: http.Header{}}
	if t.User != "" {
		login.SetBasicAuth(t.User, t.Password)
	} else if t.Token != "" {
		login.Header.Set("Authorization", "Bearer "+t.Token)
	}
	ws, answer, err := dialer.DialContext(ctx, "ws"+strings.TrimPrefix(t.URL.String(), "http")+Path, login.Header)
	if answer != nil {
		defer answer.Body.Close()
	}
	switch {
	case err == nil:
		return newStream(ws, patience, false), nil
	case answer != nil:
		return nil, t.refusal(answer)
	case os.IsTimeout(err):
		return nil, reason.QMgrNotAvailable.Errorf("%v has not answered for %v; check the address and the network, and whether the queue manager is suspended, or is delaying a failed login by its FAILDLAY", t.URL, dialer.HandshakeTimeout)
	}
	return nil, reason.QMgrNotAvailable.Errorf("cannot reach %v: %.300s; %s", t.URL, human.Printable(err.Error()), t.adviceFor(err))
}

// dialLoopback does not trust the resolver to keep localhost on this machine.
func dialLoopback(ctx context.Context, network, address string) (net.Conn, error) {
	var dialer net.Dialer
	host, port, _ := net.SplitHostPort(address)
	if !strings.EqualFold(host, "localhost") {
		return dialer.DialContext(ctx, network, address)
	}
	conn, err := dialer.DialContext(ctx, network, net.JoinHostPort("127.0.0.1", port))
	if err == nil {
		return conn, nil
	} else if conn, errOf6 := dialer.DialContext(ctx, network, net.JoinHostPort("::1", port)); errOf6 == nil {
		return conn, nil
	}
	return nil, err
}

func (t *Target) adviceFor(err error) string {
	switch op, _ := errors.AsType[*net.OpError](err); {
	case errors.As(err, new(x509.UnknownAuthorityError)):
		return "name the authority that signed its certificate with --tls-ca"
	case errors.As(err, new(*tls.CertificateVerificationError)):
		return "use a name that its certificate has, or renew that"
	case errors.As(err, new(tls.RecordHeaderError)):
		return "that port has no TLS, so check the port, or write http://"
	case op != nil && op.Op == "remote error":
		return "it may want a client certificate, which --tls-cert and --tls-key give"
	}
	return "check that this is the HTTP port of a running queue manager, as keelq status shows it there"
}

// refusal explains an answer that opened no tunnel. Of another server's it repeats nothing
// but the status, since that may echo the request.
func (t *Target) refusal(answer *http.Response) error {
	var body struct {
		Error struct {
			Message string
			Reason  reason.Code
		}
	}
	_ = json.NewDecoder(answer.Body).Decode(&body) // then it has no message
	said, status := body.Error, answer.StatusCode
	// Every release has sent this with each answer.
	if !strings.Contains(strings.Join(answer.Header.Values("Content-Security-Policy"), ","), "sandbox") {
		said.Message = ""
	}
	switch elsewhere, err := answer.Location(); {
	case status/100 == 3 && err == nil:
		return reason.QMgrNotAvailable.Errorf("%v redirects to %.200q, and a login never follows a redirect; if you trust that address, give it as --url", t.URL, elsewhere.Scheme+"://"+elsewhere.Host)
	case said.Message != "" && status == http.StatusNotFound && t.URL.Path != "":
		return reason.NotSupported.Errorf("the keelq at %v takes no commands there; leave the path out unless a proxy needs it, or else upgrade that keelq", t.URL)
	case said.Message != "" && status == http.StatusNotFound:
		return reason.NotSupported.Errorf("the keelq at %v is too old to take commands over HTTP; upgrade it, or run the command on its machine", t.URL)
	case status == http.StatusUnauthorized && t.User == "" && t.Token == "" && (t.TLS == nil || len(t.TLS.Certificates) == 0):
		return reason.NotAuthorized.Errorf("%v needs a login; name a user with --user, or set KEELQ_TOKEN, or give a certificate with --tls-cert", t.URL)
	case said.Message != "":
		return &refused{t.URL.String() + " refuses: " + human.Printable(said.Message), said.Reason}
	case status == http.StatusUnauthorized || status == http.StatusForbidden:
		return reason.NotAuthorized.Errorf("%v answers %d %s, and not as keelq does; check the address, and that a proxy passes the login on", t.URL, status, http.StatusText(status))
	case status >= http.StatusBadGateway && status <= http.StatusGatewayTimeout:
		return reason.QMgrNotAvailable.Errorf("%v answers %d %s; see whether the queue manager behind that proxy is running", t.URL, status, http.StatusText(status))
	case status == http.StatusBadRequest && t.URL.Scheme == "http":
		return reason.QMgrNotAvailable.Errorf("%v answers 400 Bad Request, as a port with TLS would; check the address, and write https:// for such a port", t.URL)
	}
	return reason.QMgrNotAvailable.Errorf("%v answers %d %s, and not as keelq does; check that this is a queue manager's HTTP port", t.URL, status, http.StatusText(status))
}

// refused is keelq's own refusal, whose text has its reason already.
type refused struct {
	text string
	code reason.Code
}

func (r *refused) Error() string { return r.text }
func (r *refused) Unwrap() error { return cmp.Or(r.code, reason.QMgrNotAvailable) }
