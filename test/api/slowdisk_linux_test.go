package api

import (
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"github.com/keelq/keelq/internal/base/blocking"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

// meanTime is a mean that any goroutine may add to.
type meanTime struct{ total, count atomic.Int64 }

func (m *meanTime) addSince(start time.Time) {
	m.total.Add(int64(time.Since(start)))
	m.count.Add(1)
}

func (m *meanTime) seconds() float64 {
	return time.Duration(m.total.Load()).Seconds() / float64(m.count.Load())
}

// blockThread waits as a slow sync does. time.Sleep would be up to 1 ms late.
func blockThread(d time.Duration) {
	left := syscall.NsecToTimespec(int64(d))
	for errors.Is(blocking.Call(syscall.SYS_NANOSLEEP, uintptr(unsafe.Pointer(&left)), uintptr(unsafe.Pointer(&left))), syscall.EINTR) {
	}
}

// BenchmarkCommitInWriteTimes divides the mean time of a commit by that of a synced write, on a
// simulated disk where each sync takes 2 ms however many overlap. Its 64 committers put again at
// once, or pause so that they arrive at any moment of a write. Messages are small, so that the
// time is the disk's.
func BenchmarkCommitInWriteTimes(b *testing.B) {
	const committers, syncTime = 64, 2 * time.Millisecond
	for _, c := range []struct {
		name         string
		longestPause time.Duration
	}{{"AtOnce", 0}, {"RandomPauses", 4 * syncTime}} {
		b.Run(c.name, func(b *testing.B) {
			rig := enginetest.New(b, func(c *engine.Config) { c.LogFilePages = 0 })
			rig.Put("q", "makes the queue")
			var commits, syncs meanTime
			rig.Disk.SetHook(func(op simdisk.Op) error {
				if op.Kind == simdisk.OpSync || op.Kind == simdisk.OpSyncDir {
					defer syncs.addSince(time.Now())
					blockThread(syncTime)
				}
				return nil
			})
			var all sync.WaitGroup
			b.ResetTimer()
			for range committers {
				producer, err := rig.NewSession("committer").OpenProducer(b.Context(), "q")
				rig.Must(err)
				all.Go(func() {
					for range b.N {
						time.Sleep(rand.N(c.longestPause + 1).Truncate(time.Microsecond))
						m, start := enginetest.Text(string(body2KiB[:100])), time.Now()
						if err := enginetest.Send(producer, m); err != nil {
							b.Error(err)
							return
						}
						commits.addSince(start)
					}
				})
			}
			all.Wait()
			b.ReportMetric(commits.seconds()/syncs.seconds(), "write-times")
			b.ReportMetric(1000*syncs.seconds(), "ms/sync")
			b.ReportMetric(float64(commits.count.Load())/float64(syncs.count.Load()), "commits/sync")
		})
	}
}
