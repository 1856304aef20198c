package engine

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/model/selector"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/storage/wal"
)

func padded(s string, n int) string { return s + strings.Repeat(" ", n-len(s)) }

func (r *rig) save(paths ...string) (restore func()) {
	saved := map[string][]byte{}
	for _, p := range paths {
		b, err := vfs.ReadFile(r.disk, p)
		r.must(err)
		saved[p] = b
	}
	return func() {
		for p, b := range saved {
			r.must(vfs.WriteFileAtomic(r.disk, p, b))
		}
	}
}

func (r *rig) names(queue string) (names []string) {
	for _, b := range r.read(queue, ConsumerOptions{Browse: true}) {
		names = append(names, strings.TrimSpace(b))
	}
	return names
}

func (r *rig) powerCut() {
	r.disk = r.disk.PowerCut()
	_ = r.Close(context.Background())
}

func TestRecoveryTellsMessagesOfOneSizeApart(t *testing.T) {
	bubble(t, func(r *rig) {
		tx := r.s.Begin()
		r.must(putIn(tx, "Q", text(padded("first", 30<<10))))
		synctest.Wait()
		r.checkpoint()
		r.must(commit(tx))
		r.put("Q", padded("second", 30<<10))
		d := r.take(r.s, "Q", padded("first", 30<<10))
		r.must(ack(r.s, r.take(r.s, "Q", padded("second", 30<<10))))
		r.s.Return([]*Delivery{d}, Released)
		r.destroy("Q")
		r.same(r.names("Q"), "first")
	}, automatic)
}

func TestAPartialImageNeedsNoReleasedLog(t *testing.T) {
	bubble(t, func(r *rig) {
		r.define(object.QMgr, "", "IMGSCHED=AUTO", "IMGINTVL=100000", "IMGLOGLN=100000")
		r.define(object.QLocal, "CHURN", "IMGRCOVQ=NO")
		r.define(object.QLocal, "OTHER", "IMGRCOVQ=NO")
		tx := r.s.Begin()
		r.must(putIn(tx, "OTHER", text(padded("x", 30<<10))))
		r.churn(200 << 10)
		r.checkpoint()
		r.put("Q", "old") // defined now, so its image is bare
		r.checkpoint()    // earlier = a cut with tx open
		r.must(commit(tx))
		r.checkpoint()
		r.churn(1 << 20)
		r.put("Q", "new")
		r.must(ack(r.s, r.take(r.s, "Q", "old")))
		r.destroy("Q")
		r.must(r.recover("Q"))
		r.expect("Q", "new")
	}, automatic, noAutoRecover)
}

func TestAnUnreadableQueueFileStopsNoOtherQueue(t *testing.T) {
	bubble(t, func(r *rig) {
		r.put("Q", "one")
		r.checkpoint()
		bad := r.queueFiles("Q")[0]
		r.disk.SetHook(func(op simdisk.Op) error {
			if op.Kind == simdisk.OpRead && op.Path == bad {
				return syscall.EIO
			}
			return nil
		})
		r.put("Q", "two")
		r.churn(3 << 20)
		for range maxReadErrors {
			_, _, _ = next(r.s, "Q", ConsumerOptions{Browse: true})
		}
		synctest.Wait()
		r.expect("Q", "one", "two")
	}, automatic)
}

func TestADeletedCurrentExtentIsPutBack(t *testing.T) {
	bubble(t, func(r *rig) {
		r.put("Q", "before")
		r.must(errors.Join(r.disk.Remove("/log/active/"+wal.ExtentName(r.log.Status().Current)), r.disk.SyncDir("/log/active")))
		time.Sleep(time.Hour)
		r.checkpoint()
		r.put("Q", "after")
		r.crash()
		r.expect("Q", "before", "after")
	})
}

func TestAnOlderCopyOfTheLogLosesNothingSilently(t *testing.T) {
	bubble(t, func(r *rig) {
		r.put("Q", "one")
		r.stop()
		restore := r.save(r.files("/log/active")...)
		r.start()
		r.put("Q", "two", "three", "four")
		r.checkpoint()
		r.put("Q", "five")
		r.powerCut()
		restore()
		if err := r.open(); !errors.Is(err, wal.ErrDamaged) {
			t.Fatalf("got %v", err)
		}
	})
}

func TestAnOlderManifestDeletesNoMessage(t *testing.T) {
	bubble(t, func(r *rig) {
		r.put("Q", "precious")
		r.churn(300 << 10)
		r.checkpoint()
		restore := r.save("/data/manifest.1", "/data/manifest.2")
		r.put("Q", "two")
		r.stop() // merges "precious" into a new file
		before := r.queueFiles("Q")
		restore()
		r.start()
		survives := false
		for _, f := range r.files("/data") {
			b, _ := vfs.ReadFile(r.disk, f)
			survives = survives || strings.Contains(string(b), "precious")
		}
		if !survives {
			r.Fatalf("the start deleted %v, the only copy of a message; Q: %v", before, r.status("Q").Damage)
		}
	})
}

func TestPutsLeaveRoomForGets(t *testing.T) {
	for _, transacted := range []bool{false, true} {
		t.Run(fmt.Sprint("transacted=", transacted), func(t *testing.T) {
			bubble(t, func(r *rig) {
				r.put("Q", "first")
				r.disk.SetHook(func(op simdisk.Op) error {
					if op.Kind == simdisk.OpAllocate && strings.HasPrefix(op.Path, "/log") {
						return vfs.ErrNoSpace
					}
					return nil
				})
				for err := error(nil); err == nil; {
					if !transacted {
						err = putOn(r.s, "Q", text("x"))
						continue
					}
					tx := r.s.Begin()
					if err = putIn(tx, "Q", text("x")); err == nil {
						err = commit(tx)
					}
				}
				r.must(ack(r.s, r.take(r.s, "Q", "first")))
			}, manual)
		})
	}
}

func TestADeletedReserveIsMadeAgain(t *testing.T) {
	bubble(t, func(r *rig) {
		r.put("Q", "zero")
		r.must(r.disk.Remove("/data/reserve.seg"))
		r.checkpoint()
		time.Sleep(time.Hour)
		r.fill("Q", 500, func(int) *message.Message { return text("x") })
		r.disk.SetCapacity(r.disk.Used())
		for i := range 501 {
			d, _, err := next(r.s, "Q", ConsumerOptions{})
			if err == nil {
				err = ack(r.s, d)
			}
			if err != nil {
				r.Fatalf("get %d: %v", i, err)
			}
		}
	})
}

func waiter(r *rig, queue string, o ConsumerOptions) <-chan string {
	c, err := r.connect().OpenConsumer(context.Background(), queue, o)
	r.must(err)
	got := make(chan string, 10)
	go func() {
		for {
			_, m, err := c.Receive(context.Background())
			if err != nil {
				return
			}
			got <- bodyOf(m)
		}
	}()
	synctest.Wait()
	return got
}

func TestAnInhibitedAliasPassesItsTurnOn(t *testing.T) {
	bubble(t, func(r *rig) {
		r.define(object.QLocal, "Q")
		r.define(object.QAlias, "A", "TARGET=Q", "GET=DISABLED")
		told := false
		a, err := r.s.OpenConsumer(context.Background(), "A", ConsumerOptions{Notify: func() { told = true }})
		r.must(err)
		_, _, _ = a.Next()
		got := waiter(r, "Q", ConsumerOptions{})
		r.put("Q", "m")
		if synctest.Wait(); told {
			_, _, _ = a.Next()
		}
		if time.Sleep(time.Minute); len(got) == 0 {
			r.Fatal("the consumer of Q sleeps with a message available")
		}
	})
}

func TestAReturnWakesTheGroupsOwner(t *testing.T) {
	bubble(t, func(r *rig) {
		r.must(putOn(r.s, "Q", build(message.Fields{Body: []byte("1"), GroupID: "g"})))
		r.must(putOn(r.s, "Q", build(message.Fields{Body: []byte("2"), GroupID: "g", ID: "two"})))
		d, _, err := next(r.s, "Q", ConsumerOptions{MessageID: "two"})
		r.must(err)
		owner, err := r.connect().OpenConsumer(context.Background(), "Q", ConsumerOptions{})
		r.must(err)
		_, _, _ = owner.Next()
		other, got := waiter(r, "Q", ConsumerOptions{}), make(chan bool, 1)
		go func() { d, _, _ := owner.Receive(context.Background()); got <- d != nil }()
		synctest.Wait()
		r.s.Return([]*Delivery{d}, Released)
		if time.Sleep(time.Minute); len(got)+len(other) == 0 {
			r.Fatal("both consumers sleep with a message available")
		}
	})
}

func TestARefusedMemberOfAGroupGoesElsewhere(t *testing.T) {
	bubble(t, func(r *rig) {
		r.must(putOn(r.s, "Q", build(message.Fields{Body: []byte("1"), GroupID: "g"})))
		c, err := r.s.OpenConsumer(context.Background(), "Q", ConsumerOptions{})
		r.must(err)
		d, _, _ := c.Next()
		got := waiter(r, "Q", ConsumerOptions{})
		r.s.Return([]*Delivery{d}, Failed|NotHere)
		if time.Sleep(time.Minute); len(got) == 0 {
			r.Fatal("nobody can get the message")
		}
	})
}

func TestASelectorSeesANewBackoutCount(t *testing.T) {
	bubble(t, func(r *rig) {
		r.put("Q", "m")
		d := r.take(r.s, "Q", "m")
		s, err := selector.Parse("JMSXDeliveryCount > 1")
		r.must(err)
		got := waiter(r, "Q", ConsumerOptions{Selector: s})
		r.slowSyncs(time.Millisecond)
		r.s.Return([]*Delivery{d}, Failed)
		if time.Sleep(time.Minute); len(got) == 0 {
			r.Fatal("the matching message is never delivered")
		}
	})
}

func TestAFailedAckRemovesNothing(t *testing.T) {
	bubble(t, func(r *rig) {
		r.put("Q", "a", "b")
		a, b := r.take(r.s, "Q", "a"), r.take(r.s, "Q", "b")
		r.s.Return([]*Delivery{a}, Released)
		if ack(r.s, a, b) == nil {
			t.Error("a returned message was acknowledged")
		}
		r.expect("Q", "a", "b")
	})
}

func TestDefinitionsCannotJamASyncpointLog(t *testing.T) {
	bubble(t, func(r *rig) {
		body := padded("m", 4<<10)
		for putOn(r.s, "Q", text(body)) == nil {
		}
		n := 0
		for ; n < 5000; n++ {
			err := r.Define(context.Background(), object.QLocal, fmt.Sprint("APP.QUEUE.", n), func(*object.Def) (map[string]string, error) {
				return map[string]string{"DESCR": padded("d", 64)}, nil
			})
			if err != nil {
				break
			}
		}
		time.Sleep(time.Minute)
		if err := ack(r.s, r.take(r.s, "Q", body)); err != nil {
			r.Errorf("after %d definitions a get fails: %v", n, err)
			r.Errorf("and a clear: %v", r.Clear(context.Background(), "Q"))
		}
	}, twoFiles)
}

func TestCloseDoesNotWaitForASyncpoint(t *testing.T) {
	bubble(t, func(r *rig) {
		r.fill("Q", 1000, func(int) *message.Message { return text(padded("m", 400)) })
		go func() { // stands for a long Recover, which ends with the queue manager
			r.mu.Lock()
			defer r.unlock()
			_ = r.withMediaTurn(context.Background(), func() error { r.unlocked(func() { <-r.quit }); return nil })
		}()
		synctest.Wait()
		for stalled := false; !stalled; {
			d, _, err := next(r.s, "Q", ConsumerOptions{})
			r.must(err)
			r.s.Ack([]*Delivery{d}, nil)
			synctest.Wait()
			r.mu.Lock()
			stalled = len(r.pipeline.stalled) > 0
			r.unlock()
		}
		closed := make(chan error, 1)
		go func() { closed <- r.Close(context.Background()) }()
		if time.Sleep(time.Hour); len(closed) == 0 {
			r.Error("Close has not returned after an hour")
			r.onLogFailed(errors.New("to end the test"))
		}
	}, twoFiles)
}

func TestAFailingSyncpointRestsWhileAScrubIsOverdue(t *testing.T) {
	bubble(t, func(r *rig) {
		r.fill("Q", 1000, numberedText)
		r.failCheckpoints()
		r.spendMargin("Q")
		synctest.Wait()
		r.mu.Lock()
		defer r.unlock()
		due := r.media.scrub.at
		r.media.scrub.at = time.Now().Add(-time.Minute)
		if wake := r.mediaStep(); r.media.syncpoint.failure == nil || !wake.After(time.Now()) {
			r.Errorf("after %v, it goes on in %v", r.media.syncpoint.failure, time.Until(wake))
		}
		r.media.scrub.at = due
	}, twoFiles)
}

func TestALargeCommitKeepsItsPlaceBehindAStalledOne(t *testing.T) {
	bubble(t, func(r *rig) {
		small, large := r.s.Begin(), r.s.Begin()
		r.put("IN", "order")
		r.must(errors.Join(putIn(small, "Q", text("small", volatile)), putIn(large, "Q", text(padded("large", 30<<10)))))
		order := r.take(r.s, "IN", "order")
		synctest.Wait()
		r.mu.Lock()
		// As in AdvanceLog. The get finds no room to reserve, so its commit stalls.
		r.must(r.whilePaused(0, func() error { err := small.Ack(order, false); small.Commit(nil); large.Commit(nil); return err }))
		r.unlock()
		synctest.Wait()
		r.same(r.names("Q"), "small", "large")
	})
}

func TestAFailedStartKeepsHighClassMessages(t *testing.T) {
	bubble(t, func(r *rig) {
		r.define(object.QLocal, "Q", "NPMCLASS=HIGH")
		r.must(putOn(r.s, "Q", text("kept", volatile)))
		r.stop()
		r.disk.SetHook(func(op simdisk.Op) error {
			if op.Kind == simdisk.OpSyncDir && op.Path == "/log/active" {
				return syscall.EIO
			}
			return nil
		})
		if r.open() == nil {
			r.Fatal("started")
		}
		r.disk.SetHook(nil)
		r.start()
		r.expect("Q", "kept")
	})
}
