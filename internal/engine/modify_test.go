package engine

import (
	"strings"
	"testing"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
)

func TestAnnotationsCannotOutgrowASyncpointLog(t *testing.T) {
	bubble(t, func(r *rig) {
		const n = 200
		r.fillNumbered("Q", n)
		c := r.consumer(r.s, "Q", ConsumerOptions{})
		trace := Change{Annotations: map[string]any{"x-opt-trace": strings.Repeat("t", 8<<10)}}
		var err error
		for i := 0; i < n && err == nil; i++ {
			d, _ := r.receive(c)
			err = r.s.ReturnChanged([]*Delivery{d}, Released, trace)
		}
		r.wantReason(err, reason.QueueSpace)
		r.crash()
		if got := r.drain("Q"); len(got) != n {
			t.Errorf("%d of %d are left", len(got), n)
		}
	}, func(c *Config) { c.MaxLogFileSize = 1 << 20 })
}

func TestDelayedReturnsLeaveRoomForPoisonOnAFullDisk(t *testing.T) {
	crowd(t, "/data", true, func(c *crowded) {
		const n = 200
		c.fill("Q", n, func(i int) *message.Message { return text(largeBody(i)) })
		c.define(object.QLocal, "DEAD")
		c.define(object.QLocal, "P", "BOQNAME=DEAD")
		c.put("P", largeBody(0)+largeBody(1))
		c.checkpoint()
		c.setGreedy(true)
		consumer, later := c.openConsumer("Q"), Change{DeliverAt: time.Now().Add(time.Hour).UnixMilli()}
		var err error
		for range n {
			d, _ := c.receive(consumer)
			if err = c.s.ReturnChanged([]*Delivery{d}, Released, later); err != nil {
				time.Sleep(retryDelay)
			}
		}
		c.wantReason(err, reason.QueueSpace)
		d, _ := c.receive(c.openConsumer("P"))
		c.s.Return([]*Delivery{d}, Rejected)
		if depth := c.status("DEAD").Depth; depth != 1 {
			c.Errorf("%d messages were moved", depth)
		}
	})
}
