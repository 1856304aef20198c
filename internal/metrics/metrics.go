// Package metrics serves a queue manager's statistics to Prometheus. The engine
// knows nothing of it: each scrape copies the figures out, and works on the copy.
package metrics

import (
	"context"
	"net/http"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/keelq/keelq/internal/qmgr"
	"github.com/keelq/keelq/internal/stats"
)

// maxScrapes bounds those under way, since each has a copy of every series. More get 503.
const maxScrapes = 4

// Handler serves the metrics of m and of the process.
func Handler(m *qmgr.Manager, version string) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(
		&collector{m: m, version: version, ages: newAges(m)},
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
	)
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapes, ErrorHandling: promhttp.ContinueOnError})
}

// metric is a row of a table: one name, read from a subject S.
type metric[S any] struct {
	name string
	desc *prometheus.Desc
	// read returns nil where the subject has no such figure.
	read func(s *S, labels []string) prometheus.Metric
}

// table holds the metrics of one kind of subject.
type table[S any] struct {
	labels  []string
	metrics []metric[S]
}

func (t *table[S]) describe(name, help string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, t.labels, nil)
}

// optional adds a figure that some subjects lack.
func (t *table[S]) optional(kind prometheus.ValueType, name, help string, value func(*S) (float64, bool)) {
	desc := t.describe(name, help)
	t.metrics = append(t.metrics, metric[S]{name, desc, func(s *S, labels []string) prometheus.Metric {
		if v, ok := value(s); ok {
			return prometheus.MustNewConstMetric(desc, kind, v, labels...)
		}
		return nil
	}})
}

func (t *table[S]) gauge(name, help string, value func(*S) float64) {
	t.optional(prometheus.GaugeValue, name, help, func(s *S) (float64, bool) { return value(s), true })
}

func (t *table[S]) counter(name, help string, value func(*S) uint64) {
	t.optional(prometheus.CounterValue, name, help, func(s *S) (float64, bool) { return float64(value(s)), true })
}

// histogram takes bounds that are ends of the distribution's own buckets.
func (t *table[S]) histogram(name, help string, bounds []float64, value func(*S) (stats.Distribution, bool)) {
	desc := t.describe(name, help)
	t.metrics = append(t.metrics, metric[S]{name, desc, func(s *S, labels []string) prometheus.Metric {
		d, ok := value(s)
		if !ok {
			return nil
		}
		buckets := make(map[float64]uint64, len(bounds))
		for _, bound := range bounds {
			buckets[bound] = d.Count - d.Above(bound)
		}
		return prometheus.MustNewConstHistogram(desc, d.Count, d.Sum, buckets, labels...)
	}})
}

func (t *table[S]) collect(to chan<- prometheus.Metric, s *S, labels ...string) {
	for _, m := range t.metrics {
		if sample := m.read(s, labels); sample != nil {
			to <- sample
		}
	}
}

var info = prometheus.NewDesc("keelq_info", "Always 1; its labels have the version and the type of log.", []string{"qmgr", "version", "log_type"}, nil)

type collector struct {
	m       *qmgr.Manager
	version string
	ages    *ages
}

// Describe sends nothing, which spares every series of a scrape a check against
// the descriptions.
func (*collector) Describe(chan<- *prometheus.Desc) {}

func (c *collector) Collect(to chan<- prometheus.Metric) {
	m := c.m
	m.LookAtDisks(context.Background())
	s := &qmgrSample{Report: m.Statistics(), status: m.Status(), log: m.LogStatus(), vitals: m.Vitals()}
	to <- prometheus.MustNewConstMetric(info, prometheus.GaugeValue, 1, m.Name(), c.version, s.log.Type)
	qmgrMetrics.collect(to, s, m.Name())

	// Temporary queues have a new name each time, and so would be series without end.
	queues := slices.DeleteFunc(m.SampleQueues(), func(q qmgr.QueueSample) bool { return qmgr.IsTemporary(q.Def) })
	oldest := c.ages.of(queues)
	sample := queueSample{now: time.Now()}
	for i := range queues {
		sample.QueueSample, sample.oldest = &queues[i], oldest[i]
		tableOf(sample.Def).collect(to, &sample, m.Name(), sample.Def.Name)
	}
}
