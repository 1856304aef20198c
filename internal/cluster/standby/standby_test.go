package standby_test

import (
	"strings"
	"testing"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/model/site"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/storage/wal"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

func TestAllThatIsDurableCarriesOver(t *testing.T) {
	inWorld(t, func(w *world) {
		near, far := w.pair()
		source := near.serving()
		source.Define(object.QLocal, "ONCE", "DUPWINDOW=3600")
		resend := enginetest.Build(message.Fields{ID: "order-1", Body: []byte("once")})
		source.Must(enginetest.Put(source.Session, "ONCE", resend))
		in := func(d time.Duration) int64 { return time.Now().Add(d).UnixMilli() }
		source.Must(enginetest.Put(source.Session, "TIMED", enginetest.Text("later", func(m *message.Message) { m.DeliverAt = in(time.Minute) })))
		source.Must(enginetest.Put(source.Session, "TIMED", enginetest.Text("brief", func(m *message.Message) { m.Expiry = in(10 * time.Second) })))
		far.awaitLevel(near)

		m, serves := far.Manager()
		_, err := m.Connect(engine.Client{})
		if source.WantReason(err, reason.QMgrNotAvailable); serves {
			w.Fatal("the standby serves")
		}
		near.stop()
		index := far.Status().Index
		time.Sleep(20 * time.Second)
		if far.depth("TIMED") != 2 || far.Status().Index != index {
			w.Fatal("the standby has expired a message by itself")
		}

		p, err := far.promote(true)
		if source.Must(err); !p.Forced || p.Index != index || time.Since(p.AsOf) < 20*time.Second || time.Since(p.AsOf) > 23*time.Second {
			w.Fatalf("got %+v, at entry %d", p, index)
		}
		promoted := far.serving()
		promoted.Must(enginetest.Put(promoted.Session, "ONCE", resend))
		promoted.Holds("ONCE", "once")
		promoted.Holds("TIMED")
		time.Sleep(time.Minute)
		promoted.Holds("TIMED", "later")
	})
}

func TestASourceCountsWhatItSends(t *testing.T) {
	inWorld(t, func(w *world) {
		near, far := w.pair()
		source := near.serving()
		far.awaitLevel(near)
		source.Put("Q", strings.Repeat("x", 5000))
		near.await("the standby has confirmed that", func(s *site.Status) bool {
			return s.Standbys[0].Index == s.Index && s.Standbys[0].SentBytes > 5000
		})
	})
}

func TestAHeldMessageWaitsOnAfterAPromotion(t *testing.T) {
	inWorld(t, func(w *world) {
		near, far := w.pair()
		source := near.serving()
		source.Define(object.QLocal, "Q", "BODELAY=600000")
		source.Put("Q", "a")
		d, _, err := enginetest.Next(source.Session, "Q", engine.ConsumerOptions{})
		source.Must(err)
		source.Session.Return([]*engine.Delivery{d}, engine.Failed)
		due := time.Now().Add(10 * time.Minute)
		time.Sleep(time.Minute)
		promoted := far.takeOver()
		time.Sleep(time.Until(due))
		promoted.Same(promoted.Drain("Q"))
		time.Sleep(5 * time.Millisecond)
		promoted.Same(promoted.Drain("Q"), "a")
	})
}

func TestAStandbyWithASmallerLogTakesAnyEntry(t *testing.T) {
	inWorld(t, func(w *world) {
		near, far := w.pair(func(near, far *host) { near.config.QMgr.LogFilePages, far.config.QMgr.LogFilePages = 1024, 16 })
		source, large := near.serving(), strings.Repeat("x", 1<<20)
		tx := source.Session.Begin()
		for range 3 {
			source.Must(enginetest.PutIn(source.Session, tx, "Q", enginetest.Text(large)))
		}
		source.Put("Q", "first")
		far.awaitLevel(near)
		far.stop()
		testkit.WantError(w, engine.MigrateLog(ctx, far.config.QMgr, func(c engine.Config) engine.Config { c.LogFilePages = 64; return c }(far.config.QMgr)), "transaction")
		far.start()
		source.Must(enginetest.Commit(tx))
		far.takeOver().Holds("Q", "first", large, large, large)
	})
}

func TestTheLogIsKeptForAStandbyOnlyUpToABound(t *testing.T) {
	for name, tune := range map[string]func(*engine.Config){
		"circular":  func(*engine.Config) {},
		"linear":    func(c *engine.Config) { c.LogRetention = wal.Automatic },
		"syncpoint": func(c *engine.Config) { c.MaxLogFileSize = 1 << 20 },
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				near, far := w.pair(func(near, _ *host) { tune(&near.config.QMgr) })
				source := near.serving()
				source.Define(object.QMgr, "", "IMGSCHED=AUTO", "IMGLOGLN=1")
				far.stop()
				churn(source, 50)
				if l := near.Status().Standbys[0]; !heldFor(source, "far") || l.Connected || l.LagEntries < 100 || l.LagSeconds < 1 {
					w.Fatalf("after a short absence: %+v, and holders %v", l, source.Status().Log.Holds)
				}
				if far.start().awaitLevel(near); far.Status().Snapshots != 0 {
					w.Fatal("a short absence took a snapshot")
				}

				far.stop()
				churn(source, 400)
				source.Put("Q", "last")
				if log := source.Status().Log; heldFor(source, "far") || log.Current-log.Oldest > 8 {
					w.Fatalf("after a long absence: %+v", log)
				}
				if far.start().awaitLevel(near); far.Status().Snapshots != 1 {
					w.Fatal("a long absence took no snapshot")
				}
				far.takeOver().Holds("Q", "last")
			})
		})
	}
}

func TestAStandbyMakesNoWorkWaitOnAFullLogDisk(t *testing.T) {
	inWorld(t, func(w *world) {
		near, far := w.pair()
		source := near.serving()
		far.stop()
		near.disk.SetHook(func(op simdisk.Op) error {
			if op.Kind == simdisk.OpCreate && strings.HasPrefix(op.Path, "/log") {
				return vfs.ErrNoSpace
			}
			return nil
		})
		began := time.Now()
		for range 200 {
			source.Put("Q", strings.Repeat("x", 8<<10))
			source.Drain("Q")
			time.Sleep(time.Millisecond * 10)
		}
		if took := time.Since(began); took != 2*time.Second { // by the fake clock
			w.Fatalf("the work took %v", took)
		}
	})
}

func TestAnotherHistoryIsNeverMixedIn(t *testing.T) {
	for name, test := range map[string]struct {
		replace func(near *host, old *simdisk.Disk)
		want    string
	}{
		"another queue manager": {func(near *host, _ *simdisk.Disk) { near.disk = simdisk.New(3) }, "another queue manager"},
		"older files":           {func(near *host, old *simdisk.Disk) { near.disk = old }, "older copy"},
		"older files that went on unseen": {func(near *host, old *simdisk.Disk) {
			near.disk = old
			r := near.alone()
			r.Session = r.NewSession("test")
			churn(r, 10)
			r.Stop()
		}, "older copy"},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				near, far := w.pair()
				near.stop()
				old := near.copyDisk()
				near.start().serving().Put("Q", "only at the standby")
				far.awaitLevel(near)
				near.stop()
				index := far.Status().Index
				test.replace(near, old)
				source := near.start().serving()
				churn(source, 10)
				source.Put("Q", "new", "newer")
				if far.awaitWaiting(test.want); far.Status().Index != index || far.depth("Q") != 1 {
					w.Fatalf("the standby has changed: %+v", far.Status())
				}
				_, err := far.promote(false)
				testkit.WantError(w, err, test.want)
				testkit.WantError(w, far.Rejoin(ctx, false), "1 message may be only here")
				source.Must(far.Rejoin(ctx, true))
				far.awaitLevel(near)
				far.takeOver().Holds("Q", "new", "newer")
			})
		})
	}
}

func TestAQueueManagerWithWorkIsNoStandby(t *testing.T) {
	inWorld(t, func(w *world) {
		w.add("near").start()
		far := w.add("far", "near")
		r := far.alone()
		r.Define(object.QLocal, "MINE")
		r.Stop()
		<-far.start().Done()
		testkit.WantError(w, far.Err(), "has work of its own")
		if r = far.alone(); r.Sites().Refusal() != nil || r.Object(object.QLocal, "MINE") == nil {
			w.Fatal("it has been changed")
		}
	})
}

func TestRolesOutlastTheirFlags(t *testing.T) {
	inWorld(t, func(w *world) {
		near, far := w.pair()
		_, err := near.promote(false)
		testkit.WantError(w, err, "is the source here")
		_, err = far.promote(true)
		testkit.WantError(w, err, "the source is not gone")
		far.takeOver().Put("Q", "one")
		if p, err := far.promote(false); err != nil || !p.Already {
			w.Fatalf("a second promotion gave %+v, %v", p, err)
		}
		near.stop()
		far.stop()
		for h, serves := range map[*host]bool{near: false, far: true} {
			r := h.alone()
			if _, err := r.Connect(engine.Client{}); (err == nil) != serves {
				w.Fatalf("%s, with no flags: %v", h.config.Name, err)
			}
			r.Stop()
		}
		far.start().serving().Put("Q", "two")
		near.start().takeOver().Holds("Q", "one", "two")
	})
}

func TestASwitchIsCalledOffIfTheStandbyStalls(t *testing.T) {
	inWorld(t, func(w *world) {
		near, far := w.pair()
		source := near.serving()
		_, resume := testkit.StallSyncs(w, far.disk, "/log")
		source.Put("Q", "one")
		_, err := far.promote(false)
		testkit.WantError(w, err, "called the switch off")
		near.serving().Put("Q", "two")
		resume()
		far.awaitLevel(near)
		far.takeOver().Holds("Q", "one", "two")
	})
}

func TestAnOldSourceThatIsToldToFollowServesNobody(t *testing.T) {
	inWorld(t, func(w *world) {
		near, far := w.pair(func(_, far *host) { far.config.Bind = "far" })
		far.stop()
		near.serving().Put("Q", "left behind")
		near.stop()
		_, err := far.start().promote(true)
		testkit.Check(w, err)
		far.stop()

		near.config.Bind, near.config.Follow, near.config.Wary = "", []string{"far"}, true
		near.start()
		time.Sleep(time.Minute)
		if _, serves := near.Manager(); serves {
			w.Fatal("it serves before it has heard from the other site")
		}
		far.start()
		near.await("it is superseded", func(s *site.Status) bool { return s.Role == site.Superseded })
		if own, err := near.Own(ctx); err != nil || len(own.Queues) != 1 || own.Queues[0].Messages != 1 {
			w.Fatalf("it alone holds %+v, %v", own, err)
		}

		// If the promoted site is lost in turn, this one is all that is left.
		far.stop()
		_, err = near.promote(true)
		testkit.Check(w, err)
		near.serving().Holds("Q", "left behind")
		far.start().await("the other is superseded", func(s *site.Status) bool { return s.Role == site.Superseded })
	})
}

func TestARejoinDropsNoDefinitionUnasked(t *testing.T) {
	inWorld(t, func(w *world) {
		near, far := w.pair()
		near.serving().Define(object.QLocal, "SHARED")
		far.awaitLevel(near)
		far.stop()
		time.Sleep(time.Second)
		near.serving().Define(object.QLocal, "NEW")
		near.stop()
		_, err := far.start().promote(true)
		testkit.Check(w, err)
		near.start().await("it is superseded", func(s *site.Status) bool { return s.Role == site.Superseded })
		if own, err := near.Own(ctx); err != nil || len(own.Definitions) != 1 || own.Definitions[0].Name != "NEW" {
			w.Fatalf("it alone holds %+v, %v", own, err)
		}
		testkit.WantError(w, near.Rejoin(ctx, false), "1 definition may be only here")
	})
}

func TestAnotherStandbyGoesOnThroughTheOldSource(t *testing.T) {
	inWorld(t, func(w *world) {
		near, far := w.pair()
		third := w.add("third", "near").start()
		_, err := w.add("empty", "nowhere").start().promote(true)
		testkit.WantError(w, err, "no copy")
		third.awaitLevel(near)
		far.takeOver().Put("Q", "one")
		third.awaitLevel(far)
		_, err = third.promote(false)
		testkit.WantError(w, err, "follows through the standby near")
		_, err = third.promote(true)
		testkit.WantError(w, err, "the source is not gone")
	})
}

func TestADamagedStandbyCopiesTheQueuesAgain(t *testing.T) {
	inWorld(t, func(w *world) {
		near, far := w.pair()
		near.serving().Put("Q", "one")
		far.awaitLevel(near)
		far.stop()
		for _, path := range testkit.Files(far.disk, "/data/queues") {
			testkit.Check(w, far.disk.Remove(path))
		}
		far.start().await("a snapshot", func(s *site.Status) bool { return s.Snapshots == 1 })
		far.takeOver().Holds("Q", "one")
	})
}
