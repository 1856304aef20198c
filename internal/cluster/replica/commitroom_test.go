package replica

import (
	"strings"
	"testing"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
)

func TestAnAcceptedPutCommitsWhenTheActiveMembersLogIsFull(t *testing.T) {
	inGroup(t, func(r *rig) {
		name, m := r.active()
		s := r.connect(m)
		fill, in := s.Begin(), r.producer(s, "IN")
		for range 400 {
			r.must(fill.Put(ctx, in, text("in")))
		}
		commit := func(tx *engine.Tx) error { return await(func(done func(error)) error { tx.Commit(done); return nil }) }
		r.must(commit(fill))
		tx := s.Begin()
		r.must(tx.Put(ctx, r.producer(s, "OUT"), text("accepted")))

		r.disks[name].SetHook(func(op simdisk.Op) error {
			if op.Kind == simdisk.OpWrite && strings.HasPrefix(op.Path, dataDir) {
				return simdisk.ErrIO
			}
			return nil
		})
		c, err := s.OpenConsumer(ctx, "IN", engine.ConsumerOptions{})
		for err == nil {
			d, _, failure := c.Next()
			r.must(failure)
			err = await(func(done func(error)) error { s.Ack([]*engine.Delivery{d}, done); return nil })
		}
		r.wantError(err, "is full", "checkpoints are failing")
		r.must(commit(tx))
		r.disks[name].SetHook(nil)
		r.expectOn(r.replicas()[0], "OUT", "accepted")
	})
}
