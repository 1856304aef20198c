package engine_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/storage/wal"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

func withID(id, body string, tune ...func(*message.Message)) *message.Message {
	return enginetest.Build(message.Fields{ID: id, Body: []byte(body)}, tune...)
}

// windowRig runs test on a queue Q that has a window of a minute.
func windowRig(t *testing.T, test func(*rig), tune ...func(*engine.Config)) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, tune...)
		r.Define(object.QLocal, "Q", "DUPWINDOW=60")
		test(r)
	})
}

// send puts on a connection of its own, which has got nothing.
func (r *rig) send(queue, id, body string, tune ...func(*message.Message)) {
	r.Helper()
	r.Must(enginetest.Put(r.NewSession("test"), queue, withID(id, body, tune...)))
}

func (r *rig) wantCounts(queue string, puts, duplicates uint64, ids int) {
	r.Helper()
	if s := r.Queue(queue); s.Puts != puts || s.Duplicates != duplicates || s.WindowIDs != ids {
		r.Fatalf("%d puts, %d duplicates, %d ids; want %d, %d, %d", s.Puts, s.Duplicates, s.WindowIDs, puts, duplicates, ids)
	}
}

// startPut returns the channel on which the put is confirmed.
func (r *rig) startPut(queue string, m *message.Message) <-chan error {
	result := make(chan error, 1)
	s := r.NewSession("test")
	go func() { result <- enginetest.Put(s, queue, m) }()
	synctest.Wait()
	return result
}

func TestAWindowComparesLargeBodiesToo(t *testing.T) {
	windowRig(t, func(r *rig) {
		large := strings.Repeat("x", 100<<10)
		r.send("Q", "a", large)
		r.send("Q", "a", large)
		r.WantReason(enginetest.Put(r.NewSession("test"), "Q", withID("a", large+"y")), reason.MessageIDError)
		r.wantCounts("Q", 1, 1, 1)
	})
}

func TestAResendIsConfirmedAndNotStored(t *testing.T) {
	windowRig(t, func(r *rig) {
		r.Define(object.QAlias, "ALIAS", "TARGET=Q")
		r.send("Q", "a", "first")
		put := r.Status().PutBytes
		r.send("Q", "a", "first")
		r.send("ALIAS", "a", "first")
		if r.Status().PutBytes != put {
			r.Error("a resend was stored")
		}
		r.Put("Q", "no id", "no id")
		r.Same(r.Drain("Q"), "first", "no id", "no id")
		r.Must(r.Clear(context.Background(), "Q"))
		r.send("Q", "a", "first")
		r.Holds("Q")
		r.wantCounts("Q", 3, 3, 1)

		r.send("PLAIN", "a", "one")
		r.send("PLAIN", "a", "two")
		r.Holds("PLAIN", "one", "two")
	})
}

func TestIDsWithOneHashAreDistinct(t *testing.T) {
	windowRig(t, func(r *rig) {
		const a, b = "costarring", "liquid"
		if message.Hash(a) != message.Hash(b) {
			r.Fatal("the hashes differ")
		}
		tx := r.Session.Begin()
		for _, id := range []string{a, a, b, "1", "ID:AMQP_ULONG:1"} {
			r.Must(putIn(tx, "Q", withID(id, id)))
		}
		r.Must(enginetest.Commit(tx))
		r.Holds("Q", a, b, "1", "ID:AMQP_ULONG:1")
		r.wantCounts("Q", 4, 1, 4)
	})
}

func TestTheWindowEndsByTimeByCountAndByDefinition(t *testing.T) {
	windowRig(t, func(r *rig) {
		r.send("Q", "a", "at 0")
		time.Sleep(59 * time.Second)
		r.send("Q", "a", "at 0")
		time.Sleep(time.Second)
		r.wantCounts("Q", 1, 1, 0)
		r.send("Q", "a", "at 60")
		r.Same(r.Drain("Q"), "at 0", "at 60")

		r.Fill("Q", 3000, func(i int) *message.Message { return withID(fmt.Sprint(i), "") })
		r.Drain("Q")
		r.Define(object.QLocal, "Q", "DUPIDS=2")
		r.send("Q", "2998", "")
		r.send("Q", "2997", "left")
		r.send("Q", "2998", "pushed out")
		r.Same(r.Drain("Q"), "left", "pushed out")

		r.Define(object.QLocal, "Q", "DUPWINDOW=0")
		r.Define(object.QLocal, "Q", "DUPWINDOW=60")
		r.send("Q", "2998", "forgotten")
		r.Holds("Q", "forgotten")
		r.Must(r.Delete(context.Background(), object.QLocal, "Q", true))
		if ids, claimed := engine.WindowIDs(r.Manager); ids != 0 || claimed != 0 {
			r.Errorf("%d ids and %d claims are left", ids, claimed)
		}
	})
}

func TestTheWindowOutlastsARestart(t *testing.T) {
	for name, tune := range map[string]func(*engine.Config){
		"circular":  func(*engine.Config) {},
		"linear":    func(c *engine.Config) { c.LogRetention = wal.Manual },
		"syncpoint": func(c *engine.Config) { c.MaxLogFileSize = 1 << 20 },
	} {
		t.Run(name, func(t *testing.T) {
			windowRig(t, func(r *rig) {
				r.send("Q", "in the manifest", "")
				r.Checkpoint()
				r.send("Q", "in the log", "")
				r.Drain("Q")
				for _, again := range []func(){r.Crash, r.Restart, func() { r.churn(3 << 20); r.Crash() }} {
					again()
					r.send("Q", "in the manifest", "")
					r.send("Q", "in the log", "")
					r.wantCounts("Q", 0, 2, 2)
				}
				r.Stop()
				time.Sleep(time.Minute)
				r.Start()
				r.send("Q", "in the log", "late")
				r.Holds("Q", "late")
			}, tune)
		})
	}
}

func TestAClockThatWasAheadNeitherStopsNorEmptiesTheWindow(t *testing.T) {
	disk := simdisk.New(1)
	windowRig(t, func(r *rig) {
		r.Stop()
		time.Sleep(1000 * time.Hour)
		r.Start()
		r.send("Q", "a", "first")
		disk = r.Disk.PowerCut()
	})
	windowRig(t, func(r *rig) { // in which the clock begins again
		r.Stop()
		r.Disk = disk
		r.Start()
		r.send("Q", "a", "first")
		time.Sleep(time.Minute)
		r.send("Q", "a", "a minute on")
		r.Holds("Q", "first", "a minute on")
	})
}

func TestAResendWaitsForItsFirstPut(t *testing.T) {
	for _, depth := range []string{"MAXDEPTH=1", "MAXDEPTH=2"} {
		windowRig(t, func(r *rig) {
			r.Define(object.QLocal, "Q", depth)
			testkit.SlowSyncs(r.Disk, "", time.Second)
			first, second := r.startPut("Q", withID("a", "first")), r.startPut("Q", withID("a", "first"))
			if len(first)+len(second) > 0 {
				r.Fatalf("with %s, a put was answered before the sync", depth)
			}
			r.Must(<-second)
			r.Must(<-first)
			r.send("Q", "a", "first")
			r.wantCounts("Q", 1, 2, 1)
			r.Crash()
			r.Holds("Q", "first")
		})
	}
}

func TestAResendIsNotConfirmedIfItsFirstPutFails(t *testing.T) {
	windowRig(t, func(r *rig) {
		r.Disk.SetHook(func(op simdisk.Op) error {
			time.Sleep(time.Second)
			return simdisk.ErrIO
		})
		first, second := r.startPut("Q", withID("a", "first")), r.startPut("Q", withID("a", "first"))
		r.WantReason(<-first, reason.OutcomeUnknown)
		r.WantReason(<-second, reason.OutcomeUnknown)
		r.Crash()
		r.send("Q", "a", "third")
		r.Holds("Q", "third")
	})
}

func TestOfTwoTransactionsTheFirstToCommitIsStored(t *testing.T) {
	for _, padding := range []string{"", strings.Repeat(" ", 40<<10)} { // the large are logged as pieces
		windowRig(t, func(r *rig) {
			begin := func(name string) *engine.Tx {
				tx := r.NewSession("test").Begin()
				r.Must(putIn(tx, "Q", withID("a", "a"+padding)))
				r.Must(putIn(tx, "Q", withID(name, name+" alone")))
				return tx
			}
			undone, late, early := begin("undone"), begin("late"), begin("early")
			r.Checkpoint()
			undone.Rollback()
			time.Sleep(time.Hour) // the window counts from the commit
			r.Must(enginetest.Commit(early))
			r.Must(enginetest.Commit(late))
			after, dropped := begin("after"), begin("dropped")
			dropped.Rollback()
			r.Must(enginetest.Commit(after))
			r.wantCounts("Q", 4, 2, 4)
			r.Crash()
			r.Holds("Q", "a"+padding, "early alone", "late alone", "after alone")
		})
	}
}

func TestANonPersistentPutNeverStandsForAPersistentOne(t *testing.T) {
	windowRig(t, func(r *rig) {
		r.send("Q", "a", "volatile", volatile)
		r.send("Q", "a", "volatile", volatile)
		r.send("Q", "a", "persistent")
		r.send("Q", "b", "b")
		r.send("Q", "b", "b", volatile)
		r.send("Q", "c", "c", volatile)
		r.Holds("Q", "volatile", "persistent", "b", "c")
		r.Checkpoint()
		r.Crash()
		r.send("Q", "c", "c again", volatile)
		r.Holds("Q", "persistent", "b", "c again")
	})
}

func TestAResentPublicationReachesEachDestinationOnce(t *testing.T) {
	windowRig(t, func(r *rig) {
		r.Define(object.QLocal, "PLAIN")
		r.Define(object.QLocal, "LAST", "DUPWINDOW=60")
		for i, dest := range []string{"Q", "Q", "PLAIN", "LAST"} {
			r.Define(object.Sub, fmt.Sprint("S", i), "TOPICSTR=t", "DEST="+dest)
		}
		p, err := r.Session.OpenPublisher("t")
		r.Must(err)
		r.Must(enginetest.Send(p, withID("a", "first")))
		r.Must(enginetest.Send(p, withID("a", "first")))
		r.Holds("Q", "first", "first")
		r.Holds("LAST", "first")
		r.Holds("PLAIN", "first", "first")
		r.wantCounts("PLAIN", 2, 0, 0)
		r.wantCounts("Q", 2, 2, 2)
	})
}

func TestTheQueueManagersOwnMovesBypassTheWindow(t *testing.T) {
	windowRig(t, func(r *rig) {
		r.send("Q", "a", "delayed", func(m *message.Message) { m.DeliverAt = time.Now().UnixMilli() + 1000 })
		time.Sleep(2 * time.Second)
		r.Define(object.QLocal, "WORK", "BOTHRESH=1", "BOQNAME=Q")
		r.send("WORK", "a", "poison")
		r.Session.Return([]*engine.Delivery{r.take(r.Session, "WORK", "poison")}, engine.Failed)
		p, err := r.Session.OpenProducer(context.Background(), "Q")
		r.Must(err)
		p.BypassWindow()
		r.Must(enginetest.Send(p, withID("a", "moved")))
		r.Same(r.Drain("Q"), "delayed", "poison", "moved")
	})
}

func TestMediaRecoveryCountsDroppedPuts(t *testing.T) {
	for _, tune := range []func(*engine.Config){func(c *engine.Config) { c.LogRetention = wal.Manual }, func(c *engine.Config) { c.MaxLogFileSize = 1 << 20 }} {
		windowRig(t, func(r *rig) {
			tx := r.Session.Begin()
			for _, id := range []string{"a", "a", "b", "a", "c", "c"} {
				r.Must(putIn(tx, "Q", withID(id, id)))
			}
			r.Must(enginetest.Commit(tx))
			r.Stop()
			files := testkit.Files(r.Disk, "/data/queues")
			if len(files) != 1 {
				r.Fatal(files)
			}
			r.Must(r.Disk.Remove(files[0]))
			r.Start()
			_, err := r.Recovery().Recover(context.Background(), r.Object(object.QLocal, "Q").ID)
			r.Must(err)
			r.Holds("Q", "a", "b", "c")
		}, tune)
	}
}

// More ids than the manifest's slack holds are admitted between two checkpoints.
func TestAFullDiskStillTakesTheManifestOfALargeWindow(t *testing.T) {
	windowRig(t, func(r *rig) {
		const n = 30_000
		r.Define(object.QLocal, "Q", "MAXDEPTH=40000")
		r.Fill("Q", n, func(i int) *message.Message { return withID(fmt.Sprint(i), "") })
		r.Disk.SetCapacity(0)
		r.Checkpoint()
		r.send("Q", "7", "") // a resend needs no room
		r.WantReason(enginetest.Put(r.Session, "Q", withID("new", "")), reason.QueueSpace)
		if got := len(r.Drain("Q")); got != n {
			r.Errorf("drained %d messages", got)
		}
		r.Restart()
		r.wantCounts("Q", 0, 0, n)
	}, func(c *engine.Config) { c.LogFilePages = 1024 })
}

func TestIDsThatFillASyncpointLogLeaveItInTime(t *testing.T) {
	windowRig(t, func(r *rig) {
		var err error
		for i := 0; err == nil; i++ {
			if err = enginetest.Put(r.Session, "Q", withID(fmt.Sprint(i), "")); err != nil && len(r.Drain("Q")) > 0 {
				err = nil
			}
		}
		r.WantReason(err, reason.QueueSpace)
		if !strings.Contains(err.Error(), "lower DUPIDS") {
			r.Errorf("the queue is empty, and the advice is: %v", err)
		}
		ids := r.Queue("Q").WindowIDs
		r.Crash()
		r.wantCounts("Q", 0, 0, ids)
		time.Sleep(time.Minute)
		r.Put("Q", strings.Repeat("more than was left", 500))
		r.Crash()
		if ids, _ := engine.WindowIDs(r.Manager); ids != 0 || len(r.ErrorLog.Find("KLQ0014")) > 0 {
			r.Errorf("%d ids are left; %v", ids, r.ErrorLog.Find("KLQ0014"))
		}
	}, func(c *engine.Config) { c.MaxLogFileSize = 256 << 10 })
}

// sendSpaced leaves n ids in Q's window, of which the first is about to leave it.
func (r *rig) sendSpaced(n int, gap time.Duration) {
	r.Helper()
	began := time.Now()
	for i := range n {
		r.send("Q", fmt.Sprint(i), "body")
		time.Sleep(gap)
	}
	time.Sleep(time.Until(began.Add(time.Minute)))
}

func TestARefusalDoesNotWaitForEveryIDToLeave(t *testing.T) {
	windowRig(t, func(r *rig) {
		r.sendSpaced(200, time.Millisecond)
		testkit.SlowSyncs(r.Disk, "", 2*time.Millisecond)
		before := r.Status().LogIndex
		r.WantReason(enginetest.Put(r.Session, "Q", enginetest.Text(strings.Repeat("x", 2<<20))), reason.MessageTooBigForQMgr)
		if entries := r.Status().LogIndex - before; entries > 1 {
			r.Errorf("a refused put logged %d entries", entries)
		}
	})
}

func TestRefusedPutsDoNotSpendTheMarginOnOldIDs(t *testing.T) {
	windowRig(t, func(r *rig) {
		r.sendSpaced(40, time.Second)
		r.failCheckpoints()
		var err error
		for err == nil {
			err = enginetest.Put(r.Session, "Q", enginetest.Text("fills the log"))
		}
		for range 40 {
			time.Sleep(time.Second)
			r.WantReason(enginetest.Put(r.Session, "Q", enginetest.Text("refused")), reason.ResourceProblem)
		}
		for range 5 {
			r.Must(enginetest.Ack(r.Session, r.takeAny("Q")))
		}
	})
}
