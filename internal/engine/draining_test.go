package engine

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
)

func dueAt(at time.Time) func(*message.Message) {
	return func(m *message.Message) { m.DeliverAt = at.UnixMilli() }
}

// onEveryLog leaves out the logs that only an operator can free.
func onEveryLog(t *testing.T, test func(c *crowded)) {
	for logType, tune := range map[string]func(*Config){
		"circular": func(*Config) {}, "linear": automatic, "syncpoint": func(c *Config) { c.MaxLogFileSize = 8 << 20 },
	} {
		t.Run(logType, func(t *testing.T) { crowd(t, "/", false, test, tune) })
	}
}

func largeBody(i int) string { return strings.Repeat(kibibyteBody(i), 10) }

// receive waits for the next message, as a consumer that is already connected does.
func (r *rig) receive(c *Consumer) (*Delivery, string) {
	r.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Hour)
	defer cancel()
	d, msg, err := c.Receive(ctx)
	r.must(err)
	return d, bodyOf(msg)
}

func (r *rig) openConsumer(queue string) *Consumer {
	r.Helper()
	c, err := r.s.OpenConsumer(context.Background(), queue, ConsumerOptions{})
	r.must(err)
	return c
}

func TestADiskFilledByDelayedPutsDeliversThem(t *testing.T) {
	for _, restart := range []bool{false, true} {
		bubble(t, func(r *rig) {
			r.disk.SetCapacity(r.disk.Used() + 6<<20)
			due, n := time.Now().Add(time.Hour), 0
			for putOn(r.s, "Q", text(largeBody(n), dueAt(due))) == nil {
				n++
			}
			if restart {
				time.Sleep(time.Until(due) + time.Second)
				r.restart()
			}
			c := r.openConsumer("Q")
			for i := range n {
				d, body := r.receive(c)
				if r.must(ack(r.s, d)); body != largeBody(i) || time.Now().Before(due) {
					r.Fatalf("message %d of %d is early or out of order", i, n)
				}
			}
			time.Sleep(promptly)
			r.put("Q", "there is room again")
		}, automatic)
	}
}

func TestDelayedMessagesNeedNoRoomToComeDue(t *testing.T) {
	onEveryLog(t, func(c *crowded) {
		due := time.Now().Add(time.Minute)
		c.fill("UNREAD", 300, func(i int) *message.Message { return text(largeBody(i), dueAt(due)) })
		for _, m := range []*message.Message{
			text("last", dueAt(due.Add(time.Hour))), text(largeBody(0), dueAt(due.Add(time.Minute))),
			text("expires", dueAt(due.Add(time.Minute)), expiresIn(90*time.Second)),
			text("non-persistent", dueAt(due.Add(2*time.Minute)), volatile),
		} {
			c.must(putOn(c.s, "Q", m))
		}
		c.setGreedy(true)
		consumer := c.openConsumer("Q")
		for i, want := range []string{largeBody(0), "non-persistent", "last"} {
			d, body := c.receive(consumer)
			late := time.Since(due.Add([]time.Duration{time.Minute, 2 * time.Minute, time.Hour}[i]))
			if c.must(ack(c.s, d)); body != want || late < 0 || late > 2*retryDelay {
				c.Fatalf("got %.20q, %v late; want %.20q", body, late, want)
			}
		}
		if depth, unread := c.status("Q").Depth, len(c.read("UNREAD", ConsumerOptions{Browse: true})); depth != 0 || unread != 300 {
			c.Errorf("%d messages are left, and a browser sees %d of the others", depth, unread)
		}
	})
}

func TestMessagesThatAreDueExpireOnAFullDisk(t *testing.T) {
	onEveryLog(t, func(c *crowded) {
		due := time.Now().Add(time.Minute)
		c.fill("Q", 300, func(i int) *message.Message {
			if i%3 == 0 {
				return text(largeBody(i), dueAt(due))
			}
			return text(largeBody(i), dueAt(due), expiresIn(2*time.Minute))
		})
		c.setGreedy(true)
		time.Sleep(2*time.Minute + promptly)
		if depth, expired := c.status("Q").Depth, c.Status().Expired; depth != 100 || expired != 200 {
			c.Errorf("%d messages are left, and %d have expired", depth, expired)
		}
	})
}

func TestADelayedMessageThatOnlyJustFitTheLogIsDelivered(t *testing.T) {
	bubble(t, func(r *rig) {
		size := int(r.logSpace.largest)
		for r.fitsLog(size) != nil {
			size--
		}
		body, due := strings.Repeat("x", size), dueAt(time.Now().Add(time.Minute))
		for putOn(r.s, "Q", text(body, due)) != nil {
			body = body[8:]
		}
		r.must(putOn(r.s, "Q", text("expires", dueAt(time.Now().Add(2*time.Minute)), expiresIn(3*time.Minute))))
		time.Sleep(3*time.Minute + promptly)
		if depth := r.status("Q").Depth; depth != 1 {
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
		c.define(object.QLocal, "BACKOUT")
		c.define(object.QLocal, "Q", "BOTHRESH=1", "BOQNAME=BACKOUT")
		c.fill("Q", poison, func(i int) *message.Message { return text(largeBody(i)) })
		c.put("Q", "good")
		c.setGreedy(true)
		consumer := c.openConsumer("Q")
		for i := range poison {
			d, body := c.receive(consumer)
			if c.s.Return([]*Delivery{d}, Failed); body != largeBody(i) {
				c.Fatalf("in place of message %d, one that has failed came again", i)
			}
		}
		c.must(ack(c.s, c.take(c.s, "Q", "good")))

		var moved []string
		for tries := 0; len(moved) < poison && tries < 200; tries++ {
			time.Sleep(retryDelay)
			moved = append(moved, c.drain("BACKOUT")...)
			for d, _, _ := consumer.Next(); d != nil; d, _, _ = consumer.Next() {
				c.s.Return([]*Delivery{d}, Failed)
			}
		}
		if slices.Sort(moved); len(moved) != poison || len(slices.Compact(moved)) != poison || c.status("Q").Depth != 0 {
			c.Errorf("%d of %d messages were moved, and %d are left", len(moved), poison, c.status("Q").Depth)
		}
	})
}

func TestNonPersistentMessagesMoveInMemoryOnAFullDisk(t *testing.T) {
	bubble(t, func(r *rig) {
		r.disk.SetCapacity(0)
		body := strings.Repeat("x", 100<<10)
		r.must(putOn(r.s, "Q", text(body, volatile)))
		r.checkpoint()
		r.s.Return([]*Delivery{r.take(r.s, "Q", body)}, Rejected)
		r.expect(defaultDeadLetterQueue, body)
	}, func(c *Config) { c.TailMemory = 64 << 10 })
}

func TestAPoisonMessageThatNoRoomWillEverHoldCanStillLeave(t *testing.T) {
	for _, leave := range []func(r *rig, body string){
		func(r *rig, body string) { time.Sleep(promptly); r.same(r.drain("Q"), body) },
		func(r *rig, _ string) { r.must(r.Clear(context.Background(), "Q")) },
	} {
		bubble(t, func(r *rig) {
			body := strings.Repeat("x", 1500<<10)
			r.put("Q", body)
			time.Sleep(2 * watchInterval)
			r.disk.SetCapacity(0)
			r.s.Return([]*Delivery{r.take(r.s, "Q", body)}, Rejected)
			leave(r, body)
			r.disk.SetCapacity(1 << 30)
			time.Sleep(promptly)
			if depth := r.status("Q").Depth + r.status(defaultDeadLetterQueue).Depth; depth != 0 {
				r.Errorf("%d messages are left", depth)
			}
		}, func(c *Config) { c.LogSecondaryFiles = 8 })
	}
}

func TestClearAndDeleteOutlastGetsOnALogThatCannotBeFreed(t *testing.T) {
	crowd(t, "/", false, func(c *crowded) {
		c.fill("Q", 1000, kibibyte)
		c.put("OTHER", "a")
		c.setGreedy(true)
		var err error
		for err == nil {
			err = ack(c.s, c.takeAny("Q"))
		}
		c.wantReason(err, reason.ResourceProblem)
		c.must(c.Clear(context.Background(), "Q"))
		c.must(c.Delete(context.Background(), object.QLocal, "OTHER", true))
	}, manual)
}

func TestAFullDiskGetsBackTheExtentsOfADrainedQueue(t *testing.T) {
	bubble(t, func(r *rig) {
		r.churn(4 << 20)
		r.checkpoint()
		r.disk.SetCapacity(r.disk.Used())
		time.Sleep(2 * watchInterval)
		r.churn(1 << 20)
		if said := r.said("KLQ0012W"); len(said) > 0 {
			r.Errorf("images were given up: %v", said)
		}
	}, automatic)
}
