package engine

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/auth"
	"github.com/keelq/keelq/internal/model/object"
)

func TestANearMissNamesOnlyAQueueThatTheUserMayUse(t *testing.T) {
	r := newRig(t)
	r.define(object.QLocal, "Payroll")
	r.restart()
	s := r.logIn("ada")
	r.grant("ada", auth.Queue, "payroll", auth.Put|auth.Create)
	err := putOn(s, "payroll", text("x"))
	if r.wantReason(err, reason.UnknownObject); strings.Contains(err.Error(), "Payroll") {
		t.Error(err)
	}
	r.must(r.Delete(context.Background(), object.QLocal, "Payroll", false))
	r.must(putOn(s, "payroll", text("x")))
}

func TestASubscriptionStoredWithItsURIsTextKeepsItsMessages(t *testing.T) {
	r := newRig(t)
	publish := func(topic, body string) {
		p, err := r.s.OpenPublisher(topic)
		r.must(err)
		r.must(putWith(p, text(body)))
	}
	r.define(object.Sub, "s", "TOPICSTR=/prices")
	publish("/prices", "before")
	c, err := r.s.Subscribe(context.Background(), Subscription{Topic: "topic:///prices", Name: "s", Durable: true}, ConsumerOptions{})
	r.must(err)
	publish("topic:///prices", "after")
	for _, want := range []string{"before", "after"} {
		_, m, err := c.Next()
		r.must(err)
		if f, _ := m.Fields(); string(f.Body) != want {
			t.Fatalf("got %q, want %q", f.Body, want)
		}
	}
}

func TestAPutMakesAQueueAgainThatIsBeingDeleted(t *testing.T) {
	bubble(t, func(r *rig) {
		r.define(object.QLocal, "Q")
		r.slowSyncs(time.Second)
		deleted := make(chan error)
		go func() { deleted <- r.Delete(context.Background(), object.QLocal, "Q", false) }()
		synctest.Wait()
		err := putOn(r.s, "Q", text("a"))
		r.must(<-deleted)
		r.must(err)
		r.expect("Q", "a")
	})
}
