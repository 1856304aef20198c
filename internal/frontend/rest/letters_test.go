package rest

import (
	"fmt"
	"testing"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/object"
)

const deadQueue = "SYSTEM.DEAD.LETTER.QUEUE"

// reject makes dead letters of all that a queue holds.
func (r *rig) reject(queue string) {
	for _, item := range decoded[browsePage](r.do(200, "POST queues/"+queue+"/leases?limit=100", "")).Items {
		r.do(204, "POST leases/"+item.Lease+"/release?outcome=rejected", "")
	}
}

func TestARetryPassesOverWhatCannotGoBack(t *testing.T) {
	r := start(t, func(s *settings) { s.AutoCreateQueues = true })
	for _, queue := range []string{"A", "SHUT", "GONE", "SHUT", "FULL", "FULL", "B"} {
		r.put(queue, "letter")
		r.reject(queue)
	}
	r.mqsc("ALTER QL(SHUT) PUT(DISABLED)", "DELETE QL(GONE)", "ALTER QL(FULL) MAXDEPTH(1)")
	r.do(409, "POST queues/"+deadQueue+"/retry", `{"atomic":true}`)
	r.wantDepth(deadQueue, 7, 7)
	r.do(200, "POST queues/"+deadQueue+"/retry", "").has(`"moved":3`, `"refused":4`, `"left":4`,
		`"queue":"SHUT","messages":2,"reason":2051`, `"queue":"GONE","messages":1,"reason":2085`, `"queue":"FULL","messages":1,"reason":2053`)
	for _, queue := range []string{"A", "FULL", "B"} {
		r.wantDepth(queue, 1, 1)
	}
	r.wantDepth(deadQueue, 4, 4)
	r.do(404, "GET queues/GONE", "")
	r.do(200, "POST queues/"+deadQueue+"/move", `{"to":"GONE","count":1}`).has(`"moved":1`, `"created":true`)
	r.do(200, "POST queues/"+deadQueue+"/move", `{"to":"GONE"}`).is(`{"moved":3,"transactions":1,"noSource":0,"left":0}`)
}

func TestASubscriptionsDeadLetterReturnsToIt(t *testing.T) {
	r := start(t, func(s *settings) { s.AutoCreateQueues = true })
	session, err := r.m.Connect(engine.Client{Trusted: true})
	if err != nil {
		t.Fatal(err)
	}
	subscriber, err := session.Subscribe(t.Context(), engine.Subscription{Topic: "orders/#", ClientID: "shop", Name: "sub1", Durable: true}, engine.ConsumerOptions{})
	if err != nil {
		t.Fatal(err)
	}
	rejectNext := func() {
		d, _, err := subscriber.Next()
		if d == nil {
			t.Fatalf("the subscription is empty: %v", err)
		}
		session.Return([]*engine.Delivery{d}, engine.Rejected)
	}
	r.mqsc("DEFINE QL(OTHER)", "DEFINE SUB(OTHER) TOPICSTR('orders/#') DEST(OTHER)")
	r.do(201, "POST topics/orders%2Fnew/messages", "order")
	rejectNext()
	r.do(200, "POST queues/"+deadQueue+"/retry", "").has(`"moved":1`)
	if r.m.Object(object.QLocal, "shop:sub1") != nil {
		t.Error("a queue was made")
	}
	rejectNext()
	r.mqsc("DEFINE QL('shop:sub1')")
	r.do(200, "POST queues/"+deadQueue+"/retry", "").has(`"moved":1`)
	r.wantDepth("shop:sub1", 0, 0)
	r.wantDepth("OTHER", 1, 1)

	rejectNext()
	subscriber.Close()
	r.mqsc("DELETE SUB('shop:sub1')")
	r.do(200, "POST queues/"+deadQueue+"/retry", "").has(`"moved":0`, `"reason":2428`)
}

func TestAHandleNamesOneOfSeveralMessagesWithAnID(t *testing.T) {
	r := start(t)
	r.mqsc("DEFINE QL(A)", "DEFINE QL(B)")
	for i, options := range []string{"", "", "&persistent=false", "&priority=0", "&delay=1h", "&delay=1h"} {
		r.do(201, "POST queues/A/messages?id=same"+options, fmt.Sprint(i))
		r.do(201, "POST queues/B/messages?id=other"+options, "")
	}
	items := decoded[browsePage](r.do(200, "GET queues/A/messages", "")).Items
	for i := len(items) - 1; i > 0; i-- {
		handle := items[i].Handle
		r.do(200, "GET queues/A/messages?format=raw&handle="+handle, "").is(fmt.Sprint(i))
		r.do(204, "GET queues/B/messages?format=raw&handle="+handle, "")
		r.do(200, "POST queues/A/move", `{"to":"B","handle":"`+handle+`"}`).has(`"moved":1`)
		r.do(404, "POST queues/A/move", `{"to":"B","handle":"`+handle+`"}`).has(`"reason":2033`)
	}
	r.wantDepth("A", 1, 1)
	r.do(200, "POST queues/A/leases?format=raw&handle="+items[0].Handle, "").is("0")
	r.do(400, "GET queues/A/messages?handle=same", "").has("handle")
}

func TestALeasedMessageCanBePutBack(t *testing.T) {
	r := start(t)
	r.mqsc("DEFINE QL(A) DUPWINDOW(600)", "DEFINE QL(OTHER)")
	r.put("OTHER", "keeps the holder's session open")
	r.do(200, "POST queues/OTHER/leases", "")
	lease := func() string { return r.do(200, "POST queues/A/leases?format=raw", "").header.Get("Keelq-Lease") }
	const again = `"puts":[{"queue":"A","message":{"id":"m","body":"job"}}]`

	r.do(201, "POST queues/A/messages?id=m", "job")
	first := lease()
	r.do(201, "POST queues/A/messages?id=m", "job").is(`{"id":"m"}`)
	r.do(204, "POST leases/"+first+"/ack", "")
	r.do(200, "POST batch", `{`+again+`,"acks":["`+lease()+`"]}`).is(`{"ids":["m"]}`)
	r.do(204, "POST leases/"+lease()+"/ack", "")

	r.do(201, "POST queues/A/messages?id=m", "job").is(`{"id":"m","duplicate":true}`)
	r.do(200, "POST batch", `{`+again+`}`).is(`{"ids":["m"],"duplicates":1}`)
	r.wantDepth("A", 0, 0)
}

func TestALetterHasTheConsumersWordsAndCountsItsReturns(t *testing.T) {
	r := start(t)
	r.mqsc("DEFINE QL(A)")
	r.do(201, "POST queues/A/messages?property=own=1", "x")
	for count := 1; count <= 2; count++ {
		r.do(204, "POST leases/"+r.lease("A", "")[0].Lease+"/release?outcome=rejected&words=no+such%0Aaccount", "")
		r.do(200, "GET queues/"+deadQueue+"/messages?selector=keelq_dlq_count%3D"+fmt.Sprint(count), "").has(`"keelq_dlq_words":"no such\naccount"`, `"own":"1"`)
		r.do(200, "POST queues/"+deadQueue+"/retry", "").has(`"moved":1`)
	}
	r.do(200, "GET queues/A/messages", "").has(`"properties":{"own":"1"}`)
}

func TestNobodyCanPostALetterForAQueueThatIsClosedToThem(t *testing.T) {
	r := start(t)
	r.mqsc("DEFINE QL(MINE)", "DEFINE QL(PAY)")
	root, app := r.withUsers()
	for _, queue := range []string{"MINE", deadQueue} {
		root.do(200, "POST authrecs", `{"objectType":"QUEUE","profile":"`+queue+`","groups":["apps"],"add":["PUT","GET"]}`)
	}
	post := func(status int, queue, message string) {
		app.do(status, "POST batch", `{"puts":[{"queue":"`+queue+`","message":{"body":"x",`+message+`}}]}`)
	}
	for _, forged := range []string{
		`"properties":{"keelq_dlq_reason":2053,"keelq_dlq_dest_queue":"PAY"}`,
		`"properties":{"keelq_dlq_reason":2053,"keelq_dlq_dest_queue":"LATER"}`,
		`"properties":{"keelq_dlq_reason":2053,"keelq_dlq_dest_queue":"MINE","keelq_dlq_dest_qmgr":"FAR"}`,
		`"properties":{"keelq_dlq_reason":2053,"keelq_dlq_source":"s","keelq_dlq_source_type":"subscription"}`,
		`"annotations":{"x-opt-keelq-source-queue":"PAY"}`,
	} {
		post(403, deadQueue, forged)
		post(200, "MINE", forged)
	}
	post(200, deadQueue, `"properties":{"keelq_dlq_reason":2053,"keelq_dlq_dest_queue":"MINE"}`)
	app.reject("MINE")
	root.do(200, "POST queues/"+deadQueue+"/retry", "").has(`"moved":6`)
	r.wantDepth("MINE", 6, 6)
}
