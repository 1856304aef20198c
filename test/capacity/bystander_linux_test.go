package capacity

import (
	"maps"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/keelq/keelq/internal/base/chans"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

const (
	sizeFactor     = 10
	maxGrowth      = 12
	maxGrowthAmong = 3 // caches feel the other things, even if the work does not
	maxWait        = 250 * time.Millisecond
	leastCost      = 2 * time.Millisecond // less than this is mostly the bystander's own
	maxAttempts    = 3
)

// A scene loads a queue manager to size n, and measures heavy operations on it.
type scene struct {
	name string
	size int
	play func(s *stage, n int)
}

// BenchmarkBystander plays each scene at its size and at ten times that, while another client
// puts to a queue of its own. It fails if an operation's CPU time grows more than twelve
// times, or if one of those puts takes over 250 ms.
//
// A disk or a neighbour can spoil any one attempt, and a fault spoils them all. So a scene
// that fails is played again, and each figure is the best of its attempts.
func BenchmarkBystander(b *testing.B) {
	for _, sc := range slices.Concat(puttingScenes, gettingScenes, checkpointScenes, undoScenes) {
		b.Run(sc.name, func(b *testing.B) {
			best, attempts := map[string]verdict{}, 0
			for ; attempts == 0 || attempts < maxAttempts && slices.ContainsFunc(slices.Collect(maps.Values(best)), verdict.fails); attempts++ {
				small, large := sc.perform(b, sc.size), sc.perform(b, sc.size*sizeFactor)
				for operation := range large {
					v := judge(small[operation], large[operation])
					if earlier, ok := best[operation]; ok {
						v.growth, v.cost, v.wait = min(v.growth, earlier.growth), min(v.cost, earlier.cost), min(v.wait, earlier.wait)
					}
					best[operation] = v
				}
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(attempts), "attempts")
			for _, operation := range slices.Sorted(maps.Keys(best)) {
				v := best[operation]
				b.ReportMetric(v.growth, operation+"-growth")
				b.ReportMetric(milliseconds(v.cost), operation+"-CPU-ms")
				b.ReportMetric(milliseconds(v.wait), operation+"-wait-ms")
				if v.fails() {
					b.Errorf("%s: the cost grew %.1f times, to %v, and the bystander waited %v; the limits are %v and %v", operation, v.growth, v.cost, v.wait, v.limit, maxWait)
				}
			}
		})
	}
}

// samples has one entry in each list for every time that an operation was measured.
type samples struct {
	costs, waits []time.Duration
	limit        float64 // of the growth
}

type verdict struct {
	growth, limit float64
	cost, wait    time.Duration // the cost is that at the larger size
}

func judge(small, large samples) verdict {
	cost := slices.Min(large.costs)
	return verdict{ratio(cost, max(slices.Min(small.costs), leastCost)), large.limit, cost, slices.Max(slices.Concat(small.waits, large.waits))}
}

func (v verdict) fails() bool { return v.growth > v.limit || v.wait > maxWait }

// stage is a queue manager with its bystander.
type stage struct {
	*inProcess
	bystander *engine.Producer
	measured  map[string]samples
}

func (sc scene) perform(b *testing.B, n int) map[string]samples {
	s := &stage{inProcess: openInProcess(b, b.TempDir()), measured: map[string]samples{}}
	var err error
	s.bystander, err = s.NewSession("bystander").OpenProducer(b.Context(), "BYSTANDER")
	s.Must(err)
	sc.play(s, n)
	s.Must(s.Close(engine.NoWait))
	s.Must(os.RemoveAll(s.dir))
	s.Manager, s.Session = nil, nil // or the cleanups keep it on the heap, which makes later collections dearer
	return s.measured
}

// measure does an operation beside the bystander. If a scene measures one several times, its
// cost is the least. The cost is the whole process's CPU time, so background work counts,
// and waiting for the disk does not.
func (s *stage) measure(operation string, do func()) { s.measureUpTo(maxGrowth, operation, do) }

// measureAmong is for work that is the same at both sizes, among n things that it should not
// look at. A scan of those would grow ten times, and so pass measure.
func (s *stage) measureAmong(operation string, do func()) {
	s.measureUpTo(maxGrowthAmong, operation, do)
}

func (s *stage) measureUpTo(limit float64, operation string, do func()) {
	defer levelField()()
	done, longest := make(chan struct{}), make(chan time.Duration, 1)
	go func() { longest <- s.standBy(done) }()
	before := cpuTime(s.TB)
	func() {
		defer close(done)
		do()
	}()
	cost, m := cpuTime(s.TB)-before, s.measured[operation]
	s.measured[operation] = samples{append(m.costs, cost), append(m.waits, <-longest), limit}
}

var cacheFiller = sync.OnceValue(func() []byte { return make([]byte, 128*mib) })

// levelField takes away what only the larger size would pay for, and would outweigh the work
// itself: a garbage collection, the first touch of fresh memory, and data that is not in the
// processor's caches.
func levelField() (restore func()) {
	percent, limit := debug.SetGCPercent(-1), debug.SetMemoryLimit(2<<30)
	runtime.GC()
	touch(make([]byte, 256*mib), os.Getpagesize())
	runtime.GC()
	touch(cacheFiller(), 64)
	return func() {
		debug.SetGCPercent(percent)
		debug.SetMemoryLimit(limit)
	}
}

func touch(memory []byte, stride int) {
	for i := 0; i < len(memory); i += stride {
		memory[i]++
	}
}

// standBy rests between its puts, so that they add little to the cost.
func (s *stage) standBy(done <-chan struct{}) (longest time.Duration) {
	for {
		began := time.Now()
		if err := enginetest.Send(s.bystander, smallMessage(0)); err != nil {
			s.Errorf("the bystander's put failed: %v", err)
			return longest
		}
		longest = max(longest, time.Since(began))
		if time.Sleep(10 * time.Millisecond); chans.Closed(done) {
			return longest
		}
	}
}
