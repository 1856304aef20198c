package rest

import (
	"testing"

	"github.com/keelq/keelq/internal/testkit"
)

func TestLeasesThatRunOutTogetherMoveOnlyThePoison(t *testing.T) {
	r := start(t)
	r.mqsc("DEFINE QL(BAD)", "DEFINE QL(A) BOTHRESH(1) BOQNAME(BAD)")
	for _, body := range []string{"good", "poison", "fine"} {
		r.put("A", body)
	}
	r.lease("A", "limit=3&lease=1ms")
	page := decoded[browsePage](r.do(200, "POST queues/A/leases?limit=3&wait=20s", "").has(`"body":"good"`, `"redelivered":true`))
	if len(page.Items) != 1 {
		t.Fatalf("got %s, want one suspect", jsonOf(page))
	}
	r.do(204, "POST leases/"+page.Items[0].Lease+"/ack", "")
	r.do(200, "POST queues/A/leases?lease=1ms&format=raw", "").is("poison").hasHeader("Keelq-Redelivered", "true").hasHeader("Keelq-Backout-Count", "0")
	testkit.Eventually(r.t, "it has moved", func() bool { return r.queue("BAD").Depth == 1 })
	r.wantDepth("A", 1, 1)
}
