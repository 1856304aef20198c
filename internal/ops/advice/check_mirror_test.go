package advice

import (
	"testing"
	"time"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/testkit"
)

func TestALostCopyOfTheLogIsFoundUntilItIsRebuilt(t *testing.T) {
	trial(t, func(c *engine.Config) { c.LogMirrorDir = "/mirror/active" }, func(r *rig) {
		r.healthy()
		testkit.Intercept(r.Disk, simdisk.OpWrite, "/mirror", func() error { return simdisk.ErrIO })
		r.put("Q", 1, 10)
		time.Sleep(10 * time.Second)
		if r.finds("log-mirror", Critical); !r.warned("KLQ0600E") || !r.warned("KLQ0601E") {
			t.Error("the error log does not say so")
		}
		testkit.SlowSyncs(r.Disk, "/mirror/active/S", 4*time.Second)
		time.Sleep(3 * time.Second)
		r.finds("log-mirror", Warning)
		r.Disk.SetHook(nil)
		time.Sleep(10 * time.Second)
		r.healthy()
	})
}
