package metrics

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/model/roster"
	"github.com/keelq/keelq/internal/ops/status"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/storage/wal"
	"github.com/keelq/keelq/internal/testkit/grouptest"
	"github.com/keelq/keelq/internal/testkit/repo"
)

type rig struct {
	testing.TB
	m       *engine.Manager
	s       *engine.Session
	scraper *Scraper
}

func newRig(t testing.TB, c engine.Config) *rig {
	r := &rig{TB: t}
	c.Name, c.AutoCreateQueues = "QM1", true
	if c.DataDir == "" {
		c.DataDir, c.LogDir, c.LogFilePages = "/data", "/log/active", 64
	}
	var err error
	r.m, err = engine.Open(context.Background(), c)
	r.must(err)
	t.Cleanup(func() { _ = r.m.Close(context.Background()) })
	r.s, err = r.m.Connect(engine.Client{Trusted: true})
	r.must(err)
	r.scraper = NewScraper(r.m, "1.2.3")
	return r
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) put(queue string, size int) {
	r.Helper()
	p, err := r.s.OpenProducer(context.Background(), queue)
	r.must(err)
	defer p.Close()
	msg, err := message.Build(&message.Fields{Body: make([]byte, size)})
	r.must(err)
	done := make(chan error, 1)
	r.must(p.Put(context.Background(), &msg, func(err error) { done <- err }))
	r.must(<-done)
}

func (r *rig) get(queue string) {
	r.Helper()
	c, err := r.s.OpenConsumer(context.Background(), queue, engine.ConsumerOptions{})
	r.must(err)
	defer c.Close()
	d, _, err := c.Next()
	r.must(err)
	done := make(chan error, 1)
	r.s.Ack([]*engine.Delivery{d}, func(err error) { done <- err })
	r.must(<-done)
}

func (r *rig) scrape() string {
	r.Helper()
	w := httptest.NewRecorder()
	r.scraper.Serve(w, httptest.NewRequest("GET", "/metrics", nil), status.Of(r.m))
	if w.Code != http.StatusOK {
		r.Errorf("%d: %s", w.Code, w.Body)
	}
	return w.Body.String()
}

func (r *rig) shows(lines ...string) {
	r.Helper()
	page := r.scrape()
	for _, line := range lines {
		if !strings.Contains(page, "\n"+line+"\n") {
			name, _, _ := strings.Cut(line, "{")
			r.Errorf("no %s among %q", line, regexp.MustCompile("(?m)^"+name+".*").FindAllString(page, -1))
		}
	}
}

func TestAScrapeShowsTheWork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, engine.Config{FS: simdisk.New(1)})
		const odd = `a"b\c é`
		r.put(odd, 100)
		time.Sleep(5 * time.Second)
		r.put(odd, 2000)
		time.Sleep(2 * time.Second)
		const labels = `{qmgr="QM1",queue="a\"b\\c é"`
		r.shows("ibmmq_queue_depth"+labels+"} 2", "ibmmq_queue_oldest_message_age"+labels+"} 7", "ibmmq_queue_time_since_put"+labels+"} 2",
			"keelq_queue_message_bytes_bucket"+labels+`,le="64"} 0`, "keelq_queue_message_bytes_bucket"+labels+`,le="1024"} 1`, "keelq_queue_message_bytes_bucket"+labels+`,le="4096"} 2`)
		r.get(odd)
		r.put(odd, 1)
		r.shows("ibmmq_queue_oldest_message_age"+labels+"} 2", "ibmmq_queue_mqget_count"+labels+"} 1", "ibmmq_queue_qfile_max_size"+labels+"} 2.08896e+06",
			`ibmmq_qmgr_persistent_message_mqput_total{qmgr="QM1"} 3`, `keelq_commit_seconds_count{qmgr="QM1"} 4`, `ibmmq_qmgr_status{qmgr="QM1"} 2`,
			`ibmmq_qmgr_uptime{qmgr="QM1"} 7`, `keelq_info{log_type="CIRCULAR",qmgr="QM1",version="1.2.3"} 1`)
	})
}

func TestTheRegistryWouldAcceptEverySeries(t *testing.T) {
	r := newRig(t, engine.Config{FS: simdisk.New(1)})
	r.put("Q", 1)
	r.must(r.m.Define(context.Background(), object.Sub, "Q", func(*object.Def) (map[string]string, error) { return map[string]string{"TOPICSTR": "a"}, nil }))
	r.shows(`keelq_subscription_depth{qmgr="QM1",subscription="Q"} 0`)
	gather := func() ([]*dto.MetricFamily, error) { return r.scraper.gather(t.Context(), status.Of(r.m)) }
	_, err := prometheus.Gatherers{prometheus.GathererFunc(gather)}.Gather()
	r.must(err)
}

func TestAScrapeAnswersWhileTheDiskStalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := simdisk.New(1)
		r := newRig(t, engine.Config{FS: disk})
		r.put("Q", 100)
		put := time.Now()
		r.must(r.m.Checkpoint(context.Background()))
		resume := make(chan struct{})
		disk.SetHook(func(simdisk.Op) error { <-resume; return nil })
		for range 3 {
			if r.shows(`ibmmq_queue_depth{qmgr="QM1",queue="Q"} 1`); strings.Contains(r.scrape(), `oldest_message_age{qmgr="QM1",queue="Q"}`) {
				t.Error("an age was made up")
			}
		}
		close(resume)
		synctest.Wait()
		if stalled := time.Since(put); stalled > 7*time.Second {
			t.Errorf("six scrapes took %v", stalled)
		}
		r.shows(fmt.Sprint(`ibmmq_queue_oldest_message_age{qmgr="QM1",queue="Q"} `, time.Since(put).Seconds()))
	})
}

func TestScrapesUnderWayAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, engine.Config{FS: simdisk.New(1)})
		r.put("Q", 1)
		resume := make(chan struct{})
		serve := func() int {
			w := httptest.NewRecorder()
			r.scraper.Serve(w, httptest.NewRequest("GET", "/metrics", nil), status.For(r.m, func(*object.Def) bool { <-resume; return true }))
			return w.Code
		}
		for range maxScrapes {
			go serve()
		}
		synctest.Wait()
		if code := serve(); code != http.StatusServiceUnavailable {
			t.Errorf("one more got %d", code)
		}
		close(resume)
		synctest.Wait()
		r.shows(`ibmmq_queue_depth{qmgr="QM1",queue="Q"} 1`)
	})
}

func read(t *testing.T, path string) string {
	text, err := os.ReadFile(repo.Path(path))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

var metricName = regexp.MustCompile(`\b(keelq|ibmmq)_\w+`)

func TestTheDashboardAndAlertsUseMetricsThatAreServed(t *testing.T) {
	var pages string
	for _, c := range []engine.Config{{LogRetention: wal.Archive}, {MaxLogFileSize: 1 << 20}} {
		c.FS = simdisk.New(1)
		r := newRig(t, c)
		r.put("Q", 1)
		pages += r.scrape()
	}
	active, _ := grouptest.Found(t, nil).Roles()
	pages += rigOf(t, active).scrape()
	if !json.Valid([]byte(read(t, "deploy/grafana/keelq.json"))) {
		t.Error("the dashboard is not JSON")
	}
	for _, path := range []string{"deploy/grafana/keelq.json", "deploy/prometheus/alerts.yml"} {
		names := metricName.FindAllString(read(t, path), -1)
		if len(names) == 0 {
			t.Errorf("%s names no metric", path)
		}
		for _, name := range names {
			if !strings.Contains(pages, "\n"+name+"{") {
				t.Errorf("%s has %s, which is not served", path, name)
			}
		}
	}
}

func TestTheManualHasEveryMetric(t *testing.T) {
	manual := read(t, "docs/reference/monitoring.md")
	names := []string{"keelq_info"}
	for _, m := range qmgrMetrics {
		names = append(names, m.name)
	}
	for _, m := range slices.Concat(queueMetrics, subscriptionMetrics) {
		names = append(names, m.name)
	}
	for _, family := range gatherGroup("QM1", &roster.Status{Members: make([]roster.MemberStatus, 1)}) {
		names = append(names, family.GetName())
	}
	for _, name := range names {
		if !strings.Contains(manual, "`"+name+"`") {
			t.Errorf("docs/reference/monitoring.md lacks %s", name)
		}
	}
}

// BenchmarkCommitsBesideScrapes times single commits on the real disk with 10,000
// queues, in turns: quiet, and during one scrape after another.
func BenchmarkCommitsBesideScrapes(b *testing.B) {
	dir := b.TempDir()
	r := newRig(b, engine.Config{DataDir: dir + "/data", LogDir: dir + "/log/active"})
	for i := range 10_000 {
		r.must(r.m.Define(context.Background(), object.QLocal, "Q"+strconv.Itoa(i), func(*object.Def) (map[string]string, error) { return nil, nil }))
		if i%10 == 0 {
			r.put("Q"+strconv.Itoa(i), 100)
		}
	}
	r.must(r.m.Checkpoint(context.Background()))
	began := time.Now()
	r.scrape()
	first := time.Since(began)

	var quiet, beside []time.Duration
	var scraping time.Duration
	commit := func() time.Duration {
		began := time.Now()
		r.put("WORK", 100)
		return time.Since(began)
	}
	for b.Loop() {
		var done atomic.Bool
		var scraper sync.WaitGroup
		began := time.Now()
		scraper.Go(func() { r.scrape(); done.Store(true) })
		for !done.Load() {
			beside = append(beside, commit())
		}
		scraper.Wait()
		for scraping += time.Since(began); len(quiet) < len(beside); {
			quiet = append(quiet, commit())
		}
	}
	slices.Sort(quiet)
	slices.Sort(beside)
	for _, percent := range []int{50, 99, 100} {
		i := (len(quiet) - 1) * percent / 100
		b.ReportMetric(float64(beside[i])/float64(quiet[i]), fmt.Sprintf("p%d-beside/quiet", percent))
	}
	b.ReportMetric(beside[len(beside)-1].Seconds()*1000, "slowest-beside-ms")
	b.ReportMetric(first.Seconds()*1000, "ms/first-scrape")
	b.ReportMetric(scraping.Seconds()*1000/float64(b.N), "ms/scrape")
}
