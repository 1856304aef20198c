// Package conformance holds every front end to the same rules for puts and gets.
package conformance

import (
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/keelq/keelq"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/frontend/testhook"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/apitest"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

const conformanceScript = `
DEFINE QLOCAL(ORDERS) DEFPRTY(3)
DEFINE QLOCAL(FLEETING) DEFPSIST(NO)
DEFINE QLOCAL(ONCE) DUPWINDOW(600)
DEFINE QLOCAL(SHUT) PUT(DISABLED)
DEFINE QLOCAL(SMALL) MAXDEPTH(1) MAXMSGL(8)
DEFINE QLOCAL('a/b')
DEFINE QLOCAL('odd?name')
DEFINE QALIAS(ALIAS) TARGET(ORDERS)
DEFINE QLOCAL(QM3) USAGE(XMITQ)
DEFINE QREMOTE(FAR) RNAME(ORDERS) RQMNAME(QM3)
DEFINE QREMOTE(ASTRAY) RNAME(ORDERS) RQMNAME(QM3) XMITQ(NONE)
DEFINE QMODEL(LASTING) DEFTYPE(PERMDYN)
DEFINE QLOCAL(PRICES)
DEFINE SUB(S) TOPICSTR('prices/eur') DEST(PRICES)`

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// trial is one front end of a queue manager. The rig and the Go API look at the result.
type trial struct {
	*enginetest.Rig
	qm     *keelq.QueueManager
	client frontEnd
}

func errorOf[T any](_ T, err error) error { return err }

// Every front end follows the same rules. A new one adds itself to frontEnds.
func TestConformance(t *testing.T) {
	for name, connect := range frontEnds {
		t.Run(name, func(t *testing.T) {
			qm := apitest.Open(t, t.TempDir(), conformanceScript)
			for name, rule := range rules {
				t.Run(name, func(t *testing.T) {
					rule(trial{enginetest.Attach(t, testhook.Engine(qm)), qm, connect(t, qm)})
				})
			}
		})
	}
}

func (r trial) send(to, body string) {
	r.Helper()
	r.Must(r.client.put(to, letter{body: body}))
}

// stored takes the next message, which must have that body.
func (r trial) stored(queue, body string) *keelq.Message {
	r.Helper()
	m, err := r.qm.Get(r.Context(), queue, keelq.Wait(testkit.Timeout))
	if r.Must(err); string(m.Body) != body {
		r.Fatalf("got message %q, want %q", m.Body, body)
	}
	return m
}

func (r trial) receives(from, id, body string) letter {
	r.Helper()
	l, err := r.client.get(from, id)
	if r.Must(err); l.body != body {
		r.Fatalf("got %q from %s, want %q", l.body, from, body)
	}
	return l
}

// refuses also checks that no queue is made.
func (r trial) refuses(code reason.Code, naming string, call func() error) {
	r.Helper()
	before := r.Objects(object.QLocal)
	if err := call(); reason.Of(err) != code || !strings.Contains(err.Error(), naming) {
		r.Errorf("got error %v, want reason %v and %q", err, code, naming)
	}
	for _, d := range r.Objects(object.QLocal) {
		if !slices.Contains(before, d) {
			r.Errorf("queue %q was made", d.Name)
		}
	}
}

func (r trial) refusesPut(code reason.Code, naming, to string) {
	r.Helper()
	r.refuses(code, naming, func() error { return r.client.put(to, letter{body: "x"}) })
}

func (r trial) needsIDs() {
	if _, ok := r.client.(ibmClient); ok {
		r.Skip("this API gives each put a new id")
	}
}

var rules = map[string]func(trial){
	"a message that does not say follows its queue": func(r trial) {
		r.send("ORDERS", "kept")
		r.send("FLEETING", "not")
		if m := r.stored("ORDERS", "kept"); m.Persistence != keelq.Persistent || *m.Priority != 3 {
			r.Errorf("persistence %v, priority %d", m.Persistence, *m.Priority)
		}
		if m := r.stored("FLEETING", "not"); m.Persistence != keelq.NonPersistent {
			r.Errorf("persistence %v", m.Persistence)
		}
	},

	"a browse leaves a message, and a get removes it": func(r trial) {
		r.Put("ORDERS", "one", "")
		if l, err := r.client.peek("ALIAS"); err != nil || l.body != "one" {
			r.Errorf("browsed %q, %v", l.body, err)
		}
		r.receives("ALIAS", "", "one")
		r.receives("ORDERS", "", "")
		if depth := r.Queue("ORDERS").Depth; depth != 0 {
			r.Errorf("%d messages are left", depth)
		}
	},

	"a queue's limits hold": func(r trial) {
		r.refusesPut(reason.PutInhibited, "SHUT", "SHUT")
		r.refuses(reason.MessageTooBigForQ, "SMALL", func() error { return r.client.put("SMALL", letter{body: "nine byte"}) })
		r.send("SMALL", "one")
		r.refusesPut(reason.QueueFull, "SMALL", "SMALL")
	},

	"a model holds no messages": func(r trial) {
		for _, model := range []string{object.DefaultModelQueue, "LASTING", "queue:///LASTING"} {
			r.refusesPut(reason.ObjectTypeError, "model", model)
			r.refuses(reason.ObjectTypeError, "model", func() error { return errorOf(r.client.peek(model)) })
			if _, learnsTheName := r.client.(amqpClient); !learnsTheName {
				r.refuses(reason.ObjectTypeError, "model", func() error { return errorOf(r.client.get(model, "")) })
			}
		}
	},

	"a put makes a queue, and a browse does not": func(r trial) {
		r.refuses(reason.UnknownObject, "NEW", func() error { return errorOf(r.client.peek("NEW")) })
		r.send("NEW", "first")
		r.stored("NEW", "first")
	},

	"a near miss names the queue that was meant": func(r trial) {
		for _, name := range []string{"orders", "ORDERS ", " Orders", "queue:///orders"} {
			r.refusesPut(reason.UnknownObject, "but ORDERS does", name)
			r.refuses(reason.UnknownObject, "but ORDERS does", func() error { return errorOf(r.client.get(name, "")) })
		}
	},

	"IBM's URIs reach their queue": func(r trial) {
		for _, uri := range []string{"queue:///ORDERS", "queue:///ORDERS?targetClient=1", "queue://QM1/ORDERS", "queue://ORDERS", "queue:///ALIAS"} {
			r.send(uri, uri)
			r.Holds("ORDERS", uri)
			r.receives(uri, "", uri)
		}
		for _, to := range [][2]string{{"queue://a/b", "a/b"}, {"queue:///a/b", "a/b"}, {"odd?name", "odd?name"}} {
			r.send(to[0], "x")
			r.stored(to[1], "x")
		}
		r.refusesPut(reason.UnknownRemoteQMgr, "QM2", "queue://QM2/ORDERS")
	},

	"a queue elsewhere takes puts and no gets": func(r trial) {
		for _, to := range []string{"FAR", keelq.QueueAt("QM3", "ORDERS")} {
			r.send(to, "x")
			if m := r.stored("QM3", "x"); m.ReplyTo != "" {
				r.Errorf("it has been given the reply-to %s", m.ReplyTo)
			}
			r.refuses(reason.NotValidForType, "QM3", func() error { return errorOf(r.client.get(to, "")) })
		}
		r.refusesPut(reason.UnknownXmitQ, "NONE", "ASTRAY")
	},

	"IBM's URIs reach their topic": func(r trial) {
		for _, uri := range []string{"topic://prices/eur", "topic:///prices/eur", "topic://prices/eur?brokerVersion=1"} {
			r.send(uri, uri)
			r.stored("PRICES", uri)
		}
	},

	"a URI's options are honoured or refused": func(r trial) {
		r.send("queue:///FLEETING?persistence=2&priority=7&expiry=3600000", "x")
		if m := r.stored("FLEETING", "x"); m.Persistence != keelq.Persistent || *m.Priority != 7 || m.Expiry.Sub(m.PutTime) != time.Hour {
			r.Errorf("got %+v", m)
		}
		for _, option := range []string{"ccsid=37", "priority=10", "consumer.exclusive=true"} {
			r.refusesPut(reason.OptionsError, option, "queue:///ORDERS?"+option)
			r.refusesPut(reason.OptionsError, option, "topic://prices/eur?"+option)
		}
	},

	"another product's address is no new queue's name": func(r trial) {
		for _, address := range []string{
			"/queues/ORDERS", "/exchange/x/key", "ORDERS::ORDERS", "ORDERS; {create: always}", "ORDERS?consumer.exclusive=true", "ORDERS,PRICES",
			"jms.queue.ORDERS", "queue:ORDERS", "temp-queue://x", "amqp://localhost/ORDERS", "ORDERS@QM1", "ORDERS/$DeadLetterQueue", "ORDERS.>", "PADDED  ",
		} {
			r.refusesPut(reason.UnknownObject, "DEFINE QLOCAL", address)
		}
	},

	"an id is found by IBM's spelling": func(r trial) {
		digits := strings.Repeat("c0ffee", 8)
		r.Put("ORDERS", "other")
		r.Must(r.qm.Put(r.Context(), "ORDERS", &keelq.Message{ID: "ID:AMQP_BINARY:" + digits, Body: []byte("wanted")}))
		r.receives("ORDERS", "ID:"+digits, "wanted")
		r.stored("ORDERS", "other")
	},

	"a resend is told, and another body refused": func(r trial) {
		r.needsIDs()
		for range 2 {
			r.Must(r.client.put("ONCE", letter{id: "resent", body: "one"}))
		}
		r.refuses(reason.MessageIDError, "resent", func() error { return r.client.put("ONCE", letter{id: "resent", body: "two"}) })
		if c, ok := r.client.(duplicateCounter); ok && c.duplicates() != 1 {
			r.Errorf("told of %d duplicates", c.duplicates())
		}
		r.stored("ONCE", "one")
		r.Holds("ONCE")
	},

	"what is got can be put back with a delay": func(r trial) {
		r.needsIDs()
		r.Must(r.client.put("ONCE", letter{id: "again", body: "job"}))
		l := r.receives("ONCE", "", "job")
		l.delay = time.Hour
		r.Must(r.client.put("ONCE", l))
		if s := r.Queue("ONCE"); s.Depth-s.Available != 1 {
			r.Errorf("%d messages, %d available", s.Depth, s.Available)
		}
	},
}
