package rest

import (
	"strings"
	"testing"

	"github.com/keelq/keelq/internal/ops/admin"
	"github.com/keelq/keelq/internal/storage/wal"
)

func TestStatisticsDoctorAndMetrics(t *testing.T) {
	r := start(t)
	r.mqsc("DEFINE QL(A) MAXDEPTH(1)", "DEFINE QA(ALIAS) TARGET(A)")
	r.do(200, "GET doctor", "").has(`"status":"ok"`, `"findings":[]`)
	r.put("A", "x")
	r.do(200, "GET doctor", "").has(`"status":"warning"`, `"object":"A"`, "MAXDEPTH(2)")
	r.do(200, "GET statistics", "").has(`"persistentPuts":1`, `"commitSeconds":{"count":1,`)
	r.do(200, "GET statistics?queue=A", "").has(`"messageBytes":{"count":1,`)
	r.do(404, "GET statistics?queue=B", "").has("2085")
	r.do(404, "GET statistics?queue=ALIAS", "")
	r.do(200, "GET /metrics", "").has(`ibmmq_queue_depth{qmgr="QM1",queue="A"} 1`, "go_goroutines")
	r.do(400, "GET /metrics?queues=some", "").has("full or brief or none")
	if page := r.do(200, "GET /metrics?queues=none", "").body; strings.Contains(page, `queue="`) {
		t.Errorf("a scrape of no queues has one:\n%s", page)
	}
}

func TestMonitoringTakesTheRightToDisplayTheQueueManager(t *testing.T) {
	root, app := start(t).withUsers()
	lines := []string{"GET /metrics", "GET statistics", "GET doctor"}
	for _, line := range lines {
		app.do(403, line, "").has("2035")
	}
	root.mqsc("SET AUTHREC OBJTYPE(QMGR) GROUP('apps') AUTHADD(CONNECT,DSP)")
	for _, line := range lines {
		app.do(200, line, "")
	}
}

func TestMonitoringNamesOnlyWhatMayBeDisplayed(t *testing.T) {
	r := start(t, func(s *settings) { s.LogRetention = wal.Automatic })
	r.mqsc("DEFINE QL(PAYROLL) MAXDEPTH(1)", "DEFINE QL(APP.IN) MAXDEPTH(1)",
		"DEFINE TOPIC(APP) TOPICSTR('app')", "DEFINE SUB(APP.SUB) TOPICSTR('app/a')", "DEFINE SUB(PAYROLL.SUB) TOPICSTR('pay')")
	r.put("PAYROLL", "the largest, so the log's holder is named after it")
	r.put("APP.IN", "x")
	if _, err := admin.New(r.m).Log().RecordImages(t.Context(), admin.MediaRequest{Names: []string{"*"}}); err != nil {
		t.Fatal(err)
	}
	if err := r.m.Recovery().Checkpoint(t.Context()); err != nil {
		t.Fatal(err)
	}
	root, app := r.withUsers()
	root.mqsc("SET AUTHREC OBJTYPE(QMGR) GROUP('apps') AUTHADD(CONNECT,INQ)")
	lacks := func(names ...string) {
		t.Helper()
		for _, line := range []string{"GET /metrics", "GET doctor", "GET log", "GET queues", "GET subscriptions", "GET qmgr", "GET statistics"} {
			for _, name := range names {
				if body := app.do(200, line, "").body; strings.Contains(body, name) {
					t.Errorf("%s names %s", line, name)
				}
			}
		}
	}
	lacks("PAYROLL", "APP.")
	app.do(200, "GET /metrics", "").has(`keelq_puts_total{qmgr="QM1"} 2`)
	app.do(200, "GET doctor", "").has(`"status":"warning"`, `"check":"queue-full"`, "may not display")
	app.do(403, "GET statistics?queue=PAYROLL", "")
	app.do(403, "GET statistics?queue=NONE", "")

	root.mqsc("SET AUTHREC PROFILE('APP.**') OBJTYPE(QUEUE) GROUP('apps') AUTHADD(DSP)", "SET AUTHREC PROFILE(APP) OBJTYPE(TOPIC) GROUP('apps') AUTHADD(DSP)")
	lacks("PAYROLL")
	app.do(200, "GET /metrics", "").has(`ibmmq_queue_depth{qmgr="QM1",queue="APP.IN"} 1`, `subscription="APP.SUB"`)
	app.do(200, "GET doctor", "").has(`"object":"APP.IN"`)
	app.do(200, "GET statistics?queue=APP.IN", "")
	for _, line := range []string{"GET /metrics", "GET doctor", "GET log"} {
		root.do(200, line, "").has("PAYROLL")
	}
}
