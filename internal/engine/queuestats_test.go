package engine_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/base/stats"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/enginetest"
	"github.com/keelq/keelq/internal/testkit/grouptest"
)

// measured runs a test on a simulated clock, with STATQ and MONQ on.
func measured(t *testing.T, run func(r *rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.Define(object.QMgr, "", "STATQ=ON", "MONQ=LOW", "STATINT=600")
		run(r)
	})
}

// written takes the messages off the statistics queue.
func (r *rig) written() (all []stats.QueueInterval) {
	r.Helper()
	for _, body := range r.Drain(object.StatisticsQueue) {
		var event stats.QueueEvent
		r.Must(json.Unmarshal([]byte(body), &event))
		all = append(all, event.Data.Queues...)
	}
	return all
}

// interval ends the one under way, and returns it by queue.
func (r *rig) interval() map[string]stats.QueueInterval {
	r.Helper()
	r.Must(r.WriteStatistics(r.Context()))
	byName := map[string]stats.QueueInterval{}
	for _, i := range r.written() {
		byName[i.Queue] = i
	}
	return byName
}

func (r *rig) wantInterval(got stats.QueueInterval, counts stats.QueueCounts, minDepth, maxDepth int64, persistentTime time.Duration) {
	r.Helper()
	if got.QueueCounts != counts || got.MinDepth != minDepth || got.MaxDepth != maxDepth || got.AverageTime[1] != uint64(persistentTime.Microseconds()) {
		r.Errorf("got %+v\nwant %+v, depths %d to %d, and %v on the queue", got, counts, minDepth, maxDepth, persistentTime)
	}
}

type both = stats.ByPersistence

func TestAnIntervalCountsEachKindOfWork(t *testing.T) {
	measured(t, func(r *rig) {
		r.Define(object.QLocal, "Q", "MAXDEPTH=4")
		r.Put("Q", "old")
		r.interval()
		r.Put("Q", "12345")
		r.Must(enginetest.Put(r.Session, "Q", enginetest.Text("vv", volatile)))
		r.Must(enginetest.Put(r.Session, "Q", enginetest.Text("e", func(m *message.Message) { m.Expiry = time.Now().UnixMilli() + 1000 })))
		r.WantReason(enginetest.Put(r.Session, "Q", enginetest.Text("full")), reason.QueueFull)
		time.Sleep(3 * time.Second)
		r.Holds("Q", "old", "12345", "vv")
		r.Must(enginetest.Ack(r.Session, r.take(r.Session, "Q", "old")))
		r.Define(object.QLocal, "Q", "GET=DISABLED")
		for _, browse := range []bool{false, true} {
			_, _, err := enginetest.Next(r.Session, "Q", engine.ConsumerOptions{Browse: browse})
			r.WantReason(err, reason.GetInhibited)
		}
		r.wantInterval(r.interval()["Q"], stats.QueueCounts{
			Puts: both{1, 2}, PutBytes: both{2, 6}, PutsFailed: 1, Gets: both{0, 1}, GetBytes: both{0, 3}, GetsFailed: 1,
			Browses: both{1, 2}, BrowseBytes: both{2, 8}, BrowsesFailed: 1, Expired: 1,
		}, 1, 4, 3*time.Second)

		r.Must(r.Clear(r.Context(), "Q"))
		r.Put("Q", "x")
		r.Must(r.Delete(r.Context(), object.QLocal, "Q", true))
		r.wantInterval(r.interval()["Q"], stats.QueueCounts{Puts: both{0, 1}, PutBytes: both{0, 1}, Purged: 3}, 0, 2, 0)
	})
}

func TestOnlyCommittedWorkCounts(t *testing.T) {
	measured(t, func(r *rig) {
		r.Put("Q", "a")
		for _, end := range []func(*engine.Tx){(*engine.Tx).Rollback, func(tx *engine.Tx) { r.Must(enginetest.Commit(tx)) }} {
			tx := r.Session.Begin()
			r.Must(tx.Ack(r.take(r.Session, "Q", "a"), false))
			r.Must(putIn(tx, "Q", enginetest.Text("bb")))
			time.Sleep(time.Second)
			end(tx)
		}
		r.wantInterval(r.interval()["Q"], stats.QueueCounts{Puts: both{0, 2}, PutBytes: both{0, 3}, Gets: both{0, 1}, GetBytes: both{0, 1}}, 0, 1, 2*time.Second)
	})
}

func TestADelayedMessageCountsOnceAndFromWhenItIsDue(t *testing.T) {
	measured(t, func(r *rig) {
		r.Must(enginetest.Put(r.Session, "Q", enginetest.Text("a", func(m *message.Message) { m.DeliverAt = time.Now().UnixMilli() + 60_000 })))
		time.Sleep(61 * time.Second)
		r.Must(r.Session.ReturnChanged([]*engine.Delivery{r.take(r.Session, "Q", "a")}, engine.Released, engine.Change{DeliverAt: time.Now().UnixMilli() + 10_000}))
		time.Sleep(12 * time.Second)
		r.Drain("Q")
		r.wantInterval(r.interval()["Q"], stats.QueueCounts{Puts: both{0, 1}, PutBytes: both{0, 1}, Gets: both{0, 1}, GetBytes: both{0, 1}}, 0, 1, 2*time.Second)
		if q := r.Queue("Q"); q.Puts != 1 || q.Gets != 1 {
			t.Errorf("the status has %d puts and %d gets", q.Puts, q.Gets)
		}
	})
}

func TestTimeOnAQueueBeginsWithAMoveToIt(t *testing.T) {
	measured(t, func(r *rig) {
		r.Put("Q", "a")
		time.Sleep(time.Minute)
		r.Session.Return([]*engine.Delivery{r.take(r.Session, "Q", "a")}, engine.Rejected)
		r.Must(enginetest.Put(r.Session, "IMPORTED", enginetest.Text("a", func(m *message.Message) { m.PutTime = 1 })))
		time.Sleep(time.Second)
		r.Drain(object.DeadLetterQueue)
		r.Drain("IMPORTED")
		all := r.interval()
		for queue, want := range map[string]time.Duration{"Q": time.Minute, object.DeadLetterQueue: time.Second, "IMPORTED": time.Second} {
			r.wantInterval(all[queue], stats.QueueCounts{Puts: both{0, 1}, PutBytes: both{0, 1}, Gets: both{0, 1}, GetBytes: both{0, 1}}, 0, 1, want)
		}
	})
}

func TestAPublicationCountsForEachSubscription(t *testing.T) {
	measured(t, func(r *rig) {
		r.Define(object.QLocal, "DEST")
		r.Define(object.Sub, "KEPT", "TOPICSTR=t", "DESTCLAS=MANAGED")
		r.Define(object.Sub, "SENT", "TOPICSTR=t", "DEST=DEST")
		r.Must(enginetest.Send(testkit.Must(r.Session.OpenPublisher("t")), enginetest.Text("abc")))
		all := r.interval()
		for _, name := range []string{"KEPT", "DEST"} {
			r.wantInterval(all[name], stats.QueueCounts{Puts: both{0, 1}, PutBytes: both{0, 3}}, 0, 1, 0)
		}
		if len(all) != 2 || all["KEPT"].Type != "Subscription" {
			t.Errorf("got %+v", all)
		}
	})
}

func TestQueuesInheritStatqAndMonq(t *testing.T) {
	r := newRig(t)
	for _, row := range []string{"OFF QMGR no", "OFF ON yes", "ON QMGR yes", "ON OFF no", "NONE ON no"} {
		cells := strings.Fields(row)
		monq := strings.Fields(strings.ReplaceAll(" "+row, " ON", " HIGH"))
		r.Define(object.QMgr, "", "STATQ="+cells[0], "MONQ="+monq[0])
		r.Define(object.QLocal, row, "STATQ="+cells[1], "MONQ="+monq[1])
		r.Put(row, "a")
		r.Drain(row)
		if q, on := r.Queue(row), cells[2] == "yes"; (q.Interval != nil) != on || (q.QueueTime != nil) != on || (q.Monitoring == "HIGH") != on {
			t.Errorf("%s: %+v", row, q)
		}
	}
}

func TestTheShortQueueTimeFollowsFaster(t *testing.T) {
	measured(t, func(r *rig) {
		for i := range 40 {
			r.Put("Q", "a")
			time.Sleep(time.Duration(1+i/30*9) * time.Second)
			r.Drain("Q")
		}
		if got := r.Queue("Q").QueueTime; got.Short < 9e6 || got.Short > 10e6 || got.Long/1000 != 3250 && got.Long/1000 != 3249 {
			t.Errorf("after 30 of 1 s and 10 of 10 s: %+v", got)
		}
	})
}

func TestIntervalsEndByThemselvesAndAtAStop(t *testing.T) {
	measured(t, func(r *rig) {
		began := time.Now()
		time.Sleep(25 * time.Minute)
		for i := range 101 {
			r.Must(enginetest.Put(r.Session, fmt.Sprint("Q", i), enginetest.Text("a", volatile)))
		}
		time.Sleep(20 * time.Minute)
		if depth := r.Queue(object.StatisticsQueue).Depth; depth != 2 {
			t.Errorf("101 queues took %d messages", depth)
		}
		if all := r.written(); len(all) != 101 || all[0].Start.Sub(began) != 20*time.Minute || all[0].End.Sub(began) != 30*time.Minute {
			t.Errorf("got %d, the first %+v", len(all), all[0])
		}
		r.Put("KEPT", "a", "b")
		r.Restart()
		r.wantInterval(r.written()[0], stats.QueueCounts{Puts: both{0, 2}, PutBytes: both{0, 2}}, 0, 2, 0)
		time.Sleep(time.Second)
		r.Drain("KEPT")
		r.wantInterval(r.interval()["KEPT"], stats.QueueCounts{Gets: both{0, 2}, GetBytes: both{0, 2}}, 0, 2, time.Second)
	})
}

func TestAnUnreadStatisticsQueueHarmsNoWork(t *testing.T) {
	measured(t, func(r *rig) {
		r.Define(object.QLocal, object.StatisticsQueue, "MAXDEPTH=1", "CAPEXPRY=9000")
		r.Put("Q", "a")
		logged := r.Status().LogIndex
		r.Must(r.WriteStatistics(r.Context()))
		if r.Status().LogIndex != logged {
			t.Error("statistics were logged")
		}
		r.Put("Q", "b")
		r.WantReason(r.WriteStatistics(r.Context()), reason.QueueFull)
		r.Put("Q", "c")
		time.Sleep(16 * time.Minute)
		if lost, said := r.Status().LostEvents, r.ErrorLog.Find("KLQ0651W"); lost != 2 || len(said) == 0 || r.Queue(object.StatisticsQueue).Depth != 0 {
			t.Errorf("%d were lost, and the error log has %v", lost, said)
		}
		r.Must(r.Delete(r.Context(), object.QLocal, object.StatisticsQueue, true))
		r.Drain("Q")
		if got := r.interval()["Q"]; got.Gets.Sum() != 3 {
			t.Errorf("on a new statistics queue: %+v", got)
		}
	})
}

func TestIntervalsAddUpWhileWorkGoesOn(t *testing.T) {
	const clients, each = 4, 100
	r := newRig(t)
	r.Define(object.QLocal, "Q", "STATQ=ON")
	var work sync.WaitGroup
	for range clients {
		s := r.NewSession("client")
		work.Go(func() {
			for i := range each {
				err := enginetest.Put(s, "Q", enginetest.Text("a"))
				if err == nil && i%10 == 0 {
					err = r.WriteStatistics(t.Context())
				}
				if _, readErr := enginetest.Read(s, "Q", engine.ConsumerOptions{}); err != nil || readErr != nil {
					t.Error(err, readErr)
				}
			}
		})
	}
	work.Wait()
	r.Restart()
	var sum stats.QueueCounts
	for _, i := range r.written() {
		sum = sum.Plus(&i.QueueCounts)
	}
	if all := (both{0, clients * each}); sum != (stats.QueueCounts{Puts: all, PutBytes: all, Gets: all, GetBytes: all}) {
		t.Errorf("they add up to %+v", sum)
	}
}

func TestAMemberCountsFromItsTakeover(t *testing.T) {
	g := grouptest.Found(t, nil)
	first, replicas := g.Roles()
	r := &rig{enginetest.Attach(t, first.QMgr())}
	r.Define(object.QMgr, "", "STATQ=ON")
	r.Put("CLEARED", "a")
	r.Must(r.Clear(t.Context(), "CLEARED"))
	r.Put("Q", "a", "b")
	g.AwaitWhole()
	r.WantReason(replicas[0].QMgr().WriteStatistics(t.Context()), reason.QMgrNotAvailable)
	first.Stop()
	next, _ := g.Roles()
	r = &rig{enginetest.Attach(t, next.QMgr())}
	r.Drain("Q")
	all := r.interval()
	if q := all["Q"]; len(all) != 1 || q.QueueCounts != (stats.QueueCounts{Gets: both{0, 2}, GetBytes: both{0, 2}}) || q.MaxDepth != 2 {
		t.Errorf("got %+v", all)
	}
	if reset := testkit.Must(r.ResetQueueStatistics(r.Queue("Q").Def.ID)); reset.Puts != 0 || reset.Gets != 2 || reset.HighDepth != 2 {
		t.Errorf("reset %+v", reset)
	}
}

// BenchmarkQueueStatistics takes turns between two queues, of which one has STATQ and MONQ.
// Its messages are non-persistent, so no log hides the cost.
func BenchmarkQueueStatistics(b *testing.B) {
	r := newRig(b)
	r.Define(object.QLocal, "0")
	r.Define(object.QLocal, "1", "STATQ=ON", "MONQ=HIGH")
	msg := enginetest.Text(strings.Repeat("x", 1024), volatile)
	var took [2]time.Duration
	const batch = 256
	for done := 0; done < b.N; done += batch {
		for i := range took {
			p := testkit.Must(r.Session.OpenProducer(b.Context(), fmt.Sprint(i)))
			c := testkit.Must(r.Session.OpenConsumer(b.Context(), fmt.Sprint(i), engine.ConsumerOptions{}))
			began := time.Now()
			for range batch {
				_ = p.Put(b.Context(), msg, nil) // or there is no delivery
				d, _, _ := c.Next()
				r.Session.Ack([]*engine.Delivery{d}, nil)
			}
			took[i] += time.Since(began)
			p.Close()
			c.Close()
		}
	}
	b.ReportMetric(float64(took[0])/float64(b.N), "off-ns/msg")
	b.ReportMetric(float64(took[1]-took[0])/float64(b.N), "added-ns/msg")
}
