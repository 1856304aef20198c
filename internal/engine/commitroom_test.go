package engine

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
)

func withEachLog(t *testing.T, test func(r *rig)) {
	for name, tune := range map[string]func(*Config){
		"circular": func(*Config) {}, "linear": automatic, "syncpoint": func(c *Config) { c.MaxLogFileSize = 1 << 20 },
	} {
		t.Run(name, func(t *testing.T) { bubble(t, test, tune) })
	}
}

// failCheckpoints leaves nothing that could free the log.
func (r *rig) failCheckpoints() {
	r.Helper()
	r.disk.SetHook(func(op simdisk.Op) error {
		if op.Kind == simdisk.OpWrite && strings.HasPrefix(op.Path, "/data") {
			return simdisk.ErrIO
		}
		return nil
	})
	if r.Checkpoint(context.Background()) == nil {
		r.Fatal("the checkpoint did not fail")
	}
}

func (r *rig) takeAny(queue string) *Delivery {
	r.Helper()
	d, _, err := next(r.s, queue, ConsumerOptions{})
	r.must(err)
	return d
}

// spendMargin gets messages, a log write for each, until that is refused.
func (r *rig) spendMargin(queue string) {
	r.Helper()
	var err error
	for err == nil {
		err = ack(r.s, r.takeAny(queue))
	}
	r.wantReason(err, reason.ResourceProblem)
}

// openAllThatFit returns transactions with a put each.
func (r *rig) openAllThatFit(queue string) (open []*Tx) {
	r.Helper()
	for {
		tx := r.s.Begin()
		if err := putIn(tx, queue, text("small")); err != nil {
			r.wantReason(err, reason.ResourceProblem)
			if !strings.Contains(err.Error(), "open transactions") {
				r.Errorf("the refusal does not say what has the room: %v", err)
			}
			return open
		}
		open = append(open, tx)
	}
}

// commitSlowly is the worst for the log: a write and a mark for each.
func (r *rig) commitSlowly(open ...*Tx) {
	r.Helper()
	for _, tx := range open {
		r.must(commit(tx))
		time.Sleep(time.Second)
	}
}

func TestAcceptedWorkCommitsAfterGetsHaveSpentTheMargin(t *testing.T) {
	withEachLog(t, func(r *rig) {
		r.fill("SPENT", 1000, numberedText)
		r.put("IN", "early", "late")
		puts, gets, both := r.s.Begin(), r.s.Begin(), r.s.Begin()
		r.must(errors.Join(putIn(puts, "OUT", kibibyte(0)), putIn(both, "OUT", kibibyte(1))))
		r.must(gets.Ack(r.take(r.s, "IN", "early"), false))
		r.failCheckpoints()
		r.spendMargin("SPENT")

		r.must(both.Ack(r.take(r.s, "IN", "late"), false))
		r.wantReason(putIn(puts, "OUT", kibibyte(2)), reason.ResourceProblem)
		// It has no room of its own, and so fares as a get outside a transaction does.
		tooLate := r.s.Begin()
		r.must(tooLate.Ack(r.takeAny("SPENT"), false))
		r.wantReason(commit(tooLate), reason.ResourceProblem)

		r.commitSlowly(puts, gets, both)
		r.crash()
		r.expect("IN")
		r.expect("OUT", kibibyteBody(0), kibibyteBody(1))
	})
}

func TestAGetIsRefusedRatherThanTheCommitOfPuts(t *testing.T) {
	withEachLog(t, func(r *rig) {
		const depth = 2500
		r.fill("IN", depth, numberedText)
		tx := r.s.Begin()
		r.must(putIn(tx, "OUT", text("accepted")))
		r.failCheckpoints()
		r.spendMargin("IN")
		left := r.status("IN").Depth
		var err error
		for ; err == nil; left-- {
			err = tx.Ack(r.takeAny("IN"), false)
		}
		r.wantReason(err, reason.SyncpointLimit)
		r.must(commit(tx))
		r.crash()
		r.expect("OUT", "accepted")
		if got := r.status("IN").Depth; got != left+1 {
			r.Errorf("%d messages are left, want %d", got, left+1)
		}
	})
}

func TestAllTheTransactionsThatFitCommitOneByOne(t *testing.T) {
	withEachLog(t, func(r *rig) {
		r.fill("SPENT", 1000, numberedText)
		open := r.openAllThatFit("Q")
		r.failCheckpoints()
		r.spendMargin("SPENT")
		r.commitSlowly(open...)
		r.crash()
		if depth := r.status("Q").Depth; depth != int64(len(open)) || depth < 50 {
			r.Errorf("%d messages came of %d transactions", depth, len(open))
		}
	})
}

func TestOpenTransactionsNeverStarveGets(t *testing.T) {
	drain := func(r *rig, fillDisk func()) {
		const depth = 600 // a log write for each wraps the log
		r.fill("IN", depth, numberedText)
		r.define(object.QLocal, "Q")
		fillDisk()
		open := r.openAllThatFit("Q")
		for i := range depth {
			if tx := r.s.Begin(); i%2 == 0 {
				r.must(errors.Join(tx.Ack(r.takeAny("IN"), false), commit(tx)))
			} else {
				r.must(ack(r.s, r.takeAny("IN")))
			}
		}
		r.define(object.QLocal, "NEW")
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
		r.fill("IN", depth, numberedText)
		release, drained := r.stall("/data"), make(chan struct{})
		go func() {
			defer close(drained)
			for range depth {
				tx := r.s.Begin()
				if err := errors.Join(tx.Ack(r.takeAny("IN"), false), commit(tx)); err != nil {
					r.Error(err)
					return
				}
			}
		}()
		if synctest.Wait(); r.status("IN").Depth == 0 {
			r.Error("the log did not fill")
		}
		release()
		<-drained
		r.expect("IN")
	})
}

// Until the other file is free, the next syncpoint has a claim on more room than there is.
func TestAGetJoinsPutsWhileTheSyncpointHasTheRoom(t *testing.T) {
	bubble(t, func(r *rig) {
		r.fill("IN", 550, kibibyte)
		tx := r.s.Begin()
		r.must(putIn(tx, "OUT", text("reply")))
		released := make(chan struct{})
		defer close(released)
		r.disk.SetHook(func(op simdisk.Op) error {
			if op.Kind == simdisk.OpSync && strings.HasPrefix(op.Path, "/data") && r.spareRoom() < 0 {
				<-released
			}
			return nil
		})
		for i := 0; r.spareRoom() >= 0; i++ {
			if r.define(object.QLocal, "OTHER"); i == 1000 {
				r.Fatal("the syncpoint never had all the room")
			}
			synctest.Wait()
		}
		r.must(errors.Join(tx.Ack(r.takeAny("IN"), false), commit(tx)))
	}, twoFiles)
}

func (r *rig) spareRoom() int64 {
	r.mu.Lock()
	defer r.unlock()
	return r.unreservedRoom()
}

func TestShrinkingTheLogLeavesTheRoomOfOpenTransactions(t *testing.T) {
	for name, shrink := range map[string]func(*rig){
		"reduce":  func(r *rig) { _, err := r.ReduceLog(context.Background(), AllSpareExtents); r.must(err) },
		"advance": func(r *rig) { _ = r.AdvanceLog(context.Background()) }, // it may find no room
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(r *rig) {
				r.fill("SPENT", 1000, numberedText)
				open := r.openAllThatFit("Q")
				shrink(r)
				r.failCheckpoints()
				r.spendMargin("SPENT")
				r.commitSlowly(open...)
			}, automatic)
		})
	}
}

func numberedText(i int) *message.Message { return text(strconv.Itoa(i)) }
