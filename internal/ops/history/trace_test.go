package history_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/ops/admin"
	"github.com/keelq/keelq/internal/ops/history"
	"github.com/keelq/keelq/internal/ops/messaging"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/storage/wal"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

type rig struct{ *enginetest.Rig }

func kept(c *engine.Config) { c.LogRetention = wal.Manual }

func archived(c *engine.Config) {
	c.LogRetention, c.LogArchivePath, c.IndexHistory = wal.Archive, "/archive", true
}

func inBubble(t *testing.T, tune func(*engine.Config), test func(rig)) {
	synctest.Test(t, func(t *testing.T) { test(rig{enginetest.New(t, tune)}) })
}

func withID(id string, size int, tune ...func(*message.Message)) *message.Message {
	return enginetest.Build(message.Fields{ID: id, CorrelationID: "batch", Body: make([]byte, size)}, tune...)
}

func (r rig) send(queue, id string, tune ...func(*message.Message)) {
	r.Helper()
	r.Must(enginetest.Put(r.Session, queue, withID(id, 10, tune...)))
}

func (r rig) take(s *engine.Session, queue, id string) *engine.Delivery {
	r.Helper()
	d, _, err := enginetest.Next(s, queue, engine.ConsumerOptions{MessageID: id})
	if r.Must(err); d == nil {
		r.Fatalf("%s has no message %s", queue, id)
	}
	return d
}

// pass writes that many extents of other work, and frees what it can.
func (r rig) pass(extents int) {
	r.Helper()
	for range extents * 4 {
		r.Put("OTHER", strings.Repeat("x", 60<<10))
		r.Drain("OTHER")
	}
	r.Checkpoint()
	synctest.Wait()
}

func (r rig) trace(q history.Query) *history.Trace {
	r.Helper()
	t, err := admin.New(r.Manager).History().Trace(context.Background(), q, nil)
	r.Must(err)
	return t
}

func lines(t *history.Trace) (all []string) {
	for _, e := range t.Events {
		line := e.Event + " " + e.Queue
		if e.To != nil {
			line += ">" + e.To.Queue
		}
		if e.ByHash {
			line += "?"
		}
		all = append(all, strings.TrimSpace(line+" "+e.Application))
	}
	for _, l := range t.Now {
		all = append(all, l.State+" on "+l.Queue)
	}
	return all
}

func (r rig) wantTrace(id string, want ...string) *history.Trace {
	r.Helper()
	t := r.trace(history.Query{MessageID: id})
	if got := lines(t); !slices.Equal(got, want) {
		r.Errorf("the trace of %s is %q, want %q", id, got, want)
	}
	return t
}

func TestEachEventIsTraced(t *testing.T) {
	inBubble(t, kept, func(r rig) {
		ctx, worker := context.Background(), r.NewSession("worker")
		r.Define(object.QLocal, "DEAD")
		r.Define(object.QLocal, "Q", "BOTHRESH=2", "BOQNAME=DEAD", "DUPWINDOW=600")
		operator := admin.New(r.Manager).As(engine.Client{Application: "operator", Trusted: true})

		r.send("Q", "poison")
		r.send("Q", "poison")
		d := r.take(worker, "Q", "poison")
		r.wantTrace("poison", "put Q test", "duplicate Q test", "delivered on Q")
		worker.Return([]*engine.Delivery{d}, engine.Failed)
		synctest.Wait()
		worker.Return([]*engine.Delivery{r.take(worker, "Q", "poison")}, engine.Failed)
		_, err := messaging.Client{Manager: r.Manager, Session: r.NewSession("mover")}.Move(ctx, messaging.MoveParams{Source: messaging.Source{Queue: "DEAD"}, To: "FIXED"}, func(_, _ int64) {})
		r.Must(err)
		r.Must(enginetest.Ack(worker, r.take(worker, "FIXED", "poison")))
		r.wantTrace("poison", "put Q test", "duplicate Q test", "backout Q worker", "dead-letter Q>DEAD worker", "move DEAD>FIXED mover", "get FIXED worker")

		now := time.Now().UnixMilli()
		r.send("Q", "late", func(m *message.Message) { m.DeliverAt, m.Expiry = now+5000, now+20_000 })
		r.wantTrace("late", "put Q test", "delayed on Q")
		time.Sleep(time.Minute)
		if last := r.wantTrace("late", "put Q test", "due Q", "expire Q").Events[2]; !last.ByQueueManager || last.Time.UnixMilli() < now+20_000 {
			r.Errorf("got %+v", last)
		}

		r.send("Q", "cleared")
		r.Must(operator.Clear(ctx, "Q"))
		r.send("Q", "purged")
		r.wantTrace("purged", "put Q test", "waiting on Q")
		_, err = operator.Delete(ctx, admin.DeleteRequest{Kind: object.QLocal, Name: "Q", Purge: true})
		r.Must(err)
		r.Crash()
		r.wantTrace("cleared", "put Q test", "clear Q operator")
		if got := r.wantTrace("purged", "put Q test", "clear Q operator"); !got.Events[1].Deleted || !got.Reach.Whole {
			r.Errorf("got %+v", got)
		}
		if all := r.trace(history.Query{CorrelationID: "batch"}); len(all.Events) != 13 {
			r.Errorf("got %q", lines(all))
		}
		r.wantTrace("never")
	})
}

func TestTransactionsThatLogEarlyAreTraced(t *testing.T) {
	inBubble(t, kept, func(r rig) {
		r.Define(object.QLocal, "Q", "DUPWINDOW=600")
		fill := func(prefix string) *engine.Tx {
			tx := r.Session.Begin()
			for i := range 40 {
				r.Must(enginetest.PutIn(r.Session, tx, "Q", withID(fmt.Sprint(prefix, i), 10<<10)))
			}
			synctest.Wait()
			return tx
		}
		tx := fill("a")
		r.wantTrace("a3", "uncommitted Q test")
		r.Must(enginetest.Put(r.NewSession("rival"), "Q", withID("a5", 10<<10)))
		r.Must(enginetest.Commit(tx))
		r.pass(1)
		r.Must(enginetest.Ack(r.Session, r.take(r.Session, "Q", "a3")))
		r.wantTrace("a3", "put Q test", "get Q test")
		r.wantTrace("a5", "put Q rival", "duplicate Q test", "waiting on Q")
		r.wantTrace("a39", "put Q test", "waiting on Q")
		fill("b")
		r.Crash()
		synctest.Wait()
		r.wantTrace("b0", "rollback Q test")
	})
}

func TestIDsWithOneHashAreKeptApart(t *testing.T) {
	inBubble(t, kept, func(r rig) {
		r.send("Q", "costarring")
		r.send("Q", "liquid")
		r.Must(enginetest.Ack(r.Session, r.take(r.Session, "Q", "liquid")))
		r.wantTrace("costarring", "put Q test", "waiting on Q")
		r.wantTrace("liquid", "put Q test", "get Q test")
	})
}

func TestATraceSaysWhatItCannotSee(t *testing.T) {
	inBubble(t, func(*engine.Config) {}, func(r rig) {
		for _, id := range []string{"gone", "got", "stays"} {
			r.send("Q", id)
		}
		r.Must(enginetest.Ack(r.Session, r.take(r.Session, "Q", "gone")))
		r.pass(6)
		r.Must(enginetest.Ack(r.Session, r.take(r.Session, "Q", "got")))
		r.send("Q", "fleeting", func(m *message.Message) { m.Persistence = message.NonPersistent })
		if got := r.wantTrace("gone"); got.Reach.Whole || got.Reach.First.Index < 5 {
			r.Errorf("got %+v", got.Reach)
		}
		r.wantTrace("got", "get Q? test")
		r.wantTrace("stays", "put Q", "waiting on Q")
		r.wantTrace("fleeting", "put Q", "waiting on Q")

		_, err := admin.New(r.Manager).History().Trace(r.Context(), history.Query{MessageID: "a", Since: time.Now().Add(time.Hour)}, nil)
		r.WantReason(err, reason.OptionsError)
	})
}

func TestAnImageLeadsToTheClearOfAnOldMessage(t *testing.T) {
	inBubble(t, func(c *engine.Config) { c.LogRetention = wal.Automatic }, func(r rig) {
		r.send("Q", "old")
		r.pass(5)
		r.Must(r.Recovery().RecordImages(r.Context(), []object.ID{r.Object(object.QLocal, "Q").ID, r.Object(object.QLocal, "OTHER").ID}))
		synctest.Wait()
		r.Must(r.Clear(r.Context(), "Q"))
		r.wantTrace("old", "clear Q")
	})
}

func TestTheArchiveAndItsIndexes(t *testing.T) {
	inBubble(t, archived, func(r rig) {
		r.Define(object.QMgr, "", "IMGSCHED=AUTO")
		r.send("Q", "a")
		r.pass(3)
		r.Must(enginetest.Ack(r.Session, r.take(r.Session, "Q", "a")))
		r.pass(12)
		time.Sleep(time.Minute)
		r.Checkpoint()
		time.Sleep(time.Minute)
		if oldest := r.Status().Log.Oldest; oldest < 6 {
			r.Fatalf("the log still has extent %d", oldest)
		}
		var read int64
		r.Disk.SetHook(func(op simdisk.Op) error {
			if op.Kind == simdisk.OpRead && strings.HasPrefix(op.Path, "/archive/S") && op.Offset > 0 {
				read++
			}
			return nil
		})
		if r.wantTrace("never"); read != 0 {
			r.Errorf("a trace of nothing made %d reads of the archive's extents", read)
		}
		r.Disk.SetHook(nil)

		for i, path := range testkit.Files(r.Disk, "/archive/index") {
			size := testkit.Must(r.Disk.Stat(path)).Size
			testkit.FlipBit(r.TB, r.Disk, path, []int64{size - 9, 0, 30, 70}[i%4])
		}
		for range 2 {
			r.wantTrace("a", "put Q test", "get Q test")
		}

		r.Must(r.Disk.Remove("/archive/S0000001.LOG"))
		r.Must(vfs.RemoveAll(r.Disk, "/archive/index"))
		testkit.FlipBit(r.TB, r.Disk, "/archive/S0000004.LOG", 100<<10)
		gaps := r.trace(history.Query{MessageID: "a"}).Reach.Gaps
		if len(gaps) != 2 || !strings.Contains(gaps[0].Cause, "S0000001.LOG") || !strings.Contains(gaps[1].Cause, "S0000004.LOG") {
			r.Errorf("got %v", gaps)
		}
		stranger := admin.New(r.Manager).As(engine.Client{User: "eve"})
		_, err := admin.New(r.Manager).Security().AddUser(r.Context(), admin.AddUserRequest{User: admin.User{Name: "eve"}, Password: "a long password"})
		r.Must(err)
		if gaps := testkit.Must(stranger.History().Trace(r.Context(), history.Query{MessageID: "a"}, nil)).Reach.Gaps; len(gaps) != 2 || strings.Contains(fmt.Sprint(gaps), "/archive") {
			r.Errorf("got %v", gaps)
		}
		if gaps := r.trace(history.Query{MessageID: "a", Since: time.Now()}).Reach.Gaps; len(gaps) > 0 {
			r.Errorf("got %v", gaps)
		}
	})
}

func TestATraceHoldsUpNoCommit(t *testing.T) {
	inBubble(t, func(*engine.Config) {}, func(r rig) {
		r.send("Q", "a")
		reading, resume, traced := make(chan struct{}), make(chan struct{}), make(chan *history.Trace)
		stalled := false
		r.Disk.SetHook(func(op simdisk.Op) error {
			if op.Kind == simdisk.OpRead && strings.HasPrefix(op.Path, "/log/") && op.Offset > 0 && !stalled {
				stalled = true
				close(reading)
				<-resume
			}
			return nil
		})
		go func() { traced <- r.trace(history.Query{MessageID: "a"}) }()
		<-reading
		r.pass(8) // which reuses the extent that is being read
		close(resume)
		if got := <-traced; !slices.Equal(lines(got), []string{"put Q", "waiting on Q"}) || len(got.Reach.Gaps) > 0 {
			r.Errorf("got %q, %+v", lines(got), got.Reach)
		}
	})
}

// Each message's trace must be what was done to it, through restarts and power cuts.
func TestRandomWorkIsTraced(t *testing.T) {
	for seed := range uint64(4) {
		inBubble(t, archived, func(r rig) {
			rng, queues := rand.New(rand.NewPCG(seed, 0)), []string{"A", "B"}
			r.Define(object.QMgr, "", "IMGSCHED=AUTO", "IMGLOGLN=1")
			events, on, next := map[string][]string{}, map[string][]string{}, 0
			for step := range 60 {
				application, queue := fmt.Sprint("step", step), queues[rng.IntN(2)]
				s := r.NewSession(application)
				note := func(event string, ids ...string) {
					for _, id := range ids {
						events[id] = append(events[id], event+" "+queue+" "+application)
					}
				}
				switch n := rng.IntN(10); {
				case n < 5:
					tx := s.Begin()
					for range 1 + rng.IntN(4) {
						id, priority := fmt.Sprint("m", next), uint8(rng.IntN(2))
						r.Must(enginetest.PutIn(s, tx, queue, withID(id, rng.IntN(40<<10), func(m *message.Message) { m.Priority = priority })))
						next, on[queue] = next+1, append(on[queue], id)
						note("put", id)
					}
					r.Must(enginetest.Commit(tx))
				case n < 8 && len(on[queue]) > 0:
					i := rng.IntN(len(on[queue]))
					r.Must(enginetest.Ack(s, r.take(s, queue, on[queue][i])))
					note("get", on[queue][i])
					on[queue] = slices.Delete(on[queue], i, i+1)
				case n == 8 && len(on[queue]) > 0:
					r.Must(admin.New(r.Manager).As(engine.Client{Application: application, Trusted: true}).Clear(r.Context(), queue))
					note("clear", on[queue]...)
					on[queue] = nil
				default:
					time.Sleep(2 * time.Second)
					r.Crash()
				}
				s.Close()
			}
			for queue, ids := range on {
				for _, id := range ids {
					events[id] = append(events[id], "waiting on "+queue)
				}
			}
			for id, want := range events {
				if got := r.wantTrace(id, want...); !got.Reach.Whole || len(got.Reach.Gaps) > 0 {
					r.Fatalf("seed %d: got %+v", seed, got.Reach)
				}
			}
		})
	}
}
