package stats

// Means are the two averages of IBM MQ's indicators, such as QTIME: of the last few samples, and of more.
type Means struct {
	count       int
	short, long float64
}

// The number of samples that each average mostly consists of.
const shortSample, longSample = 4, 64

// Add keeps a plain mean until a sample is full, so that the first weighs no more than others.
func (m *Means) Add(sample float64) {
	m.count = min(m.count+1, longSample)
	m.short += (sample - m.short) / float64(min(m.count, shortSample))
	m.long += (sample - m.long) / float64(m.count)
}

// Known reports whether there has been a sample.
func (m *Means) Known() bool { return m.count > 0 }

func (m *Means) Short() float64 { return m.short }
func (m *Means) Long() float64  { return m.long }
