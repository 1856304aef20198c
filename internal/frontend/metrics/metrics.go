// Package metrics serves a queue manager's statistics to Prometheus. The engine
// knows nothing of it: each scrape copies the figures out, and works on the copy.
package metrics

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	dto "github.com/prometheus/client_model/go"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/ops/status"
)

// maxScrapes bounds those under way, since each has a copy of every series. More get 503.
const maxScrapes = 4

// Scraper serves the metrics of a queue manager and of the process.
type Scraper struct {
	process  prometheus.Gatherer
	ages     *status.Ages
	underWay chan struct{} // a semaphore
}

// NewScraper returns the one that all scrapes of m should share.
func NewScraper(m *engine.Manager, version string) *Scraper {
	process := prometheus.NewRegistry()
	info := prometheus.NewGauge(prometheus.GaugeOpts{
		Name: "keelq_info", Help: "Always 1; its labels have the version and the type of log.",
		ConstLabels: prometheus.Labels{"qmgr": m.Name(), "version": version, "log_type": status.Of(m).QMgr().Log.Type},
	})
	info.Set(1)
	process.MustRegister(info, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return &Scraper{process, status.NewAges(m), make(chan struct{}, maxScrapes)}
}

// Serve answers a scrape, with a view of the Scraper's queue manager.
func (s *Scraper) Serve(w http.ResponseWriter, r *http.Request, view status.View) {
	select {
	case s.underWay <- struct{}{}:
		defer func() { <-s.underWay }()
		gather := func() ([]*dto.MetricFamily, error) { return s.gather(r.Context(), view) }
		promhttp.HandlerFor(prometheus.GathererFunc(gather), promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError}).ServeHTTP(w, r)
	default:
		w.Header().Set("Retry-After", "1")
		http.Error(w, fmt.Sprintf("%d scrapes are under way, which is the limit; try again", maxScrapes), http.StatusServiceUnavailable)
	}
}

// gather is not a Collector in the registry, which would copy, hash and sort the
// labels of each of the series of 10,000 queues.
func (s *Scraper) gather(ctx context.Context, view status.View) ([]*dto.MetricFamily, error) {
	view.LookAtDisks(ctx)
	whole, name := qmgrSample{view.QMgr(), view.Statistics()}, label("qmgr", view.Name())
	families, err := s.process.Gather()
	families = append(families, qmgrMetrics.gather([]qmgrSample{whole}, func(*qmgrSample) labels { return labels{name} })...)
	if whole.Group != nil {
		families = append(families, gatherGroup(view.Name(), whole.Group)...)
	}
	// Only the active member tells of queues, so that sums and alerts count each once.
	if !whole.Follows() {
		families = append(families, s.gatherQueues(name, view.Queues())...)
	}
	slices.SortFunc(families, func(a, b *dto.MetricFamily) int { return cmp.Compare(a.GetName(), b.GetName()) })
	return families, err
}

// gatherQueues leaves out temporary ones, which have a new name each time and so would be series without end.
func (s *Scraper) gatherQueues(qmgr *dto.LabelPair, all []status.Queue) []*dto.MetricFamily {
	all = slices.DeleteFunc(all, func(q status.Queue) bool { return q.Temporary })
	// Hidden ones are polled too, or their ages would be forgotten for the other users.
	oldest, now, byKind := s.ages.Poll(all), time.Now(), map[object.Kind][]queueSample{}
	for i := range all {
		if q := &all[i]; !q.Hidden {
			byKind[q.Def.Kind] = append(byKind[q.Def.Kind], queueSample{q, now, oldest[i]})
		}
	}
	labelsOf := func(q *queueSample) labels { return labels{qmgr, label(q.Noun(), q.Name)} }
	return append(queueMetrics.gather(byKind[object.QLocal], labelsOf), subscriptionMetrics.gather(byKind[object.Sub], labelsOf)...)
}
