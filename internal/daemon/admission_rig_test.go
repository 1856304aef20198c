package daemon

import (
	"cmp"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/Azure/go-amqp"

	"github.com/keelq/keelq"
	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/frontend/control"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/ops/admin"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/issuertest"
)

// door is a row of the table of admissions: a queue manager as a script leaves it, and who then gets in.
type door struct {
	name string
	// users are added before the script. Each has the constant password, and "root" is an administrator.
	users   []string
	issuers []*issuertest.Issuer
	// options, if not nil, runs before the start.
	options func(*testing.T, *Options)
	script  []string
	// prepare, if not nil, runs after the script.
	prepare func(*doorSite)
	knocks  []knock
}

// knock is one client's attempt, made by go-amqp, by keelq.Dial and, on the default channel, over HTTP.
type knock struct {
	channel string
	// user logs in with password, or else with the constant one.
	user, password string
	// cert is the common name of a certificate that the queue manager trusts; one of certificateNames.
	cert string
	// plain is a connection without TLS, and tls12 one without TLS 1.3.
	plain, tls12 bool

	// as is whose rights it gets, with "-" for an anonymous client's. If it is empty, the client is
	// refused with code, or else 2035, and the error log has an entry that starts with logged's
	// first word and contains the rest.
	as     string
	code   reason.Code
	logged string
	// may and mayNot name queues to which an admitted client can and cannot put.
	may, mayNot string
}

var (
	certificateNames = []string{"bob", "till-7", "stranger"}
	doorCertificates = func() map[string]tls.Certificate {
		all := map[string]tls.Certificate{}
		for _, name := range append(certificateNames, "server") {
			all[name] = testkit.SelfSigned(name)
		}
		return all
	}()
)

// doorSite has TLS on its ports, and a listener without.
type doorSite struct {
	*site
	log          *testkit.ErrorLog
	plainAddress string
}

func (d door) open(t *testing.T) *doorSite {
	var clients []tls.Certificate
	for _, name := range certificateNames {
		clients = append(clients, doorCertificates[name])
	}
	log := &testkit.ErrorLog{}
	r := start(t, withIssuers(newQMgr(t), d.issuers...), func(o *Options) {
		onSimulatedDisk(o)
		o.Security, o.Notify = withTLS(t, doorCertificates["server"], clients...), func(Event) {}
		tune := o.Tune
		o.Tune = func(c *engine.Config) {
			tune(c)
			report := c.Report
			c.Report = func(e errlog.Entry) { log.Report(e); report(e) }
		}
		if d.options != nil {
			d.options(t, o)
		}
	})
	testkit.Eventually(t, "it serves", func() bool { return r.Process().State == control.Running })
	s := &doorSite{site: &site{rig: r, t: t, ctx: t.Context(), m: testkit.Must(r.Manager())}, log: log}
	s.owner = control.Owner(s.m)
	for _, name := range d.users {
		s.addUser(admin.User{Name: name, Admin: name == "root"})
	}
	s.mqsc("DEFINE LISTENER(PLAIN) IPADDR('127.0.0.1') TLS(NO)", "START LISTENER(PLAIN)")
	s.plainAddress = net.JoinHostPort("127.0.0.1", strconv.Itoa(s.network.Listeners()[0].Port))
	if s.mqsc(d.script...); d.prepare != nil {
		d.prepare(s)
	}
	return s
}

func (d door) test(t *testing.T) {
	s := d.open(t)
	for _, k := range d.knocks {
		clients := map[string]func(knock) (string, error){"go-amqp": s.knockByAMQP, "keelq.Dial": s.knockByDial}
		if k.channel == "" && !k.plain {
			clients["HTTP"] = s.knockByHTTP
		}
		for name, try := range clients {
			if user, err := try(k); k.as != "" && (err != nil || cmp.Or(user, "-") != k.as) {
				t.Errorf("%s, %+v: got user %q, %v", name, k, user, err)
			} else if k.as == "" && reason.Of(err) != cmp.Or(k.code, reason.NotAuthorized) {
				t.Errorf("%s, %+v: got user %q, %v", name, k, user, err)
			}
		}
		if k.logged != "" {
			s.awaitEntry(k.logged)
		}
	}
}

func (s *doorSite) awaitEntry(want string) {
	s.t.Helper()
	id, text, _ := strings.Cut(want, " ")
	testkit.Eventually(s.t, "the error log has "+want, func() bool {
		return slices.ContainsFunc(s.log.Find(id), func(e errlog.Entry) bool { return strings.Contains(e.Text, text) })
	})
}

func (k knock) tls() *tls.Config {
	if k.plain {
		return nil
	}
	config := trusting(doorCertificates["server"])
	if k.cert != "" {
		config.Certificates = []tls.Certificate{doorCertificates[k.cert]}
	}
	if k.tls12 {
		config.MaxVersion = tls.VersionTLS12
	}
	return config
}

func (k knock) login() *url.Userinfo {
	if k.user == "" {
		return nil
	}
	return url.UserPassword(k.user, cmp.Or(k.password, password))
}

func (s *doorSite) urlFor(k knock) *url.URL {
	if k.plain {
		return &url.URL{Scheme: "amqp", Host: s.plainAddress}
	}
	return &url.URL{Scheme: "amqps", Host: s.Process().AMQP}
}

// newest is the user of the connection that was opened last, if it has the channel that k has named.
func (s *doorSite) newest(k knock) (string, error) {
	all := s.m.Connections()
	c := all[len(all)-1]
	if want := cmp.Or(k.channel, object.DefaultClientChannel); c.Channel != want {
		return "", fmt.Errorf("it is on channel %s", c.Channel)
	}
	return c.Subject().User, nil
}

// checkPuts tries the queues that k names.
func (k knock) checkPuts(put func(queue string) error) error {
	if k.may != "" {
		if err := put(k.may); err != nil {
			return fmt.Errorf("a put to %s: %s", k.may, err.Error())
		}
	}
	if k.mayNot != "" {
		if err := put(k.mayNot); !errors.Is(err, reason.NotAuthorized) {
			return fmt.Errorf("a put to %s: %s", k.mayNot, fmt.Sprint(err))
		}
	}
	return nil
}

var reasonInText = regexp.MustCompile(`\(reason (\d+) `)

// withReason gives go-amqp's errors the code that they carry as text. SASL has no room for one.
func withReason(err error) error {
	text := fmt.Sprint(err)
	if match := reasonInText.FindStringSubmatch(text); match != nil {
		return reason.Code(testkit.Must(strconv.Atoi(match[1]))).Errorf("%w", err)
	} else if strings.Contains(text, "auth failed") || strings.Contains(text, "no supported auth mechanism") {
		return reason.NotAuthorized.Errorf("%w", err)
	}
	return err
}

var containers atomic.Int64

func (s *doorSite) dialAMQP(k knock) (*amqp.Conn, *amqp.Session, error) {
	options := &amqp.ConnOptions{HostName: k.channel, TLSConfig: k.tls(), SASLType: amqp.SASLTypeAnonymous(), ContainerID: fmt.Sprint("app-", containers.Add(1))}
	if options.TLSConfig != nil {
		options.TLSConfig.ServerName = "127.0.0.1"
	}
	if secret, ok := k.login().Password(); ok {
		options.SASLType = amqp.SASLTypePlain(k.user, secret)
	} else if k.cert != "" {
		options.SASLType = amqp.SASLTypeExternal("")
	}
	conn, err := amqp.Dial(s.ctx, s.urlFor(k).String(), options)
	if err != nil {
		return nil, nil, withReason(err)
	}
	session, err := conn.NewSession(s.ctx, nil)
	if err != nil {
		// The library may trip over the closed socket before it has read why that is.
		<-conn.Done()
		return nil, nil, withReason(errors.Join(err, conn.Err()))
	}
	return conn, session, nil
}

func (s *doorSite) knockByAMQP(k knock) (string, error) {
	conn, session, err := s.dialAMQP(k)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	user, err := s.newest(k)
	return user, cmp.Or(err, k.checkPuts(func(queue string) error {
		sender, err := session.NewSender(s.ctx, queue, nil)
		if err == nil {
			err = sender.Send(s.ctx, &amqp.Message{Value: "m"}, nil)
		}
		return withReason(err)
	}))
}

func (s *doorSite) dial(k knock) (*keelq.QueueManager, error) {
	u := s.urlFor(k)
	u.User = k.login()
	return keelq.Dial(s.ctx, u.String(), &keelq.DialOptions{TLS: k.tls(), Channel: k.channel})
}

func (s *doorSite) knockByDial(k knock) (string, error) {
	qm, err := s.dial(k)
	if err != nil {
		return "", err
	}
	defer qm.Close()
	user, err := s.newest(k)
	return user, cmp.Or(err, k.checkPuts(func(queue string) error { return qm.Put(s.ctx, queue, &keelq.Message{}) }))
}

// request returns the body of an answer, or its reason code.
func (s *doorSite) request(k knock, method, path, body string) ([]byte, error) {
	client := http.Client{Transport: &http.Transport{TLSClientConfig: k.tls(), DisableKeepAlives: true}}
	request := testkit.Must(http.NewRequestWithContext(s.ctx, method, (&url.URL{Scheme: "https", User: k.login(), Host: s.Process().HTTP}).String()+path, strings.NewReader(body)))
	request.Header.Set("Keelq-Csrf", "x")
	response := testkit.Must(client.Do(request))
	defer response.Body.Close()
	answer := testkit.Must(io.ReadAll(response.Body))
	if response.StatusCode < 300 {
		return answer, nil
	}
	var problem struct{ Error struct{ Reason reason.Code } }
	testkit.Must(0, json.Unmarshal(answer, &problem))
	return nil, problem.Error.Reason.Errorf("%d: %s", response.StatusCode, answer)
}

func (s *doorSite) knockByHTTP(k knock) (string, error) {
	answer, err := s.request(k, "GET", "/api/v1/whoami", "")
	if err != nil {
		return "", err
	}
	var who struct{ User string }
	testkit.Must(0, json.Unmarshal(answer, &who))
	return who.User, k.checkPuts(func(queue string) error {
		return errorOf(s.request(k, "POST", "/api/v1/queues/"+queue+"/messages", "m"))
	})
}

func testDoors(t *testing.T, doors []door) {
	for _, d := range doors {
		t.Run(d.name, func(t *testing.T) {
			t.Parallel()
			d.test(t)
		})
	}
}
