package engine

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
)

func TestNothingIsVisibleBeforeItIsDurable(t *testing.T) {
	bubble(t, func(r *rig) {
		r.put("A", "taken")
		r.define(object.QLocal, "B")
		r.expect("B")
		tx := r.s.Begin()
		r.must(tx.Ack(r.take(r.s, "A", "taken"), false))
		r.must(putIn(tx, "B", text("given")))
		r.expect("B")
		r.slowSyncs(time.Second)
		result := make(chan error, 1)
		tx.Commit(func(err error) { result <- err })
		time.Sleep(time.Second / 2)
		r.expect("B")
		if len(result) > 0 {
			t.Fatal("confirmed before the sync")
		}
		r.must(<-result)
		r.expect("B", "given")
		r.expect("A")
	})
}

// T25
func TestRollbackKeepsTheOriginalOrder(t *testing.T) {
	for _, firstBack := range []int{0, 1} {
		everywhere(t, func(r *rig) {
			r.put("Q", "0", "1", "2", "3", "4")
			txs := []*Tx{r.connect().Begin(), r.connect().Begin()}
			for i := range 4 {
				r.must(txs[i%2].Ack(r.take(txs[i%2].session, "Q", fmt.Sprint(i)), false))
			}
			txs[firstBack].Rollback()
			txs[1-firstBack].Rollback()
			r.expect("Q", "0", "1", "2", "3", "4")
			synctest.Wait()
		}, func(r *rig) {
			for i, want := range []uint32{1, 1, 1, 1, 0} {
				if d := r.take(r.s, "Q", fmt.Sprint(i)); d.Backouts != want {
					t.Errorf("message %d has %d backouts", i, d.Backouts)
				}
			}
		})
	}
}

func TestARedeliveryWaitsForItsCountButRollbackDoesNot(t *testing.T) {
	bubble(t, func(r *rig) {
		r.put("Q", "a", "b")
		tx := r.s.Begin()
		r.must(tx.Ack(r.take(r.s, "Q", "a"), false))
		r.slowSyncs(time.Second)
		began := time.Now()
		if tx.Rollback(); time.Since(began) > 0 {
			t.Error("the rollback waited")
		}
		r.take(r.s, "Q", "a")
		r.crash()
		if d := r.take(r.s, "Q", "a"); d.Backouts != 1 {
			t.Errorf("%d backouts after a crash", d.Backouts)
		}
	})
}

func TestAVanishedClientIsRolledBack(t *testing.T) {
	bubble(t, func(r *rig) {
		r.put("Q", "in a transaction", "unsettled")
		s := r.connect()
		tx := s.Begin()
		r.must(tx.Ack(r.take(s, "Q", "in a transaction"), false))
		r.must(putIn(tx, "Q", text(strings.Repeat("x", 100<<10))))
		r.take(s, "Q", "unsettled")
		r.must(r.StopConnection(s.ID()))
		r.wantReason(commit(tx), reason.BackedOut)
		r.expect("Q", "in a transaction", "unsettled")
		r.must(r.Delete(context.Background(), object.QLocal, "Q", true))
	})
}

// T20
func TestTransactionsSpanCheckpoints(t *testing.T) {
	for _, size := range []int{10, 20 << 10} { // kept in memory, and logged in pieces
		everywhere(t, func(r *rig) {
			body := func(i int) string { return fmt.Sprint(i, strings.Repeat(" ", size)) }
			var txs []*Tx
			for i := range 6 {
				r.put("IN", fmt.Sprint(i))
				txs = append(txs, r.s.Begin())
				r.must(txs[i].Ack(r.take(r.s, "IN", fmt.Sprint(i)), false))
				r.must(putIn(txs[i], "OUT", text(body(i))))
				r.checkpoint()
			}
			for _, i := range []int{4, 0, 2} {
				r.must(commit(txs[i]))
				if i == 0 {
					r.checkpoint()
				}
			}
			r.s.Close()
			r.s = r.connect()
		}, func(r *rig) {
			r.expect("IN", "1", "3", "5")
			r.same(strings.Fields(strings.Join(r.drain("OUT"), "")), "4", "0", "2")
		})
	}
}

// T19
func TestConfirmedEqualsStoredAtALimit(t *testing.T) {
	for limit, code := range map[string]reason.Code{"MAXDEPTH=100": reason.QueueFull, "MAXFSIZE=1": reason.QueueSpace} {
		r := newRig(t)
		r.define(object.QLocal, "Q", limit)
		var mu sync.Mutex
		var confirmed []string
		var producers sync.WaitGroup
		for i := range 32 {
			s := r.connect()
			producers.Go(func() {
				for j := 0; ; j++ {
					body, tx := fmt.Sprint(i, "-", j, strings.Repeat(" ", 4000)), s.Begin()
					var err error
					if i%2 == 0 {
						err = putOn(s, "Q", text(body))
					} else if err = putIn(tx, "Q", text(body)); err == nil {
						err = commit(tx)
					}
					if err != nil {
						if reason.Of(err) != code {
							t.Error(err)
						}
						return
					}
					mu.Lock()
					confirmed = append(confirmed, body)
					mu.Unlock()
				}
			})
		}
		producers.Wait()
		r.crash()
		if status := r.status("Q"); code == reason.QueueFull && status.Depth != 100 || status.DataBytes > 1<<20 {
			t.Errorf("%s: %d messages, %d bytes", limit, status.Depth, status.DataBytes)
		}
		r.same(slices.Sorted(slices.Values(r.drain("Q"))), slices.Sorted(slices.Values(confirmed))...)
	}
}

func TestTransactionLimit(t *testing.T) {
	bubble(t, func(r *rig) {
		r.define(object.QMgr, "", "MAXUMSGS=2")
		tx := r.s.Begin()
		r.must(putIn(tx, "Q", text("a")))
		r.must(putIn(tx, "Q", text("b")))
		r.wantReason(putIn(tx, "Q", text("c")), reason.SyncpointLimit)
		r.must(commit(tx))
		r.expect("Q", "a", "b")
	})
}

// T24
func TestAPoisonMessageIsOnExactlyOneQueue(t *testing.T) {
	for _, full := range []bool{false, true} {
		for cutAt, finished := 1, false; !finished; cutAt++ {
			bubble(t, func(r *rig) {
				r.define(object.QLocal, "Q", "BOTHRESH=3", "BOQNAME=BACKOUT")
				r.define(object.QLocal, "BACKOUT", "MAXDEPTH="+map[bool]string{false: "1", true: "0"}[full])
				r.put("Q", "poison")
				fail := func() { r.s.Return([]*Delivery{r.take(r.s, "Q", "poison")}, Failed); synctest.Wait() }
				for range 2 {
					fail()
					r.crash()
				}
				d := r.take(r.s, "Q", "poison")
				synctest.Wait()
				reached := r.cutPowerAt(cutAt)
				r.s.Return([]*Delivery{d}, Failed)
				synctest.Wait()
				finished = !reached()
				r.crash()
				source, backout := r.status("Q").Depth, r.status("BACKOUT").Depth
				if source+backout != 1 || finished && (backout == 1) == full {
					t.Fatalf("cut at %d: %d on the source and %d on the backout queue", cutAt, source, backout)
				}
				if backout == 1 {
					_, m, err := next(r.s, "BACKOUT", ConsumerOptions{})
					r.must(err)
					if f, _ := m.Fields(); f.Annotations[AnnotationSourceQueue] != "Q" || f.Annotations[AnnotationReason] != "backout-threshold" {
						t.Errorf("annotations %v", f.Annotations)
					}
				}
			})
		}
	}
}

func TestAPublicationReachesAllSubscriptionsOrNone(t *testing.T) {
	everywhere(t, func(r *rig) {
		r.define(object.Sub, "all", "TOPICSTR=price/#")
		r.define(object.Sub, "fruit", "TOPICSTR=price/+/apple", "MAXDEPTH=1")
		r.define(object.Sub, "dear", "TOPICSTR=#", "SELECTOR=cents > 100")
		publish := func(topic, body string, cents int64) error {
			p, err := r.s.OpenPublisher(topic)
			r.must(err)
			return putWith(p, build(message.Fields{Body: []byte(body), Properties: map[string]any{"cents": cents}}))
		}
		r.must(publish("price/fruit/apple", "apple", 50))
		r.wantReason(publish("price/fruit/apple", "refused", 500), reason.QueueFull)
		r.must(publish("price", "top", 500))
		r.must(publish("weather", "unheard", 0))
	}, func(r *rig) {
		for name, want := range map[string][]string{"all": {"apple", "top"}, "fruit": {"apple"}, "dear": {"top"}} {
			sub, err := r.s.Subscription("", name)
			r.must(err)
			c, err := r.s.Subscribe(context.Background(), sub, ConsumerOptions{})
			r.must(err)
			got, _ := r.consume(c)
			r.same(got, want...)
		}
	})
}

func TestTemporaryQueuesAreNeverLogged(t *testing.T) {
	bubble(t, func(r *rig) {
		r.disk.SetHook(func(op simdisk.Op) error {
			if op.Kind == simdisk.OpWrite {
				t.Errorf("wrote to %s", op.Path)
			}
			return nil
		})
		owner := r.connect()
		name, err := owner.CreateTemporaryQueue()
		r.must(err)
		r.put(name, "reply")
		_, _, err = next(r.s, name, ConsumerOptions{})
		r.wantReason(err, reason.NotAuthorized)
		r.must(ack(owner, r.take(owner, name, "reply")))
		owner.Close()
		r.wantReason(putOn(r.s, name, text("late")), reason.UnknownObject)
		synctest.Wait()
		r.disk.SetHook(nil)
	})
}

func TestDepthEventsComeOnceEach(t *testing.T) {
	bubble(t, func(r *rig) {
		r.define(object.QMgr, "", "PERFMEV=ENABLED")
		r.define(object.QLocal, "Q", "MAXDEPTH=5", "QDPHIEV=ENABLED")
		r.put("Q", "1", "2", "3", "4", "5")
		for range 2 {
			r.wantReason(putOn(r.s, "Q", text("6")), reason.QueueFull)
		}
		r.drain("Q")
		synctest.Wait()
		events := r.drain(performanceEventQueue)
		for i, name := range []string{"Queue Depth High", "Queue Full", "Queue Depth Low"} {
			if len(events) != 3 || !strings.Contains(events[i], name) || !strings.Contains(events[i], `"baseObjectName":"Q"`) {
				t.Fatalf("events %q", events)
			}
		}
	})
}
