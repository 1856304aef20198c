package rest

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/wal"
)

func TestObjectsFromDefinitionToDeletion(t *testing.T) {
	r := start(t)
	r.do(201, "POST objects", `{"type":"qlocal","name":"A","attributes":{"maxdepth":7}}`)
	r.do(409, "POST objects", `{"type":"qlocal","name":"A"}`).has(`"reason":2100`)
	r.do(200, "PATCH objects/qlocal/A", `{"attributes":{"DESCR":"<orders>"}}`)
	r.do(200, "PATCH objects/qmgr/QM1", `{"attributes":{"DESCR":"ours"}}`)
	r.do(404, "PATCH objects/qmgr/QM2", `{"attributes":{"DESCR":"theirs"}}`)
	for _, body := range []string{`{"attributes":{"MAXDEPTH":-1}}`, `{"attributes":{"MAXDEPTH":[]}}`, `{"attrs":{}}`, `{"attributes":7}`, `{} {}`, "\xff", `{"attributes":{"DESCR":"\udce9"}}`} {
		r.do(400, "PATCH objects/qlocal/A", body)
	}
	r.do(200, "GET objects/qlocal/A?attributes=maxdepth,descr", "").is(`{"type":"QLOCAL","name":"A","attributes":{"DESCR":"\u003corders\u003e","MAXDEPTH":7}}`)
	r.do(200, "GET objects?type=qlocal,qalias&system=false", "").has(`"total":1`)
	r.do(400, "GET objects/comminfo/A", "")
	r.do(200, "GET attributes/qlocal", "").has(`"name":"PUT"`, `"choices":["ENABLED","DISABLED"]`)
	r.do(200, "GET config?name=A", "").has("DEFINE QLOCAL('A')", "MAXDEPTH(7)")
	r.put("A", "x")
	r.do(409, "DELETE objects/qlocal/A", "").has(`"reason":2055`)
	r.do(200, "DELETE objects/qlocal/A?purge=true", "")
	r.do(404, "GET objects/qlocal/A", "")
}

// names follows all pages, and calls between after each.
func (r *rig) names(path string, between func()) (names []string) {
	r.t.Helper()
	for after := ""; ; between() {
		p := decoded[page](r.do(200, "GET "+path+after, ""))
		for _, o := range p.Items {
			names = append(names, o.Name)
		}
		if after = "&after=" + p.Next; p.Next == "" {
			return names
		}
	}
}

func TestListsArePagedSortedAndFiltered(t *testing.T) {
	r := start(t)
	for i := range 5 {
		r.mqsc(fmt.Sprintf("DEFINE QL(Q%d)", i))
	}
	r.put("Q3", "x", "x")
	r.put("Q1", "x")
	r.put("SYSTEM.DEAD.LETTER.QUEUE", "x")
	for query, want := range map[string]string{
		"system=false":           "Q0 Q1 Q2 Q3 Q4 SYSTEM.DEAD.LETTER.QUEUE",
		"name=Q*&sort=-name":     "Q4 Q3 Q2 Q1 Q0",
		"name=Q*&sort=-curdepth": "Q3 Q1 Q0 Q2 Q4",
		"where=CURDEPTH+GT+1":    "Q3",
		"search=letter":          "SYSTEM.DEAD.LETTER.QUEUE",
	} {
		if got := strings.Join(r.names("queues?limit=2&"+query, func() {}), " "); got != want {
			t.Errorf("%s gives %s, want %s", query, got, want)
		}
	}
	for _, query := range []string{"queues?sort=colour", "objects?sort=colour", "queues?attributes=colour", "queues?where=x", "queues?after=!", "queues?limit=1001"} {
		r.do(400, "GET "+query, "")
	}
	deleted := 0
	got := r.names("objects?name=Q*&type=qlocal&limit=2", func() { r.mqsc(fmt.Sprintf("DELETE QL(Q%d) PURGE", deleted)); deleted++ })
	if !slices.Equal(got, []string{"Q0", "Q1", "Q2", "Q3", "Q4"}) {
		t.Errorf("with deletions between the pages: %q", got)
	}
}

func TestConnectionsHandlesAndTransactions(t *testing.T) {
	r := start(t)
	r.mqsc("DEFINE QL(A)", "DEFINE SUB(S) TOPICSTR(T)")
	session, _ := r.m.Connect(engine.Client{Application: "billing", Trusted: true})
	tx := session.Begin()
	for range 3 {
		producer, _ := session.OpenProducer(t.Context(), "A")
		m, _ := message.Build(&message.Fields{})
		if err := tx.Put(t.Context(), producer, &m); err != nil {
			t.Fatal(err)
		}
	}
	for _, list := range []string{"queue-handles", "connection-handles"} {
		if got := r.names(list+"?limit=1", func() {}); len(got) != 3 {
			t.Errorf("%s has %q", list, got)
		}
	}
	r.do(200, "GET qmgr?attributes=status", "").has(`"STATUS":"RUNNING"`)
	r.do(200, "GET subscriptions?name=S", "").has(`"TOPICSTR":"T"`)
	r.do(200, "GET transactions", "").has(`"application":"billing"`, `"messages":3`, `"total":1`)
	r.do(204, fmt.Sprintf("DELETE connections/%X", session.ID()), "")
	r.do(200, "GET transactions", "").is(`{"items":[],"total":0}`)
}

func TestAScriptReportsEachCommand(t *testing.T) {
	r := start(t)
	r.do(200, "POST mqsc", `{"script":"* a comment\nDEFINE QL(A) +\n MAXDEPTH(3)\nNONSENSE\nDIS QL(A) MAXDEPTH"}`).
		has(`"outcome":"ok"`, `"outcome":"syntaxError"`, `"attributes":{"MAXDEPTH":3}`)
}

func TestTheLogShowsWhyItsExtentsAreKept(t *testing.T) {
	r := start(t, func(s *settings) { s.LogRetention = wal.Archive })
	r.mqsc("DEFINE QL(A)")
	r.put("A", "x")
	for range 2 {
		r.do(204, "POST log/advance", "")
	}
	if err := r.m.Recovery().Checkpoint(t.Context()); err != nil {
		t.Fatal(err)
	}
	r.do(200, "GET log", "").has(`"type":"LINEAR"`, `"extents":[{"first":0,"count":2,"why":"media","holder":"`, `{"first":2,"count":1,"why":"restart"}`)
	r.do(200, "POST images", `{"names":["*"]}`).has(`"name":"A"`)
	r.do(200, "GET log", "").has(`{"first":0,"count":2,"why":"unarchived"}`)
	r.do(204, "POST log/extents/S0000001.LOG/archived?through=true", "")
	r.do(200, "POST recover", `{"names":["A"]}`).has(`"messages":1`)
	r.do(400, "POST recover", `{}`)
	r.do(200, "POST log/reduce", "").has(`"removed"`)
}

// ports is a network that binds nothing.
type ports struct {
	engine.Network
	running []engine.ListenerStatus
}

func (p *ports) StartListener(def *object.Def) (engine.ListenerStatus, error) {
	p.running = []engine.ListenerStatus{{Def: def, IP: "127.0.0.1", Port: 5673}}
	return p.running[0], nil
}

func (p *ports) StopListener(string) bool           { p.running = nil; return true }
func (p *ports) Listeners() []engine.ListenerStatus { return p.running }

func TestListenersStartAndStop(t *testing.T) {
	r := start(t, func(s *settings) { s.Network = &ports{} })
	r.do(201, "POST objects", `{"type":"listener","name":"L"}`)
	r.do(200, "POST listeners/L/start", "").is(`{"address":"127.0.0.1:5673"}`)
	r.do(200, "GET listeners", "").has(`"name":"L"`)
	r.do(200, "POST listeners/L/stop", "")
	r.do(200, "GET listeners", "").has(`"total":0`)
}

func TestASyncpointLogIsShownAsItsTwoFiles(t *testing.T) {
	r := start(t, func(s *settings) { s.MaxLogFileSize = 1 << 20 })
	r.mqsc("DEFINE QL(A)")
	for range 30 {
		r.put("A", strings.Repeat("x", 100_000))
		r.do(204, "POST leases/"+r.lease("A", "")[0].Lease+"/ack", "")
		picture, files := decoded[logPicture](r.do(200, "GET log", "")), 0
		for _, run := range picture.Extents {
			files += run.Count
		}
		if files != 2 || picture.ExtentBytes != 1<<20 {
			t.Fatalf("got %s", jsonOf(picture))
		}
	}
}
