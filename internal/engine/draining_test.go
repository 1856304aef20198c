package engine_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/engine/space"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

func dueAt(at time.Time) func(*message.Message) {
	return func(m *message.Message) { m.DeliverAt = at.UnixMilli() }
}

// onEveryLog leaves out the logs that only an operator can free.
func onEveryLog(t *testing.T, test func(c *crowded)) {
	for logType, tune := range map[string]func(*engine.Config){
		"circular": func(*engine.Config) {}, "linear": automatic, "syncpoint": func(c *engine.Config) { c.MaxLogFileSize = 8 << 20 },
	} {
		t.Run(logType, func(t *testing.T) { crowd(t, "/", false, test, tune) })
	}
}

func largeBody(i int) string { return strings.Repeat(kibibyteBody(i), 10) }

// receive waits for the next message, as a consumer that is already connected does.
func (r *rig) receive(c *engine.Consumer) (*engine.Delivery, string) {
	r.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Hour)
	defer cancel()
	d, msg, err := c.Receive(ctx)
	r.Must(err)
	return d, enginetest.Body(msg)
}

func (r *rig) openConsumer(queue string) *engine.Consumer {
	r.Helper()
	c, err := r.Session.OpenConsumer(context.Background(), queue, engine.ConsumerOptions{})
	r.Must(err)
	return c
}

func TestADiskFilledByDelayedPutsDeliversThem(t *testing.T) {
	for _, restart := range []bool{false, true} {
		bubble(t, func(r *rig) {
			r.Disk.SetCapacity(r.Disk.Used() + 6<<20)
			due, n := time.Now().Add(time.Hour), 0
			for enginetest.Put(r.Session, "Q", enginetest.Text(largeBody(n), dueAt(due))) == nil {
				n++
			}
			if restart {
				time.Sleep(time.Until(due) + time.Second)
				r.Restart()
			}
			c := r.openConsumer("Q")
			for i := range n {
				d, body := r.receive(c)
				if r.Must(enginetest.Ack(r.Session, d)); body != largeBody(i) || time.Now().Before(due) {
					r.Fatalf("message %d of %d is early or out of order", i, n)
				}
			}
			time.Sleep(promptly)
			r.Put("Q", "there is room again")
		}, automatic)
	}
}

func TestDelayedMessagesNeedNoRoomToComeDue(t *testing.T) {
	onEveryLog(t, func(c *crowded) {
		due := time.Now().Add(time.Minute)
		c.Fill("UNREAD", 300, func(i int) *message.Message { return enginetest.Text(largeBody(i), dueAt(due)) })
		for _, m := range []*message.Message{
			enginetest.Text("last", dueAt(due.Add(time.Hour))), enginetest.Text(largeBody(0), dueAt(due.Add(time.Minute))),
			enginetest.Text("expires", dueAt(due.Add(time.Minute)), expiresIn(90*time.Second)),
			enginetest.Text("non-persistent", dueAt(due.Add(2*time.Minute)), volatile),
		} {
			c.Must(enginetest.Put(c.Session, "Q", m))
		}
		c.setGreedy(true)
		consumer := c.openConsumer("Q")
		for i, want := range []string{largeBody(0), "non-persistent", "last"} {
			d, body := c.receive(consumer)
			late := time.Since(due.Add([]time.Duration{time.Minute, 2 * time.Minute, time.Hour}[i]))
			if c.Must(enginetest.Ack(c.Session, d)); body != want || late < 0 || late > 2*space.RetryDelay {
				c.Fatalf("got %.20q, %v late; want %.20q", body, late, want)
			}
		}
		if depth, unread := c.Queue("Q").Depth, len(c.Read("UNREAD", engine.ConsumerOptions{Browse: true})); depth != 0 || unread != 300 {
			c.Errorf("%d messages are left, and a browser sees %d of the others", depth, unread)
		}
	})
}

func TestMessagesThatAreDueExpireOnAFullDisk(t *testing.T) {
	onEveryLog(t, func(c *crowded) {
		due := time.Now().Add(time.Minute)
		c.Fill("Q", 300, func(i int) *message.Message {
			if i%3 == 0 {
				return enginetest.Text(largeBody(i), dueAt(due))
			}
			return enginetest.Text(largeBody(i), dueAt(due), expiresIn(2*time.Minute))
		})
		c.setGreedy(true)
		time.Sleep(2*time.Minute + promptly)
		if depth, expired := c.Queue("Q").Depth, c.Status().Expired; depth != 100 || expired != 200 {
			c.Errorf("%d messages are left, and %d have expired", depth, expired)
		}
	})
}

func TestADelayedMessageThatOnlyJustFitTheLogIsDelivered(t *testing.T) {
	bubble(t, func(r *rig) {
		size := engine.LargestContent(r.Manager)
		body, due := strings.Repeat("x", size), dueAt(time.Now().Add(time.Minute))
		for enginetest.Put(r.Session, "Q", enginetest.Text(body, due)) != nil {
			body = body[8:]
		}
		r.Must(enginetest.Put(r.Session, "Q", enginetest.Text("expires", dueAt(time.Now().Add(2*time.Minute)), expiresIn(3*time.Minute))))
		time.Sleep(3*time.Minute + promptly)
		if depth := r.Queue("Q").Depth; depth != 1 {
			r.Errorf("the depth is %d", depth)
		}
		if _, got := r.receive(r.openConsumer("Q")); got != body {
			r.Errorf("got %.20q", got)
		}
	})
}

func TestPoisonMessagesBlockNoQueueOnAFullDisk(t *testing.T) {
	const poison = 300 // three times the smallest reserve
	onEveryLog(t, func(c *crowded) {
		c.Define(object.QLocal, "BACKOUT")
		c.Define(object.QLocal, "Q", "BOTHRESH=1", "BOQNAME=BACKOUT")
		c.Fill("Q", poison, func(i int) *message.Message { return enginetest.Text(largeBody(i)) })
		c.Put("Q", "good")
		c.setGreedy(true)
		consumer := c.openConsumer("Q")
		for i := range poison {
			d, body := c.receive(consumer)
			if c.Session.Return([]*engine.Delivery{d}, engine.Failed); body != largeBody(i) {
				c.Fatalf("in place of message %d, one that has failed came again", i)
			}
		}
		c.Must(enginetest.Ack(c.Session, c.take(c.Session, "Q", "good")))

		var moved []string
		for tries := 0; len(moved) < poison && tries < 200; tries++ {
			time.Sleep(space.RetryDelay)
			moved = append(moved, c.Drain("BACKOUT")...)
			for d, _, _ := consumer.Next(); d != nil; d, _, _ = consumer.Next() {
				c.Session.Return([]*engine.Delivery{d}, engine.Failed)
			}
		}
		if slices.Sort(moved); len(moved) != poison || len(slices.Compact(moved)) != poison || c.Queue("Q").Depth != 0 {
			c.Errorf("%d of %d messages were moved, and %d are left", len(moved), poison, c.Queue("Q").Depth)
		}
	})
}

func TestNonPersistentMessagesMoveInMemoryOnAFullDisk(t *testing.T) {
	bubble(t, func(r *rig) {
		r.Disk.SetCapacity(0)
		body := strings.Repeat("x", 100<<10)
		r.Must(enginetest.Put(r.Session, "Q", enginetest.Text(body, volatile)))
		r.Checkpoint()
		r.Session.Return([]*engine.Delivery{r.take(r.Session, "Q", body)}, engine.Rejected)
		r.Holds("SYSTEM.DEAD.LETTER.QUEUE", body)
	}, func(c *engine.Config) { c.TailMemory = 64 << 10 })
}

func TestAPoisonMessageThatNoRoomWillEverHoldCanStillLeave(t *testing.T) {
	for _, leave := range []func(r *rig, body string){
		func(r *rig, body string) { time.Sleep(promptly); r.Same(r.Drain("Q"), body) },
		func(r *rig, _ string) { r.Must(r.Clear(context.Background(), "Q")) },
	} {
		bubble(t, func(r *rig) {
			body := strings.Repeat("x", 1500<<10)
			r.Put("Q", body)
			time.Sleep(2 * watchInterval)
			r.Disk.SetCapacity(0)
			r.Session.Return([]*engine.Delivery{r.take(r.Session, "Q", body)}, engine.Rejected)
			leave(r, body)
			r.Disk.SetCapacity(1 << 30)
			time.Sleep(promptly)
			if depth := r.Queue("Q").Depth + r.Queue("SYSTEM.DEAD.LETTER.QUEUE").Depth; depth != 0 {
				r.Errorf("%d messages are left", depth)
			}
		}, func(c *engine.Config) { c.LogSecondaryFiles = 8 })
	}
}

func TestClearAndDeleteOutlastGetsOnALogThatCannotBeFreed(t *testing.T) {
	crowd(t, "/", false, func(c *crowded) {
		c.Fill("Q", 1000, kibibyte)
		c.Put("OTHER", "a")
		c.setGreedy(true)
		var err error
		for err == nil {
			err = enginetest.Ack(c.Session, c.takeAny("Q"))
		}
		c.WantReason(err, reason.ResourceProblem)
		c.Must(c.Clear(context.Background(), "Q"))
		c.Must(c.Delete(context.Background(), object.QLocal, "OTHER", true))
	}, manual)
}

func TestAFullDiskGetsBackTheExtentsOfADrainedQueue(t *testing.T) {
	bubble(t, func(r *rig) {
		r.churn(4 << 20)
		r.Checkpoint()
		r.Disk.SetCapacity(r.Disk.Used())
		time.Sleep(2 * watchInterval)
		r.churn(1 << 20)
		if said := r.ErrorLog.Find("KLQ0012W"); len(said) > 0 {
			r.Errorf("images were given up: %v", said)
		}
	}, automatic)
}
