package replica

import (
	"context"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/roster"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

// stallSyncs holds a host's syncs until resume is called.
func (r *rig) stallSyncs(name string) (resume func()) {
	gate := make(chan struct{})
	r.disks[name].SetHook(func(op simdisk.Op) error {
		if op.Kind == simdisk.OpSync {
			<-gate
		}
		return nil
	})
	var resumed atomic.Bool
	return func() {
		if !resumed.Swap(true) {
			close(gate)
		}
	}
}

// fuse ends a host's disk at its nth change, counted from the first that begins accepts.
// It returns what the host finds afterwards, or nil if there were not that many.
func (r *rig) fuse(name string, n int, kill bool, begins func(simdisk.Op) bool) (after func() *simdisk.Disk) {
	var left atomic.Int64
	var began atomic.Bool
	var found atomic.Pointer[simdisk.Disk]
	disk := r.disks[name]
	left.Store(int64(n))
	disk.SetHook(func(op simdisk.Op) error {
		if begins(op) {
			began.Store(true)
		}
		switch {
		case !began.Load() || op.Kind == simdisk.OpRead || left.Add(-1) != 0:
		case kill:
			found.Store(disk.Kill())
		default:
			found.Store(disk.PowerCut())
		}
		return nil
	})
	return found.Load
}

// atEveryStep calls test with 1, 2 and so on until it reports that there is no such step.
// Power cuts and kills take turns.
func atEveryStep(t *testing.T, test func(r *rig, step int, kill bool) (reached bool)) {
	for step, reached := 1, true; reached; step++ {
		scenario(t, func(r *rig) { reached = test(r, step, step%2 == 0) })
		if t.Failed() {
			t.Fatalf("at step %d", step)
		} else if testing.Short() {
			step += 8
		}
	}
}

func TestNoMemberLeadsBeforeItsOwnVoteIsOnDisk(t *testing.T) {
	inGroup(t, func(r *rig) {
		first, _ := r.active()
		stalled, other := r.replicas()[0], r.replicas()[1]
		defer r.stallSyncs(stalled)()
		began := time.Now()
		_, err := r.member(first).command(ctx, request{Op: opHandOver, Peer: peer(stalled)})
		testkit.Check(r, err)
		r.eventually("another takes over", func() bool {
			if r.member(other).Status().Active == stalled {
				r.Fatal("it leads a term that a power cut would make it forget, and could lead again")
			}
			return r.member(first).Status().Takeovers+r.member(other).Status().Takeovers > 1
		})
		if took := time.Since(began); took > 5*time.Second {
			r.Errorf("none was active for %v", took)
		}
	})
}

func TestAnOldCopyStaysRefusedWithoutItsWitness(t *testing.T) {
	inGroup(t, func(r *rig) {
		r.expectOn("a", "Q")
		testkit.Check(r, r.stop("b"))
		testkit.Check(r, r.stop("c"))
		backup := r.copyOf(r.disks["c"])
		r.start("c")
		r.put("Q", "on a and c")
		r.level()
		r.crash("c")
		whole := r.disks["c"]
		r.disks["c"] = backup
		r.start("c")
		testkit.WantError(r, r.ends("c"), "restored from a backup")

		r.crash("a")
		r.start("b", "c") // as a service manager would
		time.Sleep(time.Minute)
		if r.member("b").Status().Takeovers+r.member("c").Status().Takeovers > 0 {
			r.Fatal("two members that lack a confirmed message have made a majority")
		}
		testkit.WantError(r, r.ends("c"), "restored from a backup")
		r.disks["c"] = whole
		r.start("c")
		r.expectOn("b", "Q", "on a and c")
	})
}

func TestAChangeOfMembersGetsRoomThatGetsHaveBeenPromised(t *testing.T) {
	inGroup(t, func(r *rig) {
		bodies := numbered(200, 4)
		r.put("Q", bodies...)
		active, m := r.active()
		testkit.Check(r, m.Recovery().Checkpoint(ctx))
		time.Sleep(5 * time.Second)
		s := r.connect(m)
		c, err := s.OpenConsumer(ctx, "Q", engine.ConsumerOptions{Unseen: true}) // so that it needs no disk
		testkit.Check(r, err)
		resume, results := r.stallSyncs(active), make(chan error, len(bodies)+1)
		defer resume()
		for range bodies {
			d, _, err := c.Next()
			testkit.Check(r, err)
			s.Ack([]*engine.Delivery{d}, func(err error) { results <- err })
			synctest.Wait()
		}
		go func() { results <- r.member(active).Add(ctx, peer("d")) }()
		synctest.Wait()
		resume()
		for range cap(results) {
			testkit.Check(r, <-results)
		}
	})
}

func TestAnInterruptedDissolveNeverRejoinsWithWhatWasNotCommitted(t *testing.T) {
	atEveryStep(t, func(r *rig, step int, kill bool) bool {
		r.start(r.names...)
		r.expectOn("a", "Q")
		r.put("Q", "kept")
		r.level()
		_, m := r.active()
		p := r.producer(r.connect(m), "Q")
		r.isolate("a", true)
		for _, body := range numbered(4, 40_000) { // in batches of 1, 1 and 2
			testkit.Check(r, p.Put(ctx, enginetest.Text(body), func(error) {}))
			synctest.Wait()
		}
		r.crash("a")
		r.isolate("a", false)

		// Its log is read slowly, so that checkpoints fall in between.
		cfg := r.config("a")
		cfg.CheckpointRecords, cfg.FS = 1, slowReads{cfg.FS}
		after := r.fuse("a", step, kill, func(simdisk.Op) bool { return true })
		if err := Dissolve(ctx, cfg); after() == nil {
			testkit.Check(r, err)
			return false
		}
		r.disks["a"] = after()

		r.active("b", "c")
		r.put("Q", numbered(5, 8)...)
		r.start("a") // the others were not lost after all
		time.Sleep(10 * time.Second)
		err := r.member("a").Err()
		if err == nil {
			r.expectOn("a", "Q", append([]string{"kept"}, numbered(5, 8)...)...)
			return true
		}
		if _ = r.stop("a"); !strings.Contains(err.Error(), "standalone queue manager, whose") {
			testkit.WantError(r, err, "keelq group dissolve")
			testkit.Check(r, Dissolve(ctx, r.config("a")))
		}
		alone, err := engine.Open(ctx, r.config("a"))
		testkit.Check(r, err)
		defer alone.Close(ctx)
		if got := r.drain(alone, "Q"); len(got) != 5 {
			r.Errorf("it has %d messages", len(got))
		}
		return true
	})
}

type slowReads struct{ vfs.FS }

func (s slowReads) OpenRead(name string) (vfs.File, error) {
	f, err := s.FS.OpenRead(name)
	if err != nil || !strings.HasPrefix(name, logDir) {
		return f, err
	}
	return slowFile{f}, nil
}

type slowFile struct{ vfs.File }

func (f slowFile) ReadAt(b []byte, offset int64) (int, error) {
	time.Sleep(time.Second)
	return f.File.ReadAt(b, offset)
}

func TestACrashAtEveryStepOfSettingDamageAside(t *testing.T) {
	for name, damage := range map[string]func(*rig){
		"log": func(r *rig) {
			for _, file := range testkit.Files(r.disks["c"], logDir) {
				r.flip("c", file, 20)
			}
		},
		"manifests": func(r *rig) {
			r.flip("c", dataDir+"/manifest.1", 40)
			r.flip("c", dataDir+"/manifest.2", 40)
		},
	} {
		t.Run(name, func(t *testing.T) {
			atEveryStep(t, func(r *rig, step int, kill bool) bool {
				r.start(r.names...)
				r.put("Q", "kept")
				r.level()
				testkit.Check(r, r.stop("c"))
				damage(r)
				after := r.fuse("c", step, kill, func(op simdisk.Op) bool { return op.Kind == simdisk.OpRename && !strings.Contains(op.Path, "incoming") })
				r.start("c")
				r.eventually("it is cut or has joined", func() bool { return after() != nil || r.member("c").Status().Role != roster.Joining })
				if after() == nil {
					return false
				}
				_ = r.stop("c")
				r.disks["c"] = after()
				r.start("c")
				r.eventually("it has joined", func() bool { return r.member("c").Status().Role == roster.Replica })
				r.expectOn("c", "Q", "kept")
				return true
			})
		})
	}
}

func TestACrashAtEveryStepOfFounding(t *testing.T) {
	for _, victim := range []string{"a", "b"} {
		atEveryStep(t, func(r *rig, step int, kill bool) bool {
			r.fillAlone("a", "kept")
			r.fillAlone("b")
			after := r.fuse(victim, step, kill, func(op simdisk.Op) bool { return op.Kind == simdisk.OpWrite })
			r.start(r.names...)
			r.eventually("it is cut or founded", func() bool { return after() != nil || r.member("c").Status().Active != "" })
			if after() == nil {
				return false
			}
			_ = r.stop(victim)
			r.disks[victim] = after()
			r.start(victim)
			r.expectOn("b", "Q", "kept")
			return true
		})
	}
}

func TestTheRestOfADissolvedGroupCannotEndAMember(t *testing.T) {
	inGroup(t, func(r *rig) {
		r.crash(r.names...)
		testkit.Check(r, Dissolve(ctx, r.config("a")))
		r.names = []string{"a", "d", "e"}
		r.start(r.names...)
		r.put("Q", "ours")
		r.level()
		r.names = []string{"a", "b", "c"}
		r.start("b", "c") // their hosts come back
		r.crash("d", "e")
		time.Sleep(time.Minute)
		testkit.Check(r, r.member("a").Err())
	})
}

func TestAMemberWithNoRoomForACopyDoesNotWearOutTheActiveOne(t *testing.T) {
	for _, emptied := range []bool{false, true} {
		inGroup(t, func(r *rig) {
			away := r.replicas()[0]
			testkit.Check(r, r.stop(away))
			r.put("Q", numbered(40, 50_000)...)
			r.churn(30)
			if emptied {
				r.disks[away] = nil
				r.fillAlone(away)
			}
			r.disks[away].SetCapacity(r.disks[away].Used() + 512<<10)
			r.start(away)
			_, m := r.active()
			before := m.Status().Checkpoints
			time.Sleep(2 * time.Minute)
			if n := m.Status().Checkpoints - before; n > 20 || n < 3 {
				r.Errorf("the active member took %d checkpoints", n)
			}
			r.disks[away].SetCapacity(simdisk.DefaultCapacity)
			r.eventually("it has joined", func() bool { return r.member(away).Status().Role == roster.Replica })
			r.level()
		})
	}
}

func TestAStuckMemberDoesNotFillTheOthersDisksUnderLoad(t *testing.T) {
	inGroup(t, func(r *rig) {
		active, m := r.active()
		defer r.stallSyncs(r.replicas()[0])()
		for range 300 {
			r.putOn(m, "Q", strings.Repeat("x", extentPages*vfs.PageSize/2))
			r.drain(m, "Q")
			time.Sleep(5 * time.Millisecond)
		}
		if n := len(testkit.Files(r.disks[active], logDir)); n > 20 {
			r.Errorf("it has %d extents", n)
		}
	})
}

func TestARemovalThatIsRefusedCostsNoTakeover(t *testing.T) {
	inGroup(t, func(r *rig) {
		active, m := r.active()
		r.crash(r.replicas()[0])
		time.Sleep(3 * time.Second)
		r.put("Q", "since")
		time.Sleep(3 * time.Second)
		testkit.WantError(r, r.member(active).Remove(ctx, active), "the group would stop")
		if _, now := r.active(); now != m {
			r.Error("the clients were disconnected for nothing")
		}
	})
}

func TestAQueueManagerWithADamagedQueueFoundsNoGroup(t *testing.T) {
	for _, damage := range []func(*rig){
		func(r *rig) { testkit.Check(r, r.disks["a"].Remove(queueFiles(r, "a")[0])) },
		func(r *rig) { r.flip("a", queueFiles(r, "a")[0], 30_000) },
	} {
		scenario(t, func(r *rig) {
			r.fillAlone("a", numbered(40, 3000)...)
			damage(r)
			r.start(r.names...)
			testkit.WantError(r, r.ends("a"), "damaged", "without --node")
			alone, err := engine.Open(ctx, r.config("a"))
			testkit.Check(r, err)
			testkit.Check(r, alone.Close(ctx))
		})
	}
}

func TestAProbeDoesNotReadALargeEntryAgainAndAgain(t *testing.T) {
	scenario(t, func(r *rig) {
		r.tune = func(_ string, cfg *Config) { cfg.QMgr.LogFilePages = 64 * extentPages }
		r.start(r.names...)
		r.expectOn("a", "Q")
		r.put("Q", "small")
		r.level()
		defer r.stallSyncs("c")()
		r.put("Q", "c answers nothing before it has synced this")
		time.Sleep(time.Second)
		r.isolate("c", true)
		r.put("Q", strings.Repeat("x", 3<<20), strings.Repeat("y", 3<<20))
		time.Sleep(10 * time.Second)
		var reads atomic.Int64
		r.disks["a"].SetHook(func(op simdisk.Op) error {
			if op.Kind == simdisk.OpRead && strings.HasPrefix(op.Path, logDir) {
				reads.Add(op.Length)
			}
			return nil
		})
		r.isolate("c", false)
		if time.Sleep(10 * time.Second); reads.Load() > 10*3<<20 {
			r.Errorf("it has read %d bytes", reads.Load())
		}
	})
}

func TestARestartedMemberKeepsTheLeaseThatItGave(t *testing.T) {
	for range 12 {
		inGroup(t, func(r *rig) {
			first, m := r.active()
			restarted, eager := r.replicas()[0], r.replicas()[1]
			r.mu.Lock()
			r.cut[[2]string{first, eager}] = true
			r.mu.Unlock()
			time.Sleep(3 * time.Second)
			r.isolate(first, true)
			r.crash(restarted)
			r.start(restarted)
			if r.active(restarted, eager); m.InTouch() {
				r.Error("two members deliver")
			}
		})
	}
}

// Nobody can tell that a majority is made of old copies. The member that has what
// they lack must say so when it meets them.
func TestAMemberWithAnotherHistoryIsRefusedAndKeepsIt(t *testing.T) {
	inGroup(t, func(r *rig) {
		r.expectOn("a", "Q")
		testkit.Check(r, r.stop("b"))
		testkit.Check(r, r.stop("c"))
		backup := r.copyOf(r.disks["c"])
		r.start("c")
		r.put("Q", "on a and c")
		r.level()
		time.Sleep(time.Second)
		r.crash("a", "c")
		r.disks["c"] = backup
		r.start("b", "c")
		r.put("Q", numbered(10, 4)...)
		r.level()
		for _, name := range r.running() { // so their terms pass a's
			testkit.Check(r, r.member(name).HandOver(ctx, name))
			r.level()
		}
		r.start("a")
		testkit.WantError(r, r.ends("a"), "another entry", "keelq group dissolve")
		testkit.Check(r, Dissolve(ctx, r.config("a")))
		alone, err := engine.Open(ctx, r.config("a"))
		testkit.Check(r, err)
		defer alone.Close(ctx)
		if got := r.drain(alone, "Q"); len(got) != 1 {
			r.Errorf("it has %q", got)
		}
	})
}

// The old copies begin the very term that they have forgotten, so to Raft the two
// histories match.
func TestAnotherHistoryInTheSameTermIsFound(t *testing.T) {
	inGroup(t, func(r *rig) {
		r.expectOn("a", "Q")
		r.level()
		r.crash(r.names...)
		backup := r.copyOf(r.disks["c"])
		// Two members that tick at the same instants may stand together, and a split vote uses up a term.
		r.tune = func(name string, cfg *Config) {
			if name == "c" {
				cfg.ElectionTimeout = DefaultElectionTimeout + electionTicks*time.Nanosecond
			}
		}
		r.start("a", "c")
		r.put("Q", "on a and c")
		r.level()
		forgotten := r.member("a").Status().Term
		r.crash("a", "c")
		r.disks["c"] = backup
		r.start("b", "c")
		r.put("Q", numbered(10, 4)...)
		if r.level(); r.member("c").Status().Term != forgotten {
			r.Fatal("the term was not used again")
		}
		r.start("a")
		testkit.WantError(r, r.ends("a"), "other entries", "keelq group dissolve")
		r.expectOn("b", "Q", numbered(10, 4)...)
	})
}

func TestAnotherHistoryIsNotOverwrittenByASnapshot(t *testing.T) {
	for _, forgetsTerm := range []bool{false, true} {
		inGroup(t, func(r *rig) {
			r.expectOn("a", "Q")
			r.level()
			r.crash("b", "c")
			backup := r.copyOf(r.disks["c"])
			if forgetsTerm {
				r.crash("a")
				r.start("a")
			}
			r.start("c")
			r.put("Q", "on a and c")
			r.level()
			time.Sleep(2 * DefaultElectionTimeout) // by when a's disk says that the put was committed
			r.crash("a", "c")
			r.disks["c"] = backup
			r.start("b", "c")
			for _, name := range []string{"b", "c", "b"} { // so their terms pass a's
				r.expectOn(name, "Q")
			}
			time.Sleep(idleElections * DefaultElectionTimeout)
			r.churn(20)
			r.start("a")
			testkit.WantError(r, r.ends("a"), "the copy of the queues", "keelq group dissolve")
			testkit.Check(r, Dissolve(ctx, r.config("a")))
			alone, err := engine.Open(ctx, r.config("a"))
			testkit.Check(r, err)
			defer alone.Close(ctx)
			if got := r.drain(alone, "Q"); len(got) != 1 {
				r.Errorf("it has %q", got)
			}
		})
	}
}

func TestAJoinCallOfADeadProcessDoesNotUnseatItsSuccessor(t *testing.T) {
	inGroup(t, func(r *rig) {
		active, _ := r.active()
		emptied := r.replicas()[0]
		r.crash(emptied)
		time.Sleep(5 * time.Second)
		r.disks[emptied] = nil
		gate, copying := make(chan struct{}), make(chan struct{}, 1)
		r.config(emptied)
		r.disks[emptied].SetHook(func(op simdisk.Op) error {
			if op.Kind == simdisk.OpCreate && strings.Contains(op.Path, "incoming/manifest") {
				copying <- struct{}{}
				<-gate
			}
			return nil
		})
		r.start(emptied)
		<-copying
		_, err := r.member(emptied).call(ctx, peer(active).Address, request{Op: opJoin, Peer: peer(emptied), ID: 12345}, nil)
		close(gate)
		testkit.WantError(r, err, "was running a moment ago")
		r.eventually("it has joined", func() bool { return r.member(emptied).Status().Role == roster.Replica })
	})
}

func TestAnActiveMemberWithAFullDiskHandsOver(t *testing.T) {
	inGroup(t, func(r *rig) {
		first, _ := r.active()
		others := r.replicas()
		r.put("Q", "before")
		r.disks[first].SetCapacity(r.disks[first].Used())
		_, m := r.active(others...)
		r.putOn(m, "Q", "after")
	})
}

// hangingUp takes the first call up, and never passes on its reply.
type hangingUp struct {
	Network
	once *sync.Once
}

func (h hangingUp) Dial(ctx context.Context, address string) (net.Conn, error) {
	conn, err := h.Network.Dial(ctx, address)
	h.once.Do(func() {
		near, far := net.Pipe()
		go func(to net.Conn) { _, _ = io.Copy(to, far) }(conn)
		go func(from net.Conn) {
			_, _ = io.CopyN(far, from, 4)
			_, _ = io.Copy(io.Discard, from)
			_ = far.Close()
		}(conn)
		conn = near
	})
	return conn, err
}

func TestARemovalWhoseReplyIsLostSucceeds(t *testing.T) {
	inGroup(t, func(r *rig) {
		r.expectOn("a", "Q")
		testkit.Check(r, r.stop("b"))
		r.tune = func(_ string, cfg *Config) { cfg.Network = hangingUp{cfg.Network, new(sync.Once)} }
		r.start("b")
		r.level()
		testkit.Check(r, r.member("b").Remove(ctx, "c"))
		testkit.WantError(r, r.ends("c"), "removed")
		r.eventually("b knows", func() bool { return len(r.member("b").Status().Members) == 2 })
		testkit.WantError(r, r.member("b").Remove(ctx, "c"), "no member called")
	})
}
