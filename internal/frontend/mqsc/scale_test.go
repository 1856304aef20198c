package mqsc

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/ops/admin"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

const manyQueues = 10_000

func manyDefines() string {
	var script strings.Builder
	for i := range manyQueues {
		fmt.Fprintf(&script, "DEFINE QLOCAL(Q.%05d)\n", i)
	}
	return script.String()
}

func TestEachDefineCostsAboutOneSync(t *testing.T) {
	q := start(t)
	var syncs atomic.Int64
	q.disk.SetHook(func(op simdisk.Op) error {
		if op.Kind == simdisk.OpSync || op.Kind == simdisk.OpSyncDir {
			syncs.Add(1)
		}
		return nil
	})
	q.must(t, manyDefines())
	t.Logf("%d syncs", syncs.Load())
	if n := syncs.Load(); n > manyQueues*11/10 {
		t.Errorf("%d DEFINEs took %d syncs", manyQueues, n)
	}
	queues, err := startOn(t, q.disk.PowerCut()).admin.List([]object.Kind{object.QLocal}, admin.Query{Name: "Q.*", Attrs: []string{}})
	if len(queues) != manyQueues {
		t.Errorf("%d queues survived a power cut: %v", len(queues), err)
	}
}

func TestStatusAnswersWhileTheDiskStalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := start(t)
		q.must(t, "DEFINE QLOCAL(A)\nDEFINE QLOCAL(B)")
		for _, step := range []string{"put app A 1", "put app B 1", "checkpoint", "power-cut"} {
			if words := strings.Fields(step); q.act(t, nil, words[0], words[1:]) != nil {
				t.Fatalf("%s failed", step)
			}
		}
		resume := make(chan struct{})
		q.disk.SetHook(func(simdisk.Op) error { <-resume; return nil })
		out, code := runScript(q.exec, "DISPLAY QSTATUS(*) ALL\nDISPLAY QMSTATUS ALL\nDISPLAY QLOCAL(*) ALL", Options{})
		close(resume)
		if code != ExitOK || strings.Count(out, "MSGAGE( )") != 2 {
			t.Errorf("exit code %d:\n%s", code, out)
		}
	})
}

// BenchmarkCommitBesideDisplay alternates rounds of commits on the real disk,
// quiet and beside a DISPLAY that never pauses, and reports both latencies.
func BenchmarkCommitBesideDisplay(b *testing.B) {
	const commitsPerRound = 200
	q := open(b, enginetest.InFolder(b.TempDir()))
	q.must(b, manyDefines()+"DEFINE QLOCAL(WORK) MAXDEPTH(999999999)")
	session := q.session(b, "bench")
	round := func() (latencies []time.Duration) {
		for range commitsPerRound {
			began := time.Now()
			tx, err := putInTransaction(b.Context(), session, "WORK", 1)
			if err == nil {
				err = enginetest.Commit(tx)
			}
			if err != nil {
				b.Fatal(err)
			}
			latencies = append(latencies, time.Since(began))
		}
		return latencies
	}
	var quiet, busy []time.Duration
	for b.Loop() {
		quiet = append(quiet, round()...)
		ctx, stop := context.WithCancel(b.Context())
		var display sync.WaitGroup
		display.Go(func() {
			for ctx.Err() == nil {
				if r, err := q.exec(b.Context(), Command{Text: "DISPLAY QLOCAL(*) CURDEPTH MAXDEPTH"}); len(r.Objects) < manyQueues {
					b.Errorf("%d queues shown: %v", len(r.Objects), err)
				}
			}
		})
		busy = append(busy, round()...)
		stop()
		display.Wait()
	}
	slices.Sort(quiet)
	slices.Sort(busy)
	for _, percentile := range []int{50, 99} {
		i := len(quiet) * percentile / 100
		b.ReportMetric(float64(quiet[i].Microseconds()), fmt.Sprintf("quiet-p%d-µs", percentile))
		b.ReportMetric(float64(busy[i])/float64(quiet[i]), fmt.Sprintf("busy/quiet-p%d", percentile))
	}
}
