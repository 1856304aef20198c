package replica

import (
	"strings"
	"testing"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

func TestAnAcceptedPutCommitsWhenTheActiveMembersLogIsFull(t *testing.T) {
	inGroup(t, func(r *rig) {
		name, m := r.active()
		s := r.connect(m)
		fill, in := s.Begin(), r.producer(s, "IN")
		for range 400 {
			testkit.Check(r, fill.Put(ctx, in, enginetest.Text("in")))
		}
		commit := func(tx *engine.Tx) error { return enginetest.Commit(tx) }
		testkit.Check(r, commit(fill))
		tx := s.Begin()
		testkit.Check(r, tx.Put(ctx, r.producer(s, "OUT"), enginetest.Text("accepted")))

		r.disks[name].SetHook(func(op simdisk.Op) error {
			if op.Kind == simdisk.OpWrite && strings.HasPrefix(op.Path, dataDir) {
				return simdisk.ErrIO
			}
			return nil
		})
		c, err := s.OpenConsumer(ctx, "IN", engine.ConsumerOptions{})
		for err == nil {
			d, _, failure := c.Next()
			testkit.Check(r, failure)
			err = enginetest.Ack(s, d)
		}
		testkit.WantError(r, err, "is full", "checkpoints are failing")
		testkit.Check(r, commit(tx))
		r.disks[name].SetHook(nil)
		r.expectOn(r.replicas()[0], "OUT", "accepted")
	})
}
