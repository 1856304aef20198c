package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/Azure/go-amqp"

	"github.com/keelq/keelq"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/frontend/control"
	"github.com/keelq/keelq/internal/frontend/mqsc"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/ops/admin"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/storage/wal"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

const password = "Sesame-0pen"

// site is a running queue manager with the user ada.
type site struct {
	*rig
	t     testing.TB
	ctx   context.Context
	m     *engine.Manager
	owner *admin.Admin
}

func onSimulatedDisk(o *Options) {
	o.Tune = func(c *engine.Config) { c.FS, c.LogRetention = simdisk.New(1), wal.Archive }
}

func newSite(t testing.TB, r *rig) *site {
	r.until(t, control.Running)
	s := &site{rig: r, t: t, ctx: t.Context(), m: testkit.Must(r.Manager())}
	s.owner = control.Owner(s.m)
	s.addUser(admin.User{Name: "ada"})
	go func() {
		for range r.events { // refusals are warnings, and nobody waits for them
			continue
		}
	}()
	return s
}

func (s *site) addUser(u admin.User) {
	testkit.Must(s.owner.Security().AddUser(s.ctx, admin.AddUserRequest{User: u, Password: password, Replace: true}))
}

func (s *site) mqsc(commands ...string) (last mqsc.Result) {
	s.t.Helper()
	for _, text := range commands {
		if last = testkit.Must(mqsc.NewExecutor(s.owner)(s.ctx, mqsc.Command{Text: text})); last.Outcome != mqsc.OK {
			s.t.Fatalf("%s\n%s", text, last.Text)
		}
	}
	return last
}

func (s *site) put(session *engine.Session, queue string) {
	testkit.Check(s.t, enginetest.Put(session, queue, enginetest.Build(message.Fields{ID: "m1", ContentType: "text/plain", Body: []byte("m")})))
}

// state is all that a refused operation must leave as it was.
func (s *site) state() string {
	var text strings.Builder
	testkit.Must(0, mqsc.Dump(s.owner, &text, mqsc.DumpOptions{}))
	fmt.Fprint(&text, testkit.Must(s.owner.Reports().QueueStatus(admin.Query{Attrs: []string{"CURDEPTH"}})), testkit.Must(s.owner.Reports().ListenerStatus(admin.Query{})))
	for _, user := range s.m.Objects(object.User) {
		fmt.Fprint(&text, user)
	}
	return text.String()
}

// caller is nil for an anonymous one.
type caller = *url.Userinfo

// errRefused stands for each front end's way to say no.
var errRefused = reason.NotAuthorized

func (s *site) http(who caller, method, path, body string) (string, error) {
	_, base := new(s.Process()).URLs()
	request := testkit.Must(http.NewRequestWithContext(s.ctx, method, base+path, strings.NewReader(body)))
	request.Close = true
	request.Header.Set("Ibm-Mq-Rest-Csrf-Token", "x")
	request.Header.Set("Content-Type", map[bool]string{true: "application/json", false: "text/plain"}[strings.HasPrefix(body, "{")])
	if secret, ok := who.Password(); ok {
		request.SetBasicAuth(who.Username(), secret)
	}
	response := testkit.Must(http.DefaultClient.Do(request))
	defer response.Body.Close()
	text := string(testkit.Must(io.ReadAll(response.Body)))
	switch code := response.StatusCode; {
	case (code == http.StatusUnauthorized || code == http.StatusForbidden) && strings.Contains(text, "2035"), code == http.StatusOK && strings.Contains(text, "AMQ8135E"):
		return text, fmt.Errorf("%w: %s", errRefused, text)
	case code >= 300, strings.Contains(text, `"overallCompletionCode":2`), strings.Contains(text, `"outcome":"`) && !strings.Contains(text, `"outcome":"ok"`):
		return text, fmt.Errorf("%d: %s", code, text)
	}
	return text, nil
}

func (s *site) goClient(who caller, do func(*keelq.QueueManager) error) error {
	qm, err := keelq.Dial(s.ctx, (&url.URL{Scheme: "amqp", User: who, Host: s.Process().AMQP}).String(), nil)
	if err != nil {
		return err
	}
	return cmp.Or(do(qm), qm.Close())
}

func (s *site) goAMQP(who caller, do func(*amqp.Session) error) error {
	options := &amqp.ConnOptions{SASLType: amqp.SASLTypeAnonymous()}
	if secret, ok := who.Password(); ok {
		options.SASLType = amqp.SASLTypePlain(who.Username(), secret)
	}
	var session *amqp.Session
	conn, err := amqp.Dial(s.ctx, "amqp://"+s.Process().AMQP, options)
	if err == nil {
		defer conn.Close()
		session, err = conn.NewSession(s.ctx, nil)
	}
	if err == nil {
		err = do(session)
	}
	if text := fmt.Sprint(err); strings.Contains(text, "amqp:unauthorized-access") || strings.Contains(text, "SASL PLAIN auth failed") || strings.Contains(text, "no supported auth mechanism") {
		return errors.Join(errRefused, err)
	}
	return err
}
