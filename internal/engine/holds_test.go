package engine_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/checkpoint"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

func inGroup(body, group string) *message.Message {
	return enginetest.Build(message.Fields{ID: body, GroupID: group, Body: []byte(body)})
}

// fail returns once the failure is durable.
func (r *rig) fail(queue, body string) {
	r.Helper()
	r.Session.Return([]*engine.Delivery{r.take(r.Session, queue, body)}, engine.Failed)
	synctest.Wait()
}

// comesAfter waits for the next message, and checks that it comes that long after since.
func (r *rig) comesAfter(queue, body string, since time.Time, want time.Duration) *engine.Delivery {
	r.Helper()
	c := r.consumer(r.Session, queue, engine.ConsumerOptions{})
	defer c.Close()
	ctx, cancel := context.WithTimeout(context.Background(), 24*time.Hour)
	defer cancel()
	d, m, err := c.Receive(ctx)
	r.Must(err)
	if took := time.Since(since); enginetest.Body(m) != body || took < want || took > want+5*time.Millisecond {
		r.Fatalf("got %s after %v; want %s after %v", enginetest.Body(m), took, body, want)
	}
	return d
}

func TestAFailedMessageWaitsWithItsGroupWhileOthersPass(t *testing.T) {
	var failed time.Time
	everywhere(t, func(r *rig) {
		r.Define(object.QLocal, "Q", "BODELAY=60000")
		for _, m := range []*message.Message{inGroup("a1", "a"), inGroup("a2", "a"), inGroup("b1", "b"), inGroup("c", "")} {
			r.Must(enginetest.Put(r.Session, "Q", m))
		}
		failed = time.Now()
		r.fail("Q", "a1")
		time.Sleep(20 * time.Second)
	}, func(r *rig) {
		r.Same(r.Drain("Q"), "b1", "c")
		r.Holds("Q", "a1", "a2")
		d, _, err := enginetest.Next(r.Session, "Q", engine.ConsumerOptions{Browse: true})
		if r.Must(err); r.Queue("Q").Held != 1 || d.HeldUntil() != failed.UnixMilli()+60_001 {
			r.Fatalf("%d are held, the first for %d ms", r.Queue("Q").Held, d.HeldUntil()-failed.UnixMilli())
		}
		r.Must(enginetest.Ack(r.Session, r.comesAfter("Q", "a1", failed, time.Minute)))
		r.Same(r.Drain("Q"), "a2")
	})
}

func TestEveryWayToFailHoldsAMessageBack(t *testing.T) {
	inTx := func(r *rig, s *engine.Session, d *engine.Delivery, keep bool) *engine.Tx {
		tx := s.Begin()
		r.Must(tx.Ack(d, keep))
		return tx
	}
	for name, fail := range map[string]func(*rig, *engine.Session, *engine.Delivery){
		"rollback": func(r *rig, s *engine.Session, d *engine.Delivery) { inTx(r, s, d, false).Rollback() },
		"rollback, kept and released": func(r *rig, s *engine.Session, d *engine.Delivery) {
			inTx(r, s, d, true).Rollback()
			s.Return([]*engine.Delivery{d}, engine.Released)
		},
		"timeout": func(r *rig, s *engine.Session, d *engine.Delivery) {
			inTx(r, s, d, false)
			time.Sleep(10 * time.Second)
		},
		"lost client": func(_ *rig, s *engine.Session, _ *engine.Delivery) { s.Close() },
		"changed": func(r *rig, s *engine.Session, d *engine.Delivery) {
			r.Must(s.ReturnChanged([]*engine.Delivery{d}, engine.Failed, engine.Change{Annotations: map[string]any{"x-opt-note": "n"}}))
		},
		"known late": func(_ *rig, s *engine.Session, d *engine.Delivery) {
			s.Return([]*engine.Delivery{d}, engine.Released)
			s.CountFailure([]*engine.Delivery{d})
		},
	} {
		for _, crash := range []bool{false, true} {
			t.Run(fmt.Sprint(name, " ", crash), func(t *testing.T) {
				bubble(t, func(r *rig) {
					r.Define(object.QMgr, "QM1", "UOWTIMEOUT=10")
					r.Define(object.QLocal, "Q", "BODELAY=30000")
					r.Put("Q", "a")
					s := r.NewSession("worker")
					fail(r, s, r.take(s, "Q", "a"))
					failed := time.Now()
					if synctest.Wait(); crash {
						r.Crash()
					}
					r.comesAfter("Q", "a", failed, 30*time.Second)
				})
			})
		}
	}
}

func TestAHeldMessageStillExpiresMovesAndIsCleared(t *testing.T) {
	bubble(t, func(r *rig) {
		r.Define(object.QLocal, "BAD")
		r.Define(object.QLocal, "Q", "BODELAY=60000", "BOTHRESH=2", "BOQNAME=BAD")
		brief := inGroup("brief", "g")
		brief.Expiry = time.Now().Add(time.Second).UnixMilli()
		r.Must(enginetest.Put(r.Session, "Q", brief))
		r.Must(enginetest.Put(r.Session, "Q", inGroup("next", "g")))
		began := time.Now()
		r.fail("Q", "brief")
		r.Session.Return([]*engine.Delivery{r.comesAfter("Q", "next", began, time.Second)}, engine.Failed)
		r.Session.Return([]*engine.Delivery{r.comesAfter("Q", "next", began, 61*time.Second)}, engine.Failed)
		r.Holds("BAD", "next")

		r.Must(enginetest.Put(r.Session, "Q", inGroup("cleared", "g")))
		r.fail("Q", "cleared")
		r.Must(r.Clear(context.Background(), "Q"))
		r.Must(enginetest.Put(r.Session, "Q", inGroup("new", "g")))
		r.Same(r.Drain("Q"), "new")
	})
}

func TestAGetWithNoWaitWaitsOutAPause(t *testing.T) {
	bubble(t, func(r *rig) {
		r.Put("Q", "poison", "good")
		began, tries := time.Now(), 0
		for ; time.Since(began) < 10*time.Second; tries++ {
			r.fail("Q", "poison")
		}
		queue := r.Queue("Q")
		if _, handle := r.FailingMessage(queue.Def.ID); tries != 14 || queue.MostBackouts != 14 || handle == "" {
			r.Fatalf("it came %d times, and the status has %d for %q", tries, queue.MostBackouts, handle)
		}
		began = time.Now()
		if r.Same(r.Read("Q", engine.ConsumerOptions{Unseen: true}), "poison", "good"); time.Since(began) > 0 {
			r.Fatal("one who shows nothing to an application was slowed")
		}
	})
}

func TestATransmissionQueueHoldsNothingBack(t *testing.T) {
	bubble(t, func(r *rig) {
		r.Define(object.QLocal, "Q", "BODELAY=60000")
		r.Put("Q", "a", "b")
		r.fail("Q", "a")
		r.Define(object.QLocal, "Q", "USAGE=XMITQ")
		synctest.Wait()
		r.fail("Q", "a")
		r.Same(r.Drain("Q"), "a", "b")
	})
}

func TestHoldsFitInTheManifestOfAFullDisk(t *testing.T) {
	const n = 30_000
	bubble(t, func(r *rig) {
		r.Define(object.QLocal, "Q", "MAXDEPTH=999999")
		msg := enginetest.Text("")
		r.Fill("Q", n, func(int) *message.Message { return msg })
		r.Checkpoint()
		before := r.fileSize("/data/manifest.1")
		r.Define(object.QLocal, "Q", "BODELAY=60000")
		if r.Checkpoint(); r.fileSize("/data/manifest.1") < before+n*checkpoint.HoldSize {
			r.Fatal("no room has been claimed")
		}
		r.Disk.SetCapacity(0)
		held, _ := r.lockAll("Q", func(int) bool { return true })
		failed := time.Now()
		r.Session.Return(held, engine.Failed)
		synctest.Wait()
		r.Checkpoint()
		if r.Restart(); r.Queue("Q").Held != n {
			r.Fatalf("%d are held", r.Queue("Q").Held)
		}
		time.Sleep(time.Until(failed.Add(61 * time.Second)))
		if got := len(r.Drain("Q")); got != n {
			r.Fatalf("got %d", got)
		}
	}, func(c *engine.Config) { c.LogFilePages = 256 })
}

func TestAHeldMessageTriggersOnlyWhenItIsDue(t *testing.T) {
	for _, kind := range []string{"FIRST", "EVERY"} {
		withTriggers(t, kind, "BODELAY=600000 TRIGTYPE="+kind, func(r *triggered) {
			r.Must(enginetest.Put(r.Session, "Q", inGroup("a1", "a")))
			r.Must(enginetest.Put(r.Session, "Q", inGroup("a2", "a")))
			r.take()
			c := r.open("Q")
			d, _, err := c.Next()
			r.Must(err)
			r.Session.Return([]*engine.Delivery{d}, engine.Failed)
			if d, _, _ = c.Next(); d != nil {
				r.Fatal("the group was not held")
			}
			c.Close()
			time.Sleep(10 * time.Minute)
			r.want(0, "while it is held")
			time.Sleep(time.Millisecond)
			r.want(1, "when it is due")
		})
	}
}

func TestAMessageMayFailAfterItsQueueHasGone(t *testing.T) {
	bubble(t, func(r *rig) {
		r.Define(object.QModel, "MODEL", "BODELAY=60000")
		c := r.consumer(r.Session, "MODEL", engine.ConsumerOptions{FromModel: true})
		name := c.Name()
		r.Put(name, "a")
		d, _, err := c.Next()
		r.Must(err)
		r.Session.DeleteTemporary(name)
		r.Session.Return([]*engine.Delivery{d}, engine.Failed)
		r.Put("Q", "b")
		r.Holds("Q", "b")
	})
}

func TestTheSuspectsOfALostClientWaitToo(t *testing.T) {
	bubble(t, func(r *rig) {
		r.Define(object.QLocal, "Q", "BODELAY=30000", "BOTHRESH=3")
		r.Put("Q", "a", "b")
		s := r.NewSession("worker")
		r.take(s, "Q", "a")
		r.take(s, "Q", "b")
		s.Close()
		lost := time.Now()
		r.Put("Q", "c")
		r.Same(r.Drain("Q"), "c")
		d, _, err := enginetest.Next(r.Session, "Q", engine.ConsumerOptions{Browse: true})
		if r.Must(err); r.Queue("Q").Held != 2 || d.HeldUntil() != lost.UnixMilli()+30_001 {
			r.Fatalf("%d are held, the first for %d ms", r.Queue("Q").Held, d.HeldUntil()-lost.UnixMilli())
		}
		r.Checkpoint()
		if d = r.comesAfter("Q", "a", lost, 30*time.Second); d.Backouts != 0 || !d.OnTrial() {
			r.Fatalf("it has %d backouts, and that it is on trial is %v", d.Backouts, d.OnTrial())
		}
		r.Must(enginetest.Ack(r.Session, d))
		r.Same(r.Drain("Q"), "b")
	})
}
