package metrics

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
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
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/model/roster"
	"github.com/keelq/keelq/internal/model/site"
	"github.com/keelq/keelq/internal/ops/status"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/storage/wal"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/enginetest"
	"github.com/keelq/keelq/internal/testkit/grouptest"
	"github.com/keelq/keelq/internal/testkit/repo"
)

type rig struct {
	*enginetest.Rig
	scraper *Scraper
}

func newRig(t testing.TB, tune ...func(*engine.Config)) *rig {
	r := enginetest.Prepare(t, tune...)
	r.Must(r.Open())
	r.Session = testkit.Must(r.Connect(engine.Client{Trusted: true}))
	return &rig{r, NewScraper(r.Manager, "1.2.3")}
}

func (r *rig) put(queue string, size int) {
	r.Helper()
	r.Put(queue, string(make([]byte, size)))
}

func (r *rig) get(queue string) {
	r.Helper()
	d, _, err := enginetest.Next(r.Session, queue, engine.ConsumerOptions{})
	r.Must(err)
	r.Must(enginetest.Ack(r.Session, d))
}

func (r *rig) scrape() string { return r.scrapeWith(Full, "").Body.String() }

func (r *rig) scrapeWith(detail Detail, encodings string) *httptest.ResponseRecorder {
	r.Helper()
	w, request := httptest.NewRecorder(), httptest.NewRequest("GET", "/metrics", nil)
	request.Header.Set("Accept-Encoding", encodings)
	r.scraper.Serve(w, request, status.Of(r.Manager), detail)
	if w.Code != http.StatusOK {
		r.Errorf("%d: %s", w.Code, w.Body)
	}
	return w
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
		r := newRig(t)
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
	r := newRig(t)
	r.put("Q", 1)
	r.Must(r.Manager.Define(context.Background(), object.Sub, "Q", func(*object.Def) (map[string]string, error) { return map[string]string{"TOPICSTR": "a"}, nil }))
	r.shows(`keelq_subscription_depth{qmgr="QM1",subscription="Q"} 0`)
	page, parser := r.scrape(), expfmt.NewTextParser(model.LegacyValidation)
	families := slices.Collect(maps.Values(testkit.Must(parser.TextToMetricFamilies(strings.NewReader(page)))))
	_, err := prometheus.Gatherers{prometheus.GathererFunc(func() ([]*dto.MetricFamily, error) { return families, nil })}.Gather()
	r.Must(err)
	for _, family := range families {
		var theirs strings.Builder
		if testkit.Must(expfmt.MetricFamilyToText(&theirs, family)); !strings.Contains(page, theirs.String()) {
			t.Errorf("the client library would have written\n%s", &theirs)
		}
	}
}

func TestAScrapeIsCompressedForThoseWhoAsk(t *testing.T) {
	r := newRig(t)
	for encodings, zipped := range map[string]bool{"gzip": true, "zstd, GZIP; q=0.5": true, "gzip;q=0": false, "br": false, "": false} {
		w := r.scrapeWith(Full, encodings)
		body := io.Reader(w.Body)
		if zipped {
			body = testkit.Must(gzip.NewReader(body))
		}
		if (w.Header().Get("Content-Encoding") == "gzip") != zipped || !bytes.Contains(testkit.Must(io.ReadAll(body)), []byte("\nkeelq_puts_total{")) {
			t.Errorf("%q got %v", encodings, w.Header())
		}
	}
}

func TestABriefScrapeHasWhatTheAlertsNeedOfQueues(t *testing.T) {
	r := newRig(t)
	r.put("Q", 1)
	full, brief := r.scrape(), r.scrapeWith(Brief, "").Body.String()
	if few, all := strings.Count(brief, `queue="Q"`), strings.Count(full, `queue="Q"`); few != 3 || all != 27 {
		t.Errorf("a queue has %d series in brief, and %d in full", few, all)
	}
	for _, name := range metricName.FindAllString(read(t, "deploy/prometheus/alerts.yml"), -1) {
		if series := "\n" + name + "{"; strings.Contains(full, series) && !strings.Contains(brief, series) {
			t.Errorf("an alert uses %s", name)
		}
	}
}

func TestASeriesCostsNoAllocation(t *testing.T) {
	r := newRig(t)
	scrape := func() { r.scrape() }
	const queues = 200
	without := testing.AllocsPerRun(2, scrape)
	for i := range queues {
		r.put("Q"+strconv.Itoa(i), 1)
	}
	if each := (testing.AllocsPerRun(2, scrape) - without) / queues; each > 6 {
		t.Errorf("the 27 series of a queue take %.1f allocations", each)
	}
}

func TestAScrapeAnswersWhileTheDiskStalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := simdisk.New(1)
		r := newRig(t, func(c *engine.Config) { c.FS = disk })
		r.put("Q", 100)
		put := time.Now()
		r.Must(r.Manager.Recovery().Checkpoint(context.Background()))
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
		r := newRig(t)
		r.put("Q", 1)
		resume := make(chan struct{})
		serve := func() int {
			w := httptest.NewRecorder()
			r.scraper.Serve(w, httptest.NewRequest("GET", "/metrics", nil), status.For(r.Manager, func(*object.Def) bool { <-resume; return true }), Full)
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

// pagesOfALongTransaction scrapes while other work fills the log behind it, and after its rollback.
func (r *rig) pagesOfALongTransaction() (pages string) {
	tx := r.NewSession("billing").Begin()
	r.Must(enginetest.PutIn(tx.Session(), tx, "BATCH", enginetest.Text(string(make([]byte, 40_000)))))
	for i := 0; i < 100 && tx.Err() == nil; i++ {
		r.put("CHURN", 64_000)
		r.get("CHURN")
		pages += r.scrape()
	}
	for _, name := range []string{"keelq_log_transaction_at_risk", "keelq_log_last_rollback_timestamp_seconds"} {
		if !regexp.MustCompile(name + `\{.*application="billing"`).MatchString(pages) {
			r.Errorf("%s never named the application", name)
		}
	}
	return pages
}

func TestTheDashboardAndAlertsUseMetricsThatAreServed(t *testing.T) {
	var pages string
	for _, c := range []engine.Config{{LogRetention: wal.Archive}, {MaxLogFileSize: 1 << 20, LogMirrorDir: "/mirror/active"}} {
		r := newRig(t, func(to *engine.Config) {
			to.LogRetention, to.MaxLogFileSize, to.LogMirrorDir = c.LogRetention, c.MaxLogFileSize, c.LogMirrorDir
		})
		r.put("Q", 1)
		pages += r.scrape()
	}
	pages += newRig(t, func(c *engine.Config) {
		c.Site = func() *site.Status { return &site.Status{Role: site.Source, Standbys: []site.Link{{Name: "far"}}} }
	}).scrape()
	active, _ := grouptest.Found(t, nil).Roles()
	pages += rigOf(t, active).scrape() + newRig(t).pagesOfALongTransaction() + newRig(t).pageWithChannels()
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
	names := append(allNames(), "keelq_info")
	var group strings.Builder
	p := &page{Writer: bufio.NewWriter(&group)}
	writeGroup(p, "QM1", &roster.Status{Members: make([]roster.MemberStatus, 1)})
	p.end()
	names = append(names, metricName.FindAllString(group.String(), -1)...)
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
	r := newRig(b, enginetest.InFolder(dir))
	for i := range 10_000 {
		r.Must(r.Manager.Define(context.Background(), object.QLocal, "Q"+strconv.Itoa(i), func(*object.Def) (map[string]string, error) { return nil, nil }))
		if i%10 == 0 {
			r.put("Q"+strconv.Itoa(i), 100)
		}
	}
	r.Must(r.Manager.Recovery().Checkpoint(context.Background()))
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
