package engine_test

import (
	"context"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

func smallTail(c *engine.Config) { c.TailMemory, c.LogFilePages = 128<<10, 1024 }

func TestBacklogsStayWithinTheMemoryBudget(t *testing.T) {
	for name, tune := range map[string]func(*message.Message){"persistent": func(*message.Message) {}, "non-persistent": volatile} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(r *rig) {
				testkit.SlowSyncs(r.Disk, "", 10*time.Millisecond)
				var peak int64
				var want []string
				r.Fill("Q", 6000, func(i int) *message.Message {
					peak, want = max(peak, engine.HeldInMemory(r.Manager)), append(want, kibibyteBody(i))
					return enginetest.Text(want[i], tune)
				})
				if peak > 4*r.Status().Config.TailMemory {
					r.Errorf("%d bytes were in memory", peak)
				}
				r.Same(r.Drain("Q"), want...)
			}, smallTail)
		})
	}
}

func TestAHugeTransactionStaysInTheLog(t *testing.T) {
	bubble(t, func(r *rig) {
		const messages = 9000
		testkit.SlowSyncs(r.Disk, "", time.Millisecond)
		tx, peak := r.Session.Begin(), int64(0)
		for i := range messages {
			r.Must(putIn(tx, "Q", kibibyte(i)))
			peak = max(peak, engine.HeldInMemory(r.Manager))
		}
		r.Must(enginetest.Commit(tx))
		if peak = max(peak, engine.HeldInMemory(r.Manager)); peak > 4*r.Status().Config.TailMemory {
			r.Errorf("%d bytes were in memory", peak)
		}
		r.Crash()
		if got := r.Drain("Q"); len(got) != messages || got[messages-1] != kibibyteBody(messages-1) {
			r.Errorf("%d messages arrived", len(got))
		}
	}, smallTail)
}

func TestATransactionLargerThanTheLogIsRolledBack(t *testing.T) {
	bubble(t, func(r *rig) {
		tx := r.NewSession("bulk load").Begin()
		var err error
		for err == nil {
			err = putIn(tx, "Q", enginetest.Text(pinningBody))
		}
		r.WantReason(err, reason.BackedOut)
		r.wantSaid("AMQ7469", "bulk load")
		r.Put("Q", "next")
		r.Holds("Q", "next")
	})
}

func TestOpenTransactionsShareOneBudget(t *testing.T) {
	bubble(t, func(r *rig) {
		large := enginetest.Text(strings.Repeat("x", 900<<10))
		for range 25 {
			r.Must(putIn(r.Session.Begin(), "Q", large))
		}
		if synctest.Wait(); engine.HeldInMemory(r.Manager) > maxBuffered {
			r.Errorf("%d bytes are in memory", engine.HeldInMemory(r.Manager))
		}
		volatile(large)
		var err error
		var held int
		for tx := r.Session.Begin(); err == nil; held += len(large.Content) {
			err = putIn(tx, "Q", large)
		}
		if r.WantReason(err, reason.SyncpointLimit); held > maxUncommittedVolatile+len(large.Content) {
			r.Errorf("%d non-persistent bytes were taken", held)
		}
	}, func(c *engine.Config) { c.LogFilePages, c.LogPrimaryFiles = 4096, 2 })
}

func TestIdleConnectionsAndQueuesNeedNoGoroutineOrFile(t *testing.T) {
	bubble(t, func(r *rig) {
		r.Define(object.QLocal, "Q")
		synctest.Wait()
		goroutines, files := runtime.NumGoroutine(), r.Disk.OpenFiles()
		for i := range 1000 {
			c, err := r.NewSession("test").OpenConsumer(context.Background(), "Q"+kibibyteBody(i)[1020:], engine.ConsumerOptions{})
			r.Must(err)
			r.consume(c)
		}
		time.Sleep(time.Minute)
		if runtime.NumGoroutine() > goroutines+10 || r.Disk.OpenFiles() > files+2 {
			r.Errorf("goroutines went from %d to %d, and files from %d to %d", goroutines, runtime.NumGoroutine(), files, r.Disk.OpenFiles())
		}
	})
}

func TestHeldSendersKeepPaceWithTheirConsumer(t *testing.T) {
	bubble(t, func(r *rig) {
		const senders, each = 8, 50
		r.Define(object.QLocal, "Q", "MAXDEPTH=5", "FULLWAIT=1000")
		results := make(chan error, senders)
		for range senders {
			s := r.NewSession("test")
			go func() {
				var err error
				for i := 0; i < each && err == nil; i++ {
					err = enginetest.Put(s, "Q", enginetest.Text("work"))
				}
				results <- err
			}()
		}
		// The consumer is quick enough for every sender, if they take turns.
		for range senders * each {
			time.Sleep(100 * time.Millisecond)
			if depth := r.Queue("Q").Depth; depth > 5 || depth == 0 {
				break
			}
			r.Must(enginetest.Ack(r.Session, r.take(r.Session, "Q", "work")))
		}
		for range senders {
			if err := <-results; err != nil {
				r.Error(err)
			}
		}
	})
}
