package deadletter

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sort"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/auth"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/ops/messaging"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

const dead = "DEAD"

type rig struct{ *enginetest.Rig }

func newRig(t testing.TB, queues ...string) rig {
	r := rig{enginetest.New(t)}
	for _, name := range append(queues, dead) {
		r.Define(object.QLocal, name, "MAXDEPTH=999999999")
	}
	r.Define(object.QMgr, "", "DEADQ="+dead)
	return r
}

func bubble(t *testing.T, test func(r rig), queues ...string) {
	synctest.Test(t, func(t *testing.T) { test(newRig(t, queues...)) })
}

func letterFor(queue, body string) *message.Message {
	qmgr, name, remote := strings.Cut(queue, "/")
	if !remote {
		qmgr, name = "", queue
	}
	return new(enginetest.Build(message.Fields{ID: body, Body: []byte(body)}).AsDeadLetter(message.DeadLetter{Reason: reason.QueueFull, DestQueue: name, DestQMgr: qmgr}))
}

// post puts letters, given as pairs of a destination and a body.
func (r rig) post(pairs ...string) {
	for pair := range slices.Chunk(pairs, 2) {
		r.Must(enginetest.Put(r.Session, dead, letterFor(pair[0], pair[1])))
	}
}

func (r rig) client() messaging.Client {
	return messaging.Client{Manager: r.Manager, Session: r.NewSession("handler")}
}

func (r rig) run(rules string) Result {
	return testkit.Must(Run(r.Context(), r.client(), testkit.Must(Parse(rules)), "", func(Event) {}))
}

// serve runs a handler until stop is called.
func (r rig) serve(rules string) (stop func() Result) {
	ctx, cancel := context.WithCancel(r.Context())
	done, c := make(chan Result), r.client()
	go func() {
		result, err := Run(ctx, c, testkit.Must(Parse(rules)), "", func(Event) {})
		if !errors.Is(err, context.Canceled) {
			r.Errorf("the handler ended with %v", err)
		}
		done <- result
	}()
	synctest.Wait()
	return func() Result {
		cancel()
		return <-done
	}
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (r rig) want(got, want Result) {
	r.Helper()
	if want.Queue = dead; got != want {
		r.Errorf("got %+v, want %+v", got, want)
	}
}

func (r rig) first(queue string) *message.Message {
	d, m, err := enginetest.Next(r.Session, queue, engine.ConsumerOptions{Browse: true})
	if d == nil {
		r.Fatalf("%s is empty: %v", queue, err)
	}
	return &m
}

// reject reports whether the queue had a message.
func (r rig) reject(queue string) bool {
	d, _, err := enginetest.Next(r.Session, queue, engine.ConsumerOptions{})
	if r.Must(err); d != nil {
		r.Session.Return([]*engine.Delivery{d}, engine.Rejected)
	}
	return d != nil
}

func TestEachAction(t *testing.T) {
	r := newRig(t, "A", "KEPT", "BARE")
	r.Define(object.QLocal, "A", "DUPWINDOW=600")
	r.Must(enginetest.Put(r.Session, "A", enginetest.Build(message.Fields{ID: "a", Body: []byte("a")})))
	r.reject("A")
	r.Put(dead, "plain")
	r.post("B", "b", "C", "c", "D", "d", "E", "e", "F", "f", "G", "g", "GONE", "gone", dead, "self")
	r.want(r.run(`WAIT(NO)
		DESTQ(B) ACTION(FWD) FWDQ(KEPT)
		DESTQ(C) ACTION(FWD) FWDQ(BARE) HEADER(NO)
		DESTQ(D) ACTION(DISCARD)
		DESTQ(E) ACTION(IGNORE)
		DESTQ(F) ACTION(FWD) FWDQ(DEAD)
		REASON(MQFB_NAN) ACTION(RETRY)
		DESTQ(??*) ACTION(RETRY)`), Result{Retried: 1, Forwarded: 2, Discarded: 1, Ignored: 3, Failed: 2, NoLetters: 1})
	r.Holds(dead, "plain", "e", "f", "g", "gone", "self")
	for queue, isLetter := range map[string]bool{"A": false, "KEPT": true, "BARE": false} {
		if _, is := r.first(queue).DeadLetter(); is != isLetter {
			t.Errorf("a letter on %s: %v", queue, is)
		}
	}
	if d, _, _ := enginetest.Next(r.Session, dead, engine.ConsumerOptions{MessageID: "gone"}); d.Backouts != 0 || r.Object(object.QLocal, "GONE") != nil {
		t.Error("a failed attempt has left its mark")
	}
}

func TestALetterForAnotherQueueManagerLeavesByItsRoute(t *testing.T) {
	r := newRig(t)
	r.Define(object.QLocal, "FAR", "USAGE=XMITQ")
	r.Must(enginetest.Put(r.Session, "queue://FAR/ORDERS", enginetest.Text("x")))
	wantInTransit := func() {
		t.Helper()
		if h, _ := r.first("FAR").Transmission(); h != (message.Transmission{Queue: "ORDERS", QMgr: "FAR"}) {
			t.Fatalf("%+v", h)
		}
		r.reject("FAR")
	}
	wantInTransit()
	if _, has := r.first(dead).Transmission(); has {
		t.Error("the letter has a transmission header")
	}
	r.post("NOWHERE/ORDERS", "lost")
	r.want(r.run("WAIT(NO)\nACTION(RETRY)"), Result{Retried: 1, Failed: 1})
	wantInTransit()
	if moved := testkit.Must(r.client().Move(t.Context(), messaging.MoveParams{Source: messaging.Source{Queue: dead}}, func(_, _ int64) {})); moved.Moved != 1 || moved.Refused != 1 {
		t.Errorf("%+v", moved)
	}
	wantInTransit()
}

func TestOthersAreHandledBetweenAttempts(t *testing.T) {
	bubble(t, func(r rig) {
		r.Define(object.QLocal, "FULL", "MAXDEPTH=0", "FULLWAIT=600000")
		r.Define(object.QLocal, "SHUT", "PUT=DISABLED")
		r.post("FULL", "1", "SHUT", "2", "A", "3")
		stop := r.serve("RETRYINT(10)\nACTION(RETRY) RETRY(3)\nACTION(FWD) FWDQ(PARKED)")
		pass(5 * time.Second)
		r.post("A", "4")
		pass(6 * time.Second)
		r.Holds("A", "3", "4")
		r.Define(object.QLocal, "SHUT", "PUT=ENABLED")
		pass(8 * time.Second)
		r.Holds(dead, "1", "2")
		pass(2 * time.Second)
		r.Holds("SHUT", "2")
		r.Holds("PARKED", "1")
		r.want(stop(), Result{Retried: 3, Forwarded: 1})
	}, "A", "PARKED")
}

func TestALoopOfRetryAndFailureEndsWithoutADiscard(t *testing.T) {
	for last, want := range map[string]Result{
		"ACTION(FWD) FWDQ(PARKED)":    {Retried: 3, Forwarded: 1},
		"ACTION(DISCARD)":             {Retried: 3, Failed: 1},
		"MINCOUNT(4) ACTION(DISCARD)": {Retried: 3, Discarded: 1},
	} {
		bubble(t, func(r rig) {
			r.post("A", "poison")
			stop := r.serve("RETRYINT(10)\nACTION(RETRY) RETRY(3)\n" + last)
			for range 3 {
				pass(time.Second)
				if !r.reject("A") {
					t.Fatal("it has not come back")
				}
				pass(9 * time.Second)
				r.Holds("A")
				pass(time.Second)
			}
			r.want(stop(), want)
		}, "A", "PARKED")
	}
}

func TestAForwardThatComesRoundDoesNotSpin(t *testing.T) {
	bubble(t, func(r rig) {
		r.Define(object.QLocal, "PARKED", "STREAMQ="+dead)
		r.post("A", "a")
		r.want(r.run("WAIT(5)\nACTION(FWD) FWDQ(PARKED)"), Result{Forwarded: 1, Failed: 1})
	})
}

func TestALetterThatWasLockedIsFoundLater(t *testing.T) {
	bubble(t, func(r rig) {
		r.post("A", "locked", "A", "free", "B", "stays")
		held, _, _ := enginetest.Next(r.Session, dead, engine.ConsumerOptions{})
		r.want(r.run("WAIT(NO)\nDESTQ(A) ACTION(RETRY)"), Result{Retried: 1, Ignored: 1, Unreached: 1})
		stop := r.serve("DESTQ(A) ACTION(RETRY)")
		pass(time.Minute)
		r.Session.Return([]*engine.Delivery{held}, engine.Released)
		pass(3 * time.Second)
		r.Holds("A", "free", "locked")
		r.want(stop(), Result{Retried: 1, Ignored: 1})
	}, "A")
}

func TestAHandlerEndsWithItsQueueManager(t *testing.T) {
	bubble(t, func(r rig) {
		c := r.client()
		go func() {
			defer c.Session.Close()
			if _, err := Run(r.Context(), c, testkit.Must(Parse("ACTION(RETRY)")), "", func(Event) {}); reason.Of(err) != reason.Quiescing {
				t.Error(err)
			}
		}()
		r.Session.Close()
		r.Must(r.Quiesce(r.Context()))
	})
}

func TestAPowerCutNeitherLosesNorDoubles(t *testing.T) {
	const letters = 400
	r := newRig(t, "A")
	var want []string
	r.Fill(dead, letters, func(i int) *message.Message {
		want = append(want, fmt.Sprint(i))
		return new(enginetest.Build(message.Fields{Body: []byte(want[i]), GroupID: "one"}).AsDeadLetter(message.DeadLetter{DestQueue: "A"}))
	})
	table := testkit.Must(Parse("WAIT(NO)\nACTION(RETRY)"))
	for range 4 {
		before, c, began, ended := r.Queue("A").Depth, r.client(), make(chan bool, letters+1), make(chan Result)
		go func() {
			result, _ := Run(t.Context(), c, table, "", func(Event) { began <- true })
			began <- true
			ended <- result
		}()
		<-began
		r.PowerCut()
		reported := (<-ended).Retried
		if r.Start(); r.Queue("A").Depth < before+reported {
			t.Fatalf("%d were reported, and are not there", reported)
		}
	}
	r.run("WAIT(NO)\nACTION(RETRY)")
	r.Holds("A", want...)
	r.Holds(dead)
}

// BenchmarkHandler shows that a letter's cost does not follow the depth. Every other letter fails two attempts, and stays.
func BenchmarkHandler(b *testing.B) {
	for _, depth := range []int{10_000, 100_000} {
		b.Run(fmt.Sprint(depth), func(b *testing.B) {
			for range b.N {
				b.StopTimer()
				r := rig{enginetest.New(b, enginetest.InFolder(b.TempDir()))}
				r.Define(object.QLocal, "A", "MAXDEPTH=999999999")
				r.Fill(object.DeadLetterQueue, depth, func(i int) *message.Message { return letterFor([]string{"A", "GONE"}[i%2], fmt.Sprint(i)) })
				r.Checkpoint()
				b.StartTimer()
				if got := r.run("WAIT(NO) RETRYINT(0)\nACTION(RETRY) RETRY(2)"); got.Retried+got.Failed != int64(depth) {
					b.Fatalf("%+v", got)
				}
			}
			b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*depth), "µs/letter")
		})
	}
}

func TestTheLargestMessageBecomesALetterAndGoesBack(t *testing.T) {
	const most = 32 << 10
	r := rig{enginetest.New(t, func(c *engine.Config) { c.LogFilePages = 1024 })}
	for _, queue := range []string{"A", "PARKED"} {
		r.Define(object.QLocal, queue, fmt.Sprint("MAXMSGL=", most))
	}
	r.Define(object.QMgr, "", fmt.Sprint("MAXMSGL=", most))
	r.Must(enginetest.Put(r.Session, "A", enginetest.Build(message.Fields{Body: make([]byte, most), Properties: map[string]any{"p": make([]byte, message.MaxOverhead-32)}})))
	d, _, _ := enginetest.Next(r.Session, "A", engine.ConsumerOptions{})
	r.Session.Explain([]*engine.Delivery{d}, strings.Repeat("why ", 9999))
	r.Session.Return([]*engine.Delivery{d}, engine.Rejected)
	r.run("WAIT(NO)\nACTION(FWD) FWDQ(PARKED)")
	if got := r.run("INPUTQ(PARKED) WAIT(NO)\nACTION(RETRY)"); got.Retried != 1 {
		t.Errorf("%+v", got)
	}
}

func TestAMessageThatOnlyJustFitsTheLogCanBeSetAside(t *testing.T) {
	r := newRig(t, "A")
	body := make([]byte, 1<<20)
	put := func(size int) error {
		return enginetest.Put(r.Session, "A", enginetest.Build(message.Fields{Body: body[:size]}))
	}
	tooLarge := sort.Search(len(body), func(size int) bool {
		defer r.Drain("A")
		return put(size) != nil
	})
	r.Must(put(tooLarge - 1))
	d, _, _ := enginetest.Next(r.Session, "A", engine.ConsumerOptions{})
	r.Session.Explain([]*engine.Delivery{d}, strings.Repeat("why ", 999))
	r.Session.Return([]*engine.Delivery{d}, engine.Rejected)
	if r.Queue(dead).Depth != 1 {
		t.Fatal("it has not moved")
	}
}

func TestAFullDiskBringsNoLetterNearerToADiscard(t *testing.T) {
	bubble(t, func(r rig) {
		const rules = "ACTION(RETRY)\nACTION(DISCARD)"
		large := strings.Repeat("x", 400_000)
		r.Must(enginetest.Put(r.Session, dead, new(enginetest.Text(large).AsDeadLetter(message.DeadLetter{DestQueue: "A"}))))
		r.Checkpoint()
		r.FillDisk("OTHER", large[:50_000])
		got, err := Run(r.Context(), r.client(), testkit.Must(Parse("WAIT(NO)\n"+rules)), "", func(Event) {})
		r.want(got, Result{})
		r.WantReason(err, reason.QueueSpace)

		stop := r.serve(rules)
		pass(5 * time.Minute)
		r.Disk.SetCapacity(simdisk.DefaultCapacity)
		pass(5 * time.Minute)
		r.want(stop(), Result{Retried: 1})
	}, "A", "OTHER")
}

func TestPutAuthorityOfTheContextTakesTheRightsOfTheMessagesUser(t *testing.T) {
	r := newRig(t, "A")
	for user, queue := range map[string]string{"may": "A", "other": "B"} {
		r.Define(object.User, user)
		for _, record := range []auth.Record{{Type: auth.QMgr, Profile: auth.Self, Rights: auth.Connect}, {Type: auth.Queue, Profile: queue, Rights: auth.Put}} {
			record.Entity.Name = user
			r.Must(r.Manager.Define(t.Context(), object.AuthRec, record.ObjectName(), func(*object.Def) (map[string]string, error) { return record.Attrs(), nil }))
		}
	}
	owner := messaging.Client{Manager: r.Manager, Session: testkit.Must(r.Connect(engine.Client{Trusted: true}))}
	r.Session = owner.Session
	for _, user := range []string{"other", "may", "unknown", ""} {
		m := enginetest.Build(message.Fields{UserID: []byte(user), Body: []byte(user)})
		r.Must(enginetest.Put(r.Session, dead, new(m.AsDeadLetter(message.DeadLetter{DestQueue: "A"}))))
	}
	run := func(authority string) Result {
		return testkit.Must(Run(t.Context(), owner, testkit.Must(Parse("WAIT(NO)\nACTION(RETRY) PUTAUT("+authority+")")), "", func(Event) {}))
	}
	r.want(run("CTX"), Result{Retried: 1, Failed: 3})
	r.Holds("A", "may")
	r.want(run("DEF"), Result{Retried: 3})
}
