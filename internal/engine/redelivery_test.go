package engine_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/auth"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/model/selector"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

func (r *rig) fillNumbered(queue string, n int) {
	r.Fill(queue, n, func(i int) *message.Message { return enginetest.Text(fmt.Sprint(i)) })
}

func (r *rig) consumer(s *engine.Session, queue string, o engine.ConsumerOptions) *engine.Consumer {
	r.Helper()
	c, err := s.OpenConsumer(context.Background(), queue, o)
	r.Must(err)
	return c
}

// flagged lists the messages that say that they may have been seen. None may have a backout.
func (r *rig) flagged(queue string) (bodies []string) {
	r.Helper()
	c := r.consumer(r.Session, queue, engine.ConsumerOptions{Browse: true})
	defer c.Close()
	for {
		d, msg, err := c.Next()
		switch r.Must(err); {
		case d == nil:
			return bodies
		case d.Backouts > 0:
			r.Fatalf("message %s has %d backouts", enginetest.Body(msg), d.Backouts)
		case msg.Redelivered:
			bodies = append(bodies, enginetest.Body(msg))
		}
	}
}

func (r *rig) countSyncs() *atomic.Int64 {
	var syncs atomic.Int64
	r.Disk.SetHook(func(op simdisk.Op) error {
		if op.Kind == simdisk.OpSync {
			syncs.Add(1)
		}
		return nil
	})
	return &syncs
}

func TestWhatMayHaveBeenSeenSaysSoAfterACrash(t *testing.T) {
	for _, checkpoint := range []bool{false, true} {
		bubble(t, func(r *rig) {
			r.Define(object.QLocal, "Q", "BOTHRESH=1")
			r.fillNumbered("Q", 500)
			r.Put("UNREAD", "x")
			r.take(r.Session, "Q", "0")
			r.take(r.Session, "Q", "1")
			if checkpoint {
				r.Checkpoint()
			}
			for range 2 {
				r.Crash()
				if got := r.flagged("Q"); len(got) < 2 || len(got) > minStride || got[0] != "0" || got[1] != "1" {
					t.Fatalf("flagged: %v", got)
				}
				r.Same(r.flagged("UNREAD"))
			}
			r.Restart()
			chosen, err := selector.Parse("JMSRedelivered = TRUE")
			r.Must(err)
			r.Same(r.Read("Q", engine.ConsumerOptions{Selector: chosen})[:2], "0", "1")
			r.Same(r.flagged("Q"))
		})
	}
}

func TestWhatIsPutAfterACrashIsNotFlagged(t *testing.T) {
	bubble(t, func(r *rig) {
		r.Put("Q", "seen")
		r.take(r.Session, "Q", "seen")
		for range 2 {
			r.Crash()
			r.Put("Q", "new")
			r.Same(r.flagged("Q"), "seen")
		}
	})
}

func TestAStopFlagsWhatIsOutAndCountsNothing(t *testing.T) {
	for _, tune := range []func(*message.Message){func(*message.Message) {}, volatile} {
		bubble(t, func(r *rig) {
			r.Define(object.QLocal, "Q", "BOTHRESH=1", "NPMCLASS=HIGH")
			r.Fill("Q", 5, func(i int) *message.Message { return enginetest.Text(fmt.Sprint(i), tune) })
			r.Must(r.Session.Begin().Ack(r.take(r.Session, "Q", "0"), false))
			r.take(r.Session, "Q", "1")
			r.Session.Return([]*engine.Delivery{r.take(r.Session, "Q", "2")}, engine.Released)
			for range 2 {
				r.Restart()
				r.Same(r.flagged("Q"), "0", "1")
			}
		})
	}
}

func TestAnIdleQueueFlagsNothing(t *testing.T) {
	bubble(t, func(r *rig) {
		r.Put("Q", "a", "b")
		r.Must(enginetest.Ack(r.Session, r.take(r.Session, "Q", "a")))
		time.Sleep(3 * seenIdle)
		r.Crash()
		r.Same(r.flagged("Q"))
		r.take(r.Session, "Q", "b")
		time.Sleep(3 * seenIdle)
		r.Crash()
		r.Same(r.flagged("Q"), "b")
	})
}

func TestDeliveriesShareTheirSyncs(t *testing.T) {
	bubble(t, func(r *rig) {
		r.fillNumbered("DEEP", 2000)
		r.Put("Q", "first")
		r.Drain("Q")
		r.Checkpoint()
		syncs := r.countSyncs()
		r.consume(r.consumer(r.Session, "DEEP", engine.ConsumerOptions{}))
		if synctest.Wait(); syncs.Load() > 12 {
			t.Errorf("%d syncs for a prefetch of 2000", syncs.Load())
		}
		c := r.consumer(r.Session, "Q", engine.ConsumerOptions{})
		for range 40 {
			r.Put("Q", "x")
			synctest.Wait()
			before := syncs.Load()
			_, deliveries := r.consume(c)
			if synctest.Wait(); syncs.Load() != before || len(deliveries) != 1 {
				t.Fatalf("%d syncs for %d deliveries to a consumer that was waiting", syncs.Load()-before, len(deliveries))
			}
			r.Must(enginetest.Ack(r.Session, deliveries...))
		}
	})
}

func TestAGetKeepsItsDeadlineWhileTheLogStalls(t *testing.T) {
	for name, before := range map[string]func(*rig){
		"seen mark": func(r *rig) { testkit.SlowSyncs(r.Disk, "", 2*time.Second) },
		"backout": func(r *rig) {
			d := r.take(r.Session, "Q", "a")
			testkit.SlowSyncs(r.Disk, "", 2*time.Second)
			r.Session.Return([]*engine.Delivery{d}, engine.Failed)
		},
	} {
		bubble(t, func(r *rig) {
			r.Put("Q", "a")
			before(r)
			c, began := r.consumer(r.Session, "Q", engine.ConsumerOptions{}), time.Now()
			ctx, cancel := context.WithTimeout(context.Background(), 100*time.Millisecond)
			defer cancel()
			if d, _, err := c.Receive(ctx); d != nil || !errors.Is(err, context.DeadlineExceeded) || time.Since(began) != 100*time.Millisecond {
				t.Errorf("%s: got %v, %v after %v", name, d, err, time.Since(began))
			}
			// A get that does not wait for a message to arrive still finds this one.
			if d, _, err := c.Await(context.Background(), ctx.Done()); d == nil {
				t.Errorf("%s: got nothing, and %v", name, err)
			}
		})
	}
}

func TestAGetKeepsItsDeadlineWhileItsQueueIsBeingMade(t *testing.T) {
	for _, queue := range []string{"NEW", "SYSTEM.BROKER.DEFAULT.STREAM"} {
		bubble(t, func(r *rig) {
			testkit.SlowSyncs(r.Disk, "", 2*time.Second)
			began := time.Now()
			ctx, cancel := context.WithTimeout(context.Background(), 100*time.Millisecond)
			defer cancel()
			if _, err := r.Session.OpenConsumer(ctx, queue, engine.ConsumerOptions{}); !errors.Is(err, context.DeadlineExceeded) || time.Since(began) != 100*time.Millisecond {
				t.Errorf("got %v after %v", err, time.Since(began))
			}
			r.Put(queue, "a")
			r.Same(r.Drain(queue), "a")
		})
	}
}

// crasher is a client that prefetches all it can, and dies of a message called "poison".
type crasher struct {
	queues  []string
	options []engine.ConsumerOptions // a consumer of each queue for each
	batch   int                      // how many messages it waits for before it acknowledges them
	dying   time.Duration
	done    []string
}

// live reports whether the client died.
func (w *crasher) live(r *rig) bool {
	s := r.NewSession("test")
	defer s.Close()
	var consumers []*engine.Consumer
	for _, queue := range w.queues {
		for _, o := range w.options {
			consumers = append(consumers, r.consumer(s, queue, o))
		}
	}
	var bodies []string
	var held []*engine.Delivery
	prefetch := func() {
		for _, c := range consumers {
			more, deliveries := r.consume(c)
			bodies, held = append(bodies, more...), append(held, deliveries...)
		}
	}
	for prefetch(); len(held) > 0; prefetch() {
		for waited := 0; len(held) < w.batch && waited < 200; waited++ {
			time.Sleep(time.Second)
			prefetch()
		}
		n := min(max(w.batch, 1), len(held))
		if slices.Contains(bodies[:n], "poison") {
			time.Sleep(w.dying)
			prefetch()
			return true
		}
		r.Must(enginetest.Ack(s, held[:n]...))
		w.done, bodies, held = append(w.done, bodies[:n]...), bodies[n:], held[n:]
	}
	return false
}

func (w *crasher) deaths(r *rig) (n int) {
	for ; w.live(r); n++ {
		if n > 50 {
			r.Fatal("the client keeps dying")
		}
	}
	return n
}

func (r *rig) poisoned(queue string, fields func(i int) message.Fields, poisons ...int) (good []string) {
	r.Define(object.QLocal, "BAD")
	r.Define(object.QLocal, queue, "BOTHRESH=3", "BOQNAME=BAD")
	r.Fill(queue, 60, func(i int) *message.Message {
		f := fields(i)
		if f.Body = []byte("poison"); !slices.Contains(poisons, i) {
			f.Body = fmt.Append(nil, queue, i)
			good = append(good, string(f.Body))
		}
		return enginetest.Build(f)
	})
	return good
}

func TestOnlyPoisonMovesAfterLostConnections(t *testing.T) {
	side := func(n int) engine.ConsumerOptions {
		s, err := selector.Parse(fmt.Sprint("side = ", n))
		if err != nil {
			t.Fatal(err)
		}
		return engine.ConsumerOptions{Selector: s}
	}
	plain := []engine.ConsumerOptions{{}}
	for name, c := range map[string]struct {
		crasher
		poisons []int
		deaths  int
	}{
		"first":         {crasher{options: plain}, []int{0}, 4},
		"last":          {crasher{options: plain}, []int{59}, 3},
		"two":           {crasher{options: plain}, []int{7, 30}, 8},
		"slow death":    {crasher{options: plain, dying: 20 * time.Second}, []int{7}, 6},
		"two consumers": {crasher{options: []engine.ConsumerOptions{{}, {}}}, []int{7}, 4},
		"selectors":     {crasher{options: []engine.ConsumerOptions{side(0), side(1)}}, []int{8}, 4},
		"two queues":    {crasher{options: plain, queues: []string{"Q", "OTHER"}}, []int{7}, 4},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(r *rig) {
				fields := func(i int) message.Fields {
					return message.Fields{GroupID: fmt.Sprint(i % 4), Properties: map[string]any{"side": i % 2}}
				}
				good := r.poisoned("Q", fields, c.poisons...)
				if c.queues == nil {
					c.queues = []string{"Q"}
				} else {
					good = append(good, r.poisoned("OTHER", fields)...)
				}
				if n := c.crasher.deaths(r); n != c.deaths {
					t.Errorf("%d deaths, want %d", n, c.deaths)
				}
				r.Holds("BAD", slices.Repeat([]string{"poison"}, len(c.poisons))...)
				if len(c.options)*len(c.queues) > 1 {
					slices.Sort(good)
					slices.Sort(c.done)
				}
				r.Same(c.done, good...)
			})
		})
	}
}

func unadorned(int) message.Fields { return message.Fields{} }

func TestAClientThatAcknowledgesInBatchesWaitsOnceForSuspects(t *testing.T) {
	bubble(t, func(r *rig) {
		good := r.poisoned("Q", unadorned)
		lost := r.NewSession("test")
		r.consume(r.consumer(lost, "Q", engine.ConsumerOptions{}))
		lost.Close()
		w, began := crasher{queues: []string{"Q"}, options: []engine.ConsumerOptions{{}}, batch: 10}, time.Now()
		if w.live(r); time.Since(began) > firstTrialTimeout+time.Second {
			t.Errorf("it took %v", time.Since(began))
		}
		r.Same(w.done, good...)
	})
}

func TestAClientThatAcknowledgesInBatchesGetsPastPoison(t *testing.T) {
	bubble(t, func(r *rig) {
		good := r.poisoned("Q", unadorned, 21)
		w := crasher{queues: []string{"Q"}, options: []engine.ConsumerOptions{{}}, batch: 5}
		w.deaths(r)
		r.Holds("BAD", "Q20", "poison") // what came before it in its batch cannot be told from it
		r.Same(w.done, slices.Delete(good, 20, 21)...)
	})
}

func TestSuspectsAreSharedOutAndAcquitted(t *testing.T) {
	bubble(t, func(r *rig) {
		good := r.poisoned("Q", unadorned, 0)
		first := r.NewSession("test")
		tx := first.Begin()
		_, deliveries := r.consume(r.consumer(first, "Q", engine.ConsumerOptions{}))
		r.Must(errors.Join(tx.Ack(deliveries[0], false), tx.Ack(deliveries[1], false)))
		first.Close()
		if flagged := r.flagged("Q"); len(flagged) != 60 {
			t.Fatalf("flagged: %v", flagged)
		}

		second, healthy := r.NewSession("test"), r.consumer(r.Session, "Q", engine.ConsumerOptions{})
		got, _ := r.consume(r.consumer(second, "Q", engine.ConsumerOptions{}))
		r.Same(got, "poison")
		got, deliveries = r.consume(healthy)
		r.Same(got, good[0])
		second.Close()
		r.Must(enginetest.Ack(r.Session, deliveries...))
		r.take(r.NewSession("test"), "Q", "poison")
		got, _ = r.consume(healthy)
		r.Same(got, good[1:]...)
	})
}

func TestOnlyOneWhoMayUseASubscriptionStealsIt(t *testing.T) {
	bubble(t, func(r *rig) {
		want, options := engine.Subscription{Topic: "t", Name: "s", Durable: true}, engine.ConsumerOptions{Name: "s"}
		owner, stranger := r.logIn("ann"), r.logIn("bob")
		for _, user := range []string{"ann", "bob"} {
			r.grant(user, auth.Topic, "SYSTEM.BASE.TOPIC", auth.Subscribe)
		}
		old, err := owner.Subscribe(context.Background(), want, options)
		r.Must(err)
		_, err = stranger.Subscribe(context.Background(), want, options)
		r.WantReason(err, reason.NotAuthorized)
		r.Must(old.Stolen())
		_, err = r.logIn("ann").Subscribe(context.Background(), want, options)
		r.Must(err)
		if _, _, err := old.Next(); !errors.Is(err, engine.ErrStolen) {
			t.Errorf("the old consumer got %v", err)
		}
	})
}

func TestMessagesThatGoWithTheirSubscriptionAreReported(t *testing.T) {
	bubble(t, func(r *rig) {
		for _, topic := range []string{"t", "u"} {
			c, err := r.Session.Subscribe(context.Background(), engine.Subscription{Topic: topic, Name: "s", Durable: true, Replaces: true}, engine.ConsumerOptions{})
			r.Must(err)
			c.Close()
			p, err := r.Session.OpenPublisher(topic)
			r.Must(err)
			r.Must(enginetest.Send(p, enginetest.Text("a")))
		}
		r.Must(r.Session.Unsubscribe(context.Background(), "", "s"))
		if synctest.Wait(); len(r.ErrorLog.Find("KLQ0311W")) != 2 {
			t.Errorf("reported: %v", r.ErrorLog.Find("KLQ0311W"))
		}
	})
}
