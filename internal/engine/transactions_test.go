package engine_test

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
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

func TestNothingIsVisibleBeforeItIsDurable(t *testing.T) {
	bubble(t, func(r *rig) {
		r.Put("A", "taken")
		r.Define(object.QLocal, "B")
		r.Holds("B")
		tx := r.Session.Begin()
		r.Must(tx.Ack(r.take(r.Session, "A", "taken"), false))
		r.Must(putIn(tx, "B", enginetest.Text("given")))
		r.Holds("B")
		testkit.SlowSyncs(r.Disk, "", time.Second)
		result := make(chan error, 1)
		tx.Commit(func(err error) { result <- err })
		time.Sleep(time.Second / 2)
		r.Holds("B")
		if len(result) > 0 {
			t.Fatal("confirmed before the sync")
		}
		r.Must(<-result)
		r.Holds("B", "given")
		r.Holds("A")
	})
}

// T25
func TestRollbackKeepsTheOriginalOrder(t *testing.T) {
	for _, firstBack := range []int{0, 1} {
		everywhere(t, func(r *rig) {
			r.Put("Q", "0", "1", "2", "3", "4")
			txs := []*engine.Tx{r.NewSession("test").Begin(), r.NewSession("test").Begin()}
			for i := range 4 {
				r.Must(txs[i%2].Ack(r.take(txs[i%2].Session(), "Q", fmt.Sprint(i)), false))
			}
			txs[firstBack].Rollback()
			txs[1-firstBack].Rollback()
			r.Holds("Q", "0", "1", "2", "3", "4")
			synctest.Wait()
		}, func(r *rig) {
			for i, want := range []uint32{1, 1, 1, 1, 0} {
				if d := r.take(r.Session, "Q", fmt.Sprint(i)); d.Backouts != want {
					t.Errorf("message %d has %d backouts", i, d.Backouts)
				}
			}
		})
	}
}

func TestARedeliveryWaitsForItsCountButRollbackDoesNot(t *testing.T) {
	bubble(t, func(r *rig) {
		r.Put("Q", "a", "b")
		tx := r.Session.Begin()
		r.Must(tx.Ack(r.take(r.Session, "Q", "a"), false))
		testkit.SlowSyncs(r.Disk, "", time.Second)
		began := time.Now()
		if tx.Rollback(); time.Since(began) > 0 {
			t.Error("the rollback waited")
		}
		r.take(r.Session, "Q", "a")
		r.Crash()
		if d := r.take(r.Session, "Q", "a"); d.Backouts != 1 {
			t.Errorf("%d backouts after a crash", d.Backouts)
		}
	})
}

func TestAVanishedClientIsRolledBack(t *testing.T) {
	bubble(t, func(r *rig) {
		r.Put("Q", "in a transaction", "unsettled")
		s := r.NewSession("test")
		tx := s.Begin()
		r.Must(tx.Ack(r.take(s, "Q", "in a transaction"), false))
		r.Must(putIn(tx, "Q", enginetest.Text(strings.Repeat("x", 100<<10))))
		r.take(s, "Q", "unsettled")
		r.Must(r.StopConnection(s.ID()))
		r.WantReason(enginetest.Commit(tx), reason.BackedOut)
		r.Holds("Q", "in a transaction", "unsettled")
		r.Must(r.Delete(context.Background(), object.QLocal, "Q", true))
	})
}

// T20
func TestTransactionsSpanCheckpoints(t *testing.T) {
	for _, size := range []int{10, 20 << 10} { // kept in memory, and logged in pieces
		everywhere(t, func(r *rig) {
			body := func(i int) string { return fmt.Sprint(i, strings.Repeat(" ", size)) }
			var txs []*engine.Tx
			for i := range 6 {
				r.Put("IN", fmt.Sprint(i))
				txs = append(txs, r.Session.Begin())
				r.Must(txs[i].Ack(r.take(r.Session, "IN", fmt.Sprint(i)), false))
				r.Must(putIn(txs[i], "OUT", enginetest.Text(body(i))))
				r.Checkpoint()
			}
			for _, i := range []int{4, 0, 2} {
				r.Must(enginetest.Commit(txs[i]))
				if i == 0 {
					r.Checkpoint()
				}
			}
			r.Session.Close()
			r.Session = r.NewSession("test")
		}, func(r *rig) {
			r.Holds("IN", "1", "3", "5")
			r.Same(strings.Fields(strings.Join(r.Drain("OUT"), "")), "4", "0", "2")
		})
	}
}

// T19
func TestConfirmedEqualsStoredAtALimit(t *testing.T) {
	for limit, code := range map[string]reason.Code{"MAXDEPTH=100": reason.QueueFull, "MAXFSIZE=1": reason.QueueSpace} {
		r := newRig(t)
		r.Define(object.QLocal, "Q", limit)
		var mu sync.Mutex
		var confirmed []string
		var producers sync.WaitGroup
		for i := range 32 {
			s := r.NewSession("test")
			producers.Go(func() {
				for j := 0; ; j++ {
					body, tx := fmt.Sprint(i, "-", j, strings.Repeat(" ", 4000)), s.Begin()
					var err error
					if i%2 == 0 {
						err = enginetest.Put(s, "Q", enginetest.Text(body))
					} else if err = putIn(tx, "Q", enginetest.Text(body)); err == nil {
						err = enginetest.Commit(tx)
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
		r.Crash()
		if status := r.Queue("Q"); code == reason.QueueFull && status.Depth != 100 || status.DataBytes > 1<<20 {
			t.Errorf("%s: %d messages, %d bytes", limit, status.Depth, status.DataBytes)
		}
		r.Same(slices.Sorted(slices.Values(r.Drain("Q"))), slices.Sorted(slices.Values(confirmed))...)
	}
}

func TestTransactionLimit(t *testing.T) {
	bubble(t, func(r *rig) {
		r.Define(object.QMgr, "", "MAXUMSGS=2")
		tx := r.Session.Begin()
		r.Must(putIn(tx, "Q", enginetest.Text("a")))
		r.Must(putIn(tx, "Q", enginetest.Text("b")))
		r.WantReason(putIn(tx, "Q", enginetest.Text("c")), reason.SyncpointLimit)
		r.Must(enginetest.Commit(tx))
		r.Holds("Q", "a", "b")
	})
}

// T24
func TestAPoisonMessageIsOnExactlyOneQueue(t *testing.T) {
	for _, full := range []bool{false, true} {
		for cutAt, finished := 1, false; !finished; cutAt++ {
			bubble(t, func(r *rig) {
				r.Define(object.QLocal, "Q", "BOTHRESH=3", "BOQNAME=BACKOUT")
				r.Define(object.QLocal, "BACKOUT", "MAXDEPTH="+map[bool]string{false: "1", true: "0"}[full])
				r.Put("Q", "poison")
				fail := func() {
					r.Session.Return([]*engine.Delivery{r.take(r.Session, "Q", "poison")}, engine.Failed)
					synctest.Wait()
				}
				for range 2 {
					fail()
					r.Crash()
				}
				d := r.take(r.Session, "Q", "poison")
				synctest.Wait()
				reached := testkit.CutPowerAt(r.Disk, cutAt)
				r.Session.Return([]*engine.Delivery{d}, engine.Failed)
				synctest.Wait()
				finished = !reached()
				r.Crash()
				source, backout := r.Queue("Q").Depth, r.Queue("BACKOUT").Depth
				if source+backout != 1 || finished && (backout == 1) == full {
					t.Fatalf("cut at %d: %d on the source and %d on the backout queue", cutAt, source, backout)
				}
				if backout == 1 {
					_, m, err := enginetest.Next(r.Session, "BACKOUT", engine.ConsumerOptions{})
					r.Must(err)
					if f, _ := m.Fields(); f.Annotations["x-opt-keelq-source-queue"] != "Q" || f.Annotations["x-opt-keelq-reason"] != "backout-threshold" {
						t.Errorf("annotations %v", f.Annotations)
					}
				}
			})
		}
	}
}

func TestAPublicationReachesAllSubscriptionsOrNone(t *testing.T) {
	everywhere(t, func(r *rig) {
		r.Define(object.Sub, "all", "TOPICSTR=price/#")
		r.Define(object.Sub, "fruit", "TOPICSTR=price/+/apple", "MAXDEPTH=1")
		r.Define(object.Sub, "dear", "TOPICSTR=#", "SELECTOR=cents > 100")
		publish := func(topic, body string, cents int64) error {
			p, err := r.Session.OpenPublisher(topic)
			r.Must(err)
			return enginetest.Send(p, enginetest.Build(message.Fields{Body: []byte(body), Properties: map[string]any{"cents": cents}}))
		}
		r.Must(publish("price/fruit/apple", "apple", 50))
		r.WantReason(publish("price/fruit/apple", "refused", 500), reason.QueueFull)
		r.Must(publish("price", "top", 500))
		r.Must(publish("weather", "unheard", 0))
	}, func(r *rig) {
		for name, want := range map[string][]string{"all": {"apple", "top"}, "fruit": {"apple"}, "dear": {"top"}} {
			sub, err := r.Session.Subscription("", name)
			r.Must(err)
			c, err := r.Session.Subscribe(context.Background(), sub, engine.ConsumerOptions{})
			r.Must(err)
			got, _ := r.consume(c)
			r.Same(got, want...)
		}
	})
}

func TestTemporaryQueuesAreNeverLogged(t *testing.T) {
	bubble(t, func(r *rig) {
		r.Disk.SetHook(func(op simdisk.Op) error {
			if op.Kind == simdisk.OpWrite {
				t.Errorf("wrote to %s", op.Path)
			}
			return nil
		})
		owner := r.NewSession("test")
		name, err := owner.CreateTemporaryQueue()
		r.Must(err)
		r.Put(name, "reply")
		_, _, err = enginetest.Next(r.Session, name, engine.ConsumerOptions{})
		r.WantReason(err, reason.NotAuthorized)
		r.Must(enginetest.Ack(owner, r.take(owner, name, "reply")))
		owner.Close()
		err = enginetest.Put(r.Session, name, enginetest.Text("late"))
		r.WantReason(err, reason.UnknownObject)
		testkit.WantError(t, err, "ask again")
		synctest.Wait()
		r.Disk.SetHook(nil)
	})
}

func TestDepthEventsComeOnceEach(t *testing.T) {
	bubble(t, func(r *rig) {
		r.Define(object.QMgr, "", "PERFMEV=ENABLED")
		r.Define(object.QLocal, "Q", "MAXDEPTH=5", "QDPHIEV=ENABLED")
		r.Put("Q", "1", "2", "3", "4", "5")
		for range 2 {
			r.WantReason(enginetest.Put(r.Session, "Q", enginetest.Text("6")), reason.QueueFull)
		}
		r.Drain("Q")
		synctest.Wait()
		events := r.Drain("SYSTEM.ADMIN.PERFM.EVENT")
		for i, name := range []string{"Queue Depth High", "Queue Full", "Queue Depth Low"} {
			if len(events) != 3 || !strings.Contains(events[i], name) || !strings.Contains(events[i], `"baseObjectName":"Q"`) {
				t.Fatalf("events %q", events)
			}
		}
	})
}
