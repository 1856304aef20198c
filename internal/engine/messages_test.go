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
	"github.com/keelq/keelq/internal/model/selector"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

// bubble runs a test on a fake clock.
func bubble(t *testing.T, test func(r *rig), tune ...func(*engine.Config)) {
	synctest.Test(t, func(t *testing.T) { test(newRig(t, tune...)) })
}

// everywhere runs check on messages in memory, in the log, and in queue files.
func everywhere(t *testing.T, arrange, check func(r *rig)) {
	for name, move := range map[string]func(*rig){
		"memory": func(*rig) {}, "log": (*rig).Crash, "queue file": (*rig).Checkpoint, "after a stop": (*rig).Restart,
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(r *rig) { arrange(r); move(r); check(r) })
		})
	}
}

func priority(p uint8) func(*message.Message) {
	return func(m *message.Message) { m.Priority = p }
}

func TestOrderIsPriorityThenCommit(t *testing.T) {
	everywhere(t, func(r *rig) {
		tx := r.Session.Begin()
		r.Must(putIn(tx, "Q", enginetest.Text("put first, committed last", priority(4))))
		for i, p := range []uint8{0, 4, 9, 4, 0} {
			r.Must(enginetest.Put(r.Session, "Q", enginetest.Text(fmt.Sprint(p, "-", i), priority(p))))
		}
		r.Must(enginetest.Commit(tx))
	}, func(r *rig) {
		r.Same(r.Drain("Q"), "9-2", "4-1", "4-3", "put first, committed last", "0-0", "0-4")
	})
}

func TestFIFOQueueIgnoresPriority(t *testing.T) {
	bubble(t, func(r *rig) {
		r.Define(object.QLocal, "Q", "MSGDLVSQ=FIFO")
		r.Must(enginetest.Put(r.Session, "Q", enginetest.Text("low", priority(0))))
		r.Must(enginetest.Put(r.Session, "Q", enginetest.Text("high", priority(9))))
		r.Holds("Q", "low", "high")
	})
}

func TestNonPersistentMessagesKeepTheirPlaceAndSpill(t *testing.T) {
	bubble(t, func(r *rig) {
		var all, persistent []string
		r.Fill("Q", 3000, func(i int) *message.Message {
			body := fmt.Sprint(i, strings.Repeat("x", 200))
			all = append(all, body)
			if i%3 != 0 {
				return enginetest.Text(body, volatile)
			}
			persistent = append(persistent, body)
			return enginetest.Text(body)
		})
		if used := engine.VolatileBytes(r.Manager); used > 3*r.Status().Config.TailMemory {
			t.Errorf("%d bytes of non-persistent messages are in memory", used)
		}
		r.Holds("Q", all...)
		r.Restart()
		r.Holds("Q", persistent...)
	}, func(c *engine.Config) { c.TailMemory = 32 << 10 })
}

func TestHighClassSurvivesOnlyACleanStop(t *testing.T) {
	bubble(t, func(r *rig) {
		r.Define(object.QLocal, "Q", "NPMCLASS=HIGH")
		r.Must(enginetest.Put(r.Session, "Q", enginetest.Text("a", volatile)))
		r.Put("Q", "b")
		r.Must(enginetest.Put(r.Session, "Q", enginetest.Text("c", volatile)))
		r.Restart()
		r.Holds("Q", "a", "b", "c")
		r.Must(enginetest.Ack(r.Session, r.take(r.Session, "Q", "a")))
		r.Crash()
		r.Holds("Q", "b")
	})
}

func TestGetByIDAndSelector(t *testing.T) {
	everywhere(t, func(r *rig) {
		r.Fill("Q", 1000, func(i int) *message.Message {
			return enginetest.Build(message.Fields{ID: fmt.Sprint("m", i), CorrelationID: fmt.Sprint("c", i%400), Body: fmt.Append(nil, i), Properties: map[string]any{"n": int64(i)}})
		})
	}, func(r *rig) {
		r.Same(r.Read("Q", engine.ConsumerOptions{MessageID: "m777"}), "777")
		r.Same(r.Read("Q", engine.ConsumerOptions{MessageID: "m777"}))
		r.Same(r.Read("Q", engine.ConsumerOptions{CorrelationID: "c150"}), "150", "550", "950")
		r.Same(r.Read("Q", engine.ConsumerOptions{MessageID: "m5", CorrelationID: "c6"}))
		s, err := selector.Parse("JMSCorrelationID = 'c7' AND n > 10")
		r.Must(err)
		r.Same(r.Read("Q", engine.ConsumerOptions{Selector: s}), "407", "807")
		if depth := r.Queue("Q").Depth; depth != 994 {
			t.Errorf("depth %d", depth)
		}
	})
}

func TestIDsWithTheSameHashAreToldApart(t *testing.T) {
	const a, b = "costarring", "liquid"
	if message.Hash(a) != message.Hash(b) {
		t.Fatal("the ids no longer collide")
	}
	bubble(t, func(r *rig) {
		r.Must(enginetest.Put(r.Session, "Q", enginetest.Build(message.Fields{ID: a, Body: []byte(a)})))
		r.Must(enginetest.Put(r.Session, "Q", enginetest.Build(message.Fields{ID: b, Body: []byte(b)})))
		r.Same(r.Read("Q", engine.ConsumerOptions{MessageID: b}), b)
	})
}

func expiresIn(d time.Duration) func(*message.Message) {
	return func(m *message.Message) { m.Expiry = time.Now().Add(d).UnixMilli() }
}

func TestExpiredMessagesLeaveWithoutAGetter(t *testing.T) {
	everywhere(t, func(r *rig) {
		r.Fill("Q", 900, func(i int) *message.Message {
			return enginetest.Text(fmt.Sprint(i), expiresIn(time.Duration(1+i%3)*time.Minute))
		})
		r.Put("Q", "stays")
	}, func(r *rig) {
		locked := r.take(r.Session, "Q", "0")
		for _, want := range []int64{602, 302, 2} {
			time.Sleep(time.Minute + time.Second)
			if depth := r.Queue("Q").Depth; depth != want {
				t.Fatalf("depth %d, want %d", depth, want)
			}
		}
		r.Session.Return([]*engine.Delivery{locked}, engine.Released)
		r.Holds("Q", "stays")
		time.Sleep(time.Second)
		r.Crash()
		if depth := r.Queue("Q").Depth; depth != 1 {
			t.Fatalf("depth %d after a restart", depth)
		}
	})
}

func TestDelayedMessagesAppearInTimeOrder(t *testing.T) {
	everywhere(t, func(r *rig) {
		for _, minutes := range []time.Duration{3, 1, 2} {
			r.Must(enginetest.Put(r.Session, "Q", enginetest.Text(fmt.Sprint(int(minutes)), func(m *message.Message) { m.DeliverAt = time.Now().Add(minutes * time.Minute).UnixMilli() })))
		}
	}, func(r *rig) {
		r.Holds("Q")
		r.Same(r.Read("Q", engine.ConsumerOptions{Browse: true, Delayed: true}), "3", "1", "2")
		time.Sleep(2*time.Minute + time.Second)
		r.Holds("Q", "1", "2")
		r.Crash()
		time.Sleep(time.Minute)
		r.Same(r.Drain("Q"), "1", "2", "3")
	})
}

func TestEachWaitingGetterGetsItsOwnMessage(t *testing.T) {
	bubble(t, func(r *rig) {
		got := make(chan string, 8)
		for _, correlationID := range []string{"", "", "x", "y"} {
			queue := map[bool]string{true: "ANY", false: "REPLIES"}[correlationID == ""]
			c, err := r.NewSession("test").OpenConsumer(context.Background(), queue, engine.ConsumerOptions{CorrelationID: correlationID})
			r.Must(err)
			go func() {
				if _, m, err := c.Receive(context.Background()); err == nil {
					got <- correlationID + "=" + enginetest.Body(m)
				}
			}()
		}
		synctest.Wait()
		r.Must(enginetest.Put(r.Session, "REPLIES", enginetest.Build(message.Fields{CorrelationID: "y", Body: []byte("reply")})))
		r.Same([]string{<-got}, "y=reply")
		r.Put("ANY", "a", "a")
		r.Same([]string{<-got, <-got}, "=a", "=a")
		synctest.Wait()
		if len(got) > 0 {
			t.Errorf("also got %s", <-got)
		}
	})
}

func TestATurnThatIsNotTakenPassesOn(t *testing.T) {
	bubble(t, func(r *rig) {
		var woken []string
		open := func(name string) *engine.Consumer {
			c, err := r.Session.OpenConsumer(context.Background(), "Q", engine.ConsumerOptions{Notify: func() { woken = append(woken, name) }})
			r.Must(err)
			r.consume(c)
			return c
		}
		first, _ := open("first"), open("second")
		r.Put("Q", "a")
		synctest.Wait()
		r.Same(woken, "first")
		first.Pause()
		r.Same(woken, "first", "second")
	})
}

func TestAGroupStaysWithOneConsumer(t *testing.T) {
	everywhere(t, func(r *rig) {
		for _, body := range []string{"a1", "b1", "a2", "b2", "a3"} {
			r.Must(enginetest.Put(r.Session, "Q", enginetest.Build(message.Fields{GroupID: body[:1], Body: []byte(body)})))
		}
	}, func(r *rig) {
		one, err := r.Session.OpenConsumer(context.Background(), "Q", engine.ConsumerOptions{})
		r.Must(err)
		two, err := r.NewSession("test").OpenConsumer(context.Background(), "Q", engine.ConsumerOptions{})
		r.Must(err)
		a1, _, err := one.Next()
		r.Must(err)
		got, _ := r.consume(two)
		r.Same(got, "b1", "b2")
		one.Close()
		got, _ = r.consume(two)
		r.Same(got) // a1 is still unsettled
		r.Session.Return([]*engine.Delivery{a1}, engine.Released)
		got, _ = r.consume(two)
		r.Same(got, "a1", "a2", "a3")
	})
}

func TestRefusalsSayWhatToDo(t *testing.T) {
	bubble(t, func(r *rig) {
		r.Define(object.QLocal, "SMALL", "MAXDEPTH=1", "MAXMSGL=10")
		r.Define(object.QLocal, "SHUT", "PUT=DISABLED")
		r.Define(object.QLocal, "LARGE", "MAXMSGL=104857600")
		r.Define(object.QAlias, "DANGLING", "TARGET=NONE")
		r.Put("SMALL", "1234567890")
		for _, c := range []struct {
			queue  string
			m      *message.Message
			code   reason.Code
			advice string
		}{
			{"NONE", enginetest.Text("a"), reason.UnknownObject, "DEFINE QLOCAL('NONE')"},
			{"DANGLING", enginetest.Text("a"), reason.UnknownAliasBase, "TARGET"},
			{"SMALL", enginetest.Text("a"), reason.QueueFull, "ALTER QLOCAL('SMALL') MAXDEPTH"},
			{"SMALL", enginetest.Text("12345678901"), reason.MessageTooBigForQ, "MAXMSGL"},
			{"SHUT", enginetest.Text("a"), reason.PutInhibited, "PUT(ENABLED)"},
			{"LARGE", enginetest.Text("a", priority(10)), reason.PriorityError, "0 to 9"},
			{"LARGE", enginetest.Text(strings.Repeat("x", 5<<20)), reason.MessageTooBigForQMgr, "ALTER QMGR MAXMSGL"},
			{"LARGE", enginetest.Text(strings.Repeat("x", 2<<20)), reason.MessageTooBigForQMgr, "LogPrimaryFiles"},
		} {
			if err := enginetest.Put(r.Session, c.queue, c.m); reason.Of(err) != c.code || !strings.Contains(err.Error(), c.advice) {
				t.Errorf("put to %s: got %v, want %v and %q", c.queue, err, c.code, c.advice)
			}
		}
	}, func(c *engine.Config) { c.AutoCreateQueues = false })
}

func TestAFullQueueCanHoldItsSenders(t *testing.T) {
	bubble(t, func(r *rig) {
		r.Define(object.QLocal, "Q", "MAXDEPTH=1", "FULLWAIT=3000")
		r.Put("Q", "a")
		began := time.Now()
		r.WantReason(enginetest.Put(r.Session, "Q", enginetest.Text("refused")), reason.QueueFull)
		if took := time.Since(began); took != 3*time.Second {
			t.Errorf("held for %v", took)
		}
		result := make(chan error)
		go func() { result <- enginetest.Put(r.Session, "Q", enginetest.Text("b")) }()
		time.Sleep(time.Second)
		r.Must(enginetest.Ack(r.Session, r.take(r.Session, "Q", "a")))
		r.Must(<-result)
		r.Holds("Q", "b")
	})
}

func TestClearIsNotUndoneByAMessageComingDue(t *testing.T) {
	bubble(t, func(r *rig) {
		r.Must(enginetest.Put(r.Session, "Q", enginetest.Text("a", func(m *message.Message) { m.DeliverAt = time.Now().Add(time.Second).UnixMilli() })))
		testkit.SlowSyncs(r.Disk, "", 2*time.Second)
		r.Must(r.Clear(context.Background(), "Q"))
		time.Sleep(time.Minute)
		r.Holds("Q")
	})
}

func TestNonPersistentPutsCannotPileUpBehindAStalledWrite(t *testing.T) {
	bubble(t, func(r *rig) {
		p, err := r.Session.OpenProducer(context.Background(), "Q")
		r.Must(err)
		testkit.SlowSyncs(r.Disk, "", time.Minute)
		r.Must(p.Put(engine.NoWait, enginetest.Text("persistent"), nil))
		admitted := 0
		for admitted < 1000 && p.Put(engine.NoWait, enginetest.Text(strings.Repeat("x", 1<<10), volatile), nil) == nil {
			admitted++
		}
		if admitted > 64 {
			t.Errorf("%d KiB are waiting in memory", admitted)
		}
	}, func(c *engine.Config) { c.TailMemory = 32 << 10 })
}
