package capacity

import (
	"math/rand/v2"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/testkit"
)

func cpuTime(tb testing.TB) time.Duration {
	var usage syscall.Rusage
	testkit.Check(tb, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func liveHeap() int64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// BenchmarkDeadlines has two million small messages whose times are in random order,
// which is the worst for finding them. Half are due within ten seconds of each
// other, and half in a day.
func BenchmarkDeadlines(b *testing.B) {
	const depth, spread = 2 * million, 10 * time.Second
	for _, kind := range []struct {
		name string
		set  func(m *message.Message, at int64)
		done func(engine.QueueStatus) int64
	}{
		{"Delayed", func(m *message.Message, at int64) { m.DeliverAt = at }, func(s engine.QueueStatus) int64 { return s.Available }},
		{"Expiring", func(m *message.Message, at int64) { m.Expiry = at }, func(s engine.QueueStatus) int64 { return depth - s.Depth }},
	} {
		b.Run(kind.name, func(b *testing.B) {
			e, random := openInProcess(b, b.TempDir()), rand.New(rand.NewPCG(1, 2))
			began, cpu := time.Now(), cpuTime(b)
			first := began.Add(8 * time.Second)
			e.Fill("Q", depth, func(i int) *message.Message {
				m := newMessage(payload[:100], "")
				kind.set(m, first.Add(time.Duration(i%2)*24*time.Hour+time.Duration(random.Int64N(int64(spread)))).UnixMilli())
				return m
			})
			putCost, last := (cpuTime(b)-cpu)/depth, latest(time.Now(), first.Add(spread))
			b.ReportMetric(ratio(liveHeap(), mib), "heap-MiB")
			left := max(depth/2-kind.done(e.Queue("Q")), 1)
			cpu = cpuTime(b)
			waitFor(b, "the deadlines", func() bool { return kind.done(e.Queue("Q")) >= depth/2 })
			b.ReportMetric(milliseconds(time.Since(last)), "ms-late")
			b.ReportMetric(ratio((cpuTime(b)-cpu)/time.Duration(left), putCost), "CPU/put")
		})
	}
}

func latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
