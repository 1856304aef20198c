package api

import (
	"bytes"
	"context"
	"math/rand/v2"
	"reflect"
	"strconv"
	"testing"
	"time"

	"github.com/keelq/keelq"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/codec"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/testkit"
)

func TestEveryFieldSurvives(t *testing.T) {
	bothWays(t, "", func(t *testing.T, f fixture) {
		now := time.UnixMilli(time.Now().UnixMilli())
		sent := keelq.Message{
			Body: []byte{0, 1, 0xff}, ContentType: "application/x-test", CorrelationID: "c", GroupID: "g", ReplyTo: "back",
			Priority: new(7), Persistence: keelq.NonPersistent, Expiry: now.Add(time.Hour), DeliveryTime: now.Add(-time.Second),
			Properties: map[string]any{
				"nil": nil, "bool": true, "int8": int8(-1), "int32": int32(2), "int64": int64(3), "uint16": uint16(4),
				"float": 1.5, "string": "é", "bytes": []byte{9}, "uuid": [16]byte{1},
			},
		}
		testkit.Check(t, f.Put(t.Context(), "q", &sent))
		got, err := f.Get(t.Context(), "q")
		testkit.Check(t, err)
		if sent.ID == "" || got.PutTime.Before(now) || got.PutTime.After(time.Now()) {
			t.Errorf("id %q, put time %v", sent.ID, got.PutTime)
		}
		sent.PutTime = got.PutTime
		for field, value := range reflect.ValueOf(sent).Fields() {
			if have := reflect.ValueOf(*got).FieldByIndex(field.Index); field.IsExported() && !reflect.DeepEqual(have.Interface(), value.Interface()) {
				t.Errorf("%s is %+v, want %+v", field.Name, have, value)
			}
		}
		wantError(t, errorOf(f.Get(t.Context(), "q")), keelq.ErrNoMessage)
	})
}

func TestWhatIsLeftUnsaidFollowsTheQueue(t *testing.T) {
	bothWays(t, "DEFINE QLOCAL('q') DEFPRTY(6) DEFPSIST(NO)", func(t *testing.T, f fixture) {
		for _, c := range []struct {
			sent        keelq.Message
			priority    int
			persistence keelq.Persistence
		}{
			{keelq.Message{}, 6, keelq.NonPersistent},
			{keelq.Message{Expiry: time.Now().Add(time.Hour)}, 6, keelq.NonPersistent},
			{keelq.Message{Priority: new(0)}, 0, keelq.NonPersistent},
			{keelq.Message{Persistence: keelq.Persistent}, 6, keelq.Persistent},
		} {
			testkit.Check(t, f.Put(t.Context(), "q", &c.sent))
			if got := f.body("")(f.Get(t.Context(), "q")); *got.Priority != c.priority || got.Persistence != c.persistence {
				t.Errorf("%+v arrived with priority %d and persistence %d", c.sent, *got.Priority, got.Persistence)
			}
		}
	})
}

func TestBuffersAreNotShared(t *testing.T) {
	bothWays(t, "", func(t *testing.T, f fixture) {
		m, tx := text("first"), f.begin()
		testkit.Check(t, tx.Put(t.Context(), "q", m))
		clear(m.Body)
		testkit.Check(t, tx.Commit(t.Context()))
		for browsed, err := range f.Browse(t.Context(), "q") {
			testkit.Check(t, err)
			clear(browsed.Body)
		}
		f.body("first")(f.Get(t.Context(), "q"))
	})
}

func TestChoosingMessages(t *testing.T) {
	bothWays(t, "", func(t *testing.T, f fixture) {
		ctx, byID := t.Context(), text("by id")
		for _, m := range []*keelq.Message{
			text("plain"), byID,
			{Body: []byte("by correlation"), CorrelationID: "it's"},
			{Body: []byte("by selector"), Properties: map[string]any{"n": 5}},
			{Body: []byte("urgent"), Priority: new(9)},
			{Body: []byte("expired"), Expiry: time.Unix(0, 0)},
			{Body: []byte("later"), DeliveryTime: time.Now().Add(time.Hour)},
		} {
			testkit.Check(t, f.Put(ctx, "q", m))
		}
		wantError(t, errorOf(f.Get(ctx, "q", keelq.ByID(byID.ID), keelq.Selector("n = 5"))), keelq.ErrNoMessage)
		f.body("by selector")(f.Get(ctx, "q", keelq.Selector("n > 4")))
		f.body("by correlation")(f.Get(ctx, "q", keelq.ByCorrelationID("it's")))
		f.body("by id")(f.Get(ctx, "q", keelq.ByID(byID.ID)))
		f.holds("q", "urgent", "plain")
	})
}

func TestWaiting(t *testing.T) {
	bothWays(t, "", func(t *testing.T, f fixture) {
		result := inBackground(func() (*keelq.Message, error) { return f.Get(t.Context(), "q", keelq.Wait(keelq.Forever)) })
		f.awaitGetter("q")
		f.put("q", "a")
		f.body("a")(result())

		wantError(t, errorOf(f.Get(t.Context(), "q", keelq.Wait(5*time.Millisecond))), keelq.ErrNoMessage)
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Millisecond)
		defer cancel()
		wantError(t, errorOf(f.Get(ctx, "q", longWait)), context.DeadlineExceeded)

		testkit.Check(t, f.Put(t.Context(), "q", &keelq.Message{Body: []byte("b"), DeliveryTime: time.Now().Add(20 * time.Millisecond)}))
		if m := f.body("b")(f.Get(t.Context(), "q", longWait)); time.Now().Before(m.DeliveryTime) {
			t.Errorf("delivered before %v", m.DeliveryTime)
		}
	})
}

func TestBrowse(t *testing.T) {
	bothWays(t, "", func(t *testing.T, f fixture) {
		var all []string
		tx := f.begin()
		for i := range 100 {
			all = append(all, strconv.Itoa(i))
			testkit.Check(t, tx.Put(t.Context(), "q", text(all[i])))
		}
		testkit.Check(t, tx.Commit(t.Context()))
		for m, err := range f.Browse(t.Context(), "q", longWait) {
			if testkit.Check(t, err); string(m.Body) == "late" {
				break
			} else if string(m.Body) == "99" {
				f.put("q", "late")
			}
		}
		f.holds("q", append(all, "late")...)
	})
}

func TestRefusals(t *testing.T) {
	const script = `
DEFINE QLOCAL('small') MAXDEPTH(1) MAXMSGL(10) FULLWAIT(0)
DEFINE QLOCAL('shut') PUT(DISABLED) GET(DISABLED)
DEFINE QMODEL('model')`
	bothWays(t, script, func(t *testing.T, f fixture) {
		const gone = "AMQ.0123456789ABCDEF"
		ctx := t.Context()
		f.put("small", "a")
		for _, c := range []struct {
			err  error
			code int
		}{
			{f.Put(ctx, "small", text("b")), 2053},
			{f.Put(ctx, "small", text("more than ten bytes")), 2030},
			{f.Put(ctx, "shut", text("")), 2051},
			{f.Put(ctx, gone, text("")), 2085},
			{f.Put(ctx, "model", text("")), 2043},
			{f.Put(ctx, "", text("")), 2152},
			{f.Put(ctx, "q", nil), 2026},
			{f.Put(ctx, "q", &keelq.Message{Priority: new(10)}), 2050},
			{f.Put(ctx, "q", &keelq.Message{Persistence: 3}), 2026},
			{f.Put(ctx, "q", &keelq.Message{Properties: map[string]any{"p": struct{}{}}}), 2473},
			{f.Publish(ctx, "", text("")), 2425},
			{errorOf(f.Get(ctx, "shut")), 2016},
			{errorOf(f.Get(ctx, gone)), 2085},
			{errorOf(f.Get(ctx, "small", keelq.Selector("a ="))), 2459},
			{errorOf(f.Get(ctx, "small", keelq.ByCorrelationID(""))), 2046},
			{f.Unsubscribe(ctx, "nobody"), 2428},
		} {
			if keelq.ReasonCode(c.err) != c.code {
				t.Errorf("got %v, want reason %d", c.err, c.code)
			}
		}
		f.holds("small", "a")
	})
}

func TestLargeMessages(t *testing.T) {
	bothWays(t, "ALTER QMGR MAXMSGL(1000000)", func(t *testing.T, f fixture) {
		body := make([]byte, 1_000_000)
		_, _ = rand.NewChaCha8([32]byte{}).Read(body)
		testkit.Check(t, f.Put(t.Context(), "q", &keelq.Message{Body: body}))
		got, err := f.Get(t.Context(), "q")
		if testkit.Check(t, err); !bytes.Equal(got.Body, body) {
			t.Error("the body has changed")
		}
		for _, size := range []int{1_000_001, 3_000_000} {
			wantReason(t, f.Put(t.Context(), "q", &keelq.Message{Body: make([]byte, size)}), 2031)
		}
		f.put("q", "still works")
	})
}

func TestForwardingKeepsWhatOtherClientsWrote(t *testing.T) {
	bothWays(t, "", func(t *testing.T, f fixture) {
		ctx := t.Context()
		session, err := f.engine.Connect(engine.Client{})
		testkit.Check(t, err)
		defer session.Close()
		foreign, err := message.Build(&message.Fields{
			Body: []byte("text"), BodyKind: message.Text, Subject: "order",
			Annotations: map[string]any{"x-opt-jms-msg-type": int8(5)}, Properties: map[string]any{"s": codec.Symbol("sym")},
		})
		testkit.Check(t, err)
		producer, err := session.OpenProducer(ctx, "in")
		testkit.Check(t, err)
		testkit.Check(t, producer.Put(ctx, &foreign, nil))
		consumer, err := session.OpenConsumer(ctx, "out", engine.ConsumerOptions{})
		testkit.Check(t, err)
		forward := func(m *keelq.Message) message.Fields {
			testkit.Check(t, f.Put(ctx, "out", m))
			_, stored, err := consumer.Receive(ctx)
			testkit.Check(t, err)
			fields, err := stored.Fields()
			testkit.Check(t, err)
			return fields
		}

		m := f.body("text")(f.Get(ctx, "in", longWait))
		if m.Properties["s"] != "sym" {
			t.Errorf("a symbol arrived as a %T", m.Properties["s"])
		}
		if got := forward(m); got.BodyKind != message.Text || got.Subject != "order" || len(got.Annotations) != 1 {
			t.Errorf("forwarded as %+v", got)
		}
		m.Body = []byte{0xff}
		if got := forward(m); got.BodyKind != message.Data || len(got.Annotations) != 0 {
			t.Errorf("with a binary body, forwarded as %+v", got)
		}
	})
}

func TestTemporaryQueue(t *testing.T) {
	bothWays(t, "", func(t *testing.T, f fixture) {
		q, err := f.CreateTemporaryQueue(t.Context())
		testkit.Check(t, err)
		f.put(q.Name(), "a", "b")
		f.body("a")(f.Get(t.Context(), q.Name()))
		q.Close()
		q.Close()
		wantError(t, f.Put(t.Context(), q.Name(), text("c")), keelq.ErrUnknownQueue)
		wantError(t, errorOf(f.Get(t.Context(), q.Name())), keelq.ErrUnknownQueue)
	})
}

func TestAQueueThatWasUsedCanBeCleared(t *testing.T) {
	bothWays(t, "", func(t *testing.T, f fixture) {
		f.put("q", "a", "b")
		f.body("a")(f.Get(t.Context(), "q"))
		testkit.Eventually(t, "the queue can be cleared", func() bool { return f.engine.Clear(t.Context(), "q") == nil })
		f.put("q", "c")
		f.body("c")(f.Get(t.Context(), "q"))
	})
}

func TestClose(t *testing.T) {
	bothWays(t, "", func(t *testing.T, f fixture) {
		ctx, tx, s := t.Context(), f.begin(), f.subscribe("t", nil)
		testkit.Check(t, tx.Put(ctx, "out", text("a")))
		result := inBackground(func() (*keelq.Message, error) { return f.Get(ctx, "q", longWait) })
		f.awaitGetter("q")
		testkit.Check(t, f.Close())
		wantError(t, errorOf(result()), keelq.ErrClosed)
		wantError(t, f.Put(ctx, "q", text("")), keelq.ErrClosed)
		wantError(t, errorOf(s.Get(ctx)), keelq.ErrClosed)
		wantError(t, errorOf(f.Begin(ctx)), keelq.ErrClosed)
		wantError(t, tx.Commit(ctx), keelq.ErrBackedOut, keelq.ErrClosed)
	})
}
