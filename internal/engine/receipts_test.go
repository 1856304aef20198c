package engine

import (
	"strings"
	"testing"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
)

func delayed(m *message.Message) { m.DeliverAt = time.Now().UnixMilli() + 1000 }

func TestAKnownIDWithAnotherBodyIsRefused(t *testing.T) {
	windowRig(t, func(r *rig) {
		tx := r.connect().Begin()
		r.must(putIn(tx, "Q", withID("a", "one")))
		for _, next := range []func(){func() { r.must(commit(tx)) }, r.crash, r.restart, func() { time.Sleep(time.Minute) }} {
			r.wantReason(putOn(r.s, "Q", withID("a", "two")), reason.MessageIDError)
			next()
		}
		r.send("Q", "a", "two")

		undone := r.s.Begin()
		r.must(putIn(undone, "Q", withID("b", "undone")))
		undone.Rollback()
		r.send("Q", "b", "three")
		r.expect("Q", "one", "two", "three")
	})
}

func TestEachGetLetsItsMessageBePutBackOnce(t *testing.T) {
	windowRig(t, func(r *rig) {
		r.send("Q", "a", "job")
		for range 3 {
			r.same(r.drain("Q"), "job")
			r.must(putOn(r.s, "Q", withID("a", "job")))
			r.must(putOn(r.s, "Q", withID("a", "job")))
			r.send("Q", "a", "job")
		}
		r.wantCounts("Q", 4, 6, 4)
	})
}

func TestAMessageMayComeRoundToAQueueWhereItHasBeen(t *testing.T) {
	windowRig(t, func(r *rig) {
		r.send("Q", "a", "job")
		r.same(r.drain("Q"), "job")
		r.must(putOn(r.s, "RETRY", withID("a", "job")))
		// One that forwards it dies before it removes it, so the next forwards it again.
		for range 2 {
			s := r.connect()
			r.take(s, "RETRY", "job")
			r.must(putOn(s, "Q", withID("a", "job")))
			s.Close()
		}
		r.expect("Q", "job")
		r.wantCounts("Q", 2, 1, 2)
	})
}

func TestAForwardersResendOnANewConnectionIsADuplicate(t *testing.T) {
	windowRig(t, func(r *rig) {
		r.send("IN", "a", "job")
		r.same(r.drain("IN"), "job")
		r.must(putOn(r.s, "Q", withID("a", "job")))
		r.crash()
		r.send("Q", "a", "job")
		r.expect("Q", "job")
	})
}

func TestADelayedPutAfterAnyonesGetIsNoResend(t *testing.T) {
	windowRig(t, func(r *rig) {
		r.send("Q", "a", "job")
		for range 2 {
			r.same(r.drain("Q"), "job")
			r.send("Q", "a", "job", delayed)
			r.send("Q", "a", "job", delayed)
			time.Sleep(2 * time.Second)
		}
		r.expect("Q", "job")
	})
}

func TestEverySpellingOfAnIDIsInTheWindow(t *testing.T) {
	windowRig(t, func(r *rig) {
		digits := "616263" + strings.Repeat("0", 42)
		for i, spellings := range [][]string{{"abc", "ID:" + digits, "ID:AMQP_BINARY:" + digits}, {digits, "abc", "ID:" + digits}} {
			queue := string(rune('A' + i))
			r.define(object.QLocal, queue, "DUPWINDOW=60")
			for _, id := range spellings {
				r.send(queue, id, "once")
			}
			r.expect(queue, "once")
		}
	})
}

func TestADelayedPutFollowsTheLastGetInAPoolOfConnections(t *testing.T) {
	windowRig(t, func(r *rig) {
		r.send("Q", "a", "job")
		for _, getter := range []*Session{r.s, r.connect(), r.connect(), r.s} {
			r.must(ack(getter, r.take(getter, "Q", "job")))
			r.must(putOn(r.s, "Q", withID("a", "job", delayed)))
			r.must(putOn(r.s, "Q", withID("a", "job", delayed)))
			time.Sleep(2 * time.Second)
			r.expect("Q", "job")
		}
	})
}

func TestADelayedPutThatComesRoundIsStoredOnce(t *testing.T) {
	windowRig(t, func(r *rig) {
		r.send("Q", "a", "job")
		r.same(r.drain("Q"), "job")
		r.send("RETRY", "a", "job")
		r.same(r.drain("RETRY"), "job")
		for range 2 {
			r.must(putOn(r.s, "Q", withID("a", "job", delayed)))
		}
		r.send("Q", "a", "job", delayed) // the forwarder has connected again
		time.Sleep(2 * time.Second)
		r.expect("Q", "job")
	})
}
