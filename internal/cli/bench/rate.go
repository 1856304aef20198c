package bench

import (
	"math"
	"sync/atomic"
	"time"
)

// Rate says how often something was done, and how long it took. Its JSON is public.
type Rate struct {
	Count       uint64  `json:"count"`
	Seconds     float64 `json:"seconds"`
	PerSecond   float64 `json:"perSecond"`
	P50Seconds  float64 `json:"p50Seconds"`
	P99Seconds  float64 `json:"p99Seconds"`
	P999Seconds float64 `json:"p999Seconds"`
}

// bucketsPerE makes each bucket 1% wider than the last. The queue manager's own
// histograms, at 25%, are too coarse to compare two runs.
const bucketsPerE = 100

// latencies is a histogram that any goroutine may add to. No Duration reaches e^44 ns.
type latencies [44 * bucketsPerE]atomic.Uint64

func (l *latencies) add(d time.Duration) {
	l[int(math.Log(float64(max(d, 1)))*bucketsPerE)].Add(1)
}

func (l *latencies) rate(elapsed time.Duration) Rate {
	r := Rate{Seconds: max(elapsed, 1).Seconds()}
	counts := make([]uint64, len(l))
	for i := range l {
		counts[i] = l[i].Load()
		r.Count += counts[i]
	}
	quantile := func(q float64) float64 {
		var below uint64
		for i, n := range counts {
			if below += n; n > 0 && float64(below) >= q*float64(r.Count) {
				return math.Ceil(math.Exp(float64(i+1)/bucketsPerE)) / float64(time.Second)
			}
		}
		return 0
	}
	r.PerSecond = float64(r.Count) / r.Seconds
	r.P50Seconds, r.P99Seconds, r.P999Seconds = quantile(0.5), quantile(0.99), quantile(0.999)
	return r
}
