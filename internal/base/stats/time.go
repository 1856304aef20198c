package stats

import "time"

// Peak finds the largest total of any second, give or take a tenth of one.
type Peak struct {
	tenths     [10]int64
	last       int64 // the tenth of the latest Add
	sum, worst int64
}

// Add counts n at a time, which runs from any fixed start and never backwards.
func (p *Peak) Add(at time.Duration, n int64) {
	const slots = int64(len(p.tenths))
	now := int64(at / (time.Second / 10))
	for t := max(p.last, now-slots) + 1; t <= now; t++ {
		p.sum -= p.tenths[t%slots]
		p.tenths[t%slots] = 0
	}
	p.last = now
	p.tenths[now%slots] += n
	p.sum += n
	p.worst = max(p.worst, p.sum)
}

// PerSecond is that largest total.
func (p *Peak) PerSecond() int64 { return p.worst }

// RecentPeriod is the least that Recent looks back. The most is twice that.
const RecentPeriod = 5 * time.Minute

// Recent holds cumulative counters and what they were a while ago, so that a
// trouble that has passed stops being reported.
type Recent[T any] struct {
	now, marked, before T
	markedAt            time.Duration
}

// At returns the counters to add to, and what they were one to two periods before.
// Time runs as for Peak.
func (r *Recent[T]) At(at time.Duration) (now, before *T) {
	switch age := at - r.markedAt; {
	case age >= 2*RecentPeriod:
		r.before, r.marked, r.markedAt = r.now, r.now, at
	case age >= RecentPeriod:
		r.before, r.marked, r.markedAt = r.marked, r.now, r.markedAt+RecentPeriod
	}
	return &r.now, &r.before
}

const (
	trendStep = 10 * time.Second
	// A fall counts once it has been watched for trendLong, and while it has gone
	// on for the last trendShort.
	trendShort, trendLong = 30 * time.Second, time.Minute
)

// Trend follows a level, such as a disk's free space, over its last sixty samples.
type Trend struct {
	samples [60]sample // a ring, about trendStep apart
	taken   int
	latest  sample
}

type sample struct {
	at    time.Duration
	level int64
}

// Add notes the level at a time, which runs as for Peak.
func (t *Trend) Add(at time.Duration, level int64) {
	kept := t.samples[max(t.taken-1, 0)%len(t.samples)]
	if t.latest != kept && at-t.latest.at >= trendStep {
		t.keep() // the last word before a silence
	}
	if t.latest = (sample{at, level}); t.taken == 0 || at-kept.at >= trendStep {
		t.keep()
	}
}

func (t *Trend) keep() {
	t.samples[t.taken%len(t.samples)] = t.latest
	t.taken++
}

// Fall is how fast the level is falling, for each second: the lesser of its rates
// over all the samples and of late. So a burst that is over counts for nothing.
func (t *Trend) Fall() float64 {
	first := max(t.taken-len(t.samples), 0)
	oldest := t.samples[first%len(t.samples)]
	if t.latest.at-oldest.at < trendLong {
		return 0
	}
	late := oldest
	for i := first; i < t.taken && t.latest.at-t.samples[i%len(t.samples)].at >= trendShort; i++ {
		late = t.samples[i%len(t.samples)]
	}
	since := func(s sample) float64 { return float64(s.level-t.latest.level) / (t.latest.at - s.at).Seconds() }
	return max(min(since(oldest), since(late)), 0)
}
