package replica

import (
	"sync/atomic"
	"testing"

	"github.com/keelq/keelq/internal/storage/checkpoint"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/testkit"
)

// A failed sync leaves in the page cache what the disk does not have, and the next
// process finds it there.

// failSync fails a host's nth sync of a file. Both functions report whether that has come.
func (r *rig) failSync(name string, n int) (failed, mend func() bool) {
	var syncs atomic.Int64
	disk := r.disks[name]
	disk.SetHook(func(op simdisk.Op) error {
		if op.Kind == simdisk.OpSync && syncs.Add(1) == int64(n) {
			return simdisk.ErrIO
		}
		return nil
	})
	failed = func() bool { return syncs.Load() >= int64(n) }
	return failed, func() bool {
		disk.SetHook(nil)
		return failed()
	}
}

func TestAFailedSyncAtEveryStepOfFounding(t *testing.T) {
	atEveryStep(t, func(r *rig, step int, _ bool) bool {
		r.fillAlone("a", "kept")
		failed, mend := r.failSync("a", step)
		r.start(r.names...)
		r.eventually("it fails or is founded", func() bool { return failed() || r.member("c").Status().Active != "" })
		_ = r.stop("a")
		reached := mend()
		r.start("a")
		r.expectOn("b", "Q", "kept")
		return reached
	})
}

func TestAFailedSyncAtEveryStepOfDissolving(t *testing.T) {
	atEveryStep(t, func(r *rig, step int, _ bool) bool {
		r.start(r.names...)
		r.put("Q", "kept")
		r.level()
		r.crash(r.names...)
		cfg := r.config("a")
		_, mend := r.failSync("a", step)
		err := Dissolve(ctx, cfg)
		reached := mend()
		if err != nil {
			err = Dissolve(ctx, cfg) // has nothing to do if one copy of the manifest was written
		}
		stored, loadErr := checkpoint.Inspect(r.disks["a"].PowerCut(), cfg.DataDir, func(string, error) {})
		if testkit.Check(r, loadErr); stored.Cut.Members != nil {
			r.Fatalf("it is still a member, and dissolving it again gave: %v", err)
		}
		return reached
	})
}
