// Package stats counts and summarizes measurements. Recording one takes no lock,
// clock or allocation: the owner guards a value with the lock that it already holds.
package stats

import (
	"math/bits"
	"time"
)

// Histogram counts whole numbers in buckets: one for each number up to 8, then
// four for each doubling. So a percentile is off by a quarter at most.
type Histogram struct {
	counts   [248]uint64
	sum, max uint64
}

// Add counts v. Negative numbers count as 0.
func (h *Histogram) Add(v int64) {
	v = max(v, 0)
	below := uint64(max(v, 1) - 1)
	shift := max(bits.Len64(below)-3, 0)
	h.counts[4*shift+int(below>>shift)]++
	h.sum += uint64(v)
	h.max = max(h.max, uint64(v))
}

func upperBound(bucket int) uint64 {
	if bucket < 8 {
		return uint64(bucket + 1)
	}
	return uint64(bucket%4+5) << (bucket/4 - 1)
}

// Distribution describes what has been counted.
func (h *Histogram) Distribution() Distribution {
	return describe(h.counts[:], upperBound, h.sum, h.max, 1)
}

// Times is a Histogram of durations, to the microsecond.
type Times struct{ micros Histogram }

// Add counts d.
func (t *Times) Add(d time.Duration) { t.micros.Add(d.Round(time.Microsecond).Microseconds()) }

// Distribution is in seconds.
func (t *Times) Distribution() Distribution {
	return describe(t.micros.counts[:], upperBound, t.micros.sum, t.micros.max, 1e6)
}

// Sizes counts messages by size. It is coarse, a bucket for each factor of four
// from 64 bytes, because every queue has one.
type Sizes struct {
	counts   [12]uint64 // the last ends at 256 MiB, beyond the largest message
	sum, max uint64
}

// Add counts a message of that many bytes.
func (s *Sizes) Add(size uint32) {
	bucket := (bits.Len32((max(size, 1)-1)>>6) + 1) / 2
	s.counts[min(bucket, len(s.counts)-1)]++
	s.sum += uint64(size)
	s.max = max(s.max, uint64(size))
}

// Largest is the size of the largest message.
func (s *Sizes) Largest() int64 { return int64(s.max) }

// Distribution is in bytes.
func (s *Sizes) Distribution() Distribution {
	return describe(s.counts[:], func(bucket int) uint64 { return 64 << (2 * bucket) }, s.sum, s.max, 1)
}

func describe(counts []uint64, bound func(int) uint64, sum, most uint64, perUnit float64) Distribution {
	d := Distribution{Sum: float64(sum) / perUnit, Max: float64(most) / perUnit, Buckets: []Bucket{}}
	for i, n := range counts {
		if n == 0 {
			continue
		}
		b := Bucket{UpTo: float64(bound(i)) / perUnit, Count: n}
		if i > 0 {
			b.Above = float64(bound(i-1)) / perUnit
		}
		d.Count, d.Buckets = d.Count+n, append(d.Buckets, b)
	}
	return d
}
