package metrics

import (
	dto "github.com/prometheus/client_model/go"

	"github.com/keelq/keelq/internal/base/stats"
)

// table holds the metrics of one kind of subject, such as a queue.
type table[S any] []metric[S]

type metric[S any] struct {
	name, help string
	kind       dto.MetricType
	// read returns nil where the subject has no such figure.
	read func(*S) *dto.Metric
}

func gauge[S any, N int | int64 | uint64 | float64](name, help string, value func(*S) N) metric[S] {
	return metric[S]{name, help, dto.MetricType_GAUGE, func(s *S) *dto.Metric {
		return &dto.Metric{Gauge: &dto.Gauge{Value: new(float64(value(s)))}}
	}}
}

// flag is a gauge of 1 or 0.
func flag[S any](name, help string, set func(*S) bool) metric[S] {
	return gauge(name, help, func(s *S) int {
		if set(s) {
			return 1
		}
		return 0
	})
}

func counter[S any](name, help string, value func(*S) uint64) metric[S] {
	return metric[S]{name, help, dto.MetricType_COUNTER, func(s *S) *dto.Metric {
		return &dto.Metric{Counter: &dto.Counter{Value: new(float64(value(s)))}}
	}}
}

// histogram takes bounds that are ends of the distribution's own buckets.
func histogram[S any](name, help string, bounds []float64, value func(*S) stats.Distribution) metric[S] {
	return metric[S]{name, help, dto.MetricType_HISTOGRAM, func(s *S) *dto.Metric {
		d := value(s)
		h := &dto.Histogram{SampleCount: new(d.Count), SampleSum: new(d.Sum), Bucket: make([]*dto.Bucket, len(bounds))}
		for i := range bounds {
			h.Bucket[i] = &dto.Bucket{UpperBound: &bounds[i], CumulativeCount: new(d.Count - d.Above(bounds[i]))}
		}
		return &dto.Metric{Histogram: h}
	}}
}

// when leaves the metric out for the subjects that lack it.
func (m metric[S]) when(has func(*S) bool) metric[S] {
	return metric[S]{m.name, m.help, m.kind, func(s *S) *dto.Metric {
		if !has(s) {
			return nil
		}
		return m.read(s)
	}}
}

type labels = []*dto.LabelPair

// gather reads every metric of every subject. A subject's series share its labels.
func (t table[S]) gather(subjects []S, labelsOf func(*S) labels) (families []*dto.MetricFamily) {
	shared := make([]labels, len(subjects))
	for i := range subjects {
		shared[i] = labelsOf(&subjects[i])
	}
	for _, m := range t {
		family := &dto.MetricFamily{Name: new(m.name), Help: new(m.help), Type: new(m.kind), Metric: make([]*dto.Metric, 0, len(subjects))}
		for i := range subjects {
			if series := m.read(&subjects[i]); series != nil {
				series.Label, family.Metric = shared[i], append(family.Metric, series)
			}
		}
		if len(family.Metric) > 0 {
			families = append(families, family)
		}
	}
	return families
}

func label(name, value string) *dto.LabelPair { return &dto.LabelPair{Name: &name, Value: &value} }
