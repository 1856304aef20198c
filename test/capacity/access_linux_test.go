package capacity

import (
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

func correlationID(i int) string { return fmt.Sprintf("request-%d", i) }

func correlated(i int) *message.Message { return newMessage(payload, correlationID(i)) }

// BenchmarkMillion works on one queue of a million 1 KiB messages.
func BenchmarkMillion(b *testing.B) {
	e := openInProcess(b, b.TempDir())
	e.Fill("DEEP", million, correlated)
	e.Fill("SHALLOW", 1000, correlated)
	testkit.Check(b, e.Manager.Recovery().Checkpoint(b.Context()))

	// "get" has the commit that an application waits for; "find" leaves it out.
	b.Run("GetByCorrelationID", func(b *testing.B) {
		random := rand.New(rand.NewPCG(1, 2))
		var finds, gets [2]time.Duration
		for _, n := range random.Perm(1000)[:500] {
			for i, queue := range [...]string{"SHALLOW", "DEEP"} {
				id := correlationID([...]int{n, n*1000 + random.IntN(1000)}[i])
				began := time.Now()
				c := e.consumer(queue, engine.ConsumerOptions{CorrelationID: id})
				d, m, err := c.Next()
				c.Close()
				if finds[i] += time.Since(began); err != nil || m.CorrelationID() != id {
					b.Fatalf("%s was not found on %s: %v", id, queue, err)
				}
				testkit.Check(b, enginetest.Ack(e.Session, d))
				gets[i] += time.Since(began)
			}
		}
		b.ReportMetric(ratio(gets[1], gets[0]), "get/depth-1000")
		b.ReportMetric(ratio(finds[1], finds[0]), "find/depth-1000")
		b.ReportMetric(milliseconds(finds[1]/500), "ms/find")
	})

	// The two take turns. A checkpoint is of the whole queue manager, so the shallow one has its own.
	b.Run("RollbackAndCheckpoint", func(b *testing.B) {
		shallow := openInProcess(b, b.TempDir())
		shallow.Fill("DEEP", 1000, correlated)
		var rollbacks, checkpoints [2]time.Duration
		for range 200 {
			for i, e := range [...]*inProcess{shallow, e} {
				began, tx := time.Now(), e.Session.Begin()
				testkit.Check(b, tx.Ack(e.lock("DEEP", 1)[0], false))
				tx.Rollback()
				e.Session.Return(e.lock("DEEP", 1), engine.Released) // which waits for the new count
				rollbacks[i], began = rollbacks[i]+time.Since(began), time.Now()
				testkit.Check(b, e.Manager.Recovery().Checkpoint(b.Context()))
				checkpoints[i] += time.Since(began)
			}
		}
		b.ReportMetric(ratio(rollbacks[1], rollbacks[0]), "rollback/depth-1000")
		b.ReportMetric(ratio(checkpoints[1], checkpoints[0]), "checkpoint/depth-1000")
	})

	// Seven messages in ten leave, so that every file has to be rewritten.
	b.Run("CommitsDuringCompaction", func(b *testing.B) {
		var leaving, staying []*engine.Delivery
		for i, d := range e.lock("DEEP", million) {
			if i%10 < 7 {
				leaving = append(leaving, d)
			} else {
				staying = append(staying, d)
			}
		}
		e.Session.Return(staying, engine.Released)
		quiet := e.commitTimes(b, func() { time.Sleep(5 * time.Second) })
		testkit.Check(b, enginetest.Ack(e.Session, leaving...))
		var took time.Duration
		busy := e.commitTimes(b, func() {
			took = waitFor(b, "compaction", func() bool {
				testkit.Check(b, e.Manager.Recovery().Checkpoint(b.Context()))
				time.Sleep(100 * time.Millisecond)
				s := e.Queue("DEEP")
				return s.Reclaimable < s.FileBytes/20
			})
		})
		b.ReportMetric(took.Seconds(), "s-to-compact")
		b.ReportMetric(milliseconds(percentile(quiet, 99)), "ms-quiet-p99")
		for unit, p := range map[string]float64{"p99/quiet": 99, "p99.9/quiet": 99.9, "max/quiet": 100} {
			b.ReportMetric(ratio(percentile(busy, p), percentile(quiet, p)), unit)
		}
	})
}

// commitTimes puts and gets 500 messages a second while during runs. A put does not
// wait for the one before, so a stall shows in every commit that it delays.
func (e *inProcess) commitTimes(b *testing.B, during func()) (times []time.Duration) {
	p, c := e.producer("FAST"), e.consumer("FAST", engine.ConsumerOptions{})
	defer p.Close()
	defer c.Close()
	var mu sync.Mutex
	var work sync.WaitGroup
	var over atomic.Bool
	work.Go(func() {
		for at := time.Now(); !over.Load(); at = at.Add(2 * time.Millisecond) {
			time.Sleep(time.Until(at))
			began := time.Now()
			work.Add(1)
			done := func(err error) {
				defer work.Done()
				if err != nil {
					b.Error(err)
				}
				mu.Lock()
				defer mu.Unlock()
				times = append(times, time.Since(began))
			}
			if err := p.Put(b.Context(), newMessage(payload, ""), done); err != nil {
				done(err)
			}
			if d, _, _ := c.Next(); d != nil {
				e.Session.Ack([]*engine.Delivery{d}, nil)
			}
		}
	})
	func() {
		defer work.Wait()
		defer over.Store(true)
		during()
	}()
	return times
}

// BenchmarkArticle has the three examples for which IBM MQ's files take 5, 1 and 158 MB.
func BenchmarkArticle(b *testing.B) {
	for _, example := range []struct {
		name           string
		messages, size int
		maxFileSize    string
	}{{"5000x100", 5000, 100, "DEFAULT"}, {"100x5000", 100, 5000, "DEFAULT"}, {"5000x100-at-100TB", 5000, 100, "104857600"}} {
		e := openInProcess(b, b.TempDir())
		e.Define(object.QLocal, "Q", "MAXFSIZE="+example.maxFileSize)
		e.Fill("Q", example.messages, func(int) *message.Message { return newMessage(make([]byte, example.size), "") })
		testkit.Check(b, e.Close(b.Context()))
		_, bytes := e.queueFiles()
		b.ReportMetric(ratio(bytes, million), "MB-"+example.name)
	}
}
