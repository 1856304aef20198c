package conformance

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/keelq/keelq"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/frontend/control"
	"github.com/keelq/keelq/internal/frontend/rest"
	"github.com/keelq/keelq/internal/frontend/testhook"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/ops/messaging"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/apitest"
)

// letter is what every front end can say of a message. What it leaves out is left
// to the queue.
type letter struct {
	id, body string
	delay    time.Duration
}

// frontEnd is one client's way in. Its errors carry their reason code.
type frontEnd interface {
	put(to string, l letter) error
	// get removes a message, by its id if one is given. If there is none it answers 2033.
	get(from, id string) (letter, error)
	// peek browses the first message.
	peek(from string) (letter, error)
}

// duplicateCounter is a frontEnd that is told of the duplicates among its puts.
type duplicateCounter interface{ duplicates() int }

type counted struct{ n int }

func (c *counted) duplicates() int { return c.n }

func (c *counted) count(duplicate bool) {
	if duplicate {
		c.n++
	}
}

var frontEnds = map[string]func(*testing.T, *keelq.QueueManager) frontEnd{
	"Go, embedded": func(t *testing.T, qm *keelq.QueueManager) frontEnd { return &goAPI{ctx: t.Context(), qm: qm} },
	"Go, dialled": func(t *testing.T, qm *keelq.QueueManager) frontEnd {
		return &goAPI{ctx: t.Context(), qm: apitest.Dial(t, apitest.Serve(t, qm), nil)}
	},
	"control socket": newSocketClient,
	"REST":           func(t *testing.T, qm *keelq.QueueManager) frontEnd { return &restClient{httpClient: serveHTTP(t, qm)} },
	"IBM's REST":     func(t *testing.T, qm *keelq.QueueManager) frontEnd { return ibmClient{serveHTTP(t, qm)} },
	"AMQP":           newAMQPClient,
}

type goAPI struct {
	counted
	ctx context.Context
	qm  *keelq.QueueManager
}

func (g *goAPI) put(to string, l letter) error {
	m := &keelq.Message{ID: l.id, Body: []byte(l.body)}
	if l.delay > 0 {
		m.DeliveryTime = time.Now().Add(l.delay)
	}
	err := g.qm.Put(g.ctx, to, m)
	g.count(m.Duplicate)
	return err
}

func goLetter(m *keelq.Message, err error) (letter, error) {
	if err != nil {
		return letter{}, err
	}
	return letter{id: m.ID, body: string(m.Body)}, nil
}

func (g *goAPI) get(from, id string) (letter, error) {
	if id != "" {
		return goLetter(g.qm.Get(g.ctx, from, keelq.ByID(id)))
	}
	return goLetter(g.qm.Get(g.ctx, from))
}

func (g *goAPI) peek(from string) (letter, error) {
	for m, err := range g.qm.Browse(g.ctx, from) {
		return goLetter(m, err)
	}
	return letter{}, reason.NoMessage
}

type socketClient struct {
	counted
	control.Host
	ctx    context.Context
	engine *engine.Manager
	client *control.Client
}

func (s *socketClient) Manager() (*engine.Manager, error) { return s.engine, nil }
func (s *socketClient) Process() control.Process          { return control.Process{} }

func newSocketClient(t *testing.T, qm *keelq.QueueManager) frontEnd {
	s, dir := &socketClient{ctx: t.Context(), engine: testhook.Engine(qm)}, t.TempDir()
	listener, err := control.Listen(dir)
	testkit.Check(t, err)
	served := control.Serve(listener, s)
	s.client, err = control.Dial(dir, "test")
	testkit.Check(t, err)
	t.Cleanup(func() {
		s.client.Close()
		listener.Close()
		served.Close()
	})
	return s
}

func (s *socketClient) put(to string, l letter) error {
	f := message.Fields{ID: l.id, Body: []byte(l.body)}
	if l.delay > 0 {
		f.Annotations = map[string]any{message.DeliveryTimeAnnotation: time.Now().Add(l.delay).UnixMilli()}
	}
	m, err := message.Build(&f)
	if err != nil {
		return err
	}
	result, err := s.client.Put(s.ctx, control.PutParams{Queue: to}, func(to *control.Sender) error { return to.Send(&m) }, func(int64) {})
	s.n += int(result.Duplicates)
	return err
}

func (s *socketClient) read(from, id string, browse bool) (l letter, err error) {
	p := control.GetParams{Source: messaging.Source{Queue: from, MessageID: id, Count: 1}, Browse: browse}
	result, err := s.client.Get(s.ctx, p, func(batch []control.Delivery, _ int64) (int, error) {
		f, err := batch[0].Fields()
		l = letter{id: f.ID, body: string(f.Body)}
		return 1, err
	})
	if err == nil && result.Taken == 0 {
		err = reason.NoMessage
	}
	return l, err
}

func (s *socketClient) get(from, id string) (letter, error) { return s.read(from, id, false) }
func (s *socketClient) peek(from string) (letter, error)    { return s.read(from, "", true) }

type httpClient struct {
	ctx    context.Context
	client *http.Client
	base   string
}

func serveHTTP(t *testing.T, qm *keelq.QueueManager) httpClient {
	listener := testkit.Listen(t)
	s := rest.New(rest.Options{
		Limits:  rest.DefaultLimits,
		Health:  func() rest.Health { return rest.Health{QMgr: "QM1", State: "running", Ready: true} },
		Manager: func() (*engine.Manager, error) { return testhook.Engine(qm), nil },
	})
	go s.Serve(listener) //nolint:errcheck // it ends with the test
	c := httpClient{t.Context(), &http.Client{Transport: &http.Transport{}}, "http://" + listener.Addr().String()}
	t.Cleanup(func() {
		c.client.CloseIdleConnections()
		s.Close()
	})
	return c
}

// do leaves out the parameters that are empty.
func (c httpClient) do(method, path, body string, parameters ...string) (http.Header, []byte, error) {
	query := url.Values{}
	for i := 0; i < len(parameters); i += 2 {
		if parameters[i+1] != "" {
			query.Set(parameters[i], parameters[i+1])
		}
	}
	request, err := http.NewRequestWithContext(c.ctx, method, c.base+path+"?"+query.Encode(), strings.NewReader(body))
	if err != nil {
		return nil, nil, err
	}
	request.Header.Set("Keelq-Csrf", "x")
	request.Header.Set("Content-Type", "text/plain")
	response, err := c.client.Do(request)
	if err != nil {
		return nil, nil, err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if response.StatusCode >= http.StatusBadRequest {
		var ours struct{ Error struct{ Reason reason.Code } }
		var ibms struct {
			Error [1]struct{ ReasonCode reason.Code }
		}
		_, _ = json.Unmarshal(answer, &ours), json.Unmarshal(answer, &ibms) // one of them fits
		err = cmp.Or(ours.Error.Reason, ibms.Error[0].ReasonCode).Errorf("%s", answer)
	} else if response.StatusCode == http.StatusNoContent {
		err = reason.NoMessage
	}
	return response.Header, answer, err
}

type restClient struct {
	counted
	httpClient
}

func restQueue(name string) string { return "/api/v1/queues/" + url.PathEscape(name) }

func (c *restClient) put(to string, l letter) error {
	_, answer, err := c.do("POST", restQueue(to)+"/messages", l.body, "id", l.id, "delay", l.delay.String())
	c.count(bytes.Contains(answer, []byte(`"duplicate":true`)))
	return err
}

func (c *restClient) get(from, id string) (letter, error) {
	header, body, err := c.do("POST", restQueue(from)+"/leases", "", "format", "raw", "messageId", id)
	if err != nil {
		return letter{}, err
	}
	if _, _, err = c.do("POST", "/api/v1/leases/"+header.Get("Keelq-Lease")+"/ack", ""); reason.Of(err) != reason.NoMessage {
		return letter{}, fmt.Errorf("the ack was not answered with 204: %w", err)
	}
	return letter{id: header.Get("Keelq-Id"), body: string(body)}, nil
}

func (c *restClient) peek(from string) (letter, error) {
	header, body, err := c.do("GET", restQueue(from)+"/messages", "", "format", "raw")
	return letter{id: header.Get("Keelq-Id"), body: string(body)}, err
}

// ibmClient can give a put neither an id nor a delay.
type ibmClient struct{ httpClient }

func (c ibmClient) message(method, queue, body, id string) (letter, error) {
	header, answer, err := c.do(method, "/ibmmq/rest/v3/messaging/qmgr/QM1/queue/"+url.PathEscape(queue)+"/message", body, "messageId", id)
	return letter{id: header.Get("ibm-mq-md-messageId"), body: string(answer)}, err
}

func (c ibmClient) put(to string, l letter) error       { return errorOf(c.message("POST", to, l.body, "")) }
func (c ibmClient) get(from, id string) (letter, error) { return c.message("DELETE", from, "", id) }
func (c ibmClient) peek(from string) (letter, error)    { return c.message("GET", from, "", "") }

// amqpClient is a client that knows nothing of keelq. It cannot browse, and gets only
// what is there.
type amqpClient struct {
	frontEnd
	ctx     context.Context
	session *amqp.Session
}

func newAMQPClient(t *testing.T, qm *keelq.QueueManager) frontEnd {
	address := apitest.Serve(t, qm)
	conn, err := amqp.Dial(t.Context(), address, nil)
	testkit.Check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	session, err := conn.NewSession(t.Context(), nil)
	testkit.Check(t, err)
	return amqpClient{&goAPI{ctx: t.Context(), qm: apitest.Dial(t, address, nil)}, t.Context(), session}
}

func fromAMQP(err error) error {
	if e, ok := errors.AsType[*amqp.Error](err); ok {
		code, _ := e.Info["reason"].(int32)
		return reason.Code(code).Errorf("%s", e.Description)
	}
	return err
}

func (c amqpClient) put(to string, l letter) error {
	sender, err := c.session.NewSender(c.ctx, to, nil)
	if err != nil {
		return fromAMQP(err)
	}
	defer sender.Close(c.ctx)
	m := amqp.NewMessage([]byte(l.body))
	if l.id != "" {
		m.Properties = &amqp.MessageProperties{MessageID: l.id}
	}
	if l.delay > 0 {
		m.Annotations = amqp.Annotations{message.DeliveryTimeAnnotation: time.Now().Add(l.delay)}
	}
	return fromAMQP(sender.Send(c.ctx, m, nil))
}

func (c amqpClient) get(from, id string) (l letter, err error) {
	options := &amqp.ReceiverOptions{Credit: -1}
	if id != "" {
		options.Filters = []amqp.LinkFilter{amqp.NewSelectorFilter("JMSMessageID = '" + id + "'")}
	}
	receiver, err := c.session.NewReceiver(c.ctx, from, options)
	if err != nil {
		return l, fromAMQP(err)
	}
	defer receiver.Close(c.ctx)
	ctx, cancel := context.WithTimeout(c.ctx, 20*time.Second)
	defer cancel()
	if err := receiver.IssueCredit(1); err != nil {
		return l, err
	}
	m, err := receiver.Receive(ctx, nil)
	if err != nil {
		return l, fromAMQP(err)
	}
	if l.body = string(m.GetData()); m.Properties != nil {
		l.id, _ = m.Properties.MessageID.(string)
	}
	return l, receiver.AcceptMessage(ctx, m)
}
