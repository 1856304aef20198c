package engine_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/model/selector"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/storage/wal"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

func padded(s string, n int) string { return s + strings.Repeat(" ", n-len(s)) }

func (r *rig) save(paths ...string) (restore func()) {
	saved := map[string][]byte{}
	for _, p := range paths {
		b, err := vfs.ReadFile(r.Disk, p)
		r.Must(err)
		saved[p] = b
	}
	return func() {
		for p, b := range saved {
			r.Must(vfs.WriteFileAtomic(r.Disk, p, b))
		}
	}
}

func (r *rig) names(queue string) (names []string) {
	for _, b := range r.Read(queue, engine.ConsumerOptions{Browse: true}) {
		names = append(names, strings.TrimSpace(b))
	}
	return names
}

func TestRecoveryTellsMessagesOfOneSizeApart(t *testing.T) {
	bubble(t, func(r *rig) {
		tx := r.Session.Begin()
		r.Must(putIn(tx, "Q", enginetest.Text(padded("first", 30<<10))))
		synctest.Wait()
		r.Checkpoint()
		r.Must(enginetest.Commit(tx))
		r.Put("Q", padded("second", 30<<10))
		d := r.take(r.Session, "Q", padded("first", 30<<10))
		r.Must(enginetest.Ack(r.Session, r.take(r.Session, "Q", padded("second", 30<<10))))
		r.Session.Return([]*engine.Delivery{d}, engine.Released)
		r.destroy("Q")
		r.Same(r.names("Q"), "first")
	}, automatic)
}

func TestAPartialImageNeedsNoReleasedLog(t *testing.T) {
	bubble(t, func(r *rig) {
		r.Define(object.QMgr, "", "IMGSCHED=AUTO", "IMGINTVL=100000", "IMGLOGLN=100000")
		r.Define(object.QLocal, "CHURN", "IMGRCOVQ=NO")
		r.Define(object.QLocal, "OTHER", "IMGRCOVQ=NO")
		tx := r.Session.Begin()
		r.Must(putIn(tx, "OTHER", enginetest.Text(padded("x", 30<<10))))
		r.churn(200 << 10)
		r.Checkpoint()
		r.Put("Q", "old") // defined now, so its image is bare
		r.Checkpoint()    // earlier = a cut with tx open
		r.Must(enginetest.Commit(tx))
		r.Checkpoint()
		r.churn(1 << 20)
		r.Put("Q", "new")
		r.Must(enginetest.Ack(r.Session, r.take(r.Session, "Q", "old")))
		r.destroy("Q")
		r.Must(r.recover("Q"))
		r.Holds("Q", "new")
	}, automatic, noAutoRecover)
}

func TestAnUnreadableQueueFileStopsNoOtherQueue(t *testing.T) {
	bubble(t, func(r *rig) {
		r.Put("Q", "one")
		r.Checkpoint()
		bad := r.queueFiles("Q")[0]
		r.Disk.SetHook(func(op simdisk.Op) error {
			if op.Kind == simdisk.OpRead && op.Path == bad {
				return syscall.EIO
			}
			return nil
		})
		r.Put("Q", "two")
		r.churn(3 << 20)
		for range maxReadErrors {
			_, _, _ = enginetest.Next(r.Session, "Q", engine.ConsumerOptions{Browse: true})
		}
		synctest.Wait()
		r.Holds("Q", "one", "two")
	}, automatic)
}

func TestADeletedCurrentExtentIsPutBack(t *testing.T) {
	bubble(t, func(r *rig) {
		r.Put("Q", "before")
		r.Must(errors.Join(r.Disk.Remove("/log/active/"+wal.ExtentName(r.Status().Log.Current)), r.Disk.SyncDir("/log/active")))
		time.Sleep(time.Hour)
		r.Checkpoint()
		r.Put("Q", "after")
		r.Crash()
		r.Holds("Q", "before", "after")
	})
}

func TestAnOlderCopyOfTheLogLosesNothingSilently(t *testing.T) {
	bubble(t, func(r *rig) {
		r.Put("Q", "one")
		r.Stop()
		restore := r.save(testkit.Files(r.Disk, "/log/active")...)
		r.Start()
		r.Put("Q", "two", "three", "four")
		r.Checkpoint()
		r.Put("Q", "five")
		r.PowerCut()
		restore()
		if err := r.Open(); !errors.Is(err, wal.ErrDamaged) {
			t.Fatalf("got %v", err)
		}
	})
}

func TestAnOlderManifestDeletesNoMessage(t *testing.T) {
	bubble(t, func(r *rig) {
		r.Put("Q", "precious")
		r.churn(300 << 10)
		r.Checkpoint()
		restore := r.save("/data/manifest.1", "/data/manifest.2")
		r.Put("Q", "two")
		r.Stop() // merges "precious" into a new file
		before := r.queueFiles("Q")
		restore()
		r.Start()
		survives := false
		for _, f := range testkit.Files(r.Disk, "/data") {
			b, _ := vfs.ReadFile(r.Disk, f)
			survives = survives || strings.Contains(string(b), "precious")
		}
		if !survives {
			r.Fatalf("the start deleted %v, the only copy of a message; Q: %v", before, r.Queue("Q").Damage)
		}
	})
}

func TestPutsLeaveRoomForGets(t *testing.T) {
	for _, transacted := range []bool{false, true} {
		t.Run(fmt.Sprint("transacted=", transacted), func(t *testing.T) {
			bubble(t, func(r *rig) {
				r.Put("Q", "first")
				r.Disk.SetHook(func(op simdisk.Op) error {
					if op.Kind == simdisk.OpAllocate && strings.HasPrefix(op.Path, "/log") {
						return vfs.ErrNoSpace
					}
					return nil
				})
				for err := error(nil); err == nil; {
					if !transacted {
						err = enginetest.Put(r.Session, "Q", enginetest.Text("x"))
						continue
					}
					tx := r.Session.Begin()
					if err = putIn(tx, "Q", enginetest.Text("x")); err == nil {
						err = enginetest.Commit(tx)
					}
				}
				r.Must(enginetest.Ack(r.Session, r.take(r.Session, "Q", "first")))
			}, manual)
		})
	}
}

func TestADeletedReserveIsMadeAgain(t *testing.T) {
	bubble(t, func(r *rig) {
		r.Put("Q", "zero")
		r.Must(r.Disk.Remove("/data/reserve.seg"))
		r.Checkpoint()
		time.Sleep(time.Hour)
		r.Fill("Q", 500, func(int) *message.Message { return enginetest.Text("x") })
		r.Disk.SetCapacity(r.Disk.Used())
		for i := range 501 {
			d, _, err := enginetest.Next(r.Session, "Q", engine.ConsumerOptions{})
			if err == nil {
				err = enginetest.Ack(r.Session, d)
			}
			if err != nil {
				r.Fatalf("get %d: %v", i, err)
			}
		}
	})
}

func waiter(r *rig, queue string, o engine.ConsumerOptions) <-chan string {
	c, err := r.NewSession("test").OpenConsumer(context.Background(), queue, o)
	r.Must(err)
	got := make(chan string, 10)
	go func() {
		for {
			_, m, err := c.Receive(context.Background())
			if err != nil {
				return
			}
			got <- enginetest.Body(m)
		}
	}()
	synctest.Wait()
	return got
}

func TestAnInhibitedAliasPassesItsTurnOn(t *testing.T) {
	bubble(t, func(r *rig) {
		r.Define(object.QLocal, "Q")
		r.Define(object.QAlias, "A", "TARGET=Q", "GET=DISABLED")
		told := false
		a, err := r.Session.OpenConsumer(context.Background(), "A", engine.ConsumerOptions{Notify: func() { told = true }})
		r.Must(err)
		_, _, _ = a.Next()
		got := waiter(r, "Q", engine.ConsumerOptions{})
		r.Put("Q", "m")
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
		r.Must(enginetest.Put(r.Session, "Q", enginetest.Build(message.Fields{Body: []byte("1"), GroupID: "g"})))
		r.Must(enginetest.Put(r.Session, "Q", enginetest.Build(message.Fields{Body: []byte("2"), GroupID: "g", ID: "two"})))
		d, _, err := enginetest.Next(r.Session, "Q", engine.ConsumerOptions{MessageID: "two"})
		r.Must(err)
		owner, err := r.NewSession("test").OpenConsumer(context.Background(), "Q", engine.ConsumerOptions{})
		r.Must(err)
		_, _, _ = owner.Next()
		other, got := waiter(r, "Q", engine.ConsumerOptions{}), make(chan bool, 1)
		go func() { d, _, _ := owner.Receive(context.Background()); got <- d != nil }()
		synctest.Wait()
		r.Session.Return([]*engine.Delivery{d}, engine.Released)
		if time.Sleep(time.Minute); len(got)+len(other) == 0 {
			r.Fatal("both consumers sleep with a message available")
		}
	})
}

func TestARefusedMemberOfAGroupGoesElsewhere(t *testing.T) {
	bubble(t, func(r *rig) {
		r.Must(enginetest.Put(r.Session, "Q", enginetest.Build(message.Fields{Body: []byte("1"), GroupID: "g"})))
		c, err := r.Session.OpenConsumer(context.Background(), "Q", engine.ConsumerOptions{})
		r.Must(err)
		d, _, _ := c.Next()
		got := waiter(r, "Q", engine.ConsumerOptions{})
		r.Session.Return([]*engine.Delivery{d}, engine.Failed|engine.NotHere)
		if time.Sleep(time.Minute); len(got) == 0 {
			r.Fatal("nobody can get the message")
		}
	})
}

func TestASelectorSeesANewBackoutCount(t *testing.T) {
	bubble(t, func(r *rig) {
		r.Put("Q", "m")
		d := r.take(r.Session, "Q", "m")
		s, err := selector.Parse("JMSXDeliveryCount > 1")
		r.Must(err)
		got := waiter(r, "Q", engine.ConsumerOptions{Selector: s})
		testkit.SlowSyncs(r.Disk, "", time.Millisecond)
		r.Session.Return([]*engine.Delivery{d}, engine.Failed)
		if time.Sleep(time.Minute); len(got) == 0 {
			r.Fatal("the matching message is never delivered")
		}
	})
}

func TestAFailedAckRemovesNothing(t *testing.T) {
	bubble(t, func(r *rig) {
		r.Put("Q", "a", "b")
		a, b := r.take(r.Session, "Q", "a"), r.take(r.Session, "Q", "b")
		r.Session.Return([]*engine.Delivery{a}, engine.Released)
		if enginetest.Ack(r.Session, a, b) == nil {
			t.Error("a returned message was acknowledged")
		}
		r.Holds("Q", "a", "b")
	})
}

func TestDefinitionsCannotJamASyncpointLog(t *testing.T) {
	bubble(t, func(r *rig) {
		body := padded("m", 4<<10)
		for enginetest.Put(r.Session, "Q", enginetest.Text(body)) == nil {
		}
		n := 0
		for ; n < 5000; n++ {
			err := r.Manager.Define(context.Background(), object.QLocal, fmt.Sprint("APP.QUEUE.", n), func(*object.Def) (map[string]string, error) {
				return map[string]string{"DESCR": padded("d", 64)}, nil
			})
			if err != nil {
				break
			}
		}
		time.Sleep(time.Minute)
		if err := enginetest.Ack(r.Session, r.take(r.Session, "Q", body)); err != nil {
			r.Errorf("after %d definitions a get fails: %v", n, err)
			r.Errorf("and a clear: %v", r.Clear(context.Background(), "Q"))
		}
	}, twoFiles)
}

func TestCloseDoesNotWaitForASyncpoint(t *testing.T) {
	bubble(t, func(r *rig) {
		r.Fill("Q", 1000, func(int) *message.Message { return enginetest.Text(padded("m", 400)) })
		// A long recovery keeps the syncpoint from being written. The log's writer reads
		// the header of the file that it moves to, and must not be held up as well.
		r.Disk.SetHook(func(op simdisk.Op) error {
			if op.Kind == simdisk.OpRead && strings.HasPrefix(op.Path, "/log") && op.Offset > 0 {
				<-r.Done()
			}
			return nil
		})
		go func() { _, _ = r.Recovery().Recover(context.Background(), r.Object(object.QLocal, "Q").ID) }()
		synctest.Wait()
		for stalled := false; !stalled; {
			d, _, err := enginetest.Next(r.Session, "Q", engine.ConsumerOptions{})
			r.Must(err)
			r.Session.Ack([]*engine.Delivery{d}, nil)
			synctest.Wait()
			stalled = engine.HasStalledEntries(r.Manager)
		}
		closed := make(chan error, 1)
		go func() { closed <- r.Close(context.Background()) }()
		if time.Sleep(time.Hour); len(closed) == 0 {
			r.Error("Close has not returned after an hour")
			engine.FailLog(r.Manager, errors.New("to end the test"))
		}
	}, twoFiles)
}

func TestAFailingSyncpointRestsWhileAScrubIsOverdue(t *testing.T) {
	bubble(t, func(r *rig) {
		r.Fill("Q", 1000, numberedText)
		// Many small writes can take the log to its other file. No syncpoint is then due until the first is free.
		synctest.Wait()
		r.Checkpoint()
		r.failCheckpoints()
		r.spendMargin("Q")
		// The clock moves only while all goroutines rest.
		if time.Sleep(2 * firstScrub); len(r.ErrorLog.Find("KLQ0011W")) == 0 {
			r.Error("no syncpoint has failed")
		}
	}, twoFiles)
}

func TestALargeCommitKeepsItsPlaceBehindAStalledOne(t *testing.T) {
	bubble(t, func(r *rig) {
		small, large := r.Session.Begin(), r.Session.Begin()
		r.Put("IN", "order")
		r.Must(errors.Join(putIn(small, "Q", enginetest.Text("small", volatile)), putIn(large, "Q", enginetest.Text(padded("large", 30<<10)))))
		order := r.take(r.Session, "IN", "order")
		synctest.Wait()
		// As in AdvanceLog. The get finds no room to reserve, so its commit stalls.
		r.Must(engine.WhilePaused(r.Manager, func() error { err := small.Ack(order, false); small.Commit(nil); large.Commit(nil); return err }))
		synctest.Wait()
		r.Same(r.names("Q"), "small", "large")
	})
}

func TestAFailedStartKeepsHighClassMessages(t *testing.T) {
	bubble(t, func(r *rig) {
		r.Define(object.QLocal, "Q", "NPMCLASS=HIGH")
		r.Must(enginetest.Put(r.Session, "Q", enginetest.Text("kept", volatile)))
		r.Stop()
		r.Disk.SetHook(func(op simdisk.Op) error {
			if op.Kind == simdisk.OpSyncDir && op.Path == "/log/active" {
				return syscall.EIO
			}
			return nil
		})
		if r.Open() == nil {
			r.Fatal("started")
		}
		r.Disk.SetHook(nil)
		r.Start()
		r.Holds("Q", "kept")
	})
}

func TestClosingAShortcutLeavesTheQueueOpenForOthers(t *testing.T) {
	bubble(t, func(r *rig) {
		_, err := r.Session.OpenProducer(context.Background(), "Q")
		r.Must(err)
		r.Session.Shortcut("Q").Close()
		r.WantReason(r.Delete(context.Background(), object.QLocal, "Q", true), reason.ObjectInUse)
	})
}
