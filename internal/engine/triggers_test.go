package engine_test

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/model/trigger"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

// triggered is a queue manager with the queue Q, which triggers process P, and a monitor of INIT.
type triggered struct {
	*enginetest.Rig
	monitor *engine.Consumer
}

func withTriggers(t *testing.T, name, attributes string, play func(*triggered)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			r := &triggered{Rig: enginetest.New(t)}
			r.Define(object.Process, "P", "APPLICID=/bin/job", "USERDATA=user")
			r.Define(object.QLocal, "INIT")
			r.Define(object.QLocal, "Q", strings.Fields("TRIGGER=YES INITQ=INIT PROCESS=P "+attributes)...)
			r.monitor = r.open("INIT")
			play(r)
		})
	})
}

func (r *triggered) open(queue string) *engine.Consumer {
	return testkit.Must(r.Session.OpenConsumer(r.Context(), queue, engine.ConsumerOptions{}))
}

// take removes the trigger messages that have come by now.
func (r *triggered) take() (all []trigger.Message) {
	for {
		synctest.Wait()
		d, m, err := r.monitor.Next()
		if r.Must(err); d == nil {
			return all
		}
		all = append(all, testkit.Must(trigger.Parse(&m)))
		r.Must(enginetest.Ack(r.Session, d))
	}
}

func (r *triggered) want(n int, when string) {
	r.Helper()
	if got := len(r.take()); got != n {
		r.Fatalf("%s: %d triggers; want %d", when, got, n)
	}
}

// getOne is a program that takes one message and ends.
func (r *triggered) getOne() {
	d, _, err := enginetest.Next(r.Session, "Q", engine.ConsumerOptions{})
	r.Must(err)
	r.Must(enginetest.Ack(r.Session, d))
}

func (r *triggered) restartMonitor() {
	r.Crash()
	r.monitor = r.open("INIT")
}

func TestWhatCausesATrigger(t *testing.T) {
	withTriggers(t, "first", "TRIGDATA=data", func(r *triggered) {
		r.want(0, "empty")
		r.Put("Q", "1", "2")
		want := trigger.Message{Queue: "Q", Process: "P", Data: "data", ApplType: object.ApplUnix, ApplID: "/bin/job", UserData: "user", QMgr: "QM1"}
		if got := r.take(); len(got) != 1 || got[0] != want {
			r.Fatalf("got %+v", got)
		}
		r.Put("Q", "3")
		time.Sleep(time.Hour)
		r.want(0, "a later put")
		r.getOne()
		r.want(1, "a close with messages left")
		r.Define(object.QMgr, "", "TRIGINT=1000")
		r.Put("Q", "4")
		r.want(0, "within TRIGINT")
		time.Sleep(time.Second)
		r.Put("Q", "5")
		r.want(1, "after TRIGINT")
		r.Drain("Q")
		c := r.open("Q")
		r.Put("Q", "6")
		r.want(0, "while it is open")
		c.Close()
		r.want(1, "once it is closed")
		r.Must(r.Clear(r.Context(), "Q"))
		r.Put("Q", "7")
		r.want(1, "after a clear")
		r.restartMonitor()
		r.want(1, "after a crash")
	})
	withTriggers(t, "every", "TRIGTYPE=EVERY TRIGMPRI=5", func(r *triggered) {
		r.Put("Q", "low")
		r.want(0, "below TRIGMPRI")
		tx := r.Session.Begin()
		for range 3 {
			r.Must(enginetest.PutIn(r.Session, tx, "Q", enginetest.Text("high", func(m *message.Message) { m.Priority = 5 })))
		}
		r.want(0, "before the commit")
		r.Must(enginetest.Commit(tx))
		r.want(3, "after it")
		r.getOne()
		r.want(0, "a close, when all have had theirs")
		r.restartMonitor()
		for range 2 {
			r.want(1, "for what a crash has left, one at a time")
			r.getOne()
		}
		r.want(0, "once those have gone")
	})
	withTriggers(t, "depth", "TRIGTYPE=DEPTH TRIGDPTH=3", func(r *triggered) {
		r.Put("Q", "1", "2")
		r.want(0, "below TRIGDPTH")
		r.Put("Q", "3", "4")
		synctest.Wait()
		r.restartMonitor()
		r.want(1, "at TRIGDPTH, and through a crash")
		if r.Object(object.QLocal, "Q").Text("TRIGGER") != "NO" {
			r.Fatal("it still has TRIGGER")
		}
		r.getOne()
		r.want(0, "with NOTRIGGER")
		r.Define(object.QLocal, "Q", "TRIGGER=YES")
		r.want(1, "with TRIGGER again")
		r.TriggerFailed(r.Object(object.QLocal, "Q").ID)
		time.Sleep(2 * time.Second)
		r.want(1, "after a failure")
	})
	withTriggers(t, "obstacles", "", func(r *triggered) {
		r.Put("Q", "1")
		r.want(1, "at first")
		for _, c := range [][3]string{
			{"Q", "GET=DISABLED", "GET=ENABLED"}, {"Q", "TRIGTYPE=NONE", "TRIGTYPE=FIRST"}, {"Q", "PROCESS=NONE", "PROCESS=P"},
			{"Q", "INITQ=NONE", "INITQ=INIT"}, {"Q", "TRIGMPRI=9", "TRIGMPRI=0"}, {"INIT", "PUT=DISABLED", "PUT=ENABLED"}, {"INIT", "USAGE=XMITQ", "USAGE=NORMAL"},
		} {
			r.Define(object.QLocal, c[0], c[1])
			r.Put("Q", "more")
			r.want(0, c[1])
			r.Define(object.QLocal, c[0], c[2])
			r.want(1, c[2])
		}
		r.Must(r.Delete(r.Context(), object.Process, "P", false))
		r.getOne()
		r.want(0, "without its process")
		r.Define(object.Process, "P")
		r.want(1, "with it again")
		r.monitor.Close()
		r.Must(r.Delete(r.Context(), object.QLocal, "INIT", false))
		r.Define(object.QLocal, "INIT")
		for range 3 {
			r.open("INIT").Close()
			synctest.Wait()
		}
		r.monitor = r.open("INIT")
		r.want(1, "for all the monitors that came and went")
	})
	withTriggers(t, "transmission queue", "", func(r *triggered) {
		r.Put("Q", "1")
		r.take()
		r.Define(object.QLocal, "Q", "USAGE=XMITQ", "PROCESS=", "TRIGDATA=TO.QM2")
		if got := r.take(); len(got) != 1 || got[0].Data != "TO.QM2" || got[0].Process != "" {
			r.Fatalf("got %+v", got)
		}
	})
	withTriggers(t, "other ways to arrive", "TRIGTYPE=EVERY", func(r *triggered) {
		r.Must(enginetest.Put(r.Session, "Q", enginetest.Text("later", func(m *message.Message) { m.DeliverAt = time.Now().Add(time.Hour).UnixMilli() })))
		time.Sleep(59 * time.Minute)
		r.want(0, "before its delivery time")
		time.Sleep(2 * time.Minute)
		r.want(1, "after it")
		r.Define(object.QLocal, "OTHER", "BOQNAME=Q")
		r.Put("OTHER", "poison")
		d, _, _ := enginetest.Next(r.Session, "OTHER", engine.ConsumerOptions{})
		r.Session.Return([]*engine.Delivery{d}, engine.Rejected)
		r.want(1, "a backout move")
		r.Define(object.Sub, "S", "TOPICSTR=news", "DEST=Q")
		r.Must(enginetest.Send(testkit.Must(r.Session.OpenProducer(r.Context(), "topic://news")), enginetest.Text("published")))
		r.want(1, "a publication")
	})
	withTriggers(t, "its own initiation queue", "", func(r *triggered) {
		r.Define(object.QLocal, "INIT", "TRIGGER=YES", "TRIGTYPE=EVERY", "INITQ=INIT", "PROCESS=P")
		r.Put("Q", "1")
		r.want(1, "no trigger earns another")
	})
}

func TestNoTriggerIsLost(t *testing.T) {
	withTriggers(t, "full initiation queue", "TRIGTYPE=EVERY", func(r *triggered) {
		r.Define(object.QLocal, "INIT", "MAXDEPTH=2")
		r.Put("Q", strings.Split("1234567", "")...)
		time.Sleep(time.Minute)
		synctest.Wait() // for the try that is due at this instant
		if owed := r.Queue("Q").Trigger.Owed; owed != 5 {
			r.Fatalf("%d are owed", owed)
		}
		r.want(7, "as room is made")
		r.Holds(object.DeadLetterQueue)
	})
	withTriggers(t, "full memory and disk", "", func(r *triggered) {
		r.Config.TailMemory = 64 << 10
		r.restartMonitor()
		r.Define(object.QLocal, "FILLER", "DEFPSIST=NO")
		r.Put("Q", "1")
		r.take()
		r.Disk.SetCapacity(r.Disk.Used())
		for enginetest.Put(r.Session, "FILLER", enginetest.Text(strings.Repeat("x", 50<<10))) == nil {
		}
		r.open("Q").Close()
		time.Sleep(time.Minute)
		r.want(0, "with no room")
		r.Disk.SetCapacity(simdisk.DefaultCapacity)
		time.Sleep(time.Minute)
		r.want(1, "once there is some")
	})
	withTriggers(t, "depth keeps TRIGGER meanwhile", "TRIGTYPE=DEPTH", func(r *triggered) {
		r.Define(object.QLocal, "INIT", "MAXDEPTH=0")
		r.Put("Q", "1")
		synctest.Wait()
		r.restartMonitor()
		r.Define(object.QLocal, "INIT", "MAXDEPTH=1")
		r.want(1, "once there is room")
	})
	withTriggers(t, "rejected by its monitor", "", func(r *triggered) {
		r.Put("Q", "1")
		synctest.Wait()
		d, _, _ := r.monitor.Next()
		r.Session.Return([]*engine.Delivery{d}, engine.Rejected)
		r.want(0, "at once")
		time.Sleep(2 * time.Second)
		r.want(1, "after a pause")
	})
}

func TestAFailedTriggerOfDepthComesAgainAfterACrash(t *testing.T) {
	failed := func(r *triggered) { r.TriggerFailed(r.Object(object.QLocal, "Q").ID) }
	for name, fail := range map[string]func(*triggered){
		"in the background": func(r *triggered) { r.want(1, "at first"); failed(r) },
		"once it has emptied the queue": func(r *triggered) {
			r.want(1, "at first")
			r.Drain("Q")
			failed(r)
			r.Put("Q", "2")
		},
		"rejected": func(r *triggered) {
			d, _, _ := r.monitor.Next()
			r.Session.Return([]*engine.Delivery{d}, engine.Rejected)
			r.monitor.Close()
		},
	} {
		withTriggers(t, name, "TRIGTYPE=DEPTH", func(r *triggered) {
			r.Put("Q", "1")
			synctest.Wait()
			fail(r)
			time.Sleep(trigger.FirstRetry / 2)
			r.restartMonitor()
			r.want(1, "after the crash")
			time.Sleep(time.Hour)
			r.want(0, "later")
		})
	}
	withTriggers(t, "only once without one", "TRIGTYPE=DEPTH", func(r *triggered) {
		r.Put("Q", "1")
		r.want(1, "at first")
		time.Sleep(time.Minute)
		failed(r)
		r.want(1, "after the failure")
		time.Sleep(time.Hour)
		r.want(0, "later")
	})
}

func TestAProgramThatTakesNothingIsSlowed(t *testing.T) {
	for name, program := range map[string]func(*triggered){
		"FIRST": func(r *triggered) { r.open("Q").Close() },
		"DEPTH": func(r *triggered) { r.Define(object.QLocal, "Q", "TRIGGER=YES") },
		"EVERY": func(r *triggered) {
			d, _, _ := enginetest.Next(r.Session, "Q", engine.ConsumerOptions{})
			r.Session.Return([]*engine.Delivery{d}, engine.Released)
		},
	} {
		withTriggers(t, name, "TRIGTYPE="+name, func(r *triggered) {
			r.Put("Q", "1")
			starts := 0
			for range 600 {
				for range r.take() {
					starts++
					program(r)
				}
				time.Sleep(100 * time.Millisecond)
			}
			if starts < 5 || starts > 10 {
				r.Fatalf("it was started %d times in a minute", starts)
			}
			r.Drain("Q")
			r.Define(object.QLocal, "Q", "TRIGGER=YES")
			r.Put("Q", "2")
			r.want(1, "new work")
		})
	}
}

func TestAStartAddsTheSystemObjectsThatTheFirstReleaseLacked(t *testing.T) {
	r := enginetest.New(t)
	for _, def := range append(object.AddedDefaults(), &object.Def{Kind: object.QLocal, Name: object.PerfEventQueue}) {
		r.Must(r.Delete(t.Context(), def.Kind, def.Name, false))
	}
	r.Define(object.QAlias, object.DefaultInitQueue, "TARGET=MINE")
	r.Crash()
	for _, def := range object.AddedDefaults() {
		if r.Object(def.Kind, def.Name) == nil {
			t.Errorf("%s is missing", def.Name)
		}
	}
	if r.Object(object.QLocal, object.DefaultInitQueue).Text("TARGET") != "MINE" || r.Object(object.QLocal, object.PerfEventQueue) != nil {
		t.Error("the user's changes were undone")
	}
}

func TestAStartDoesNotReopenADeletedChannel(t *testing.T) {
	r := enginetest.New(t)
	r.Must(r.Delete(t.Context(), object.Channel, object.DefaultServerConn, false))
	if r.Crash(); r.Object(object.Channel, object.DefaultServerConn) != nil {
		t.Error("it is back, and admits clients")
	}
}

func TestAFullDiskOnlyPutsOffTheNewSystemObjects(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := enginetest.New(t)
		r.Must(r.Delete(t.Context(), object.Process, object.DefaultProcess, false))
		r.Disk.SetCapacity(r.Disk.Used())
		for enginetest.Put(r.Session, "Q", enginetest.Text(strings.Repeat("x", 50<<10))) == nil {
		}
		r.Crash()
		r.Disk.SetCapacity(simdisk.DefaultCapacity)
		if time.Sleep(time.Minute); r.Object(object.Process, object.DefaultProcess) == nil {
			t.Error("it is still missing")
		}
	})
}
