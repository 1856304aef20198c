package mqsc

import (
	"errors"
	"reflect"
	"strings"
	"testing"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/ops/admin"
)

var hostileTexts = []string{
	"it's", "'", "''", "a') REPLACE;", "ends +", "ends -", "* star", "star*", " padded ", " ", "lower é 😀", `back\slash\n`, "E'x'",
	"x')\nDELETE QLOCAL('KEEP", "+\n* c\r\n", "\x00\x1b[2J\t\\", "\xff\xfe", "\u2028\u202e\uFEFF", "\u00a0",
}

// definitionsOf lists everything but the times and ids, which a rebuild changes.
func definitionsOf(t *testing.T, q *testQMgr) []admin.Object {
	t.Helper()
	objects, err := q.admin.List(object.Kinds, admin.Query{})
	if err != nil {
		t.Fatal(err)
	}
	for _, o := range objects {
		for _, name := range strings.Fields("CRDATE CRTIME ALTDATE ALTTIME SUBID QMID") {
			delete(o.Attrs, name)
		}
	}
	return objects
}

func TestDumpRebuildsTheSameDefinitions(t *testing.T) {
	q := start(t)
	q.must(t, `
DEFINE QLOCAL(BEFORE.THE.DEFAULTS.CHANGED)
DEFINE QLOCAL(ZZ.BEFORE)
ALTER QLOCAL(SYSTEM.DEFAULT.LOCAL.QUEUE) MAXDEPTH(7) NOSHARE DESCR('inherited')
ALTER QMODEL(SYSTEM.DEFAULT.MODEL.QUEUE) DEFSOPT(SHARED)
ALTER QMGR DEADQ(' ') UOWTIMEOUT(30) DESCR('it''s')
DEFINE QLOCAL(AFTER) TRIGGER CAPEXPRY(10)
DEFINE QMODEL(MODEL) DEFTYPE(PERMDYN)
DEFINE NAMELIST(LIST) NAMES(A, 'it''s')
DEFINE TOPIC(NEWS) TOPICSTR('news') WILDCARD(BLOCK)
DEFINE QALIAS(TO.NEWS) TARGET(NEWS) TARGTYPE(TOPIC)
DEFINE SUB(SPORT) TOPICOBJ(NEWS) TOPICSTR('sport/#') DEST(AFTER)
DEFINE SUB(MANAGED) TOPICSTR('news/+') SELECTOR(E'colour = ''red''\nAND size > 2')
`)
	for i, text := range hostileTexts {
		request := admin.DefineRequest{Kind: object.QLocal, Name: "Q" + strings.Repeat("x", i), Attrs: map[string]string{"DESCR": text}}
		if object.CheckName(text) == nil {
			request.Name, request.Attrs["BOQNAME"] = text, text
		}
		if _, err := q.admin.Define(t.Context(), request); err != nil {
			t.Fatal(err)
		}
	}
	want := definitionsOf(t, q)
	for _, o := range []DumpOptions{{}, {All: true}, {Format: "1line"}, {All: true, Format: "1line"}} {
		var script strings.Builder
		if err := Dump(q.admin, &script, o); err != nil {
			t.Fatal(err)
		}
		rebuilt := start(t)
		rebuilt.must(t, script.String())
		q.must(t, script.String())
		t.Logf("with %+v", o)
		checkSameDefinitions(t, definitionsOf(t, rebuilt), want)
		checkSameDefinitions(t, definitionsOf(t, q), want)
	}
}

func checkSameDefinitions(t *testing.T, got, want []admin.Object) {
	t.Helper()
	if len(got) != len(want) {
		t.Fatalf("%d objects, want %d", len(got), len(want))
	}
	for i := range want {
		if !reflect.DeepEqual(got[i], want[i]) {
			t.Errorf("\n got %v\nwant %v", got[i], want[i])
		}
	}
}

func TestDumpRefusesUnknownChoicesBeforeWriting(t *testing.T) {
	q := start(t)
	for o, want := range map[DumpOptions]reason.Code{{Type: "comminfo"}: reason.ObjectTypeError, {Format: "setmqaut"}: reason.OptionsError} {
		var out strings.Builder
		if err := Dump(q.admin, &out, o); !errors.Is(err, want) || out.Len() > 0 {
			t.Errorf("%+v: got %v and %q", o, err, &out)
		}
	}
}
