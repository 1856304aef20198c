package messaging

import (
	"context"
	"testing"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
)

func TestAMoveToATopicLeavesWhatNothingWouldKeep(t *testing.T) {
	ctx := t.Context()
	must := func(_ any, err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	m, err := engine.Open(ctx, engine.Config{FS: simdisk.New(1), Name: "QM1", DataDir: "/data", LogDir: "/log", LogFilePages: 64, AutoCreateQueues: true})
	must(m, err)
	defer m.Close(context.Background())
	c := Client{Manager: m}
	c.Session, err = m.Connect(engine.Client{Trusted: true})
	must(c, err)
	p, err := c.Producer(ctx, Destination{Queue: "Q"})
	must(p, err)
	msg, err := message.Build(&message.Fields{Body: []byte("a")})
	must(msg, err)
	must(Put(ctx, p, &msg))

	move := func(copies bool) (MoveResult, error) {
		return c.Move(ctx, MoveParams{Source: Source{Queue: "Q"}, To: "topic://news", Copy: copies}, func(_, _ int64) {})
	}
	for _, next := range []engine.Subscription{{Topic: "news"}, {Topic: "news", Name: "kept", Durable: true}} {
		if result, err := move(false); reason.Of(err) != reason.NoSubscription || result.Left != 1 {
			t.Fatalf("%+v, %v", result, err)
		}
		must(move(true))
		must(c.Session.Subscribe(ctx, next, engine.ConsumerOptions{}))
	}
	if result, err := move(false); err != nil || result.Moved != 1 {
		t.Fatalf("%+v, %v", result, err)
	}
}
