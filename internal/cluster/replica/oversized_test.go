package replica

import (
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

// largestAllocationIn goes by the heap profile, which does not miss one of several MiB.
func largestAllocationIn(function string) (largest int64) {
	runtime.GC()
	n, _ := runtime.MemProfile(nil, true)
	records := make([]runtime.MemProfileRecord, 2*n)
	n, _ = runtime.MemProfile(records, true)
	for _, record := range records[:n] {
		for frames, more := runtime.CallersFrames(record.Stack()), true; more && record.AllocObjects > 0; {
			var frame runtime.Frame
			if frame, more = frames.Next(); strings.HasSuffix(frame.Function, ".port.Send") {
				break // the rig's network copies
			} else if strings.HasSuffix(frame.Function, function) {
				largest = max(largest, record.AllocBytes/record.AllocObjects)
			}
		}
	}
	return largest
}

func TestTheLoopNeitherCopiesNorReadsAnOversizedEntry(t *testing.T) {
	const size = maxInflightBytes + maxInflightBytes/8
	scenario(t, func(r *rig) {
		r.tune = func(_ string, cfg *Config) { cfg.QMgr.LogFilePages = size / 2 / vfs.PageSize }
		r.start(r.names...)
		r.expectOn("a", "Q")
		_, m := r.active()
		a := enginetest.Attach(r.T, m)
		a.Define(object.QMgr, "", "MAXMSGL=104857600")
		a.Define(object.QLocal, "Q", "MAXMSGL=104857600")
		term, snapshots := r.member("a").Status().Term, r.said("c", "KLQ0512I")
		r.isolate("c", true)
		bodies := []string{"before", strings.Repeat("0123456789", size/10), "after"}
		r.put("Q", bodies...)

		// The entry has left a's memory, and c needs it.
		slow := make(chan struct{})
		r.disks["a"].SetHook(func(op simdisk.Op) error {
			if op.Kind == simdisk.OpRead && strings.HasPrefix(op.Path, logDir) && op.Length > maxMessageBytes {
				<-slow
			}
			return nil
		})
		r.isolate("c", false)
		time.Sleep(5 * DefaultElectionTimeout)
		close(slow)
		if r.level(); r.member("a").Status().Term != term || r.said("c", "KLQ0512I") > snapshots {
			r.Error("there was a takeover, or c needed a snapshot")
		}
		r.expectOn("b", "Q", bodies...)
	})
	if largest := largestAllocationIn(".(*node).loop"); largest > maxInflightBytes {
		t.Errorf("the loop has allocated %d bytes at once", largest)
	}
}
