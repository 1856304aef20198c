package history_test

import (
	"context"
	"errors"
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
	"github.com/keelq/keelq/internal/ops/admin"
	"github.com/keelq/keelq/internal/ops/history"
	"github.com/keelq/keelq/internal/ops/status"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/wal"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

// linearRig has a linear log with automatic images, and a clock that only it moves.
type linearRig struct{ *enginetest.Rig }

func onLinear(t *testing.T, test func(linearRig), tune ...func(*engine.Config)) {
	synctest.Test(t, func(t *testing.T) {
		r := linearRig{enginetest.New(t, append([]func(*engine.Config){func(c *engine.Config) { c.LogRetention = wal.Automatic }}, tune...)...)}
		r.Define(object.QMgr, "", "IMGSCHED=AUTO", "IMGLOGLN=1")
		test(r)
	})
}

func withArchive(c *engine.Config) { c.LogRetention, c.LogArchivePath = wal.Archive, "/archive" }

func noSteps(history.Step) {}

func (r linearRig) clear(queue string) {
	r.Helper()
	r.Must(r.Clear(r.Context(), queue))
}

func (r linearRig) tryUndo(request history.UndoRequest) (history.Undone, error) {
	return admin.New(r.Manager).History().Undo(r.Context(), request, noSteps)
}

func (r linearRig) undo(queue string) history.Undone {
	r.Helper()
	u, err := r.tryUndo(history.UndoRequest{Queue: queue})
	r.Must(err)
	return u
}

// moveOn writes that many extents, and lets images and checkpoints free what they can.
func (r linearRig) moveOn(extents uint64) {
	r.Helper()
	for goal := r.Status().Log.Current + extents; r.Status().Log.Current < goal; r.Drain("BUSY") {
		r.Put("BUSY", strings.Repeat("x", 100<<10))
	}
	var all []object.ID
	for _, def := range r.Objects(object.QLocal) {
		if r.Recovery().Recoverable(def) {
			all = append(all, def.ID)
		}
	}
	r.Must(r.Recovery().RecordImages(r.Context(), all))
	time.Sleep(time.Minute)
}

func (r linearRig) undoHolders() (names []string) {
	for _, h := range status.Of(r.Manager).QMgr().Log.Holders {
		if h.Kind == "undo" {
			names = append(names, h.Name)
		}
	}
	return names
}

// browse returns all of each message that an application could see.
func (r linearRig) browse(queue string) (all []string) {
	c := testkit.Must(r.Session.OpenConsumer(r.Context(), queue, engine.ConsumerOptions{Browse: true, Delayed: true}))
	defer c.Close()
	for {
		d, m, err := c.Next()
		if r.Must(err); d == nil {
			return all
		}
		m.Receipt = 0
		all = append(all, fmt.Sprintf("%s %+v %d %x", enginetest.Body(m), m.Meta, d.Backouts, message.Hash(m.Content)))
	}
}

// fillNumbered puts more than a few commits of an undo hold.
func (r linearRig) fillNumbered(queue string, from, to int) (bodies []string) {
	for i := from; i < to; i++ {
		bodies = append(bodies, fmt.Sprintf("%01000d", i))
	}
	r.Fill(queue, len(bodies), func(i int) *message.Message { return enginetest.Text(bodies[i]) })
	return bodies
}

func TestUndoBringsBackExactlyWhatWasThere(t *testing.T) {
	onLinear(t, func(r linearRig) {
		r.Define(object.QLocal, "Q", "DUPWINDOW=86400", "BOTHRESH=9")
		put := func(id string, tune func(*message.Message)) {
			r.Must(enginetest.Put(r.Session, "Q", enginetest.Build(message.Fields{ID: id, Body: []byte(id)}, tune)))
		}
		later := func(d time.Duration) int64 { return time.Now().Add(d).UnixMilli() }
		put("got", func(m *message.Message) { m.Priority = 9 })
		put("failed", func(m *message.Message) { m.Priority = 8 })
		put("unseen", func(m *message.Message) { m.Priority = 8 })
		put("delayed", func(m *message.Message) { m.DeliverAt = later(9 * time.Hour) })
		put("came due", func(m *message.Message) { m.DeliverAt = later(time.Second) })
		put("lasting", func(m *message.Message) { m.Expiry = later(9 * time.Hour) })
		r.fillNumbered("Q", 0, 50)
		r.moveOn(3) // so that those are only in an image
		r.fillNumbered("Q", 50, 100)
		d, _, _ := enginetest.Next(r.Session, "Q", engine.ConsumerOptions{})
		r.Must(enginetest.Ack(r.Session, d))
		d, _, _ = enginetest.Next(r.Session, "Q", engine.ConsumerOptions{})
		r.Session.Return([]*engine.Delivery{d}, engine.Failed)
		synctest.Wait()
		want := r.browse("Q")
		put("expires", func(m *message.Message) { m.Expiry = later(time.Minute) })
		put("non-persistent", func(m *message.Message) { m.Persistence = message.NonPersistent })

		r.Define(object.QLocal, "Q", "PUT=DISABLED", "MAXMSGL=10", "CAPEXPRY=10")
		r.clear("Q")
		r.clear("Q")
		for _, restart := range []func(){r.Crash, r.Restart} {
			restart()
			r.moveOn(3)
		}
		shown, err := r.tryUndo(history.UndoRequest{Queue: "Q", DryRun: true})
		r.Must(err)
		r.Holds("Q")
		for _, u := range []history.Undone{shown, r.undo("Q")} {
			if u.Restored != int64(len(want)) || u.Expired != 1 || u.NonPersistent != 1 {
				t.Errorf("got %+v, want %d messages", u, len(want))
			}
		}
		if r.Crash(); r.undo("Q").Left != 0 {
			t.Error("a second run found messages left")
		}
		if got := r.browse("Q"); !slices.Equal(got, want) {
			t.Errorf("got\n%.2000s\nwant\n%.2000s", strings.Join(got, "\n"), strings.Join(want, "\n"))
		}
	})
}

func TestTheLogIsHeldForAnHour(t *testing.T) {
	onLinear(t, func(r linearRig) {
		for _, queue := range []string{"EARLY", "LATE"} {
			r.Put(queue, "a")
			r.Must(r.Delete(r.Context(), object.QLocal, queue, true))
		}
		ends := time.Now().Add(time.Hour)
		r.Crash()
		r.moveOn(8)
		r.Restart()
		time.Sleep(time.Until(ends) - time.Second)
		if !r.undo("EARLY").Defined {
			t.Error("the queue was not defined again")
		}
		r.Holds("EARLY", "a")
		r.Same(r.undoHolders(), "queue LATE, until "+ends.Format(time.TimeOnly))
		if s := r.Status(); s.MediaExtent != wal.ExtentName(0) {
			t.Errorf("scripts would delete the extents before %s", s.MediaExtent)
		}
		time.Sleep(2 * time.Second)
		r.Same(r.undoHolders())
		_, err := r.tryUndo(history.UndoRequest{Queue: "LATE"})
		if testkit.WantError(t, err, "cannot be undone", "go back only to"); r.Object(object.QLocal, "LATE") != nil {
			t.Error("a refused undo defined the queue")
		}
	})
}

func TestTheHoldGivesWayToWork(t *testing.T) {
	onLinear(t, func(r linearRig) {
		r.Put("Q", "a")
		r.clear("Q")
		r.Disk.SetCapacity(r.Disk.Used() + 6<<20)
		r.moveOn(80) // of 256 KiB, and no put is refused
		if r.Same(r.undoHolders()); len(r.ErrorLog.Find("KLQ0640W")) != 1 {
			t.Errorf("the error log has %v", r.ErrorLog.Find("KLQ064"))
		}
	})
}

func TestUndoFromTheArchive(t *testing.T) {
	onLinear(t, func(r linearRig) {
		want := r.fillNumbered("Q", 0, 600)
		r.clear("Q")
		time.Sleep(time.Hour)
		r.moveOn(4)
		r.Restart()
		if oldest := r.Status().Log.Oldest; oldest < 3 {
			t.Fatalf("the log still has extent %d", oldest)
		}
		extent := "/archive/" + wal.ExtentName(1)
		r.Must(r.Disk.Rename(extent, "/aside"))
		_, err := r.tryUndo(history.UndoRequest{Queue: "Q"})
		testkit.WantError(t, err, "there is a gap", extent)
		r.Holds("Q")
		r.Must(r.Disk.Rename("/aside", extent))
		r.undo("Q")
		r.Holds("Q", want...)
	}, withArchive)
}

func TestAnotherQueueManagersArchiveIsRefused(t *testing.T) {
	onLinear(t, func(r linearRig) {
		since := time.Now()
		other := linearRig{enginetest.New(r.TB, withArchive)}
		for _, qm := range []linearRig{r, other} {
			qm.Put("Q", "a")
			qm.clear("Q")
			time.Sleep(time.Hour)
			qm.moveOn(3)
		}
		for _, path := range testkit.Files(r.Disk, "/archive") {
			r.Must(r.Disk.Remove(path))
		}
		extent := "/archive/" + wal.ExtentName(0)
		f := testkit.Must(r.Disk.Create(extent))
		testkit.Must(f.WriteAt(testkit.Must(vfs.ReadFile(other.Disk, extent)), 0))
		r.Must(f.Close())
		_, err := r.tryUndo(history.UndoRequest{Queue: "Q"})
		testkit.WantError(t, err, "another queue manager's")
		_, err = r.tryReplay(history.ReplayRequest{Queue: "Q", Since: since, To: "Q"})
		testkit.WantError(t, err, "another queue manager's")
		r.Holds("Q")
	}, withArchive)
}

// undoPart interrupts an undo after its first commit, and returns how many that put.
func (r linearRig) undoPart(queue string) int64 {
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	u, err := admin.New(r.Manager).History().Undo(ctx, history.UndoRequest{Queue: queue}, func(s history.Step) {
		if s.Name == history.StepPut && s.Done > 0 {
			cancel()
		}
	})
	if !errors.Is(err, context.Canceled) || u.Restored == 0 {
		r.Fatalf("an interrupted undo gave %+v and %v", u, err)
	}
	return u.Restored
}

func TestAClearAfterPartOfAnUndo(t *testing.T) {
	onLinear(t, func(r linearRig) {
		want := r.fillNumbered("Q", 0, 100)
		r.clear("Q")
		part := r.undoPart("Q")
		r.clear("Q")
		u := r.undo("Q")
		if r.Holds("Q", want[:part]...); len(u.Others) != 1 || u.Others[0].Left != 100-part {
			t.Fatalf("got %+v", u)
		}
		testkit.Must(r.tryUndo(history.UndoRequest{Queue: "Q", Entry: u.Others[0].Entry}))
		r.Holds("Q", want...)
	})
}

func TestUndosAtOnceAddEachMessageOnce(t *testing.T) {
	onLinear(t, func(r linearRig) {
		want := r.fillNumbered("Q", 0, 200)
		r.clear("Q")
		testkit.SlowSyncs(r.Disk, "/log", time.Millisecond)
		var undos sync.WaitGroup
		for range 3 {
			undos.Go(func() {
				if _, err := r.tryUndo(history.UndoRequest{Queue: "Q"}); err != nil {
					t.Error(err)
				}
			})
		}
		undos.Wait()
		r.Holds("Q", want...)
	})
}

func TestUndoIntoWhatNowHasTheName(t *testing.T) {
	onLinear(t, func(r linearRig) {
		r.Put("Q", "a", "b")
		r.Must(r.Delete(r.Context(), object.QLocal, "Q", true))
		r.Define(object.QAlias, "Q")
		_, err := r.tryUndo(history.UndoRequest{Queue: "Q"})
		r.WantReason(err, reason.ObjectTypeError)
		r.Must(r.Delete(r.Context(), object.QAlias, "Q", false))

		r.Define(object.QLocal, "Q", "MAXDEPTH=2")
		r.Put("Q", "new")
		_, err = r.tryUndo(history.UndoRequest{Queue: "Q"})
		r.WantReason(err, reason.QueueFull)
		r.Holds("Q", "new")
		if r.Define(object.QLocal, "Q", "MAXDEPTH=3"); r.undo("Q").Defined {
			t.Error("the queue was defined again")
		}
		r.Holds("Q", "new", "a", "b")
	})
}

func TestAClearOfNonPersistentMessagesIsNotTakenForAnEarlierOne(t *testing.T) {
	onLinear(t, func(r linearRig) {
		r.Put("Q", "meant to go")
		r.clear("Q")
		r.Must(enginetest.Put(r.Session, "Q", enginetest.Text("a", func(m *message.Message) { m.Persistence = message.NonPersistent })))
		r.clear("Q")
		r.Crash()
		_, err := r.tryUndo(history.UndoRequest{Queue: "Q"})
		testkit.WantError(t, err, "only 1 non-persistent message", "--entry")
	})
}

func TestUndoOfAQueueWithoutImages(t *testing.T) {
	onLinear(t, func(r linearRig) {
		r.Define(object.QLocal, "OLD", "IMGRCOVQ=NO")
		r.Define(object.QLocal, "NEW", "IMGRCOVQ=NO")
		r.Put("OLD", "a")
		r.moveOn(3)
		r.Put("NEW", "b")
		r.clear("OLD")
		r.clear("NEW")
		r.moveOn(3)
		_, err := r.tryUndo(history.UndoRequest{Queue: "OLD"})
		testkit.WantError(t, err, "IMGRCOVQ")
		r.undo("NEW")
		r.Holds("NEW", "b")
	})
}

func TestUndoAndReplayTakeRights(t *testing.T) {
	onLinear(t, func(r linearRig) {
		owner, client := admin.New(r.Manager), engine.Client{User: "ada"}
		testkit.Must(owner.Security().AddUser(r.Context(), admin.AddUserRequest{User: admin.User{Name: "ada"}, Password: "a long password"}))
		grant := func(queue string, right string) {
			testkit.Must(owner.Security().SetAuthRec(r.Context(), admin.AuthRecRequest{Profile: queue, ObjectType: "QUEUE", Principals: []string{"ada"}, Add: []string{right}}))
		}
		since := time.Now()
		r.Define(object.QLocal, "OTHER")
		r.Session = testkit.Must(r.Connect(engine.Client{Trusted: true}))
		r.Put("Q", "a")
		r.Must(r.Delete(r.Context(), object.QLocal, "Q", true))
		ada, session := owner.As(client), testkit.Must(r.Connect(client))
		for _, right := range []string{"CLR", "PUT", "CRT"} {
			_, err := ada.History().Undo(r.Context(), history.UndoRequest{Queue: "Q"}, noSteps)
			r.WantReason(err, reason.NotAuthorized)
			grant("Q", right)
		}
		testkit.Must(ada.History().Undo(r.Context(), history.UndoRequest{Queue: "Q"}, noSteps))

		replay := history.ReplayRequest{Queue: "Q", Since: since, To: "OTHER"}
		for queue, right := range map[string]string{"Q": "BROWSE", "OTHER": "PUT"} {
			_, err := ada.History().Replay(r.Context(), session, replay, noSteps)
			r.WantReason(err, reason.NotAuthorized)
			grant(queue, right)
		}
		testkit.Must(ada.History().Replay(r.Context(), session, replay, noSteps))
		r.Holds("OTHER", "a")
	})
}

func TestTimeOnAQueueBeginsAgainWithAnUndo(t *testing.T) {
	onLinear(t, func(r linearRig) {
		r.Define(object.QLocal, "Q", "MONQ=HIGH")
		r.Put("Q", "a")
		r.clear("Q")
		time.Sleep(time.Minute)
		r.undo("Q")
		time.Sleep(time.Second)
		r.Drain("Q")
		if got := r.Queue("Q").QueueTime; got.Long > time.Second.Microseconds() {
			t.Errorf("got %+v", got)
		}
	})
}

func TestATraceTellsAnUndoAndAReplayFromOtherPuts(t *testing.T) {
	onLinear(t, func(r linearRig) {
		since := moment()
		rig(r).send("Q", "a")
		r.clear("Q")
		u, replayed := r.undo("Q"), testkit.Must(r.tryReplay(history.ReplayRequest{Queue: "Q", Since: since, To: "OTHER"}))
		var got []string
		for _, e := range rig(r).trace(history.Query{MessageID: "a"}).Events {
			got = append(got, fmt.Sprint(e.Event, " ", e.Undoes, " ", e.Replay))
		}
		r.Same(got, "put 0 ", "clear 0 ", fmt.Sprint("put ", u.Entry, " "), "put 0 "+replayed.ID)
	})
}
