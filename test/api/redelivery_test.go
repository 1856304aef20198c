package api

import (
	"context"
	"testing"
	"time"

	"github.com/keelq/keelq"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/frontend/amqp/server"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/apitest"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

func TestRedeliveredNeedsNoBackout(t *testing.T) {
	bothWays(t, "DEFINE QLOCAL(Q) BOTHRESH(1)", func(t *testing.T, f fixture) {
		f.put("Q", "a", "b", "c")
		lost, err := f.engine.Connect(engine.Client{})
		testkit.Check(t, err)
		c, err := lost.OpenConsumer(t.Context(), "Q", engine.ConsumerOptions{})
		testkit.Check(t, err)
		for range 2 {
			_, _, err := c.Next()
			testkit.Check(t, err)
		}
		lost.Close()
		for _, body := range []string{"a", "b", "c"} {
			if m := f.body(body)(f.Get(t.Context(), "Q")); m.Redelivered != (body != "c") || m.BackoutCount != 0 {
				t.Errorf("got %+v", m)
			}
		}
	})
}

func TestARemoteGetKeepsItsDeadlineWhileABackoutIsLogged(t *testing.T) {
	r := enginetest.New(t)
	t.Cleanup(r.Stop)
	listener := testkit.Listen(t)
	apitest.ServeOn(t, r.Manager, listener, server.Options{})
	f := fixture{apitest.Dial(t, "amqp://"+listener.Addr().String(), nil), t, r.Manager}
	f.put("Q", "a")
	tx := f.begin()
	f.body("a")(tx.Get(t.Context(), "Q"))

	_, resume := testkit.StallSyncs(t, r.Disk, "")
	tx.Rollback()
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	wantError(t, errorOf(f.Get(ctx, "Q")), context.DeadlineExceeded)
	testkit.Check(t, f.Put(t.Context(), "Q", &keelq.Message{Persistence: keelq.NonPersistent})) // the connection is not held up
	resume()
	if m := f.body("a")(f.Get(t.Context(), "Q", longWait)); m.BackoutCount != 1 {
		t.Errorf("got %+v", m)
	}
}
