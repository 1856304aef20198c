package rest

import (
	"crypto/tls"
	"crypto/x509"
	"net"
	"net/http"
	"net/http/httptest"
	"regexp"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/ops/admin"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

// privateRoutes gives a request for each route that is not public.
func privateRoutes() (lines []string) {
	for _, route := range Routes() {
		if !route.Public {
			lines = append(lines, route.Method+" "+regexp.MustCompile(`{\w+}`).ReplaceAllString(route.Pattern, "QM1"))
		}
	}
	return lines
}

func TestAPageOfAnotherSiteCanUseNoRoute(t *testing.T) {
	r := start(t)
	for _, line := range privateRoutes() {
		for _, header := range []string{"Host: rebound.example", "Host: localhost.example", "Origin: http://other.example", "Origin: null", "Origin: http://127.0.0.1:1", "Sec-Fetch-Site: cross-site"} {
			r.do(403, line, "", header).hasHeader("Access-Control-Allow-Origin", "").hasHeader("X-Content-Type-Options", "nosniff")
		}
		if line[:3] != "GET" {
			r.do(403, line, "", ibmCSRFHeader+":").has("csrf")
		}
	}
	r.do(405, "OPTIONS batch", "", "Origin: http://other.example").hasHeader("Allow", "POST").hasHeader("Access-Control-Allow-Origin", "")
	r.do(404, "GET nothing", "").has(`{"error":{"message":"there is nothing at`)
	for _, header := range []string{"Host: localhost:1", "Host: [::1]:1", "Origin: " + r.base, "Sec-Fetch-Site: same-origin"} {
		r.do(200, "GET whoami", "", header).is(`{"qmgr":"QM1","user":"","version":"test"}`)
	}
}

func (r *rig) withUsers() (root, app *rig) {
	r.do(201, "POST users", `{"name":"root","password":"root secret","admin":true}`)
	root = r.as("root:root secret")
	root.do(201, "POST users", `{"name":"app","password":"app secret","groups":["apps"]}`)
	return root, r.as("app:app secret")
}

func TestOnceThereAreUsersEveryRouteNeedsALogin(t *testing.T) {
	r := start(t)
	r.as("claimed:x").do(200, "GET whoami", "").has(`"user":""`)
	root, _ := r.withUsers()
	for _, line := range privateRoutes() {
		r.do(401, line, "").has("2035").hasHeader("WWW-Authenticate", `Basic realm="keelq", charset="UTF-8"`)
	}
	r.do(200, "GET /healthz", "")
	root.do(200, "GET whoami", "", "Host: mq.example").has(`"user":"root"`)
	r.as("root:wrong").do(401, "GET whoami", "", "X-Requested-With: console").hasHeader("WWW-Authenticate", "")
}

func TestRightsAndLeasesAreTheCallers(t *testing.T) {
	r := start(t)
	r.mqsc("DEFINE QL(A)")
	root, app := r.withUsers()
	for _, line := range []string{"POST queues/A/messages", "POST queues/A/leases", "GET queues/A/messages", "POST queues/A/clear", "GET log", "GET transactions", "GET users", "DELETE " + ibmQueue(1, "A/message")} {
		app.do(403, line, "").has("2035")
	}
	root.mqsc("SET AUTHREC OBJTYPE(QMGR) PRINCIPAL('app') AUTHADD(INQ)")
	app.do(200, "GET log", "")
	app.do(403, "GET transactions", "")
	root.do(200, "POST authrecs", `{"objectType":"QUEUE","profile":"A","groups":["apps"],"add":["PUT","GET"]}`)
	root.do(200, "GET authrecs?objectType=queue&group=apps", "").has(`"total":1`)
	root.do(200, "GET rights?objectType=queue&profile=A&principal=app", "").has("PUT")
	app.put("A", "x")
	l := app.lease("A", "")[0]
	root.do(410, "POST leases/"+l.Lease+"/ack", "")
	app.do(204, "POST leases/"+l.Lease+"/ack", "")

	root.do(204, "DELETE authrecs?objectType=queue&profile=A&group=apps", "")
	app.do(403, "POST queues/A/messages", "x")
	root.do(200, "PUT users/app/password", `{"password":"sécret"}`).has("Qpid JMS")
	root.do(204, "PUT users/app/password", `{"password":"new secret"}`)
	r.as("app:new secret").do(200, "GET whoami", "")
	root.do(200, "GET users?limit=1", "").has(`"groups":["apps"]`, `"total":2`)
	root.do(200, "DELETE users/app", "")
	r.as("app:new secret").do(401, "GET whoami", "")
}

func trusted(name string, pool *x509.CertPool) tls.Certificate {
	certificate := testkit.SelfSigned(name)
	pool.AddCert(certificate.Leaf)
	return certificate
}

func TestOnlyAVerifiedCertificateLogsIn(t *testing.T) {
	for clientAuth, status := range map[tls.ClientAuthType]int{tls.RequireAndVerifyClientCert: 200, tls.RequireAnyClientCert: 401} {
		pool := x509.NewCertPool()
		server := &tls.Config{Certificates: []tls.Certificate{trusted("server", pool)}, ClientCAs: pool, ClientAuth: clientAuth}
		client := &tls.Config{Certificates: []tls.Certificate{trusted("app", pool)}, RootCAs: pool}
		r := start(t, func(s *settings) { s.listen = func(l net.Listener) net.Listener { return tls.NewListener(l, server) } })
		r.base, r.client = "https://"+r.address, &http.Client{Transport: &http.Transport{TLSClientConfig: client}}
		r.do(201, "POST users", `{"name":"app","certificateOnly":true}`)
		if a := r.do(status, "GET whoami", ""); status == 200 {
			a.has(`"user":"app"`)
		}
	}
}

func TestOnlyPublicRoutesAnswerDuringARestart(t *testing.T) {
	server := New(Options{
		Health:  func() Health { return Health{State: "starting"} },
		Manager: func() (*engine.Manager, error) { return nil, reason.QMgrNotAvailable.Errorf("still starting") },
	})
	for path, want := range map[string]int{"/healthz": 200, "/readyz": 503, "/api/v1/queues": 503, "/api/v1/openapi.json": 200} {
		w := httptest.NewRecorder()
		if server.Handler.ServeHTTP(w, httptest.NewRequest("GET", path, nil)); w.Code != want {
			t.Errorf("%s gives %d: %s", path, w.Code, w.Body)
		}
	}
}

func TestALoginThatGetsNoTurnMayBeRepeated(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := enginetest.Open(t).Manager
		if _, err := admin.New(m).Security().AddUser(t.Context(), admin.AddUserRequest{User: admin.User{Name: "ada"}, Password: "secret"}); err != nil {
			t.Fatal(err)
		}
		handler := New(Options{Manager: func() (*engine.Manager, error) { return m, nil }}).Handler
		logIn := func(path, password string) *httptest.ResponseRecorder {
			w, request := httptest.NewRecorder(), httptest.NewRequest("GET", path, nil)
			request.SetBasicAuth("ada", password)
			handler.ServeHTTP(w, request)
			return w
		}
		for _, path := range []string{"/api/v1/whoami", "/ibmmq/rest/v2/messaging/qmgr/QM1/queue/A/message"} {
			var mistaken sync.WaitGroup
			for range 20 {
				mistaken.Go(func() { logIn(path, "wrong") })
				synctest.Wait()
			}
			if w := logIn(path, "secret"); w.Code != 503 || w.Header().Get("Retry-After") == "" || w.Header().Get("WWW-Authenticate") != "" {
				t.Errorf("%s: %d %v %s", path, w.Code, w.Header(), w.Body)
			}
			mistaken.Wait()
		}
		if w := logIn("/api/v1/whoami", "secret"); w.Code != 200 {
			t.Errorf("later: %d %s", w.Code, w.Body)
		}
	})
}
