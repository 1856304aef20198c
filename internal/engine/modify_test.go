package engine_test

import (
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

func TestAnnotationsCannotOutgrowASyncpointLog(t *testing.T) {
	bubble(t, func(r *rig) {
		const n = 200
		r.fillNumbered("Q", n)
		c := r.consumer(r.Session, "Q", engine.ConsumerOptions{})
		trace := engine.Change{Annotations: map[string]any{"x-opt-trace": strings.Repeat("t", 8<<10)}}
		var err error
		for i := 0; i < n && err == nil; i++ {
			d, _ := r.receive(c)
			err = r.Session.ReturnChanged([]*engine.Delivery{d}, engine.Released, trace)
		}
		r.WantReason(err, reason.QueueSpace)
		r.Crash()
		if got := r.Drain("Q"); len(got) != n {
			t.Errorf("%d of %d are left", len(got), n)
		}
	}, func(c *engine.Config) { c.MaxLogFileSize = 1 << 20 })
}

func TestDelayedReturnsLeaveRoomForPoisonOnAFullDisk(t *testing.T) {
	crowd(t, "/data", true, func(c *crowded) {
		const n = 200
		c.Fill("Q", n, func(i int) *message.Message { return enginetest.Text(largeBody(i)) })
		c.Define(object.QLocal, "DEAD")
		c.Define(object.QLocal, "P", "BOQNAME=DEAD")
		c.Put("P", largeBody(0)+largeBody(1))
		c.Checkpoint()
		c.setGreedy(true)
		consumer, later := c.openConsumer("Q"), engine.Change{DeliverAt: time.Now().Add(time.Hour).UnixMilli()}
		var err error
		for range n {
			d, _ := c.receive(consumer)
			if err = c.Session.ReturnChanged([]*engine.Delivery{d}, engine.Released, later); err != nil {
				time.Sleep(space.RetryDelay)
			}
		}
		c.WantReason(err, reason.QueueSpace)
		d, _ := c.receive(c.openConsumer("P"))
		c.Session.Return([]*engine.Delivery{d}, engine.Rejected)
		if depth := c.Queue("DEAD").Depth; depth != 1 {
			c.Errorf("%d messages were moved", depth)
		}
	})
}
