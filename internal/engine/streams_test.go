package engine_test

import (
	"errors"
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
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

// defineStream has Q's messages copied to COPIES.
func (r *rig) defineStream(attributes ...string) {
	r.Define(object.QLocal, "COPIES")
	r.Define(object.QLocal, "Q", append([]string{"STREAMQ=COPIES", "STRMQOS=MUSTDUP"}, attributes...)...)
}

func TestEveryWayOntoAStreamingQueueMakesACopy(t *testing.T) {
	everywhere(t, func(r *rig) {
		r.Define(object.QLocal, "Q")
		quick := r.Session.Shortcut("Q")
		r.defineStream()
		r.Must(enginetest.Send(quick, enginetest.Text("opened before")))
		r.Define(object.QAlias, "ALIAS", "TARGET=Q")
		r.Put("ALIAS", "alias")
		r.Define(object.Sub, "S", "TOPICSTR=t", "DEST=Q")
		r.Put("topic://t", "published")
		arrivals := testkit.Must(r.Session.OpenArrival(r.Context(), "QM1", "Q"))
		r.Must(enginetest.Send(arrivals, forged("arrived")))

		r.Define(object.QMgr, "", "MAXUMSGS=1")
		rolledBack, tx := r.Session.Begin(), r.Session.Begin()
		r.Must(putIn(rolledBack, "Q", enginetest.Text("rolled back")))
		r.Must(putIn(tx, "Q", enginetest.Text("committed")))
		rolledBack.Rollback()
		r.Must(enginetest.Commit(tx))

		r.Define(object.QLocal, "WORK", "BOTHRESH=1", "BOQNAME=Q")
		r.Put("WORK", "poison")
		r.Session.Return([]*engine.Delivery{r.take(r.Session, "WORK", "poison")}, engine.Failed)
	}, func(r *rig) {
		for _, queue := range []string{"Q", "COPIES"} {
			r.Holds(queue, "opened before", "alias", "published", "arrived", "committed", "poison")
		}
	})
}

func TestACopyHasAllButTheExpiry(t *testing.T) {
	bubble(t, func(r *rig) {
		r.defineStream("DEFPRTY=6", "DEFPSIST=NO")
		now := time.Now().UnixMilli()
		fields := message.Fields{ID: "1", CorrelationID: "c", ReplyTo: "R", AbsoluteExpiry: now + 1000, Body: []byte("m")}
		for capped, expiry := range map[string]int64{"NOLIMIT": 0, "600": now + 60_000} {
			r.Define(object.QLocal, "COPIES", "DEFPRTY=1", "CAPEXPRY="+capped)
			r.Must(enginetest.Put(r.Session, "Q", enginetest.Build(fields)))
			original, copied := r.consumeOne("Q"), r.consumeOne("COPIES")
			want := original.WithoutExpiry()
			if want.Expiry = expiry; copied.Meta != want.Meta || string(copied.Content) != string(want.Content) || original.Expiry != now+1000 {
				t.Errorf("the original is %+v, and the copy %+v", original.Meta, copied.Meta)
			}
		}
	})
}

func TestAMessageThatStaysOnItsQueueIsNotCopiedAgain(t *testing.T) {
	bubble(t, func(r *rig) {
		r.defineStream()
		r.Must(enginetest.Put(r.Session, "Q", enginetest.Text("m", delayed)))
		r.Holds("COPIES")
		time.Sleep(2 * time.Second)
		r.Must(r.Session.ReturnChanged([]*engine.Delivery{r.take(r.Session, "Q", "m")}, engine.Released, engine.Change{Annotations: map[string]any{"x-a": 1}}))
		r.Holds("Q", "m")
		r.Holds("COPIES", "m")
	})
}

func TestACopyThatCannotBeMadeIsRefusedOrCounted(t *testing.T) {
	for code, arrange := range map[reason.Code]func(*rig){
		reason.QueueFull:         func(r *rig) { r.Define(object.QLocal, "COPIES", "MAXDEPTH=0") },
		reason.PutInhibited:      func(r *rig) { r.Define(object.QLocal, "COPIES", "PUT=DISABLED") },
		reason.MessageTooBigForQ: func(r *rig) { r.Define(object.QLocal, "COPIES", "MAXMSGL=1") },
		reason.UnknownObject:     func(r *rig) { r.Must(r.Delete(r.Context(), object.QLocal, "COPIES", true)) },
		reason.ObjectTypeError:   func(r *rig) { r.Define(object.QLocal, "COPIES", "STREAMQ=Q") },
		reason.UnknownRemoteQMgr: func(r *rig) {
			r.Define(object.QRemote, "FAR", "RNAME=IN", "RQMNAME=QM9")
			r.Define(object.QLocal, "Q", "STREAMQ=FAR")
		},
	} {
		bubble(t, func(r *rig) {
			r.defineStream()
			arrange(r)
			err := enginetest.Put(r.Session, "Q", enginetest.Text("refused"))
			r.WantReason(err, code)
			testkit.WantError(t, err, "MUSTDUP")
			r.Define(object.QLocal, "Q", "STRMQOS=BESTEF")
			r.Put("Q", "alone")
			tx := r.Session.Begin()
			r.Must(errors.Join(putIn(tx, "Q", enginetest.Text("too")), enginetest.Commit(tx)))
			r.Holds("Q", "alone", "too")
			synctest.Wait()
			if counted, logged := r.Queue("Q").Uncopied, len(r.ErrorLog.Find("KLQ0710W")); counted != 2 || logged != 1 {
				t.Errorf("%v: counted %d times, and logged %d times", code, counted, logged)
			}
		})
	}
}

func TestMustDupWaitsForRoomAsItsTargetSays(t *testing.T) {
	bubble(t, func(r *rig) {
		r.defineStream()
		r.Define(object.QLocal, "COPIES", "MAXDEPTH=1", "FULLWAIT=5000")
		r.Put("Q", "first")
		var held sync.WaitGroup
		held.Go(func() { testkit.Check(t, enginetest.Put(r.NewSession("held"), "Q", enginetest.Text("second"))) })
		time.Sleep(time.Second)
		r.Holds("Q", "first")
		r.consumeOne("COPIES")
		held.Wait()
		r.Holds("COPIES", "second")
	})
}

func TestCopiesReachATopicsSubscriptionsAndRemoteQueues(t *testing.T) {
	bubble(t, func(r *rig) {
		r.defineFar()
		r.Define(object.QLocal, "COPIES", "MAXDEPTH=3")
		r.Define(object.Topic, "T", "TOPICSTR=t")
		r.Define(object.QAlias, "TO.ALL", "TARGET=T", "TARGTYPE=TOPIC")
		r.Define(object.Sub, "ONE", "TOPICSTR=t", "DEST=COPIES")
		r.Define(object.Sub, "TWO", "TOPICSTR=#", "DEST=COPIES", "NOLOCAL=YES")
		r.Define(object.Sub, "NONE", "TOPICSTR=t", "DEST=COPIES", "SELECTOR=absent = 1")
		r.Define(object.Sub, "THERE", "TOPICSTR=t", "DEST=FAR")
		r.Define(object.QLocal, "Q", "STREAMQ=TO.ALL", "STRMQOS=MUSTDUP")
		r.Must(enginetest.Put(r.Session, "Q", forged("m")))
		r.WantReason(enginetest.Put(r.Session, "Q", enginetest.Text("one too many")), reason.QueueFull)
		r.Holds("Q", "m")
		r.Holds("COPIES", "m", "m")
		r.leaves("COPIES", "", "", 0)
		r.leaves("QM2", "IN", "QM2", 0)
		r.Holds("QM2")
	})
}

func TestAResendMakesNoCopy(t *testing.T) {
	large := strings.Repeat("x", 70<<10) // which its transaction logs in a piece
	everywhere(t, func(r *rig) {
		r.defineStream("DUPWINDOW=600")
		r.Define(object.QLocal, "COPIES", "DUPWINDOW=600")
		r.send("Q", "1", "known at once")
		r.send("Q", "1", "known at once")
		// These are admitted before the first put has taken effect, so only applying them tells.
		tx := r.Session.Begin()
		for _, m := range []*message.Message{withID("2", large), withID("3", "own"), withID("3", "own"), withID("4", "last")} {
			r.Must(putIn(tx, "Q", m))
		}
		r.send("Q", "2", large)
		r.Must(enginetest.Commit(tx))
		if puts := r.Queue("COPIES").Puts; tx.Duplicates() != 2 || puts != 4 {
			t.Errorf("%d duplicates, and %d puts of copies", tx.Duplicates(), puts)
		}
		// The window of the target has no say.
		r.Define(object.QLocal, "OTHER", "STREAMQ=COPIES")
		r.send("OTHER", "4", "last")
	}, func(r *rig) {
		r.Holds("Q", "known at once", large, "own", "last")
		r.Holds("COPIES", "known at once", large, "own", "last", "last")
	})
}

func TestEventsAreCopied(t *testing.T) {
	bubble(t, func(r *rig) {
		r.Define(object.QMgr, "", "PERFMEV=ENABLED")
		r.Define(object.QLocal, "COPIES")
		r.Define(object.QLocal, object.PerfEventQueue, "STREAMQ=COPIES")
		r.Define(object.QLocal, "FULL", "MAXDEPTH=0")
		r.WantReason(enginetest.Put(r.Session, "FULL", enginetest.Text("m")), reason.QueueFull)
		time.Sleep(time.Second)
		r.Holds("COPIES", enginetest.Body(r.consumeOne(object.PerfEventQueue)))
	})
}

// BenchmarkRoutes takes turns between a local queue, a remote queue and a streaming queue, on the
// cheapest work there is: puts of non-persistent messages of 1 KiB, in memory.
func BenchmarkRoutes(b *testing.B) {
	r := newRig(b)
	r.defineFar()
	r.defineStream()
	msg := enginetest.Build(message.Fields{ID: "1", ReplyTo: "R", Body: make([]byte, 1<<10)}, volatile)
	spent := map[string][]time.Duration{}
	for b.Loop() {
		for _, to := range [...]string{"LOCAL", "FAR", "Q"} {
			started := time.Now()
			r.Fill(to, 1000, func(int) *message.Message { return msg })
			spent[to] = append(spent[to], time.Since(started))
		}
		for _, name := range [...]string{"LOCAL", "QM2", "Q", "COPIES"} {
			r.Must(r.Clear(b.Context(), name))
		}
	}
	median := func(to string) float64 { slices.Sort(spent[to]); return float64(spent[to][len(spent[to])/2]) / 1000 }
	b.ReportMetric(median("LOCAL"), "local-ns")
	b.ReportMetric(median("FAR")/median("LOCAL"), "remote-x-local")
	b.ReportMetric(median("Q")/median("LOCAL"), "streaming-x-local")
}
