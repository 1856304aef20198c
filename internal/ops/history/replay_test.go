package history_test

import (
	"strings"
	"testing"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/ops/admin"
	"github.com/keelq/keelq/internal/ops/history"
	"github.com/keelq/keelq/internal/storage/wal"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

func (r linearRig) tryReplay(request history.ReplayRequest) (history.Replayed, error) {
	return admin.New(r.Manager).History().Replay(r.Context(), r.Session, request, noSteps)
}

func keepingAll(c *engine.Config) { c.LogRetention = wal.Manual }

// moment is a time that no entry has.
func moment() time.Time {
	time.Sleep(time.Second)
	defer time.Sleep(time.Second)
	return time.Now()
}

func TestReplayPutsWhatWasCommittedOnceAndInOrder(t *testing.T) {
	onLinear(t, func(r linearRig) {
		r.Define(object.QLocal, "Q", "DUPWINDOW=86400")
		r.Define(object.QLocal, "OTHER", "DUPWINDOW=86400")
		put := func(tx *engine.Tx, queue string, f message.Fields, tune ...func(*message.Message)) {
			f.Body = append([]byte(f.ID), f.Body...)
			r.Must(enginetest.PutIn(r.Session, tx, queue, enginetest.Build(f, tune...)))
		}
		large := strings.Repeat(".", 100<<10)
		r.Put("Q", "before")
		spanning, undone := r.Session.Begin(), r.Session.Begin()
		put(spanning, "Q", message.Fields{ID: "spanning", Body: []byte(large)})
		r.Put("BUSY", large, large, large)
		since := moment()
		put(undone, "Q", message.Fields{ID: "rolled back", Body: []byte(large)})
		undone.Rollback()
		for _, queue := range []string{"Q", "Q", "OTHER"} {
			put(nil, queue, message.Fields{ID: "resent"})
		}
		r.Must(enginetest.Commit(spanning))
		put(nil, "Q", message.Fields{ID: "expired", AbsoluteExpiry: time.Now().UnixMilli() + 5, Properties: map[string]any{"region": "EU"}})
		put(nil, "Q", message.Fields{ID: "delayed"}, func(m *message.Message) { m.DeliverAt = time.Now().UnixMilli() + 5 })
		moment()
		d, _, _ := enginetest.Next(r.Session, "Q", engine.ConsumerOptions{MessageID: "resent"})
		r.Must(r.Session.ReturnChanged([]*engine.Delivery{d}, engine.Released, engine.Change{Annotations: map[string]any{"x-opt-tries": 1}}))
		r.Must(r.Delete(r.Context(), object.QLocal, "Q", true))
		r.undo("Q")
		r.Put("Q", "to the second queue of that name")
		until := moment()
		r.Put("Q", "after")
		r.Must(r.Delete(r.Context(), object.QLocal, "Q", true))
		r.Drain("OTHER")

		request := history.ReplayRequest{Queue: "Q", Since: since, Until: until, To: "OTHER"}
		testkit.Must(r.tryReplay(request))
		moment()
		r.Same(r.Drain("OTHER"), "resent", "spanning"+large, "expired", "delayed", "to the second queue of that name")

		request.Selector = "region = 'EU'"
		testkit.Must(r.tryReplay(request))
		_, m, err := enginetest.Next(r.Session, "OTHER", engine.ConsumerOptions{})
		r.Must(err)
		if f := testkit.Must(m.Fields()); f.ID != "expired" || f.AbsoluteExpiry != 0 || f.Properties["keelq_replayed"] != true || f.Properties["region"] != "EU" {
			t.Errorf("got %+v", f)
		}
		r.Holds("OTHER")
	}, keepingAll)
}

func TestAReplayGoesOnAfterAPowerCutAnywhere(t *testing.T) {
	for n, cut := 1, true; cut; n++ {
		onLinear(t, func(r linearRig) {
			r.Define(object.QMgr, "", "MAXUMSGS=25")
			request := history.ReplayRequest{Queue: "Q", Since: moment(), To: "Q"}
			want := r.fillNumbered("Q", 0, 60)
			r.Drain("Q")
			reached := testkit.CutPowerAt(r.Disk, n)
			first, _ := r.tryReplay(request)
			cut = reached()
			r.Disk.SetHook(nil)
			r.Crash()
			got := r.Drain("Q") // which must not make it forget
			request.Resume = first.ID
			for range 2 {
				testkit.Must(r.tryReplay(request))
			}
			r.Same(append(got, r.Drain("Q")...), want...)
		}, keepingAll)
	}
}

func TestAReplayOutlastsTheLogThatItFrees(t *testing.T) {
	onLinear(t, func(r linearRig) {
		request := history.ReplayRequest{Queue: "Q", Since: moment(), To: "OTHER"}
		want := r.fillNumbered("Q", 0, 600)
		r.Define(object.QMgr, "", "MAXUMSGS=300")
		_, err := admin.New(r.Manager).History().Replay(r.Context(), r.Session, request, func(s history.Step) {
			if s.Name == history.StepPut {
				r.moveOn(1)
			}
		})
		r.Must(err)
		r.Holds("OTHER", want...)
	})
}

func TestAReplayThatIsRefusedChangesNothing(t *testing.T) {
	onLinear(t, func(r linearRig) {
		r.Define(object.QAlias, "NEWS", "TARGTYPE=TOPIC", "TARGET=SYSTEM.BASE.TOPIC")
		r.Define(object.QLocal, "QM2", "USAGE=XMITQ")
		r.Define(object.QRemote, "FAR", "RNAME=IN", "RQMNAME=QM2")
		r.Define(object.QAlias, "TO.FAR", "TARGET=FAR")
		var times []time.Time
		for range 3 {
			times = append(times, moment())
			r.Put("Q", "a")
			r.moveOn(2)
		}
		refused := func(request history.ReplayRequest, code reason.Code, why string) {
			t.Helper()
			_, err := r.tryReplay(request)
			r.WantReason(err, code)
			if testkit.WantError(t, err, why); r.Object(object.QLocal, "NEW") != nil {
				t.Errorf("%v made its queue", &request)
			}
		}
		future := time.Now().Add(time.Second)
		refused(history.ReplayRequest{Queue: "Q", Since: future, To: "NEW"}, reason.OptionsError, "future")
		refused(history.ReplayRequest{Queue: "Q", Since: times[0], Until: future, To: "NEW"}, reason.OptionsError, "future")
		refused(history.ReplayRequest{Queue: "Q", Since: times[1], Until: times[0], To: "NEW"}, reason.OptionsError, "before it begins")
		refused(history.ReplayRequest{Queue: "Q", Since: times[0], Selector: "a =", To: "NEW"}, reason.SelectorSyntax, "selector")
		refused(history.ReplayRequest{Queue: "q", Since: times[0], To: "NEW"}, reason.UnknownObject, "case-sensitive")
		for _, to := range []string{"NEWS", "FAR", "TO.FAR", "queue://QM2/IN"} {
			refused(history.ReplayRequest{Queue: "Q", Since: times[0], To: to}, reason.ObjectTypeError, "local queue")
		}

		r.Must(r.Disk.Remove("/archive/" + wal.ExtentName(1)))
		refused(history.ReplayRequest{Queue: "Q", Since: times[0], To: "NEW"}, reason.ResourceProblem, "there is a gap")
		r.Must(r.Disk.Remove("/archive/" + wal.ExtentName(0)))
		refused(history.ReplayRequest{Queue: "Q", Since: times[0], To: "NEW"}, reason.ResourceProblem, "go back only to")
		testkit.Must(r.tryReplay(history.ReplayRequest{Queue: "Q", Since: times[1], To: "NEW"}))
		r.Holds("NEW", "a", "a")
	}, withArchive)
}

func TestAResendThatWasDroppedIsNeverReplayed(t *testing.T) {
	for n, cut := 1, true; cut; n++ {
		onLinear(t, func(r linearRig) {
			r.Define(object.QLocal, "Q", "DUPWINDOW=86400")
			request, resend := history.ReplayRequest{Queue: "Q", Since: moment(), To: "OTHER"}, r.Session.Begin()
			for _, tx := range []*engine.Tx{resend, nil} {
				r.Must(enginetest.PutIn(r.Session, tx, "Q", enginetest.Build(message.Fields{ID: "a", Body: []byte("a")})))
			}
			reached := testkit.CutPowerAt(r.Disk, n)
			_ = enginetest.Commit(resend)
			moment()
			cut = reached()
			r.Disk.SetHook(nil)
			// The first replay has only the manifest to go by, and the second only the log.
			r.Crash()
			r.Restart()
			for range 2 {
				testkit.Must(r.tryReplay(request))
				r.Same(r.Drain("OTHER"), "a")
				r.Restart()
			}
		}, keepingAll)
	}
}

func TestAReplayIsNotResumedToAnotherQueue(t *testing.T) {
	onLinear(t, func(r linearRig) {
		r.Define(object.QLocal, "SMALL", "MAXDEPTH=1")
		r.Define(object.QLocal, "LARGE")
		r.Define(object.QAlias, "REDO", "TARGET=SMALL")
		request := history.ReplayRequest{Queue: "Q", Since: moment(), To: "REDO"}
		r.Put("Q", "a", "b")
		first, err := r.tryReplay(request)
		r.WantReason(err, reason.QueueFull)
		r.Define(object.QAlias, "REDO", "TARGET=LARGE")
		request.Resume = first.ID
		_, err = r.tryReplay(request)
		r.WantReason(err, reason.OptionsError)
		r.Holds("LARGE")
	})
}

func TestADryRunLooksAtTheDestination(t *testing.T) {
	inBubble(t, keepingAll, func(r rig) {
		request := history.ReplayRequest{Queue: "Q", Since: moment(), To: "TO", DryRun: true}
		r.Put("Q", "a", "b")
		for _, c := range []struct {
			attributes []string
			want       reason.Code
		}{{[]string{"PUT=DISABLED"}, reason.PutInhibited}, {[]string{"PUT=ENABLED", "MAXDEPTH=1"}, reason.QueueFull}} {
			r.Define(object.QLocal, "TO", c.attributes...)
			_, err := admin.New(r.Manager).History().Replay(r.Context(), r.Session, request, noSteps)
			r.WantReason(err, c.want)
		}
	})
}
