package engine_test

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/auth"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

func TestANearMissNamesOnlyAQueueThatTheUserMayUse(t *testing.T) {
	r := newRig(t)
	r.Define(object.QLocal, "Payroll")
	r.Restart()
	s := r.logIn("ada")
	r.grant("ada", auth.Queue, "payroll", auth.Put|auth.Create)
	err := enginetest.Put(s, "payroll", enginetest.Text("x"))
	if r.WantReason(err, reason.UnknownObject); strings.Contains(err.Error(), "Payroll") {
		t.Error(err)
	}
	r.Must(r.Delete(context.Background(), object.QLocal, "Payroll", false))
	r.Must(enginetest.Put(s, "payroll", enginetest.Text("x")))
}

func TestASubscriptionStoredWithItsURIsTextKeepsItsMessages(t *testing.T) {
	r := newRig(t)
	publish := func(topic, body string) {
		p, err := r.Session.OpenPublisher(topic)
		r.Must(err)
		r.Must(enginetest.Send(p, enginetest.Text(body)))
	}
	r.Define(object.Sub, "s", "TOPICSTR=/prices")
	publish("/prices", "before")
	c, err := r.Session.Subscribe(context.Background(), engine.Subscription{Topic: "topic:///prices", Name: "s", Durable: true}, engine.ConsumerOptions{})
	r.Must(err)
	publish("topic:///prices", "after")
	for _, want := range []string{"before", "after"} {
		_, m, err := c.Next()
		r.Must(err)
		if f, _ := m.Fields(); string(f.Body) != want {
			t.Fatalf("got %q, want %q", f.Body, want)
		}
	}
}

func TestAPutMakesAQueueAgainThatIsBeingDeleted(t *testing.T) {
	bubble(t, func(r *rig) {
		r.Define(object.QLocal, "Q")
		testkit.SlowSyncs(r.Disk, "", time.Second)
		deleted := make(chan error)
		go func() { deleted <- r.Delete(context.Background(), object.QLocal, "Q", false) }()
		synctest.Wait()
		err := enginetest.Put(r.Session, "Q", enginetest.Text("a"))
		r.Must(<-deleted)
		r.Must(err)
		r.Holds("Q", "a")
	})
}
