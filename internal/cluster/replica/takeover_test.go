package replica

import (
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

func TestTakeoverKeepsConfirmedWorkAndRollsBackTheRest(t *testing.T) {
	inGroup(t, func(r *rig) {
		first, m := r.active()
		r.put("Q", "one", "two")
		s := r.connect(m)
		p, tx := r.producer(s, "Q"), s.Begin()
		testkit.Check(r, tx.Put(ctx, p, enginetest.Text(strings.Repeat("a piece ", 10_000))))
		fleeting := enginetest.Text("non-persistent")
		fleeting.Persistence = message.NonPersistent
		testkit.Check(r, enginetest.Send(p, fleeting))
		r.put("Q", "three")

		crashed := time.Now()
		r.crash(first)
		second, m := r.active()
		if took := time.Since(crashed); took > 3*time.Second {
			r.Errorf("the takeover took %v of the fake clock", took)
		}
		r.start(first)
		r.churn(8) // which the transaction would pin, had it not been rolled back
		if status := m.Status().Log; status.SecondariesInUse > 0 {
			r.Errorf("%s uses secondaries: %+v", second, status.Holds)
		}
		r.expectOn(first, "Q", "one", "two", "three")
	})
}

func TestACommitWaitsForAMajoritysDisks(t *testing.T) {
	inGroup(t, func(r *rig) {
		active, m := r.active()
		p := r.producer(r.connect(m), "Q")
		gates := map[string]chan struct{}{}
		for _, name := range r.replicas() {
			gates[name] = make(chan struct{})
			gate := gates[name]
			r.disks[name].SetHook(func(op simdisk.Op) error {
				if op.Kind == simdisk.OpSync {
					<-gate
				}
				return nil
			})
		}
		result := make(chan error, 1)
		testkit.Check(r, p.Put(ctx, enginetest.Text("x"), func(err error) { result <- err }))
		if time.Sleep(15 * time.Second); len(result) > 0 {
			r.Errorf("answered %v with one disk of three", <-result)
		}
		replicas := r.replicas()
		if s := r.member(active).Status(); !strings.Contains(s.Waiting, "disks of "+strings.Join(replicas, ", ")) || r.said(active, "KLQ0519W") != 1 {
			r.Errorf("it does not say what it waits for: %+v", s)
		}
		close(gates[replicas[0]])
		defer close(gates[replicas[1]])
		testkit.Check(r, <-result)
	})
}

func TestABatchDoesNotWaitForTheLastToCommit(t *testing.T) {
	inGroup(t, func(r *rig) {
		_, m := r.active()
		p, gate := r.producer(r.connect(m), "Q"), make(chan struct{})
		r.level()
		for _, name := range r.replicas() {
			r.disks[name].SetHook(func(simdisk.Op) error { <-gate; return nil })
		}
		defer close(gate)
		before := m.Status().Log.Records
		for range 8 {
			testkit.Check(r, p.Put(ctx, enginetest.Text("x"), nil))
			synctest.Wait()
		}
		if written := m.Status().Log.Records - before; written != 8 {
			r.Errorf("%d of 8 entries are on their way", written)
		}
	})
}

func TestAMemberThatIsCutOffConfirmsNothingAndStopsDelivering(t *testing.T) {
	inGroup(t, func(r *rig) {
		first, m := r.active()
		others := r.replicas()
		r.put("Q", "kept")
		s := r.connect(m)
		p := r.producer(s, "Q")
		c, err := s.OpenConsumer(ctx, "Q", engine.ConsumerOptions{})
		testkit.Check(r, err)

		r.isolate(first, true)
		if err := enginetest.Send(p, enginetest.Text("doubtful")); !errors.Is(err, reason.OutcomeUnknown) {
			r.Fatalf("the put was answered with %v", err)
		}
		if d, _, err := c.Next(); d != nil || !errors.Is(err, reason.QMgrNotAvailable) {
			r.Fatalf("the consumer got %v, %v", d, err)
		}
		_, m = r.active(others...)
		r.putOn(m, "Q", "later")
		r.eventually("it says why it waits", func() bool { return strings.Contains(r.member(first).Status().Waiting, "only 1 of the 3") })

		// Its log now has an entry that the next leader's replaces.
		term := r.member(others[0]).Status().Term
		r.isolate(first, false)
		r.level()
		if now := r.member(first).Status().Term; now != term {
			r.Errorf("its return caused an election, from term %d to %d", term, now)
		}
		r.crash(first)
		r.start(first)
		r.expectOn(first, "Q", "kept", "later")
	})
}

func TestNoMemberDeliversWhileAnotherIsActive(t *testing.T) {
	for offset := range time.Duration(electionTicks) {
		inGroup(t, func(r *rig) {
			first, m := r.active()
			others := r.replicas()
			r.put("Q", "one")
			s := r.connect(m)
			p := r.producer(s, "Q")
			c, err := s.OpenConsumer(ctx, "Q", engine.ConsumerOptions{})
			testkit.Check(r, err)
			time.Sleep(offset * DefaultElectionTimeout / electionTicks)

			r.isolate(first, true)
			r.active(others...)
			if m.InTouch() {
				r.Error("it takes itself to be in touch")
			}
			fleeting, put := enginetest.Text("non-persistent"), make(chan error)
			fleeting.Persistence = message.NonPersistent
			go func() { put <- enginetest.Send(p, fleeting) }()
			d, _, err := c.Next()
			if putErr := <-put; d != nil || err == nil || putErr == nil {
				r.Errorf("a get gave %v, %v, and a put %v", d, err, putErr)
			}
		})
	}
}

func TestAShortSilenceOnlyHoldsDeliveriesUp(t *testing.T) {
	scenario(t, func(r *rig) {
		// The others are slow to stand, so the silence is the leader's to judge.
		r.tune = func(name string, cfg *Config) {
			if name != "a" {
				cfg.ElectionTimeout = 10 * DefaultElectionTimeout
			}
		}
		r.start(r.names...)
		r.eventually("a serves", func() bool { m, active := r.member("a").Manager(); return active && m.InTouch() })
		_, m := r.active("a")
		r.put("Q", "one")
		r.isolate("a", true)
		r.eventually("the lease ends", func() bool { return !m.InTouch() })
		time.AfterFunc(time.Millisecond, func() { r.isolate("a", false) })
		if got := r.drain(m, "Q"); len(got) != 1 {
			r.Errorf("got %q", got)
		}
	})
}

func TestACleanStopHandsOverFirst(t *testing.T) {
	inGroup(t, func(r *rig) {
		first, m := r.active()
		r.crash(r.replicas()[0]) // so the successor needs the vote of the one that stops
		second := r.replicas()[0]
		p, results := r.producer(r.connect(m), "Q"), make(chan error, 50)
		time.Sleep(3 * time.Second)
		for _, body := range numbered(cap(results), 4) {
			testkit.Check(r, p.Put(ctx, enginetest.Text(body), func(err error) { results <- err }))
		}
		began := time.Now()
		testkit.Check(r, r.stop(first))
		for range cap(results) {
			testkit.Check(r, <-results)
		}
		if s := r.member(second).Status(); s.Term < 2 || r.said(first, "KLQ0504I") != 1 || time.Since(began) >= DefaultElectionTimeout {
			r.Errorf("after %v: %+v", time.Since(began), s)
		}
		r.start(first)
		r.expectOn(second, "Q", numbered(cap(results), 4)...)
	})
}

func TestAHandOverReturnsOnlyOnceTheSuccessorServes(t *testing.T) {
	inGroup(t, func(r *rig) {
		for _, via := range r.names {
			to := r.replicas()[0]
			testkit.Check(r, r.member(via).HandOver(ctx, to))
			if _, serves := r.member(to).Manager(); !serves {
				r.Errorf("%s says that %s is active, which is not so yet", via, to)
			}
			r.level()
		}
	})
}

func TestAHandOverOutlastsLostMessages(t *testing.T) {
	for _, lost := range []pb.MessageType{pb.MsgTimeoutNow, pb.MsgApp, pb.MsgAppResp} {
		inGroup(t, func(r *rig) {
			first, _ := r.active()
			to := r.replicas()[0]
			r.isolate(to, true)
			r.put("Q", "missed")
			r.lose(1, lost)
			r.isolate(to, false)
			began := time.Now()
			testkit.Check(r, r.member(first).HandOver(ctx, to))
			if took := time.Since(began); took >= DefaultElectionTimeout {
				r.Errorf("with a %v lost, it took an election: %v", lost, took)
			}
			r.expectOn(to, "Q", "missed")
		})
	}
}

func TestAHandOverIsRepeatedIfAnotherMemberWins(t *testing.T) {
	for range 10 {
		inGroup(t, func(r *rig) {
			first, _ := r.active()
			to, term := r.replicas()[0], r.member(first).Status().Term
			r.mu.Lock()
			r.loses = func(m *pb.Message) bool { return m.GetType() == pb.MsgTimeoutNow && m.GetTerm() == term }
			r.mu.Unlock()
			testkit.Check(r, r.member(first).HandOver(ctx, to))
			if _, serves := r.member(to).Manager(); !serves {
				r.Errorf("%s does not serve", to)
			}
		})
	}
}

func TestAReplicaNamesTheActiveMember(t *testing.T) {
	scenario(t, func(r *rig) {
		r.tune = func(name string, cfg *Config) { cfg.Ports = func() (string, string) { return name + ":5672", "" } }
		r.start(r.names...)
		r.level()
		active, _ := r.active()
		m, serves := r.member(r.replicas()[0]).Manager()
		_, err := m.Connect(engine.Client{Trusted: true})
		testkit.WantError(r, err, "is a replica", active+":5672")
		testkit.WantError(r, m.Define(ctx, object.QLocal, "Q", func(*object.Def) (map[string]string, error) { return nil, nil }), active+":5672")
		if serves || !errors.Is(err, reason.QMgrNotAvailable) {
			r.Errorf("serves: %v; %v", serves, err)
		}
	})
}

func TestAnActiveMemberWhoseDiskStallsGivesWay(t *testing.T) {
	inGroup(t, func(r *rig) {
		first, m := r.active()
		others, gate := r.replicas(), make(chan struct{})
		p := r.producer(r.connect(m), "Q")
		r.disks[first].SetHook(func(simdisk.Op) error { <-gate; return nil })
		defer close(gate)
		if err := enginetest.Send(p, enginetest.Text("reaches the others")); !errors.Is(err, reason.OutcomeUnknown) {
			r.Fatalf("the put was answered with %v", err)
		}
		if _, m = r.active(others...); len(r.drain(m, "Q")) != 1 {
			r.Error("the message that both replicas synced is not there")
		}
	})
}

func TestPutsAreRefusedBeforeTheReplicasDisksStallTheGroup(t *testing.T) {
	inGroup(t, func(r *rig) {
		_, m := r.active()
		p := r.producer(r.connect(m), "Q")
		for _, name := range r.replicas() {
			r.disks[name].SetCapacity(r.disks[name].Used() + 256<<10)
		}
		var err error
		confirmed := 0
		for ; err == nil && confirmed < 10_000; time.Sleep(50 * time.Millisecond) {
			if err = enginetest.Send(p, enginetest.Text(strings.Repeat("x", 4000))); err == nil {
				confirmed++
			}
		}
		if testkit.WantError(r, err, "the disk of member"); !errors.Is(err, reason.QueueSpace) || len(r.drain(m, "Q")) != confirmed {
			r.Fatalf("%v, after %d puts", err, confirmed)
		}
		r.eventually("puts resume", func() bool { return enginetest.Send(p, enginetest.Text("again")) == nil })
	})
}

func TestAnEntryLargerThanAReplicasLog(t *testing.T) {
	scenario(t, func(r *rig) {
		r.tune = func(name string, cfg *Config) {
			if name == "a" {
				cfg.QMgr.LogFilePages = 16 * extentPages
			}
		}
		r.start(r.names...)
		r.expectOn("a", "Q")
		r.crash("c")
		large := strings.Repeat("0123456789", 300_000)
		r.put("Q", large)
		r.start("c")
		r.expectOn("c", "Q", large)
		r.churn(20)
		r.eventually("the log is its own size again", func() bool { return len(testkit.Files(r.disks["b"], logDir)) <= 5 })
	})
}
