package rest

import "testing"

func TestARepeatedRequestStoresItsMessageOnce(t *testing.T) {
	r := start(t)
	r.mqsc("DEFINE QL(A) DUPWINDOW(600)")
	for range 2 {
		r.do(201, "POST queues/A/messages?id=m1", "once").has(`"id":"m1"`)
		r.put("A", "given an id of its own")
	}
	r.wantDepth("A", 3, 3)
	r.do(200, "POST batch", `{"puts": [{"queue": "A", "message": {"id": "m1", "body": "once"}}, {"queue": "A", "message": {"id": "m2", "body": ""}}]}`)
	r.wantDepth("A", 4, 4)
	r.do(200, "GET objects/qlocal/A", "").has(`"DUPWINDOW":600`, `"DUPIDS":100000`)
	r.do(200, "GET queues/A", "").has(`"DUPPUTS":2`, `"CURDUPIDS":4`)
	r.do(200, "GET /metrics", "").has(`keelq_queue_duplicates_total{qmgr="QM1",queue="A"} 2`)
}
