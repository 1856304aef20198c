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
	"github.com/keelq/keelq/internal/model/selector"
)

// bubble runs a test on a fake clock.
func bubble(t *testing.T, test func(r *rig), tune ...func(*Config)) {
	synctest.Test(t, func(t *testing.T) { test(newRig(t, tune...)) })
}

// everywhere runs check on messages in memory, in the log, and in queue files.
func everywhere(t *testing.T, arrange, check func(r *rig)) {
	for name, move := range map[string]func(*rig){
		"memory": func(*rig) {}, "log": (*rig).crash, "queue file": (*rig).checkpoint, "after a stop": (*rig).restart,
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
		tx := r.s.Begin()
		r.must(putIn(tx, "Q", text("put first, committed last", priority(4))))
		for i, p := range []uint8{0, 4, 9, 4, 0} {
			r.must(putOn(r.s, "Q", text(fmt.Sprint(p, "-", i), priority(p))))
		}
		r.must(commit(tx))
	}, func(r *rig) {
		r.same(r.drain("Q"), "9-2", "4-1", "4-3", "put first, committed last", "0-0", "0-4")
	})
}

func TestFIFOQueueIgnoresPriority(t *testing.T) {
	bubble(t, func(r *rig) {
		r.define(object.QLocal, "Q", "MSGDLVSQ=FIFO")
		r.must(putOn(r.s, "Q", text("low", priority(0))))
		r.must(putOn(r.s, "Q", text("high", priority(9))))
		r.expect("Q", "low", "high")
	})
}

func TestNonPersistentMessagesKeepTheirPlaceAndSpill(t *testing.T) {
	bubble(t, func(r *rig) {
		var all, persistent []string
		r.fill("Q", 3000, func(i int) *message.Message {
			body := fmt.Sprint(i, strings.Repeat("x", 200))
			all = append(all, body)
			if i%3 != 0 {
				return text(body, volatile)
			}
			persistent = append(persistent, body)
			return text(body)
		})
		if used := r.volatileBytes(); used > 3*r.cfg.TailMemory {
			t.Errorf("%d bytes of non-persistent messages are in memory", used)
		}
		r.expect("Q", all...)
		r.restart()
		r.expect("Q", persistent...)
	}, func(c *Config) { c.TailMemory = 32 << 10 })
}

func TestHighClassSurvivesOnlyACleanStop(t *testing.T) {
	bubble(t, func(r *rig) {
		r.define(object.QLocal, "Q", "NPMCLASS=HIGH")
		r.must(putOn(r.s, "Q", text("a", volatile)))
		r.put("Q", "b")
		r.must(putOn(r.s, "Q", text("c", volatile)))
		r.restart()
		r.expect("Q", "a", "b", "c")
		r.must(ack(r.s, r.take(r.s, "Q", "a")))
		r.crash()
		r.expect("Q", "b")
	})
}

func TestGetByIDAndSelector(t *testing.T) {
	everywhere(t, func(r *rig) {
		r.fill("Q", 1000, func(i int) *message.Message {
			return build(message.Fields{ID: fmt.Sprint("m", i), CorrelationID: fmt.Sprint("c", i%400), Body: fmt.Append(nil, i), Properties: map[string]any{"n": int64(i)}})
		})
	}, func(r *rig) {
		r.same(r.read("Q", ConsumerOptions{MessageID: "m777"}), "777")
		r.same(r.read("Q", ConsumerOptions{MessageID: "m777"}))
		r.same(r.read("Q", ConsumerOptions{CorrelationID: "c150"}), "150", "550", "950")
		r.same(r.read("Q", ConsumerOptions{MessageID: "m5", CorrelationID: "c6"}))
		s, err := selector.Parse("JMSCorrelationID = 'c7' AND n > 10")
		r.must(err)
		r.same(r.read("Q", ConsumerOptions{Selector: s}), "407", "807")
		if depth := r.status("Q").Depth; depth != 994 {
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
		r.must(putOn(r.s, "Q", build(message.Fields{ID: a, Body: []byte(a)})))
		r.must(putOn(r.s, "Q", build(message.Fields{ID: b, Body: []byte(b)})))
		r.same(r.read("Q", ConsumerOptions{MessageID: b}), b)
	})
}

func expiresIn(d time.Duration) func(*message.Message) {
	return func(m *message.Message) { m.Expiry = time.Now().Add(d).UnixMilli() }
}

func TestExpiredMessagesLeaveWithoutAGetter(t *testing.T) {
	everywhere(t, func(r *rig) {
		r.fill("Q", 900, func(i int) *message.Message { return text(fmt.Sprint(i), expiresIn(time.Duration(1+i%3)*time.Minute)) })
		r.put("Q", "stays")
	}, func(r *rig) {
		locked := r.take(r.s, "Q", "0")
		for _, want := range []int64{602, 302, 2} {
			time.Sleep(time.Minute + time.Second)
			if depth := r.status("Q").Depth; depth != want {
				t.Fatalf("depth %d, want %d", depth, want)
			}
		}
		r.s.Return([]*Delivery{locked}, Released)
		r.expect("Q", "stays")
		time.Sleep(time.Second)
		r.crash()
		if depth := r.status("Q").Depth; depth != 1 {
			t.Fatalf("depth %d after a restart", depth)
		}
	})
}

func TestDelayedMessagesAppearInTimeOrder(t *testing.T) {
	everywhere(t, func(r *rig) {
		for _, minutes := range []time.Duration{3, 1, 2} {
			r.must(putOn(r.s, "Q", text(fmt.Sprint(int(minutes)), func(m *message.Message) { m.DeliverAt = time.Now().Add(minutes * time.Minute).UnixMilli() })))
		}
	}, func(r *rig) {
		r.expect("Q")
		r.same(r.read("Q", ConsumerOptions{Browse: true, Delayed: true}), "3", "1", "2")
		time.Sleep(2*time.Minute + time.Second)
		r.expect("Q", "1", "2")
		r.crash()
		time.Sleep(time.Minute)
		r.same(r.drain("Q"), "1", "2", "3")
	})
}

func TestEachWaitingGetterGetsItsOwnMessage(t *testing.T) {
	bubble(t, func(r *rig) {
		got := make(chan string, 8)
		for _, correlationID := range []string{"", "", "x", "y"} {
			queue := map[bool]string{true: "ANY", false: "REPLIES"}[correlationID == ""]
			c, err := r.connect().OpenConsumer(context.Background(), queue, ConsumerOptions{CorrelationID: correlationID})
			r.must(err)
			go func() {
				if _, m, err := c.Receive(context.Background()); err == nil {
					got <- correlationID + "=" + bodyOf(m)
				}
			}()
		}
		synctest.Wait()
		r.must(putOn(r.s, "REPLIES", build(message.Fields{CorrelationID: "y", Body: []byte("reply")})))
		r.same([]string{<-got}, "y=reply")
		r.put("ANY", "a", "a")
		r.same([]string{<-got, <-got}, "=a", "=a")
		synctest.Wait()
		if len(got) > 0 {
			t.Errorf("also got %s", <-got)
		}
	})
}

func TestATurnThatIsNotTakenPassesOn(t *testing.T) {
	bubble(t, func(r *rig) {
		var woken []string
		open := func(name string) *Consumer {
			c, err := r.s.OpenConsumer(context.Background(), "Q", ConsumerOptions{Notify: func() { woken = append(woken, name) }})
			r.must(err)
			r.consume(c)
			return c
		}
		first, _ := open("first"), open("second")
		r.put("Q", "a")
		synctest.Wait()
		r.same(woken, "first")
		first.Pause()
		r.same(woken, "first", "second")
	})
}

func TestAGroupStaysWithOneConsumer(t *testing.T) {
	everywhere(t, func(r *rig) {
		for _, body := range []string{"a1", "b1", "a2", "b2", "a3"} {
			r.must(putOn(r.s, "Q", build(message.Fields{GroupID: body[:1], Body: []byte(body)})))
		}
	}, func(r *rig) {
		one, err := r.s.OpenConsumer(context.Background(), "Q", ConsumerOptions{})
		r.must(err)
		two, err := r.connect().OpenConsumer(context.Background(), "Q", ConsumerOptions{})
		r.must(err)
		a1, _, err := one.Next()
		r.must(err)
		got, _ := r.consume(two)
		r.same(got, "b1", "b2")
		one.Close()
		got, _ = r.consume(two)
		r.same(got) // a1 is still unsettled
		r.s.Return([]*Delivery{a1}, Released)
		got, _ = r.consume(two)
		r.same(got, "a1", "a2", "a3")
	})
}

func TestRefusalsSayWhatToDo(t *testing.T) {
	bubble(t, func(r *rig) {
		r.define(object.QLocal, "SMALL", "MAXDEPTH=1", "MAXMSGL=10")
		r.define(object.QLocal, "SHUT", "PUT=DISABLED")
		r.define(object.QLocal, "LARGE", "MAXMSGL=104857600")
		r.define(object.QAlias, "DANGLING", "TARGET=NONE")
		r.put("SMALL", "1234567890")
		for _, c := range []struct {
			queue  string
			m      *message.Message
			code   reason.Code
			advice string
		}{
			{"NONE", text("a"), reason.UnknownObject, "DEFINE QLOCAL('NONE')"},
			{"DANGLING", text("a"), reason.UnknownAliasBase, "TARGET"},
			{"SMALL", text("a"), reason.QueueFull, "ALTER QLOCAL('SMALL') MAXDEPTH"},
			{"SMALL", text("12345678901"), reason.MessageTooBigForQ, "MAXMSGL"},
			{"SHUT", text("a"), reason.PutInhibited, "PUT(ENABLED)"},
			{"LARGE", text("a", priority(10)), reason.PriorityError, "0 to 9"},
			{"LARGE", text(strings.Repeat("x", 5<<20)), reason.MessageTooBigForQMgr, "ALTER QMGR MAXMSGL"},
			{"LARGE", text(strings.Repeat("x", 2<<20)), reason.MessageTooBigForQMgr, "LogPrimaryFiles"},
		} {
			if err := putOn(r.s, c.queue, c.m); reason.Of(err) != c.code || !strings.Contains(err.Error(), c.advice) {
				t.Errorf("put to %s: got %v, want %v and %q", c.queue, err, c.code, c.advice)
			}
		}
	}, func(c *Config) { c.AutoCreateQueues = false })
}

func TestAFullQueueCanHoldItsSenders(t *testing.T) {
	bubble(t, func(r *rig) {
		r.define(object.QLocal, "Q", "MAXDEPTH=1", "FULLWAIT=3000")
		r.put("Q", "a")
		began := time.Now()
		r.wantReason(putOn(r.s, "Q", text("refused")), reason.QueueFull)
		if took := time.Since(began); took != 3*time.Second {
			t.Errorf("held for %v", took)
		}
		result := make(chan error)
		go func() { result <- putOn(r.s, "Q", text("b")) }()
		time.Sleep(time.Second)
		r.must(ack(r.s, r.take(r.s, "Q", "a")))
		r.must(<-result)
		r.expect("Q", "b")
	})
}

func TestClearIsNotUndoneByAMessageComingDue(t *testing.T) {
	bubble(t, func(r *rig) {
		r.must(putOn(r.s, "Q", text("a", func(m *message.Message) { m.DeliverAt = time.Now().Add(time.Second).UnixMilli() })))
		r.slowSyncs(2 * time.Second)
		r.must(r.Clear(context.Background(), "Q"))
		time.Sleep(time.Minute)
		r.expect("Q")
	})
}

func TestNonPersistentPutsCannotPileUpBehindAStalledWrite(t *testing.T) {
	bubble(t, func(r *rig) {
		p, err := r.s.OpenProducer(context.Background(), "Q")
		r.must(err)
		r.slowSyncs(time.Minute)
		r.must(p.Put(NoWait, text("persistent"), nil))
		admitted := 0
		for admitted < 1000 && p.Put(NoWait, text(strings.Repeat("x", 1<<10), volatile), nil) == nil {
			admitted++
		}
		if admitted > 64 {
			t.Errorf("%d KiB are waiting in memory", admitted)
		}
	}, func(c *Config) { c.TailMemory = 32 << 10 })
}
