package qmgr

import (
	"strings"
	"testing"

	"github.com/keelq/keelq/internal/reason"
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
