package history_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/auth"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/ops/admin"
	"github.com/keelq/keelq/internal/ops/history"
	past "github.com/keelq/keelq/internal/storage/history"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/storage/wal"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

func everywhere(history.Place) bool { return true }

// letGo has the log release all the extents that it can, and no time passes.
func (r rig) letGo(queues ...string) {
	r.Helper()
	var ids []object.ID
	for _, name := range queues {
		ids = append(ids, r.Object(object.QLocal, name).ID)
	}
	r.Must(r.Recovery().RecordImages(r.Context(), ids))
	synctest.Wait()
	r.Checkpoint()
	synctest.Wait()
}

func TestAnExtentThatIsSpoiledAfterItWasIndexedIsAGap(t *testing.T) {
	for name, spoil := range map[string]func(rig){
		"S0000001.LOG": func(r rig) { r.Must(r.Disk.Remove("/archive/S0000001.LOG")) }, // with the end of the first one's last record
		"S0000000.LOG": func(r rig) { testkit.FlipBit(r.TB, r.Disk, "/archive/S0000000.LOG", 100<<10) },
	} {
		inBubble(t, archived, func(r rig) {
			r.send("Q", "a")
			r.pass(3)
			r.Must(enginetest.Ack(r.Session, r.take(r.Session, "Q", "a")))
			r.letGo("Q", "OTHER")
			r.wantTrace("a", "put Q test", "get Q test")
			spoil(r)
			for range 2 {
				if gaps := r.wantTrace("a", "put Q test", "get Q test").Reach.Gaps; len(gaps) != 1 || !strings.Contains(gaps[0].Cause, name) {
					r.Errorf("got %v", gaps)
				}
			}
		})
	}
}

func TestDamageAtTheVeryBeginningIsAGap(t *testing.T) {
	inBubble(t, archived, func(r rig) {
		r.send("Q", "a")
		r.pass(3)
		r.letGo("Q", "OTHER")
		testkit.FlipBit(r.TB, r.Disk, "/archive/S0000000.LOG", 4096+20)
		if gaps := r.trace(history.Query{MessageID: "a"}).Reach.Gaps; len(gaps) != 1 || !strings.Contains(gaps[0].Cause, "S0000000.LOG") {
			r.Errorf("got %v", gaps)
		}
	})
}

func TestARecordBeginsInTheArchiveAndEndsInTheLog(t *testing.T) {
	inBubble(t, archived, func(r rig) {
		r.Must(enginetest.Put(r.Session, "Q", withID("a", 300<<10)))
		r.Must(enginetest.Ack(r.Session, r.take(r.Session, "Q", "a")))
		r.letGo("Q")
		if log := r.Status().Log; log.Oldest != 1 || log.Current != 1 {
			r.Fatalf("got %+v", log)
		}
		if gaps := r.wantTrace("a", "put Q test", "get Q test").Reach.Gaps; len(gaps) > 0 {
			r.Errorf("got %v", gaps)
		}
	})
}

func TestWhatMovesToTheArchiveMeanwhileIsRead(t *testing.T) {
	inBubble(t, archived, func(r rig) {
		r.send("Q", "a")
		r.pass(2)
		r.Must(enginetest.Ack(r.Session, r.take(r.Session, "Q", "a")))
		w, moved := history.Of(r.Manager), false
		w.Open = func() ([]past.Source, func(), error) {
			sources, release, err := r.Recovery().History()
			if !moved {
				moved = true
				r.pass(2)
				r.letGo("Q", "OTHER")
			}
			return sources, release, err
		}
		got := testkit.Must(w.Trace(r.Context(), history.Query{MessageID: "a"}, everywhere, nil))
		if !slices.Equal(lines(got), []string{"put Q test", "get Q test"}) || len(got.Reach.Gaps) > 0 {
			r.Errorf("got %q, %v", lines(got), got.Reach.Gaps)
		}
	})
}

func (r rig) publish(tx *engine.Tx, topic, id string, size int) {
	r.Helper()
	p := testkit.Must(r.Session.OpenPublisher(topic))
	defer p.Close()
	r.Must(tx.Put(r.Context(), p, withID(id, size)))
}

func TestACommitToADeletedSubscriptionIsOfNoEarlierFormat(t *testing.T) {
	for _, size := range []int{10, 100 << 10} {
		for _, applied := range []bool{true, false} {
			inBubble(t, kept, func(r rig) {
				r.Define(object.Sub, "S", "TOPICSTR=news")
				tx, written := r.Session.Begin(), make(chan struct{})
				r.publish(tx, "news", "a", size)
				synctest.Wait()
				r.Disk.SetHook(func(op simdisk.Op) error {
					if !applied && strings.HasPrefix(op.Path, "/log/") {
						<-written
					}
					return nil
				})
				done := make(chan error, 2)
				go func() { done <- r.NewSession("subscriber").Unsubscribe(r.Context(), "", "S") }()
				synctest.Wait()
				go func() { done <- enginetest.Commit(tx) }()
				synctest.Wait()
				close(written)
				r.Must(<-done)
				r.Must(<-done)
				if got := r.wantTrace("a", "put S test"); got.Reach.Unexplained.Index != 0 {
					r.Errorf("%d bytes: got %+v", size, got.Reach)
				}
			})
		}
	}
}

func TestASubscriptionGivesNoRightToAnEarlierOneOfItsName(t *testing.T) {
	inBubble(t, kept, func(r rig) {
		subscribe := func(topic string) {
			r.Define(object.Sub, "S", "TOPICSTR="+topic)
			tx := r.Session.Begin()
			r.publish(tx, topic, topic, 10)
			r.Must(enginetest.Commit(tx))
		}
		subscribe("secret")
		_, err := admin.New(r.Manager).Delete(r.Context(), admin.DeleteRequest{Kind: object.Sub, Name: "S", Purge: true})
		r.Must(err)
		subscribe("open")
		r.Define(object.Topic, "OPEN", "TOPICSTR=open")
		for _, right := range []auth.Record{{Type: auth.Topic, Profile: "OPEN", Rights: auth.Resume}, {Type: auth.QMgr, Profile: auth.Self, Rights: auth.Connect}} {
			right.Entity.Name = "ada"
			r.Must(r.Manager.Define(r.Context(), object.AuthRec, right.ObjectName(), func(*object.Def) (map[string]string, error) { return right.Attrs(), nil }))
		}
		r.Define(object.User, "ada")
		got := testkit.Must(admin.New(r.Manager).As(engine.Client{User: "ada"}).History().Trace(r.Context(), history.Query{CorrelationID: "batch"}, nil))
		if len(got.Events) != 1 || got.Events[0].MessageID != "open" {
			r.Errorf("got %+v", got.Events)
		}
	})
}

func TestAnImageAtTheLogsBeginningKeepsItsPlaceInTime(t *testing.T) {
	inBubble(t, archived, func(r rig) {
		r.send("Q", "earlier")
		r.Must(r.Clear(r.Context(), "Q"))
		r.Must(enginetest.Put(r.Session, "Q", withID("first", 200<<10)))
		for i := range 12 {
			r.Must(enginetest.Put(r.Session, "Q", withID(fmt.Sprint("m", i), 50<<10)))
		}
		r.Must(r.Recovery().AdvanceLog(r.Context()))
		r.letGo("Q")
		r.Must(enginetest.Ack(r.Session, r.take(r.Session, "Q", "first")))
		r.wantTrace("first", "put Q test", "get Q test")
	})
}

// At format level 1, the log after a checkpoint does not say which messages came and went.
func TestQueueFilesSayNothingOfNowIfAnEarlierFormatFollows(t *testing.T) {
	cfg := wal.Config{FS: simdisk.New(1), Dir: "/log", ExtentPages: 8, Primaries: 2, BufferPages: 4}
	from, log := testkit.Must(wal.Create(cfg, 1)), testkit.Must(wal.Open(cfg))
	testkit.Check(t, log.Replay(from, nil))
	log.Hold(wal.Holder{Kind: wal.Restart}, from.Pos)
	log.SetCommitted(wal.AllCommitted)
	durable := make(chan []wal.Pos, 8)
	testkit.Check(t, log.Start(wal.Hooks{Durable: func(positions []wal.Pos, _ wal.Cursor) { durable <- positions }}))
	put := record.Entry{Type: record.Commit, Time: time.Now().UnixMilli(), Ops: []record.Op{{Kind: record.Put, Queue: 1, Message: *withID("a", 1, func(m *message.Message) { m.Priority = 0 })}}}
	parts, _ := new(record.Encoder).Encode(&put)
	log.Append(wal.Header{Type: uint8(put.Type), Version: record.Version, Index: 1, Term: 1}, parts...)
	for len(<-durable) == 0 {
	}
	testkit.Check(t, log.Close())
	w := history.Witness{
		FS:   cfg.FS,
		Find: func(context.Context, *past.Subject, int) (engine.Found, error) { return engine.Found{}, nil },
		Open: func() ([]past.Source, func(), error) {
			s := past.Source{Log: testkit.Must(wal.Inspect(cfg))}
			return []past.Source{s}, s.Close, nil
		},
	}
	if got := testkit.Must(w.Trace(t.Context(), history.Query{MessageID: "a"}, everywhere, nil)); len(got.Events) != 1 || got.Searched {
		t.Errorf("got %+v", got)
	}
}
