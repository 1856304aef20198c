package api

import (
	"context"
	"testing"
	"time"

	"github.com/keelq/keelq"
	"github.com/keelq/keelq/internal/testkit"
)

func TestPublishAndSubscribe(t *testing.T) {
	bothWays(t, "", func(t *testing.T, f fixture) {
		ctx := t.Context()
		testkit.Check(t, f.Publish(ctx, "price/apple", text("before")))
		all, dear := f.subscribe("price/#", nil), f.subscribe("price/+", &keelq.SubscribeOptions{Selector: "cents > 50"})
		testkit.Check(t, f.Publish(ctx, "price/apple", text("apple")))
		testkit.Check(t, f.Publish(ctx, "price/pear", &keelq.Message{Body: []byte("pear"), Properties: map[string]any{"cents": 80}}))
		f.body("apple")(all.Get(ctx))
		f.body("pear")(all.Get(ctx))
		f.body("pear")(dear.Get(ctx))
		wantError(t, errorOf(dear.Get(ctx)), keelq.ErrNoMessage)
		wantReason(t, errorOf(all.Get(ctx, keelq.ByID("x"))), 2046)

		short, cancel := context.WithTimeout(ctx, 5*time.Millisecond)
		defer cancel()
		wantError(t, errorOf(all.Get(short, longWait)), context.DeadlineExceeded)
		testkit.Check(t, f.Publish(ctx, "price/fig", text("fig")))
		f.body("fig")(all.Get(ctx))
	})
}

func TestDurableSubscription(t *testing.T) {
	bothWays(t, "", func(t *testing.T, f fixture) {
		ctx, durable := t.Context(), &keelq.SubscribeOptions{Durable: "audit"}
		f.subscribe("t", durable).Close()
		testkit.Check(t, f.Publish(ctx, "t", text("a")))
		testkit.Check(t, f.Publish(ctx, "t", text("b")))
		first, second := f.subscribe("t", durable), f.subscribe("t", durable)
		f.body("a")(first.Get(ctx))
		f.body("b")(second.Get(ctx))
		wantReason(t, f.Unsubscribe(ctx, "audit"), 2429)
		first.Close()
		second.Close()
		testkit.Check(t, f.Publish(ctx, "t", text("c")))
		testkit.Check(t, f.Unsubscribe(ctx, "audit"))
		wantError(t, errorOf(f.subscribe("t", durable).Get(ctx)), keelq.ErrNoMessage)
	})
}

func TestTopicsInTransactions(t *testing.T) {
	bothWays(t, "", func(t *testing.T, f fixture) {
		ctx, s, tx := t.Context(), f.subscribe("t", nil), f.begin()
		testkit.Check(t, tx.Publish(ctx, "t", text("a")))
		wantError(t, errorOf(s.Get(ctx)), keelq.ErrNoMessage)
		testkit.Check(t, tx.Commit(ctx))

		tx = f.begin()
		f.body("a")(tx.GetFrom(ctx, s))
		tx.Rollback()
		tx = f.begin()
		f.body("a")(tx.GetFrom(ctx, s))
		testkit.Check(t, tx.Commit(ctx))
		wantError(t, errorOf(s.Get(ctx)), keelq.ErrNoMessage)
	})
}

func TestAWaitingGetHoldsUpNoOtherOnItsSubscription(t *testing.T) {
	bothWays(t, "", func(t *testing.T, f fixture) {
		ctx, s := t.Context(), f.subscribe("t", nil)
		wait := func() (*keelq.Message, error) { return s.Get(ctx, keelq.Wait(keelq.Forever)) }
		first, second := inBackground(wait), inBackground(wait)
		for range 20 {
			wantError(t, errorOf(s.Get(ctx, keelq.Wait(100*time.Microsecond))), keelq.ErrNoMessage)
		}
		testkit.Check(t, f.Publish(ctx, "t", text("a")))
		testkit.Check(t, f.Publish(ctx, "t", text("a")))
		f.body("a")(first())
		f.body("a")(second())
		third := inBackground(wait)
		s.Close()
		wantError(t, errorOf(third()), keelq.ErrClosed)
	})
}
