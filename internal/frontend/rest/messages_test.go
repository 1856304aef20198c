package rest

import (
	"fmt"
	"net/url"
	"strings"
	"sync"
	"testing"

	"github.com/keelq/keelq/internal/testkit"
)

func (r *rig) lease(queue, query string) []delivered {
	r.t.Helper()
	return decoded[browsePage](r.do(200, "POST queues/"+queue+"/leases?"+query, "")).Items
}

func (r *rig) put(queue string, bodies ...string) {
	r.t.Helper()
	for _, body := range bodies {
		r.do(201, "POST queues/"+queue+"/messages", body)
	}
}

func TestAnyBodyComesBackWithItsFields(t *testing.T) {
	r := start(t)
	r.mqsc("DEFINE QL(A)")
	r.do(201, "POST queues/A/messages?id=m1&correlationId=c%0D%0AX:+1&priority=7&persistent=false&ttl=1h&replyTo=R&property=k%3Dv&property=n%3D1",
		"\x00\xff<script>", "Content-Type: text/html").is(`{"id":"m1"}`)
	r.put("A", "héllo")
	r.do(201, "POST queues/A/messages?delay=1h", "later")
	r.wantDepth("A", 3, 2)

	r.do(200, "GET queues/A/messages?limit=1", "").has(`"bodyBase64":"AP88c2NyaXB0Pg=="`, `"priority":7`, `"persistent":false`,
		`"replyTo":"R"`, `"expiry"`, `"properties":{"k":"v","n":"1"}`, `"next":1`)
	r.do(200, "GET queues/A/messages?skip=1&maxBody=2", "").has(`"bodySize":6,"truncated":true,"message":{"body":"h"`, `"body":"la"`, `"deliverAt"`)
	r.do(200, "GET queues/A/messages?format=raw&selector="+url.QueryEscape("k = 'v'"), "").is("\x00\xff<script>").
		hasHeader("Content-Type", "application/octet-stream").hasHeader("Keelq-Content-Type", "text/html").hasHeader("Keelq-Correlation-Id", "c%0D%0AX: 1")
	r.do(204, "GET queues/A/messages?format=raw&messageId=none", "")

	got := r.do(200, "POST queues/A/leases?format=raw", "").is("\x00\xff<script>")
	r.do(204, "POST leases/"+got.header.Get("Keelq-Lease")+"/ack", "")
	r.wantDepth("A", 2, 1)
}

func TestBadMessageRequestsChangeNothing(t *testing.T) {
	r := start(t)
	r.mqsc("DEFINE QL(A)")
	r.put("A", "kept")
	for _, line := range []string{
		"messages?priority=10", "messages?ttl=5", "messages?persistent=maybe", "messages?property=k", "messages?colour=red", "messages?id=ID:AMQP_UUID:x",
		"messages?subject=%FF", "leases?correlationID=x", "leases?correlationId=", "leases?wait=11m", "leases?lease=2h", "leases?limit=0", "leases?limit=1&limit=2",
		"leases?selector=a+%3D", "leases?format=raw&limit=2", "leases?x=%zz", "move", "retry",
	} {
		r.do(400, "POST queues/A/"+line, "x")
	}
	r.do(400, "POST queues/A/messages?bodyType=text", "\xff")
	r.do(404, "POST queues/B/messages", "x").has(`"reason":2085,"reasonName":"MQRC_UNKNOWN_OBJECT_NAME"`)
	r.wantDepth("A", 1, 1)
}

func TestBrowsingCreatesNoQueue(t *testing.T) {
	r := start(t, func(s *settings) { s.AutoCreateQueues = true })
	r.do(404, "GET queues/NEW/messages", "")
	r.put("NEW", "x")
	r.do(200, "GET queues/NEW/messages", "").has(`"body":"x"`)
}

func TestALeaseIsAcknowledgedReleasedOrExtended(t *testing.T) {
	r := start(t)
	r.mqsc("DEFINE QL(A) BOQNAME(BACK)", "DEFINE QL(BACK)")
	r.put("A", "1", "2", "3", "4")
	got := r.lease("A", "limit=9")
	r.wantDepth("A", 4, 0)
	r.do(200, "POST queues/A/leases?wait=1ms", "").is(`{"items":[]}`)

	r.do(200, "POST leases/"+got[0].Lease+"/extend?lease=1h", "").has(`"expires"`)
	r.do(204, "POST leases/"+got[0].Lease+"/ack", "")
	r.do(410, "POST leases/"+got[0].Lease+"/ack", "")
	r.do(400, "POST leases/"+got[1].Lease+"/release?outcome=lost", "")
	r.do(204, "POST leases/"+got[1].Lease+"/release", "")
	r.do(204, "POST leases/"+got[2].Lease+"/release?outcome=failed", "")
	r.do(204, "POST leases/"+got[3].Lease+"/release?outcome=rejected", "")
	r.wantDepth("BACK", 1, 1)
	testkit.Eventually(r.t, "the leases' connection has ended", func() bool { return len(r.m.Connections()) == 0 })

	got = r.lease("A", "limit=9")
	if len(got) != 2 || strings.Contains(string(got[0].Message), "backoutCount") || !strings.Contains(string(got[1].Message), `"backoutCount":1`) {
		t.Errorf("got %s", jsonOf(got))
	}
}

func TestALostAnswerLosesNoMessage(t *testing.T) {
	r := start(t)
	r.mqsc("DEFINE QL(A)")
	r.put("A", "once")
	lost := r.lease("A", "lease=1ms")[0]
	r.do(200, "POST queues/A/leases?wait=20s", "").has(`"body":"once"`, `"backoutCount":1`)
	r.do(410, "POST leases/"+lost.Lease+"/ack", "")
	r.wantDepth("A", 1, 0)
}

func TestALeaseEndsWithItsConnection(t *testing.T) {
	r := start(t)
	r.mqsc("DEFINE QL(A)")
	r.put("A", "x")
	l := r.lease("A", "")[0]
	connections := decoded[page](r.do(200, "GET connections?where=UNSETTLED+GT+0", "").has("REST leases"))
	r.do(204, "DELETE connections/"+connections.Items[0].Name, "")
	r.do(410, "POST leases/"+l.Lease+"/ack", "")
	r.do(204, "POST leases/"+r.lease("A", "")[0].Lease+"/ack", "")
	r.wantDepth("A", 0, 0)
}

func TestLeasesAreBounded(t *testing.T) {
	r := start(t, func(s *settings) { s.Leases = 2 })
	r.mqsc("DEFINE QL(A)")
	r.put("A", "1", "2", "3")
	got := r.lease("A", "limit=3")
	r.do(503, "POST queues/A/leases", "").has("2 messages are leased").hasHeader("Retry-After", "1")
	r.wantDepth("A", 3, 1)
	r.do(204, "POST leases/"+got[0].Lease+"/ack", "")
	r.do(200, "POST queues/A/leases", "").has(`"body":"3"`)
}

func TestABatchHappensWholeOrNotAtAll(t *testing.T) {
	r := start(t)
	r.mqsc("DEFINE QL(IN)", "DEFINE QL(OUT) MAXDEPTH(2)", "DEFINE QL(COPY)", "DEFINE SUB(S) TOPICSTR('a/b') DEST(COPY)")
	r.put("IN", "1", "2")
	acks := fmt.Sprintf(`"acks":[%q,%q]}`, r.lease("IN", "")[0].Lease, r.lease("IN", "")[0].Lease)
	const out = `{"queue":"OUT","message":{"body":"x"}}`
	for body, status := range map[string]int{
		`{"puts":[` + out + `,{"queue":"NONE","message":{"body":"x"}}],` + acks: 404,
		`{"puts":[` + out + `,{"queue":"OUT","message":{"bdy":"x"}}],` + acks:   400,
		`{"puts":[` + out + `,` + out + `,` + out + `],` + acks:                 503,
		`{"puts":[` + out + `],"acks":["gone"]}`:                                410,
		`{"puts":[{"message":{"body":"x"}}]}`:                                   400,
		`{"acks":["a","a"]}`:                                                    400,
		`{}`:                                                                    400,
	} {
		r.do(status, "POST batch", body)
		r.wantDepth("IN", 2, 0)
		r.wantDepth("OUT", 0, 0)
	}
	r.do(200, "POST batch", `{"puts":[`+out+`,{"topic":"a/b","message":{"id":"p","body":{"n": 1}}}],`+acks).has(`{"ids":["ID:AMQP_UUID:`, `"p"]}`)
	r.wantDepth("IN", 0, 0)
	r.wantDepth("OUT", 1, 1)
	r.do(201, "POST topics/a%2Fb/messages", "second")
	r.do(200, "GET queues/COPY/messages", "").has(`"body":"{\"n\": 1}"`, `"body":"second"`)
}

func TestWorkersShareAQueueWithoutLossOrRepeat(t *testing.T) {
	r := start(t)
	r.mqsc("DEFINE QL(IN)", "DEFINE QL(OUT)")
	const count = 60
	r.do(200, "POST batch", `{"puts":[`+strings.Repeat(`{"queue":"IN","message":{"body":"x"}},`, count-1)+`{"queue":"IN","message":{"body":"x"}}]}`)
	var workers sync.WaitGroup
	for range 4 {
		workers.Go(func() {
			for got := r.lease("IN", ""); len(got) > 0; got = r.lease("IN", "") {
				r.do(200, "POST batch", fmt.Sprintf(`{"puts":[{"queue":"OUT","message":%s}],"acks":[%q]}`, got[0].Message, got[0].Lease))
			}
		})
	}
	workers.Wait()
	r.wantDepth("IN", 0, 0)
	r.wantDepth("OUT", count, count)
}

func TestMoveAndRetry(t *testing.T) {
	r := start(t)
	r.mqsc("DEFINE QL(A) BOQNAME(BACK)", "DEFINE QL(BACK)", "DEFINE QL(B)")
	r.put("A", "bad", "2", "3")
	r.do(204, "POST leases/"+r.lease("A", "")[0].Lease+"/release?outcome=rejected", "")
	r.do(200, "GET queues/BACK/messages", "").has("x-opt-keelq-source-queue")
	r.do(200, "POST queues/BACK/retry", "").is(`{"moved":1,"transactions":1,"noSource":0,"left":0}`)
	r.do(200, "POST queues/A/move", `{"to":"B","count":2}`).has(`"moved":2`, `"left":1`)
	r.do(200, "POST queues/A/move", `{"to":"B","copy":true}`).has(`"moved":1`, `"left":1`)
	r.do(404, "POST queues/A/move", `{"to":"NONE"}`)
	r.do(400, "POST queues/A/move", `{}`)
	r.do(204, "POST queues/A/clear", "")
	r.wantDepth("A", 0, 0)
	r.wantDepth("B", 3, 3)
}

func TestOddNamesAreNames(t *testing.T) {
	r := start(t)
	names := []string{"a/b", "/", "..", ".", "../../etc", "a//b/", "100%", "%2F", "заказы", "a b?#+", "-", "A*", "AB", "{name}"}
	for _, name := range names {
		r.do(201, "POST objects", jsonOf(map[string]string{"type": "qlocal", "name": name}))
		r.do(201, "POST queues/"+url.PathEscape(name)+"/messages", name)
	}
	for _, name := range names {
		escaped := url.PathEscape(name)
		r.do(200, "GET queues/-/messages?format=raw&name="+url.QueryEscape(name), "").is(name)
		r.do(200, "GET queues/"+escaped+"?attributes=curdepth", "").is(`{"type":"QUEUE","name":` + jsonOf(name) + `,"attributes":{"CURDEPTH":1}}`)
		r.do(200, "DELETE "+ibmQueue(3, escaped)+"/message", "").is(name)
		r.do(200, "DELETE objects/qlocal/"+escaped, "")
	}
}

func TestAGroupIsLeasedInOrder(t *testing.T) {
	r := start(t)
	r.mqsc("DEFINE QL(A)")
	r.do(201, "POST queues/A/messages?groupId=g", "1")
	r.do(201, "POST queues/A/messages?groupId=g", "2")
	first := r.lease("A", "")[0]
	r.do(200, "POST queues/A/leases", "").is(`{"items":[]}`)
	r.do(204, "POST leases/"+first.Lease+"/ack", "")
	r.do(200, "POST queues/A/leases", "").has(`"body":"2"`)
}
