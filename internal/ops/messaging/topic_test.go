package messaging

import (
	"testing"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

func TestAMoveToATopicLeavesWhatNothingWouldKeep(t *testing.T) {
	ctx := t.Context()
	r := enginetest.New(t)
	r.Put("Q", "a")
	m := r.Manager
	c := Client{Manager: m, Session: testkit.Must(m.Connect(engine.Client{Trusted: true}))}

	move := func(copies bool) (MoveResult, error) {
		return c.Move(ctx, MoveParams{Source: Source{Queue: "Q"}, To: "topic://news", Copy: copies}, func(_, _ int64) {})
	}
	for _, next := range []engine.Subscription{{Topic: "news"}, {Topic: "news", Name: "kept", Durable: true}} {
		if result, err := move(false); reason.Of(err) != reason.NoSubscription || result.Left != 1 {
			t.Fatalf("%+v, %v", result, err)
		}
		testkit.Must(move(true))
		testkit.Must(c.Session.Subscribe(ctx, next, engine.ConsumerOptions{}))
	}
	if result, err := move(false); err != nil || result.Moved != 1 {
		t.Fatalf("%+v, %v", result, err)
	}
}
