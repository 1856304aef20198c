package metrics

import (
	dto "github.com/prometheus/client_model/go"

	"github.com/keelq/keelq/internal/base/stats"
)

// table holds the metrics of one kind of subject, such as a queue.
type table[S any] struct{ metrics []metric[S] }

type metric[S any] struct {
	name, help string
	kind       dto.MetricType
	// read returns nil where the subject has no such figure.
	read func(*S) *dto.Metric
}

// optional adds a gauge that some subjects lack.
func (t *table[S]) optional(name, help string, value func(*S) (float64, bool)) {
	t.metrics = append(t.metrics, metric[S]{name, help, dto.MetricType_GAUGE, func(s *S) *dto.Metric {
		if v, ok := value(s); ok {
			return &dto.Metric{Gauge: &dto.Gauge{Value: new(v)}}
		}
		return nil
	}})
}

func (t *table[S]) gauge(name, help string, value func(*S) float64) {
	t.optional(name, help, func(s *S) (float64, bool) { return value(s), true })
}

func (t *table[S]) counter(name, help string, value func(*S) uint64) {
	t.metrics = append(t.metrics, metric[S]{name, help, dto.MetricType_COUNTER, func(s *S) *dto.Metric {
		return &dto.Metric{Counter: &dto.Counter{Value: new(float64(value(s)))}}
	}})
}

// rareCounter has no series while it is 0, as it stays for most subjects.
func (t *table[S]) rareCounter(name, help string, value func(*S) uint64) {
	t.metrics = append(t.metrics, metric[S]{name, help, dto.MetricType_COUNTER, func(s *S) *dto.Metric {
		if n := value(s); n > 0 {
			return &dto.Metric{Counter: &dto.Counter{Value: new(float64(n))}}
		}
		return nil
	}})
}

// histogram takes bounds that are ends of the distribution's own buckets.
func (t *table[S]) histogram(name, help string, bounds []float64, value func(*S) (stats.Distribution, bool)) {
	t.metrics = append(t.metrics, metric[S]{name, help, dto.MetricType_HISTOGRAM, func(s *S) *dto.Metric {
		d, ok := value(s)
		if !ok {
			return nil
		}
		h := &dto.Histogram{SampleCount: new(d.Count), SampleSum: new(d.Sum), Bucket: make([]*dto.Bucket, len(bounds))}
		for i := range bounds {
			h.Bucket[i] = &dto.Bucket{UpperBound: &bounds[i], CumulativeCount: new(d.Count - d.Above(bounds[i]))}
		}
		return &dto.Metric{Histogram: h}
	}})
}

// gather reads every metric of every subject. A subject's series share its labels.
func (t *table[S]) gather(subjects []S, labelsOf func(*S) []*dto.LabelPair) (families []*dto.MetricFamily) {
	labels := make([][]*dto.LabelPair, len(subjects))
	for i := range subjects {
		labels[i] = labelsOf(&subjects[i])
	}
	for _, m := range t.metrics {
		family := &dto.MetricFamily{Name: new(m.name), Help: new(m.help), Type: new(m.kind), Metric: make([]*dto.Metric, 0, len(subjects))}
		for i := range subjects {
			if series := m.read(&subjects[i]); series != nil {
				series.Label, family.Metric = labels[i], append(family.Metric, series)
			}
		}
		if len(family.Metric) > 0 {
			families = append(families, family)
		}
	}
	return families
}

func label(name, value string) *dto.LabelPair { return &dto.LabelPair{Name: &name, Value: &value} }
