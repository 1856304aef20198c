package httpapi

import "testing"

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
