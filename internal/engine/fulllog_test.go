package engine_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

var pinningBody = strings.Repeat("p", 20<<10)

// pinLog opens a transaction that is too large to stay in memory.
func (r *rig) pinLog(s *engine.Session) *engine.Tx {
	r.Helper()
	tx := s.Begin()
	r.Must(putIn(tx, "PINNED", enginetest.Text(pinningBody)))
	return tx
}

// wantSaid checks that the error log has an entry with that id and text.
func (r *rig) wantSaid(id, text string) {
	r.Helper()
	synctest.Wait()
	for _, e := range r.ErrorLog.Find(id) {
		if strings.Contains(e.Text, text) {
			return
		}
	}
	r.Errorf("no %s says %q; the error log has %v", id, text, slices.DeleteFunc(r.ErrorLog.Find(""), func(e errlog.Entry) bool { return strings.HasSuffix(e.ID, "I") }))
}

func TestOrdinaryWorkLeavesSecondariesAlone(t *testing.T) {
	bubble(t, func(r *rig) {
		testkit.SlowSyncs(r.Disk, "", time.Millisecond)
		r.Fill("DEEP", 4000, kibibyte)
		r.churn(2 << 20)
		r.Drain("DEEP")
		if log := r.Status().Log; log.SecondariesInUse > 0 || log.ExtentsCreated > 0 || len(testkit.Files(r.Disk, "/log/active")) != 3 {
			r.Errorf("%d extents were created; the log has %v", log.ExtentsCreated, testkit.Files(r.Disk, "/log/active"))
		}
	})
}

func TestALongTransactionBorrowsSecondariesAndGivesThemBack(t *testing.T) {
	bubble(t, func(r *rig) {
		tx := r.pinLog(r.NewSession("month end"))
		for r.Status().Log.SecondariesInUse < 2 {
			r.churn(8 << 10)
		}
		if holder := r.Status().Log.Holds[0]; !strings.Contains(holder.Name, "month end") {
			r.Errorf("the log's oldest holder is %+v", holder)
		}
		r.Must(enginetest.Commit(tx))
		r.churn(2 << 20)
		if r.Status().Log.SecondariesInUse > 0 || len(testkit.Files(r.Disk, "/log/active")) != 3 {
			r.Errorf("the log still has %v", testkit.Files(r.Disk, "/log/active"))
		}
		r.Holds("PINNED", pinningBody)
	})
}

func TestTheLogStartsAtTheLastCheckpoint(t *testing.T) {
	bubble(t, func(r *rig) {
		startsAt := func(index uint64, at time.Time) {
			r.Helper()
			if s := r.Status(); s.StartIndex != index || !s.StartTime.Equal(at) {
				r.Errorf("it starts at %d, %v; want %d, %v", s.StartIndex, s.StartTime, index, at)
			}
		}
		created := time.Now()
		r.Put("Q", "before")
		time.Sleep(time.Second)
		startsAt(0, created)
		r.Checkpoint()
		index, at := r.Status().LogIndex, time.Now()
		r.Put("Q", "after")
		time.Sleep(time.Second)
		r.failCheckpoints()
		startsAt(index, at)
		r.Crash()
		startsAt(index, time.Time{})
	})
}

func TestTheOldestTransactionGivesWayToAFullLog(t *testing.T) {
	bubble(t, func(r *rig) {
		r.Put("IN", "order")
		stuck := r.NewSession("stuck job")
		oldest, small := r.pinLog(stuck), r.NewSession("test").Begin()
		r.Must(oldest.Ack(r.take(stuck, "IN", "order"), false))
		r.Must(putIn(small, "SMALL", enginetest.Text("needs no log yet")))
		for r.Status().Log.SecondariesInUse < 2 {
			r.churn(8 << 10)
		}
		younger := r.pinLog(r.NewSession("younger"))
		for oldest.Err() == nil {
			r.churn(8 << 10)
		}
		r.wantSaid("AMQ7469", "stuck job")
		r.WantReason(enginetest.Commit(oldest), reason.BackedOut)
		r.Must(errors.Join(enginetest.Commit(younger), enginetest.Commit(small)))
		r.Crash()
		r.Holds("IN", "order")
		r.Holds("PINNED", pinningBody)
	})
}

func TestAHungTransactionIsListedAndCanBeEnded(t *testing.T) {
	for name, end := range map[string]func(r *rig, owner *engine.Session){
		"by its timeout": func(*rig, *engine.Session) { time.Sleep(time.Minute + time.Second) },
		"by an operator": func(r *rig, owner *engine.Session) { r.Must(r.StopConnection(owner.ID())) },
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(r *rig) {
				r.Define(object.QMgr, "", "UOWTIMEOUT=60")
				r.Fill("IN", 40, kibibyte)
				owner := r.NewSession("frozen")
				tx := owner.Begin()
				for i := range 40 {
					r.Must(tx.Ack(r.take(owner, "IN", kibibyteBody(i)), false))
				}
				r.Must(putIn(tx, "OUT", enginetest.Text("reply")))
				r.churn(3 << 20)
				if c := r.Connections()[1]; c.Application != "frozen" || len(c.Transactions) != 1 || c.Transactions[0].Messages != 41 {
					r.Fatalf("it is listed as %+v", c)
				}
				end(r, owner)
				r.WantReason(enginetest.Commit(tx), reason.BackedOut)
				if in, out := r.Queue("IN"), r.Queue("OUT"); in.Available != 40 || out.Depth != 0 {
					r.Errorf("%d messages came back, and %d were put", in.Available, out.Depth)
				}
			})
		})
	}
}

func TestCommitAndRollbackWorkWithAFullLog(t *testing.T) {
	bubble(t, func(r *rig) {
		r.Put("IN", "a", "b")
		committing, rollingBack, small := r.pinLog(r.Session), r.pinLog(r.Session), r.Session.Begin()
		r.Must(committing.Ack(r.take(r.Session, "IN", "a"), false))
		r.Must(rollingBack.Ack(r.take(r.Session, "IN", "b"), false))
		r.Must(putIn(small, "SMALL", kibibyte(0)))
		r.Define(object.QLocal, "Q")
		// With no checkpoint, nothing frees the log.
		r.Disk.SetHook(func(op simdisk.Op) error {
			if op.Kind == simdisk.OpWrite && strings.HasPrefix(op.Path, "/data") {
				return simdisk.ErrIO
			}
			return nil
		})
		if r.Manager.Recovery().Checkpoint(context.Background()) == nil {
			r.Fatal("the checkpoint did not fail")
		}
		var err error
		for err == nil {
			err = enginetest.Put(r.Session, "Q", enginetest.Text("x"))
		}
		r.WantReason(err, reason.ResourceProblem)
		r.wantSaid("AMQ7463", "full")
		rollingBack.Rollback()
		r.Must(errors.Join(enginetest.Commit(committing), enginetest.Commit(small)))
		r.Crash()
		r.Holds("IN", "b")
		r.Holds("PINNED", pinningBody)
		r.Holds("SMALL", kibibyteBody(0))
	})
}

// A small transaction is logged only at its commit, so its put must answer for the room.
func TestAllTheTransactionsThatFitCommitAtOnce(t *testing.T) {
	bubble(t, func(r *rig) {
		testkit.SlowSyncs(r.Disk, "", time.Millisecond)
		var open []*engine.Tx
		var err error
		for err == nil {
			open = append(open, r.Session.Begin())
			err = putIn(open[len(open)-1], "Q", kibibyte(0))
		}
		r.WantReason(err, reason.ResourceProblem)
		results := make(chan error, len(open))
		for _, tx := range open {
			tx.Commit(func(err error) { results <- err })
		}
		for range open {
			r.Must(<-results)
		}
		if depth := r.Queue("Q").Depth; depth != int64(len(open)-1) || depth < 100 {
			r.Errorf("%d messages came of %d transactions", depth, len(open))
		}
	})
}

func TestStalledCheckpointsSlowProducersAndSaySo(t *testing.T) {
	for name, build := range map[string]func(int) *message.Message{
		"persistent":     kibibyte,
		"non-persistent": func(i int) *message.Message { return enginetest.Text(kibibyteBody(i), volatile) },
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(r *rig) {
				const depth = 4000
				r.Define(object.QLocal, "Q")
				_, release := testkit.StallSyncs(r.TB, r.Disk, "/data/queues")
				filled := make(chan struct{})
				go func() { defer close(filled); r.Fill("Q", depth, build) }()
				time.Sleep(time.Minute)
				if s := r.Queue("Q"); s.Depth == depth || r.Status().Log.SecondariesInUse > 0 {
					r.Errorf("the producer was not held: %d messages are in", s.Depth)
				}
				r.wantSaid("AMQ7466", "checkpoint")
				r.Must(enginetest.Ack(r.Session, r.take(r.Session, "Q", kibibyteBody(0))))
				release()
				<-filled
				if s := r.Queue("Q"); s.Depth != depth-1 {
					r.Errorf("%d messages are left", s.Depth)
				}
			}, func(c *engine.Config) { c.TailMemory, c.LogFilePages = 256<<10, 256 })
		})
	}
}

func TestAStalledCheckpointIsReportedBeforeTheLogFills(t *testing.T) {
	bubble(t, func(r *rig) {
		r.Put("Q", "survivor")
		testkit.StallSyncs(r.TB, r.Disk, "/data/queues")
		go func() { _ = r.Manager.Recovery().Checkpoint(context.Background()) }()
		for range 25 {
			r.Put("Q", "trickle")
			time.Sleep(time.Second)
		}
		r.wantSaid("KLQ0030W", "/data")
		if full := r.ErrorLog.Find("AMQ746"); len(full) > 0 {
			r.Errorf("the log filled: %v", full)
		}
	})
}

func TestStatusAnswersWhileTheLogStalls(t *testing.T) {
	bubble(t, func(r *rig) {
		r.Put("Q", "first")
		_, release := testkit.StallSyncs(r.TB, r.Disk, "/log")
		began := time.Now()
		result := make(chan error, 1)
		go func() { result <- enginetest.Put(r.Session, "Q", enginetest.Text("second")) }()
		time.Sleep(time.Minute)
		if s := r.Status(); !s.Log.WritingSince.Equal(began) || r.Queue("Q").Depth != 1 || len(r.Connections()) != 1 || r.Config.LogType() == "" {
			r.Errorf("status is %+v", s)
		}
		r.wantSaid("KLQ0030W", "/log")
		r.Must(enginetest.Put(r.NewSession("test"), "Q", enginetest.Text("needs no log", volatile)))
		release()
		r.Must(<-result)
		r.wantSaid("AMQ6729", "1m0s")
	})
}
