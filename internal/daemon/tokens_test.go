package daemon

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/keelq/keelq"
	"github.com/keelq/keelq/internal/frontend/control"
	"github.com/keelq/keelq/internal/frontend/tunnel"
	"github.com/keelq/keelq/internal/model/auth"
	"github.com/keelq/keelq/internal/ops/admin"
	"github.com/keelq/keelq/internal/ops/home"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/issuertest"
	"github.com/keelq/keelq/internal/testkit/ldaptest"
)

// withIssuers adds the issuers to qm's qm.ini.
func withIssuers(qm *home.QMgr, issuers ...*issuertest.Issuer) *home.QMgr {
	text := qm.File.Bytes()
	for _, is := range issuers {
		text = append(text, is.Stanza()...)
	}
	qm.Issuers = testkit.Must(testkit.Must(home.New(qm.HomeDir())).Parse(qm.Name, text)).Issuers
	return qm
}

// bearer asks for the list of queues. It closes the answer, and gives its text.
func (s *site) bearer(token string) (*http.Response, string) {
	request := testkit.Must(http.NewRequestWithContext(s.ctx, http.MethodGet, "http://"+s.Process().HTTP+"/api/v1/queues", nil))
	request.Close = true
	request.Header.Set("Authorization", "Bearer "+token)
	response := testkit.Must(http.DefaultClient.Do(request))
	defer response.Body.Close()
	return response, string(testkit.Must(io.ReadAll(response.Body)))
}

func withToken(token string) *keelq.DialOptions {
	return &keelq.DialOptions{ReconnectTimeout: time.Nanosecond, Token: func(context.Context) (string, error) { return token, nil }}
}

func (s *site) dialWithToken(token string) error {
	qm, err := keelq.Dial(s.ctx, "amqp://"+s.Process().AMQP, withToken(token))
	if err != nil {
		return err
	}
	return qm.Close()
}

// padded makes a token of nearly that length.
func padded(is *issuertest.Issuer, length int) string {
	return is.Token(issuertest.Claims{"sub": "ada", "more": strings.Repeat("x", (length-300)*3/4)})
}

func TestTokensOfRealSizeLogInAndAreNeverWrittenDown(t *testing.T) {
	is := issuertest.New(t)
	s := newSite(t, start(t, withIssuers(newQMgr(t), is), nil))
	largest, tooLarge, expired := padded(is, auth.MaxTokenBytes), padded(is, auth.MaxTokenBytes+1000), is.Token(issuertest.Claims{"exp": 1})
	put := func(qm *keelq.QueueManager) error { return qm.Put(s.ctx, "Q", &keelq.Message{Body: []byte("m")}) }
	s.addUser(admin.User{Name: "ada", Admin: true})

	testkit.Check(t, s.dialWithToken(largest))
	testkit.Check(t, s.goClient(url.UserPassword("", largest+"\n"), put))
	if answer, text := s.bearer(largest); answer.StatusCode != http.StatusOK { //nolint:bodyclose // bearer has
		t.Errorf("the largest token: %s", text)
	}
	commands := testkit.Must(control.DialRemote(s.ctx, tunnel.Target{URL: &url.URL{Scheme: "http", Host: s.Process().HTTP}, Token: largest}, "keelq"))
	testkit.Must(control.GetStatus.Call(s.ctx, commands, control.None{}))
	testkit.Check(t, commands.Close())
	for token, want := range map[string]string{tooLarge: "limit of 32768", expired: "expired at 1970", "opaque": "not a JWT"} {
		answer, text := s.bearer(token) //nolint:bodyclose // bearer has
		if answer.StatusCode != http.StatusUnauthorized || !strings.Contains(answer.Header.Get("WWW-Authenticate"), "invalid_token") || !strings.Contains(text, want) || strings.Contains(text, token) {
			t.Errorf("want %q, got %d %v %s", want, answer.StatusCode, answer.Header, text)
		}
		testkit.WantReason(t, s.dialWithToken(token), errRefused)
	}
	testkit.WantReason(t, s.goClient(url.UserPassword(expired, "in the wrong place"), put), errRefused)

	s.Terminate()
	testkit.Check(t, s.result())
	var written []byte
	testkit.Check(t, filepath.WalkDir(s.qm.HomeDir(), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			written = append(written, testkit.Must(os.ReadFile(path))...)
		}
		return err
	}))
	if text := string(written); !strings.Contains(text, "expired at 1970") || strings.Contains(text, expired[:30]) || strings.Contains(text, largest[len(largest)-30:]) {
		t.Error("the home's files lack the reason for a refusal, or hold a token")
	}
}

func TestAnIssuerThatHangsHoldsUpNobodyElse(t *testing.T) {
	hung, sound, release := issuertest.New(t), issuertest.New(t), make(chan struct{})
	hung.Answer(func(w http.ResponseWriter, r *http.Request) {
		select {
		case <-release:
		case <-r.Context().Done():
		}
		w.WriteHeader(http.StatusBadGateway)
	})
	s := newSite(t, start(t, withIssuers(newQMgr(t), hung, sound), onSimulatedDisk))
	ada := issuertest.Claims{"sub": "ada"}
	overAMQP, overHTTP := make(chan error, 1), make(chan *http.Response, 1)
	go func() { overAMQP <- s.dialWithToken(hung.Token(ada)) }()
	go func() { answer, _ := s.bearer(hung.Token(ada)); overHTTP <- answer }() //nolint:bodyclose // bearer has

	testkit.Check(t, s.dialWithToken(sound.Token(ada)))
	testkit.Check(t, s.goClient(url.UserPassword("ada", password), func(*keelq.QueueManager) error { return nil }))
	testkit.WantReason(t, s.dialWithToken(sound.Key.Sign("https://elsewhere.test", ada)), errRefused)
	if len(overAMQP)+len(overHTTP) > 0 {
		t.Fatal("a login did not wait for its issuer")
	}
	close(release)
	if err := <-overAMQP; errors.Is(err, errRefused) || err == nil {
		t.Errorf("over AMQP: %v", err)
	}
	if answer := <-overHTTP; answer.StatusCode != http.StatusServiceUnavailable || answer.Header.Get("Retry-After") == "" {
		t.Errorf("over HTTP: %+v", answer)
	}
}

func TestDialAsksForATokenAtEachTakeover(t *testing.T) {
	is, g := issuertest.New(t), newTrio(t)
	a, b, c := g.form(func(qm *home.QMgr, _ *Options) { withIssuers(qm, is) })
	a.addUser(admin.User{Name: "ada", Admin: true})
	var asked atomic.Int32
	qm := testkit.Must(keelq.Dial(a.ctx, "amqp://"+c.Process().AMQP, &keelq.DialOptions{
		Failover: []string{"amqp://" + b.Process().AMQP, "amqp://" + a.Process().AMQP},
		Token:    func(context.Context) (string, error) { asked.Add(1); return padded(is, auth.MaxTokenBytes), nil },
	}))
	defer qm.Close()
	testkit.Check(t, qm.Put(a.ctx, "Q", &keelq.Message{Body: []byte("m")}))
	before := asked.Load()
	g.handOver("b")
	if _, err := qm.Get(a.ctx, "Q"); err != nil || asked.Load() == before {
		t.Errorf("after the takeover: %v, with %d tokens more", err, asked.Load()-before)
	}

	_, err := keelq.Dial(a.ctx, "amqp://"+b.Process().AMQP, &keelq.DialOptions{Token: func(context.Context) (string, error) { return "", io.ErrClosedPipe }})
	testkit.WantError(t, err, "closed pipe", "DialOptions.Token")
	_, err = keelq.Dial(a.ctx, "amqp://ada:x@"+b.Process().AMQP, withToken("t"))
	testkit.WantError(t, err, "leave one of them out")
}

func TestTokensAdmit(t *testing.T) {
	type claims = issuertest.Claims
	is, down := issuertest.New(t), issuertest.New(t)
	down.Answer(http.NotFound)
	issuers := []*issuertest.Issuer{is, down}
	// The name that comes with a token counts for nothing.
	with := func(c claims, k knock) knock {
		k.user, k.password = "root", is.Token(c)
		return k
	}
	billing := claims{"sub": "till", "groups": []string{"other", "billing"}}
	rights := []string{
		"DEFINE QLOCAL(APP.Q)", "DEFINE QLOCAL(OTHER.Q)", "SET AUTHREC OBJTYPE(QMGR) GROUP('billing') AUTHADD(CONNECT)",
		"SET AUTHREC PROFILE(APP.**) OBJTYPE(QUEUE) GROUP('billing') AUTHADD(PUT)",
	}
	directory := ldaptest.Start(t, ldaptest.User("ann", password))
	useDirectory := func(s *doorSite) {
		text := "DEFINE AUTHINFO(DIR)"
		for attr, value := range directory.Definition() {
			text += fmt.Sprintf(" %s('%s')", attr, strings.ReplaceAll(value, "'", "''"))
		}
		s.mqsc(text, "ALTER QMGR CONNAUTH(DIR)", "SET AUTHREC OBJTYPE(QMGR) PRINCIPAL('ann') AUTHADD(CONNECT)")
	}
	t.Cleanup(func() {
		if asked := fmt.Sprint(directory.Requests()); strings.Contains(asked, "eyJ") || !strings.Contains(asked, password) {
			t.Errorf("the directory was asked %s", asked)
		}
	})
	testDoors(t, []door{
		{
			name: "an issuer and no user", issuers: issuers, script: append(rights, "ALTER QMGR CHLAUTH(DISABLED) CONNAUTH(' ')"),
			knocks: []knock{
				with(billing, knock{as: "till", may: "APP.Q", mayNot: "OTHER.Q"}), {}, {user: "till"},
				with(claims{"sub": "till", "groups": "BILLING"}, knock{logged: "AMQ8077W till"}), with(claims{"sub": "mqm", "groups": "mqm"}, knock{}),
				with(claims{"groups": "billing", "aud": "QM2"}, knock{logged: `AMQ5534W meant for "QM2"`}),
				with(claims{"groups": "billing", "exp": 1}, knock{logged: "AMQ5534W expired"}),
				with(claims{"groups": "billing", "iss": "https://elsewhere.test"}, knock{logged: "AMQ5534W IssuerName"}),
				{user: "till", password: down.Key.Sign(is.Name, billing), logged: "AMQ5534W signature"},
			},
		},
		{
			name: "beside users", issuers: issuers, users: []string{"ada", "root"}, script: rights,
			knocks: []knock{
				{user: "ada", as: "ada"}, with(claims{"sub": "root"}, knock{as: "root", may: "OTHER.Q"}),
				with(claims{"sub": "ada", "groups": "billing"}, knock{as: "ada", mayNot: "APP.Q"}),
			},
		},
		{
			name: "with rules", issuers: issuers,
			script: withApp(connAuth("CHCKCLNT(REQUIRED)"), "SET CHLAUTH(*) TYPE(ADDRESSMAP) ADDRESS(*) USERSRC(NOACCESS)",
				"SET CHLAUTH(*) TYPE(USERMAP) CLNTUSER('till') MCAUSER('app')", "SET CHLAUTH(*) TYPE(USERMAP) CLNTUSER('root') MCAUSER('mqm')"),
			knocks: []knock{with(billing, knock{as: "app", may: "APP.Q"}), with(claims{"sub": "eve"}, knock{logged: "AMQ9777E eve"})},
		},
		{
			name: "beside a directory", issuers: issuers, script: rights, prepare: useDirectory,
			knocks: []knock{{user: "ann", as: "ann"}, with(billing, knock{as: "till"}), {user: "ann", password: is.Token(claims{"exp": 1})}},
		},
		{
			name: "a directory and no issuer", prepare: useDirectory,
			knocks: []knock{{user: "ann", password: is.Token(nil), logged: "AMQ5534W takes no tokens"}, {user: "ann", password: "Bearer " + is.Token(nil)}},
		},
	})
}

func TestRefreshSecurityDropsAWithdrawnKeyAtOnce(t *testing.T) {
	is := issuertest.New(t)
	s := newSite(t, start(t, withIssuers(newQMgr(t), is), onSimulatedDisk))
	token := is.Token(issuertest.Claims{"sub": "ada"})
	testkit.Eventually(t, "it has the key", func() bool { return s.dialWithToken(token) == nil })
	is.Publish(issuertest.NewKey(is.Key.ID).Public())
	s.mqsc("REFRESH SECURITY")
	testkit.WantReason(t, s.dialWithToken(token), errRefused)
}
