package capacity

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/ops/admin"
	"github.com/keelq/keelq/internal/ops/history"
	"github.com/keelq/keelq/internal/storage/wal"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

var traceGiB = flag.Int64("trace.gib", 10, "the size of the log in BenchmarkTrace")

// BenchmarkTrace follows a message that is put at the start of a long log and got at its end. It
// does so with the indexes that were made meanwhile, and then without any.
func BenchmarkTrace(b *testing.B) {
	e := openInProcess(b, b.TempDir(), func(c *engine.Config) { c.LogRetention, c.IndexHistory = wal.Manual, true })
	e.Must(enginetest.Put(e.Session, "PARKED", enginetest.Build(message.Fields{ID: "wanted"})))
	for int64(e.Status().Log.Current)*16*mib < *traceGiB<<30 {
		e.Fill("FLOW", 2000, func(i int) *message.Message { return newMessage(payload, fmt.Sprint("batch-", i)) })
		e.Drain("FLOW")
	}
	e.Drain("PARKED")
	timed := func() time.Duration {
		began := time.Now()
		t, err := admin.New(e.Manager).History().Trace(b.Context(), history.Query{MessageID: "wanted"}, nil)
		if e.Must(err); len(t.Events) != 2 || !t.Reach.Whole {
			b.Fatalf("got %+v", t)
		}
		return time.Since(began)
	}
	first, again := timed(), timed()
	_, size := diskUse(e.Config.IndexDir())
	e.Must(os.RemoveAll(e.Config.IndexDir()))
	without := timed()
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(milliseconds(first), "first-ms")
	b.ReportMetric(milliseconds(again), "again-ms")
	b.ReportMetric(ratio(without, again), "x-without-indexes")
	b.ReportMetric(100*ratio(size, *traceGiB<<30), "%-index-size")
}

// BenchmarkRecordingWho takes turns between a client that the log names and one that it does not,
// on a disk in memory, where nothing hides the cost.
func BenchmarkRecordingWho(b *testing.B) {
	const rounds, perRound = 401, 2000
	r := enginetest.New(b, func(c *engine.Config) { c.LogFilePages = 4096 })
	unnamed, err := r.Connect(engine.Client{})
	r.Must(err)
	named, err := r.Connect(engine.Client{Application: "billing-worker-17", Protocol: "AMQP", Address: "127.0.0.1:50112", User: "billing"})
	r.Must(err)
	m := newMessage(payload, "")
	turn := func(s *engine.Session) time.Duration {
		began := time.Now()
		r.Session = s
		r.Fill("Q", perRound, func(int) *message.Message { return m })
		r.Drain("Q")
		return time.Since(began)
	}
	var ratios []float64
	for i := range rounds {
		if i%2 == 0 {
			ratios = append(ratios, ratio(turn(named), turn(unnamed)))
		} else {
			ratios = append(ratios, 1/ratio(turn(unnamed), turn(named)))
		}
	}
	slices.Sort(ratios)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(100*(ratios[rounds/2]-1), "%-more-time")
}
