package engine_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/engine/meter"
	"github.com/keelq/keelq/internal/engine/monitor"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/wal"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

// Four commits arrive during a write of 5 ms, and share the next.
func TestStatisticsShowAShortWriteAndALongOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		p, err := r.Session.OpenProducer(context.Background(), "Q")
		r.Must(err)
		testkit.SlowSyncs(r.Disk, "/log", 5*time.Millisecond)
		before := r.statistics()
		r.Must(p.Put(context.Background(), enginetest.Text("small"), nil))
		for range 4 {
			time.Sleep(time.Millisecond)
			r.Must(p.Put(context.Background(), enginetest.Text(strings.Repeat("x", 3500)), nil))
		}
		r.Must(enginetest.Send(p, enginetest.Text("not logged", volatile)))
		after := r.statistics()

		h, was := after.Histograms, before.Histograms
		if d := h.LogWriteSeconds.Since(was.LogWriteSeconds); d.Count != 2 || d.Max != 0.005 {
			t.Errorf("write times: %+v", d)
		}
		if d := h.LogWriteCommits.Since(was.LogWriteCommits); d.Quantile(0.5) != 1 || d.Max != 4 {
			t.Errorf("commits for each write: %+v", d)
		}
		if d := h.LogWriteBytes.Since(was.LogWriteBytes); d.Quantile(0.5) != 4096 || d.Max != 16384 {
			t.Errorf("bytes for each write: %+v", d)
		}
		if d := h.CommitSeconds; d.Count != 5 || d.Max != 0.009 || d.Sum != 0.035 {
			t.Errorf("commit times: %+v, want 5, 9, 8, 7 and 6 ms", d)
		}
		if c := after.Counters; c.Puts != 6 || c.PersistentPuts != 5 || c.LogLogicalBytes < 14000 || c.LogPhysicalBytes <= c.LogLogicalBytes {
			t.Errorf("counters: %+v", c)
		}
		r.Must(enginetest.Ack(r.Session, r.take(r.Session, "Q", "small")))
		if s := r.statistics(); s.Counters.PersistentGets != 1 || s.Histograms.CommitSeconds.Count != 6 {
			t.Errorf("after a get: %+v", s)
		}
	})
}

func TestStatisticsTellWaitsForBufferFromWaitsForRoom(t *testing.T) {
	for dir, buffer := range map[string]bool{"/log": true, "/data": false} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t)
			testkit.SlowSyncs(r.Disk, dir, 20*time.Millisecond)
			n := 100
			if buffer {
				n = 20 // more than the buffer, and less than the log
			}
			r.Fill("Q", n, func(int) *message.Message { return enginetest.Text(strings.Repeat("x", 16000)) })
			s := r.statistics()
			if h := s.Histograms; (h.LogBufferWaitSeconds.Sum > 0) != buffer || (h.LogRoomWaitSeconds.Sum > 0) == buffer || (s.Counters.LogOverruns > 0) == buffer {
				t.Errorf("with %s slow: buffer %+v, room %+v, %d overruns", dir, h.LogBufferWaitSeconds, h.LogRoomWaitSeconds, s.Counters.LogOverruns)
			}
		})
	}
}

func TestStatisticsKeepWhatSizingNeeds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, func(c *engine.Config) { c.LogRetention = wal.Automatic })
		body := strings.Repeat("x", 100_000)
		tx := r.Session.Begin()
		r.Must(putIn(tx, "Q", enginetest.Text(body)))
		time.Sleep(7 * time.Second)
		r.Must(enginetest.Commit(tx))
		if p := r.statistics().Peaks; p.TransactionSeconds != 7 || p.TransactionBytes < 100_000 || p.LogBytesPerSecond < 100_000 || p.LogBytesPerSecond > 150_000 {
			t.Errorf("peaks: %+v", p)
		}
		id := r.Object(object.QLocal, "Q").ID
		if q, _ := r.QueueStatus(id); q.Sizes.Distribution().Buckets[0].UpTo != 256<<10 {
			t.Errorf("sizes: %+v", q.Sizes)
		}
		r.Must(r.Recovery().RecordImages(context.Background(), []object.ID{id}))
		if h := r.statistics().Histograms; h.ImageSeconds.Count == 0 || h.CheckpointSeconds.Count == 0 {
			t.Errorf("images %+v, checkpoints %+v", h.ImageSeconds, h.CheckpointSeconds)
		}
		r.Put("Q", body)
		r.Crash()
		r.Drain("Q")
		if q, _ := r.QueueStatus(id); q.ImageBytes != 0 || q.PeakBytes < 200_000 || r.statistics().Peaks.ReplayBytes < 100_000 {
			t.Errorf("after a restart: %+v, %+v", q, r.statistics().Peaks)
		}
	})
}

func TestSampleQueuesHasEachQueueOnce(t *testing.T) {
	r := newRig(t)
	own := len(r.QueueStatuses())
	for i := range 3 * monitor.Pace {
		r.Define(object.QLocal, fmt.Sprint("Q", i))
	}
	seen := map[object.ID]bool{}
	samples := r.QueueStatuses()
	for _, q := range samples {
		seen[q.Def.ID] = true
	}
	if want := own + 3*monitor.Pace; len(seen) != want || len(samples) != want {
		t.Errorf("%d samples of %d queues, want %d", len(samples), len(seen), want)
	}
}

// countCommits returns all the work that statistics add to a log write of n puts on a queue.
func countCommits(n int) func() {
	m, q := &meter.Meter{Started: time.Now()}, &meter.Queue{}
	return func() {
		now := time.Now()
		for range n {
			m.Commit.Add(now.Sub(m.Started))
			m.CountPut(1024, true)
			q.CountPut(1024, 1)
			q.NoteDepth(1)
		}
		m.CountLogWrite(4096, time.Millisecond, int64(n), now)
	}
}

func TestStatisticsAllocateNothing(t *testing.T) {
	if n := testing.AllocsPerRun(100, countCommits(8)); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

// BenchmarkStatisticsCost times puts on a disk in memory, where nothing hides the
// cost, and then only the recording that those puts and writes did.
func BenchmarkStatisticsCost(b *testing.B) {
	for _, inFlight := range []int{1, 64} {
		b.Run(fmt.Sprint("inFlight=", inFlight), func(b *testing.B) {
			r := newRig(b, func(c *engine.Config) { c.LogFilePages, c.LogBufferPages = 4096, 512 })
			r.Put("Q", "a")
			msg := enginetest.Text(strings.Repeat("x", 1024))
			var working time.Duration
			var writes uint64
			for done := 0; done < b.N; done += 2048 {
				before, began := r.statistics().Counters.LogWrites, time.Now()
				for range 2048 / inFlight {
					r.Fill("Q", inFlight, func(int) *message.Message { return msg })
				}
				working, writes = working+time.Since(began), writes+r.statistics().Counters.LogWrites-before
				r.Must(r.Clear(context.Background(), "Q"))
			}
			r.Stop()
			puts := r.statistics().Counters.Puts
			count, began := countCommits(int((puts+writes/2)/writes)), time.Now()
			for range writes {
				count()
			}
			counting := time.Since(began)
			b.ReportMetric(float64(counting)/float64(puts), "stats-ns/put")
			b.ReportMetric(100*float64(counting)/float64(working), "%stats")
		})
	}
}
