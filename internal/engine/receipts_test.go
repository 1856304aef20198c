package engine_test

import (
	"strings"
	"testing"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

func delayed(m *message.Message) { m.DeliverAt = time.Now().UnixMilli() + 1000 }

func TestAKnownIDWithAnotherBodyIsRefused(t *testing.T) {
	windowRig(t, func(r *rig) {
		tx := r.NewSession("test").Begin()
		r.Must(putIn(tx, "Q", withID("a", "one")))
		for _, next := range []func(){func() { r.Must(enginetest.Commit(tx)) }, r.Crash, r.Restart, func() { time.Sleep(time.Minute) }} {
			r.WantReason(enginetest.Put(r.Session, "Q", withID("a", "two")), reason.MessageIDError)
			next()
		}
		r.send("Q", "a", "two")

		undone := r.Session.Begin()
		r.Must(putIn(undone, "Q", withID("b", "undone")))
		undone.Rollback()
		r.send("Q", "b", "three")
		r.Holds("Q", "one", "two", "three")
	})
}

func TestEachGetLetsItsMessageBePutBackOnce(t *testing.T) {
	windowRig(t, func(r *rig) {
		r.send("Q", "a", "job")
		for range 3 {
			r.Same(r.Drain("Q"), "job")
			r.Must(enginetest.Put(r.Session, "Q", withID("a", "job")))
			r.Must(enginetest.Put(r.Session, "Q", withID("a", "job")))
			r.send("Q", "a", "job")
		}
		r.wantCounts("Q", 4, 6, 4)
	})
}

func TestAMessageMayComeRoundToAQueueWhereItHasBeen(t *testing.T) {
	windowRig(t, func(r *rig) {
		r.send("Q", "a", "job")
		r.Same(r.Drain("Q"), "job")
		r.Must(enginetest.Put(r.Session, "RETRY", withID("a", "job")))
		// One that forwards it dies before it removes it, so the next forwards it again.
		for range 2 {
			s := r.NewSession("test")
			r.take(s, "RETRY", "job")
			r.Must(enginetest.Put(s, "Q", withID("a", "job")))
			s.Close()
		}
		r.Holds("Q", "job")
		r.wantCounts("Q", 2, 1, 2)
	})
}

func TestAForwardersResendOnANewConnectionIsADuplicate(t *testing.T) {
	windowRig(t, func(r *rig) {
		r.send("IN", "a", "job")
		r.Same(r.Drain("IN"), "job")
		r.Must(enginetest.Put(r.Session, "Q", withID("a", "job")))
		r.Crash()
		r.send("Q", "a", "job")
		r.Holds("Q", "job")
	})
}

func TestADelayedPutAfterAnyonesGetIsNoResend(t *testing.T) {
	windowRig(t, func(r *rig) {
		r.send("Q", "a", "job")
		for range 2 {
			r.Same(r.Drain("Q"), "job")
			r.send("Q", "a", "job", delayed)
			r.send("Q", "a", "job", delayed)
			time.Sleep(2 * time.Second)
		}
		r.Holds("Q", "job")
	})
}

func TestEverySpellingOfAnIDIsInTheWindow(t *testing.T) {
	windowRig(t, func(r *rig) {
		digits := "616263" + strings.Repeat("0", 42)
		for i, spellings := range [][]string{{"abc", "ID:" + digits, "ID:AMQP_BINARY:" + digits}, {digits, "abc", "ID:" + digits}} {
			queue := string(rune('A' + i))
			r.Define(object.QLocal, queue, "DUPWINDOW=60")
			for _, id := range spellings {
				r.send(queue, id, "once")
			}
			r.Holds(queue, "once")
		}
	})
}

func TestADelayedPutFollowsTheLastGetInAPoolOfConnections(t *testing.T) {
	windowRig(t, func(r *rig) {
		r.send("Q", "a", "job")
		for _, getter := range []*engine.Session{r.Session, r.NewSession("test"), r.NewSession("test"), r.Session} {
			r.Must(enginetest.Ack(getter, r.take(getter, "Q", "job")))
			r.Must(enginetest.Put(r.Session, "Q", withID("a", "job", delayed)))
			r.Must(enginetest.Put(r.Session, "Q", withID("a", "job", delayed)))
			time.Sleep(2 * time.Second)
			r.Holds("Q", "job")
		}
	})
}

func TestADelayedPutThatComesRoundIsStoredOnce(t *testing.T) {
	windowRig(t, func(r *rig) {
		r.send("Q", "a", "job")
		r.Same(r.Drain("Q"), "job")
		r.send("RETRY", "a", "job")
		r.Same(r.Drain("RETRY"), "job")
		for range 2 {
			r.Must(enginetest.Put(r.Session, "Q", withID("a", "job", delayed)))
		}
		r.send("Q", "a", "job", delayed) // the forwarder has connected again
		time.Sleep(2 * time.Second)
		r.Holds("Q", "job")
	})
}
