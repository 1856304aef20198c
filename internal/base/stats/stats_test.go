package stats

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

func TestEveryValueLiesInItsBucket(t *testing.T) {
	for shift := range 63 {
		for _, v := range []int64{1<<shift + 1, 1 << shift, max(int64(1)<<shift-1, 1), 1<<shift + 1<<shift/3, math.MaxInt64 >> shift} {
			var h Histogram
			h.Add(v)
			i := slices.Index(h.counts[:], 1)
			if uint64(v) > upperBound(i) || i > 0 && uint64(v) <= upperBound(i-1) {
				t.Errorf("%d is in bucket %d, which ends at %d", v, i, upperBound(i))
			}
		}
	}
	for size, want := range map[uint32]float64{0: 64, 64: 64, 65: 256, 256: 256, 257: 1024, 4 << 20: 4 << 20, 100 << 20: 256 << 20} {
		var s Sizes
		if s.Add(size); s.Distribution().Buckets[0].UpTo != want {
			t.Errorf("a message of %d bytes is in %+v", size, s.Distribution().Buckets)
		}
	}
}

func TestQuantilesOfAnIntervalAreWithinAQuarter(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var h Histogram
	for range 50 {
		earlier, values := h.Distribution(), make([]float64, 200)
		for i := range values {
			values[i] = float64(1 + random.Int64N(1<<random.IntN(30)))
			h.Add(int64(values[i]))
		}
		slices.Sort(values)
		interval := h.Distribution().Since(earlier)
		for _, q := range []float64{0.5, 0.75, 1} {
			if got, exact := interval.Quantile(q), values[int(q*200)-1]; got < exact || got > exact*1.25 {
				t.Fatalf("quantile %v is %v, and exactly %v", q, got, exact)
			}
		}
	}
}

func TestPeakIsOfASlidingSecond(t *testing.T) {
	var p Peak
	for _, ms := range []time.Duration{0, 1800, 1950, 2100, 2700, 2950, 60_000} {
		p.Add(ms*time.Millisecond, 10)
	}
	if p.PerSecond() != 40 {
		t.Errorf("the peak is %d", p.PerSecond())
	}
}

func TestRecentForgets(t *testing.T) {
	var r Recent[int]
	for _, step := range []struct{ minute, add, want int }{{1, 1, 1}, {6, 2, 3}, {9, 0, 3}, {11, 0, 2}, {12, 4, 6}, {60, 0, 0}} {
		now, before := r.At(time.Duration(step.minute) * time.Minute)
		if *now += step.add; *now-*before != step.want {
			t.Errorf("minute %d has %d, want %d", step.minute, *now-*before, step.want)
		}
	}
}

func TestTrendFollowsAFallOnlyWhileItLasts(t *testing.T) {
	var trend Trend
	for second := range int64(1100) {
		trend.Add(time.Duration(second)*time.Second, -7*min(second, 1000))
		want := 0.0
		if second >= 60 && second <= 1000 {
			want = 7
		}
		if got := trend.Fall(); got != want && (second <= 1000 || second > 1040) {
			t.Fatalf("at %d s the fall is %v, want %v", second, got, want)
		}
	}
}
