package rest

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/testkit"
)

func ibmQueue(version int, name string) string {
	return fmt.Sprintf("/ibmmq/rest/v%d/messaging/qmgr/QM1/queue/%s", version, name)
}

const ibmMQSC = "POST /ibmmq/rest/v2/admin/action/qmgr/QM1/mqsc"

func TestIBMPutBrowseListAndGet(t *testing.T) {
	r := start(t)
	r.mqsc("DEFINE QL(A)")
	for version, prefix := range map[int]string{1: "", 2: "", 3: "ID:"} {
		queue, correlation := ibmQueue(version, "A"), prefix+strings.Repeat("0a", 24)
		first := r.do(201, "POST "+queue+"/message", "plain").is("").header.Get(ibmMessageID)
		if !regexp.MustCompile(`^` + prefix + `[0-9a-f]{48}$`).MatchString(first) {
			t.Errorf("v%d gave the id %q", version, first)
		}
		r.do(201, "POST "+queue+"/message", `{"é":1}`, "Content-Type: application/json;charset=UTF-8",
			ibmPersistence+": persistent", ibmExpiry+": 60000", ibmCorrelationID+": "+correlation, ibmReplyTo+": R@QM1")

		r.do(200, "GET "+queue+"/message", "").is("plain").hasHeader(ibmMessageID, first).
			hasHeader(ibmPersistence, "persistent").hasHeader(ibmExpiry, "unlimited").hasHeader("Content-Type", plainText)
		r.do(200, "GET "+queue+"/messagelist?limit=1", "").is(`{"messages":[{"messageId":"` + first + `","format":"MQSTR"}]}`)
		got := r.do(200, "DELETE "+queue+"/message?correlationId="+correlation, "").is(`{"é":1}`).
			hasHeader(ibmPersistence, "persistent").hasHeader(ibmCorrelationID, correlation).hasHeader(ibmReplyTo, "R@QM1")
		if left, _ := time.ParseDuration(got.header.Get(ibmExpiry) + "ms"); left <= 0 || left > time.Minute {
			t.Errorf("the expiry is %v", left)
		}
		r.do(200, "DELETE "+queue+"/message?messageId="+first, "").is("plain")
		r.do(204, "DELETE "+queue+"/message?wait=1", "")
		r.do(204, "GET "+queue+"/message", "")
	}
}

func TestIBMVersion3HasPriorityAndProperties(t *testing.T) {
	r := start(t)
	r.mqsc("DEFINE QL(A)")
	const properties = `big;9000000000;long,n;5;integer,ok;true;boolean,text;"a;b,\"c\"";string`
	r.do(201, "POST "+ibmQueue(3, "A/message"), "x", ibmPriority+": 8", ibmCorrelationID+": order 7", ibmProperties+": "+properties)
	r.do(200, "GET queues/A/messages", "").has(`"n":{"int":5}`, `"correlationId":"order 7"`)
	r.do(200, "DELETE "+ibmQueue(3, "A/message?correlationId=order+7"), "").
		hasHeader(ibmPriority, "8").hasHeader(ibmProperties, properties).hasHeader(ibmCorrelationID, "order 7")
}

func TestIBMRefusals(t *testing.T) {
	r := start(t)
	r.mqsc("DEFINE QL(A) MAXDEPTH(1) MAXMSGL(10)", "DEFINE QL(SHUT) PUT(DISABLED) GET(DISABLED)")
	put := "POST " + ibmQueue(3, "A/message")
	for _, header := range []string{
		ibmExpiry + ": soon", ibmExpiry + ": 0", ibmPersistence + ": yes", ibmPriority + ": 10", ibmPriority + ": x",
		ibmProperties + ": a;300;byte", ibmProperties + ": a", ibmCorrelationID + ": " + strings.Repeat("x", 257),
	} {
		r.do(400, put, "x", header).has(`{"error":[{"type":"rest","msgId":"MQWB9400E"`, `"action":"`)
	}
	r.do(400, put, "x", ibmPriority+": a; b").has(`"explanation":"ibm-mq-md-priority is \"a; b\"; give asDestination, or 0 to 9"`)
	r.do(400, "POST "+ibmQueue(2, "A/message"), "x", ibmCorrelationID+": cafe")
	r.do(400, "POST "+ibmQueue(2, "A/message"), "x", ibmPriority+": 1")
	r.do(400, put, "\xff")
	r.do(415, put, "x", "Content-Type: image/png")
	r.do(415, put, "x", "Content-Type: text/plain;charset=latin1")
	r.do(403, put, "x", ibmCSRFHeader+":").has("ibm-mq-rest-csrf-token")
	r.do(413, put, "eleven byte").has(`"completionCode":2,"reasonCode":2030`)
	r.do(404, "POST "+ibmQueue(1, "B/message"), "x").has(`"reasonCode":2085`)
	r.do(404, "GET /ibmmq/rest/v1/messaging/qmgr/qm1/queue/A/message", "").has(`"reasonCode":2058`)
	r.do(500, "POST "+ibmQueue(1, "SHUT/message"), "x").has(`"reasonCode":2051`)
	r.do(200, "GET "+ibmQueue(1, "SHUT/messagelist"), "").is(`{"messages":[]}`)
	r.wantDepth("A", 0, 0)
	r.do(201, put, "x")
	r.do(503, put, "x").has(`"reasonCode":2053`)
}

func TestAMessageThatIBMsShapeCannotCarryStays(t *testing.T) {
	r := start(t)
	r.mqsc("DEFINE QL(A)")
	for _, m := range []string{`{"bodyBase64":"AP8="}`, `{"body":"x","properties":{"long":"` + strings.Repeat("x", maxAnswerHeaders) + `"}}`} {
		r.do(200, "POST batch", `{"puts":[{"queue":"A","message":`+m+`}]}`)
		r.do(501, "GET "+ibmQueue(3, "A/message"), "")
		r.do(501, "DELETE "+ibmQueue(3, "A/message"), "").has("stays on the queue")
		got := r.lease("A", "")
		if len(got) != 1 || strings.Contains(string(got[0].Message), "backoutCount") {
			t.Fatalf("got %.200s", jsonOf(got))
		}
		r.do(204, "POST leases/"+got[0].Lease+"/ack", "")
	}
}

func TestASendersTextStaysInsideItsHeader(t *testing.T) {
	r := start(t)
	r.mqsc("DEFINE QL(A)")
	const hostile = `x\r\nSet-Cookie: a=b\u0000`
	r.do(200, "POST batch", `{"puts":[{"queue":"A","message":{"body":"<b>","contentType":"text/html","id":"`+hostile+`","correlationId":"`+hostile+`","properties":{"p":"`+hostile+`"}}}]}`)
	r.do(200, "DELETE "+ibmQueue(3, "A/message"), "").hasHeader("Set-Cookie", "").hasHeader(ibmCorrelationID, "x%0D%0ASet-Cookie: a=b%00").
		hasHeader("Content-Type", plainText).hasHeader("X-Content-Type-Options", "nosniff")
}

func TestAnyMessageIDCanBeAnswered(t *testing.T) {
	r := start(t)
	r.mqsc("DEFINE QL(REQUEST)", "DEFINE QL(REPLY)")
	for version := 1; version <= 3; version++ {
		for _, id := range []string{"plain", "ID:jms:1:1-1", message.NewID(), "ID:AMQP_BINARY:CAFE", "ID:" + strings.Repeat("ab", 24), strings.Repeat("ab", 24)} {
			r.do(201, "POST queues/REQUEST/messages?id="+url.QueryEscape(id), "?")
			shown := r.do(200, "DELETE "+ibmQueue(version, "REQUEST/message"), "").header.Get(ibmMessageID)
			r.do(201, "POST "+ibmQueue(version, "REPLY/message"), "!", ibmCorrelationID+": "+shown)
			r.do(200, "POST queues/REPLY/leases?correlationId="+url.QueryEscape(id), "").has(`"body":"!"`)
		}
	}
}

func TestAWaitingGetIsWokenUnlessItsClientHasGone(t *testing.T) {
	r := start(t)
	r.mqsc("DEFINE QL(A)")
	getters := func(n int) func() bool { return func() bool { return r.queue("A").Getters == n } }
	for _, line := range []string{"DELETE " + ibmQueue(1, "A/message?wait=60000"), "POST queues/A/leases?wait=1m"} {
		ctx, leave := context.WithCancel(t.Context())
		go r.client.Do(r.request(ctx, line, "a body that nobody asked for")) //nolint:errcheck // it is cancelled
		testkit.Eventually(r.t, "it waits", getters(1))
		leave()
		testkit.Eventually(r.t, "it has left", getters(0))
	}
	conn := r.raw(head("DELETE " + ibmQueue(1, "A/message?wait=60000")))
	testkit.Eventually(r.t, "it waits", getters(1))
	r.put("A", "x")
	r.wantAnswer(conn, 200, "x")
	r.wantDepth("A", 0, 0)
}

func TestIBMCommands(t *testing.T) {
	r := start(t)
	run := func(command string) answer {
		return r.do(200, ibmMQSC, `{"type":"runCommand","parameters":{"command":"`+command+`"}}`)
	}
	run("DEFINE QL(A1)").has(`{"commandResponse":[{"completionCode":0,"reasonCode":0,"text":["AMQ8006I`, `"overallCompletionCode":0,"overallReasonCode":0`)
	run("DEFINE QL(A1)").has(`"completionCode":2,"reasonCode":2100`, `"overallCompletionCode":2,"overallReasonCode":3008`)
	run("NONSENSE").has(`"overallReasonCode":3008`, "AMQ8405I")

	r.do(200, ibmMQSC, `{"type":"runCommandJSON","command":"define","qualifier":"qlocal","name":"A2",
		"parameters":{"maxdepth":7,"descr":"it's) PUT(DISABLED","defpsist":"no","replace":"yes","share":"no"}}`).has(`"overallReasonCode":0`)
	r.do(200, ibmMQSC, `{"type":"runCommandJSON","command":"display","qualifier":"qlocal","name":"A*","parameters":{"where":"maxdepth LT 10"},"responseParameters":["descr","put","defpsist"]}`).
		has(`[{"completionCode":0,"reasonCode":0,"parameters":{"defpsist":"NO","descr":"it's) PUT(DISABLED","maxdepth":7,"put":"ENABLED","queue":"A2","type":"QLOCAL"}}]`)
	if got := decoded[ibmCommandAnswer](run("DISPLAY QL(A*) CURDEPTH")).Responses; len(got) != 2 || !strings.Contains(got[1].Text[0], "QUEUE(A2)") {
		t.Errorf("got %+v", got)
	}
	r.do(200, ibmMQSC, `{"type":"runCommandJSON","command":"set","qualifier":"chlauth","name":"C","parameters":{"type":"blockuser","userlist":["ann","b') WARN(YES"]}}`)
	r.do(200, ibmMQSC, `{"type":"runCommandJSON","command":"display","qualifier":"chlauth","name":"C"}`).has(`"userlist":"ann,b') WARN(YES"`)
	for _, body := range []string{``, `{`, `[]`, `{"type":"runCommand"}`, `{"type":"runCommandJSON","command":"delete ql(A1)","qualifier":"x"}`} {
		r.do(400, ibmMQSC, body)
	}
}

func FuzzIBMHeaders(f *testing.F) {
	f.Add(`a;1;byte, "b;";"x\"y";string,c;1e3;float`, "ID:"+strings.Repeat("0A", 24))
	f.Add(`a;;string`, "ID:AMQP_UUID:x")
	f.Fuzz(func(t *testing.T, list, id string) {
		if properties, err := parseIBMProperties(list); err == nil && !strings.Contains(strings.ToLower(list), "nan") {
			if again, err := parseIBMProperties(formatIBMProperties(properties)); !reflect.DeepEqual(again, properties) {
				t.Errorf("%v came back as %v, %v", properties, again, err)
			}
		}
		h := http.Header{}
		h.Set(ibmProperties, list)
		h.Set(ibmCorrelationID, id)
		if _, err := ibmVersion(3).message(h, nil, "QM1", time.Now()); err != nil && statusOf(err) != 400 {
			t.Errorf("status %d for %v", statusOf(err), err)
		}
	})
}

func TestAMessageStaysInItsPlaceIfItsGetterHasGone(t *testing.T) {
	r := start(t)
	r.mqsc("DEFINE QL(A)")
	r.put("A", "first", "second")
	gone, leave := context.WithCancel(t.Context())
	leave()
	for _, line := range []string{"DELETE " + ibmQueue(1, "A/message"), "POST queues/A/leases"} {
		request, w := r.request(gone, line, ""), httptest.NewRecorder()
		request.RemoteAddr = "127.0.0.1:1"
		r.server.Handler.ServeHTTP(w, request)
		r.wantDepth("A", 2, 2)
	}
	r.do(200, "POST queues/A/leases?format=raw", "").is("first").hasHeader("Keelq-Backout-Count", "0")
}
