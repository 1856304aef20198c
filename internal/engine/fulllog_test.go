package engine

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
)

var pinningBody = strings.Repeat("p", 20<<10)

// pinLog opens a transaction that is too large to stay in memory.
func (r *rig) pinLog(s *Session) *Tx {
	r.Helper()
	tx := s.Begin()
	r.must(putIn(tx, "PINNED", text(pinningBody)))
	return tx
}

func (r *rig) connectAs(application string) *Session {
	r.Helper()
	s, err := r.Connect(Client{Application: application})
	r.must(err)
	return s
}

// wantSaid checks that the error log has an entry with that id and text.
func (r *rig) wantSaid(id, text string) {
	r.Helper()
	synctest.Wait()
	for _, e := range r.said(id) {
		if strings.Contains(e.Text, text) {
			return
		}
	}
	r.Errorf("no %s says %q; the error log has %v", id, text, slices.DeleteFunc(r.said(""), func(e errlog.Entry) bool { return strings.HasSuffix(e.ID, "I") }))
}

// stall holds up all syncs below dir until release.
func (r *rig) stall(dir string) (release func()) {
	released := make(chan struct{})
	r.disk.SetHook(func(op simdisk.Op) error {
		if op.Kind == simdisk.OpSync && strings.HasPrefix(op.Path, dir) {
			<-released
		}
		return nil
	})
	release = sync.OnceFunc(func() { close(released) })
	r.Cleanup(release)
	return release
}

func TestOrdinaryWorkLeavesSecondariesAlone(t *testing.T) {
	bubble(t, func(r *rig) {
		r.slowSyncs(time.Millisecond)
		r.fill("DEEP", 4000, kibibyte)
		r.churn(2 << 20)
		r.drain("DEEP")
		if log := r.Status().Log; log.SecondariesInUse > 0 || log.ExtentsCreated > 0 || len(r.files("/log/active")) != 3 {
			r.Errorf("%d extents were created; the log has %v", log.ExtentsCreated, r.files("/log/active"))
		}
	})
}

func TestALongTransactionBorrowsSecondariesAndGivesThemBack(t *testing.T) {
	bubble(t, func(r *rig) {
		tx := r.pinLog(r.connectAs("month end"))
		for r.Status().Log.SecondariesInUse < 2 {
			r.churn(8 << 10)
		}
		if holder := r.Status().Log.Holds[0]; !strings.Contains(holder.Name, "month end") {
			r.Errorf("the log's oldest holder is %+v", holder)
		}
		r.must(commit(tx))
		r.churn(2 << 20)
		if r.Status().Log.SecondariesInUse > 0 || len(r.files("/log/active")) != 3 {
			r.Errorf("the log still has %v", r.files("/log/active"))
		}
		r.expect("PINNED", pinningBody)
	})
}

func TestTheLogStartsAtTheLastCheckpoint(t *testing.T) {
	bubble(t, func(r *rig) {
		startsAt := func(index uint64, at time.Time) {
			r.Helper()
			if s := r.LogStatus(); s.StartIndex != index || !s.StartTime.Equal(at) {
				r.Errorf("it starts at %d, %v; want %d, %v", s.StartIndex, s.StartTime, index, at)
			}
		}
		created := time.Now()
		r.put("Q", "before")
		time.Sleep(time.Second)
		startsAt(0, created)
		r.checkpoint()
		index, at := r.Status().LogIndex, time.Now()
		r.put("Q", "after")
		time.Sleep(time.Second)
		r.failCheckpoints()
		startsAt(index, at)
		r.crash()
		startsAt(index, time.Time{})
	})
}

func TestTheOldestTransactionGivesWayToAFullLog(t *testing.T) {
	bubble(t, func(r *rig) {
		r.put("IN", "order")
		stuck := r.connectAs("stuck job")
		oldest, small := r.pinLog(stuck), r.connect().Begin()
		r.must(oldest.Ack(r.take(stuck, "IN", "order"), false))
		r.must(putIn(small, "SMALL", text("needs no log yet")))
		for r.Status().Log.SecondariesInUse < 2 {
			r.churn(8 << 10)
		}
		younger := r.pinLog(r.connectAs("younger"))
		for oldest.Err() == nil {
			r.churn(8 << 10)
		}
		r.wantSaid("AMQ7469", "stuck job")
		r.wantReason(commit(oldest), reason.BackedOut)
		r.must(errors.Join(commit(younger), commit(small)))
		r.crash()
		r.expect("IN", "order")
		r.expect("PINNED", pinningBody)
	})
}

func TestAHungTransactionIsListedAndCanBeEnded(t *testing.T) {
	for name, end := range map[string]func(r *rig, owner *Session){
		"by its timeout": func(*rig, *Session) { time.Sleep(time.Minute + time.Second) },
		"by an operator": func(r *rig, owner *Session) { r.must(r.StopConnection(owner.ID())) },
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(r *rig) {
				r.define(object.QMgr, "", "UOWTIMEOUT=60")
				r.fill("IN", 40, kibibyte)
				owner := r.connectAs("frozen")
				tx := owner.Begin()
				for i := range 40 {
					r.must(tx.Ack(r.take(owner, "IN", kibibyteBody(i)), false))
				}
				r.must(putIn(tx, "OUT", text("reply")))
				r.churn(3 << 20)
				if c := r.Connections()[1]; c.Application != "frozen" || len(c.Transactions) != 1 || c.Transactions[0].Messages != 41 {
					r.Fatalf("it is listed as %+v", c)
				}
				end(r, owner)
				r.wantReason(commit(tx), reason.BackedOut)
				if in, out := r.status("IN"), r.status("OUT"); in.Available != 40 || out.Depth != 0 {
					r.Errorf("%d messages came back, and %d were put", in.Available, out.Depth)
				}
			})
		})
	}
}

func TestCommitAndRollbackWorkWithAFullLog(t *testing.T) {
	bubble(t, func(r *rig) {
		r.put("IN", "a", "b")
		committing, rollingBack, small := r.pinLog(r.s), r.pinLog(r.s), r.s.Begin()
		r.must(committing.Ack(r.take(r.s, "IN", "a"), false))
		r.must(rollingBack.Ack(r.take(r.s, "IN", "b"), false))
		r.must(putIn(small, "SMALL", kibibyte(0)))
		r.define(object.QLocal, "Q")
		// With no checkpoint, nothing frees the log.
		r.disk.SetHook(func(op simdisk.Op) error {
			if op.Kind == simdisk.OpWrite && strings.HasPrefix(op.Path, "/data") {
				return simdisk.ErrIO
			}
			return nil
		})
		if r.Checkpoint(context.Background()) == nil {
			r.Fatal("the checkpoint did not fail")
		}
		var err error
		for err == nil {
			err = putOn(r.s, "Q", text("x"))
		}
		r.wantReason(err, reason.ResourceProblem)
		r.wantSaid("AMQ7463", "full")
		rollingBack.Rollback()
		r.must(errors.Join(commit(committing), commit(small)))
		r.crash()
		r.expect("IN", "b")
		r.expect("PINNED", pinningBody)
		r.expect("SMALL", kibibyteBody(0))
	})
}

// A small transaction is logged only at its commit, so its put must answer for the room.
func TestAllTheTransactionsThatFitCommitAtOnce(t *testing.T) {
	bubble(t, func(r *rig) {
		r.slowSyncs(time.Millisecond)
		var open []*Tx
		var err error
		for err == nil {
			open = append(open, r.s.Begin())
			err = putIn(open[len(open)-1], "Q", kibibyte(0))
		}
		r.wantReason(err, reason.ResourceProblem)
		results := make(chan error, len(open))
		for _, tx := range open {
			tx.Commit(func(err error) { results <- err })
		}
		for range open {
			r.must(<-results)
		}
		if depth := r.status("Q").Depth; depth != int64(len(open)-1) || depth < 100 {
			r.Errorf("%d messages came of %d transactions", depth, len(open))
		}
	})
}

func TestStalledCheckpointsSlowProducersAndSaySo(t *testing.T) {
	for name, build := range map[string]func(int) *message.Message{
		"persistent":     kibibyte,
		"non-persistent": func(i int) *message.Message { return text(kibibyteBody(i), volatile) },
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(r *rig) {
				const depth = 4000
				r.define(object.QLocal, "Q")
				release := r.stall("/data/queues")
				filled := make(chan struct{})
				go func() { defer close(filled); r.fill("Q", depth, build) }()
				time.Sleep(time.Minute)
				if s := r.status("Q"); s.Depth == depth || r.Status().Log.SecondariesInUse > 0 {
					r.Errorf("the producer was not held: %d messages are in", s.Depth)
				}
				r.wantSaid("AMQ7466", "checkpoint")
				r.must(ack(r.s, r.take(r.s, "Q", kibibyteBody(0))))
				release()
				<-filled
				if s := r.status("Q"); s.Depth != depth-1 {
					r.Errorf("%d messages are left", s.Depth)
				}
			}, func(c *Config) { c.TailMemory, c.LogFilePages = 256<<10, 256 })
		})
	}
}

func TestAStalledCheckpointIsReportedBeforeTheLogFills(t *testing.T) {
	bubble(t, func(r *rig) {
		r.put("Q", "survivor")
		r.stall("/data/queues")
		go func() { _ = r.Checkpoint(context.Background()) }()
		for range 25 {
			r.put("Q", "trickle")
			time.Sleep(time.Second)
		}
		r.wantSaid("KLQ0030W", "/data")
		if full := r.said("AMQ746"); len(full) > 0 {
			r.Errorf("the log filled: %v", full)
		}
	})
}

func TestStatusAnswersWhileTheLogStalls(t *testing.T) {
	bubble(t, func(r *rig) {
		r.put("Q", "first")
		release, began := r.stall("/log"), time.Now()
		result := make(chan error, 1)
		go func() { result <- putOn(r.s, "Q", text("second")) }()
		time.Sleep(time.Minute)
		if s := r.Status(); !s.Log.WritingSince.Equal(began) || r.status("Q").Depth != 1 || len(r.Connections()) != 1 || r.LogStatus().Type == "" {
			r.Errorf("status is %+v", s)
		}
		r.wantSaid("KLQ0030W", "/log")
		r.must(putOn(r.connect(), "Q", text("needs no log", volatile)))
		release()
		r.must(<-result)
		r.wantSaid("AMQ6729", "1m0s")
	})
}
