package engine_test

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

func withEachLog(t *testing.T, test func(r *rig)) {
	for name, tune := range map[string]func(*engine.Config){
		"circular": func(*engine.Config) {}, "linear": automatic, "syncpoint": func(c *engine.Config) { c.MaxLogFileSize = 1 << 20 },
	} {
		t.Run(name, func(t *testing.T) { bubble(t, test, tune) })
	}
}

// failCheckpoints leaves nothing that could free the log.
func (r *rig) failCheckpoints() {
	r.Helper()
	r.Disk.SetHook(func(op simdisk.Op) error {
		if op.Kind == simdisk.OpWrite && strings.HasPrefix(op.Path, "/data") {
			return simdisk.ErrIO
		}
		return nil
	})
	if r.Manager.Recovery().Checkpoint(context.Background()) == nil {
		r.Fatal("the checkpoint did not fail")
	}
}

func (r *rig) takeAny(queue string) *engine.Delivery {
	r.Helper()
	d, _, err := enginetest.Next(r.Session, queue, engine.ConsumerOptions{})
	r.Must(err)
	return d
}

// spendMargin gets messages, a log write for each, until that is refused.
func (r *rig) spendMargin(queue string) {
	r.Helper()
	var err error
	for err == nil {
		err = enginetest.Ack(r.Session, r.takeAny(queue))
	}
	r.WantReason(err, reason.ResourceProblem)
}

// openAllThatFit returns transactions with a put each.
func (r *rig) openAllThatFit(queue string) (open []*engine.Tx) {
	r.Helper()
	for {
		tx := r.Session.Begin()
		if err := putIn(tx, queue, enginetest.Text("small")); err != nil {
			r.WantReason(err, reason.ResourceProblem)
			if !strings.Contains(err.Error(), "open transactions") {
				r.Errorf("the refusal does not say what has the room: %v", err)
			}
			return open
		}
		open = append(open, tx)
	}
}

// commitSlowly is the worst for the log: a write and a mark for each.
func (r *rig) commitSlowly(open ...*engine.Tx) {
	r.Helper()
	for _, tx := range open {
		r.Must(enginetest.Commit(tx))
		time.Sleep(time.Second)
	}
}

func TestAcceptedWorkCommitsAfterGetsHaveSpentTheMargin(t *testing.T) {
	withEachLog(t, func(r *rig) {
		r.Fill("SPENT", 1000, numberedText)
		r.Put("IN", "early", "late")
		puts, gets, both := r.Session.Begin(), r.Session.Begin(), r.Session.Begin()
		r.Must(errors.Join(putIn(puts, "OUT", kibibyte(0)), putIn(both, "OUT", kibibyte(1))))
		r.Must(gets.Ack(r.take(r.Session, "IN", "early"), false))
		r.failCheckpoints()
		r.spendMargin("SPENT")

		r.Must(both.Ack(r.take(r.Session, "IN", "late"), false))
		r.WantReason(putIn(puts, "OUT", kibibyte(2)), reason.ResourceProblem)
		// It has no room of its own, and so fares as a get outside a transaction does.
		tooLate := r.Session.Begin()
		r.Must(tooLate.Ack(r.takeAny("SPENT"), false))
		r.WantReason(enginetest.Commit(tooLate), reason.ResourceProblem)

		r.commitSlowly(puts, gets, both)
		r.Crash()
		r.Holds("IN")
		r.Holds("OUT", kibibyteBody(0), kibibyteBody(1))
	})
}

func TestAGetIsRefusedRatherThanTheCommitOfPuts(t *testing.T) {
	withEachLog(t, func(r *rig) {
		const depth = 2500
		r.Fill("IN", depth, numberedText)
		tx := r.Session.Begin()
		r.Must(putIn(tx, "OUT", enginetest.Text("accepted")))
		r.failCheckpoints()
		r.spendMargin("IN")
		left := r.Queue("IN").Depth
		var err error
		for ; err == nil; left-- {
			err = tx.Ack(r.takeAny("IN"), false)
		}
		r.WantReason(err, reason.SyncpointLimit)
		r.Must(enginetest.Commit(tx))
		r.Crash()
		r.Holds("OUT", "accepted")
		if got := r.Queue("IN").Depth; got != left+1 {
			r.Errorf("%d messages are left, want %d", got, left+1)
		}
	})
}

func TestAllTheTransactionsThatFitCommitOneByOne(t *testing.T) {
	withEachLog(t, func(r *rig) {
		r.Fill("SPENT", 1000, numberedText)
		open := r.openAllThatFit("Q")
		r.failCheckpoints()
		r.spendMargin("SPENT")
		r.commitSlowly(open...)
		r.Crash()
		if depth := r.Queue("Q").Depth; depth != int64(len(open)) || depth < 50 {
			r.Errorf("%d messages came of %d transactions", depth, len(open))
		}
	})
}

func TestOpenTransactionsNeverStarveGets(t *testing.T) {
	drain := func(r *rig, fillDisk func()) {
		const depth = 600 // a log write for each wraps the log
		r.Fill("IN", depth, numberedText)
		r.Define(object.QLocal, "Q")
		fillDisk()
		open := r.openAllThatFit("Q")
		for i := range depth {
			if tx := r.Session.Begin(); i%2 == 0 {
				r.Must(errors.Join(tx.Ack(r.takeAny("IN"), false), enginetest.Commit(tx)))
			} else {
				r.Must(enginetest.Ack(r.Session, r.takeAny("IN")))
			}
		}
		r.Define(object.QLocal, "NEW")
		r.commitSlowly(open...)
	}
	withEachLog(t, func(r *rig) { drain(r, func() {}) })
	t.Run("full disk", func(t *testing.T) {
		crowd(t, "/log", true, func(c *crowded) { drain(c.rig, func() { c.setGreedy(true) }) })
	})
}

func TestGetsInTransactionsWaitOutAStalledCheckpoint(t *testing.T) {
	bubble(t, func(r *rig) {
		const depth = 600
		r.Fill("IN", depth, numberedText)
		_, release := testkit.StallSyncs(r.TB, r.Disk, "/data")
		drained := make(chan struct{})
		go func() {
			defer close(drained)
			for range depth {
				tx := r.Session.Begin()
				if err := errors.Join(tx.Ack(r.takeAny("IN"), false), enginetest.Commit(tx)); err != nil {
					r.Error(err)
					return
				}
			}
		}()
		if synctest.Wait(); r.Queue("IN").Depth == 0 {
			r.Error("the log did not fill")
		}
		release()
		<-drained
		r.Holds("IN")
	})
}

// Until the other file is free, the next syncpoint has a claim on more room than there is.
func TestAGetJoinsPutsWhileTheSyncpointHasTheRoom(t *testing.T) {
	bubble(t, func(r *rig) {
		r.Fill("IN", 550, kibibyte)
		tx := r.Session.Begin()
		r.Must(putIn(tx, "OUT", enginetest.Text("reply")))
		released := make(chan struct{})
		defer close(released)
		r.Disk.SetHook(func(op simdisk.Op) error {
			if op.Kind == simdisk.OpSync && strings.HasPrefix(op.Path, "/data") && engine.UnreservedRoom(r.Manager) < 0 {
				<-released
			}
			return nil
		})
		for i := 0; engine.UnreservedRoom(r.Manager) >= 0; i++ {
			if r.Define(object.QLocal, "OTHER"); i == 1000 {
				r.Fatal("the syncpoint never had all the room")
			}
			synctest.Wait()
		}
		r.Must(errors.Join(tx.Ack(r.takeAny("IN"), false), enginetest.Commit(tx)))
	}, twoFiles)
}

func TestShrinkingTheLogLeavesTheRoomOfOpenTransactions(t *testing.T) {
	for name, shrink := range map[string]func(*rig){
		"reduce": func(r *rig) {
			_, err := r.Recovery().ReduceLog(context.Background(), engine.AllSpareExtents)
			r.Must(err)
		},
		"advance": func(r *rig) { _ = r.Recovery().AdvanceLog(context.Background()) }, // it may find no room
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(r *rig) {
				r.Fill("SPENT", 1000, numberedText)
				open := r.openAllThatFit("Q")
				shrink(r)
				r.failCheckpoints()
				r.spendMargin("SPENT")
				r.commitSlowly(open...)
			}, automatic)
		})
	}
}

func numberedText(i int) *message.Message { return enginetest.Text(strconv.Itoa(i)) }
