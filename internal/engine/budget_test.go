package engine

import (
	"context"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
)

// heldInMemory is the message content that the queue manager has in memory.
func (r *rig) heldInMemory() int64 {
	r.mu.Lock()
	defer r.unlock()
	return r.state.Persistent.Resident + r.state.Volatile.Resident + r.claimed.buffered + r.pipeline.bytes
}

func smallTail(c *Config) { c.TailMemory, c.LogFilePages = 128<<10, 1024 }

func TestBacklogsStayWithinTheMemoryBudget(t *testing.T) {
	for name, tune := range map[string]func(*message.Message){"persistent": func(*message.Message) {}, "non-persistent": volatile} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(r *rig) {
				r.slowSyncs(10 * time.Millisecond)
				var peak int64
				var want []string
				r.fill("Q", 6000, func(i int) *message.Message {
					peak, want = max(peak, r.heldInMemory()), append(want, kibibyteBody(i))
					return text(want[i], tune)
				})
				if peak > 4*r.cfg.TailMemory {
					r.Errorf("%d bytes were in memory", peak)
				}
				r.same(r.drain("Q"), want...)
			}, smallTail)
		})
	}
}

func TestAHugeTransactionStaysInTheLog(t *testing.T) {
	bubble(t, func(r *rig) {
		const messages = 9000
		r.slowSyncs(time.Millisecond)
		tx, peak := r.s.Begin(), int64(0)
		for i := range messages {
			r.must(putIn(tx, "Q", kibibyte(i)))
			peak = max(peak, r.heldInMemory())
		}
		r.must(commit(tx))
		if peak = max(peak, r.heldInMemory()); peak > 4*r.cfg.TailMemory {
			r.Errorf("%d bytes were in memory", peak)
		}
		r.crash()
		if got := r.drain("Q"); len(got) != messages || got[messages-1] != kibibyteBody(messages-1) {
			r.Errorf("%d messages arrived", len(got))
		}
	}, smallTail)
}

func TestATransactionLargerThanTheLogIsRolledBack(t *testing.T) {
	bubble(t, func(r *rig) {
		tx := r.connectAs("bulk load").Begin()
		var err error
		for err == nil {
			err = putIn(tx, "Q", text(pinningBody))
		}
		r.wantReason(err, reason.BackedOut)
		r.wantSaid("AMQ7469", "bulk load")
		r.put("Q", "next")
		r.expect("Q", "next")
	})
}

func TestOpenTransactionsShareOneBudget(t *testing.T) {
	bubble(t, func(r *rig) {
		large := text(strings.Repeat("x", 900<<10))
		for range 25 {
			r.must(putIn(r.s.Begin(), "Q", large))
		}
		if synctest.Wait(); r.heldInMemory() > maxBuffered {
			r.Errorf("%d bytes are in memory", r.heldInMemory())
		}
		volatile(large)
		var err error
		var held int
		for tx := r.s.Begin(); err == nil; held += len(large.Content) {
			err = putIn(tx, "Q", large)
		}
		if r.wantReason(err, reason.SyncpointLimit); held > maxUncommittedVolatile+len(large.Content) {
			r.Errorf("%d non-persistent bytes were taken", held)
		}
	}, func(c *Config) { c.LogFilePages, c.LogPrimaryFiles = 4096, 2 })
}

func TestIdleConnectionsAndQueuesNeedNoGoroutineOrFile(t *testing.T) {
	bubble(t, func(r *rig) {
		r.define(object.QLocal, "Q")
		synctest.Wait()
		goroutines, files := runtime.NumGoroutine(), r.disk.OpenFiles()
		for i := range 1000 {
			c, err := r.connect().OpenConsumer(context.Background(), "Q"+kibibyteBody(i)[1020:], ConsumerOptions{})
			r.must(err)
			r.consume(c)
		}
		time.Sleep(time.Minute)
		if runtime.NumGoroutine() > goroutines+10 || r.disk.OpenFiles() > files+2 {
			r.Errorf("goroutines went from %d to %d, and files from %d to %d", goroutines, runtime.NumGoroutine(), files, r.disk.OpenFiles())
		}
	})
}

func TestHeldSendersKeepPaceWithTheirConsumer(t *testing.T) {
	bubble(t, func(r *rig) {
		const senders, each = 8, 50
		r.define(object.QLocal, "Q", "MAXDEPTH=5", "FULLWAIT=1000")
		results := make(chan error, senders)
		for range senders {
			s := r.connect()
			go func() {
				var err error
				for i := 0; i < each && err == nil; i++ {
					err = putOn(s, "Q", text("work"))
				}
				results <- err
			}()
		}
		// The consumer is quick enough for every sender, if they take turns.
		for range senders * each {
			time.Sleep(100 * time.Millisecond)
			if depth := r.status("Q").Depth; depth > 5 || depth == 0 {
				break
			}
			r.must(ack(r.s, r.take(r.s, "Q", "work")))
		}
		for range senders {
			if err := <-results; err != nil {
				r.Error(err)
			}
		}
	})
}
