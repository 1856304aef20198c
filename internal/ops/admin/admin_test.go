package admin

import (
	"encoding/json"
	"errors"
	"sync"
	"testing"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

// What MQSC can ask for is in the transcripts of package mqsc. These tests cover
// what only other callers can.

type attrs = map[string]string

func start(t *testing.T) *Admin { return New(enginetest.Open(t).Manager) }

func errorOf[T any](_ T, err error) error { return err }

func TestRequestsAndResultsAreJSON(t *testing.T) {
	a := start(t)
	var request DefineRequest
	if err := json.Unmarshal([]byte(`{"type":"qlocal","name":"orders","attributes":{"maxdepth":"007","put":"disabled"}}`), &request); err != nil {
		t.Fatal(err)
	}
	if _, err := a.Define(t.Context(), request); err != nil {
		t.Fatal(err)
	}
	objects, err := a.List(object.Kinds, Query{Name: "ord*", Attrs: []string{"MAXDEPTH", "PUT", "CAPEXPRY", "TARGET"}})
	got, _ := json.Marshal(objects)
	if want := `[{"type":"QLOCAL","name":"orders","attributes":{"CAPEXPRY":"NOLIMIT","MAXDEPTH":7,"PUT":"DISABLED"}}]`; string(got) != want {
		t.Errorf("got %s, %v", got, err)
	}
	if err := json.Unmarshal([]byte(`{"type":"comminfo"}`), &request); !errors.Is(err, reason.ObjectTypeError) {
		t.Errorf("an unknown type gives %v", err)
	}
}

func TestBadRequestsChangeNothing(t *testing.T) {
	a, ctx := start(t), t.Context()
	define := func(kind object.Kind, name string, values attrs) error {
		return errorOf(a.Define(ctx, DefineRequest{Kind: kind, Name: name, Attrs: values, Replace: true}))
	}
	before := a.m.Status().LogIndex
	for i, c := range []struct {
		err  error
		want reason.Code
	}{
		{define(0, "A", nil), reason.ObjectTypeError},
		{define(object.QMgr, "", nil), reason.ObjectTypeError},
		{define(object.QLocal, "a\nb", nil), reason.ObjectNameError},
		{define(object.QLocal, "A", attrs{"COLOUR": "red"}), reason.OptionsError},
		{define(object.QLocal, "A", attrs{"CURDEPTH": "1"}), reason.OptionsError},
		{define(object.QLocal, "A", attrs{"MAXDEPTH": "-1"}), reason.OptionsError},
		{define(object.QLocal, "A", attrs{"PUT": "ENABLED", "put": "DISABLED"}), reason.OptionsError},
		{define(object.Topic, "T", attrs{"TOPICSTR": "\xff"}), reason.TopicStringError},
		{define(object.Listener, "L", attrs{"TRPTYPE": "SPX"}), reason.NotSupported},
		{errorOf(a.Alter(ctx, AlterRequest{Name: "A"})), reason.UnknownObject},
		{errorOf(a.Delete(ctx, DeleteRequest{Kind: object.QMgr})), reason.ObjectTypeError},
		{errorOf(a.Reports().QueueStatus(Query{Attrs: []string{"COLOUR"}})), reason.OptionsError},
		{errorOf(a.Reports().Connections(Query{Where: &Filter{"PID", "=", "1"}})), reason.OptionsError},
	} {
		if reason.Of(c.err) != c.want {
			t.Errorf("case %d: got %v, want %v", i, c.err, c.want)
		}
	}
	if after := a.m.Status().LogIndex; after != before {
		t.Errorf("%d entries were logged", after-before)
	}
}

func TestConcurrentAltersAllTakeEffect(t *testing.T) {
	a := start(t)
	want := attrs{"MAXDEPTH": "1", "MAXMSGL": "2", "DEFPRTY": "3", "BOTHRESH": "4", "DESCR": "five", "GET": "DISABLED"}
	var wg sync.WaitGroup
	for name, value := range want {
		wg.Go(func() {
			if _, err := a.Alter(t.Context(), AlterRequest{object.QLocal, object.DefaultLocalQueue, attrs{name: value}}); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	for name, value := range want {
		if got := a.m.Object(object.QLocal, object.DefaultLocalQueue).Text(name); got != value {
			t.Errorf("%s is %s, want %s", name, got, value)
		}
	}
}

func TestATemporaryQueuesOriginIsNotCopied(t *testing.T) {
	a := start(t)
	session, err := a.m.Connect(engine.Client{})
	if err != nil {
		t.Fatal(err)
	}
	temporary, err := session.CreateTemporaryQueue()
	if err != nil {
		t.Fatal(err)
	}
	for _, request := range []DefineRequest{{Name: "COPY", Like: temporary}, {Name: temporary, Replace: true}} {
		request.Kind = object.QLocal
		if _, err := a.Define(t.Context(), request); err != nil {
			t.Fatal(err)
		}
	}
	got, err := a.List([]object.Kind{object.QLocal}, Query{Where: &Filter{"DEFTYPE", "NE", "PREDEFINED"}})
	if len(got) != 1 || got[0].Name != temporary || !got[0].Temporary {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestAStoppedQueueManagerSaysSo(t *testing.T) {
	a := start(t)
	if err := a.m.Close(t.Context()); err != nil {
		t.Fatal(err)
	}
	for i, err := range []error{
		a.Ping(),
		errorOf(a.List(object.Kinds, Query{})),
		errorOf(a.Define(t.Context(), DefineRequest{Kind: object.QLocal, Name: "A"})),
		errorOf(a.Delete(t.Context(), DeleteRequest{Kind: object.QLocal, Name: "A", IgnoreState: true})),
		a.StopConn(StopConnRequest{ID: "1", IgnoreState: true}),
	} {
		if code := reason.Of(err); code != reason.QMgrNotAvailable && code != reason.Stopping {
			t.Errorf("case %d: got %v", i, err)
		}
	}
}
