package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/storage/wal"
)

func automatic(c *Config)     { c.LogRetention = wal.Automatic }
func manual(c *Config)        { c.LogRetention = wal.Manual }
func noAutoRecover(c *Config) { c.NoAutoRecover = true }
func twoFiles(c *Config)      { c.MaxLogFileSize = 1 << 20 }

func (r *rig) id(queue string) object.ID { return r.Object(object.QLocal, queue).ID }

func (r *rig) imageAll() {
	r.Helper()
	var ids []object.ID
	for _, d := range r.Objects(object.QLocal) {
		if r.Recoverable(d) {
			ids = append(ids, d.ID)
		}
	}
	r.must(r.RecordImages(context.Background(), ids))
}

func (r *rig) queueFiles(queue string) []string {
	return slices.DeleteFunc(r.files("/data/queues"), func(f string) bool { return !strings.HasPrefix(f, "/data/queues/"+queue+"-") })
}

// destroy empties and deletes a queue's files, and has a checkpoint find that out.
func (r *rig) destroy(queue string) {
	r.Helper()
	r.checkpoint()
	for _, f := range r.queueFiles(queue) {
		r.truncate(f, 0)
		r.remove(f)
	}
	r.checkpoint()
	synctest.Wait()
}

func (r *rig) recover(queue string) error {
	_, err := r.Recover(context.Background(), r.id(queue))
	return err
}

func (r *rig) wantDamaged(queue, advice string) {
	r.Helper()
	_, _, err := next(r.s, queue, ConsumerOptions{})
	if r.wantReason(err, reason.ObjectDamaged); !strings.Contains(err.Error(), advice) {
		r.Fatalf("%q does not say %q", err, advice)
	}
}

func (r *rig) extents(letter string) (n int) {
	for _, f := range r.files("/log/active") {
		if strings.HasPrefix(f, "/log/active/"+letter) {
			n++
		}
	}
	return n
}

// T21
func TestRecoveryIsExactAcrossOpenTransactions(t *testing.T) {
	for _, restart := range []bool{false, true} {
		bubble(t, func(r *rig) {
			large := func(s string) *message.Message { return text(s + strings.Repeat(" ", 30<<10)) }
			r.put("Q", "get committed", "get rolled back", "old")
			r.must(putOn(r.s, "Q", text("urgent", priority(9))))
			r.must(ack(r.s, r.take(r.s, "Q", "urgent")))
			kept, undone := r.s.Begin(), r.s.Begin()
			r.must(kept.Ack(r.take(r.s, "Q", "get committed"), false))
			r.must(undone.Ack(r.take(r.s, "Q", "get rolled back"), false))
			r.must(errors.Join(putIn(kept, "Q", large("before")), putIn(kept, "OTHER", large("x")), putIn(undone, "Q", large("never"))))
			r.churn(300 << 10)
			r.imageAll()
			r.must(putIn(kept, "Q", large("after")))
			r.put("Q", "between")
			r.must(commit(kept))
			undone.Rollback()
			r.must(putOn(r.s, "Q", text("high", priority(7))))
			r.churn(2 << 20)

			r.destroy("Q")
			if restart {
				r.crash()
			}
			r.wantDamaged("Q", "keelq recover")
			r.must(r.recover("Q"))
			r.crash()
			var got []string
			for range r.status("Q").Depth {
				d, m, err := next(r.s, "Q", ConsumerOptions{})
				r.must(err)
				got = append(got, fmt.Sprint(strings.TrimSpace(bodyOf(m)), "/", m.Priority, "/", d.Backouts))
			}
			r.same(got, "high/7/0", "get rolled back/0/1", "old/0/0", "between/0/0", "before/0/0", "after/0/0")
			if said := r.said("AMQ7472"); len(said) == 0 || !strings.Contains(said[0].Explanation, "holds the log") || len(r.files("/data/errors")) == 0 {
				t.Errorf("said %v, and wrote %v", said, r.files("/data/errors"))
			}
		}, automatic, noAutoRecover)
	}
}

// T22
func TestOneDamagedQueueStopsNoOther(t *testing.T) {
	bubble(t, func(r *rig) {
		tx := r.s.Begin()
		for i := range 10 {
			r.put(fmt.Sprint("Q", i), "first", "second")
			r.must(putIn(tx, fmt.Sprint("Q", i), text("in the transaction")))
		}
		r.checkpoint()
		file, err := vfs.ReadFile(r.disk, r.queueFiles("Q3")[0])
		r.must(err)
		r.flip(r.queueFiles("Q3")[0], int64(strings.Index(string(file), "first")))
		time.Sleep(firstScrub + time.Second)
		r.wantDamaged("Q3", "circular log cannot")
		r.must(commit(tx))
		for range 2 {
			r.churn(2 << 20)
			for _, i := range []int{0, 1, 2, 4, 5, 6, 7, 8, 9} {
				r.expect(fmt.Sprint("Q", i), "first", "second", "in the transaction")
			}
			r.crash()
		}
		var intact []string
		lost, err := r.ReadIntact(context.Background(), r.id("Q3"), func(m *message.Message) error {
			intact = append(intact, bodyOf(*m))
			return nil
		})
		if r.must(err); lost != 1 || len(intact) != 2 {
			t.Errorf("lost %d, and kept %q", lost, intact)
		}
		r.wantReason(r.recover("Q3"), reason.ObjectDamaged)
		r.must(r.Clear(context.Background(), "Q3"))
		r.put("Q3", "whole again")
		r.expect("Q3", "whole again")
	})
}

func TestAFileThatIsPutBackNeedsNoLog(t *testing.T) {
	bubble(t, func(r *rig) {
		r.put("Q", "a")
		r.checkpoint()
		path := r.queueFiles("Q")[0]
		saved, err := vfs.ReadFile(r.disk, path)
		r.must(err)
		r.destroy("Q")
		r.wantDamaged("Q", path)
		r.must(vfs.WriteFileAtomic(r.disk, path, saved))
		r.must(r.recover("Q"))
		r.expect("Q", "a")
	})
}

func TestDamageIsRepairedByItself(t *testing.T) {
	for _, logType := range []func(*Config){automatic, manual, twoFiles} {
		bubble(t, func(r *rig) {
			r.put("Q", "a", "b")
			r.churn(3 << 20)
			r.destroy("Q")
			r.expect("Q", "a", "b")
			r.stop()
			r.must(vfs.RemoveAll(r.disk, "/data/queues"))
			r.start()
			r.expect("Q", "a", "b")
			before := r.queueFiles("Q")
			if r.must(r.recover("Q")); slices.Equal(before, r.queueFiles("Q")) {
				t.Error("a whole queue was not rebuilt on request")
			}
			r.expect("Q", "a", "b")
		}, logType)
	}
}

func TestAMissingExtentIsNamed(t *testing.T) {
	bubble(t, func(r *rig) {
		r.put("Q", "a")
		r.churn(1 << 20)
		r.checkpoint()
		r.must(r.disk.Rename("/log/active/S0000001.LOG", "/archived"))
		r.destroy("Q")
		if err := r.recover("Q"); err == nil || !strings.Contains(err.Error(), "S0000001.LOG") || len(r.said("AMQ6767")) == 0 {
			t.Fatalf("got %v", err)
		}
		r.must(r.disk.Rename("/archived", "/log/active/S0000001.LOG"))
		time.Sleep(time.Minute)
		r.expect("Q", "a")
	}, manual)
}

func TestManualManagementKeepsEveryExtent(t *testing.T) {
	bubble(t, func(r *rig) {
		r.put("Q", "parked")
		r.churn(2 << 20)
		r.checkpoint()
		if s := r.LogStatus(); s.MediaExtent != "S0000000.LOG" || s.RestartExtent != s.CurrentExtent || r.Status().Log.Holds[0].Name == "" {
			t.Errorf("before the image: %+v", s)
		}
		r.imageAll()
		synctest.Wait()
		s, said := r.LogStatus(), r.said("AMQ7468")
		if s.MediaExtent != s.CurrentExtent || r.status("Q").MediaExtent != s.MediaExtent || !strings.Contains(said[len(said)-1].Action, "before "+s.MediaExtent) {
			t.Errorf("after the image: %+v, %v", s, said)
		}
		if current := r.Status().Log.Current; r.extents("S") != int(current)+3 || r.extents("R") > 0 {
			t.Errorf("the log has %v", r.files("/log/active"))
		}
	}, manual)
}

func TestAutomaticImagesBoundTheLog(t *testing.T) {
	bubble(t, func(r *rig) {
		r.define(object.QMgr, "", "IMGSCHED=AUTO", "IMGLOGLN=1", "IMGINTVL=OFF")
		r.put("PARKED", strings.Repeat("p", 100<<10))
		r.slowSyncs(time.Millisecond)
		for range 80 {
			if r.churn(256 << 10); r.extents("") > 4*4+3 {
				t.Fatalf("the log has %v", r.files("/log/active"))
			}
		}
		if log := r.Status().Log; log.ExtentsReused < 5*log.ExtentsCreated {
			t.Errorf("%d extents were created, and only %d reused", log.ExtentsCreated, log.ExtentsReused)
		}
		r.disk.SetHook(nil)
		r.destroy("PARKED")
		r.expect("PARKED", strings.Repeat("p", 100<<10))
		r.imageAll()
		synctest.Wait()
		if removed, err := r.ReduceLog(context.Background(), AllSpareExtents); err != nil || removed == 0 || r.extents("R") > 0 {
			t.Errorf("ReduceLog gave %d, %v, and left %v", removed, err, r.files("/log/active"))
		}
	}, automatic)
}

func TestImagesFollowTheIntervalAndAManualOneResetsIt(t *testing.T) {
	bubble(t, func(r *rig) {
		r.define(object.QMgr, "", "IMGSCHED=AUTO", "IMGINTVL=60")
		r.put("Q", strings.Repeat("p", 100<<10))
		time.Sleep(30 * time.Minute)
		r.imageAll()
		imaged := r.status("Q").MediaExtent
		r.churn(1 << 20)
		if time.Sleep(40 * time.Minute); r.status("Q").MediaExtent != imaged {
			t.Error("imaged before the interval was over")
		}
		if time.Sleep(21 * time.Minute); r.status("Q").MediaExtent == imaged {
			t.Error("not imaged after the interval")
		}
	}, manual, func(c *Config) { c.CheckpointInterval = 24 * time.Hour })
}

func TestAFlowingQueueIsImagedWithoutData(t *testing.T) {
	bubble(t, func(r *rig) {
		r.define(object.QMgr, "", "IMGSCHED=AUTO", "IMGLOGLN=2")
		body := func(i int) string { return fmt.Sprint(i, strings.Repeat(" ", 4000)) }
		const depth, total = 40, 1000
		for i := range total {
			if r.put("Q", body(i)); i >= depth {
				r.must(ack(r.s, r.take(r.s, "Q", body(i-depth))))
			}
		}
		if s := r.LogStatus(); r.Status().ImageBytes != 0 || s.MediaBytes > 2<<20 {
			t.Errorf("%d bytes of images, and %d held", r.Status().ImageBytes, s.MediaBytes)
		}
		r.destroy("Q")
		if got := r.drain("Q"); len(got) != depth || got[0] != body(total-depth) {
			t.Errorf("recovered %d messages", len(got))
		}
	}, automatic)
}

func TestAutomaticImagesArePacedAndManualOnesAreNot(t *testing.T) {
	bubble(t, func(r *rig) {
		r.fill("DEEP", 300, func(int) *message.Message { return text(strings.Repeat("d", 10<<10)) })
		r.checkpoint()
		r.slowSyncs(time.Millisecond)
		commitsDuring := func(image func()) (commits int) {
			from := r.status("DEEP").MediaExtent
			image()
			for ; r.status("DEEP").MediaExtent == from; commits++ {
				r.must(putOn(r.s, "BUSY", text("m")))
			}
			return commits
		}
		unpaced := commitsDuring(func() { go r.imageAll() })
		r.imageAll()
		r.churn(1 << 20)
		paced := commitsDuring(func() { r.define(object.QMgr, "", "IMGSCHED=AUTO", "IMGLOGLN=1"); r.checkpoint() })
		if paced < 3*unpaced {
			t.Errorf("%d commits fitted into an automatic image, and %d into a manual one", paced, unpaced)
		}
	}, automatic)
}

func TestWhatIsNotRecoverableHoldsNoLog(t *testing.T) {
	bubble(t, func(r *rig) {
		r.define(object.QLocal, "Q", "IMGRCOVQ=NO")
		r.define(object.QLocal, "CHURN", "IMGRCOVQ=NO")
		r.put("Q", "a")
		r.churn(2 << 20)
		r.checkpoint()
		if s := r.LogStatus(); s.MediaExtent != s.RestartExtent {
			t.Errorf("%+v", s)
		}
		r.wantReason(r.RecordImages(context.Background(), []object.ID{r.id("Q")}), reason.NotSupported)
		r.define(object.QLocal, "Q", "IMGRCOVQ=QMGR")
		time.Sleep(2 * reclaimDelay)
		r.churn(2 << 20)
		r.destroy("Q")
		r.expect("Q", "a")
	}, automatic)
}

func TestArchiveManagementWaitsForTheMark(t *testing.T) {
	bubble(t, func(r *rig) {
		ctx := context.Background()
		r.define(object.QMgr, "", "LOGGEREV=ENABLED")
		for range 4 {
			r.must(r.AdvanceLog(ctx))
		}
		r.imageAll()
		r.wantReason(r.MarkArchived(ctx, r.LogStatus().CurrentExtent, false), reason.ObjectInUse)
		r.wantReason(r.MarkArchived(ctx, "R0000001.LOG", false), reason.UnknownObject)
		r.must(r.MarkArchived(ctx, "S0000001.LOG", false))
		r.crash()
		if s := r.LogStatus(); s.ArchiveExtent != "S0000000.LOG" || r.Status().Log.Oldest != 0 {
			t.Errorf("%+v", s)
		}
		r.must(r.MarkArchived(ctx, "S0000000.LOG", false))
		synctest.Wait()
		if s := r.LogStatus(); s.ArchiveExtent != "S0000002.LOG" || r.Status().Log.Oldest != 2 {
			t.Errorf("%+v", s)
		}
		events := r.drain(object.LoggerEventQueue)
		if last := events[len(events)-1]; !strings.Contains(last, `"archiveLogExtentName":"S0000002.LOG"`) || !strings.Contains(last, `"currentLogExtentName":"S0000004.LOG"`) {
			t.Errorf("the last event is %s", last)
		}
	}, func(c *Config) { c.LogRetention = wal.Archive })
}

func TestExtentsAreArchivedBeforeTheyAreReused(t *testing.T) {
	bubble(t, func(r *rig) {
		r.define(object.QMgr, "", "IMGSCHED=AUTO")
		r.must(vfs.MkdirAll(r.disk, "/archive"))
		r.must(vfs.WriteFileAtomic(r.disk, "/archive/S0000002.LOG", []byte("someone else's")))
		r.churn(2 << 20)
		synctest.Wait()
		if s := r.Status(); s.Log.Oldest != 2 || s.Archive.Err == nil {
			t.Fatalf("the oldest extent is %d: %v", s.Log.Oldest, s.Archive.Err)
		}
		r.must(r.disk.Remove("/archive/S0000002.LOG"))
		time.Sleep(2 * archiveRetry)
		current := r.Status().Log.Current
		r.crash()
		if got := slices.DeleteFunc(r.files("/archive"), func(f string) bool { return strings.Contains(f, "/active/") }); len(got) != int(current) || r.Status().Log.Oldest <= 2 {
			t.Errorf("archived %v before extent %d", got, current)
		}
	}, func(c *Config) { c.LogRetention, c.LogArchivePath = wal.Archive, "/archive" })
}

func (r *rig) loseTheDataFolder() {
	r.Helper()
	r.disk = r.disk.PowerCut()
	_ = r.Close(context.Background())
	r.must(vfs.RemoveAll(r.disk, "/data"))
	r.start()
}

func TestTwoFilesAloneRestoreEverything(t *testing.T) {
	bubble(t, func(r *rig) {
		large := strings.Repeat("t", 100<<10)
		r.define(object.QLocal, "Q", "DESCR=kept")
		r.define(object.Sub, "S", "TOPICSTR=news")
		r.put("Q", "parked")
		r.s.Return([]*Delivery{r.take(r.s, "Q", "parked")}, Failed)
		tx := r.s.Begin()
		r.must(putIn(tx, "Q", text(large)))
		r.churn(8 << 20)
		r.must(commit(tx))
		r.same(r.files("/log/active"), "/log/active/recoverylog1.bin", "/log/active/recoverylog2.bin")
		r.loseTheDataFolder()
		r.expect("Q", "parked", large)
		if r.take(r.s, "Q", "parked").Backouts != 1 || r.Object(object.QLocal, "Q").Text("DESCR") != "kept" || r.Object(object.Sub, "S") == nil {
			t.Error("a count or a definition is lost")
		}
	}, twoFiles)
}

func (r *rig) fillSyncpointLog() (bodies []string) {
	for {
		body := fmt.Sprint(len(bodies), strings.Repeat(" ", 10<<10))
		if err := putOn(r.s, "Q", text(body)); err != nil {
			r.wantReason(err, reason.QueueSpace)
			return bodies
		}
		bodies = append(bodies, body)
	}
}

func TestAFullSyncpointLogRefusesPutsAndKeepsServing(t *testing.T) {
	bubble(t, func(r *rig) {
		bodies := r.fillSyncpointLog()
		for range 300 {
			r.must(ack(r.s, r.take(r.s, "Q", bodies[0])))
			r.put("Q", bodies[0])
			bodies = append(bodies[1:], bodies[0])
		}
		synctest.Wait()
		if said := r.said("KLQ0013"); len(said) != 1 || !strings.Contains(said[0].Text, "at least") {
			t.Errorf("said %v", said)
		}
		r.loseTheDataFolder()
		r.same(r.drain("Q"), bodies...)
	}, twoFiles)
}

func TestASyncpointResumesAfterEachCrash(t *testing.T) {
	bubble(t, func(r *rig) {
		bodies := r.fillSyncpointLog()
		for crashes := 0; r.Status().Log.Current < 4; crashes++ {
			disk, writes := r.disk, 0
			disk.SetHook(func(op simdisk.Op) error {
				if op.Kind == simdisk.OpSync && strings.HasSuffix(op.Path, ".bin") {
					if writes++; writes == 8 {
						disk.PowerCut()
					}
				}
				return nil
			})
			for r.Define(context.Background(), object.QLocal, "OTHER", func(*object.Def) (map[string]string, error) { return nil, nil }) == nil {
				synctest.Wait()
			}
			r.disk = disk.PowerCut()
			_ = r.Close(context.Background())
			r.slowSyncs(time.Millisecond) // so that the next hook is there before the syncpoint goes on
			r.start()
		}
		r.loseTheDataFolder()
		r.expect("Q", bodies...)
		if said := r.said("KLQ0014"); len(said) > 0 {
			t.Error(said)
		}
	}, twoFiles)
}

func TestASyncpointLogGrowsAndShrinks(t *testing.T) {
	bubble(t, func(r *rig) {
		resize := func(to, want int64) {
			r.config.MaxLogFileSize = to
			r.crash()
			r.crash()
			if info, err := r.disk.Stat("/log/active/recoverylog2.bin"); err != nil || info.Size != want || len(r.files("/log")) != 3 {
				t.Fatalf("%+v, %v, %v", info, err, r.files("/log"))
			}
		}
		resize(4<<20, 4<<20)
		bodies := r.fillSyncpointLog()
		resize(1<<20, 4<<20)
		r.same(r.drain("Q"), bodies...)
		r.put("Q", "kept")
		resize(1<<20, 1<<20)
		r.loseTheDataFolder()
		r.expect("Q", "kept")
	}, twoFiles)
}

func TestEditingTheLogTypeIsRefused(t *testing.T) {
	bubble(t, func(r *rig) {
		r.stop()
		r.config.LogRetention = wal.Circular
		if err := r.open(); err == nil || !strings.Contains(err.Error(), "keelq log migrate") {
			t.Fatalf("got %v", err)
		}
	}, automatic)
}

func TestAQueuesFirstMessageMayComeFromALongTransaction(t *testing.T) {
	bubble(t, func(r *rig) {
		large := strings.Repeat("t", 30<<10)
		tx := r.s.Begin()
		r.must(putIn(tx, "Q", text(large)))
		r.churn(300 << 10)
		r.checkpoint()
		r.must(commit(tx))
		r.destroy("Q")
		r.expect("Q", large)
	}, automatic)
}
