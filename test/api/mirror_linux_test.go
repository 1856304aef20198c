package api

import (
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

// committing is a queue manager whose log is on one simulated disk, or on two.
type committing struct {
	producers []*engine.Producer
	took      time.Duration
}

func newCommitting(b *testing.B, mirrored bool, committers int, syncTime time.Duration) *committing {
	disks := simdisk.Mounts{"/": simdisk.New(1)}
	for _, mount := range []string{"/log", "/mirror"} {
		testkit.Check(b, disks.Mount(mount, simdisk.New(1)))
	}
	rig := enginetest.New(b, func(c *engine.Config) {
		if c.FS, c.LogFilePages = disks, 0; mirrored {
			c.LogMirrorDir = "/mirror/active"
		}
	})
	rig.Put("q", "makes the queue")
	rig.Must(rig.Status().Mirror.Err())
	for _, disk := range disks {
		disk.SetHook(func(op simdisk.Op) error {
			if op.Kind == simdisk.OpSync || op.Kind == simdisk.OpSyncDir {
				blockThread(syncTime)
			}
			return nil
		})
	}
	c := new(committing)
	for range committers {
		c.producers = append(c.producers, testkit.Must(rig.NewSession("committer").OpenProducer(b.Context(), "q")))
	}
	return c
}

func (c *committing) turn(b *testing.B) {
	const commits = 50
	var all sync.WaitGroup
	began := time.Now()
	for _, producer := range c.producers {
		all.Go(func() {
			for range commits {
				if err := enginetest.Send(producer, enginetest.Text(string(body2KiB[:256]))); err != nil {
					b.Error(err)
				}
			}
		})
	}
	all.Wait()
	c.took += time.Since(began)
}

// BenchmarkMirror has a queue manager with a mirror and one without take turns at the same
// commits, on simulated disks whose syncs all take the same time. It reports how much longer
// the first takes.
func BenchmarkMirror(b *testing.B) {
	for _, syncTime := range []time.Duration{500 * time.Microsecond, 2 * time.Millisecond} {
		for _, committers := range []int{1, 64} {
			b.Run(fmt.Sprintf("sync=%v/committers=%d", syncTime, committers), func(b *testing.B) {
				single, mirrored := newCommitting(b, false, committers, syncTime), newCommitting(b, true, committers, syncTime)
				for b.Loop() {
					single.turn(b)
					mirrored.turn(b)
				}
				b.ReportMetric(100*(mirrored.took.Seconds()/single.took.Seconds()-1), "%-longer")
			})
		}
	}
}
