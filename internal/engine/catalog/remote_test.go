package catalog

import (
	"fmt"
	"testing"

	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/testkit"
)

func estate(more ...string) *Catalog {
	return catalogOf(append(more, "QLOCAL QM2 USAGE=XMITQ", "QLOCAL FAST USAGE=XMITQ", "QLOCAL ORDERS", "QMODEL MODEL",
		"QREMOTE PLAIN RNAME=IN RQMNAME=QM2", "QREMOTE URGENT RNAME=IN RQMNAME=QM2 XMITQ=FAST", "QALIAS ALIAS TARGET=PLAIN",
		"QREMOTE QM3 RQMNAME=QM3 XMITQ=QM2", "QREMOTE HQ RQMNAME=QM3", "QREMOTE TO.HQ RNAME=IN RQMNAME=HQ", "QREMOTE QM4 RQMNAME=QM4",
		"QREMOTE ME RQMNAME=QM1 XMITQ=MISSING", "QREMOTE ANY", "QREMOTE BACK RNAME=ORDERS RQMNAME=ME",
		"QREMOTE PING RQMNAME=PONG", "QREMOTE PONG RQMNAME=PING", "QREMOTE ROUND RNAME=ROUND RQMNAME=ME",
		"QREMOTE NO.QMGR RNAME=IN XMITQ=QM2", "QREMOTE OWN.QMGR RNAME=IN RQMNAME=QM1 XMITQ=QM2", "QREMOTE NO.ROUTE RNAME=IN RQMNAME=QM9",
		"QREMOTE X.MISSING RNAME=IN RQMNAME=QM2 XMITQ=MISSING", "QREMOTE X.ALIAS RNAME=IN RQMNAME=QM2 XMITQ=ALIAS", "QREMOTE X.NORMAL RNAME=IN RQMNAME=QM2 XMITQ=ORDERS")...)
}

func reached(c *Catalog, qmgr, name string) string {
	t, err := c.ResolveAt(qmgr, name)
	if err != nil || t.Remote.IsZero() {
		return answer(fmt.Sprint(t.Queue), err)
	}
	return fmt.Sprintf("%s@%s by %s", t.Remote.Queue, t.Remote.QMgr, t.Queue.Def.Name)
}

func TestResolveAt(t *testing.T) {
	c := estate()
	for _, row := range []struct{ qmgr, name, reaches string }{
		{"", "PLAIN", "IN@QM2 by QM2"},
		{"QM1", "URGENT", "IN@QM2 by FAST"},
		{"", "ALIAS", "IN@QM2 by QM2"},
		{"", "TO.HQ", "IN@QM3 by QM2"},
		{"", "BACK", "queue ORDERS"},
		{"", "QM2", "queue QM2"},
		{"QM2", "ORDERS", "ORDERS@QM2 by QM2"}, // the queue manager's name is resolved first
		{"QM3", "PLAIN", "PLAIN@QM3 by QM2"},
		{"HQ", "X", "X@QM3 by QM2"},
		{"ME", "ORDERS", "queue ORDERS"},
		{"ANY", "PLAIN", "IN@QM2 by QM2"},
		{"ME", "X", "2085"},
		{"QM2", "", "2152"},
		{"qm2", "X", "2087"},
		{"QM4", "X", "2087"},
		{"PING", "X", "2087"},
		{"", "ROUND", "2087"},
		{"PLAIN", "X", "2087"},
		{"", "NO.QMGR", "2087"},
		{"", "OWN.QMGR", "2087"},
		{"", "NO.ROUTE", "2087"},
		{"", "QM3", "2184"},
		{"", "X.MISSING", "2196"},
		{"", "X.ALIAS", "2091"},
		{"MODEL", "X", "2091"},
		{"", "X.NORMAL", "2092"},
		{"ORDERS", "X", "2092"},
	} {
		want(t, row, reached(c, row.qmgr, row.name), row.reaches)
	}
}

func TestTheDefaultTransmissionQueue(t *testing.T) {
	for name, reaches := range map[string]string{"FAST": "IN@QM9 by FAST", "MISSING": "2197", "ALIAS": "2198", "ORDERS": "2199"} {
		c := estate("QMGR QM1 DEFXMITQ=" + name)
		want(t, name, reached(c, "", "NO.ROUTE"), reaches)
		want(t, name, reached(c, "", "PLAIN"), "IN@QM2 by QM2")
		want(t, name, reached(c, "PING", "X"), "2087")
		if err := c.RouteFault(c.Def(object.QMgr, "QM1")); (err == nil) != (name == "FAST") {
			t.Errorf("%s: %v", name, err)
		}
	}
	want(t, "QM4", reached(estate("QMGR QM1 DEFXMITQ=FAST"), "QM4", "X"), "X@QM4 by FAST")
}

func TestReplyAddress(t *testing.T) {
	c := estate("QREMOTE RELIEF RNAME=REPLIES RQMNAME=QM1.B XMITQ=MISSING", "QREMOTE RENAMED RNAME=REPLIES", "TOPIC AMQ.0123456789ABCDEF temporary")
	for text, becomes := range map[string]string{
		"":                            "",
		"REPLIES":                     "queue://QM1/REPLIES",
		"a/b":                         "queue://QM1/a/b",
		"queue://REPLIES":             "queue://QM1/REPLIES",
		"queue:///REPLIES?priority=9": "queue://QM1/REPLIES?priority=9",
		"RELIEF":                      "queue://QM1.B/REPLIES",
		"queue:///RENAMED":            "queue://QM1/REPLIES",
		"PLAIN":                       "queue://QM2/IN",
		"queue://QM1/RELIEF":          "", // an alias applies only if no queue manager is named
		"queue://QM7/REPLIES":         "",
		"topic://answers":             "",
		"AMQ.0123456789ABCDEF":        "",
	} {
		want(t, text, c.ReplyAddress(new(testkit.Must(message.Build(&message.Fields{ReplyTo: text})))), becomes)
	}
	for mark, becomes := range []string{"queue://QM1/R", "", "queue://QM1/R", ""} { // JMS's queue, topic, and temporary ones
		m := testkit.Must(message.Build(&message.Fields{ReplyTo: "R", Annotations: map[string]any{message.JMSReplyToAnnotation: int8(mark)}}))
		want(t, mark, c.ReplyAddress(&m), becomes)
	}
}
