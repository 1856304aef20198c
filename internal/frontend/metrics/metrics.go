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
	"github.com/keelq/keelq/internal/model/roster"
)

// maxScrapes bounds those under way, since each has a copy of every series. More get 503.
const maxScrapes = 4

// Scraper serves the metrics of a queue manager and of the process.
type Scraper struct {
	m        *engine.Manager
	process  prometheus.Gatherer
	ages     *ages
	underWay chan struct{} // a semaphore
}

// NewScraper returns the one that all scrapes of m should share.
func NewScraper(m *engine.Manager, version string) *Scraper {
	process := prometheus.NewRegistry()
	info := prometheus.NewGauge(prometheus.GaugeOpts{
		Name: "keelq_info", Help: "Always 1; its labels have the version and the type of log.",
		ConstLabels: prometheus.Labels{"qmgr": m.Name(), "version": version, "log_type": m.LogStatus().Type},
	})
	info.Set(1)
	process.MustRegister(info, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return &Scraper{m, process, newAges(m), make(chan struct{}, maxScrapes)}
}

// Serve answers a scrape, with the queues and subscriptions that sees accepts.
func (s *Scraper) Serve(w http.ResponseWriter, r *http.Request, sees func(*object.Def) bool) {
	select {
	case s.underWay <- struct{}{}:
		defer func() { <-s.underWay }()
		promhttp.HandlerFor(&gatherer{s, sees}, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError}).ServeHTTP(w, r)
	default:
		w.Header().Set("Retry-After", "1")
		http.Error(w, fmt.Sprintf("%d scrapes are under way, which is the limit; try again", maxScrapes), http.StatusServiceUnavailable)
	}
}

// gatherer is not a Collector in the registry, which would copy, hash and sort the
// labels of each of the series of 10,000 queues.
type gatherer struct {
	*Scraper
	sees func(*object.Def) bool
}

func (g *gatherer) Gather() ([]*dto.MetricFamily, error) {
	m := g.m
	m.LookAtDisks(context.Background())
	whole := qmgrSample{Report: m.Statistics(), status: m.Status(), log: m.LogStatus(), vitals: m.Vitals()}
	families, err := g.process.Gather()
	if group := m.Group(); group != nil {
		whole.follows = group.Role != roster.Active
		if whole.follows && !group.Self().DiskFull {
			whole.status.PutsRefused = nil // the active member tells of the others' disks
		}
		families = append(families, gatherGroup(m.Name(), group)...)
	}
	// Only the active member tells of queues, so that sums and alerts count each once.
	var queues, subscriptions []queueSample
	if !whole.follows {
		queues, subscriptions = g.sampleQueues()
	}

	name := label("qmgr", m.Name())
	named := func(key string) func(*queueSample) []*dto.LabelPair {
		return func(q *queueSample) []*dto.LabelPair { return []*dto.LabelPair{name, label(key, q.Def.Name)} }
	}
	families = slices.Concat(families,
		qmgrMetrics.gather([]qmgrSample{whole}, func(*qmgrSample) []*dto.LabelPair { return []*dto.LabelPair{name} }),
		queueMetrics.gather(queues, named("queue")), subscriptionMetrics.gather(subscriptions, named("subscription")))
	slices.SortFunc(families, func(a, b *dto.MetricFamily) int { return cmp.Compare(a.GetName(), b.GetName()) })
	return families, err
}

// sampleQueues gives them by name. It leaves out temporary ones, which have a new
// name each time and so would be series without end.
func (g *gatherer) sampleQueues() (queues, subscriptions []queueSample) {
	samples := slices.DeleteFunc(g.m.SampleQueues(), func(q engine.QueueSample) bool { return engine.IsTemporary(q.Def) })
	// All are given, or the ages that one user does not see would be forgotten for the others.
	oldest, now := g.ages.of(samples), time.Now()
	for i := range samples {
		if !g.sees(samples[i].Def) {
			continue
		}
		if s := (queueSample{&samples[i], now, oldest[i]}); s.Def.Kind == object.Sub {
			subscriptions = append(subscriptions, s)
		} else {
			queues = append(queues, s)
		}
	}
	return byName(queues), byName(subscriptions)
}

// byName keeps one of each name: a queue that is deleted and defined again during
// the walk can be met twice, and Prometheus refuses a series that is repeated.
func byName(samples []queueSample) []queueSample {
	slices.SortFunc(samples, func(a, b queueSample) int {
		return cmp.Or(cmp.Compare(a.Def.Name, b.Def.Name), cmp.Compare(b.Def.ID, a.Def.ID))
	})
	return slices.CompactFunc(samples, func(a, b queueSample) bool { return a.Def.Name == b.Def.Name })
}
