package deadletter

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

func TestTheConventionsOfATable(t *testing.T) {
	table := testkit.Must(Parse(`* a comment, with a ' and a +
inputqm(' '), InputQ ( 'Dead''s' ) +
* between the lines of an entry
   retryint(5) WAIT(30)

  action(fwd) FWDQ('AB+
      C') fwdqm(qm.-
2),HEADER(no) PUTAUT(CTX) RET+
 RY(3)
ACTION(FWD)FWDQ('A-
 B') FWDQM(&replyqm)`))
	if got := *table; got.InputQueue != "Dead's" || got.InputQMgr != "" || got.RetryInterval != 5*time.Second || got.Wait != 30*time.Second {
		t.Errorf("%+v", got)
	}
	if r := table.Rules[0]; r.Line != 6 || r.forwardQueue != "ABC" || r.forwardQMgr != "QM.2" || !r.dropHeader || !r.asUser || r.attempts != 3 {
		t.Errorf("%+v", r)
	}
	if r := table.Rules[1]; r.forwardQueue != "A B" || r.forwardQMgr != replyQMgr || r.dropHeader || r.attempts != 1 {
		t.Errorf("%+v", r)
	}
	if got := testkit.Must(Parse("ACTION(IGNORE)")); got.RetryInterval != time.Minute || got.Wait != Forever {
		t.Errorf("the defaults are %+v", got)
	}
}

func TestEveryFaultIsReportedWithItsLine(t *testing.T) {
	lines := [][2]string{
		{"WAIT(SOON)", "give YES, NO"},
		{"RETRYINT(1)", "control entry"},
		{"REASON(MQRC_Q_FULL)", "no ACTION"},
		{"REASON(MQRC_FULL) ACTION(RETRY)", "such as MQRC_Q_FULL"},
		{"REASON(20*) ACTION(RETRY)", "* alone"},
		{"ACTION(FWD)", "needs FWDQ"},
		{"ACTION(FWD) FWDQ(' ')", "queue's name"},
		{"ACTION(FWD) FWDQ(&DESTQM)", "&DESTQ or &REPLYQ"},
		{"ACTION(FWD) FWDQ(A*)", "only a pattern"},
		{"ACTION(DISCARD) FWDQ(KEEP)", "only for ACTION(FWD)"},
		{"ACTION(RETRY) RETRY(0)", "from 1"},
		{"ACTION(RETRY) ACTION(DISCARD)", "twice"},
		{"ACTION(DISCARD) DESTQUEUE(A)", "no keyword"},
		{"ACTION(DISCARD) DESTQ('')", "no value"},
		{"ACTION(DISCARD) DESTQ(A B)", "one value"},
		{`ACTION(DISCARD) DESTQ("A")`, "single quotes"},
		{"ACTION(DISCARD) DESTQ('A)", "not closed"},
		{"ACTION(DISCARD) * why", "comment"},
		{"ACTION(DISCARD) DESTQ(\xe9)", "UTF-8"},
		{"ACTION(DISCARD) +", "table ends"},
	}
	var text strings.Builder
	for _, line := range lines {
		text.WriteString(line[0] + "\n")
	}
	_, err := Parse(text.String())
	faults, _ := errors.AsType[Faults](err)
	if len(faults) != len(lines) {
		t.Fatal(err)
	}
	for i, f := range faults {
		if f.Line != i+1 || !strings.Contains(f.Text, lines[i][1]) {
			t.Errorf("%s: %+v", lines[i][0], f)
		}
	}
	for _, empty := range []string{"", "* nothing", "WAIT(NO)"} {
		if _, err := Parse(empty); err == nil || !strings.Contains(err.Error(), "no rule") {
			t.Errorf("%q: %v", empty, err)
		}
	}
}

func TestPatterns(t *testing.T) {
	m := enginetest.Build(message.Fields{
		ReplyTo: "queue://AAAA.1/ANSWERS", UserID: []byte("alice"), BodyKind: message.Text,
		Annotations: map[string]any{"x-opt-mqmd-PAN": "pay roll", "x-opt-mqmd-PAT": "28"},
	}).AsDeadLetter(message.DeadLetter{Reason: reason.QueueFull, DestQueue: "ORDERS.É1"})
	m.Persistence = message.Persistent
	l, _ := readLetter(&m, "QM1")
	matching := strings.Fields(`DESTQ(orders.*) DESTQ(*.?1) DESTQ(O*R*1*) DESTQM(QM1) REASON(2053) REASON(mqrc_q_full) REASON(*) REPLYQ(ANSWERS) REPLYQM(AAAA.*)
		USERID('alice') FORMAT(MQSTR) FORMAT(MQFMT_STRING) FORMAT('MQSTR___') MSGTYPE(MQMT_REQUEST) PERSIST(MQPER_PERSISTENT) FEEDBACK(MQFB_NONE)
		APPLNAME('pay_roll') APPLTYPE(MQAT_JAVA) APPLIDAT('_') MINCOUNT(1)`)
	others := strings.Fields(`DESTQ(ORDERS) DESTQ('orders.*') DESTQ(ORDERS.É1?) DESTQ('_') DESTQM(QM2) REASON(MQRC_PUT_INHIBITED) REASON(MQFB_NAN) USERID(alice)
		FORMAT(MQFMT_NONE) MSGTYPE(8) PERSIST(0) FEEDBACK(MQFB_COA) APPLIDAT(?*) MINCOUNT(2) DESTQ(*),REASON(1)`)
	for _, pattern := range slices.Concat(matching, others) {
		text := pattern
		if strings.Contains(text, "'") {
			text = strings.ReplaceAll(text, "_", " ")
		}
		if got := testkit.Must(Parse(text + " ACTION(IGNORE)")).Rules[0].matches(l); got != slices.Contains(matching, pattern) {
			t.Errorf("%s: %v", text, got)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add("WAIT(NO) +\n INPUTQ('a''b')\n* c\nDESTQ(A*),ACTION(FWD) FWDQ(-\n&DESTQ)\n+\n")
	f.Fuzz(func(t *testing.T, text string) {
		if table, err := Parse(text); err == nil && len(table.Rules) == 0 {
			t.Error("a table with no rule")
		}
	})
}
