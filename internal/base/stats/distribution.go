package stats

// Distribution is a histogram as it is shown and sent. Its JSON is public.
type Distribution struct {
	Count uint64  `json:"count"`
	Sum   float64 `json:"sum"`
	Max   float64 `json:"max"`
	// Buckets ascend, and leave out the empty ones.
	Buckets []Bucket `json:"buckets"`
}

// Bucket counts the values v with Above < v <= UpTo. The lowest also has zero.
type Bucket struct {
	Above float64 `json:"gt"`
	UpTo  float64 `json:"le"`
	Count uint64  `json:"count"`
}

// Since returns what was counted after earlier, a reading of the same histogram.
// Its Max is exact only to the bucket.
func (d Distribution) Since(earlier Distribution) Distribution {
	out := Distribution{Count: d.Count - earlier.Count, Sum: d.Sum - earlier.Sum, Buckets: []Bucket{}}
	old := earlier.Buckets
	for _, b := range d.Buckets {
		if len(old) > 0 && old[0].UpTo == b.UpTo {
			b.Count, old = b.Count-old[0].Count, old[1:]
		}
		if b.Count > 0 {
			out.Buckets, out.Max = append(out.Buckets, b), min(b.UpTo, d.Max)
		}
	}
	return out
}

// Mean is 0 if nothing has been counted.
func (d Distribution) Mean() float64 { return d.Sum / float64(max(d.Count, 1)) }

// Quantile returns a value that the share q of all do not exceed: the end of their
// bucket, so that a count or a size that sits on a bound comes out exact.
func (d Distribution) Quantile(q float64) float64 {
	var seen uint64
	for _, b := range d.Buckets {
		if seen += b.Count; float64(seen) >= q*float64(d.Count) {
			return min(b.UpTo, d.Max)
		}
	}
	return 0
}

// Above counts the values that are surely over limit: all of them, if limit is
// the end of a bucket.
func (d Distribution) Above(limit float64) (n uint64) {
	for _, b := range d.Buckets {
		if b.Above >= limit {
			n += b.Count
		}
	}
	return n
}
