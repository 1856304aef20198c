package replica

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/roster"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/storage/wal"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

func TestAShortAbsenceNeedsNoSnapshot(t *testing.T) {
	inGroup(t, func(r *rig) {
		away := r.replicas()[0]
		testkit.Check(r, r.stop(away))
		r.put("Q", "meanwhile")
		r.churn(4) // more than the primaries; five can come to twice them, which is more than is kept
		r.start(away)
		r.expectOn(away, "Q", "meanwhile")
		if n := r.member(away).Status().Snapshots; n != 0 {
			r.Errorf("it took %d snapshots", n)
		}
	})
}

func TestStoppingAllInTurnNeedsNoSnapshot(t *testing.T) {
	inGroup(t, func(r *rig) {
		r.churn(4)
		testkit.Check(r, r.stop(r.replicas()[0]))
		r.put("Q", "last")
		for _, name := range r.running() {
			testkit.Check(r, r.stop(name))
		}
		r.start(r.names...)
		r.expectOn("a", "Q", "last")
		for _, name := range r.names {
			if n := r.member(name).Status().Snapshots; n != 0 {
				r.Errorf("%s took %d snapshots", name, n)
			}
		}
	})
}

func TestTheLastToReturnFromAPowerCutNeedsNoSnapshot(t *testing.T) {
	inGroup(t, func(r *rig) {
		for range 8 {
			r.churn(4) // too fast for the members to have noted how far each other came
			r.crash(r.names...)
			r.start("a", "b")
			r.put("Q", "meanwhile")
			time.Sleep(10 * time.Second)
			r.start("c")
			r.expectOn("c", "Q", "meanwhile")
		}
		if n := r.said("c", "KLQ0512I") - 1; n != 0 { // the first was at the founding
			r.Errorf("it took %d snapshots", n)
		}
	})
}

func TestAnAbsentMemberDoesNotFillTheOthersDisks(t *testing.T) {
	inGroup(t, func(r *rig) {
		time.Sleep(idleElections * DefaultElectionTimeout) // log is also kept that long after the founding's snapshots
		away := r.replicas()[0]
		r.crash(away)
		r.put("Q", "meanwhile")
		for range 60 {
			r.churn(1)
			for _, name := range r.running() {
				// The primaries, twice as much for laggards, and one in passing at each end.
				if n := len(testkit.Files(r.disks[name], logDir)); n > 3+6+2 {
					r.Fatalf("%s has %d extents", name, n)
				}
			}
		}
		for _, name := range r.running() {
			if n := len(testkit.Files(r.disks[name], logDir)); n > 4 {
				r.Errorf("%s keeps %d extents for a member that needs a snapshot anyway", name, n)
			}
		}
		r.start(away)
		r.expectOn(away, "Q", "meanwhile")
		if n := r.member(away).Status().Snapshots; n != 1 {
			r.Errorf("it took %d snapshots", n)
		}
	})
}

func TestASnapshotCarriesOpenTransactions(t *testing.T) {
	inGroup(t, func(r *rig) {
		_, m := r.active()
		s := r.connect(m)
		p, tx, bodies := r.producer(s, "Q"), s.Begin(), numbered(12, 20_000)
		for _, body := range bodies {
			testkit.Check(r, tx.Put(ctx, p, enginetest.Text(body)))
		}
		r.put("OTHER", "after the pieces")
		emptied := r.replicas()[0]
		r.crash(emptied)
		r.disks[emptied] = nil
		r.start(emptied)
		r.eventually("it has joined", func() bool { return r.member(emptied).Status().Role == roster.Replica })
		r.crash(emptied)
		r.start(emptied)
		testkit.Check(r, enginetest.Commit(tx))
		r.expectOn(emptied, "Q", bodies...)
	})
}

func TestAPowerCutAtEveryStepOfASnapshot(t *testing.T) {
	for step, reached := 1, true; reached; step++ {
		inGroup(t, func(r *rig) {
			away := r.replicas()[0]
			r.put("Q", "before")
			testkit.Check(r, r.stop(away))
			r.put("Q", "after")
			r.churn(12)

			disk := r.disks[away]
			var left atomic.Int64
			var began atomic.Bool
			left.Store(int64(step))
			disk.SetHook(func(op simdisk.Op) error {
				if strings.Contains(op.Path, "incoming") && op.Kind == simdisk.OpMkdir {
					began.Store(true)
				}
				if began.Load() && op.Kind != simdisk.OpRead && left.Add(-1) == 0 {
					disk.PowerCut()
				}
				return nil
			})
			r.start(away)
			r.eventually("it is cut or has caught up", func() bool {
				s := r.member(away).Status()
				return left.Load() <= 0 || s.Snapshots > 0 && s.Active != "" && s.Waiting == ""
			})
			reached = left.Load() <= 0
			r.crash(away)
			r.start(away)
			r.expectOn(away, "Q", "before", "after")
			if r.said(away, "KLQ0517E") > 0 || strings.Contains(fmt.Sprint(testkit.Files(r.disks[away], "/")), "incoming") {
				r.Fatalf("step %d left it damaged or untidy: %v", step, testkit.Files(r.disks[away], "/"))
			}
		})
		if t.Failed() {
			t.Fatalf("at step %d", step)
		} else if testing.Short() {
			step += 9
		}
	}
}

// Raft learns how far a member has come only at its next probe.
func TestAMemberThatIsInSyncAfterASnapshotCanTakeOverAtOnce(t *testing.T) {
	inGroup(t, func(r *rig) {
		away := r.replicas()[0]
		testkit.Check(r, r.stop(away))
		r.put("Q", "missed")
		r.churn(12)
		time.Sleep(5 * time.Second)
		r.mu.Lock()
		r.loses = func(m *pb.Message) bool { return m.GetType() == pb.MsgAppResp && !m.GetReject() }
		r.mu.Unlock()
		r.start(away)
		r.level()
		synctest.Wait()
		r.lose(0, pb.MsgAppResp)
		r.expectOn(away, "Q", "missed")
	})
}

func queueFiles(r *rig, name string) []string { return testkit.Files(r.disks[name], dataDir+"/queues") }

func TestADamagedQueueIsRepairedFromTheOthers(t *testing.T) {
	for _, onActive := range []bool{true, false} {
		inGroup(t, func(r *rig) {
			bodies := numbered(40, 3000)
			r.put("Q", bodies...)
			victim, _ := r.active()
			if !onActive {
				victim = r.replicas()[0]
			}
			r.level()
			m, _ := r.member(victim).Manager()
			testkit.Check(r, m.Recovery().Checkpoint(ctx))
			r.flip(victim, queueFiles(r, victim)[0], 30_000)
			r.eventually("the scrub finds it, and it is repaired", func() bool { return r.said(victim, "KLQ0009I") == 1 })
			if s := r.member(victim).Status(); s.Takeovers > 1 || r.said(victim, "KLQ0517E") > 0 {
				r.Errorf("the repair was not done in place: %+v", s)
			}
			r.crash(victim)
			r.start(victim)
			r.expectOn(victim, "Q", bodies...)
		})
	}
}

func TestDamageIsNotCopiedToAnotherMember(t *testing.T) {
	inGroup(t, func(r *rig) {
		bodies := numbered(40, 3000)
		r.put("Q", bodies...)
		active, m := r.active()
		testkit.Check(r, m.Recovery().Checkpoint(ctx))
		r.flip(active, queueFiles(r, active)[0], 30_000)
		emptied := r.replicas()[0]
		r.crash(emptied)
		r.disks[emptied] = nil
		r.start(emptied)
		r.eventually("it has joined", func() bool { return r.member(emptied).Status().Role == roster.Replica })
		r.expectOn(emptied, "Q", bodies...)
		if r.said(emptied, "AMQ7472E") > 0 || r.said(active, "KLQ0009I") != 1 {
			r.Error("the damage was not found and repaired before the copy")
		}
	})
}

func TestAMemberWithADamagedQueueLeavesTheLeadToOthers(t *testing.T) {
	scenario(t, func(r *rig) {
		r.tune = func(_ string, cfg *Config) { cfg.QMgr.NoAutoRecover = true }
		r.start(r.names...)
		r.put("Q", numbered(40, 3000)...)
		r.level()
		for _, name := range r.names {
			testkit.Check(r, r.stop(name))
		}
		testkit.Check(r, r.disks["a"].Remove(queueFiles(r, "a")[0]))
		r.start(r.names...)
		for range 20 {
			active, _ := r.active()
			if active == "a" {
				r.Fatal("the damaged member leads")
			}
			r.crash(active)
			r.start(active)
		}
	})
}

func TestAMemberWithADamagedLogHasNoVoteUntilItIsRepaired(t *testing.T) {
	inGroup(t, func(r *rig) {
		active, _ := r.active()
		behind, victim := r.replicas()[0], r.replicas()[1]
		r.crash(behind)
		r.put("Q", "on two disks")
		time.Sleep(time.Second)
		m, _ := r.member(victim).Manager()
		end := m.Status().Log.End
		r.crash(victim, active)
		for page := int64(1); page < end.Offset()/vfs.PageSize-1; page++ {
			r.flip(victim, logDir+"/"+wal.ExtentName(end.Extent()), page*vfs.PageSize+20)
		}

		r.start(behind, victim)
		time.Sleep(time.Minute)
		if s := r.member(victim).Status(); r.member(behind).Status().Takeovers > 0 || s.Role != roster.Joining || r.said(victim, "KLQ0517E") != 1 {
			r.Fatalf("two members that lack a confirmed message have made a majority: %+v", s)
		}
		r.start(active)
		r.eventually("it has joined", func() bool { return r.member(victim).Status().Role == roster.Replica })
		r.expectOn(victim, "Q", "on two disks")
		if !strings.Contains(fmt.Sprint(testkit.Files(r.disks[victim], "/log")), "active.damaged-") {
			r.Error("the damaged log was not kept")
		}
	})
}

func TestDissolveKeepsAllThatTheLogHolds(t *testing.T) {
	inGroup(t, func(r *rig) {
		survivor := r.replicas()[0]
		r.crash(r.replicas()[1])
		r.put("Q", "confirmed, and not yet known here to be")
		r.crash(survivor)
		r.crash(r.running()[0])
		_, err := engine.Open(ctx, r.config(survivor))
		testkit.WantError(r, err, "member "+survivor+" of a replicated group", "dissolve")
		testkit.Check(r, Dissolve(ctx, r.config(survivor)))
		testkit.WantError(r, Dissolve(ctx, r.config(survivor)), "nothing to dissolve")

		alone, err := engine.Open(ctx, r.config(survivor))
		testkit.Check(r, err)
		r.putOn(alone, "Q", "alone")
		testkit.Check(r, alone.Close(ctx))
		r.disks = map[string]*simdisk.Disk{survivor: r.disks[survivor]}
		r.start(r.names...)
		r.expectOn(r.replicas()[0], "Q", "confirmed, and not yet known here to be", "alone")
	})
}
