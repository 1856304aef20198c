package engine

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/storage/wal"
)

func withID(id, body string, tune ...func(*message.Message)) *message.Message {
	return build(message.Fields{ID: id, Body: []byte(body)}, tune...)
}

// windowRig runs test on a queue Q that has a window of a minute.
func windowRig(t *testing.T, test func(*rig), tune ...func(*Config)) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, tune...)
		r.define(object.QLocal, "Q", "DUPWINDOW=60")
		test(r)
	})
}

// send puts on a connection of its own, which has got nothing.
func (r *rig) send(queue, id, body string, tune ...func(*message.Message)) {
	r.Helper()
	r.must(putOn(r.connect(), queue, withID(id, body, tune...)))
}

func (r *rig) wantCounts(queue string, puts, duplicates uint64, ids int) {
	r.Helper()
	if s := r.status(queue); s.Puts != puts || s.Duplicates != duplicates || s.WindowIDs != ids {
		r.Fatalf("%d puts, %d duplicates, %d ids; want %d, %d, %d", s.Puts, s.Duplicates, s.WindowIDs, puts, duplicates, ids)
	}
}

// startPut returns the channel on which the put is confirmed.
func (r *rig) startPut(queue string, m *message.Message) <-chan error {
	result := make(chan error, 1)
	s := r.connect()
	go func() { result <- putOn(s, queue, m) }()
	synctest.Wait()
	return result
}

func TestAResendIsConfirmedAndNotStored(t *testing.T) {
	windowRig(t, func(r *rig) {
		r.define(object.QAlias, "ALIAS", "TARGET=Q")
		r.send("Q", "a", "first")
		index := r.Status().LogIndex
		r.send("Q", "a", "first")
		r.send("ALIAS", "a", "first")
		if r.Status().LogIndex != index {
			r.Error("a resend was logged")
		}
		r.put("Q", "no id", "no id")
		r.same(r.drain("Q"), "first", "no id", "no id")
		r.must(r.Clear(context.Background(), "Q"))
		r.send("Q", "a", "first")
		r.expect("Q")
		r.wantCounts("Q", 3, 3, 1)

		r.send("PLAIN", "a", "one")
		r.send("PLAIN", "a", "two")
		r.expect("PLAIN", "one", "two")
	})
}

func TestIDsWithOneHashAreDistinct(t *testing.T) {
	windowRig(t, func(r *rig) {
		const a, b = "costarring", "liquid"
		if message.Hash(a) != message.Hash(b) {
			r.Fatal("the hashes differ")
		}
		tx := r.s.Begin()
		for _, id := range []string{a, a, b, "1", "ID:AMQP_ULONG:1"} {
			r.must(putIn(tx, "Q", withID(id, id)))
		}
		r.must(commit(tx))
		r.expect("Q", a, b, "1", "ID:AMQP_ULONG:1")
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
		r.same(r.drain("Q"), "at 0", "at 60")

		r.fill("Q", 3000, func(i int) *message.Message { return withID(fmt.Sprint(i), "") })
		r.drain("Q")
		r.define(object.QLocal, "Q", "DUPIDS=2")
		r.send("Q", "2998", "")
		r.send("Q", "2997", "left")
		r.send("Q", "2998", "pushed out")
		r.same(r.drain("Q"), "left", "pushed out")

		r.define(object.QLocal, "Q", "DUPWINDOW=0")
		r.define(object.QLocal, "Q", "DUPWINDOW=60")
		r.send("Q", "2998", "forgotten")
		r.expect("Q", "forgotten")
		r.must(r.Delete(context.Background(), object.QLocal, "Q", true))
		if r.state.IDs != 0 || r.claimed.ids != 0 {
			r.Errorf("%d ids and %d claims are left", r.state.IDs, r.claimed.ids)
		}
	})
}

func TestTheWindowOutlastsARestart(t *testing.T) {
	for name, tune := range map[string]func(*Config){
		"circular":  func(*Config) {},
		"linear":    func(c *Config) { c.LogRetention = wal.Manual },
		"syncpoint": func(c *Config) { c.MaxLogFileSize = 1 << 20 },
	} {
		t.Run(name, func(t *testing.T) {
			windowRig(t, func(r *rig) {
				r.send("Q", "in the manifest", "")
				r.checkpoint()
				r.send("Q", "in the log", "")
				r.drain("Q")
				for _, again := range []func(){r.crash, r.restart, func() { r.churn(3 << 20); r.crash() }} {
					again()
					r.send("Q", "in the manifest", "")
					r.send("Q", "in the log", "")
					r.wantCounts("Q", 0, 2, 2)
				}
				r.stop()
				time.Sleep(time.Minute)
				r.start()
				r.send("Q", "in the log", "late")
				r.expect("Q", "late")
			}, tune)
		})
	}
}

func TestAClockThatWasAheadNeitherStopsNorEmptiesTheWindow(t *testing.T) {
	disk := simdisk.New(1)
	windowRig(t, func(r *rig) {
		r.stop()
		time.Sleep(1000 * time.Hour)
		r.start()
		r.send("Q", "a", "first")
		disk = r.disk.PowerCut()
	})
	windowRig(t, func(r *rig) { // in which the clock begins again
		r.stop()
		r.disk = disk
		r.start()
		r.send("Q", "a", "first")
		time.Sleep(time.Minute)
		r.send("Q", "a", "a minute on")
		r.expect("Q", "first", "a minute on")
	})
}

func TestAResendWaitsForItsFirstPut(t *testing.T) {
	for _, depth := range []string{"MAXDEPTH=1", "MAXDEPTH=2"} {
		windowRig(t, func(r *rig) {
			r.define(object.QLocal, "Q", depth)
			r.slowSyncs(time.Second)
			first, second := r.startPut("Q", withID("a", "first")), r.startPut("Q", withID("a", "first"))
			if len(first)+len(second) > 0 {
				r.Fatalf("with %s, a put was answered before the sync", depth)
			}
			r.must(<-second)
			r.must(<-first)
			r.send("Q", "a", "first")
			r.wantCounts("Q", 1, 2, 1)
			r.crash()
			r.expect("Q", "first")
		})
	}
}

func TestAResendIsNotConfirmedIfItsFirstPutFails(t *testing.T) {
	windowRig(t, func(r *rig) {
		r.disk.SetHook(func(op simdisk.Op) error {
			time.Sleep(time.Second)
			return simdisk.ErrIO
		})
		first, second := r.startPut("Q", withID("a", "first")), r.startPut("Q", withID("a", "first"))
		r.wantReason(<-first, reason.OutcomeUnknown)
		r.wantReason(<-second, reason.OutcomeUnknown)
		r.crash()
		r.send("Q", "a", "third")
		r.expect("Q", "third")
	})
}

func TestOfTwoTransactionsTheFirstToCommitIsStored(t *testing.T) {
	for _, padding := range []string{"", strings.Repeat(" ", 40<<10)} { // the large are logged as pieces
		windowRig(t, func(r *rig) {
			begin := func(name string) *Tx {
				tx := r.connect().Begin()
				r.must(putIn(tx, "Q", withID("a", "a"+padding)))
				r.must(putIn(tx, "Q", withID(name, name+" alone")))
				return tx
			}
			undone, late, early := begin("undone"), begin("late"), begin("early")
			r.checkpoint()
			undone.Rollback()
			time.Sleep(time.Hour) // the window counts from the commit
			r.must(commit(early))
			r.must(commit(late))
			after, dropped := begin("after"), begin("dropped")
			dropped.Rollback()
			r.must(commit(after))
			r.wantCounts("Q", 4, 2, 4)
			r.crash()
			r.expect("Q", "a"+padding, "early alone", "late alone", "after alone")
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
		r.expect("Q", "volatile", "persistent", "b", "c")
		r.checkpoint()
		r.crash()
		r.send("Q", "c", "c again", volatile)
		r.expect("Q", "persistent", "b", "c again")
	})
}

func TestAResentPublicationReachesEachDestinationOnce(t *testing.T) {
	windowRig(t, func(r *rig) {
		r.define(object.QLocal, "PLAIN")
		r.define(object.QLocal, "LAST", "DUPWINDOW=60")
		for i, dest := range []string{"Q", "Q", "PLAIN", "LAST"} {
			r.define(object.Sub, fmt.Sprint("S", i), "TOPICSTR=t", "DEST="+dest)
		}
		p, err := r.s.OpenPublisher("t")
		r.must(err)
		r.must(putWith(p, withID("a", "first")))
		r.must(putWith(p, withID("a", "first")))
		r.expect("Q", "first", "first")
		r.expect("LAST", "first")
		r.expect("PLAIN", "first", "first")
		r.wantCounts("PLAIN", 2, 0, 0)
		r.wantCounts("Q", 2, 2, 2)
	})
}

func TestTheQueueManagersOwnMovesBypassTheWindow(t *testing.T) {
	windowRig(t, func(r *rig) {
		r.send("Q", "a", "delayed", func(m *message.Message) { m.DeliverAt = time.Now().UnixMilli() + 1000 })
		time.Sleep(2 * time.Second)
		r.define(object.QLocal, "WORK", "BOTHRESH=1", "BOQNAME=Q")
		r.send("WORK", "a", "poison")
		r.s.Return([]*Delivery{r.take(r.s, "WORK", "poison")}, Failed)
		p, err := r.s.OpenProducer(context.Background(), "Q")
		r.must(err)
		p.BypassWindow()
		r.must(putWith(p, withID("a", "moved")))
		r.same(r.drain("Q"), "delayed", "poison", "moved")
	})
}

func TestMediaRecoveryCountsDroppedPuts(t *testing.T) {
	for _, tune := range []func(*Config){func(c *Config) { c.LogRetention = wal.Manual }, func(c *Config) { c.MaxLogFileSize = 1 << 20 }} {
		windowRig(t, func(r *rig) {
			tx := r.s.Begin()
			for _, id := range []string{"a", "a", "b", "a", "c", "c"} {
				r.must(putIn(tx, "Q", withID(id, id)))
			}
			r.must(commit(tx))
			r.stop()
			files := r.files("/data/queues")
			if len(files) != 1 {
				r.Fatal(files)
			}
			r.must(r.disk.Remove(files[0]))
			r.start()
			_, err := r.Recover(context.Background(), r.Object(object.QLocal, "Q").ID)
			r.must(err)
			r.expect("Q", "a", "b", "c")
		}, tune)
	}
}

// More ids than the manifest's slack holds are admitted between two checkpoints.
func TestAFullDiskStillTakesTheManifestOfALargeWindow(t *testing.T) {
	windowRig(t, func(r *rig) {
		const n = 30_000
		r.define(object.QLocal, "Q", "MAXDEPTH=40000")
		r.fill("Q", n, func(i int) *message.Message { return withID(fmt.Sprint(i), "") })
		r.disk.SetCapacity(0)
		r.checkpoint()
		r.send("Q", "7", "") // a resend needs no room
		r.wantReason(putOn(r.s, "Q", withID("new", "")), reason.QueueSpace)
		if got := len(r.drain("Q")); got != n {
			r.Errorf("drained %d messages", got)
		}
		r.restart()
		r.wantCounts("Q", 0, 0, n)
	}, func(c *Config) { c.LogFilePages = 1024 })
}

func TestIDsThatFillASyncpointLogLeaveItInTime(t *testing.T) {
	windowRig(t, func(r *rig) {
		var err error
		for i := 0; err == nil; i++ {
			if err = putOn(r.s, "Q", withID(fmt.Sprint(i), "")); err != nil && len(r.drain("Q")) > 0 {
				err = nil
			}
		}
		r.wantReason(err, reason.QueueSpace)
		if !strings.Contains(err.Error(), "lower DUPIDS") {
			r.Errorf("the queue is empty, and the advice is: %v", err)
		}
		ids := r.status("Q").WindowIDs
		r.crash()
		r.wantCounts("Q", 0, 0, ids)
		time.Sleep(time.Minute)
		r.put("Q", strings.Repeat("more than was left", 500))
		r.crash()
		if r.state.IDs != 0 || len(r.said("KLQ0014")) > 0 {
			r.Errorf("%d ids are left; %v", r.state.IDs, r.said("KLQ0014"))
		}
	}, func(c *Config) { c.MaxLogFileSize = 256 << 10 })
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
		r.slowSyncs(2 * time.Millisecond)
		before := r.Status().LogIndex
		r.wantReason(putOn(r.s, "Q", text(strings.Repeat("x", 2<<20))), reason.MessageTooBigForQMgr)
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
			err = putOn(r.s, "Q", text("fills the log"))
		}
		for range 40 {
			time.Sleep(time.Second)
			r.wantReason(putOn(r.s, "Q", text("refused")), reason.ResourceProblem)
		}
		for range 5 {
			r.must(ack(r.s, r.takeAny("Q")))
		}
	})
}
