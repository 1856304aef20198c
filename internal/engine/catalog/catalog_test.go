package catalog

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/state"
	"github.com/keelq/keelq/internal/testkit"
)

// catalogOf takes definitions as KIND NAME [temporary] ATTRIBUTE=VALUE...
func catalogOf(definitions ...string) *Catalog {
	c := New("QM1", state.New())
	for i, line := range definitions {
		fields := strings.Fields(line)
		kind, _ := object.ParseKind(fields[0])
		def := &object.Def{ID: object.ID(i + 1), Kind: kind, Name: fields[1], Attrs: map[string]string{}}
		for _, field := range fields[2:] {
			if name, value, ok := strings.Cut(field, "="); ok {
				def.Attrs[name] = value
			} else {
				def.ID |= record.Temporary
			}
		}
		c.state.Apply(&record.Entry{Type: record.Define, Def: def}, 0)
		c.Defined(def)
	}
	return c
}

// answer is the error's reason code, if there is one.
func answer(text string, err error) string {
	if err != nil {
		return fmt.Sprint(int(reason.Of(err)))
	}
	return text
}

func want(t *testing.T, of any, got, wanted string) {
	t.Helper()
	if got != wanted {
		t.Errorf("%+v: got %q, want %q", of, got, wanted)
	}
}

func TestResolve(t *testing.T) {
	c := catalogOf("QLOCAL ORDERS", "QLOCAL GOING", "QMODEL MODEL", "TOPIC PRICES TOPICSTR=prices/eur",
		"QALIAS TO.QUEUE TARGET=ORDERS", "QALIAS TO.TOPIC TARGET=PRICES TARGTYPE=TOPIC", "QALIAS TO.NOTHING TARGET=GONE",
		"QALIAS TO.ALIAS TARGET=TO.QUEUE", "QALIAS TO.MODEL TARGET=MODEL", "QALIAS WRONG.TYPE TARGET=ORDERS TARGTYPE=TOPIC")
	c.SetDeleting(testkit.Must(c.LocalQueue("GOING")), true)
	for _, row := range []struct{ name, reaches, asLocalQueue string }{
		{"ORDERS", "queue ORDERS", "queue ORDERS"},
		{"orders", "2085", "2085"},
		{"GOING", "2085", "2085"},
		{"PRICES", "2085", "2085"}, // topics have names of their own
		{"", "2152", "2152"},
		{"MODEL", "model MODEL", "2043"},
		{"TO.QUEUE", "queue ORDERS through TO.QUEUE", "queue ORDERS"},
		{"TO.TOPIC", "prices/eur through TO.TOPIC", "2043"},
		{"TO.NOTHING", "2082", "2082"},
		{"WRONG.TYPE", "2082", "2082"},
		{"TO.ALIAS", "2001", "2001"},
		{"TO.MODEL", "2001", "2001"},
	} {
		target, err := c.Resolve(row.name)
		got := target.Topic
		if target.Queue != nil {
			got += target.Queue.String()
		}
		if target.Model != nil {
			got += "model " + target.Model.Name
		}
		if target.Alias != nil {
			got += " through " + target.Alias.Name
		}
		want(t, row.name, answer(got, err), row.reaches)
		if errors.Is(err, ErrNoSuchQueue) != (row.reaches == "2085") { // which alone lets a queue be made on first use
			t.Errorf("%s: %v", row.name, err)
		}
		q, err := c.LocalQueue(row.name)
		want(t, row.name, answer(fmt.Sprint(q), err), row.asLocalQueue)
	}
	_, err := c.Resolve("o'clock")
	testkit.WantError(t, err, "it is O'CLOCK", "DEFINE QLOCAL('o''clock')")
}

func TestAddress(t *testing.T) {
	c := catalogOf("QLOCAL ORDERS", "QLOCAL a/b", "QLOCAL topic://defined")
	for text, reaches := range map[string]string{
		"ORDERS":                     "queue ORDERS",
		"UNDEFINED":                  "queue UNDEFINED",
		"queue:///ORDERS":            "queue ORDERS",
		"queue://ORDERS":             "queue ORDERS",
		"queue://QM1/ORDERS":         "queue ORDERS",
		"queue://QM2/ORDERS":         "queue ORDERS on QM2",
		"queue://EU%2FQM%2/ORDERS":   "queue ORDERS on EU/QM%2",
		"queue://a/b":                "queue a/b",
		"queue://a/c":                "queue c on a",
		"topic://prices/eur":         "topic prices/eur",
		"topic:///prices/eur":        "topic prices/eur",
		"topic://defined":            "queue topic://defined",
		"queue:///ORDERS?priority=9": "queue ORDERS",
		"queue:///ORDERS?colour=red": "2046",
	} {
		a, err := c.Address(text)
		if !c.IsSelf(a.QMgr) {
			a.Name += " on " + a.QMgr
		}
		want(t, text, answer(map[bool]string{false: "queue ", true: "topic "}[a.Topic]+a.Name, err), reaches)
	}
}

func TestQueuesMadeOnFirstUse(t *testing.T) {
	c := catalogOf("QLOCAL ORDERS", "QLOCAL SECRET")
	mayKnow := func(name string) bool { return name != "SECRET" }
	testkit.Check(t, c.CheckNewName("INVOICES", mayKnow))
	for name, why := range map[string]string{
		"orders":          "but ORDERS does",
		"secret":          "differs from another queue's only in case",
		"/queues/ORDERS":  "is not made on first use",
		"jms.queue.SALES": "is not made on first use",
		"A,B":             "is not made on first use",
	} {
		err := c.CheckNewName(name, mayKnow)
		testkit.WantReason(t, err, reason.UnknownObject)
		if testkit.WantError(t, err, why); strings.Contains(err.Error(), "SECRET") {
			t.Errorf("a queue that the client may not know of is named: %v", err)
		}
	}
}

func TestBackoutRoute(t *testing.T) {
	for _, row := range []struct{ boqname, deadq, want string }{
		{"FAILED", "DEAD", "queue FAILED"}, {"", "DEAD", "queue DEAD"}, {"", "", "queue SYSTEM.DEAD.LETTER.QUEUE"},
		{"PLAIN", "", "queue QM2"}, {"", "PLAIN", "2043"},
	} {
		to, err := estate("QLOCAL FAILED", "QLOCAL DEAD", "QLOCAL SYSTEM.DEAD.LETTER.QUEUE", "QMGR QM1 DEADQ="+row.deadq).BackoutRoute(row.boqname)
		want(t, row, answer(fmt.Sprint(to.Queue), err), row.want)
	}
}

func TestMatchTopic(t *testing.T) {
	for _, row := range []struct{ pattern, matches, misses string }{
		{"a/b", "a/b", "a a/b/c a/B a/bc /a/b a/b/"},
		{"a/+", "a/b a/", "a a/b/c b/b"},
		{"+/+", "a/b /b", "a a/b/c"},
		{"#", "a a/b/c /", ""},
		{"a/#", "a a/b a/b/c", "b ab b/a"},
		{"#/c", "c a/c c/c a/c/b/c", "c/a"},
		{"a/#/b/c", "a/b/c a/b/b/c a/b/c/b/c", "a/b a/b/x/c a/b/c/d"},
		{"#/+/#", "a a/b", ""},
		{"a/+/#", "a/b a/b/c", "a"},
		{"a#/b+", "a#/b+", "a/b ax/bx"}, // a wildcard is a whole level
	} {
		for wanted, topics := range map[bool]string{true: row.matches, false: row.misses} {
			for topic := range strings.FieldsSeq(topics) {
				if matchTopic(strings.Split(row.pattern, "/"), strings.Split(topic, "/")) != wanted {
					t.Errorf("%s matches %s: want %v", row.pattern, topic, wanted)
				}
			}
		}
	}
}

func TestRoutes(t *testing.T) {
	const private, gone = "AMQ.0123456789ABCDEF", "AMQ.FFFFFFFFFFFFFFFF"
	c := catalogOf("QLOCAL AUDIT", "SUB all TOPICSTR=#", "SUB large TOPICSTR=prices/+ SELECTOR=size>9", "SUB audit TOPICSTR=prices/eur DEST=AUDIT",
		"SUB others TOPICSTR=chat NOLOCAL=YES CLIENTID=ann", "SUB brief temporary TOPICSTR=chat NOLOCAL=YES", "SUB going TOPICSTR=chat",
		"SUB astray TOPICSTR=astray DEST=MISSING", "SUB garbled TOPICSTR=garbled SELECTOR=((",
		"TOPIC "+private+" temporary TOPICSTR="+private, "SUB reply TOPICSTR="+private,
		"TOPIC SHUT TOPICSTR=shut PUB=DISABLED", "TOPIC BELOW TOPICSTR=shut/below PUB=ASPARENT", "TOPIC AJAR TOPICSTR=shut/ajar PUB=ENABLED")
	c.SubscriptionQueue("brief").Subscriber.Session = 7
	c.SetDeleting(c.SubscriptionQueue("going"), true)
	for _, row := range []struct {
		topic   string
		session uint64
		client  string
		want    string
	}{
		{"prices/eur", 1, "", "AUDIT, all, large if selected"},
		{"prices/usd", 1, "", "all, large if selected"},
		{"chat", 1, "", "all, others, brief"},
		{"chat", 1, "ann", "all, brief"},
		{"chat", 7, "bob", "all, others"},
		{"astray", 1, "", "2085"}, // a subscription that cannot have it fails the publication
		{"garbled", 1, "", "2459"},
		{private, 1, "", "reply"},
		{gone, 1, "", "2085"},
		{"shut", 1, "", "2051"},
		{"shut/below/x", 1, "", "2051"},
		{"shut/ajar/x", 1, "", "all"},
		{"shutter", 1, "", "all"},
		{"", 1, "", "2425"},
		{"\xff", 1, "", "2425"},
		{strings.Repeat("x", 10240), 1, "", "all"},
		{strings.Repeat("x", 10241), 1, "", "2425"},
	} {
		routes, err := c.Routes(row.topic, row.session, row.client)
		names := make([]string, len(routes))
		for i, r := range routes {
			if names[i] = r.Queue.Def.Name; r.Filter != nil {
				names[i] += " if selected"
			}
		}
		want(t, row, answer(strings.Join(names, ", "), err), row.want)
	}
}

// Neither has a topic string, so each could pass for the level before a leading "/".
func TestTheBaseTopicIsAboveAllAndTheTemplateAboveNone(t *testing.T) {
	for _, row := range []struct{ base, template, want string }{
		{"ENABLED", "DISABLED", "ok"}, {"ASPARENT", "DISABLED", "ok"}, {"DISABLED", "ENABLED", "2051"},
	} {
		c := catalogOf("TOPIC SYSTEM.BASE.TOPIC PUB="+row.base, "TOPIC SYSTEM.DEFAULT.TOPIC PUB="+row.template)
		for _, topic := range []string{"prices", "/prices"} {
			_, err := c.Routes(topic, 1, "")
			want(t, fmt.Sprint(row, topic), answer("ok", err), row.want)
		}
	}
}

func TestPutOp(t *testing.T) {
	const now, asQueue, volatile = 1000, message.DefaultPriority, record.Volatile
	const yes, no = message.Persistent, message.NonPersistent
	type meta = message.Meta
	for _, row := range []struct {
		queue       string
		sent, wants meta
		lane        record.Lane
	}{
		{"QLOCAL Q DEFPSIST=YES DEFPRTY=3", meta{Priority: asQueue}, meta{Priority: 3, Persistence: yes}, 3},
		{"QLOCAL Q DEFPSIST=NO DEFPRTY=3", meta{Priority: 7}, meta{Priority: 7, Persistence: no}, 7 | volatile},
		{"QLOCAL Q DEFPSIST=NO", meta{Persistence: yes}, meta{Persistence: yes}, 0},
		{"QLOCAL Q DEFPSIST=YES", meta{Persistence: no}, meta{Persistence: no}, volatile},
		{"QLOCAL Q MSGDLVSQ=FIFO DEFPRTY=2", meta{Priority: 9, Persistence: yes}, meta{Priority: 9, Persistence: yes}, 2},
		{"QLOCAL Q", meta{Persistence: yes, PutTime: 5, Receipt: 9}, meta{Persistence: yes, PutTime: 5}, 0},
		// CAPEXPRY is in tenths of a second.
		{"QLOCAL Q CAPEXPRY=10", meta{Persistence: yes}, meta{Persistence: yes, Expiry: 2000}, 0},
		{"QLOCAL Q CAPEXPRY=10", meta{Persistence: yes, Expiry: 2001}, meta{Persistence: yes, Expiry: 2000}, 0},
		{"QLOCAL Q CAPEXPRY=10", meta{Persistence: yes, Expiry: 1999}, meta{Persistence: yes, Expiry: 1999}, 0},
		{"QLOCAL Q", meta{Persistence: yes, DeliverAt: now}, meta{Persistence: yes, DeliverAt: now}, 0},
		{"QLOCAL Q", meta{Persistence: yes, DeliverAt: now + 1}, meta{Persistence: yes, DeliverAt: now + 1}, record.Waiting},
		{"QLOCAL Q MSGDLVSQ=FIFO", meta{Persistence: no, DeliverAt: now + 1}, meta{Persistence: no, DeliverAt: now + 1}, record.Waiting | volatile},
		{"QLOCAL Q temporary", meta{Persistence: yes}, meta{Persistence: no}, volatile},
		{"SUB S", meta{}, meta{Persistence: yes}, 0},
		{"SUB S temporary", meta{Persistence: yes}, meta{Persistence: yes}, volatile}, // its subscriber sees how it was published
	} {
		for q := range catalogOf(row.queue).Queues() {
			msg := message.Message{Meta: row.sent}
			if row.wants.PutTime == 0 {
				row.wants.PutTime = now
			}
			if op := q.PutOp(&msg, q.PutPolicy, now); op.Message.Meta != row.wants || op.Lane != row.lane || op.Queue != q.Def.ID || msg.Meta != row.sent {
				t.Errorf("%+v: got %+v in lane %d, and left the sender %+v", row, op.Message.Meta, op.Lane, msg.Meta)
			}
		}
	}
}

func TestWhatAQueueTakes(t *testing.T) {
	c := catalogOf("QLOCAL SMALL MAXMSGL=10 MAXDEPTH=2 MAXFSIZE=20", "QLOCAL SHUT PUT=DISABLED", "QLOCAL DAMAGED", "QLOCAL DELETED")
	small, shut, damaged, deleted := c.Queue(1), c.Queue(2), c.Queue(3), c.Queue(4)
	c.SetDamage(damaged, reason.ObjectDamaged)
	c.SetDamage(deleted, reason.ObjectDamaged)
	c.Deleted(deleted.Def.ID)
	body := func(size uint32) *message.Message { return &message.Message{Meta: message.Meta{BodySize: size}} }
	for i, row := range []struct {
		got  error
		want string
	}{
		{small.Takes(body(10)), "ok"},
		{small.Takes(body(11)), "2030"},
		{shut.Takes(body(0)), "2051"},
		{damaged.Takes(body(0)), "2101"},
		{deleted.Takes(body(0)), "2052"},
		{small.Fits(state.Total{Messages: 2, Bytes: 20<<20 - 2*64}), "ok"}, // MAXFSIZE counts 64 bytes for each
		{small.Fits(state.Total{Messages: 2, Bytes: 20<<20 - 2*64 + 1}), "2056"},
		{small.Fits(state.Total{Messages: 3}), "2053"},
	} {
		want(t, i, answer("ok", row.got), row.want)
	}
	want(t, "damaged", strings.Join(c.DamagedNames(), " "), "DAMAGED")
}
